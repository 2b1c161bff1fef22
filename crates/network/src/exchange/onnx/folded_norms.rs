//! BatchNorms that an exporter folded into the layer before them, without which a deep network hardly trains.

use std::collections::BTreeSet;

use super::proto::Node;
use crate::{Draft, DraftNode, Init, Layer, NORM_EPSILON, ValueId};

/// What the name of a norm that has been put back starts with.
pub const RESTORED_NORM: &str = "restored_norm";
const FOLDED: &str = "folded";

/// Without a norm, a network of so many convolutions hardly trains, so one that has none must have lost them.
const DEEP: usize = 8;
const DEEP_WITH_DEPTHWISE: usize = 5;

/// The name that marks a layer's [`DraftNode`] if `node` shows a fold, and else none.
pub(super) fn mark(node: &Node) -> &'static str {
    // PyTorch's newer exporter notes the rewrite. Its older one, tf2onnx and onnxruntime name the new bias.
    let bias = node.input(2);
    let is_named =
        bias.starts_with("onnx::Conv_") || bias.contains("_fused_bn") || bias.starts_with("ConvBnFusion");
    let is_noted = node.metadata.iter().any(|entry| entry.value.contains("FuseBatchNormInto"));
    if is_named || is_noted { FOLDED } else { "" }
}

/// Those of `draft`'s `nodes` before its `head` that get a norm: all that may have had one, none, or if that is
/// not `wanted` either way, those that show it.
pub(super) fn find(
    draft: &Draft,
    nodes: &[(ValueId, &DraftNode)],
    head: ValueId,
    wanted: Option<bool>,
) -> BTreeSet<ValueId> {
    let normed: BTreeSet<ValueId> =
        nodes.iter().filter(|(_, node)| node.layer.is_norm()).map(|(_, node)| node.inputs[0]).collect();
    let those = |test: &dyn Fn(ValueId, &DraftNode) -> bool| {
        let open = nodes
            .iter()
            .filter(|&&(value, node)| value < head && !normed.contains(&value) && test(value, node));
        open.map(|&(value, _)| value).collect::<BTreeSet<_>>()
    };
    let marked = those(&|_, node| node.name == FOLDED);
    let possible = those(&|value, node| {
        matches!(node.layer, Layer::Conv { bias: true, .. }) && draft.shape(value).pixels() > 1
    });
    let has_depthwise = !those(&|_, node| matches!(node.layer, Layer::Conv { groups, channels, .. } if groups == channels && groups > 1)).is_empty();
    let is_deep = possible.len() >= if has_depthwise { DEEP_WITH_DEPTHWISE } else { DEEP };
    match wanted {
        Some(false) => BTreeSet::new(),
        Some(true) => &marked | &possible,
        None if marked.is_empty() && normed.is_empty() && is_deep => possible,
        None => marked,
    }
}

/// Takes the bias from `conv`, and returns a norm of the value `input` that only adds it again.
pub(super) fn unfold(conv: &mut DraftNode, input: ValueId, number: usize) -> Option<DraftNode> {
    let Layer::Conv { channels, bias, .. } = &mut conv.layer else { return None };
    let shift = std::mem::take(bias).then(|| conv.starts.pop()).flatten().unwrap_or(Init::Constant(0.0));
    Some(DraftNode {
        starts: vec![Init::Constant(1.0), shift],
        statistics: Some([0.0, 1.0 - NORM_EPSILON].map(|value| vec![value; *channels]).concat().into()),
        ..DraftNode::new(
            &format!("{RESTORED_NORM}{number}"),
            Layer::BatchNorm { epsilon: NORM_EPSILON },
            &[input],
        )
    })
}
