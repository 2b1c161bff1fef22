//! `record`: a controller's episodes, stored to be learnt from.

use std::path::{Path, PathBuf};

use esper_base::{Error, Result, refuse};

use crate::control::{Recording, policy_kind, save_recording};
use crate::episode::log::EpisodeLog;
use crate::episode::tasks::EpisodeTasks;
use crate::episode::{Decider, PolicySource};
use crate::ppo::Episode;
use crate::run::{Folder, progress};
use crate::scene::{ControllerKind, EventLevel, PolicyKind, Scene};
use crate::task::{Options, check_rollout};

pub(super) const FILE: &str = "recording.safetensors";

/// Records `episodes` episodes into `out`, a folder or a `.safetensors` file. Returns the file and
/// their validation score. `progress` hears of each, and whether it was played now.
pub(crate) fn record(
    scene: &Scene,
    options: &Options,
    (policy, episodes): (Option<&PolicySource>, usize),
    out: &Path,
    progress: &(dyn Fn(bool) + Sync),
) -> Result<(PathBuf, Vec<f64>)> {
    let mut scene = scene.clone();
    // A policy's episodes hold what it saw, and only PerSlot's observations suit any task.
    match policy {
        Some(policy) => scene.ppo.policy = policy_kind(&policy.0)?,
        None if scene.has_variety() => scene.ppo.policy = PolicyKind::PerSlot,
        None => {}
    }
    if scene.has_variety() && scene.ppo.policy.is_flat() {
        refuse!("a variety's episodes can be recorded only from a rule or a PerSlot policy");
    }
    let decider = Decider::choose(&scene, policy)?;
    policy.map_or_else(|| scene.check_recordable(), |_| Ok(()))?;
    check_rollout(&scene, episodes, options.budget())?;
    let mut quiet = scene.clone();
    quiet.telemetry.events = EventLevel::Anomalies;
    let episode_tasks = EpisodeTasks::open(&quiet, options, episodes, false, false)?;
    let named = out.extension().is_some_and(|extension| extension == "safetensors");
    let file = if named { out.to_owned() } else { out.join(FILE) };
    let (name, inputs) = (
        file.file_name().unwrap_or_default().to_string_lossy(),
        [episode_tasks.data_hash.clone(), decider.identity()],
    );
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let log =
        progress::file(folder, "record", &progress::of_episodes(&scene, &[&name, &inputs[0], &inputs[1]])?);
    let exists = || Error::Input(format!("{} exists already; choose another --out", file.display()));
    // With a log beside it, a kill may have come just after it was written.
    let is_taken = || file.exists() && !log.exists();
    if is_taken() {
        return Err(exists());
    }
    let _folder = (!named).then(|| Folder::lock(out)).transpose()?;
    let lock = folder.join(format!(".{name}.lock"));
    let _file = Folder::lock_by(folder, &lock)?;
    if is_taken() {
        return Err(exists());
    }
    // Found out now, not after the episodes have been played.
    tempfile::tempfile_in(folder).map_err(|cause| {
        Error::in_file(folder, format!("cannot write here ({cause}); choose another --out"))
    })?;
    let log = EpisodeLog::open(log);

    if policy.is_some() {
        scene.controller = ControllerKind::Ppo;
    }
    let play = |number: usize| {
        let (scene, task) = episode_tasks.of(number)?;
        let mut simulation = decider.episode(scene, &task, number)?;
        // What is learnt from these must still be new to the episodes of a comparison.
        simulation.skip_to(number, false);
        let score = f64::from(simulation.run_round()?[0].score);
        Ok((simulation.episodes()[0].clone(), score))
    };
    let (played, scores): (Vec<Episode>, Vec<f64>) =
        log.play("", episodes, play, progress)?.into_iter().unzip();
    if !file.exists() {
        save_recording(&scene, &played, &file)?;
    } else if !Recording::read(&file)
        .is_ok_and(|stored| observations(&stored.episodes).eq(observations(&played)))
    {
        return Err(exists());
    }
    // Whoever takes the lock from here on finds the file.
    progress::remove(&lock)?;
    log.close().map(|()| (file, scores))
}

fn observations(episodes: &[Episode]) -> impl Iterator<Item = &Vec<f32>> {
    episodes.iter().flat_map(|episode| &episode.steps).map(|step| &step.observation)
}
