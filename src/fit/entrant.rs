//! A candidate in the race, with its trials.

use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::trial::Trial;
use super::validation::MirrorTest;

/// A trial that took this share of its slice has not shown that a longer one would be no better.
const HUNGRY_FROM: f64 = 0.4;

/// A run may end a little late, so it leaves this many times what a repeat would take.
const RESERVE: f64 = 1.2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entrant {
    pub candidate: Candidate,
    /// By repeat.
    pub trials: Vec<Trial>,
    pub has_passed_heat: bool,
}

impl Entrant {
    pub fn new(candidate: Candidate, trials: Vec<Trial>) -> Self {
        Self { candidate, trials, has_passed_heat: false }
    }

    /// The seconds that are kept for repeating its first trial.
    pub fn reserve(&self) -> f64 {
        RESERVE * self.trials[0].seconds
    }

    /// The mean of a `figure` over the first `repeats`.
    pub fn mean(&self, repeats: usize, figure: fn(&Trial) -> f64) -> f64 {
        let trials = &self.trials[..repeats.min(self.trials.len())];
        trials.iter().map(figure).sum::<f64>() / trials.len() as f64
    }

    /// Whether it may gain from more time than it has had.
    pub fn is_hungry(&self) -> bool {
        self.trials[0].is_cut || self.trials[0].seconds > HUNGRY_FROM * self.trials[0].slice
    }

    pub fn allows_flips(&self) -> bool {
        MirrorTest::pooled(self.trials.iter().flat_map(|trial| &trial.mirror)).allows_flips()
    }
}
