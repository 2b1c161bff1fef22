//! Stepping one network through batches.

use esper_base::Result;
use esper_kernels::optimizer::clip;
use esper_kernels::{dropout, loss};
use fearless_simd::prelude::*;

use super::CpuBackend;
use super::backward::Wanted;
use super::batches::Batch;
use super::grafts::Grafts;
use super::module::{Mode, Module};
use crate::backend::optimizer::Gradient;
use crate::backend::{Epoch, TrainingJob};
use crate::{Graft, Network, Role, Weights};

impl<S: Simd> CpuBackend<S> {
    /// Steps a network through `batches`, which start at number `first` of the epoch.
    pub(super) fn train_on(
        &self,
        (network, report): &mut TrainingJob,
        batches: &[Batch],
        first: usize,
        epoch: &Epoch,
    ) -> Result<()> {
        // The host's, and then each seed's.
        let mut gradients: Vec<Vec<f32>> =
            network.graphs().map(|graph| vec![0.0; graph.parameters()]).collect();
        let rule = &epoch.rule;
        let matrices: Vec<_> = (0..)
            .zip(network.graphs())
            .map(|(owner, graph)| rule.hidden_matrices(graph, owner == 0))
            .collect();
        for (number, batch) in (first..).zip(batches) {
            self.workload.stop.check()?;
            report.loss += self.differentiate(network, &mut gradients, (number, batch), epoch);
            gradients[0]
                .iter_mut()
                .zip(&*network.frozen)
                .filter(|(_, frozen)| **frozen)
                .for_each(|(own, _)| *own = 0.0);
            let shared = rule.seeds_as_host.then(|| clip(&gradients, rule.max_norm));
            let of = |owner: usize| Gradient {
                values: &gradients[owner],
                clip: shared.unwrap_or_else(|| clip(&gradients[owner..=owner], rule.max_norm)),
                matrices: &matrices[owner],
                frozen: if owner == 0 { &network.frozen } else { &[] },
            };
            network.host.step(&of(0), rule);
            for (owner, seed) in (1..).zip(&mut network.seeds).filter(|(_, seed)| seed.role != Role::Frozen) {
                seed.weights.step(&of(owner), &rule.for_seeds());
            }
        }
        report.host_norms = network.graph.norms(&gradients[0]);
        let norms = |(seed, gradient): (&Graft<_>, &Vec<f32>)| match seed.role {
            Role::Frozen => Vec::new(),
            _ => seed.graph.norms(gradient),
        };
        report.seed_norms = network.seeds.iter().zip(&gradients[1..]).map(norms).collect();
        if epoch.keeps_gradient {
            report.gradient = gradients.swap_remove(0);
        }
        Ok(())
    }

    /// One batch, with its number in the epoch, forward and backward. Returns the mean loss.
    fn differentiate(
        &self,
        Network { env, graph, host, seeds, .. }: &mut Network<&mut Weights>,
        gradients: &mut [Vec<f32>],
        (number, batch): (usize, &Batch),
        epoch: &Epoch,
    ) -> f32 {
        let ((of_host, of_seeds), noise) =
            (gradients.split_at_mut(1), |slot| dropout::key(epoch.noise, *env, slot, number));
        let mut grafts = Grafts::new(self.instructions, seeds, of_seeds);
        let mode = Mode::Training {
            statistics: &mut host.statistics,
            momentum: epoch.rule.norm_momentum,
            noise: noise(None),
        };
        let host = Module::new(self.instructions, graph, &host.values);
        let tape = host.forward(&batch.inputs, mode, &mut |slot, features| {
            grafts.forward(slot, features, &epoch.rule, noise(Some(slot)))
        });
        let mut dy = tape.output().reshaped(tape.output().shape);
        let loss = loss::cross_entropy(host.cpu, tape.output(), &batch.labels, Some(&mut dy)).loss();
        let wanted = Wanted { input: false, parameters: true };
        host.backward(&batch.inputs, tape, dy, wanted, &mut of_host[0], &mut |slot, features, dy| {
            grafts.backward(slot, features, dy)
        });
        loss
    }
}
