//! A graph at its starting widths, and what it would be at others.

use std::sync::Arc;

use esper_base::Shape;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::groups::{Group, Runs, Tracing};
use crate::{Graph, INPUT, Layer, Node, ValueId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub parameters: usize,
    /// In one example's forward pass.
    pub multiply_adds: usize,
    /// The most values that its export holds at once, for one example.
    pub activations: usize,
}

impl Size {
    /// Of a host.
    pub fn of(graph: &Graph) -> Self {
        let activations = graph.peak_activations();
        Self { parameters: graph.parameters(), multiply_adds: graph.multiply_adds(), activations }
    }
}

/// Parameters and multiply-adds. Those of a network that is too large to be built are at their most.
pub(crate) type Totals = [usize; 2];

pub(crate) fn added(first: Totals, second: Totals) -> Totals {
    [0, 1].map(|at| first[at].saturating_add(second[at]))
}

/// Group 0 is that of its input.
#[derive(Debug, Clone)]
pub struct Template {
    pub graph: Arc<Graph>,
    pub groups: Vec<Group>,
    /// By value.
    pub(super) runs: Vec<Runs>,
}

impl Template {
    /// Of a host. Each of `residuals` may come to be added to the value beside it.
    pub(crate) fn of_host<'a>(graph: Graph, residuals: impl Iterator<Item = (ValueId, &'a Self)>) -> Self {
        let mut tracing = Tracing::new(&graph);
        tracing.fix(INPUT, "they are the data's");
        tracing.fix(graph.output(), "they are the classes");
        for (value, Self { groups, .. }) in residuals {
            match groups[0].fixed {
                Some(_) => tracing.fix(value, "a blueprint on offer there has a fixed width"),
                None => tracing.split(value, groups[0].parts),
            }
        }
        Self::new(graph, tracing)
    }

    /// Of a graph whose output is added to its input.
    pub(crate) fn of_residual(graph: Graph) -> Self {
        let mut tracing = Tracing::new(&graph);
        tracing.unite(INPUT, graph.output());
        Self::new(graph, tracing)
    }

    fn new(graph: Graph, tracing: Tracing) -> Self {
        let (groups, runs) = tracing.finish();
        Self { graph: graph.into(), groups, runs }
    }

    /// The group that holds all the channels of `value`, if one does.
    pub fn group_of(&self, value: ValueId) -> Option<usize> {
        if let [run] = self.runs[value][..] { Some(run.group) } else { None }
    }

    /// How many of the channels of `value` are those of `group`.
    pub fn channels_in(&self, value: ValueId, group: usize) -> usize {
        self.channels(value, &|own| if own == group { self.groups[own].channels } else { 0 })
    }

    /// Those of `value`, if each group has these `widths`.
    pub(crate) fn channels(&self, value: ValueId, widths: &dyn Fn(usize) -> usize) -> usize {
        self.runs[value].iter().map(|run| widths(run.group) * run.repeat).sum()
    }

    /// A residual's widths, if its input has this many channels and its others are times about `scale`.
    pub(crate) fn residual_widths(&self, input: usize, scale: f32) -> impl Fn(usize) -> usize {
        move |index| match &self.groups[index] {
            _ if index == 0 => input,
            group if group.fixed.is_some() => group.channels,
            group => ((group.units() as f32 * scale).round() as usize).max(1) * group.step(),
        }
    }

    /// The layer of `node`, between these many channels.
    pub(super) fn resized(&self, node: &Node, input: usize, channels: usize) -> Layer {
        match node.layer {
            Layer::Conv { window, groups, bias, .. } => {
                let groups = if self.graph.is_depthwise(node) { input } else { groups };
                Layer::Conv { channels, window, groups, bias }
            }
            Layer::Embed { vocabulary, .. } => Layer::Embed { vocabulary, channels },
            Layer::Attend { heads, window } => {
                Layer::Attend { heads: heads * channels / node.shape.channels, window }
            }
            ref layer => layer.clone(),
        }
    }

    /// That of `value`, if each group has these `widths`.
    pub(crate) fn shape(&self, value: ValueId, widths: &dyn Fn(usize) -> usize) -> Shape {
        self.graph.shape(value).with_channels(self.channels(value, widths))
    }

    /// If each group has these `widths`.
    pub(crate) fn totals(&self, widths: &dyn Fn(usize) -> usize) -> Totals {
        if self.groups.iter().enumerate().all(|(index, group)| widths(index) == group.channels) {
            return [self.graph.parameters(), self.graph.multiply_adds()];
        }
        let of_node = |(value, node): (ValueId, &Node)| {
            let inputs: SmallVec<[Shape; 2]> =
                node.inputs.iter().map(|&input| self.shape(input, widths)).collect();
            let layer = self.resized(node, inputs[0].channels, self.channels(value, widths));
            layer.define(&inputs).map_or([usize::MAX; 2], |definition| {
                let lengths = definition.tensors.iter().map(|(_, shape, _)| shape.iter().product::<usize>());
                [lengths.sum(), definition.multiply_adds]
            })
        };
        (1..).zip(&self.graph.nodes).map(of_node).fold([0; 2], added)
    }
}
