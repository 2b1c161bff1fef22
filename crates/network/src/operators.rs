//! A graph as the operators of its export, and the values that those hold at once.
//!
//! An operator's result is a new tensor, which lives until the last operator that reads it. `onnx/layers.rs` must
//! agree with [`held_by`].

use esper_base::Shape;
use smallvec::SmallVec;

use crate::fusion::{is_hard_sigmoid, is_hard_swish};
use crate::{Graph, Layer, Node, ValueId};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Its node's layer.
    Plain,
    /// Its weights take in any BatchNorm after it and, if it `is_scaled`, the node before.
    Conv {
        is_scaled: bool,
    },
    HardSigmoid,
    HardSwish,
}

/// One or more nodes in a row.
#[derive(Debug, Clone)]
pub(crate) struct Operator {
    pub kind: Kind,
    /// Its convolution, or else its first.
    pub node: usize,
    pub inputs: SmallVec<[ValueId; 2]>,
    pub output: ValueId,
}

pub(crate) fn operators(nodes: &[Node]) -> Vec<Operator> {
    let mut readers = vec![0; nodes.len() + 1];
    nodes.iter().flat_map(|node| &node.inputs).for_each(|&input| readers[input] += 1);
    // The layer after the node at `index`, if it alone reads that node.
    let follower = |index: usize| {
        let next =
            nodes.get(index + 1).filter(|next| next.inputs[..] == [index + 1] && readers[index + 1] == 1);
        next.map(|next| &next.layer)
    };
    let mut operators: Vec<Operator> = Vec::new();
    while let first = operators.last().map_or(0, |last| last.output)
        && let Some(Node { layer, inputs, .. }) = nodes.get(first)
    {
        let is_scaled = matches!(follower(first), Some(Layer::Conv { .. }))
            && matches!(layer, Layer::Rescale { scale, offset }
                if scale.len() <= nodes[first].shape.channels && offset.iter().all(|&offset| offset == 0.0));
        let node = first + usize::from(is_scaled);
        let (kind, output) = if matches!(nodes[node].layer, Layer::Conv { .. }) {
            let is_normed = matches!(follower(node), Some(Layer::BatchNorm { .. }));
            (Kind::Conv { is_scaled }, node + 1 + usize::from(is_normed))
        } else if !is_hard_sigmoid(first, &nodes[first..]) || follower(first).is_none() {
            (Kind::Plain, first + 1)
        } else if is_hard_swish(first, &nodes[first..]) && readers[first + 2] == 1 {
            (Kind::HardSwish, first + 3)
        } else {
            (Kind::HardSigmoid, first + 2)
        };
        operators.push(Operator { kind, node, inputs: inputs.clone(), output });
    }
    operators
}

/// The most values of its own that a layer with an output of this `shape` holds while it needs its inputs, and at
/// any time. Some layers take several of ONNX's operators.
fn held_by(node: &Node, shape: Shape) -> [usize; 2] {
    let (all, pixels) = (shape.len(), shape.pixels());
    match node.layer {
        Layer::GroupNorm { groups: 1, .. } => [all + 1, 2 * all + shape.channels],
        Layer::LayerNorm { .. } => [all + pixels, 2 * all + pixels],
        Layer::FadedNorm { groups, .. } => [all, 2 * all + groups.unwrap_or(pixels)],
        Layer::GroupNorm { .. } | Layer::Embed { .. } => [all, 2 * all],
        Layer::Rescale { ref scale, ref offset }
            if scale.iter().any(|&scale| scale != 1.0) && offset.iter().any(|&offset| offset != 0.0) =>
        {
            [all, 2 * all]
        }
        Layer::Gelu => [2 * all; 2],
        Layer::Attend { heads, .. } => {
            let rows = heads * shape.channels / node.shape.channels * pixels;
            [3 * all, (6 * all).max(3 * all + rows * pixels).max(all + 2 * rows * pixels + rows)]
        }
        _ => [all; 2],
    }
}

impl Graph {
    /// The values alive at each operator, if its values have these `shapes`. `in_slot` gives the
    /// [`Graph::branch_peak`] of each residual that is added in a slot. The input lives to the end if it `is_held`.
    fn alive(
        &self,
        shapes: &dyn Fn(ValueId) -> Shape,
        in_slot: &dyn Fn(usize) -> SmallVec<[usize; 2]>,
        is_held: bool,
    ) -> Vec<usize> {
        // By value, the one whose tensor it is, and that one's readers to come.
        let (mut tensors, mut readers) =
            (Vec::from_iter(0..=self.output()), vec![0_usize; self.output() + 1]);
        let mut computed = Vec::with_capacity(self.operators.len());
        for operator in &self.operators {
            let layer = &self.nodes[operator.node].layer;
            let residuals = if let Layer::Slot { index } = *layer { in_slot(index) } else { SmallVec::new() };
            if residuals.is_empty() && matches!(layer, Layer::Slot { .. } | Layer::Dropout { .. }) {
                tensors[operator.output] = tensors[operator.inputs[0]];
            } else {
                operator.inputs.iter().for_each(|&input| readers[tensors[input]] += 1);
                computed.push((operator, residuals));
            }
        }
        readers[0] += usize::from(is_held);
        let (mut live, mut alive) = (shapes(0).len(), Vec::with_capacity(computed.len()));
        for (operator, residuals) in computed {
            let (shape, before) = (shapes(operator.output), live);
            for &input in &operator.inputs {
                readers[tensors[input]] -= 1;
                live -= if readers[tensors[input]] == 0 { shapes(input).len() } else { 0 };
            }
            let [reading, most] = match (&residuals[..], operator.kind) {
                ([first, later @ ..], _) => [first - shape.len(), later.iter().copied().max().unwrap_or(0)],
                (_, Kind::Plain) => held_by(&self.nodes[operator.node], shape),
                _ => [shape.len(); 2],
            };
            alive.push((before + reading).max(live + most));
            live += shape.len();
        }
        alive
    }

    /// For a host: the values alive as its input is standardised, at each operator, and as its logits are laid out.
    pub(crate) fn host_activations(
        &self,
        shapes: &dyn Fn(ValueId) -> Shape,
        in_slot: &dyn Fn(usize) -> SmallVec<[usize; 2]>,
    ) -> Vec<usize> {
        let mut alive = self.alive(shapes, in_slot, false);
        alive.extend([0, self.output()].map(|end| 2 * shapes(end).len()));
        alive
    }

    /// For a residual: the most values alive, from its input to its sum with that.
    pub(crate) fn branch_peak(&self, shapes: &dyn Fn(ValueId) -> Shape) -> usize {
        self.alive(shapes, &|_| SmallVec::new(), true).into_iter().fold(3 * shapes(0).len(), usize::max)
    }

    /// The most values that a host's export holds at once, for one example.
    pub fn peak_activations(&self) -> usize {
        self.host_activations(&|value| self.shape(value), &|_| SmallVec::new())
            .into_iter()
            .fold(0, usize::max)
    }
}
