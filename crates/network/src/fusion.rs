//! Which nodes a back end may compute together, and how long each value must be kept.

use crate::graph::Step;
use crate::{Layer, Node, ValueId};

pub(crate) fn steps(nodes: &[Node]) -> Vec<Step> {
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
        let is_batch_norm = matches!(node.layer, Layer::BatchNorm { .. });
        let relu = (is_batch_norm || matches!(node.layer, Layer::GroupNorm { .. }))
            && follower(index + 1) == Some(&Layer::Relu);
        let pool = relu
            && is_batch_norm
            && matches!(follower(index + 2), Some(Layer::MaxPool { window }) if window.halves(node.shape));
        let (input, output) = (node.inputs[0], index + 1 + usize::from(relu) + usize::from(pool));
        steps.push(Step {
            node: index,
            relu,
            pool,
            output,
            owns_input: input > 0
                && readers[input] == 1
                && matches!(nodes[input - 1].layer, Layer::Conv { .. } | Layer::Add),
            inputs_learn: node.inputs.iter().map(|&input| learns[input]).collect(),
            last_reads: node.inputs.iter().copied().filter(|&input| last_reader[input] == index).collect(),
        });
        index = output;
    }
    steps
}
