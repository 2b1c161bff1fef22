//! Which nodes a back end may compute together, and how long each value must be kept.

use smallvec::SmallVec;

use crate::{Layer, Node, ValueId};

/// A node, with the nodes after it that nothing else reads between.
#[derive(Debug, Clone)]
pub struct Step {
    pub node: usize,
    /// The values that it reads: its node's, and then any shortcut that is added to a BatchNorm's result.
    pub inputs: SmallVec<[ValueId; 2]>,
    /// Whether a hard-swish follows a BatchNorm.
    pub hard_swish: bool,
    /// Whether a ReLU follows a GroupNorm, a BatchNorm, or its sum with a shortcut.
    pub relu: bool,
    /// Whether a max-pool that halves follows a BatchNorm's ReLU.
    pub pool: bool,
    /// The value of its last node.
    pub output: ValueId,
    /// Whether its first input is a convolution's output, or a sum, that nothing else needs, forward or backward.
    pub owns_input: bool,
    /// For each input, whether any parameter or slot lies at or before it, so that it needs a gradient.
    pub inputs_learn: SmallVec<[bool; 2]>,
    /// The inputs that no later step reads.
    pub last_reads: SmallVec<[ValueId; 2]>,
}

impl Step {
    /// One of a single input has it twice.
    pub fn operands(&self) -> [ValueId; 2] {
        [self.inputs[0], self.inputs[self.inputs.len() - 1]]
    }
}

/// Whether `nodes`, which follow the value `last`, start with the two of a [`Draft::hard_sigmoid`](crate::Draft::hard_sigmoid).
pub(crate) fn is_hard_sigmoid(last: ValueId, nodes: &[Node]) -> bool {
    let [line, gate, ..] = nodes else { return false };
    gate.layer == Layer::Clip { low: 0.0, high: 1.0 }
        && line.layer == Layer::rescale(1.0 / 6.0, 0.5)
        && gate.inputs[..] == [last + 1]
}

/// Likewise with the three of a [`Draft::hard_swish`](crate::Draft::hard_swish).
pub(crate) fn is_hard_swish(last: ValueId, nodes: &[Node]) -> bool {
    let [line, _, product, ..] = nodes else { return false };
    is_hard_sigmoid(last, nodes)
        && product.layer == Layer::Mul
        && product.inputs[..] == [line.inputs[0], last + 2]
}

/// Only steps `for_cpu` take in shortcuts and hard-swishes.
pub(crate) fn steps(nodes: &[Node], for_cpu: bool) -> Vec<Step> {
    let (mut readers, mut last_reader) = (vec![0; nodes.len() + 1], vec![0; nodes.len() + 1]);
    let mut learns = vec![false];
    for (index, node) in nodes.iter().enumerate() {
        for &input in &node.inputs {
            readers[input] += 1;
            last_reader[input] = index;
        }
        let is_source = !node.parameters.is_empty() || matches!(node.layer, Layer::Slot { .. });
        learns.push(is_source || node.inputs.iter().any(|&input| learns[input]));
    }
    // The layer that comes straight after a value, if nothing else reads that value.
    let follower =
        |value: ValueId| (readers[value] == 1 && last_reader[value] == value).then(|| &nodes[value].layer);
    let mut steps: Vec<Step> = Vec::new();
    let mut index = 0;
    while let Some(node) = nodes.get(index) {
        let (mut inputs, mut output) = (node.inputs.clone(), index + 1);
        let is_batch_norm = matches!(node.layer, Layer::BatchNorm { .. });
        let hard_swish = for_cpu
            && is_batch_norm
            && is_hard_swish(output, &nodes[output..])
            && nodes[output].inputs[0] == output
            && readers[output..output + 3] == [2, 1, 1];
        if for_cpu && is_batch_norm && follower(output) == Some(&Layer::Add) {
            inputs.extend(nodes[output].inputs.iter().copied().filter(|&input| input != output));
            output += 1;
        }
        let relu = (is_batch_norm || matches!(node.layer, Layer::GroupNorm { .. }))
            && follower(output) == Some(&Layer::Relu);
        let pool = relu
            && is_batch_norm
            && inputs.len() == 1
            && matches!(follower(output + 1), Some(Layer::MaxPool { window }) if window.halves(node.shape));
        output += usize::from(relu) + usize::from(pool) + 3 * usize::from(hard_swish);
        let input = inputs[0];
        steps.push(Step {
            node: index,
            hard_swish,
            relu,
            pool,
            output,
            owns_input: input > 0
                && readers[input] == 1
                && matches!(nodes[input - 1].layer, Layer::Conv { .. } | Layer::Add),
            inputs_learn: inputs.iter().map(|&input| learns[input]).collect(),
            last_reads: inputs.iter().copied().filter(|&input| last_reader[input] < output).collect(),
            inputs,
        });
        index = output;
    }
    steps
}
