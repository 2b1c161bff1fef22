//! What each blueprint and blend computes.

use super::plan::{Layer, Plan, ValueId};
use crate::data::Shape;
use crate::lifecycle::Blend;
use crate::scene::{Blueprint, HostKind, SEED_HEADS};

const X: ValueId = Plan::INPUT;

/// The plan of `d`, where a seed turns the host's features `h` into `h + alpha d(h)`.
///
/// The blueprint's tensors come first, so a change of blend only adds or drops a tail.
pub(super) fn seed_plan(kind: HostKind, blueprint: Blueprint, blend: Blend, features: Shape) -> Plan {
    let mut plan = Plan::new(features);
    let f = match kind {
        HostKind::Cnn => on_images(&mut plan, blueprint),
        HostKind::Transformer => on_tokens(&mut plan, blueprint),
    };
    match blend {
        Blend::Add => f,
        Blend::Multiply => {
            let factor = plan.then(f, Layer::Tanh);
            plan.then(X, Layer::Mul { other: factor })
        }
        Blend::Gate => {
            plan.scope("gate");
            // A mean over tokens would let each see the later ones.
            let summary = if kind == HostKind::Cnn { plan.then(X, Layer::Mean) } else { X };
            let hidden = plan.linear("fc1", summary, (features.channels / 4).max(8));
            let hidden = plan.then(hidden, Layer::Relu);
            let logit = plan.linear("fc2", hidden, 1);
            let gate = plan.then(logit, Layer::Sigmoid);
            plan.then(f, Layer::Mul { other: gate })
        }
    };
    plan
}

/// Adds the blueprint's `f(x)` for a CNN.
fn on_images(plan: &mut Plan, blueprint: Blueprint) -> ValueId {
    let channels = plan.shape(X).channels;
    let unit = |plan: &mut Plan, number: usize, x: ValueId, kernel: usize| {
        let y = plan.conv(&format!("conv{number}"), x, channels, kernel);
        plan.group_norm(&format!("norm{number}"), y, true)
    };
    match blueprint {
        Blueprint::ConvLight => unit(plan, 1, X, 3),
        Blueprint::ConvSmall => unit(plan, 1, X, 1),
        Blueprint::ConvHeavy => {
            let y = unit(plan, 1, X, 3);
            unit(plan, 2, y, 3)
        }
        Blueprint::Depthwise => {
            let y = plan.depthwise("depthwise", X);
            unit(plan, 1, y, 1)
        }
        Blueprint::Bottleneck => {
            let inner = (channels / 4).max(8);
            let y = plan.conv("conv1", X, inner, 1);
            let y = plan.then(y, Layer::Relu);
            let y = plan.conv("conv2", y, inner, 3);
            let y = plan.then(y, Layer::Relu);
            let y = plan.conv("conv3", y, channels, 1);
            let y = plan.group_norm("norm", y, false);
            plan.start_at("norm.weight", 0.0);
            y
        }
        Blueprint::Attention => {
            let y = plan.then(X, Layer::Mean);
            let y = plan.conv("fc1", y, (channels / 4).max(1), 1);
            let y = plan.then(y, Layer::Relu);
            let y = plan.linear("fc2", y, channels);
            plan.start_at("fc2.weight", 0.0);
            plan.start_at("fc2.bias", 3.0);
            let y = plan.then(y, Layer::Sigmoid);
            let y = plan.then(y, Layer::Offset { by: -1.0 });
            plan.then(X, Layer::Mul { other: y })
        }
        Blueprint::Norm => {
            let y = plan.group_norm("norm", X, false);
            let y = plan.then(y, Layer::Sub { other: X });
            plan.tanh_scale("scale", y)
        }
        other => unreachable!("{other:?} is not offered to a CNN"),
    }
}

/// Adds the blueprint's `f(x)` for a transformer. Each starts as 0.
fn on_tokens(plan: &mut Plan, blueprint: Blueprint) -> ValueId {
    let Shape { width: context, channels, .. } = plan.shape(X);
    let low_rank = |plan: &mut Plan, rank: usize| {
        let y = plan.conv("down", X, rank, 1);
        plan.conv("up", y, channels, 1)
    };
    let (attention, mlp) = (["out.weight", "out.bias"], ["fc2.weight", "fc2.bias"]);
    let (f, zeroed): (ValueId, &[&str]) = match blueprint {
        Blueprint::Attention => (plan.attention(X, SEED_HEADS, context), &attention),
        Blueprint::FlexAttention => (plan.attention(X, SEED_HEADS, (context / 4).max(2)), &attention),
        Blueprint::Lora => (low_rank(plan, 8), &["up.weight"]),
        Blueprint::LoraLarge => (low_rank(plan, 32), &["up.weight"]),
        Blueprint::MlpSmall => (plan.mlp(X, 2), &mlp),
        Blueprint::Mlp => (plan.mlp(X, 4), &mlp),
        Blueprint::Norm => {
            let y = plan.layer_norm("norm", X);
            let y = plan.then(y, Layer::Sub { other: X });
            (plan.tanh_scale("scale", y), &[])
        }
        other => unreachable!("{other:?} is not offered to a transformer"),
    };
    zeroed.iter().for_each(|name| plan.start_at(name, 0.0));
    f
}
