//! A run as its folder shows it now. Each reading starts afresh and takes only a bounded part of the logs,
//! so neither their size nor a resume that cuts them matters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use esper_base::Result;

use super::widgets::duration;
use crate::fit::{FIT_PROGRESS, FitStatus};
use crate::run::reading::{EpisodeRecord, EventRecord, LogReader, RoundRecord};
use crate::run::{EVENTS, METRICS, RunKind, SCENE, SUMMARY, Status, Summary, stored_scene};
use crate::scene::{EventLevel, Scene};

/// Of the end of each log.
const TAIL_BYTES: u64 = 12 << 20;
const RECENT_ROUNDS: usize = 10;
/// The most that are read for the curve.
const CURVE_ROUNDS: usize = 200;
const CURVE_EPISODES: usize = 200_000;

/// A file's length, and when it last changed.
pub(super) type Stamp = Option<(u64, SystemTime)>;

pub(super) fn stamp(path: &Path) -> Stamp {
    path.metadata().and_then(|found| Ok((found.len(), found.modified()?))).ok()
}

pub(super) fn age(stamp: Stamp) -> Option<Duration> {
    stamp.map(|(_, changed)| changed.elapsed().unwrap_or_default())
}

/// The newest round that `events.jsonl` tells of.
#[derive(Default)]
pub(super) struct LoggedRound {
    pub round: usize,
    pub epoch: usize,
    pub episodes: BTreeMap<usize, EpisodeRecord>,
    /// With a variety, its line of the metrics, which has its tasks.
    pub record: RoundRecord,
}

pub(super) struct RunState {
    pub folder: PathBuf,
    pub summary: Summary,
    /// A fit has none until it ends.
    pub scene: Option<Scene>,
    /// Samples of the earlier rounds, and then each of the latest.
    pub rounds: Vec<RoundRecord>,
    pub logged: LoggedRound,
    /// Empty unless it is a fit.
    pub fit: FitStatus,
    stamps: Stamps,
}

#[derive(PartialEq)]
struct Stamps {
    summary: Stamp,
    scene: Stamp,
    metrics: Stamp,
    events: Stamp,
    fit: Stamp,
}

impl Stamps {
    fn of(folder: &Path) -> Self {
        let [summary, scene, metrics, events, fit] =
            [SUMMARY, SCENE, METRICS, EVENTS, FIT_PROGRESS].map(|name| stamp(&folder.join(name)));
        Self { summary, scene, metrics, events, fit }
    }
}

fn read_rounds(log: &mut LogReader<RoundRecord>, envs: usize) -> Vec<RoundRecord> {
    let recent: Vec<_> = log.backwards(TAIL_BYTES).take(RECENT_ROUNDS).collect();
    let mut rounds = log.samples(CURVE_ROUNDS.min(CURVE_EPISODES / envs) as u64);
    rounds.retain(|sample| recent.last().is_none_or(|oldest| sample.round < oldest.round));
    rounds.extend(recent.into_iter().rev());
    rounds
}

fn read_logged_round(log: &mut LogReader<EventRecord>) -> LoggedRound {
    let mut events = log.backwards(TAIL_BYTES).skip_while(EventRecord::is_alarm).peekable();
    let Some(&EventRecord { round, epoch, .. }) = events.peek() else { return LoggedRound::default() };
    let mut logged = LoggedRound { round, epoch, ..LoggedRound::default() };
    for event in Vec::from_iter(events.take_while(|event| event.round == round)).into_iter().rev() {
        if let Some(env) = event.env {
            logged.episodes.entry(env).or_default().add(event);
        }
    }
    logged
}

impl RunState {
    pub fn read(folder: &Path) -> Result<Self> {
        let (stamps, summary, scene) = (Stamps::of(folder), Summary::read(folder)?, stored_scene(folder)?);
        let mut metrics = LogReader::open(&folder.join(METRICS))?;
        let rounds = read_rounds(&mut metrics, scene.as_ref().map_or(1, |scene| scene.envs.max(1)));
        let mut logged = read_logged_round(&mut LogReader::open(&folder.join(EVENTS))?);
        if scene.as_ref().is_some_and(Scene::has_variety) {
            metrics.visit_round(logged.round, |record| logged.record = record)?;
        }
        let fit =
            if summary.command == RunKind::Fit { FitStatus::read(folder)? } else { FitStatus::default() };
        Ok(Self { folder: folder.to_owned(), summary, scene, rounds, logged, fit, stamps })
    }

    pub fn refresh(&mut self) -> Result<()> {
        if Stamps::of(&self.folder) != self.stamps {
            *self = Self::read(&self.folder)?;
        }
        Ok(())
    }

    pub fn envs(&self) -> usize {
        self.scene.as_ref().map_or(1, |scene| scene.envs.max(1))
    }

    pub fn has_one_network(&self) -> bool {
        self.summary.command != RunKind::Train
            || self.scene.as_ref().is_some_and(|scene| (scene.rounds, scene.envs) == (1, 1))
    }

    pub fn slots_of(&self, env: usize) -> &[String] {
        self.logged.record.task_of(env).map_or(&self.summary.slots, |task| &task.slots)
    }

    /// Since it last wrote anything.
    pub fn silence(&self) -> Duration {
        let Stamps { summary, metrics, events, fit, .. } = self.stamps;
        [summary, metrics, events, fit].into_iter().filter_map(age).min().unwrap_or_default()
    }

    /// Why the events tell of no environment.
    pub fn why_nothing_is_logged(&self) -> String {
        let (level, is_running) =
            (self.scene.as_ref().map(|scene| scene.telemetry.events), self.summary.status == Status::Running);
        let waiting_for = match level {
            Some(EventLevel::Anomalies) => {
                return "No environment is logged. This needs telemetry.events to be Decisions or higher, and Seeds \
                        for alpha."
                    .to_owned();
            }
            _ if self.rounds_done() > 0 => return "The log tells of no environment.".to_owned(),
            _ if self.scene.as_ref().is_some_and(Scene::has_variety) => "No round has ended",
            Some(EventLevel::Decisions) => "No environment has acted",
            _ => "No epoch has ended",
        };
        match age(self.stamps.scene).filter(|_| is_running) {
            Some(age) => format!("{waiting_for} yet. Training began {} ago.", duration(age.as_secs_f64())),
            None => format!("{waiting_for}."),
        }
    }

    /// The seconds that a fit has taken.
    pub fn fit_seconds(&self) -> f64 {
        let since = age(self.stamps.fit).filter(|_| self.summary.status == Status::Running);
        (self.fit.seconds + since.unwrap_or_default().as_secs_f64()).min(self.fit.total_seconds)
    }

    /// The summary is only as new as the last checkpoint, and the log may have been deleted.
    pub fn rounds_done(&self) -> usize {
        self.rounds.last().map_or(0, |round| round.round).max(self.summary.rounds_done)
    }

    /// Of the round that is under way, if the events tell.
    pub fn epochs_done(&self) -> Option<usize> {
        (self.logged.round == self.rounds_done() + 1).then_some(self.logged.epoch)
    }

    /// The seconds that a round takes, and the env-steps in a second.
    pub fn pace(&self) -> Option<(f64, f64)> {
        let recent = self.rounds.iter().rev().take(RECENT_ROUNDS);
        let timed: Vec<_> =
            recent.filter_map(|round| round.time.seconds.zip(round.time.env_steps_per_s)).collect();
        let (seconds, steps) = timed
            .iter()
            .fold((0.0, 0.0), |sums, (seconds, rate)| (sums.0 + seconds, sums.1 + seconds * rate));
        if seconds > 0.0 {
            return Some((seconds / timed.len() as f64, steps / seconds));
        }
        // In the first round, only the files tell: the scene was written as it began.
        let (scene, epochs) = (self.scene.as_ref()?, self.epochs_done()? as f64);
        let seconds = self.stamps.events?.1.duration_since(self.stamps.scene?.1).ok()?.as_secs_f64();
        (seconds > 0.0)
            .then(|| (seconds / epochs * scene.epochs as f64, epochs * scene.envs as f64 / seconds))
    }
}
