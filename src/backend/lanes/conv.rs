//! Convolutions. Weights are scalars broadcast over the lanes, so any channel count fills the vectors.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::vector::{Activations, HalfVector, LANES, Lanes, Vector, splat};
use crate::data::Shape;
use crate::network::Window;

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

/// Weights in the order that [`convolve`] reads them: [tile, row, column, input, output in tile].
#[derive(Debug)]
pub(super) struct Filter {
    weights: Vec<f32>,
    window: Window,
}

impl Filter {
    /// From [outputs, inputs, rows, columns].
    pub fn new<S: Simd>(weights: &[f32], outputs: usize, window: Window) -> Self {
        let (area, inputs) = (window.area(), weights.len() / (outputs * window.area()));
        Self::pack::<S>(outputs, inputs, window, |output, input, tap| {
            weights[(output * inputs + input) * area + tap]
        })
    }

    /// The filter that takes the output's gradient, spread out to a stride of 1, to the input's.
    fn reversed<S: Simd>(weights: &[f32], inputs: usize, window: Window) -> Self {
        let (area, outputs) = (window.area(), weights.len() / (inputs * window.area()));
        let [before, after] = [window.before, window.after]
            .map(|padding| [0, 1].map(|axis| window.kernel[axis] - 1 - padding[axis]));
        Self::pack::<S>(
            inputs,
            outputs,
            Window { stride: [1; 2], before, after, ..window },
            |input, output, tap| weights[(output * inputs + input) * area + area - 1 - tap],
        )
    }

    fn pack<S: Simd>(
        outputs: usize,
        inputs: usize,
        window: Window,
        weight: impl Fn(usize, usize, usize) -> f32,
    ) -> Self {
        let per_output = inputs * window.area();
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
        Self { weights, window }
    }
}

/// The gradient of an input of this `shape`.
pub(super) fn input_gradient<S: Simd>(
    cpu: S,
    dy: &Activations,
    weights: &[f32],
    window: Window,
    shape: Shape,
) -> Activations {
    let filter = Filter::reversed::<S>(weights, shape.channels, window);
    if window.stride == [1; 2] {
        return convolve(cpu, dy, &filter, shape);
    }
    let [height, width] = [0, 1]
        .map(|axis| shape.sides()[axis] + window.before[axis] + window.after[axis] + 1 - window.kernel[axis]);
    let (mut spread, channels) =
        (dy.reshaped(Shape { height, width, ..dy.shape }).zeroed(), dy.shape.channels);
    for (spread, dy) in
        spread.blocks_mut().zip(dy.blocks().map(|block| block.chunks_exact(dy.shape.width * channels)))
    {
        for (row, dy) in spread.chunks_exact_mut(width * channels).step_by(window.stride[0]).zip(dy) {
            for (pixel, dy) in
                row.chunks_exact_mut(channels).step_by(window.stride[1]).zip(dy.chunks_exact(channels))
            {
                pixel.copy_from_slice(dy);
            }
        }
    }
    convolve(cpu, &spread, &filter, shape)
}

/// Gives an output of this `shape`.
pub(super) fn convolve<S: Simd>(cpu: S, x: &Activations, filter: &Filter, shape: Shape) -> Activations {
    let (window, outputs) = (filter.window, shape.channels);
    let mut y = x.reshaped(shape);
    let per_output = x.shape.channels * window.area();
    // A band of rows stays in the first-level cache while every tile of outputs goes over it.
    let band = (256 / (x.shape.width * x.shape.channels.max(outputs))).max(1);
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for (index, output) in output.chunks_mut(band * shape.width * outputs).enumerate() {
            for (first, size) in tiles(outputs, output_tiles::<S>()) {
                let weights = &filter.weights[first * per_output..][..size * per_output];
                let job = Band { input, shape: x.shape, top: index * band, window, output: shape, first };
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
    window: Window,
    output: Shape,
    first: usize,
}

#[simd]
fn convolve_band<S: Simd, const TILE: usize>(
    cpu: S,
    band: &Band,
    weights: &[[f32; TILE]],
    output: &mut [Lanes],
) {
    let Band { input, shape: Shape { height, width, channels }, top, window, first, .. } = *band;
    let (outputs, kernel) = (band.output.channels, window.kernel[1]);
    if window.area() == 1 && window.stride == [1; 2] {
        for (inputs, pixel) in
            input[top * width * channels..].chunks_exact(channels).zip(output.chunks_exact_mut(outputs))
        {
            let mut sums = [splat(cpu, 0.0); TILE];
            accumulate(cpu, &mut sums, inputs, weights);
            store(sums, &mut pixel[first..]);
        }
        return;
    }
    for (y, row) in (top..).zip(output.chunks_exact_mut(band.output.width * outputs)) {
        let (rows, first_row) = window.taps(0, y, height);
        for (x, pixel) in row.chunks_exact_mut(outputs).enumerate() {
            // The columns and channels under one row of the kernel are one run in memory.
            let (columns, first_column) = window.taps(1, x, width);
            let run = columns.len() * channels;
            let mut at = (first_row * width + first_column) * channels;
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

/// Writes the gradient of the weights, as [outputs, inputs, rows, columns].
#[simd]
pub(super) fn weight_gradient<S: Simd>(
    cpu: S,
    x: &Activations,
    dy: &Activations,
    window: Window,
    gradient: &mut [f32],
) {
    let (Shape { height, channels, .. }, Shape { width, channels: outputs, .. }) = (x.shape, dy.shape);
    let Window { kernel, stride: [down, across], before: [above, left], after: [_, right] } = window;
    let run = kernel[1] * channels;
    // [kernel row, kernel column and input, output], each still spread over eight lanes.
    let mut sums = vec![HalfVector::splat(cpu, 0.0); kernel[0] * run * outputs];
    // Zeros at each end of a row make every pixel's run the same length.
    let padded_shape = Shape { width: left + x.shape.width + right, ..x.shape };
    let row_length = padded_shape.width * channels;
    let mut padded = (left + right > 0).then(|| Activations::scratch(padded_shape, 1).zeroed());
    let band = (256 / (width * channels.max(outputs))).max(1);
    let output_rows = dy.shape.height;
    for (mut input, dy) in x.blocks().zip(dy.blocks()) {
        if let Some(padded) = &mut padded {
            for (row, source) in
                padded.chunks_exact_mut(row_length).zip(input.chunks_exact(x.shape.width * channels))
            {
                row[left * channels..][..source.len()].copy_from_slice(source);
            }
            input = padded;
        }
        for top in (0..output_rows).step_by(band) {
            for (tap_row, sums) in sums.chunks_exact_mut(run * outputs).enumerate() {
                // The first output row whose tap is at or past this row of the input.
                let reaching = |row: usize| (row + above).saturating_sub(tap_row).div_ceil(down);
                let rows = top.max(reaching(0))..(top + band).min(output_rows).min(reaching(height));
                if rows.is_empty() {
                    continue;
                }
                let input = &input[(rows.start * down + tap_row - above) * row_length..];
                let dy = &dy[rows.start * width * outputs..rows.end * width * outputs];
                let (row_step, pixel_step) = (down * row_length, across * channels);
                for (first, tile) in tiles(outputs, &[4, 2, 1]) {
                    for (start, length) in tiles(run, &[3, 2, 1]) {
                        let job = Products {
                            input: &input[start..],
                            dy,
                            row_step,
                            pixel_step,
                            width,
                            outputs,
                            first,
                        };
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
                gradient[(output * channels + input) * window.area() + tap] = sum.reduce_sum();
            }
        }
    }
}

/// Some rows of inputs and output gradients, whose products are summed over pixels.
#[derive(Clone, Copy)]
struct Products<'a> {
    input: &'a [Lanes],
    dy: &'a [Lanes],
    row_step: usize,
    pixel_step: usize,
    width: usize,
    outputs: usize,
    first: usize,
}

#[simd]
fn sum_products<S: Simd, const INPUTS: usize, const OUTPUTS: usize>(
    cpu: S,
    job: &Products,
    totals: &mut [HalfVector<S>],
) {
    let Products { input, dy, row_step, pixel_step, width, outputs, first } = *job;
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
            from += pixel_step;
            to += outputs;
        }
        row += row_step;
    }
    for (input, sums) in sums.iter().enumerate() {
        for (total, &sum) in totals[input * outputs..][..OUTPUTS].iter_mut().zip(sums) {
            *total += sum;
        }
    }
}
