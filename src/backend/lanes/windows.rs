//! The layers that slide a window over each channel by itself: depthwise convolutions and pools.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::vector::{Activations, Lanes, splat};
use crate::data::Shape;
use crate::network::Window;

/// The taps that meet the input for one output pixel, row by row: each one's number, and where its
/// pixel's channels start.
#[inline(always)]
fn taps(window: Window, input: Shape, output: Shape, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
    let (rows, first_row) = window.taps(0, pixel / output.width, input.height);
    let (columns, first_column) = window.taps(1, pixel % output.width, input.width);
    rows.zip(first_row..).flat_map(move |(row, y)| {
        columns
            .clone()
            .zip(first_column..)
            .map(move |(column, x)| (row * window.kernel[1] + column, (y * input.width + x) * input.channels))
    })
}

#[simd]
pub(super) fn depthwise<S: Simd>(
    cpu: S,
    x: &Activations,
    weights: &[f32],
    window: Window,
    shape: Shape,
) -> Activations {
    let (mut y, area) = (x.reshaped(shape).zeroed(), window.area());
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for (pixel, output) in output.chunks_exact_mut(shape.channels).enumerate() {
            for (tap, at) in taps(window, x.shape, shape, pixel) {
                for (channel, (output, input)) in output.iter_mut().zip(&input[at..]).enumerate() {
                    output.set(input.get(cpu).mul_add(weights[channel * area + tap], output.get(cpu)));
                }
            }
        }
    }
    y
}

/// Returns the input's gradient, and writes the weights'.
#[simd]
pub(super) fn depthwise_backward<S: Simd>(
    cpu: S,
    x: &Activations,
    dy: &Activations,
    weights: &[f32],
    window: Window,
    gradient: &mut [f32],
) -> Activations {
    let (shape, area) = (dy.shape, window.area());
    let (mut dx, mut sums) = (x.reshaped(x.shape).zeroed(), vec![Lanes::default(); weights.len()]);
    for ((input, dx), dy) in x.blocks().zip(dx.blocks_mut()).zip(dy.blocks()) {
        for (pixel, dy) in dy.chunks_exact(shape.channels).enumerate() {
            for (tap, at) in taps(window, x.shape, shape, pixel) {
                for (channel, ((dy, input), dx)) in dy.iter().zip(&input[at..]).zip(&mut dx[at..]).enumerate()
                {
                    let (dy, sum) = (dy.get(cpu), &mut sums[channel * area + tap]);
                    sum.set(input.get(cpu).mul_add(dy, sum.get(cpu)));
                    dx.set(dy.mul_add(weights[channel * area + tap], dx.get(cpu)));
                }
            }
        }
    }
    for (gradient, sum) in gradient.iter_mut().zip(&sums) {
        *gradient = sum.get(cpu).reduce_sum();
    }
    dx
}

#[simd]
pub(super) fn max_pool<S: Simd>(cpu: S, x: &Activations, window: Window, shape: Shape) -> Activations {
    let mut y = x.reshaped(shape);
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for (pixel, output) in output.chunks_exact_mut(shape.channels).enumerate() {
            for (seen, (_, at)) in taps(window, x.shape, shape, pixel).enumerate() {
                for (best, input) in output.iter_mut().zip(&input[at..]) {
                    best.set(if seen == 0 { input.get(cpu) } else { best.get(cpu).max(input.get(cpu)) });
                }
            }
        }
    }
    y
}

#[simd]
pub(super) fn max_pool_backward<S: Simd>(
    cpu: S,
    x: &Activations,
    y: &Activations,
    dy: &Activations,
    window: Window,
) -> Activations {
    let (mut dx, mut unrouted, channels) = (x.reshaped(x.shape).zeroed(), dy.clone(), y.shape.channels);
    for ((input, dx), (best, unrouted)) in
        x.blocks().zip(dx.blocks_mut()).zip(y.blocks().zip(unrouted.blocks_mut()))
    {
        for (pixel, (best, unrouted)) in
            best.chunks_exact(channels).zip(unrouted.chunks_exact_mut(channels)).enumerate()
        {
            for (_, at) in taps(window, x.shape, y.shape, pixel) {
                for ((best, unrouted), (input, dx)) in
                    best.iter().zip(&mut *unrouted).zip(input[at..].iter().zip(&mut dx[at..]))
                {
                    // Of equal values only the first is chosen, as in PyTorch.
                    let routed =
                        input.get(cpu).simd_eq(best.get(cpu)).select(unrouted.get(cpu), splat(cpu, 0.0));
                    unrouted.add(cpu, -routed);
                    dx.add(cpu, routed);
                }
            }
        }
    }
    dx
}

/// What each value under an output pixel's window counts for.
#[inline(always)]
fn share(window: Window, count_padding: bool, input: Shape, output: Shape, pixel: usize) -> f32 {
    (if count_padding { window.area() } else { taps(window, input, output, pixel).count() } as f32).recip()
}

#[simd]
pub(super) fn average_pool<S: Simd>(
    cpu: S,
    x: &Activations,
    window: Window,
    count_padding: bool,
    shape: Shape,
) -> Activations {
    let mut y = x.reshaped(shape).zeroed();
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for (pixel, output) in output.chunks_exact_mut(shape.channels).enumerate() {
            let share = share(window, count_padding, x.shape, shape, pixel);
            for (_, at) in taps(window, x.shape, shape, pixel) {
                for (sum, input) in output.iter_mut().zip(&input[at..]) {
                    sum.add(cpu, input.get(cpu) * share);
                }
            }
        }
    }
    y
}

/// The gradient of an input of this `shape`.
#[simd]
pub(super) fn average_pool_backward<S: Simd>(
    cpu: S,
    dy: &Activations,
    window: Window,
    count_padding: bool,
    shape: Shape,
) -> Activations {
    let (mut dx, output) = (dy.reshaped(shape).zeroed(), dy.shape);
    for (dx, dy) in dx.blocks_mut().zip(dy.blocks()) {
        for (pixel, dy) in dy.chunks_exact(shape.channels).enumerate() {
            let share = share(window, count_padding, shape, output, pixel);
            for (_, at) in taps(window, shape, output, pixel) {
                for (dy, dx) in dy.iter().zip(&mut dx[at..]) {
                    dx.add(cpu, dy.get(cpu) * share);
                }
            }
        }
    }
    dx
}
