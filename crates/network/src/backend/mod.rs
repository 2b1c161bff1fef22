//! Training and evaluating networks. Three back ends run the same graphs.
//!
//! [`cpu`](crate::cpu) and the crate `esper-cuda` run on our own kernels. The crate `esper-torch` serves large hosts on
//! GPUs, autocast and every other CPU.

mod cost;
pub mod counterfactual;
pub mod optimizer;
pub mod probe;

use std::ops::Range;
use std::sync::Arc;

use esper_base::{Result, Stop};
use esper_data::{Dataset, Part, Pick};
use esper_kernels::{Evaluation, Moments};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::cost::{NOMINAL_RATE, cost, too_small_for_a_gpu};
pub use self::counterfactual::{Effect, effects, passes_for};
pub use self::optimizer::{Optimizer, StepRule};
use crate::{Catalog, Network, Weights};

/// A network to train, and the report to fill.
pub type TrainingJob<'a> = (Network<&'a mut Weights>, Trained);
/// A network to evaluate, and its passes with the results to add to.
pub type EvaluationJob<'a> = (Network<&'a Weights>, Vec<(Pass, Evaluation)>);
/// A network to probe, and a figure to fill in for each slot.
pub type ProbeJob<'a> = (Network<&'a Weights>, Vec<f32>);

/// Runs graphs. It decides how jobs are spread over threads and devices, and where their weights live
/// while it works on them. Jobs come in environment order.
pub trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    /// The size of cohort that suits a round of `envs` hosts.
    fn automatic_cohort(&self, envs: usize) -> usize;

    /// Steps each network through the epoch. A report gets the sum of its batches' losses.
    fn train(&self, jobs: &mut [TrainingJob], epoch: &Epoch, cohorts: Cohorts) -> Result<()>;

    /// Runs each network's passes over the first `examples` of `part`.
    fn evaluate(
        &self,
        jobs: &mut [EvaluationJob],
        part: Part,
        examples: usize,
        cohorts: Cohorts,
    ) -> Result<()>;

    /// Finds the share of each slot's channels that are 0 on all of the first `examples` of the validation part.
    fn dead_shares(&self, jobs: &mut [ProbeJob], examples: usize, cohorts: Cohorts) -> Result<()>;

    /// For each of the host's BatchNorms, the moments of each channel that it reads, on these training `examples`.
    fn norm_inputs(&self, host: &Weights, examples: Range<usize>) -> Result<Vec<Vec<Moments>>>;

    /// A network's logits on these `picks` of `part`, flat.
    fn logits(&self, network: Network<&Weights>, part: Part, picks: &[Pick]) -> Result<Vec<f32>>;
}

/// What a back end works on.
#[derive(Clone)]
pub struct Workload {
    pub catalog: Arc<Catalog>,
    pub data: Arc<Dataset>,
    pub batch_size: usize,
    pub stop: Stop,
}

/// One epoch of training, which is the same for every network.
#[derive(Clone, Copy)]
pub struct Epoch<'a> {
    /// The batches, end to end.
    pub picks: &'a [Pick],
    /// For each pick, the probabilities to learn in place of its label; empty if there are none. A report's loss is
    /// that on the labels.
    pub targets: &'a [f32],
    pub rule: StepRule,
    /// The root of dropout's masks.
    pub noise: u32,
    /// Whether each report needs its host's gradient.
    pub keeps_gradient: bool,
}

impl Epoch<'_> {
    /// Its batch `number` alone, if each has this `size`.
    pub fn batch(self, number: usize, size: usize) -> Self {
        let values = size * self.targets.len() / self.picks.len();
        Self {
            picks: &self.picks[number * size..][..size],
            targets: &self.targets[number * values..][..values],
            ..self
        }
    }
}

/// How environments are grouped, and dealt to devices.
#[derive(Debug, Clone, Copy)]
pub struct Cohorts {
    pub size: usize,
    /// The first cohort's turn among the devices, which spreads single episodes over them.
    pub first_turn: usize,
}

impl Cohorts {
    pub fn device_of(self, env: usize, devices: usize) -> usize {
        (self.first_turn + env / self.size) % devices
    }

    pub(crate) fn split<W, T>(self, jobs: &mut [(Network<W>, T)]) -> Vec<&mut [(Network<W>, T)]> {
        jobs.chunk_by_mut(|a, b| a.0.env / self.size == b.0.env / self.size).collect()
    }

    /// Hands each cohort of `jobs` to a worker.
    pub fn for_each<W: Send, T: Send>(
        self,
        jobs: &mut [(Network<W>, T)],
        work: impl Fn(&mut [(Network<W>, T)]) -> Result<()> + Send + Sync,
    ) -> Result<()> {
        self.split(jobs).into_par_iter().with_max_len(1).try_for_each(work)
    }
}

/// Bytes that training one fully grown network holds at once: a batch's values and their gradients.
pub fn working_bytes(catalog: &Catalog, batch: usize) -> f64 {
    let values = catalog.most_saved_values + catalog.host.input.len() as f64;
    8.0 * values * batch as f64 + 16.0 * catalog.most_parameters
}

/// What an epoch of training showed of one network.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trained {
    /// The mean over batches.
    pub loss: f32,
    /// Each tensor's gradient norm on the last batch, before clipping.
    pub host_norms: Vec<f32>,
    /// Likewise for each of the network's seeds; empty for a frozen one.
    pub seed_norms: Vec<Vec<f32>>,
    /// The host's, on that batch, if the epoch keeps it.
    #[serde(skip)]
    pub gradient: Vec<f32>,
    /// By group of the host, if those were probed after the epoch.
    #[serde(default)]
    pub groups: Vec<probe::GroupGradients>,
}

/// The slots whose seeds are switched off in a pass, as bits.
pub type Pass = u64;
