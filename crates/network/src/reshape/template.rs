//! A graph at its starting widths, and what it would be at others.

use std::iter::Sum;
use std::ops::Add;
use std::sync::Arc;

use esper_base::Shape;
use smallvec::SmallVec;

use super::groups::{Group, Runs, Tracing};
use crate::{Graph, INPUT, Layer, Node, ValueId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub parameters: usize,
    /// In one example's forward pass.
    pub multiply_adds: usize,
}

impl Size {
    /// Of a network too large to be built.
    const VAST: Self = Self { parameters: usize::MAX, multiply_adds: usize::MAX };

    pub fn of(graph: &Graph) -> Self {
        Self { parameters: graph.parameters(), multiply_adds: graph.multiply_adds() }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            parameters: self.parameters.saturating_add(other.parameters),
            multiply_adds: self.multiply_adds.saturating_add(other.multiply_adds),
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Self::add)
    }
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

    /// If each group has these `widths`.
    pub(crate) fn size(&self, widths: &dyn Fn(usize) -> usize) -> Size {
        if self.groups.iter().enumerate().all(|(index, group)| widths(index) == group.channels) {
            return Size::of(&self.graph);
        }
        let shape = |value| self.graph.shape(value).with_channels(self.channels(value, widths));
        let of_node = |(value, node): (ValueId, &Node)| {
            let inputs: SmallVec<[Shape; 2]> = node.inputs.iter().copied().map(shape).collect();
            let layer = self.resized(node, inputs[0].channels, shape(value).channels);
            layer.define(&inputs).map_or(Size::VAST, |definition| Size {
                parameters: definition
                    .tensors
                    .iter()
                    .map(|(_, shape, _)| shape.iter().product::<usize>())
                    .sum(),
                multiply_adds: definition.multiply_adds,
            })
        };
        (1..).zip(&self.graph.nodes).map(of_node).sum()
    }
}
