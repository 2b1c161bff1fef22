//! Slurm's commands, and what they print.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use esper_base::{Error, Result, refuse};

/// Slurm's default `MaxArraySize`.
const USUAL_ARRAY_LIMIT: usize = 1_001;

/// The cluster that a sweep's script goes to.
pub(super) struct Cluster<'a> {
    /// sbatch's `--clusters`.
    pub name: Option<String>,
    pub script: &'a Path,
}

impl Cluster<'_> {
    /// The script's tasks that are pending or running, by job, whoever submitted them.
    pub fn queued_tasks(&self) -> Result<BTreeMap<u64, Vec<usize>>> {
        let mut squeue = self.query("squeue");
        // These would hide jobs.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_"))
        {
            squeue.env_remove(name);
        }
        let listing = self.run(
            squeue.args(["--all", "--array", "--noheader", "--format=%F %K %o"]),
            "nothing is submitted, as squeue cannot say which runs are queued already",
        )?;
        let real_folder = |script: &Path| script.parent()?.canonicalize().ok();
        let (ours, mut jobs) = (real_folder(self.script), BTreeMap::<_, Vec<_>>::new());
        for line in listing.lines() {
            let [job, task, script] = line.trim().splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            let (Ok(job), script) = (job.parse(), Path::new(script)) else { continue };
            if script.ends_with(SCRIPT) && real_folder(script) == ours {
                jobs.entry(job).or_default().extend(task.parse::<usize>());
            }
        }
        Ok(jobs)
    }

    /// The most tasks that one array may have.
    pub fn array_limit(&self) -> Result<usize> {
        // Where a site keeps its settings from users, sbatch will still refuse an array that is too large.
        let settings = self.run(self.query("scontrol").args(["show", "config"]), "").unwrap_or_default();
        let words: Vec<_> = settings.split([' ', '=', ',', '\n']).filter(|word| !word.is_empty()).collect();
        let is_limit =
            |name: &str| ["MaxArraySize", "max_array_tasks"].iter().any(|key| name.eq_ignore_ascii_case(key));
        let limits =
            words.windows(2).filter(|pair| is_limit(pair[0])).filter_map(|pair| pair[1].parse().ok());
        match limits.min().unwrap_or(USUAL_ARRAY_LIMIT) {
            0 => refuse!(
                "this cluster allows no job arrays (MaxArraySize is 0); run the sweep without --slurm"
            ),
            limit => Ok(limit),
        }
    }

    /// Returns what sbatch said. The script has `options` too, but there `SBATCH_*` variables override them.
    pub fn submit(&self, options: &[String]) -> Result<String> {
        let refusal = format!("sbatch refused {}", self.script.display());
        self.run(Command::new("sbatch").args(options).arg(self.script), &refusal)
    }

    fn query(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(self.name.iter().map(|name| format!("--clusters={name}")));
        command
    }

    /// Returns what `command` printed. If it fails, the error starts with `failure`.
    fn run(&self, command: &mut Command, failure: &str) -> Result<String> {
        let output = command.output().map_err(|cause| {
            Error::Failure(format!(
                "cannot run {} ({cause}); submit {} from a login node",
                command.get_program().display(),
                self.script.display()
            ))
        })?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if !output.status.success() {
            return Err(Error::Failure(format!("{failure}: {}", text(&output.stderr))));
        }
        Ok(text(&output.stdout))
    }
}

/// The job that sbatch `said` it made, with or without `--parsable`.
pub(super) fn job_id(said: &str) -> Option<u64> {
    said.lines().rev().find_map(|line| {
        match line.strip_prefix("Submitted batch job ") {
            Some(rest) => rest.split(' ').next(),
            None => line.split(';').next(),
        }?
        .parse()
        .ok()
    })
}

pub(super) const SCRIPT: &str = "sweep.sbatch";
