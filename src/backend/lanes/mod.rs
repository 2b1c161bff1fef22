//! The engine's own CPU back end, in which the examples of a batch are the lanes of a vector.
//!
//! Tiny channel counts starve libtorch's kernels, and its cost per call exceeds their arithmetic.
//! Here every instruction works on a full vector whatever the network's shape, and hosts need have
//! nothing in common. Results depend on neither the cohort size nor the thread count.

mod backward;
mod batch_norm;
mod batches;
mod conv;
mod cpu;
mod fixed;
mod grafts;
mod group_norm;
mod module;
mod pointwise;
mod tokens;
mod vector;
mod windows;

use fearless_simd::prelude::*;

use self::backward::Wanted;
use self::batches::{Batch, lay_out};
pub(super) use self::cpu::Cpu;
use self::fixed::Fixed;
use self::grafts::Grafts;
use self::module::{Mode, Module};
use self::vector::LANES;
use super::counterfactual::run_passes;
use super::{Backend, Cohorts, Epoch, EvaluationJob, Pass, TrainingJob, Workload, dropout, working_bytes};
use crate::data::{Part, Pick};
use crate::error::Result;
use crate::network::{Catalog, Graft, Network, Role, Weights};

/// Batches are laid out this many bytes at a time, and shared by all cohorts.
pub(super) const WINDOW_BYTES: usize = 32 << 20;

/// What a thread keeps once it has trained a host. A batch fills whole vectors, and validation has
/// buffers of its own size.
pub(super) fn thread_bytes(catalog: &Catalog, batch: usize) -> f64 {
    working_bytes(catalog, batch.next_multiple_of(LANES) + LANES)
}

/// The back end, on one set of instructions. It works on weights where they rest.
struct Kernels<S> {
    cpu: S,
    name: &'static str,
    workload: Workload,
}

impl<S: Simd> Backend for Kernels<S> {
    fn name(&self) -> &'static str {
        self.name
    }

    /// These kernels have no cost per call to share, and small jobs balance best.
    fn automatic_cohort(&self, _: usize) -> usize {
        1
    }

    fn train(&self, jobs: &mut [TrainingJob], epoch: &Epoch, cohorts: Cohorts) -> Result<()> {
        let mut first = 0;
        for batches in self.windows(Part::Train, epoch.picks, self.workload.batch_size) {
            cohorts.for_each(jobs, |cohort| {
                cohort.iter_mut().try_for_each(|job| self.train_on(job, &batches, first, epoch))
            })?;
            first += batches.len();
        }
        Ok(())
    }

    fn evaluate(&self, jobs: &mut [EvaluationJob], part: Part, cohorts: Cohorts) -> Result<()> {
        let picks: Vec<Pick> = (0..self.workload.data.part(part).len()).map(Pick::plain).collect();
        self.windows(part, &picks, LANES).try_for_each(|batches| {
            cohorts.for_each(jobs, |cohort| {
                cohort.iter_mut().try_for_each(|job| self.evaluate_on(job, &batches))
            })
        })
    }

    #[cfg(test)]
    fn logits(&self, network: Network<&Weights>) -> Vec<f32> {
        let picks: Vec<Pick> =
            (0..self.workload.data.part(Part::Validation).len()).map(Pick::plain).collect();
        let (fixed, mut values) = (Fixed::new(self.cpu, &self.workload.catalog, &network), Vec::new());
        for batch in self.windows(Part::Validation, &picks, LANES).flatten() {
            let mut keep = |_, logits: &vector::Activations| {
                values.extend(
                    (0..logits.examples).flat_map(|lane| logits.iter().map(move |lanes| lanes.0[lane])),
                );
                Ok(())
            };
            run_passes(&fixed, &batch.inputs, &[0], &mut keep).unwrap();
        }
        values
    }
}

struct Gradients {
    host: Vec<f32>,
    seeds: Vec<Vec<f32>>,
}

impl<S: Simd> Kernels<S> {
    /// `picks` as batches of `size`, a window of them at a time.
    fn windows(&self, part: Part, picks: &[Pick], size: usize) -> impl Iterator<Item = Vec<Batch>> {
        let data = &self.workload.data;
        let batches = (WINDOW_BYTES / (4 * size.next_multiple_of(LANES) * data.shape.len())).max(1);
        picks.chunks(size * batches).map(move |window| lay_out(self.cpu, data, part, window, size))
    }

    /// Steps a network through `batches`, which start at number `first` of the epoch.
    fn train_on(
        &self,
        (network, report): &mut TrainingJob,
        batches: &[Batch],
        first: usize,
        epoch: &Epoch,
    ) -> Result<()> {
        let catalog = &*self.workload.catalog;
        let mut gradients = Gradients {
            host: vec![0.0; catalog.host.parameters()],
            seeds: network.seeds.iter().map(|seed| vec![0.0; catalog.seed(seed.key).parameters()]).collect(),
        };
        for (number, batch) in (first..).zip(batches) {
            self.workload.stop.check()?;
            report.loss += self.differentiate(network, batch, number, epoch, &mut gradients);
            network.host.step(&gradients.host, &epoch.rule);
            for (seed, gradient) in
                network.seeds.iter_mut().zip(&gradients.seeds).filter(|(seed, _)| seed.role != Role::Frozen)
            {
                seed.weights.step(gradient, &epoch.rule.for_seeds());
            }
        }
        report.host_norms = catalog.host.norms(&gradients.host);
        let norms = |(seed, gradient): (&Graft<_>, &Vec<f32>)| match seed.role {
            Role::Frozen => Vec::new(),
            _ => catalog.seed(seed.key).norms(gradient),
        };
        report.seed_norms = network.seeds.iter().zip(&gradients.seeds).map(norms).collect();
        Ok(())
    }

    /// Batch `number` of the epoch, forward and backward. Returns its mean loss.
    fn differentiate(
        &self,
        network: &mut Network<&mut Weights>,
        batch: &Batch,
        number: usize,
        epoch: &Epoch,
        gradients: &mut Gradients,
    ) -> f32 {
        let (cpu, catalog) = (self.cpu, &*self.workload.catalog);
        let Network { env, host: Weights { values, statistics, .. }, seeds } = network;
        let noise = |slot| dropout::key(epoch.noise, *env, slot, number);
        let host = Module::new(cpu, &catalog.host, values);
        let mode = Mode::Training { statistics, momentum: epoch.rule.norm_momentum, noise: noise(None) };
        let mut grafts = Grafts::new(cpu, catalog, seeds, &mut gradients.seeds);
        let tape = host.forward(&batch.inputs, mode, &mut |layer, inputs| {
            let junction = layer.junction()?;
            grafts.forward(junction, inputs, &epoch.rule, noise(Some(junction.slot)))
        });
        let mut dy = tape.output().reshaped(tape.output().shape);
        let loss = pointwise::cross_entropy(cpu, tape.output(), &batch.labels, Some(&mut dy)).loss();
        let (given, wanted) = ([(catalog.host.output(), dy)], Wanted { input: false, parameters: true });
        host.backward(&batch.inputs, tape, given, wanted, &mut gradients.host, &mut |layer, inputs, dy| {
            grafts.backward(layer.junction(), inputs[0], dy)
        });
        loss
    }

    /// Adds each pass's results on `batches` to its evaluation.
    fn evaluate_on(&self, (network, evaluations): &mut EvaluationJob, batches: &[Batch]) -> Result<()> {
        let fixed = Fixed::new(self.cpu, &self.workload.catalog, network);
        let passes: Vec<Pass> = evaluations.iter().map(|&(pass, _)| pass).collect();
        batches.iter().try_for_each(|batch| {
            self.workload.stop.check()?;
            run_passes(&fixed, &batch.inputs, &passes, &mut |index, logits| {
                evaluations[index].1 += pointwise::cross_entropy(self.cpu, logits, &batch.labels, None);
                Ok(())
            })
        })
    }
}
