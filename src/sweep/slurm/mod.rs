//! A sweep as Slurm job arrays. Slurm schedules; each task is an ordinary run that can resume.

mod cluster;
mod sbatch_options;
mod script;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use esper_base::json::{read_json, write_json};
use esper_base::{Error, Result, notes};
use serde::{Deserialize, Serialize};

use self::cluster::{Cluster, SCRIPT, job_id};
pub(crate) use self::sbatch_options::SbatchOptions;
use super::{Sweep, SweepRun};
use crate::run::write_listed;
use crate::task::Options;

const LOGS: &str = "logs";
/// Holds a [`JobRecord`] for each array, and the marks of tasks that made no progress.
const JOBS: &str = ".jobs";
const FORMAT: u32 = 1;

/// Which run each task of an array does.
#[derive(Serialize, Deserialize)]
struct JobRecord {
    format: u32,
    folders: Vec<String>,
}

/// A sweep, and how its runs are to go to Slurm.
pub(crate) struct Submission<'a> {
    pub sweep: &'a Sweep,
    pub options: &'a Options,
    /// These come after ours, so they override them.
    pub sbatch: SbatchOptions,
    /// For every task's command.
    pub flags: Vec<String>,
    /// The interpreter and the script that started this program, unless it is an executable of its own.
    pub launcher: &'a [PathBuf],
}

impl Submission<'_> {
    /// Submits the unfinished runs that are not in the queue. `accepted` hears what sbatch says of each array.
    pub fn submit(&self, accepted: impl Fn(&str)) -> Result<()> {
        for folder in [LOGS, JOBS].map(|name| self.sweep.out.join(name)) {
            fs::create_dir_all(&folder).map_err(|cause| Error::writing(&folder, cause))?;
        }
        let path = self.sweep.out.join(SCRIPT);
        let save = |runs: &[&SweepRun]| write_listed(&path, self.script(runs)?.as_bytes());
        let cluster = Cluster { name: self.sbatch.clusters(), script: &path };
        // Where there is no Slurm, the script is left for a machine that has it.
        let queued =
            cluster.queued_tasks().or_else(|error| save(&self.sweep.unfinished()).and(Err(error)))?;
        let runs = self.runs_outside(&queued);
        if runs.is_empty() {
            return Ok(());
        }
        let mut left = runs.len();
        for array in runs.chunks(cluster.array_limit()?) {
            save(array)?;
            let said = cluster.submit(&self.sbatch_options(array.len())?).map_err(|error| {
                if left == runs.len() {
                    return error;
                }
                Error::Failure(format!("{error}\n{left} runs are not queued; the same command submits them"))
            })?;
            accepted(&said);
            left -= array.len();
            if let Some(job) = job_id(&said) {
                let folders = array.iter().map(|run| run.folder.clone()).collect();
                write_json(&self.record_path(job), &JobRecord { format: FORMAT, folders })?;
            }
        }
        Ok(())
    }

    /// The unfinished runs that none of the `queued` tasks does.
    fn runs_outside(&self, queued: &BTreeMap<u64, Vec<usize>>) -> Vec<&SweepRun> {
        let mut taken = BTreeSet::new();
        for (&job, tasks) in queued {
            let Ok(JobRecord { folders, .. }) = read_json(&self.record_path(job), FORMAT) else {
                notes::warn(format!(
                    "job {job} is in the queue and may be doing any of these runs, so none is submitted; \
                     run this again when it has ended"
                ));
                return Vec::new();
            };
            taken.extend(tasks.iter().filter_map(|&task| folders.get(task).cloned()));
        }
        let (inside, outside): (Vec<_>, _) =
            self.sweep.unfinished().into_iter().partition(|run| taken.contains(&run.folder));
        if !inside.is_empty() {
            notes::inform(format!(
                "{} runs are in the queue already (job {}), and keep the settings that they were submitted with",
                inside.len(),
                notes::some_of(queued.keys().map(u64::to_string))
            ));
        }
        outside
    }

    /// Ours for an array of `tasks`, and then the user's.
    fn sbatch_options(&self, tasks: usize) -> Result<Vec<String>> {
        let ours = [
            "--job-name=esper-sim".to_owned(),
            format!("--array=0-{}", tasks.saturating_sub(1)),
            "--nodes=1".to_owned(),
            format!("--output={}/%A_%a.log", text(&self.sweep.out.join(LOGS))?.replace('%', "%%")),
            "--open-mode=append".to_owned(),
            "--requeue".to_owned(),
            "--signal=B:USR1@60".to_owned(),
        ];
        Ok([&ours, &self.sbatch.0[..]].concat())
    }

    fn record_path(&self, job: u64) -> PathBuf {
        self.sweep.out.join(JOBS).join(format!("{job}.json"))
    }
}

fn text(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).map_err(|cause| Error::in_file(path, cause))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|_| Error::in_file(path, "a path in a batch script must be UTF-8"))
}
