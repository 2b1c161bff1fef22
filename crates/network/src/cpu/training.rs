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
        let start = network.frozen_parameters();
        let nodes = network.graph.nodes.iter().filter(|_| !network.rates.is_empty());
        let frozen: Vec<bool> = nodes.map(|node| network.is_frozen(node.parameters.clone())).collect();
        for (number, batch) in (first..).zip(batches) {
            self.workload.stop.check()?;
            report.loss += self.differentiate(network, (&mut gradients, &frozen), (number, batch), epoch);
            for (own, &rate) in gradients[0].iter_mut().zip(&*network.rates).skip(start) {
                *own = if rate == 0.0 { 0.0 } else { *own };
            }
            let shared = rule.seeds_as_host.then(|| clip(&gradients, rule.max_norm));
            let of = |owner: usize| Gradient {
                values: &gradients[owner],
                clip: shared.unwrap_or_else(|| clip(&gradients[owner..=owner], rule.max_norm)),
                matrices: &matrices[owner],
                rates: if owner == 0 { &network.rates } else { &[] },
                start: if owner == 0 { start } else { 0 },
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

    /// One batch, with its number in the epoch, forward and backward. The `frozen` nodes get no gradient. Returns the mean loss.
    fn differentiate(
        &self,
        Network { env, graph, host, seeds, frozen_nodes, .. }: &mut Network<&mut Weights>,
        (gradients, frozen): (&mut [Vec<f32>], &[bool]),
        (number, batch): (usize, &Batch),
        epoch: &Epoch,
    ) -> f32 {
        let ((of_host, of_seeds), noise) =
            (gradients.split_at_mut(1), |slot| dropout::key(epoch.noise, *env, slot, number));
        let mut grafts = Grafts::new(self.instructions, seeds, of_seeds);
        let module = |nodes| Module::of_nodes(self.instructions, graph, &host.values, nodes);
        let features = (batch.passed_nodes < *frozen_nodes)
            .then(|| module(0..*frozen_nodes).evaluate(&batch.inputs, &host.statistics));
        let inputs = features.as_ref().unwrap_or(&batch.inputs);
        let mode = Mode::Training {
            statistics: &mut host.statistics,
            momentum: epoch.rule.norm_momentum,
            noise: noise(None),
        };
        let host = module(*frozen_nodes..graph.nodes.len());
        let tape = host.forward(inputs, mode, &mut |slot, features| {
            grafts.forward(slot, features, &epoch.rule, noise(Some(slot)))
        });
        let mut dy = tape.output().reshaped(tape.output().shape);
        let loss = loss::cross_entropy(host.cpu, tape.output(), &batch.labels, Some(&mut dy)).loss();
        loss::aim_at(epoch.batch(number, self.workload.batch_size).targets, &batch.labels, &mut dy);
        let wanted = Wanted { input: false, parameters: true, frozen };
        host.backward(inputs, tape, dy, wanted, &mut of_host[0], &mut |slot, features, dy| {
            grafts.backward(slot, features, dy)
        });
        loss
    }
}
