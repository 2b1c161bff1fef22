//! The layers of each published network, under timm's names.

use esper_kernels::Window;

use super::Result;
use super::builder::Activation::{HardSwish, Identity, Relu};
use super::builder::Builder;
use super::builder::Conv::{Depthwise, Full, Pointwise};
use crate::{INPUT, Layer, ValueId};

/// The channels of a MobileNetV3-small.
pub(super) struct Widths {
    /// Of each stage's output.
    stages: [usize; 6],
    /// Inside each of the first eleven blocks.
    inner: [usize; 11],
    /// Of each of those blocks' squeeze-and-excite; 0 if it has none.
    squeezed: [usize; 11],
}

pub(super) const MOBILENET_V3_SMALL_100: Widths = Widths {
    stages: [16, 24, 40, 48, 96, 576],
    inner: [16, 72, 88, 96, 240, 240, 120, 144, 288, 576, 576],
    squeezed: [8, 0, 0, 24, 64, 64, 32, 40, 72, 144, 144],
};

pub(super) const MOBILENET_V3_SMALL_050: Widths = Widths {
    stages: [8, 16, 24, 24, 48, 288],
    inner: [16, 40, 56, 64, 144, 144, 72, 72, 144, 288, 288],
    squeezed: [8, 0, 0, 16, 40, 40, 24, 24, 40, 72, 72],
};

pub(super) fn mobilenet_v3(builder: &mut Builder, widths: &Widths) -> Result<ValueId> {
    /// Each stage's blocks, kernel and first stride.
    const STAGES: [[usize; 3]; 5] = [[1, 3, 2], [2, 3, 2], [3, 5, 2], [2, 5, 1], [3, 5, 2]];
    let mut x = builder.conv_norm("", ["conv_stem", "bn1"], INPUT, Full(16, 3, 2), HardSwish)?;
    let mut insides = widths.inner.into_iter().zip(widths.squeezed);
    for (stage, ([blocks, kernel, stride], channels)) in STAGES.into_iter().zip(widths.stages).enumerate() {
        let activation = if stage < 2 { Relu } else { HardSwish };
        for (block, (inner, squeezed)) in (0..blocks).zip(&mut insides) {
            let (scope, stride) = (&format!("blocks.{stage}.{block}."), if block == 0 { stride } else { 1 });
            x = builder.block(x, |builder| {
                // The first block does not expand.
                let (mut y, names) = match stage {
                    0 => (x, [["conv_dw", "bn1"], ["conv_pw", "bn2"]]),
                    _ => (
                        builder.conv_norm(scope, ["conv_pw", "bn1"], x, Pointwise(inner), activation)?,
                        [["conv_dw", "bn2"], ["conv_pwl", "bn3"]],
                    ),
                };
                y = builder.conv_norm(scope, names[0], y, Depthwise(kernel, stride), activation)?;
                if squeezed > 0 {
                    y = squeeze_and_excite(builder, scope, y, squeezed)?;
                }
                y = builder.conv_norm(scope, names[1], y, Pointwise(channels), Identity)?;
                builder.with_shortcut(x, y, stride == 1 && builder.draft.shape(x).channels == channels)
            })?;
        }
    }
    x = builder.block(x, |builder| {
        builder.conv_norm("blocks.5.0.", ["conv", "bn1"], x, Pointwise(widths.stages[5]), HardSwish)
    })?;
    x = builder.draft.then(x, Layer::Mean)?;
    if builder.is_whole() { builder.linear("conv_head", x, 1_024, HardSwish) } else { Ok(x) }
}

fn squeeze_and_excite(builder: &mut Builder, scope: &str, x: ValueId, squeezed: usize) -> Result<ValueId> {
    let y = builder.draft.then(x, Layer::Mean)?;
    let y = builder.linear(&format!("{scope}se.conv_reduce"), y, squeezed, Relu)?;
    let y =
        builder.linear(&format!("{scope}se.conv_expand"), y, builder.draft.shape(x).channels, Identity)?;
    let gate = builder.draft.hard_sigmoid(y)?;
    builder.draft.join(x, Layer::Mul, gate)
}

pub(super) fn mobilenet_v4(builder: &mut Builder) -> Result<ValueId> {
    /// Each block's inner channels, and the kernels of its depthwise layers before and within those; 0 if it has none.
    const BOTTLENECKS: [[[usize; 3]; 6]; 2] = [
        [[192, 5, 5], [192, 0, 3], [192, 0, 3], [192, 0, 3], [192, 0, 3], [384, 3, 0]],
        [[576, 3, 3], [512, 5, 5], [512, 0, 5], [384, 0, 5], [512, 0, 3], [512, 0, 3]],
    ];
    let plain = |builder: &mut Builder, scope: &str, x, conv| {
        builder.block(x, |builder| {
            builder.conv_norm(&format!("blocks.{scope}."), ["conv", "bn1"], x, conv, Relu)
        })
    };
    let mut x = builder.conv_norm("", ["conv_stem", "bn1"], INPUT, Full(32, 3, 2), Relu)?;
    for (scope, conv) in
        [("0.0", Full(32, 3, 2)), ("0.1", Pointwise(32)), ("1.0", Full(96, 3, 2)), ("1.1", Pointwise(64))]
    {
        x = plain(builder, scope, x, conv)?;
    }
    for ((stage, channels), blocks) in [(2, 96), (3, 128)].into_iter().zip(BOTTLENECKS) {
        for (block, [inner, before, within]) in blocks.into_iter().enumerate() {
            let layers = [
                (before > 0).then_some(("dw_start", Depthwise(before, 1), Identity)),
                Some(("pw_exp", Pointwise(inner), Relu)),
                (within > 0).then_some(("dw_mid", Depthwise(within, if block == 0 { 2 } else { 1 }), Relu)),
                Some(("pw_proj", Pointwise(channels), Identity)),
            ];
            x = builder.block(x, |builder| {
                let y = layers.into_iter().flatten().try_fold(x, |y, (name, conv, activation)| {
                    builder.conv_norm(
                        &format!("blocks.{stage}.{block}.{name}."),
                        ["conv", "bn"],
                        y,
                        conv,
                        activation,
                    )
                })?;
                builder.with_shortcut(x, y, block > 0)
            })?;
        }
    }
    x = plain(builder, "4.0", x, Pointwise(960))?;
    x = builder.draft.then(x, Layer::Mean)?;
    if builder.is_whole() {
        builder.conv_norm("", ["conv_head", "norm_head"], x, Pointwise(1_280), Relu)
    } else {
        Ok(x)
    }
}

pub(super) fn resnet18(builder: &mut Builder) -> Result<ValueId> {
    let stem = builder.conv_norm("", ["conv1", "bn1"], INPUT, Full(64, 7, 2), Relu)?;
    let mut x = builder.draft.then(stem, Layer::MaxPool { window: Window::square(3, 2, 1) })?;
    for (stage, channels) in (1..).zip([64, 128, 256, 512]) {
        for block in 0..2 {
            let (scope, stride) =
                (&format!("layer{stage}.{block}."), if stage > 1 && block == 0 { 2 } else { 1 });
            x = builder.block(x, |builder| {
                let shortcut = match stride {
                    1 => x,
                    _ => builder.conv_norm(
                        scope,
                        ["downsample.0", "downsample.1"],
                        x,
                        Full(channels, 1, 2),
                        Identity,
                    )?,
                };
                let y = builder.conv_norm(scope, ["conv1", "bn1"], x, Full(channels, 3, stride), Relu)?;
                let y = builder.conv_norm(scope, ["conv2", "bn2"], y, Full(channels, 3, 1), Identity)?;
                let sum = builder.draft.join(y, Layer::Add, shortcut)?;
                builder.draft.then(sum, Layer::Relu)
            })?;
        }
    }
    builder.draft.then(x, Layer::Mean)
}
