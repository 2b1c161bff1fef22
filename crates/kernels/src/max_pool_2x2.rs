//! The max-pool of 2x2 that halves a map, and the walk over its windows that BatchNorm shares.

use esper_base::Shape;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::vector::{Lanes, relu, splat};
use crate::{Activations, parallel};

/// Evaluates `body` for each window of a block of the shape `input`. `to` is where its channels start in the output,
/// and `window` is an array of where they start in each of its 4, 2 or 1 pixels.
macro_rules! for_windows {
    ($input:expr, |$to:ident, $window:ident| $body:expr) => {{
        let Shape { height, width, channels } = $input;
        let (down, mut $to) = (width * channels, 0);
        for top in (0..height).step_by(2) {
            for left in (0..width).step_by(2) {
                let at = top * down + left * channels;
                if top + 1 < height && left + 1 < width {
                    let $window = [at, at + channels, at + down, at + down + channels];
                    $body
                } else if top + 1 < height || left + 1 < width {
                    let $window = [at, at + if left + 1 < width { channels } else { down }];
                    $body
                } else {
                    let $window = [at];
                    $body
                }
                $to += channels;
            }
        }
    }};
}
pub(crate) use for_windows;

/// The pool by itself.
pub fn halve<S: Simd>(cpu: S, x: &Activations, shape: Shape) -> Activations {
    pool(cpu, x, shape, &vec![(1.0, 0.0); shape.channels], false)
}

/// The largest of `slope * x + intercept` in each window, with each channel's own line, and then any ReLU.
pub fn pool<S: Simd>(
    cpu: S,
    x: &Activations,
    shape: Shape,
    lines: &[(f32, f32)],
    rectifies: bool,
) -> Activations {
    let mut y = x.reshaped(shape);
    parallel::each(x.blocks().zip(y.blocks_mut()), x.cycles(), |(input, output)| {
        pool_block(cpu, x.shape, lines, rectifies, input, output);
    });
    y
}

#[simd]
fn pool_block<S: Simd>(
    cpu: S,
    from: Shape,
    lines: &[(f32, f32)],
    rectifies: bool,
    input: &[Lanes],
    output: &mut [Lanes],
) {
    let channels = lines.len();
    let row = from.width * channels;
    let (mut top, mut to) = (0, 0);
    while top < input.len() {
        // A window that overhangs an edge takes its last row or column twice.
        let (bottom, mut left) = ((top + row).min(input.len() - row), 0);
        while left < row {
            let right = (left + channels).min(row - channels);
            let (first, second) = (&input[top + left..][..channels], &input[top + right..][..channels]);
            let (third, fourth) = (&input[bottom + left..][..channels], &input[bottom + right..][..channels]);
            let output = &mut output[to..][..channels];
            for (channel, &(slope, intercept)) in lines.iter().enumerate() {
                let mut best = first[channel].get(cpu).mul_add(slope, intercept);
                for pixel in [second, third, fourth] {
                    best = best.max(pixel[channel].get(cpu).mul_add(slope, intercept));
                }
                output[channel].set(if rectifies { relu(cpu, best) } else { best });
            }
            left += 2 * channels;
            to += channels;
        }
        top += 2 * row;
    }
}

pub fn halve_backward<S: Simd>(cpu: S, x: &Activations, y: &Activations, dy: &Activations) -> Activations {
    let mut dx = x.reshaped(x.shape);
    parallel::each(dx.blocks_mut().enumerate(), x.cycles(), |(block, dx)| {
        route_block(cpu, x.shape, [x, y, dy].map(|values| values.block(block)), dx);
    });
    dx
}

#[simd]
fn route_block<S: Simd>(cpu: S, shape: Shape, [input, best, dy]: [&[Lanes]; 3], dx: &mut [Lanes]) {
    for_windows!(shape, |to, window| {
        for (channel, (best, dy)) in best[to..][..shape.channels].iter().zip(&dy[to..]).enumerate() {
            let mut unrouted = dy.get(cpu);
            for at in window {
                let routed =
                    input[at + channel].get(cpu).simd_eq(best.get(cpu)).select(unrouted, splat(cpu, 0.0));
                unrouted -= routed;
                dx[at + channel].set(routed);
            }
        }
    });
}
