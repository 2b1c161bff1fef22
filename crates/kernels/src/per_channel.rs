//! The layers that slide a window over each channel by itself: pools, and their padding.

use esper_base::Shape;
use fearless_simd::prelude::*;

use crate::activations::for_blocks;
use crate::vector::splat;
use crate::{Activations, Window};

/// For each row of the kernel that meets the input at one output pixel: its first such tap, and where the
/// values under it start and how many they are.
#[inline(always)]
pub(crate) fn runs(
    window: Window,
    input: Shape,
    output: Shape,
    pixel: usize,
) -> impl Iterator<Item = (usize, usize, usize)> {
    let (rows, first_row) = window.taps(0, pixel / output.width, input.height);
    let (columns, first_column) = window.taps(1, pixel % output.width, input.width);
    rows.zip(first_row..).map(move |(row, y)| {
        (
            row * window.kernel[1] + columns.start,
            (y * input.width + first_column) * input.channels,
            columns.len() * input.channels,
        )
    })
}

/// Where the channels start of each input pixel under one output pixel's window, row by row.
#[inline(always)]
fn pixels(window: Window, input: Shape, output: Shape, pixel: usize) -> impl Iterator<Item = usize> {
    runs(window, input, output, pixel).flat_map(move |(_, at, run)| (at..at + run).step_by(input.channels))
}

pub fn max_pool<S: Simd>(cpu: S, x: &Activations, window: Window, shape: Shape) -> Activations {
    let mut y = x.reshaped(shape);
    for_blocks!(cpu, window.area() * y.len() * 4, (input, output) in x.blocks().zip(y.blocks_mut()) => {
        for (pixel, output) in output.chunks_exact_mut(shape.channels).enumerate() {
            for (seen, at) in pixels(window, x.shape, shape, pixel).enumerate() {
                for (best, input) in output.iter_mut().zip(&input[at..]) {
                    best.set(if seen == 0 { input.get(cpu) } else { best.get(cpu).max(input.get(cpu)) });
                }
            }
        }
    });
    y
}

pub fn max_pool_backward<S: Simd>(
    cpu: S,
    x: &Activations,
    y: &Activations,
    dy: &Activations,
    window: Window,
) -> Activations {
    let (mut dx, mut unrouted, channels) = (x.reshaped(x.shape).zeroed(), dy.clone(), y.shape.channels);
    for_blocks!(cpu, window.area() * y.cycles(), ((input, dx), (best, unrouted)) in x.blocks().zip(dx.blocks_mut()).zip(y.blocks().zip(unrouted.blocks_mut())) => {
        for (pixel, (best, unrouted)) in
            best.chunks_exact(channels).zip(unrouted.chunks_exact_mut(channels)).enumerate()
        {
            for at in pixels(window, x.shape, y.shape, pixel) {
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
    });
    dx
}

/// What each value under an output pixel's window counts for.
#[inline(always)]
fn share(window: Window, count_padding: bool, input: Shape, output: Shape, pixel: usize) -> f32 {
    (if count_padding { window.area() } else { pixels(window, input, output, pixel).count() } as f32).recip()
}

pub fn average_pool<S: Simd>(
    cpu: S,
    x: &Activations,
    window: Window,
    count_padding: bool,
    shape: Shape,
) -> Activations {
    let mut y = x.reshaped(shape).zeroed();
    for_blocks!(cpu, window.area() * y.len() * 4, (input, output) in x.blocks().zip(y.blocks_mut()) => {
        for (pixel, output) in output.chunks_exact_mut(shape.channels).enumerate() {
            let share = share(window, count_padding, x.shape, shape, pixel);
            for at in pixels(window, x.shape, shape, pixel) {
                for (sum, input) in output.iter_mut().zip(&input[at..]) {
                    sum.add(cpu, input.get(cpu) * share);
                }
            }
        }
    });
    y
}

/// The gradient of an input of this `shape`.
pub fn average_pool_backward<S: Simd>(
    cpu: S,
    dy: &Activations,
    window: Window,
    count_padding: bool,
    shape: Shape,
) -> Activations {
    let (mut dx, output) = (dy.reshaped(shape).zeroed(), dy.shape);
    for_blocks!(cpu, window.area() * dy.len() * 4, (dx, dy) in dx.blocks_mut().zip(dy.blocks()) => {
        for (pixel, dy) in dy.chunks_exact(shape.channels).enumerate() {
            let share = share(window, count_padding, shape, output, pixel);
            for at in pixels(window, shape, output, pixel) {
                for (dy, dx) in dy.iter().zip(&mut dx[at..]) {
                    dx.add(cpu, dy.get(cpu) * share);
                }
            }
        }
    });
    dx
}

/// Where each row of an image of the shape `inner` starts within `outer`, which has these pixels `before` it.
fn rows_within(inner: Shape, outer: Shape, before: [usize; 2]) -> impl Iterator<Item = usize> {
    (0..inner.height).map(move |row| ((before[0] + row) * outer.width + before[1]) * outer.channels)
}

pub fn pad(x: &Activations, before: [usize; 2], shape: Shape) -> Activations {
    let (mut y, length) = (x.reshaped(shape).zeroed(), x.shape.width * shape.channels);
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for (row, at) in input.chunks(length).zip(rows_within(x.shape, shape, before)) {
            output[at..at + length].copy_from_slice(row);
        }
    }
    y
}

/// The gradient of an input of this `shape`.
pub fn pad_backward(dy: &Activations, before: [usize; 2], shape: Shape) -> Activations {
    let (mut dx, length) = (dy.reshaped(shape), shape.width * shape.channels);
    for (dx, block) in dx.blocks_mut().zip(dy.blocks()) {
        for (row, at) in dx.chunks_mut(length).zip(rows_within(shape, dy.shape, before)) {
            row.copy_from_slice(&block[at..at + length]);
        }
    }
    dx
}
