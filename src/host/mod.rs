//! Hosts and seeds as networks: their plans, their weights, and training them in cohorts.
//!
//! Two back ends run the same plans. `lanes` is the engine's own CPU kernels; `stacked` is libtorch,
//! which serves GPUs, autocast and every other CPU, and is the reference that `lanes` is tested against.

mod blueprints;
mod catalog;
mod cohorts;
mod counterfactual;
mod footprint;
mod lanes;
#[cfg(test)]
mod optimiser_tests;
mod plan;
mod stacked;
#[cfg(test)]
pub(crate) mod tests;
mod weights;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(crate) use catalog::{Catalog, Design};
pub(crate) use cohorts::Trainer;
pub(crate) use counterfactual::{Effect, effects, passes_for};
pub(crate) use footprint::{Work, check_fit, check_replay, check_rollout};
pub(crate) use plan::{Layer, NORM_EPSILON, Node, Plan};
pub(crate) use weights::{StepRule, Weights};

/// How a seed takes part in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It learns from the host's gradient, and leaves the host untouched.
    Isolated,
    /// It is in the network and learns.
    Blended,
    /// It is in the network and passes gradients on, but does not change.
    Frozen,
}

/// A seed at work in a network. `W` is a shared or mutable reference to its [`Weights`].
#[derive(Debug)]
pub(crate) struct Graft<W> {
    /// An isolated seed runs its bare blueprint, which is the plan for Add.
    pub design: Design,
    pub role: Role,
    pub alpha: f32,
    pub weights: W,
}

/// One environment's host and seeds.
#[derive(Debug)]
pub(crate) struct Network<W> {
    /// Decides the cohort.
    pub env: usize,
    pub host: W,
    /// In slot order.
    pub seeds: SmallVec<[Graft<W>; 4]>,
}

/// What an epoch of training showed of one network.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trained {
    /// The mean over batches.
    pub loss: f32,
    /// Each tensor's gradient norm on the last batch, before clipping.
    pub host_norms: Vec<f32>,
    /// Likewise for each of the network's seeds; empty for a frozen one.
    pub seed_norms: Vec<Vec<f32>>,
}

/// The slots whose seeds are switched off in a pass, as bits.
pub(crate) type Pass = u64;

/// The result of one pass over some examples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub loss_sum: f64,
    pub correct: f64,
    pub count: f64,
}

impl Tally {
    pub fn loss(self) -> f32 {
        (self.loss_sum / self.count) as f32
    }

    /// In points.
    pub fn accuracy(self) -> f32 {
        (100.0 * self.correct / self.count) as f32
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.loss_sum += other.loss_sum;
        self.correct += other.correct;
        self.count += other.count;
    }
}
