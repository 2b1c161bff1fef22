//! One episode, put together from its events. Any of their kinds may be missing, as may the first epochs.

use super::EventRecord;
use crate::lifecycle::SeedStage;

/// An epoch, and a figure in it.
type Point = (f64, f64);

#[derive(Debug, Default)]
pub(crate) struct EpisodeRecord {
    pub accuracy: Vec<Point>,
    /// In the order that they germinated.
    pub seeds: Vec<SeedLife>,
    pub actions: Vec<LoggedAction>,
}

/// A seed, and its slot's cool-down if it was pruned.
#[derive(Debug, Default)]
pub(crate) struct SeedLife {
    pub slot: usize,
    pub blueprint: String,
    /// Each stage, with the epoch after which it began.
    pub stages: Vec<(usize, SeedStage)>,
    pub alpha: Vec<Point>,
    /// Only in the epochs that measured it, which none does of a fossil.
    pub contribution: Vec<Point>,
    pub parameters: Option<usize>,
    /// Those that it adds to its slot's features, or takes.
    pub channels: Option<isize>,
}

/// A decision other than Wait, or a rollback.
#[derive(Debug)]
pub(crate) struct LoggedAction {
    pub epoch: usize,
    /// `None` for a rollback.
    pub op: Option<String>,
    slot: Option<usize>,
    blueprint: Option<String>,
    is_refused: bool,
    is_forced: bool,
    pub reason: String,
}

impl SeedLife {
    pub fn stage(&self) -> SeedStage {
        self.stages.last().map_or(SeedStage::Unknown, |&(_, stage)| stage)
    }

    /// The epoch after which it first was in `stage`.
    pub fn entered(&self, stage: SeedStage) -> Option<usize> {
        self.stages.iter().find(|entry| entry.1 == stage).map(|entry| entry.0)
    }

    pub fn is_present(&self) -> bool {
        self.stage().is_live() || self.stage() == SeedStage::Fossilized
    }

    pub fn last_alpha(&self) -> Option<f64> {
        self.alpha.last().map(|point| point.1)
    }

    /// Whether it affects the network's output.
    pub fn is_blended(&self) -> bool {
        self.entered(SeedStage::Fossilized).is_some()
            || self.is_present()
                && self.last_alpha().map_or(self.stage() >= SeedStage::Blending, |alpha| alpha > 0.0)
    }
}

impl LoggedAction {
    /// As `Germinate Widen in mid`.
    pub fn describe(&self, slots: &[String]) -> String {
        let mut text = self.op.as_deref().unwrap_or("Roll back").to_owned();
        text.extend(self.blueprint.iter().map(|name| format!(" {name}")));
        text.extend(self.slot.and_then(|slot| slots.get(slot)).map(|name| format!(" in {name}")));
        text.extend(self.is_refused.then_some(" (refused)"));
        text.extend(self.is_forced.then_some(" (forced)"));
        text
    }
}

impl EpisodeRecord {
    /// The last seed that `slot` has had.
    pub fn latest_in(&self, slot: usize) -> Option<&SeedLife> {
        self.seeds.iter().rfind(|seed| seed.slot == slot)
    }

    /// Takes this environment's events in their order.
    pub fn add(&mut self, event: EventRecord) {
        let (epoch, at) = (event.epoch, |value: Option<f64>| Some((event.epoch as f64, value?)));
        match &event.kind[..] {
            "epoch" => self.accuracy.extend(at(event.val_accuracy)),
            "stage" => {
                if let Some((seed, to)) = self.seed_of(&event).zip(event.to) {
                    seed.stages.push((epoch, to));
                    seed.channels = seed.channels.or(event.channels);
                }
            }
            "seed" => {
                let Some((seed, stage)) = self.seed_of(&event).zip(event.stage) else { return };
                seed.stages.extend(seed.stages.is_empty().then_some((epoch.saturating_sub(1), stage)));
                seed.alpha.extend(at(event.alpha));
                let is_fresh = event.contribution_age == 0 && stage.is_live();
                seed.contribution.extend(at(event.contribution).filter(|_| is_fresh));
                seed.parameters = event.parameters;
            }
            "decision" | "rollback" if event.op.as_deref() != Some("Wait") => {
                let held = event.slot.and_then(|slot| self.latest_in(slot)).filter(|seed| seed.is_present());
                let blueprint = event.blueprint.or(held.map(|seed| seed.blueprint.clone()));
                let EventRecord { op, slot, reason, succeeded, forced, .. } = event;
                self.actions.push(LoggedAction {
                    epoch,
                    op,
                    slot,
                    blueprint,
                    is_refused: succeeded == Some(false),
                    is_forced: forced,
                    reason,
                });
            }
            _ => {}
        }
    }

    /// The seed that `event` tells of, which is new if its slot had none.
    fn seed_of(&mut self, event: &EventRecord) -> Option<&mut SeedLife> {
        let slot = event.slot?;
        if let Some(blueprint) = &event.blueprint
            && !self.latest_in(slot).is_some_and(SeedLife::is_present)
        {
            self.seeds.push(SeedLife { slot, blueprint: blueprint.clone(), ..SeedLife::default() });
        }
        self.seeds.iter_mut().rfind(|seed| seed.slot == slot)
    }
}
