//! The block that `Deepen` inserts, which is like its neighbours.

use esper_kernels::Window;

use super::Template;
use crate::{Draft, Graph, INPUT, Layer, Node, ValueId};

/// A residual for the host's value `at`, whose output starts as 0. `None` on the data, or on channels of several groups.
pub(crate) fn block_for(host: &Template, at: ValueId) -> Option<Template> {
    let (graph, group) = (&*host.graph, host.group_of(at).filter(|&group| group != 0)?);
    let earlier = || (1..=at).rev().filter(|&value| host.group_of(value) == Some(group));
    let mut draft = earlier().find_map(|sum| copy_of_branch(graph, sum, at)).or_else(|| {
        let writers = earlier().map(|value| (value, &graph.nodes[value - 1]));
        let writers = writers.filter_map(|(value, node)| match node.layer {
            Layer::Conv { window, groups: 1, bias, .. } => {
                Some((window.kernel[usize::from(graph.input.height == 1)], value, bias))
            }
            _ => None,
        });
        two_layers(graph, at, writers.max().unwrap_or((1, INPUT, true)))
    })?;
    draft.start_output_at_zero();
    draft.finish().ok().map(Template::of_residual)
}

/// If the value `sum` adds a branch to that branch's own input, the branch's layers for the value `at`.
fn copy_of_branch(graph: &Graph, sum: ValueId, at: ValueId) -> Option<Draft> {
    let Node { inputs, .. } = graph.node(sum).filter(|node| node.layer == Layer::Add)?;
    let (input, output) = (inputs[0].min(inputs[1]), inputs[0].max(inputs[1]));
    let (mut draft, mut values) = (Draft::new(graph.shape(at)), vec![INPUT; input + 1]);
    for node in &graph.nodes[input..output] {
        if node.inputs.iter().any(|&read| read < input) {
            return None;
        }
        let mut copy = graph.redrafted(node, &values);
        (copy.starts, copy.statistics) = (Vec::new(), None);
        copy.name = node.name.rsplit('.').next().map(|name| format!("{name}_{}", draft.nodes().len()))?;
        copy.name.retain(|_| !node.tensors.is_empty());
        values.push(if matches!(node.layer, Layer::Slot { .. }) {
            copy.inputs[0]
        } else {
            draft.add(copy).ok()?
        });
    }
    let mixes = draft.nodes().iter().any(|node| matches!(node.layer, Layer::Conv { .. }));
    (mixes && draft.shape(values[output]) == graph.shape(at) && draft.clone().finish().is_ok())
        .then_some(draft)
}

/// Two layers like the one of this `kernel` that gives the value `model`, each with its norm, and the host's activation between.
fn two_layers(graph: &Graph, at: ValueId, (kernel, model, bias): (usize, ValueId, bool)) -> Option<Draft> {
    let shape = graph.shape(at);
    let window = Window::same(if shape.pixels() > 1 { kernel | 1 } else { 1 });
    let window = if graph.input.height == 1 { window.along_row() } else { window };
    let conv = Layer::Conv { channels: shape.channels, window, groups: 1, bias };
    let norm = graph.node(model + 1).map(|node| &node.layer).filter(|layer| layer.is_norm());
    let activation = graph
        .nodes
        .iter()
        .map(|node| &node.layer)
        .find(|layer| matches!(layer, Layer::Relu | Layer::LeakyRelu { .. } | Layer::Gelu | Layer::Tanh));
    let (mut draft, mut x) = (Draft::new(shape), INPUT);
    for number in [1, 2] {
        if number == 2 {
            x = draft.then(x, activation.cloned().unwrap_or(Layer::Relu)).ok()?;
        }
        x = draft.named(&format!("conv{number}"), x, conv.clone()).ok()?;
        if let Some(norm) = norm {
            x = draft.named(&format!("norm{number}"), x, norm.clone()).ok()?;
        }
    }
    Some(draft)
}
