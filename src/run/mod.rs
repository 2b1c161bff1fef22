//! A training run and its folder: logs, checkpoints, and carrying on after a stop.

mod baseline;
mod cadence;
mod checkpoint;
pub(crate) mod episode_checkpoint;
mod folder;
mod log_size;
mod logs;
mod metrics;
pub(crate) mod progress;
pub(crate) mod reading;
mod summary;
mod tensorboard;
mod variety;
mod within_round;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use esper_base::{Error, Result, notes, refuse};

pub(crate) use self::cadence::Cadence;
use self::checkpoint::{Checkpoints, Position};
pub(crate) use self::folder::{
    DataStamp, Folder, RECORDINGS, REPORT, SCENE, SPLIT_OTHERWISE, check_report, first_rules, is_as_written,
    is_foreign, refuse_foreign, refuse_other_scene, stored_scene, write_listed, write_listed_json,
};
use self::log_size::LogGrowth;
pub(crate) use self::logs::{EVENTS, Logs, METRICS, TENSORBOARD};
pub(crate) use self::metrics::{Figures, Metrics};
use self::progress::fingerprint;
pub(crate) use self::summary::{RunKind, SUMMARY, Status, Summary};
use self::within_round::{LONG_ROUND, Round, seems_long};
use crate::control::{
    Learned, POLICY, SharedLearner, Trainee, TrainingCost, controller_for, policy_kind, policy_spec,
    save_policy, save_recording, starting_policy,
};
use crate::ppo::{Episode, Learner, Policy};
use crate::scene::{ControllerKind, Scene};
use crate::sim::{Clock, Simulation};
use crate::task::{Options, Task, Tasks};

const PROBED_EPISODES: usize = 4;

/// Hears how a run is going.
pub(crate) trait Watcher: Send {
    /// It is about to read its data.
    fn loading(&mut self) {}
    /// With a variety, `task` is one of its tasks.
    fn started(&mut self, _task: &Task, _summary: &Summary) {}
    /// By one `epoch`'s env-steps or, with a variety, by whole episodes.
    fn advanced(&mut self, _count: usize, _epoch: Option<Clock>) {}
    /// It carries on after some epochs of a round, which an earlier process ran.
    fn resumed(&mut self, _after: Clock) {}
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

/// The cohort size with which a run goes on. libtorch's rounding depends on it, so an automatic one is kept
/// while it suits the devices.
fn cohort_to_resume(scene: &Scene, then: &Summary, now: &Summary) -> usize {
    let gpus = |summary: &Summary| summary.devices.iter().filter(|&device| device != "cpu").count();
    if (&then.kernels, gpus(then)) == (&now.kernels, gpus(now)) {
        return if scene.engine.cohort.is_some() { now.cohort } else { then.cohort };
    }
    if then.kernels != now.kernels {
        tracing::warn!(
            "this run began on {} kernels and goes on with {}, which round differently",
            then.kernels,
            now.kernels
        );
    } else if now.kernels == "libtorch" {
        let [then, now] = [then, now].map(|summary| summary.devices.join(","));
        tracing::warn!(
            "this run began on {then} and goes on with {now}, where libtorch may round differently"
        );
    }
    now.cohort
}

/// Runs `scene` in the folder `out`, from its last checkpoint if it has one.
pub(crate) fn train(
    scene: &Scene,
    options: &Options,
    out: &Path,
    watcher: &mut dyn Watcher,
) -> Result<Ending> {
    options.check(scene)?;
    Folder::check(out, scene, RunKind::Train)?;
    let scene = &stored_scene(out)?.iter().fold(scene.clone(), Scene::carrying_on);
    if let Some(summary) = finished_without_checkpoints(scene, out)? {
        summary.data().refuse_other(out, scene, &options.data_hash(scene)?)?;
        if scene.controller == ControllerKind::Ppo {
            // With no checkpoint to write it from, a damaged policy can only be named.
            policy_kind(out)?;
        }
        return Ok(Ending::LeftAlone(summary));
    }
    // Before the data, which may be slow, but without creating anything for a run that cannot start.
    let early = out.exists().then(|| Folder::claim(out, scene, RunKind::Train)).transpose()?;
    watcher.loading();
    let is_for_flat = scene.controller == ControllerKind::Ppo && scene.ppo.policy.is_flat();
    let tasks = scene.has_variety().then(|| Tasks::open(scene, options, is_for_flat)).transpose()?;
    let (example, mut task) = match &tasks {
        Some(tasks) => (tasks.example.variant.scene.clone(), tasks.example.compile(options)?),
        None => (scene.clone(), options.task(scene)?),
    };
    let folder = early.map_or_else(|| Folder::claim(out, scene, RunKind::Train), Ok)?;
    let checkpoints = Checkpoints::in_folder(out);
    let mut fresh = Summary::new(RunKind::Train, &example, &task);
    if let Some(tasks) = &tasks {
        fresh = fresh.of_variety(&tasks.data_hash);
    }
    let (position, learner) = checkpoints
        .latest(&example)?
        .unwrap_or((Position { summary: fresh.clone(), logs: Default::default() }, None));
    position.summary.data().refuse_other(out, scene, &fresh.data_hash)?;
    if position.summary.data().is_outdated(scene, &fresh.data_hash) {
        notes::warn(format!(
            "{}: {SPLIT_OTHERWISE}; it carries on with the data as it is now",
            out.display()
        ));
    }
    if position.summary.rounds_done > scene.rounds {
        refuse!(
            "{}: this run has done {} rounds, so rounds cannot be {}",
            out.display(),
            position.summary.rounds_done,
            scene.rounds
        );
    }
    task.trainer.cohorts.size = cohort_to_resume(scene, &position.summary, &fresh);
    let summary = Summary { cohort: task.trainer.cohorts.size, ..fresh.carrying_on(position.summary) };
    let learner = match learner {
        None if scene.controller == ControllerKind::Ppo => {
            Some(Learner::new(starting_policy(&example, policy_spec(&example))?))
        }
        restored => restored,
    };
    let learner = learner.map(SharedLearner::new);
    let worlds = match tasks {
        Some(tasks) => Worlds::Drawn(Box::new(tasks)),
        None => {
            let controller = learner
                .clone()
                .map_or_else(|| controller_for(scene), |learner| Ok(Box::new(Trainee::new(learner)) as _))?;
            Worlds::One(Box::new(Simulation::assemble(scene.clone(), task.clone(), controller)))
        }
    };

    folder.begin(scene, &summary)?;
    let logs = Logs::open(out, position.logs)?;
    let mut run = Run { folder, checkpoints, logs, worlds, example, learner, summary };
    watcher.started(&task, &run.summary);
    let result = run.play(scene, watcher);
    run.summary.conclude(&result);
    let written = run.folder.write_summary(&run.summary);
    result.and(written).map(|()| Ending::Trained(run.summary))
}

/// Whether `policy`, played as `compare` and `grow` play it, ends a few unseen episodes with the network as it started.
fn grows_nothing(scene: &Scene, task: &Task, policy: Policy) -> Result<bool> {
    let mut scene = scene.clone();
    scene.envs = scene.envs.min(PROBED_EPISODES);
    let mut simulation = Simulation::assemble(scene, task.clone(), Box::new(Learned::new(Arc::new(policy))));
    simulation.skip_to(1, true);
    simulation.run_round()?;
    Ok(simulation.extents()?.iter().all(|extent| *extent == task.catalog.start()))
}

/// Where a run's rounds are played.
enum Worlds {
    One(Box<Simulation>),
    /// Each round has new ones, for the tasks that it draws.
    Drawn(Box<Tasks>),
}

struct Run {
    folder: Folder,
    checkpoints: Checkpoints,
    logs: Logs,
    worlds: Worlds,
    /// The scene, or one task of its variety.
    example: Scene,
    learner: Option<SharedLearner>,
    /// As of the last finished round.
    summary: Summary,
}

impl Run {
    fn play(&mut self, scene: &Scene, watcher: &mut dyn Watcher) -> Result<()> {
        let (mut cadence, mut round_began) = (Cadence::default(), Instant::now());
        let mut log_growth = LogGrowth::default();
        let mut is_long = match &self.worlds {
            Worlds::One(simulation) => seems_long(scene, simulation.task()),
            Worlds::Drawn(_) => true,
        };
        // Neither of these changes what a round computes, and a resume may change them.
        let mut settings = scene.clone();
        (settings.rounds, settings.engine) = Default::default();
        let fingerprint = fingerprint(&settings, &[&self.summary.data_hash])?;
        while self.summary.rounds_done < scene.rounds {
            let (metrics, episodes) =
                match self.play_round(scene, (is_long, &fingerprint), round_began, watcher)? {
                    Ok(played) => played,
                    Err(error) => {
                        // An update is all or nothing, so the learner is still as the last round left it.
                        self.logs.drop_unfinished_round()?;
                        return self.save(scene).and(Err(error));
                    }
                };
            (is_long, round_began) = (metrics.time.seconds > LONG_ROUND.as_secs_f64(), Instant::now());
            if scene.telemetry.record {
                self.record(scene, metrics.round, &episodes)?;
            }
            log_growth
                .review(scene, metrics.round, self.logs.event_lengths())
                .into_iter()
                .for_each(notes::warn);
            self.logs.finish_round(&metrics)?;
            self.summary.add_round(&metrics);
            // What a policy does once it is frozen is only found out at the end.
            let is_rule = ![ControllerKind::Static, ControllerKind::Ppo].contains(&scene.controller);
            self.summary.grows_nothing = is_rule.then_some(metrics.figures.added_parameters == 0.0);
            watcher.round_ended(&metrics);
            // Progress within a round is of use only with the policy that began it.
            if is_long { self.save(scene) } else { cadence.save_if_due(|| self.save(scene)) }?;
        }
        self.save(scene)?;
        if let (Some(learner), Worlds::One(simulation)) = (&self.learner, &self.worlds) {
            let policy = learner.read().policy.clone();
            self.summary.grows_nothing = Some(grows_nothing(scene, simulation.task(), policy)?);
        }
        Ok(())
    }

    /// Gives the next round's metrics, and its episodes if they are to be recorded. The inner error is the
    /// round's own, and the outer one is of writing its events.
    fn play_round(
        &mut self,
        scene: &Scene,
        (is_long, fingerprint): (bool, &str),
        began: Instant,
        watcher: &mut dyn Watcher,
    ) -> Result<Result<(Metrics, Vec<Episode>)>> {
        let round = Round {
            number: self.summary.rounds_done + 1,
            is_long,
            checkpoints: &self.checkpoints,
            fingerprint,
        };
        match &mut self.worlds {
            Worlds::One(simulation) => {
                let is_compared = baseline::is_due(scene, round.number);
                let mut unchanged =
                    is_compared.then(|| baseline::unchanged_host(scene, simulation.task())).transpose()?;
                let mut beside = unchanged.as_mut().map(|unchanged| round.open("static", unchanged));
                let (mut timed, mut playing) = (simulation.seconds(), round.open("hosts", simulation));
                let (earlier, replayed) = (playing.set_back(&mut timed), playing.replayed());
                if replayed > 0 {
                    watcher.resumed(playing.simulation.clock());
                }
                for epoch in 1..=scene.epochs {
                    // The unchanged host goes first, since a round that has made its update must not fail.
                    let ran = beside.iter_mut().try_for_each(|beside| beside.next_epoch().map(drop));
                    match ran.and_then(|()| playing.next_epoch()) {
                        Ok(events) => self.logs.write_events(events)?,
                        Err(error) => return Ok(Err(error)),
                    }
                    if epoch > replayed {
                        watcher.advanced(scene.envs, Some(playing.simulation.clock()));
                    }
                }
                let static_val_score =
                    unchanged.as_mut().map(Simulation::outcomes).transpose()?.map(|own| own[0].score);
                let episodes =
                    if scene.telemetry.record { simulation.episodes().to_vec() } else { Vec::new() };
                Ok(Metrics::of(simulation, scene, earlier + began.elapsed(), &mut timed)
                    .map(|metrics| (Metrics { static_val_score, ..metrics }, episodes)))
            }
            Worlds::Drawn(tasks) => {
                let position = (&round, self.summary.env_steps);
                let played = variety::play_round(scene, tasks, self.learner.as_ref(), position, watcher);
                played.iter().try_for_each(|played| self.logs.write_events(&played.events))?;
                Ok(played.map(|played| (played.metrics, played.episodes)))
            }
        }
    }

    /// A round that is played again after a stop replaces its file with the same episodes.
    fn record(&self, scene: &Scene, round: usize, episodes: &[Episode]) -> Result<()> {
        let folder = self.folder.path.join(RECORDINGS);
        std::fs::create_dir_all(&folder).map_err(|cause| Error::writing(&folder, cause))?;
        save_recording(scene, episodes, &folder.join(format!("round-{round:06}.safetensors")))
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
            let episodes = self.summary.rounds_done * scene.envs;
            let cost = TrainingCost { episodes, multiply_adds: self.summary.training_multiply_adds };
            save_policy(&learner.policy, &self.example, Some(cost), &self.folder.path.join(POLICY))?;
        }
        self.folder.write_summary(&self.summary)
    }
}

/// Writes the report on a folder whose results are complete, and returns its path.
pub(crate) type Reporter<'a> = &'a (dyn Fn(&Path) -> Result<std::path::PathBuf> + Sync);
