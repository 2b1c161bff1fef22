//! A sweep as a Slurm job array. Slurm schedules; each task is an ordinary run that can resume.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use super::Sweep;
use crate::error::{Error, Result, refuse};
use crate::run::refuse_foreign;
use crate::task::Options;
use crate::tensor::write_atomically;

const SCRIPT: &str = "sweep.sbatch";
const LOGS: &str = "logs";

/// Runs the task, and requeues it if Slurm warned of the time limit. A cancel sends TERM, not USR1.
const BODY: &str = r#"
warned= cancelled= run=
trap 'warned=1; [[ $run ]] && kill -USR1 "$run"' USR1
trap 'cancelled=1; [[ $run ]] && kill -TERM "$run"' TERM
"$program" --scene <(printf %s "$scene") "${common[@]}" "${task[@]}" &
run=$!
# A trapped signal ends `wait` early.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?
if [[ $warned && ! $cancelled && $status -gt 128 ]]; then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
"#;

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

fn text(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).map_err(|cause| Error::in_file(path, cause))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|_| Error::in_file(path, "a path in a batch script must be UTF-8"))
}

impl Sweep {
    /// The batch script for the unfinished runs. `sbatch` options come last, so they override ours;
    /// `flags` go to every task.
    pub fn script(&self, options: &Options, sbatch: &[String], flags: &[String]) -> Result<String> {
        refuse_foreign(&self.out.join(SCRIPT), "#SBATCH --job-name=esper-sim")?;
        let runs = self.unfinished();
        let ours = [
            "--job-name=esper-sim".to_owned(),
            format!("--array=0-{}", runs.len().saturating_sub(1)),
            format!("--output={}/%A_%a.log", text(&self.out.join(LOGS))?.replace('%', "%%")),
            "--open-mode=append".to_owned(),
            "--requeue".to_owned(),
            "--signal=B:USR1@60".to_owned(),
        ];
        let mut script = "#!/bin/bash\n".to_owned()
            + &ours.iter().chain(sbatch).map(|option| directive(option)).collect::<Result<String>>()?;
        let program = std::env::current_exe()
            .map_err(|cause| Error::Failure(format!("cannot find this program's path: {cause}")))?;
        let mut common = [flags, &["--data-dir".to_owned(), text(&options.store.folder)?]].concat();
        common.extend((!options.store.download).then(|| "--no-download".to_owned()));
        let words = |arguments: &[String]| {
            arguments.iter().map(|argument| word(argument)).collect::<Vec<_>>().join(" ")
        };
        let _ = write!(
            script,
            "\ncd {} || exit\nprogram={}\n",
            word(&text(Path::new("."))?),
            word(&text(&program)?)
        );
        let _ = write!(
            script,
            "scene={}\ncommon=({})\ncase $SLURM_ARRAY_TASK_ID in\n",
            word(&self.scene.to_ron()?),
            words(&common)
        );
        for (index, run) in runs.iter().enumerate() {
            let mut task: Vec<String> = self
                .keys
                .iter()
                .zip(&run.values)
                .map(|(key, value)| format!("--set={key}={value}"))
                .collect();
            let scene = self.runnable_scene_of(run)?;
            task.extend((scene.data.reader == 1).then(|| "--set=data.reader=1".to_owned()));
            if self.scene_of(run)?.lacks_slots() {
                task.push(format!("--set=slots={}", ron::to_string(&scene.slots).unwrap_or_default()));
            }
            task.extend([
                format!("--seed={}", run.seed),
                format!("--out={}", text(&self.out.join(&run.folder))?),
            ]);
            let _ = writeln!(script, "  {index}) task=({}) ;;", words(&task));
        }
        Ok(script + "  *) echo \"there is no task $SLURM_ARRAY_TASK_ID\" >&2; exit 2 ;;\nesac\n" + BODY)
    }

    /// Saves `script` in the sweep's folder, submits it, and returns what sbatch said.
    pub fn submit(&self, script: &str) -> Result<String> {
        let (path, logs) = (self.out.join(SCRIPT), self.out.join(LOGS));
        std::fs::create_dir_all(&logs).map_err(|cause| Error::writing(&logs, cause))?;
        write_atomically(&path, script.as_bytes())?;
        let output = Command::new("sbatch").arg(&path).output();
        let output = output.map_err(|cause| {
            Error::Failure(format!(
                "cannot run sbatch ({cause}); submit {} from a login node",
                path.display()
            ))
        })?;
        if !output.status.success() {
            return Err(Error::Failure(format!(
                "sbatch refused {}: {}",
                path.display(),
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
