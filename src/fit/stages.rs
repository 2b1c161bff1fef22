//! The layers of convolutional candidates, with the proportions of their widths.

use super::design::{Family, Mixing};
use super::sampling::Chooser;

/// Networks for images pool until the longer side is at most this.
const LAST_SIDE: usize = 8;
/// Below this many parameters, a series is better served by wide separable layers than by narrow full ones.
const SEPARABLE_BELOW: usize = 20_000;

/// The stages that take a `side` to at most `last`, each at half the resolution of the one before.
fn stages(side: usize, last: usize) -> usize {
    1 + (0..).take_while(|&halvings| side.div_ceil(1 << halvings) > last).count()
}

/// Stages of these `depths`, each `ratio` times as wide as the last. A pool ends each but the last, unless that `flattens`.
fn stacked(
    depths: &[usize],
    mixing: impl Fn(usize, usize) -> Mixing,
    (ratio, kernel, flattens): (f64, usize, bool),
) -> (Family, Vec<f64>) {
    let (mut layers, mut proportions) = (Vec::new(), Vec::new());
    for (stage, &depth) in depths.iter().enumerate() {
        for layer in 1..=depth {
            let mixing = mixing(stage, layer);
            layers.push((mixing, layer == depth && (stage + 1 < depths.len() || flattens)));
            proportions.push(ratio.powi(stage as i32) * if mixing == Mixing::Separable { 1.4 } else { 1.0 });
        }
    }
    (Family::Convolutional { layers, flattens, is_smooth: true, kernel }, proportions)
}

/// For images whose longer `side` is this, where parameters are what is scarce.
pub(super) fn for_images(chooser: &mut Chooser, side: usize, is_deep: bool) -> (Family, Vec<f64>) {
    let is_strided = if side > 40 { !chooser.one_in(4) } else { side > 20 && !is_deep && chooser.one_in(8) };
    let stages = (stages(side, LAST_SIDE) - usize::from(is_strided)).max(2);
    let (ratio, flattens) =
        (chooser.pick(&[1.4, 1.6, 1.3_f64]), !is_deep && chooser.pick(&[false, false, true]));
    let separable_stages = chooser.pick(if is_deep { &[1, 2] } else { &[1, 2, 2, 1, 0] });
    let separable_from = stages - separable_stages.min(stages - 1);
    let depth = |stage: usize| match stages - stage {
        _ if stage == 0 => 1,
        1 => chooser.pick(&[2, 2, 3]) + usize::from(stage >= separable_from) - usize::from(flattens),
        2 if is_deep => 2,
        2 => chooser.pick(&[2, 1]),
        _ => 1,
    };
    let mixing = |stage, _| match stage {
        0 if is_strided => Mixing::Strided,
        _ if stage >= separable_from => Mixing::Separable,
        _ => Mixing::Full,
    };
    stacked(&Vec::from_iter((0..stages).map(depth)), mixing, (ratio, 3, flattens))
}

/// Likewise where multiply-adds or activations are. Such a network does most of its work on a few pixels.
pub(super) fn for_images_on_a_budget(chooser: &mut Chooser, side: usize) -> (Family, Vec<f64>) {
    let is_strided = side > 40 || side > 20 && chooser.one_in(6);
    let stages = (stages(side, chooser.pick(&[4, 4, LAST_SIDE])) - usize::from(is_strided)).max(2);
    let ratio = chooser.pick(&[1.8, 1.5, 2.0]);
    let depth = |stage: usize| match stages - stage {
        _ if stage == 0 => 1,
        1 | 2 => chooser.pick(&[2, 2, 3]),
        _ => chooser.pick(&[1, 1, 2]),
    };
    let mixing = |stage, _| match stage {
        0 if is_strided => Mixing::Strided,
        0 => Mixing::Full,
        _ => Mixing::Separable,
    };
    stacked(&Vec::from_iter((0..stages).map(depth)), mixing, (ratio, 3, false))
}

/// For series of so many `steps`, within about so many `parameters`.
pub(super) fn for_series(chooser: &mut Chooser, steps: usize, parameters: usize) -> (Family, Vec<f64>) {
    let is_separable = (parameters < SEPARABLE_BELOW) != chooser.one_in(4);
    let kernel = chooser.pick(if is_separable { &[5, 5, 3, 7] } else { &[3, 3, 5, 5] });
    let mut depths = vec![1; stages(steps, chooser.pick(&[32, 32, 16, 64])) - 1];
    depths.push(chooser.pick(&[3, 3, 2]) + usize::from(depths.is_empty()));
    // However long a series is, its last layer is at most about three times as wide as its first.
    let ratio = 3_f64.powf(1.0 / depths.len() as f64).min(1.3);
    let mixing = |stage, layer| {
        if is_separable && (stage, layer) != (0, 1) { Mixing::Separable } else { Mixing::Full }
    };
    stacked(&depths, mixing, (ratio, kernel, false))
}
