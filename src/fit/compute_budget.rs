//! How costly a network the time allows.

use esper_network::backend::NOMINAL_RATE;

/// The share of the time that the winner gets, if it can use that much.
pub(super) const FINAL_SHARE: f64 = 0.8;
/// The passes over the training part that no network has more use for.
pub(super) const MAX_PASSES: f64 = 300.0;
/// The range of passes that a network should have time for. Costlier ones would end unfinished.
const PASSES: [f64; 2] = [12.0, 40.0];
/// Little data wants more passes, and time for a race. So it counts as this many times its size, within these bounds.
const LITTLE_DATA: (usize, [usize; 2]) = (5, [5_000, 25_000]);

/// How much faster than one thread these train one network.
pub(super) fn speed_up(threads: usize) -> f64 {
    (threads.min(8) as f64).powf(0.85)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct ComputeBudget {
    /// Of one thread, for the winner.
    pub seconds: f64,
    pub examples: usize,
    pub rate: f64,
}

impl ComputeBudget {
    /// For a fit of this many `seconds` in all.
    pub fn nominal(seconds: f64, threads: usize, examples: usize) -> Self {
        Self { seconds: FINAL_SHARE * seconds * speed_up(threads), examples, rate: NOMINAL_RATE }
    }

    /// The cost that leaves time for some number of passes, from the most at `boldness` 0 to the fewest at 1.
    pub fn cost_at(self, boldness: f64) -> f64 {
        let passes = PASSES[1] * (PASSES[0] / PASSES[1]).powf(boldness);
        let (times, [fewest, most]) = LITTLE_DATA;
        self.rate * self.seconds
            / (passes * (times * self.examples).clamp(fewest, most).max(self.examples) as f64)
    }

    pub fn usual_cost(self) -> f64 {
        self.cost_at(0.5)
    }

    /// The passes that the winner would make, if it had this `cost`.
    pub fn passes_at(self, cost: f64) -> f64 {
        (self.rate * self.seconds / (cost * self.examples as f64)).min(MAX_PASSES)
    }
}
