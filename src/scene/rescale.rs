//! The settings of `Rescale`, and when its steps fall.

use esper_base::{Result, refuse};

use super::{ControllerKind, Planting, Scene};

/// The epochs from a germination to the next in the same slot, by the shortest way.
pub(crate) const STEP_EPOCHS: usize = 6;
const FROM: f64 = 0.1;
const MOST_STEPS_DOWN: usize = 4;
const SCALES: std::ops::RangeInclusive<f64> = 0.01..=64.0;

pub(super) fn until() -> f64 {
    0.5
}

/// The epochs after which the steps of a change of shape start.
#[derive(Debug, Clone)]
pub(crate) struct Timetable {
    starts: Vec<usize>,
    pub epochs: usize,
}

impl Timetable {
    /// The share of the way that a step which starts after `epoch` should reach. It is all if no other could follow.
    pub fn progress(&self, epoch: usize) -> f64 {
        match self.starts.iter().filter(|&&start| start <= epoch).count() {
            1.. if epoch + 2 * STEP_EPOCHS > self.epochs => 1.0,
            started => started as f64 / self.starts.len() as f64,
        }
    }
}

impl Scene {
    pub(crate) fn rescales(&self) -> bool {
        matches!(self.controller, ControllerKind::Rescale { .. })
    }

    /// A recording has one action of a rule for each epoch.
    pub(crate) fn check_recordable(&self) -> Result<()> {
        let is_at_once =
            |first: &Planting| self.reuse_slots && self.plantings().iter().any(|own| own.slot != first.slot);
        if self.rescales() || self.plantings().first().is_some_and(is_at_once) {
            refuse!("controller: this rule acts on several slots in an epoch, which a recording cannot hold");
        }
        Ok(())
    }

    /// That of its `Rescale`, or of one with every default.
    pub(crate) fn timetable(&self, is_downwards: bool) -> Timetable {
        let (from, until, steps) = match self.controller {
            ControllerKind::Rescale { from, until, steps, .. } => (from, until, steps),
            _ => (None, until(), None),
        };
        // An imported host brings what it has learnt, so its epochs are best spent on recovering from the cut.
        let is_at_once = is_downwards && self.host.has_weights();
        let from = from.unwrap_or(if is_at_once { 0.0 } else { FROM });
        let latest = self.epochs.saturating_sub(STEP_EPOCHS).max(1);
        let [first, last] = [from, until.max(from)]
            .map(|share| ((share * self.epochs as f64 - 1e-9).ceil() as usize).clamp(1, latest));
        let fitting = (1 + (last - first) / STEP_EPOCHS).min(MOST_STEPS_DOWN);
        let steps = steps.unwrap_or(if is_downwards && !is_at_once { fitting } else { 1 });
        let starts = (0..steps).map(|step| first + (last - first) * step / (steps - 1).max(1));
        Timetable { starts: starts.collect(), epochs: self.epochs }
    }

    pub(super) fn check_rescale(&self) -> Result<()> {
        self.telemetry.record.then(|| self.check_recordable()).transpose()?;
        let ControllerKind::Rescale { scale, from, until, steps } = self.controller else { return Ok(()) };
        let from = from.unwrap_or(FROM);
        match scale {
            None if !self.caps().are_set() => {
                refuse!(
                    "controller: Rescale needs a `scale`, or else max_parameters, max_multiply_adds or max_activations to go to"
                )
            }
            Some(scale) if !SCALES.contains(&scale) => {
                refuse!(
                    "controller: scale is {scale}; it must be from {} to {}",
                    SCALES.start(),
                    SCALES.end()
                )
            }
            _ if !(0.0..=1.0).contains(&from) || !(0.0..=1.0).contains(&until) => {
                refuse!("controller: from is {from} and until is {until}; each must be from 0 to 1")
            }
            _ if steps.is_some_and(|steps| !(1..=self.epochs).contains(&steps)) => {
                refuse!("controller: steps must be from 1 to epochs, which is {}", self.epochs)
            }
            _ if steps.is_some_and(|steps| steps > 1) && until < from => {
                refuse!(
                    "controller: until is {until}; for several steps it must be at least from, which is {from}"
                )
            }
            _ if from * self.epochs as f64 > self.epochs as f64 - STEP_EPOCHS as f64
                || self.epochs <= STEP_EPOCHS =>
            {
                refuse!(
                    "controller: a step of Rescale takes {STEP_EPOCHS} epochs, and none fits in {} from {from} of the way; raise epochs, or lower from",
                    self.epochs
                )
            }
            _ => Ok(()),
        }
    }
}
