//! Making a training run end on time, however the machine's speed changes.
//!
//! The epochs and their learning rates are fixed. Each epoch gets the batches that fit its share of the time
//! that is left, and the scene lists them, so that it repeats the run without a clock.

use std::time::{Duration, Instant};

use crate::run::episode_checkpoint::listed_epochs;
use crate::scene::MAX_BATCHES;
use crate::sim::{EpochSet, Simulation};

/// A forward pass takes about this share of a training step.
const FORWARD_SHARE: f64 = 0.4;

pub(super) struct Pace {
    deadline: Instant,
    /// The most batches in all.
    wanted: usize,
    /// The examples that must be evaluated after the last batch.
    closing_examples: usize,
    batch_seconds: f64,
    /// What an epoch takes beside its batches.
    overhead: f64,
    /// When the last epoch began, and the seconds of training before it.
    last: Option<(Instant, f64)>,
}

impl Pace {
    /// `batch_seconds` is a guess, for the first epoch.
    pub fn new(seconds: f64, wanted: usize, closing_examples: usize, batch_seconds: f64) -> Self {
        let deadline = Instant::now() + Duration::from_secs_f64(seconds.max(0.0));
        Self { deadline, wanted, closing_examples, batch_seconds, overhead: 0.0, last: None }
    }

    /// Gives the next epoch its length, unless the scene lists them all.
    pub fn before_epoch(&mut self, simulation: &mut Simulation) {
        let (now, trained) = (Instant::now(), simulation.seconds_in(EpochSet::Train));
        let (scene, listed) = (simulation.scene(), listed_epochs(simulation));
        let epochs_left = scene.epochs - listed.len();
        if epochs_left == 0 {
            return;
        }
        if let (Some((began, before)), Some(&batches)) = (self.last.replace((now, trained)), listed.last()) {
            self.batch_seconds = (trained - before) / batches as f64;
            self.overhead = (now - began).as_secs_f64() - (trained - before);
        }
        let seconds = self.deadline.saturating_duration_since(now).as_secs_f64();
        let batches = self.batches(seconds, epochs_left, listed.iter().sum(), scene.training.batch_size);
        simulation.list_epochs(&[batches]);
    }

    /// Those of the first of `epochs` that have these `seconds`, after this many are `done`.
    fn batches(&self, seconds: f64, epochs: usize, done: usize, batch_size: usize) -> usize {
        let closing = FORWARD_SHARE * self.batch_seconds * self.closing_examples as f64 / batch_size as f64;
        let affordable = ((seconds - closing) / epochs as f64 - self.overhead) / self.batch_seconds;
        let wanted = self.wanted.saturating_sub(done).div_ceil(epochs);
        (affordable.round() as usize).min(wanted).clamp(1, MAX_BATCHES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds and batches of 16 epochs on a machine that slows to a third half way.
    fn run(wanted: usize) -> (f64, usize) {
        let (mut pace, mut seconds, mut done) = (Pace::new(60.0, wanted, 0, 0.004), 0.0, 0);
        for epoch in 0..16 {
            let batches = pace.batches(60.0 - seconds, 16 - epoch, done, 32);
            (pace.batch_seconds, pace.overhead) = (if epoch < 8 { 0.01 } else { 0.03 }, 0.1);
            seconds += batches as f64 * pace.batch_seconds + pace.overhead;
            done += batches;
        }
        (seconds, done)
    }

    #[test]
    fn a_run_ends_on_time_or_with_the_batches_that_it_wants() {
        assert!((run(usize::MAX).0 - 60.0).abs() < 0.05);
        assert_eq!(run(100).1, 100);
    }
}
