//! A finished network: valid, with its tensors laid out in one flat vector.

use std::ops::Range;
use std::sync::Arc;

use esper_base::Shape;
use serde::Serialize;
use smallvec::SmallVec;

use crate::operators::Operator;
use crate::{Init, Layer, Origin, Step};

/// 0 is a graph's input, and `n` the output of its `n`th node.
pub type ValueId = usize;

/// A named part of the flat parameter vector, in PyTorch's layout.
#[derive(Debug, Clone)]
pub struct TensorSpec {
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    pub init: Init,
}

#[derive(Debug, Clone, Serialize)]
pub struct Node {
    /// What its tensors' names start with; empty if it has none.
    pub name: String,
    #[serde(flatten)]
    pub layer: Layer,
    pub inputs: SmallVec<[ValueId; 2]>,
    /// Of the output.
    pub shape: Shape,
    pub multiply_adds: usize,
    /// Its part of [`Graph::tensors`].
    #[serde(skip)]
    pub tensors: Range<usize>,
    /// Its part of the parameters.
    #[serde(rename = "parameters", serialize_with = "length")]
    pub parameters: Range<usize>,
    /// Its part of the running statistics: means, then variances.
    #[serde(skip)]
    pub statistics: Range<usize>,
    /// What those start as, if not 0 and 1.
    #[serde(skip)]
    pub given_statistics: Option<Arc<[f32]>>,
    #[serde(skip)]
    pub origin: Origin,
}

fn length<S: serde::Serializer>(range: &Range<usize>, serializer: S) -> Result<S::Ok, S::Error> {
    range.len().serialize(serializer)
}

/// Where a host can have slots.
#[derive(Debug, Clone, Serialize)]
pub struct SlotPosition {
    pub name: Option<String>,
    /// What a slot gives to be put here.
    pub block: usize,
    pub before_pool: bool,
    /// The value that it follows.
    pub after: ValueId,
}

/// Nodes in the order that they run. The last one's value is the output, and every other leads to it.
#[derive(Debug, Clone, Serialize)]
pub struct Graph {
    pub input: Shape,
    pub nodes: Vec<Node>,
    pub places: Vec<SlotPosition>,
    #[serde(skip)]
    pub tensors: Vec<TensorSpec>,
    /// The nodes, with those that can be computed together as one step.
    #[serde(skip)]
    pub steps: Vec<Step>,
    /// The same for our CPU kernels, which compute more together.
    #[serde(skip)]
    pub cpu_steps: Vec<Step>,
    /// The same for its export.
    #[serde(skip)]
    pub(crate) operators: Vec<Operator>,
}

impl Graph {
    pub fn shape(&self, value: ValueId) -> Shape {
        value.checked_sub(1).map_or(self.input, |node| self.nodes[node].shape)
    }

    /// The node that computes `value`, unless that is the input.
    pub fn node(&self, value: ValueId) -> Option<&Node> {
        self.nodes.get(value.checked_sub(1)?)
    }

    /// Whether `node` is a convolution that takes each channel by itself.
    pub fn is_depthwise(&self, node: &Node) -> bool {
        matches!(node.layer, Layer::Conv { groups: groups @ 2.., .. } if groups == self.shape(node.inputs[0]).channels)
    }

    /// Whether it has the layers of `other`, so that the two can run as one.
    pub fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.input == other.input && self.layers().eq(other.layers())
    }

    fn layers(&self) -> impl Iterator<Item = (&Layer, &[ValueId])> {
        self.nodes.iter().map(|node| (&node.layer, &node.inputs[..]))
    }

    /// With `value` as its output. It keeps all its tensors.
    pub fn up_to(&self, value: ValueId) -> Self {
        Self { nodes: self.nodes[..value].to_vec(), ..self.clone() }.with_steps()
    }

    pub fn output(&self) -> ValueId {
        self.nodes.len()
    }

    pub fn parameters(&self) -> usize {
        self.tensors.last().map_or(0, |tensor| tensor.range.end)
    }

    /// The running means and variances that it keeps.
    pub fn statistics(&self) -> usize {
        self.nodes.iter().map(|node| node.statistics.len()).sum()
    }

    pub fn multiply_adds(&self) -> usize {
        self.nodes.iter().fold(0, |sum, node| sum.saturating_add(node.multiply_adds))
    }

    /// Tensor number `index` of `node`.
    pub fn tensor(&self, node: &Node, index: usize) -> &TensorSpec {
        &self.tensors[node.tensors.clone()][index]
    }

    /// The nodes that keep running statistics.
    pub fn batch_norms(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.statistics.is_empty())
    }

    /// The values that one example's forward pass leaves behind for the backward one.
    pub fn saved_values(&self) -> usize {
        self.left_by(&self.steps)
    }

    /// Likewise on our CPU kernels.
    pub fn cpu_saved_values(&self) -> usize {
        self.left_by(&self.cpu_steps)
    }

    fn left_by(&self, steps: &[Step]) -> usize {
        let of_step = |step: &Step| match self.nodes[step.node].layer {
            Layer::Attend { heads, window } => {
                let shape = self.shape(step.output);
                shape.len().saturating_add((heads * window).saturating_mul(shape.pixels()))
            }
            Layer::BatchNorm { .. } => 2 * self.shape(step.output).len(),
            _ => self.shape(step.output).len(),
        };
        steps.iter().map(of_step).fold(0, usize::saturating_add)
    }

    /// The L2 norm of each tensor's part of `gradient`.
    pub fn norms(&self, gradient: &[f32]) -> Vec<f32> {
        self.tensors
            .iter()
            .map(|tensor| esper_kernels::squared_norm(&gradient[tensor.range.clone()]).sqrt())
            .collect()
    }
}
