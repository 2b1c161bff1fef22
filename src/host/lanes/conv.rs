//! Convolutions. Weights are scalars broadcast over the lanes, so any channel count fills the vectors.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::vector::{HalfVector, LANES, Lanes, Maps, Vector, splat};
use crate::data::Shape;

/// Cuts `0..length` into tiles of the `sizes`, largest first, as (start, size). The last size is 1.
fn tiles(length: usize, sizes: &'static [usize]) -> impl Iterator<Item = (usize, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let size = *sizes.iter().find(|&&size| next + size <= length)?;
        next += size;
        Some((next - size, size))
    })
}

/// How many output channels are computed together. The most fill eight registers, on AVX-512 or AVX2.
const fn output_tiles<S: Simd>() -> &'static [usize] {
    if S::f32s::LEN == LANES { &[8, 4, 2, 1] } else { &[4, 2, 1] }
}

/// The taps of a `kernel` centred on `at` that fall inside `0..length`.
#[inline(always)]
fn taps(at: usize, length: usize, kernel: usize) -> Range<usize> {
    (kernel / 2).saturating_sub(at)..kernel.min(length + kernel / 2 - at)
}

/// Weights in the order that [`convolve`] reads them: [tile, row, column, input, output in tile].
#[derive(Debug, Default)]
pub(super) struct Filter {
    weights: Vec<f32>,
    outputs: usize,
    kernel: usize,
}

impl Filter {
    /// From [outputs, inputs, kernel, kernel].
    pub fn new<S: Simd>(weights: &[f32], outputs: usize, kernel: usize) -> Self {
        let (area, inputs) = (kernel * kernel, weights.len() / (outputs * kernel * kernel));
        Self::pack::<S>(outputs, inputs, kernel, |output, input, tap| {
            weights[(output * inputs + input) * area + tap]
        })
    }

    /// The filter that takes the output's gradient to the input's.
    pub fn reversed<S: Simd>(weights: &[f32], inputs: usize, kernel: usize) -> Self {
        let (area, outputs) = (kernel * kernel, weights.len() / (inputs * kernel * kernel));
        Self::pack::<S>(inputs, outputs, kernel, |input, output, tap| {
            weights[(output * inputs + input) * area + area - 1 - tap]
        })
    }

    fn pack<S: Simd>(
        outputs: usize,
        inputs: usize,
        kernel: usize,
        weight: impl Fn(usize, usize, usize) -> f32,
    ) -> Self {
        let per_output = inputs * kernel * kernel;
        let mut weights = vec![0.0; outputs * per_output];
        for (first, size) in tiles(outputs, output_tiles::<S>()) {
            let tile = &mut weights[first * per_output..][..size * per_output];
            for (tap, of_tap) in tile.chunks_exact_mut(inputs * size).enumerate() {
                for output in 0..size {
                    for input in 0..inputs {
                        of_tap[input * size + output] = weight(first + output, input, tap);
                    }
                }
            }
        }
        Self { weights, outputs, kernel }
    }
}

pub(super) fn convolve<S: Simd>(cpu: S, x: &Maps, filter: &Filter) -> Maps {
    let Filter { outputs, kernel, .. } = *filter;
    let mut y = x.reshaped(x.shape.with_channels(outputs));
    let per_output = x.shape.channels * kernel * kernel;
    // A band of rows stays in the first-level cache while every tile of outputs goes over it.
    let band = (256 / (x.shape.width * x.shape.channels.max(outputs))).max(1);
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for (index, output) in output.chunks_mut(band * x.shape.width * outputs).enumerate() {
            for (first, size) in tiles(outputs, output_tiles::<S>()) {
                let weights = &filter.weights[first * per_output..][..size * per_output];
                let job = Band { input, shape: x.shape, top: index * band, kernel, outputs, first };
                match size {
                    8 => convolve_band::<S, 8>(cpu, &job, weights.as_chunks().0, output),
                    4 => convolve_band::<S, 4>(cpu, &job, weights.as_chunks().0, output),
                    2 => convolve_band::<S, 2>(cpu, &job, weights.as_chunks().0, output),
                    _ => convolve_band::<S, 1>(cpu, &job, weights.as_chunks().0, output),
                }
            }
        }
    }
    y
}

/// Some rows of one block, from `top`, and a tile of output channels, from `first`.
#[derive(Clone, Copy)]
struct Band<'a> {
    input: &'a [Lanes],
    shape: Shape,
    top: usize,
    kernel: usize,
    outputs: usize,
    first: usize,
}

#[simd]
fn convolve_band<S: Simd, const TILE: usize>(
    cpu: S,
    band: &Band,
    weights: &[[f32; TILE]],
    output: &mut [Lanes],
) {
    let Band { input, shape: Shape { height, width, channels }, top, kernel, outputs, first } = *band;
    if kernel == 1 {
        for (inputs, pixel) in
            input[top * width * channels..].chunks_exact(channels).zip(output.chunks_exact_mut(outputs))
        {
            let mut sums = [splat(cpu, 0.0); TILE];
            accumulate(cpu, &mut sums, inputs, weights);
            store(sums, &mut pixel[first..]);
        }
        return;
    }
    let radius = kernel / 2;
    for (y, row) in (top..).zip(output.chunks_exact_mut(width * outputs)) {
        let rows = taps(y, height, kernel);
        for (x, pixel) in row.chunks_exact_mut(outputs).enumerate() {
            // The columns and channels under one row of the kernel are one run in memory.
            let columns = taps(x, width, kernel);
            let run = columns.len() * channels;
            let mut at = ((y + rows.start - radius) * width + x + columns.start - radius) * channels;
            let mut tap = (rows.start * kernel + columns.start) * channels;
            let mut sums = [splat(cpu, 0.0); TILE];
            for _ in rows.clone() {
                accumulate(cpu, &mut sums, &input[at..at + run], &weights[tap..tap + run]);
                at += width * channels;
                tap += kernel * channels;
            }
            store(sums, &mut pixel[first..]);
        }
    }
}

#[inline(always)]
fn accumulate<S: Simd, const TILE: usize>(
    cpu: S,
    sums: &mut [Vector<S>; TILE],
    inputs: &[Lanes],
    weights: &[[f32; TILE]],
) {
    for (input, weights) in inputs.iter().zip(weights) {
        let input = input.get(cpu);
        for (sum, &weight) in sums.iter_mut().zip(weights) {
            *sum = input.mul_add(weight, *sum);
        }
    }
}

#[inline(always)]
fn store<S: Simd, const TILE: usize>(sums: [Vector<S>; TILE], outputs: &mut [Lanes]) {
    for (output, sum) in outputs[..TILE].iter_mut().zip(sums) {
        output.set(sum);
    }
}

/// Writes the gradient of the weights, as [outputs, inputs, kernel, kernel].
#[simd]
pub(super) fn weight_gradient<S: Simd>(cpu: S, x: &Maps, dy: &Maps, kernel: usize, gradient: &mut [f32]) {
    let (Shape { height, width, channels }, outputs, radius) = (x.shape, dy.shape.channels, kernel / 2);
    let run = kernel * channels;
    // [kernel row, kernel column and input, output], each still spread over eight lanes.
    let mut sums = vec![HalfVector::splat(cpu, 0.0); kernel * run * outputs];
    // Zeros at each end of a row make every pixel's run the same length.
    let stride = (width + 2 * radius) * channels;
    let mut padded =
        (radius > 0).then(|| Maps::scratch(Shape { width: width + 2 * radius, ..x.shape }, 1).zeroed());
    let band = (256 / (width * channels.max(outputs))).max(1);
    for (mut input, dy) in x.blocks().zip(dy.blocks()) {
        if let Some(padded) = &mut padded {
            for (row, source) in padded.chunks_exact_mut(stride).zip(input.chunks_exact(width * channels)) {
                row[radius * channels..][..source.len()].copy_from_slice(source);
            }
            input = padded;
        }
        for top in (0..height).step_by(band) {
            for (tap_row, sums) in sums.chunks_exact_mut(run * outputs).enumerate() {
                let rows = top.max(radius.saturating_sub(tap_row))
                    ..(top + band).min(height).min((height + radius).saturating_sub(tap_row));
                if rows.is_empty() {
                    continue;
                }
                let input = &input[(rows.start + tap_row - radius) * stride..];
                let dy = &dy[rows.start * width * outputs..rows.end * width * outputs];
                for (first, tile) in tiles(outputs, &[4, 2, 1]) {
                    for (start, length) in tiles(run, &[3, 2, 1]) {
                        let job =
                            Products { input: &input[start..], dy, stride, width, channels, outputs, first };
                        let sums = &mut sums[start * outputs + first..];
                        match (length, tile) {
                            (3, 4) => sum_products::<S, 3, 4>(cpu, &job, sums),
                            (3, 2) => sum_products::<S, 3, 2>(cpu, &job, sums),
                            (3, _) => sum_products::<S, 3, 1>(cpu, &job, sums),
                            (2, 4) => sum_products::<S, 2, 4>(cpu, &job, sums),
                            (2, 2) => sum_products::<S, 2, 2>(cpu, &job, sums),
                            (2, _) => sum_products::<S, 2, 1>(cpu, &job, sums),
                            (_, 4) => sum_products::<S, 1, 4>(cpu, &job, sums),
                            (_, 2) => sum_products::<S, 1, 2>(cpu, &job, sums),
                            (_, _) => sum_products::<S, 1, 1>(cpu, &job, sums),
                        }
                    }
                }
            }
        }
    }
    for (tap, sums) in sums.chunks_exact(channels * outputs).enumerate() {
        for (input, sums) in sums.chunks_exact(outputs).enumerate() {
            for (output, sum) in sums.iter().enumerate() {
                gradient[(output * channels + input) * kernel * kernel + tap] = sum.reduce_sum();
            }
        }
    }
}

/// Some rows of inputs and output gradients, whose products are summed over pixels.
#[derive(Clone, Copy)]
struct Products<'a> {
    input: &'a [Lanes],
    dy: &'a [Lanes],
    stride: usize,
    width: usize,
    channels: usize,
    outputs: usize,
    first: usize,
}

#[simd]
fn sum_products<S: Simd, const INPUTS: usize, const OUTPUTS: usize>(
    cpu: S,
    job: &Products,
    totals: &mut [HalfVector<S>],
) {
    let Products { input, dy, stride, width, channels, outputs, first } = *job;
    let mut sums = [[HalfVector::splat(cpu, 0.0); OUTPUTS]; INPUTS];
    let (mut row, mut to) = (0, first);
    while to < dy.len() {
        let mut from = row;
        for _ in 0..width {
            let (inputs, gradients) = (&input[from..from + INPUTS], &dy[to..to + OUTPUTS]);
            for half in 0..2 {
                for (output, gradient) in gradients.iter().enumerate() {
                    let gradient = gradient.half(cpu, half);
                    for (sums, input) in sums.iter_mut().zip(inputs) {
                        sums[output] = input.half(cpu, half).mul_add(gradient, sums[output]);
                    }
                }
            }
            from += channels;
            to += outputs;
        }
        row += stride;
    }
    for (input, sums) in sums.iter().enumerate() {
        for (total, &sum) in totals[input * outputs..][..OUTPUTS].iter_mut().zip(sums) {
            *total += sum;
        }
    }
}

/// Calls `visit` with the tap and the pixel of each 3x3 neighbour of (`y`, `x`) that exists.
#[inline(always)]
fn for_neighbours(shape: Shape, y: usize, x: usize, mut visit: impl FnMut(usize, usize)) {
    for row in taps(y, shape.height, 3) {
        for column in taps(x, shape.width, 3) {
            visit(3 * row + column, (y + row - 1) * shape.width + x + column - 1);
        }
    }
}

/// `reversed` takes the output's gradient to the input's.
#[simd]
pub(super) fn depthwise<S: Simd>(cpu: S, x: &Maps, weights: &[f32], reversed: bool) -> Maps {
    let (shape, weights) = (x.shape, weights.as_chunks::<9>().0);
    let mut y = x.reshaped(shape).zeroed();
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for (pixel, output) in output.chunks_exact_mut(shape.channels).enumerate() {
            for_neighbours(
                shape,
                pixel / shape.width,
                pixel % shape.width,
                #[inline(always)]
                |tap, neighbour| {
                    let tap = if reversed { 8 - tap } else { tap };
                    for ((output, input), weights) in
                        output.iter_mut().zip(&input[neighbour * shape.channels..]).zip(weights)
                    {
                        output.set(input.get(cpu).mul_add(weights[tap], output.get(cpu)));
                    }
                },
            );
        }
    }
    y
}

#[simd]
pub(super) fn depthwise_weight_gradient<S: Simd>(cpu: S, x: &Maps, dy: &Maps, gradient: &mut [f32]) {
    let shape = x.shape;
    let mut sums = vec![[Lanes::default(); 9]; shape.channels];
    for (input, dy) in x.blocks().zip(dy.blocks()) {
        for (pixel, dy) in dy.chunks_exact(shape.channels).enumerate() {
            for_neighbours(
                shape,
                pixel / shape.width,
                pixel % shape.width,
                #[inline(always)]
                |tap, neighbour| {
                    for ((dy, input), sums) in
                        dy.iter().zip(&input[neighbour * shape.channels..]).zip(&mut sums)
                    {
                        sums[tap].set(input.get(cpu).mul_add(dy.get(cpu), sums[tap].get(cpu)));
                    }
                },
            );
        }
    }
    for (gradient, sum) in gradient.iter_mut().zip(sums.as_flattened()) {
        *gradient = sum.get(cpu).reduce_sum();
    }
}
