//! The batch script of one job array.

use std::fmt::Write;
use std::path::Path;

use esper_base::{Error, Result, refuse};

use super::cluster::SCRIPT;
use super::{JOBS, Submission, SweepRun, text};
use crate::run::refuse_foreign;
use crate::task::require_libtorch;

/// Runs the task, and requeues it if it was preempted, or if Slurm warned of the time limit and it is getting somewhere.
const BODY: &str = include_str!("task.sh");

/// One word for bash, whatever `text` holds.
fn word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// An `#SBATCH` line. sbatch has quoting of its own, and expands nothing.
fn directive(option: &str) -> Result<String> {
    if option.contains(char::is_control) || !option.starts_with('-') {
        refuse!("the sbatch option {option:?} must be one line of the form --name=value");
    }
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_=:,.@%/+".contains(c);
    Ok(match option.split_once('=') {
        _ if option.chars().all(plain) => format!("#SBATCH {option}\n"),
        Some((name, value)) if name.chars().all(plain) => {
            format!("#SBATCH {name}=\"{}\"\n", value.replace('\\', r"\\").replace('"', "\\\""))
        }
        _ => refuse!("the sbatch option {option:?} must have the form --name=value"),
    })
}

fn words(arguments: &[String]) -> String {
    arguments.iter().map(|argument| word(argument)).collect::<Vec<_>>().join(" ")
}

impl Submission<'_> {
    /// The batch script of an array with a task for each of `runs`.
    pub fn script(&self, runs: &[&SweepRun]) -> Result<String> {
        let out = &self.sweep.out;
        refuse_foreign(&out.join(SCRIPT))?;
        if self.sbatch.asks_for_gpu() && !self.flags.iter().any(|flag| flag == "--devices=cpu") {
            require_libtorch("a task on a GPU")?;
        }
        let mut script = "#!/bin/bash\n".to_owned();
        for option in self.sbatch_options(runs.len())? {
            script += &directive(&option)?;
        }
        let _ = write!(
            script,
            "\ncd {} || exit\nprogram=({})\njobs={}\nscene={}\ncommon=({})\ncase $SLURM_ARRAY_TASK_ID in\n",
            word(&text(Path::new("."))?),
            words(&self.program()?),
            word(&text(&out.join(JOBS))?),
            word(&self.sweep.scene.to_ron()?),
            words(&self.common_flags()?)
        );
        for (index, run) in runs.iter().enumerate() {
            let (flags, folder) = (words(&self.flags_of(run)?), word(&text(&out.join(&run.folder))?));
            let _ = writeln!(script, "  {index}) task=({flags}) out={folder} ;;");
        }
        Ok(script + "  *) echo \"there is no task $SLURM_ARRAY_TASK_ID\" >&2; exit 2 ;;\nesac\n" + BODY)
    }

    fn program(&self) -> Result<Vec<String>> {
        if !self.launcher.is_empty() {
            return self.launcher.iter().map(|path| text(path)).collect();
        }
        let program = std::env::current_exe()
            .map_err(|cause| Error::Failure(format!("cannot find this program's path: {cause}")))?;
        Ok(vec![text(&program)?])
    }

    fn common_flags(&self) -> Result<Vec<String>> {
        let store = &self.options.store;
        let mut flags = [&self.flags[..], &["--data-dir".to_owned(), text(&store.folder)?]].concat();
        flags.extend((!store.download).then(|| "--no-download".to_owned()));
        flags.extend(self.sbatch.asks_for_gpu().then(|| "--expect-gpu".to_owned()));
        Ok(flags)
    }

    fn flags_of(&self, run: &SweepRun) -> Result<Vec<String>> {
        let varied = self.sweep.keys.iter().zip(&run.values);
        let mut flags: Vec<_> = varied.map(|(key, value)| format!("--set={key}={value}")).collect();
        let scene = self.sweep.runnable_scene_of(run)?;
        if self.sweep.scene_of(run)?.lacks_slots() {
            flags.push(format!("--set=slots={}", ron::to_string(&scene.slots).unwrap_or_default()));
        }
        flags.push(format!("--seed={}", run.seed));
        Ok(flags)
    }
}
