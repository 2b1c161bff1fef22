//! The files that a run appends to. A checkpoint records their lengths and a resume cuts them back
//! to those, so no line is lost or doubled.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use esper_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::metrics::FORMAT;
use super::{Metrics, tensorboard};
use crate::sim::Event;

pub(crate) const METRICS: &str = "metrics.jsonl";
pub(crate) const EVENTS: &str = "events.jsonl";
pub(crate) const TENSORBOARD: &str = "tensorboard";
const TENSORBOARD_FILE: &str = "events.out.tfevents.0.esper-sim";

/// Each log's length in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lengths {
    metrics: u64,
    events: u64,
    tensorboard: u64,
}

struct Log {
    path: PathBuf,
    file: File,
    length: u64,
}

/// Ends `file` after `length` bytes, where the next write then goes.
fn cut(file: &mut File, length: u64) -> io::Result<()> {
    file.set_len(length).and_then(|()| file.seek(SeekFrom::End(0))).map(drop)
}

impl Log {
    fn open(path: PathBuf, length: u64) -> Result<Self> {
        let open = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            // Not for appending, since Windows cannot shorten such a file.
            let open = || File::options().create(true).write(true).truncate(false).open(&path);
            let mut file = open()?;
            if file.metadata()?.len() >= length {
                return cut(&mut file, length).map(|()| (file, length));
            }
            // Deleting a log is how users make room on a full disk; the run is worth more than its past.
            let mut aside = path.clone().into_os_string();
            aside.push(".incomplete");
            while Path::new(&aside).exists() {
                aside.push(".again");
            }
            tracing::warn!("{} is shorter than the checkpoint recorded, so it starts afresh", path.display());
            if file.metadata()?.len() > 0 {
                fs::rename(&path, aside)?;
            }
            Ok((open()?, 0))
        };
        let (file, length) = open().map_err(|cause| Error::writing(&path, cause))?;
        Ok(Self { path, file, length })
    }

    fn blame(&self, result: io::Result<()>) -> Result<()> {
        result.map_err(|cause| Error::writing(&self.path, cause))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes);
        match written {
            Ok(()) => self.length += bytes.len() as u64,
            // A full disk must not leave half a line.
            Err(_) => drop(cut(&mut self.file, self.length)),
        }
        self.blame(written)
    }

    fn append_lines(&mut self, values: impl Iterator<Item = impl Serialize>) -> Result<()> {
        let mut lines = Vec::new();
        for value in values {
            self.blame(serde_json::to_writer(&mut lines, &value).map_err(Into::into))?;
            lines.push(b'\n');
        }
        self.append(&lines)
    }
}

pub(crate) struct Logs {
    metrics: Log,
    events: Log,
    tensorboard: Log,
    /// As the last finished round left them.
    finished: Lengths,
}

#[derive(Serialize)]
struct EventLine<'a> {
    format: u32,
    #[serde(flatten)]
    event: &'a Event,
}

impl Logs {
    pub fn open(folder: &Path, lengths: Lengths) -> Result<Self> {
        let mut logs = Self {
            metrics: Log::open(folder.join(METRICS), lengths.metrics)?,
            events: Log::open(folder.join(EVENTS), lengths.events)?,
            tensorboard: Log::open(folder.join(TENSORBOARD).join(TENSORBOARD_FILE), lengths.tensorboard)?,
            finished: lengths,
        };
        if logs.tensorboard.length == 0 {
            logs.tensorboard.append(&tensorboard::header())?;
        }
        logs.mark();
        Ok(logs)
    }

    fn mark(&mut self) {
        self.finished = Lengths {
            metrics: self.metrics.length,
            events: self.events.length,
            tensorboard: self.tensorboard.length,
        };
    }

    pub fn write_events(&mut self, events: &[Event]) -> Result<()> {
        self.events.append_lines(events.iter().map(|event| EventLine { format: FORMAT, event }))
    }

    /// The length of the event log before the round that is under way, and now.
    pub fn event_lengths(&self) -> [u64; 2] {
        [self.finished.events, self.events.length]
    }

    pub fn finish_round(&mut self, metrics: &Metrics) -> Result<()> {
        self.metrics.append_lines([metrics].iter())?;
        self.tensorboard.append(&tensorboard::scalars(metrics))?;
        self.mark();
        Ok(())
    }

    pub fn drop_unfinished_round(&mut self) -> Result<()> {
        self.events.length = self.finished.events;
        let result = cut(&mut self.events.file, self.events.length);
        self.events.blame(result)
    }

    /// Waits for the finished rounds to reach the disk, and returns their lengths.
    pub fn sync(&self) -> Result<Lengths> {
        [&self.metrics, &self.events, &self.tensorboard]
            .iter()
            .try_for_each(|log| log.blame(log.file.sync_data()))?;
        Ok(self.finished)
    }
}
