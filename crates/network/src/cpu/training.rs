//! Stepping one network through batches.

use esper_base::Result;
use esper_kernels::{dropout, loss};
use fearless_simd::prelude::*;

use super::CpuBackend;
use super::backward::Wanted;
use super::batches::Batch;
use super::grafts::Grafts;
use super::module::{Mode, Module};
use crate::backend::{Epoch, TrainingJob};
use crate::{Folded, Graft, Graph, Network, Role, Weights};

/// A host's graph, or a folded one, and its numbers.
struct Trunk<'a> {
    graph: &'a Graph,
    values: &'a [f32],
    statistics: &'a mut [f32],
    gradient: &'a mut [f32],
}

impl<S: Simd> CpuBackend<S> {
    /// Steps a network through `batches`, which start at number `first` of the epoch.
    pub(super) fn train_on(
        &self,
        (network, report): &mut TrainingJob,
        batches: &[Batch],
        first: usize,
        epoch: &Epoch,
    ) -> Result<()> {
        let (catalog, env) = (&*self.workload.catalog, network.env);
        let graphs =
            [&catalog.host].into_iter().chain(network.seeds.iter().map(|seed| catalog.seed(seed.key)));
        // The host's, and then each seed's.
        let mut gradients: Vec<Vec<f32>> = graphs.map(|graph| vec![0.0; graph.parameters()]).collect();
        let folded = Folded::new(catalog, network);
        for (number, batch) in (first..).zip(batches) {
            self.workload.stop.check()?;
            let (of_host, of_seeds) = gradients.split_at_mut(1);
            let noise = |slot| dropout::key(epoch.noise, env, slot, number);
            if let Some(Folded { graph, parameters, statistics: running }) = &folded {
                let values = parameters.gather(&network.parts(|weights| &weights.values));
                let mut statistics = running.gather(&network.parts(|weights| &weights.statistics));
                let mut gradient = vec![0.0; values.len()];
                let trunk =
                    Trunk { graph, values: &values, statistics: &mut statistics, gradient: &mut gradient };
                let others =
                    network.seeds.iter_mut().zip(of_seeds).filter(|(seed, _)| !seed.key.blueprint.widens());
                let grafts = Grafts::new(self.instructions, catalog, others);
                report.loss += self.differentiate(trunk, grafts, batch, epoch, &noise);
                parameters
                    .scatter(&gradient, &mut gradients.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>());
                running.scatter(&statistics, &mut statistics_of(network));
            } else {
                let Weights { values, statistics, .. } = network.host;
                let trunk = Trunk { graph: &catalog.host, values, statistics, gradient: &mut of_host[0] };
                let grafts = Grafts::new(self.instructions, catalog, network.seeds.iter_mut().zip(of_seeds));
                report.loss += self.differentiate(trunk, grafts, batch, epoch, &noise);
            }
            let shared = epoch.rule.seeds_as_host.then(|| epoch.rule.clip(&gradients));
            let clip = |owner: usize| shared.unwrap_or_else(|| epoch.rule.clip(&gradients[owner..=owner]));
            network.host.step(&gradients[0], clip(0), &epoch.rule);
            for (owner, seed) in (1..).zip(&mut network.seeds).filter(|(_, seed)| seed.role != Role::Frozen) {
                seed.weights.step(&gradients[owner], clip(owner), &epoch.rule.for_seeds());
            }
        }
        report.host_norms = catalog.host.norms(&gradients[0]);
        let norms = |(seed, gradient): (&Graft<_>, &Vec<f32>)| match seed.role {
            Role::Frozen => Vec::new(),
            _ => catalog.seed(seed.key).norms(gradient),
        };
        report.seed_norms = network.seeds.iter().zip(&gradients[1..]).map(norms).collect();
        Ok(())
    }

    /// One batch, forward and backward. `noise` gives dropout's key in the host or a slot. Returns the mean loss.
    fn differentiate(
        &self,
        Trunk { graph, values, statistics, gradient }: Trunk,
        mut grafts: Grafts<S>,
        batch: &Batch,
        epoch: &Epoch,
        noise: &dyn Fn(Option<usize>) -> u32,
    ) -> f32 {
        let host = Module::new(self.instructions, graph, values);
        let mode = Mode::Training { statistics, momentum: epoch.rule.norm_momentum, noise: noise(None) };
        let tape = host.forward(&batch.inputs, mode, &mut |layer, inputs| {
            let junction = layer.junction()?;
            grafts.forward(junction, inputs, &epoch.rule, noise(Some(junction.slot)))
        });
        let mut dy = tape.output().reshaped(tape.output().shape);
        let loss = loss::cross_entropy(host.cpu, tape.output(), &batch.labels, Some(&mut dy)).loss();
        let (given, wanted) = ([(graph.output(), dy)], Wanted { input: false, parameters: true });
        host.backward(&batch.inputs, tape, given, wanted, gradient, &mut |layer, inputs, dy| {
            grafts.backward(layer.junction(), inputs[0], dy)
        });
        loss
    }
}

fn statistics_of<'a>(Network { host, seeds, .. }: &'a mut Network<&mut Weights>) -> Vec<&'a mut [f32]> {
    let all = [host].into_iter().chain(seeds.iter_mut().map(|seed| &mut seed.weights));
    all.map(|weights| &mut weights.statistics[..]).collect()
}
