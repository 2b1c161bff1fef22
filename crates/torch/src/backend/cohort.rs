//! A cohort's hosts and seeds on a device, as one wide network.

use std::collections::BTreeMap;
use std::ops::Deref;

use esper_kernels::dropout;
use esper_network::backend::counterfactual::Stepwise;
use esper_network::{Graft, Graph, Layer, Network, Step, Weights};
use tch::{Device, Tensor};

use super::features::Features;
use super::module::{Member, Module, Training};
use super::seeds::{Seed, Seeds};
use super::sharing::envelope;
use super::stack::{Owner, Stack};
use crate::TorchError;
use crate::error::Result;

pub(super) struct Cohort {
    pub stack: Stack,
    /// The batch that it is being trained on.
    pub training: Option<Training>,
    /// Those that stand for its networks'.
    frozen_nodes: usize,
    hosts: Module,
    seeds: BTreeMap<usize, Seeds>,
}

impl Cohort {
    /// The hosts must be frozen alike. `epoch` has the root of dropout's masks and the number of batches, if it will be trained.
    pub fn gather<W: Deref<Target = Weights>, T>(
        jobs: &[(Network<W>, T)],
        device: Device,
        epoch: Option<(u32, usize)>,
    ) -> Result<Self> {
        let (root, batches) = epoch.unwrap_or_default();
        let (mut hosts, mut seeds) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (row, (network, _)) in jobs.iter().enumerate() {
            let noise = |slot| dropout::epoch_key(root, network.env, slot);
            hosts.push(Member { owner: Owner { row, seed: None }, noise: noise(None) });
            for (index, &Graft { key, role, alpha, ref graph, ref bare, .. }) in
                network.seeds.iter().enumerate()
            {
                let seed = Seed {
                    member: Member { owner: Owner { row, seed: Some(index) }, noise: noise(Some(key.slot)) },
                    key,
                    graph: graph.clone(),
                    bare: bare.clone(),
                    role,
                    alpha,
                };
                seeds.entry(key.slot).or_default().push(seed);
            }
        }
        let mut hosts = Module::new(envelope(jobs)?, hosts);
        let at_slot = |(index, seeds)| {
            let node = hosts.graph().nodes.iter().find(|node| node.layer == Layer::Slot { index });
            let padded = node.map(|node| node.shape.channels).filter(|_| hosts.envelope.is_padded());
            Ok((index, Seeds::new(seeds, jobs.len(), padded, device)?))
        };
        let mut seeds: BTreeMap<_, _> = seeds.into_iter().map(at_slot).collect::<Result<_>>()?;
        let frozen_nodes = hosts.envelope.covering(jobs[0].0.frozen_nodes);
        let modules =
            Vec::from_iter([&mut hosts].into_iter().chain(seeds.values_mut().flat_map(Seeds::modules)));
        let mut stack = Stack::new(&Vec::from_iter(modules.iter().map(|module| &module.envelope)), device)?;
        modules.into_iter().try_for_each(|module| module.lay_out(&mut stack, batches))?;
        stack.fill(jobs)?;
        Ok(Self { stack, training: None, frozen_nodes, hosts, seeds })
    }

    /// The gradient of `loss` for each of the stack's tensors.
    pub fn gradients(&self, loss: Tensor) -> Result<Vec<Tensor>> {
        let nodes = &self.hosts.graph().nodes[..self.frozen_nodes];
        let (frozen, learning) =
            self.stack.tensors.split_at(nodes.iter().map(|node| node.tensors.len()).sum());
        let mut gradients = frozen.iter().map(Tensor::f_zeros_like).collect::<Result<Vec<_>, _>>()?;
        gradients.extend(Tensor::f_run_backward(&[loss], learning, false, false)?);
        Ok(gradients)
    }
}

impl Stepwise for Cohort {
    type Features = Features;
    type Error = TorchError;

    fn host(&self) -> &Graph {
        self.hosts.graph()
    }

    fn step(&self, step: &Step, inputs: [&Features; 2]) -> Result<Features> {
        if step.node < self.frozen_nodes {
            return Ok(tch::no_grad(|| self.hosts.step(step, inputs, None))?);
        }
        Ok(self.hosts.step(step, inputs, self.training)?)
    }

    fn blend(&self, slot: usize, features: &Features) -> Result<Option<Features>> {
        let blend = |seeds: &Seeds| seeds.blend(&features.for_each(self.hosts.networks())?, self.training);
        self.seeds.get(&slot).map(blend).transpose()
    }
}
