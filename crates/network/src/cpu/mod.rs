//! The engine's own CPU back end, in which the examples of a batch are the lanes of a vector.
//!
//! Tiny channel counts starve libtorch's kernels, and its cost per call exceeds their arithmetic.
//! Here every instruction works on a full vector whatever the network's shape, and hosts need have
//! nothing in common. Threads that have no host of their own take pieces of the others' layers. Results depend on neither the cohort size nor the thread count.

mod backward;
mod batches;
mod dispatch;
mod frozen;
mod grafts;
mod inference;
mod module;
mod pairing;
pub mod products;
mod training;

use self::pairing::Pairing;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use esper_base::Result;
use esper_data::{Part, Pick};
use esper_kernels::vector::LANES;
use esper_kernels::{Activations, Evaluation, Instructions, Moments, loss, parallel};
use fearless_simd::prelude::*;
use rayon::prelude::*;

use self::batches::{Batch, lay_out};
pub use self::dispatch::backend;
use self::frozen::FrozenFeatures;
use self::inference::Inference;
use crate::backend::counterfactual::run_passes;
use crate::backend::{
    Backend, Cohorts, Epoch, EvaluationJob, Pass, ProbeJob, TrainingJob, Workload, probe, working_bytes,
};
use crate::{Catalog, Graph, Network, Weights};

/// Batches are laid out this many bytes at a time for each thread, and shared by all cohorts. More would push the
/// networks' own values out of the cache.
pub const WINDOW_BYTES: usize = 2 << 20;

/// The values of a validation batch, if it has more than one block.
const EVALUATED_BYTES: usize = 1 << 20;
/// A host whose values for a batch are more than this is large.
const LARGE_BYTES: usize = 4 << 20;

/// What a thread keeps once it has trained a host. A batch fills whole vectors, and validation has
/// buffers of its own size. Winograd's method keeps four numbers for each weight and for its gradient, and some tiles.
pub fn thread_bytes(catalog: &Catalog, batch: usize) -> f64 {
    const TILE_BYTES: f64 = 16e6;
    let working = working_bytes(catalog, batch.next_multiple_of(LANES) + LANES);
    working + working.min(TILE_BYTES) + 32.0 * catalog.most_parameters
}

/// The back end, on one set of instructions. It works on weights where they rest.
struct CpuBackend<S> {
    instructions: Instructions<S>,
    name: &'static str,
    workload: Workload,
    pairing: Mutex<Pairing>,
    frozen: Mutex<Option<Arc<FrozenFeatures>>>,
}

impl<S: Simd> Backend for CpuBackend<S> {
    fn name(&self) -> &'static str {
        self.name
    }

    /// These kernels have no cost per call to share, and small jobs balance best.
    fn automatic_cohort(&self, _: usize) -> usize {
        1
    }

    fn train(&self, jobs: &mut [TrainingJob], epoch: &Epoch, cohorts: Cohorts) -> Result<()> {
        let (size, features) = (self.workload.batch_size, self.frozen_features(jobs, epoch.picks)?);
        let (mut cohorts, threads) = (cohorts.split(jobs), rayon::current_num_threads());
        // The cheapest come last, so that the threads end together.
        cohorts.sort_by_cached_key(|jobs| {
            Reverse(jobs.iter().map(|(network, _)| network.total(Graph::multiply_adds)).sum::<usize>())
        });
        let may_pair = self.has_large_hosts() && cohorts.len().min(threads) > threads.div_ceil(2);
        let kept = || self.pairing.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut first, mut pairing) = (0, kept().in_new_epoch());
        for picks in epoch.picks.chunks(self.window(size)) {
            let data = &self.workload.data;
            let batches = match &features {
                Some(features) => picks.chunks(size).map(|picks| features.batch(data, picks)).collect(),
                None => lay_out(self.instructions.cpu, data, Part::Train, picks, size),
            };
            let at_once =
                if may_pair && pairing.pairs() { threads.div_ceil(2) } else { threads.min(cohorts.len()) };
            let (waiting, began) = (Mutex::new(cohorts.iter_mut()), Instant::now());
            let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
            (0..at_once).into_par_iter().with_max_len(1).try_for_each(|_| {
                std::iter::from_fn(next)
                    .flat_map(|jobs| jobs.iter_mut())
                    .try_for_each(|job| self.train_on(job, &batches, first, epoch))
            })?;
            if may_pair {
                pairing.record(began.elapsed().as_secs_f64() / batches.len() as f64);
                *kept() = pairing;
            }
            first += batches.len();
        }
        Ok(())
    }

    fn evaluate(
        &self,
        jobs: &mut [EvaluationJob],
        part: Part,
        examples: usize,
        cohorts: Cohorts,
    ) -> Result<()> {
        let picks: Vec<Pick> = (0..examples).map(Pick::plain).collect();
        self.windows(part, &picks, self.evaluation_batch()).try_for_each(|batches| {
            cohorts.for_each(jobs, |cohort| {
                cohort.iter_mut().try_for_each(|job| self.evaluate_on(job, &batches))
            })
        })
    }

    fn dead_shares(&self, jobs: &mut [ProbeJob], examples: usize, cohorts: Cohorts) -> Result<()> {
        let picks: Vec<Pick> = (0..examples).map(Pick::plain).collect();
        let batches = lay_out(self.instructions.cpu, &self.workload.data, Part::Validation, &picks, examples);
        cohorts.for_each(jobs, |cohort| {
            cohort.iter_mut().try_for_each(|(network, shares)| {
                let inference = Inference::new(self.instructions, network);
                *shares =
                    probe::at_slots(&inference, &batches[0].inputs, &|features| Ok(features.dead_share()))?;
                Ok(())
            })
        })
    }

    fn norm_inputs(&self, host: &Weights, examples: Range<usize>) -> Result<Vec<Vec<Moments>>> {
        let picks: Vec<Pick> = examples.map(Pick::plain).collect();
        let batches = lay_out(self.instructions.cpu, &self.workload.data, Part::Train, &picks, picks.len());
        let network = Network::alone(0, self.workload.catalog.host.clone(), host);
        let inference = Inference::new(self.instructions, &network);
        probe::at_norms(&inference, &batches[0].inputs, &|features| Ok(features.moments()))
    }

    fn logits(&self, network: Network<&Weights>, part: Part, picks: &[Pick]) -> Result<Vec<f32>> {
        let stop = &self.workload.stop;
        let (inference, mut values) = (Inference::new(self.instructions, &network), Vec::new());
        for batches in self.windows(part, picks, LANES) {
            let mut results: Vec<Result<Vec<f32>>> = batches.iter().map(|_| Ok(Vec::new())).collect();
            let cycles = batches.len() * network.total(Graph::multiply_adds);
            parallel::each(batches.iter().zip(&mut results), cycles, |(batch, result)| {
                let mut by_example = Vec::new();
                let mut keep = |_, logits: &Activations| {
                    for lane in 0..logits.examples {
                        by_example.extend(logits.iter().map(|lanes| lanes.0[lane]));
                    }
                    Ok(())
                };
                let ran = stop.check().and_then(|()| run_passes(&inference, &batch.inputs, &[0], &mut keep));
                *result = ran.map(|()| by_example);
            });
            for result in results {
                values.extend(result?);
            }
        }
        Ok(values)
    }
}

impl<S: Simd> CpuBackend<S> {
    /// Whether one is worth two threads.
    fn has_large_hosts(&self) -> bool {
        let Workload { catalog, batch_size, .. } = &self.workload;
        *batch_size > LANES && size_of::<f32>() * catalog.host.cpu_saved_values() * batch_size > LARGE_BYTES
    }

    /// One block stays in the cache best, but a tiny host's layers take less time than calling them does.
    fn evaluation_batch(&self) -> usize {
        let block_bytes = size_of::<f32>() * LANES * self.workload.catalog.host.cpu_saved_values();
        LANES * (EVALUATED_BYTES / block_bytes).clamp(1, 4)
    }

    /// `picks` as batches of `size`, a window of them at a time.
    fn windows(&self, part: Part, picks: &[Pick], size: usize) -> impl Iterator<Item = Vec<Batch>> {
        let lay_out = move |window| lay_out(self.instructions.cpu, &self.workload.data, part, window, size);
        picks.chunks(self.window(size)).map(lay_out)
    }

    /// The examples in a window of batches of this `size`.
    fn window(&self, size: usize) -> usize {
        let bytes = 4 * size.next_multiple_of(LANES) * self.workload.data.shape.len();
        size * (WINDOW_BYTES * rayon::current_num_threads() / bytes).max(1)
    }

    /// Adds each pass's results on `batches` to its evaluation.
    fn evaluate_on(&self, (network, evaluations): &mut EvaluationJob, batches: &[Batch]) -> Result<()> {
        let passes: Vec<Pass> = evaluations.iter().map(|&(pass, _)| pass).collect();

        let inference = Inference::new(self.instructions, network);
        let mut results = vec![Evaluation::default(); batches.len() * passes.len()];
        let mut outcomes: Vec<Result<()>> = batches.iter().map(|_| Ok(())).collect();
        let cycles = batches.iter().map(|batch| batch.inputs.blocks().len()).sum::<usize>()
            * network.total(Graph::multiply_adds);
        let pieces = batches.iter().zip(results.chunks_mut(passes.len())).zip(&mut outcomes);
        parallel::each(pieces, cycles, |((batch, results), outcome)| {
            *outcome = self.workload.stop.check().and_then(|()| {
                run_passes(&inference, &batch.inputs, &passes, &mut |index, logits| {
                    results[index] = loss::cross_entropy(self.instructions.cpu, logits, &batch.labels, None);
                    Ok(())
                })
            });
        });
        for of_batch in results.chunks(passes.len()) {
            evaluations.iter_mut().zip(of_batch).for_each(|((_, sum), &result)| *sum += result);
        }
        outcomes.into_iter().collect()
    }
}
