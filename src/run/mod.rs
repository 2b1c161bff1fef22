//! A training run and its folder: logs, checkpoints, and carrying on after a stop.

mod cadence;
mod checkpoint;
mod folder;
mod json;
mod logs;
mod metrics;
mod summary;
mod tensorboard;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use self::cadence::Cadence;
use self::checkpoint::{Checkpoints, Position};
pub(crate) use self::folder::{
    Folder, RECORDINGS, REPORT, REPORT_MARK, SCENE, check_report, refuse_foreign, refuse_other_data,
    refuse_other_scene, stored_scene,
};
pub(crate) use self::json::{read_json, write_json};
pub(crate) use self::logs::{EVENTS, Logs, METRICS, TENSORBOARD};
pub(crate) use self::metrics::Metrics;
pub(crate) use self::summary::{Command, SUMMARY, Status, Summary};
use crate::control::{
    Learned, POLICY, SharedLearner, Trainee, controller_for, save_policy, save_recording, starting_policy,
};
use crate::error::{Error, Result, refuse};
use crate::ppo::{Learner, Policy};
use crate::scene::{ControllerKind, Scene};
use crate::sim::Simulation;
use crate::task::{Options, Task};

/// The version of `summary.json`, `metrics.jsonl` and `events.jsonl`.
pub(crate) const FORMAT: u32 = 1;
const PROBED_EPISODES: usize = 4;

/// Hears how a run is going.
pub(crate) trait Watcher {
    fn started(&mut self, _simulation: &Simulation, _summary: &Summary) {}
    fn epoch_ended(&mut self, _simulation: &Simulation) {}
    fn round_ended(&mut self, _metrics: &Metrics) {}
}

/// For runs that nobody watches.
impl Watcher for () {}

/// How [`train`] ended.
pub(crate) enum Ending {
    Trained(Summary),
    /// The run had finished and its checkpoints are gone, so nothing was touched.
    LeftAlone(Summary),
}

/// The summary of a run in `out` that has finished `scene` and has no checkpoint. Any other run without
/// one is refused, unless starting it again would lose nothing.
fn finished_without_checkpoints(scene: &Scene, out: &Path) -> Result<Option<Summary>> {
    if Checkpoints::in_folder(out).exist()? || !Summary::exists_in(out) {
        return Ok(None);
    }
    let summary = Summary::read(out)?;
    let (done, has_policy) = (summary.rounds_done, out.join(POLICY).exists());
    if summary.status == Status::Finished && done == scene.rounds {
        return Ok(Some(summary));
    }
    if has_policy || done > scene.rounds {
        refuse!(
            "{}: this run has done {done} rounds, and cannot go on without its checkpoints; choose another --out{}",
            out.display(),
            if has_policy { ", with --init-policy to start from this run's policy" } else { "" }
        );
    }
    Ok(None)
}

/// Runs `scene` in the folder `out`, from its last checkpoint if it has one.
pub(crate) fn train(
    scene: &Scene,
    options: &Options,
    out: &Path,
    watcher: &mut dyn Watcher,
) -> Result<Ending> {
    options.check(scene)?;
    Folder::check(out, scene, Command::Train)?;
    if let Some(summary) = finished_without_checkpoints(scene, out)? {
        refuse_other_data(out, &summary.data_hash, &options.data(scene)?.hash())?;
        return Ok(Ending::LeftAlone(summary));
    }
    // Before the data, which may be slow, but without creating anything for a run that cannot start.
    let early = out.exists().then(|| Folder::claim(out, scene, Command::Train)).transpose()?;
    let mut task = options.task(scene)?;
    let folder = early.map_or_else(|| Folder::claim(out, scene, Command::Train), Ok)?;
    let checkpoints = Checkpoints::in_folder(out);
    let fresh = Summary::new(Command::Train, scene, &task);
    let (position, learner) = checkpoints
        .latest(scene)?
        .unwrap_or((Position { summary: fresh.clone(), logs: Default::default() }, None));
    refuse_other_data(out, &position.summary.data_hash, &fresh.data_hash)?;
    if position.summary.rounds_done > scene.rounds {
        refuse!(
            "{}: this run has done {} rounds, so rounds cannot be {}",
            out.display(),
            position.summary.rounds_done,
            scene.rounds
        );
    }
    if position.summary.kernels == fresh.kernels {
        task.trainer.cohorts.size = position.summary.cohort;
    } else {
        tracing::warn!(
            "this run began on {} kernels and goes on with {}, which round differently",
            position.summary.kernels,
            fresh.kernels
        );
    }
    let summary = Summary { cohort: task.trainer.cohorts.size, ..fresh.carrying_on(position.summary) };
    let learner = match learner {
        None if scene.controller == ControllerKind::Ppo => Some(Learner::new(starting_policy(scene)?)),
        restored => restored,
    };
    let learner = learner.map(SharedLearner::new);
    let controller = learner
        .clone()
        .map_or_else(|| controller_for(scene), |learner| Ok(Box::new(Trainee::new(learner)) as _))?;
    let mut simulation = Simulation::assemble(scene.clone(), task, controller);
    simulation.skip_to(summary.rounds_done + 1, false);

    folder.begin(scene, &summary)?;
    let logs = Logs::open(out, position.logs)?;
    let mut run = Run { folder, checkpoints, logs, simulation, learner, summary };
    watcher.started(&run.simulation, &run.summary);
    let result = run.play(scene, watcher);
    run.summary.conclude(&result);
    let written = run.folder.write_summary(&run.summary);
    result.and(written).map(|()| Ending::Trained(run.summary))
}

/// Whether `policy`, played as `compare` and `grow` play it, ends a few unseen episodes with no seed in the network.
fn grows_nothing(scene: &Scene, task: &Task, policy: Policy) -> Result<bool> {
    let mut scene = scene.clone();
    scene.envs = scene.envs.min(PROBED_EPISODES);
    let mut simulation = Simulation::assemble(scene, task.clone(), Box::new(Learned::new(Arc::new(policy))));
    simulation.skip_to(1, true);
    simulation.run_round()?;
    Ok(simulation.networks()?.iter().all(|network| network.seeds.is_empty()))
}

struct Run {
    folder: Folder,
    checkpoints: Checkpoints,
    logs: Logs,
    simulation: Simulation,
    learner: Option<SharedLearner>,
    /// As of the last finished round.
    summary: Summary,
}

impl Run {
    fn play(&mut self, scene: &Scene, watcher: &mut dyn Watcher) -> Result<()> {
        let mut round_began = Instant::now();
        let mut cadence = Cadence::default();
        let mut timed = self.simulation.seconds();
        while self.summary.rounds_done < scene.rounds {
            if let Err(error) = self.simulation.run_epoch() {
                // An update is all or nothing, so the learner is still as the last round left it.
                self.logs.drop_unfinished_round()?;
                return self.save(scene).and(Err(error));
            }
            self.logs.write_events(self.simulation.events())?;
            watcher.epoch_ended(&self.simulation);
            if !self.simulation.clock().is_last_epoch() {
                continue;
            }
            let metrics = Metrics::of(&mut self.simulation, scene, round_began.elapsed(), &mut timed)?;
            round_began = Instant::now();
            if scene.telemetry.record {
                self.record(scene)?;
            }
            self.logs.finish_round(&metrics)?;
            self.summary.add_round(&metrics);
            // What a policy does once it is frozen is only found out at the end.
            let is_rule = ![ControllerKind::Static, ControllerKind::Ppo].contains(&scene.controller);
            self.summary.grows_nothing = is_rule.then_some(metrics.added_parameters == 0.0);
            watcher.round_ended(&metrics);
            cadence.save_if_due(|| self.save(scene))?;
        }
        self.save(scene)?;
        if let Some(learner) = &self.learner {
            let policy = learner.read().policy.clone();
            self.summary.grows_nothing = Some(grows_nothing(scene, self.simulation.task(), policy)?);
        }
        Ok(())
    }

    /// A round that is played again after a stop replaces its file with the same episodes.
    fn record(&self, scene: &Scene) -> Result<()> {
        let folder = self.folder.path.join(RECORDINGS);
        std::fs::create_dir_all(&folder).map_err(|cause| Error::writing(&folder, cause))?;
        let name = format!("round-{:06}.safetensors", self.simulation.clock().round);
        save_recording(scene, self.simulation.episodes(), &folder.join(name))
    }

    /// Makes the finished rounds safe. The logs reach the disk before the checkpoint that counts on them.
    fn save(&mut self, scene: &Scene) -> Result<(), Error> {
        if self.summary.rounds_done == 0 {
            return Ok(());
        }
        let learner = self.learner.as_ref().map(SharedLearner::read);
        self.checkpoints.write(
            &Position { summary: self.summary.clone(), logs: self.logs.sync()? },
            learner.as_deref(),
        )?;
        if let Some(learner) = learner {
            save_policy(&learner.policy, scene, &self.folder.path.join(POLICY))?;
        }
        self.folder.write_summary(&self.summary)
    }
}
