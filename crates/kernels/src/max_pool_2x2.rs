//! The max-pool of 2x2 that halves a map, and the walk over its windows that BatchNorm shares.

use esper_base::Shape;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::vector::{Lanes, relu, splat};
use crate::{Activations, parallel};

/// How many pixels to walk for one channel before the next. Each is a stream for the prefetcher.
pub fn pixels_at_once(channels: usize) -> usize {
    (128 / channels).max(8)
}

/// Some windows side by side. Without a pool, a window is one value.
#[derive(Clone, Copy)]
pub struct Strip {
    input: Shape,
    output: Shape,
    row: usize,
    start: usize,
    end: usize,
}

/// Those of one block.
#[inline(always)]
pub fn strips(input: Shape, output: Shape) -> impl Iterator<Item = Strip> {
    let width = pixels_at_once(input.channels) / if input == output { 1 } else { 4 };
    let (mut row, mut start) = (0, 0);
    std::iter::from_fn(move || {
        let strip = Strip { input, output, row, start, end: output.width.min(start + width) };
        (row, start) = if strip.end == output.width { (row + 1, 0) } else { (row, strip.end) };
        (strip.row < output.height).then_some(strip)
    })
}

/// Calls `visit` for each window of one channel, with its index in the output block and its values' indices in
/// the input block.
#[inline(always)]
pub fn for_windows(strip: Strip, channel: usize, mut visit: impl FnMut(usize, &[usize])) {
    let Strip { input, output, row, start, end } = strip;
    let (across, down) = (input.channels, input.width * input.channels);
    let mut to = (row * output.width + start) * across + channel;
    if input == output {
        for _ in start..end {
            visit(to, &[to]);
            to += across;
        }
        return;
    }
    let (mut at, tall) = (2 * (row * down + start * across) + channel, 2 * row + 1 < input.height);
    for _ in start..end.min(input.width / 2) {
        if tall {
            visit(to, &[at, at + across, at + down, at + down + across])
        } else {
            visit(to, &[at, at + across])
        }
        at += 2 * across;
        to += across;
    }
    if 2 * end > input.width {
        if tall { visit(to, &[at, at + down]) } else { visit(to, &[at]) }
    }
}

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
        pool_block(cpu, [x.shape, shape], lines, rectifies, input, output);
    });
    y
}

#[simd]
fn pool_block<S: Simd>(
    cpu: S,
    [from, pooled]: [Shape; 2],
    lines: &[(f32, f32)],
    rectifies: bool,
    input: &[Lanes],
    output: &mut [Lanes],
) {
    let channels = lines.len();
    if from == pooled {
        for (input, output) in input.chunks_exact(channels).zip(output.chunks_exact_mut(channels)) {
            for ((input, output), &(slope, intercept)) in input.iter().zip(output).zip(lines) {
                let value = input.get(cpu).mul_add(slope, intercept);
                output.set(if rectifies { relu(cpu, value) } else { value });
            }
        }
        return;
    }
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
        route_block(cpu, [x.shape, y.shape], [x, y, dy].map(|values| values.block(block)), dx);
    });
    dx
}

#[simd]
fn route_block<S: Simd>(cpu: S, [from, to]: [Shape; 2], [input, best, dy]: [&[Lanes]; 3], dx: &mut [Lanes]) {
    for strip in strips(from, to) {
        for channel in 0..to.channels {
            for_windows(
                strip,
                channel,
                #[inline(always)]
                |to, window| {
                    let mut unrouted = dy[to].get(cpu);
                    for &at in window {
                        let routed =
                            input[at].get(cpu).simd_eq(best[to].get(cpu)).select(unrouted, splat(cpu, 0.0));
                        unrouted -= routed;
                        dx[at].set(routed);
                    }
                },
            );
        }
    }
}
