//! Layers that some networks have in common, with their numbers on the device.

use std::collections::BTreeMap;
use std::sync::Arc;

use esper_kernels::dropout;
use esper_kernels::faded_norm::Fade;
use esper_network::{Graph, Layer, Node};
use tch::Tensor;

use super::features::Features;
use super::resident::upload;
use super::stack::{Owner, Stack};
use crate::error::Result;

/// One network's copy of the layers.
pub(super) struct Member {
    pub owner: Owner,
    /// They are its nodes from `first_node` on.
    pub graph: Arc<Graph>,
    pub first_node: usize,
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
    /// The first member's.
    pub graph: Arc<Graph>,
    pub first_node: usize,
    pub networks: i64,
    /// By node: its parameters, with the networks joined along their first axis. Then a BatchNorm's running means
    /// and variances, a faded norm's shares, a rescaling's scales and offsets, or dropout's keys: [batches, networks, 1].
    pub tensors: BTreeMap<usize, Vec<Tensor>>,
}

impl Module {
    /// Lays the `members` out in `stack`. They will be trained on this many `batches`.
    pub fn new(stack: &mut Stack, members: &[Member], batches: usize) -> Result<Self> {
        let (&Member { ref graph, first_node, .. }, device) = (&members[0], stack.values.tensor.device());
        let mut tensors = BTreeMap::new();
        for (index, node) in graph.nodes.iter().enumerate().skip(first_node) {
            let segments = |range: &dyn Fn(&Graph, &Node) -> std::ops::Range<usize>| {
                let segment = |member: &Member| {
                    let own = &member.graph.nodes[index - first_node + member.first_node];
                    (member.owner, range(&member.graph, own))
                };
                members.iter().map(segment).collect::<Vec<_>>()
            };
            let mut held = Vec::new();
            for (number, tensor) in graph.tensors[node.tensors.clone()].iter().enumerate() {
                held.push(
                    stack.values.add(
                        segments(&|graph, node| graph.tensor(node, number).range.clone()),
                        &tensor.shape,
                    )?,
                );
            }
            stack.tensors.extend(held.iter().map(Tensor::shallow_clone));
            match &node.layer {
                Layer::BatchNorm { .. } => {
                    let channels = node.shape.channels;
                    for skipped in [0, channels] {
                        let half = |_: &Graph, node: &Node| {
                            node.statistics.start + skipped..node.statistics.start + skipped + channels
                        };
                        held.push(stack.statistics.add(segments(&half), &[channels])?);
                    }
                }
                Layer::Rescale { scale, offset } if scale.len() > 1 => {
                    let sides = if scale.len() > node.shape.channels { node.shape.sides() } else { [1; 2] };
                    let sizes = [sides[0] as i64, sides[1] as i64, 1, -1];
                    held.extend([upload(scale, &sizes, device)?, upload(offset, &sizes, device)?]);
                }
                &Layer::FadedNorm { groups, ref alphas, .. } => {
                    let shares = Fade { groups, alphas }.shares(node.shape.pixels());
                    for moment in 0..2 {
                        let own: Vec<f32> = shares.iter().map(|own| own[moment]).collect();
                        held.push(upload(&own, &[groups.unwrap_or(1) as i64, -1], device)?);
                    }
                }
                Layer::Dropout { .. } if batches > 0 => {
                    let key = |batch, member: &Member| {
                        dropout::narrowed(dropout::narrowed(member.noise, batch), index)
                    };
                    let keys = (0..batches)
                        .flat_map(|batch| members.iter().map(move |member| i64::from(key(batch, member))));
                    held.push(upload(&keys.collect::<Vec<_>>(), &[batches as i64, -1, 1], device)?);
                }
                _ => {}
            }
            tensors.insert(index, held);
        }
        Ok(Self { graph: graph.clone(), first_node, networks: members.len() as i64, tensors })
    }

    /// Adds its values to those that are given.
    pub fn forward(&self, values: &mut BTreeMap<usize, Features>, training: Option<Training>) -> Result<()> {
        for step in self.graph.steps.iter().filter(|step| step.node >= self.first_node) {
            let output = self.step(step, step.operands().map(|value| &values[&value]), training)?;
            values.insert(step.output, output);
        }
        Ok(())
    }
}
