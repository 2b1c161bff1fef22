//! What each built-in blueprint and each blend computes.

use esper_data::Form;
use esper_kernels::Window;

use crate::written::window_for;
use crate::{Blend, Blueprint, Draft, HostKind, INPUT, Layer, NORM_EPSILON, SEED_HEADS, ValueId};

type Result<T> = std::result::Result<T, String>;

const GROUP_NORM: Layer = Layer::GroupNorm { groups: 1, epsilon: NORM_EPSILON };

fn conv(channels: usize, window: Window) -> Layer {
    Layer::Conv { channels, window, groups: 1, bias: false }
}

/// Turns a blueprint's `f` into `d`, where a seed turns the host's features `h` into `h + alpha d(h)`.
///
/// The blueprint's tensors come first, so a change of blend only adds or drops a tail.
pub(crate) fn blended(draft: &mut Draft, f: ValueId, blend: Blend, kind: HostKind) -> Result<ValueId> {
    match blend {
        Blend::Add => Ok(f),
        Blend::Multiply => {
            let factor = draft.then(f, Layer::Tanh)?;
            draft.join(INPUT, Layer::Mul, factor)
        }
        Blend::Gate => {
            // A mean over tokens would let each see the later ones.
            let summary =
                if kind == HostKind::Transformer { INPUT } else { draft.then(INPUT, Layer::Mean)? };
            let width = (draft.shape(INPUT).channels / 4).max(8);
            let hidden = draft.named("gate.fc1", summary, Layer::linear(width, true))?;
            let hidden = draft.then(hidden, Layer::Relu)?;
            let logit = draft.named("gate.fc2", hidden, Layer::linear(1, true))?;
            let gate = draft.then(logit, Layer::Sigmoid)?;
            draft.join(f, Layer::Mul, gate)
        }
    }
}

/// Adds a built-in blueprint's `f(x)`.
pub(crate) fn residual(
    draft: &mut Draft,
    blueprint: Blueprint,
    kind: HostKind,
    form: Form,
) -> Result<ValueId> {
    let (channels, context) = (draft.shape(INPUT).channels, draft.shape(INPUT).width);
    let (window, point) = (window_for(form, Window::same(3)), Window::same(1));
    match blueprint {
        Blueprint::ConvLight => conv_unit(draft, 1, INPUT, window),
        Blueprint::ConvSmall => conv_unit(draft, 1, INPUT, point),
        Blueprint::ConvHeavy => {
            conv_unit(draft, 1, INPUT, window).and_then(|y| conv_unit(draft, 2, y, window))
        }
        Blueprint::Depthwise => {
            let depthwise = Layer::Conv { channels, window, groups: channels, bias: false };
            draft.named("depthwise", INPUT, depthwise).and_then(|y| conv_unit(draft, 1, y, point))
        }
        Blueprint::Bottleneck => bottleneck(draft, channels, window),
        Blueprint::Attention if kind == HostKind::Transformer => attention(draft, context),
        Blueprint::Attention => squeeze_and_excite(draft, channels),
        Blueprint::FlexAttention => attention(draft, (context / 4).max(2)),
        Blueprint::Norm => {
            let norm =
                if kind == HostKind::Cnn { GROUP_NORM } else { Layer::LayerNorm { epsilon: NORM_EPSILON } };
            let y = draft.named("norm", INPUT, norm)?;
            let y = draft.join(y, Layer::Sub, INPUT)?;
            draft.named("scale", y, Layer::TanhScale)
        }
        Blueprint::Lora => low_rank(draft, channels, 8),
        Blueprint::LoraLarge => low_rank(draft, channels, 32),
        Blueprint::MlpSmall => mlp(draft, channels, 2),
        Blueprint::Mlp => mlp(draft, channels, 4),
        other => Err(format!("{other:?} is not built in")),
    }
}

fn conv_unit(draft: &mut Draft, number: usize, x: ValueId, window: Window) -> Result<ValueId> {
    let y = draft.named(&format!("conv{number}"), x, conv(draft.shape(x).channels, window))?;
    let y = draft.named(&format!("norm{number}"), y, GROUP_NORM)?;
    draft.then(y, Layer::Relu)
}

fn bottleneck(draft: &mut Draft, channels: usize, window: Window) -> Result<ValueId> {
    let inner = (channels / 4).max(8);
    let y = draft.named("conv1", INPUT, Layer::linear(inner, false))?;
    let y = draft.then(y, Layer::Relu)?;
    let y = draft.named("conv2", y, conv(inner, window))?;
    let y = draft.then(y, Layer::Relu)?;
    let y = draft.named("conv3", y, Layer::linear(channels, false))?;
    draft.named("norm", y, GROUP_NORM).inspect(|_| draft.start_last_at(&[0.0]))
}

fn squeeze_and_excite(draft: &mut Draft, channels: usize) -> Result<ValueId> {
    let y = draft.then(INPUT, Layer::Mean)?;
    let y = draft.named("fc1", y, Layer::linear((channels / 4).max(1), false))?;
    let y = draft.then(y, Layer::Relu)?;
    let y = draft.named("fc2", y, Layer::linear(channels, true))?;
    draft.start_last_at(&[0.0, 3.0]);
    let y = draft.then(y, Layer::Sigmoid)?;
    let y = draft.then(y, Layer::rescale(1.0, -1.0))?;
    draft.join(INPUT, Layer::Mul, y)
}

/// It starts as 0, like the two below.
fn attention(draft: &mut Draft, window: usize) -> Result<ValueId> {
    draft.attention("", INPUT, SEED_HEADS, window).inspect(|_| draft.start_last_at(&[0.0, 0.0]))
}

fn low_rank(draft: &mut Draft, channels: usize, rank: usize) -> Result<ValueId> {
    let y = draft.named("down", INPUT, Layer::linear(rank, false))?;
    draft.named("up", y, Layer::linear(channels, false)).inspect(|_| draft.start_last_at(&[0.0]))
}

fn mlp(draft: &mut Draft, channels: usize, factor: usize) -> Result<ValueId> {
    let y = draft.named("fc1", INPUT, Layer::linear(factor * channels, true))?;
    let y = draft.then(y, Layer::Gelu)?;
    draft.named("fc2", y, Layer::linear(channels, true)).inspect(|_| draft.start_last_at(&[0.0, 0.0]))
}
