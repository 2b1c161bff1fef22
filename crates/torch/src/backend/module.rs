//! Layers that some networks have in common, with their numbers on the device.

use std::collections::BTreeMap;

use esper_network::{Envelope, Graph, Own};
use tch::Tensor;

use super::constants;
use super::features::Features;
use super::stack::{Owner, Share, Stack};
use crate::error::Result;

/// A network that has the layers.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub owner: Owner,
    /// Its key for dropout in this epoch.
    pub noise: u32,
}

/// What BatchNorm and dropout need to know of a training batch.
#[derive(Clone, Copy)]
pub(super) struct Training {
    pub momentum: f32,
    pub batch: usize,
}

pub(super) struct Module {
    pub envelope: Envelope,
    pub members: Vec<Member>,
    /// By node: its parameters, with the networks joined along their first axis. Then a BatchNorm's running means
    /// and variances, or the [`constants`] of another layer.
    pub tensors: BTreeMap<usize, Vec<Tensor>>,
}

impl Module {
    pub fn new(envelope: Envelope, members: Vec<Member>) -> Self {
        Self { envelope, members, tensors: BTreeMap::new() }
    }

    pub fn graph(&self) -> &Graph {
        &self.envelope.whole.graph
    }

    pub fn first_node(&self) -> usize {
        self.envelope.whole.first_node
    }

    pub fn networks(&self) -> i64 {
        self.members.len() as i64
    }

    /// Lays its members out in `stack`. They will be trained on this many `batches`.
    pub fn lay_out(&mut self, stack: &mut Stack, batches: usize) -> Result<()> {
        let (graph, device) = (&self.envelope.whole.graph, stack.values.tensor.device());
        for (index, node) in graph.nodes.iter().enumerate().skip(self.first_node()) {
            let owns = || {
                self.members
                    .iter()
                    .zip(self.envelope.owns(index))
                    .map(|(member, own)| Some((member.owner, own?)))
            };
            let mut held = Vec::new();
            for (number, wide) in graph.tensors[node.tensors.clone()].iter().enumerate() {
                let shares = owns().map(|own| {
                    let (owner, own) = own?;
                    let range = own.graph.tensor(own.node, number).range.clone();
                    Some(Share { owner, range, places: own.places(number, &wide.shape) })
                });
                held.push(stack.values.add(shares, &wide.shape)?);
            }
            stack.tensors.extend(held.iter().map(Tensor::shallow_clone));
            for half in (0..2).filter(|_| !node.statistics.is_empty()) {
                let share = |(owner, Own { node, .. }): (Owner, Own)| {
                    let (channels, start) =
                        (node.shape.channels, node.statistics.start + half * node.shape.channels);
                    Share {
                        owner,
                        range: start..start + channels,
                        places: (0..channels).map(|place| (place, 1.0)),
                    }
                };
                held.push(stack.statistics.add(owns().map(|own| own.map(share)), &[node.shape.channels])?);
            }
            held.extend(constants::of(self, index, batches, device)?);
            self.tensors.insert(index, held);
        }
        Ok(())
    }

    /// Adds its values to those that are given.
    pub fn forward(&self, values: &mut BTreeMap<usize, Features>, training: Option<Training>) -> Result<()> {
        for step in self.graph().steps.iter().filter(|step| step.node >= self.first_node()) {
            let output = self.step(step, step.operands().map(|value| &values[&value]), training)?;
            values.insert(step.output, output);
        }
        Ok(())
    }
}
