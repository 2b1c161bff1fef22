//! Reading a run's files back. The run may still be writing them, so a last line may be partial.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::lifecycle::SeedStage;
use crate::run::{EVENTS, METRICS, Summary};

/// A line of `metrics.jsonl`. A figure that was not finite is stored as null.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct RoundRecord {
    pub round: usize,
    pub val_score: Option<f64>,
    pub val_accuracy: Option<f64>,
    pub approx_kl: Option<f64>,
    pub explained_variance: Option<f64>,
    pub entropy: BTreeMap<String, Option<f64>>,
    pub anomalies: Vec<serde_json::Value>,
    pub seeds: Vec<SeedRecord>,
    pub val_score_over_static: Option<f64>,
    pub tasks: Vec<TaskRecord>,
}

#[derive(Debug, Deserialize)]
pub(super) struct TaskRecord {
    pub settings: BTreeMap<String, String>,
    pub slots: Vec<String>,
    pub val_score: Option<f64>,
    pub static_val_score: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub(super) struct SeedRecord {
    pub slot: usize,
    pub blueprint: String,
    pub germinated: usize,
    pub fossilized: usize,
    pub pruned: usize,
}

/// A line of `events.jsonl`, of any kind.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct EventRecord {
    round: usize,
    env: Option<usize>,
    pub epoch: usize,
    pub kind: String,
    pub slot: Option<usize>,
    pub blueprint: Option<String>,
    pub to: Option<SeedStage>,
    pub val_accuracy: Option<f64>,
    pub alpha: Option<f64>,
    pub contribution: Option<f64>,
}

pub(super) struct RunRecord {
    pub folder: PathBuf,
    pub summary: Summary,
    pub rounds: Vec<RoundRecord>,
}

/// `None` if the run has not made the file yet.
fn open(path: &Path) -> io::Result<Option<BufReader<File>>> {
    match File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        file => file.map(|file| Some(BufReader::new(file))),
    }
}

/// The next whole line.
fn next_record<T: serde::de::DeserializeOwned>(file: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    file.read_until(b'\n', &mut line)?;
    Ok(line.ends_with(b"\n").then(|| serde_json::from_slice(&line)).transpose()?)
}

impl RunRecord {
    pub fn read(folder: &Path) -> Result<Self> {
        let (summary, path, mut rounds) = (Summary::read(folder)?, folder.join(METRICS), Vec::new());
        if let Some(mut file) = open(&path).map_err(|cause| Error::in_file(&path, cause))? {
            while let Some(round) = next_record(&mut file)
                .map_err(|cause| Error::in_file(&path, format!("line {}: {cause}", rounds.len() + 1)))?
            {
                rounds.push(round);
            }
        }
        Ok(Self { folder: folder.to_owned(), summary, rounds })
    }

    /// The events of `round`'s first environment. The file is in round order, so they are found by bisection.
    pub fn episode(&self, round: usize) -> Result<Vec<EventRecord>> {
        let path = self.folder.join(EVENTS);
        let read = || {
            let Some(mut file) = open(&path)? else { return Ok(Vec::new()) };
            let seek_line = |file: &mut BufReader<File>, at: u64| {
                file.seek(SeekFrom::Start(at))?;
                if at > 0 { file.skip_until(b'\n') } else { Ok(0) }
            };
            let (mut before, mut after) = (0, file.get_ref().metadata()?.len());
            while after - before > 1 << 16 {
                let middle = before.midpoint(after);
                seek_line(&mut file, middle)?;
                let earlier = next_record::<EventRecord>(&mut file)?.is_some_and(|event| event.round < round);
                if earlier { before = middle } else { after = middle }
            }
            seek_line(&mut file, before)?;
            let mut events = Vec::new();
            while let Some(event) =
                next_record::<EventRecord>(&mut file)?.filter(|event| event.round <= round)
            {
                events.extend((event.round == round && event.env == Some(0)).then_some(event));
            }
            Ok(events)
        };
        read().map_err(|cause: io::Error| Error::in_file(&path, cause))
    }
}
