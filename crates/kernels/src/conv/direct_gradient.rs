//! The gradient of a narrow convolution's weights, tap by tap.

use esper_base::Shape;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Geometry;
use super::direct::tiles;
use crate::vector::{LANES, Lanes};
use crate::{Activations, AnyUnit, Portable, Unit, Window, in_float32, parallel};

/// A square of weights, with this many inputs and outputs, fills the lanes of a vector.
const SIDE: usize = 4;

/// Writes it as [outputs, inputs, rows, columns].
pub(super) fn weight_gradient<S: Simd>(
    (cpu, unit): (S, AnyUnit),
    geometry: Geometry,
    x: &Activations,
    dy: &Activations,
    gradient: &mut [f32],
) {
    // Each piece ends by adding up every weight's lanes, which takes as long as some eight pixels do.
    let (pixels, length) = (dy.shape.pixels(), gradient.len());
    let blocks = parallel::per_piece(pixels * length).max(256 / pixels);
    let mut later = vec![0.0; (dy.blocks().len().div_ceil(blocks) - 1) * length];
    let sums = [&mut *gradient].into_iter().chain(later.chunks_mut(length));
    let pieces = x.chunks(blocks * x.shape.len()).zip(dy.chunks(blocks * dy.shape.len())).zip(sums);
    parallel::each(pieces, dy.len() * geometry.depth(), |((x, dy), sums)| {
        if suits_squares(geometry) {
            in_float32!(unit, sum_squares(unit, geometry, x, dy, sums))
        } else {
            sum_blocks(cpu, geometry, x, dy, sums)
        }
    });
    for later in later.chunks(length) {
        gradient.iter_mut().zip(later).for_each(|(total, value)| *total += value);
    }
}

/// With few pixels, adding up the lanes is most of the work.
pub(super) fn suits_squares(Geometry { input, output, .. }: Geometry) -> bool {
    input.channels.min(output.channels) >= SIDE && output.pixels() <= 16
}

/// Sums a square of one tap over all pixels, and then over its lanes, without leaving the registers.
#[inline(always)]
fn sum_squares<U: Unit>(
    unit: U,
    Geometry { input, output, window }: Geometry,
    x: &[Lanes],
    dy: &[Lanes],
    gradient: &mut [f32],
) {
    // The last square overlaps the one before.
    let squares = |channels: usize| (0..channels).step_by(SIDE).map(move |first| first.min(channels - SIDE));
    let (blocks, area) = (dy.len() / output.len(), window.area());
    let mut pairs = Vec::with_capacity(blocks * output.pixels());
    for tap in 0..area {
        let inside = |axis: usize, tap: usize| {
            let under = move |at: usize| (at * window.stride[axis] + tap).wrapping_sub(window.before[axis]);
            (0..output.sides()[axis])
                .map(move |at| (under(at), at))
                .filter(move |&(under, _)| under < input.sides()[axis])
        };
        pairs.clear();
        for (under, row) in inside(0, tap / window.kernel[1]) {
            pairs.extend(inside(1, tap % window.kernel[1]).map(|(across, column)| {
                (
                    (under * input.width + across) * input.channels,
                    (row * output.width + column) * output.channels,
                )
            }));
        }
        for index in 0..pairs.len() * (blocks - 1) {
            pairs.push((pairs[index].0 + input.len(), pairs[index].1 + output.len()));
        }
        for top in squares(output.channels) {
            for left in squares(input.channels) {
                let (x, dy, mut sums) = (&x[left..], &dy[top..], [unit.zero(); LANES]);
                macro_rules! add {
                    ($($rows:expr),*) => {{$(
                        for &(from, to) in &pairs {
                            let (x, dy) = (&x[from..from + SIDE], &dy[to..to + SIDE]);
                            for row in $rows {
                                for column in 0..SIDE {
                                    let sum = &mut sums[row * SIDE + column];
                                    *sum = unit.multiply_add(unit.load(&x[column]), unit.load(&dy[row]), *sum);
                                }
                            }
                        }
                    )*}};
                }
                if const { U::IS_ROOMY } {
                    add!(0..SIDE)
                } else {
                    add!([0], [1], [2], [3])
                }
                let mut totals = Lanes::ZERO;
                unit.store(unit.sums_of_lanes(sums), &mut totals);
                for row in 0..SIDE {
                    let weights = &mut gradient[((top + row) * input.channels + left) * area + tap..];
                    for column in 0..SIDE {
                        weights[column * area] = totals.0[row * SIDE + column];
                    }
                }
            }
        }
    }
}

/// Goes over bands of rows, and keeps every weight's sum in memory.
#[simd]
fn sum_blocks<S: Simd>(cpu: S, geometry: Geometry, x: &[Lanes], dy: &[Lanes], gradient: &mut [f32]) {
    let Geometry { input: shape, output, window } = geometry;
    let (Shape { height, channels, .. }, Shape { width, channels: outputs, .. }) = (shape, output);
    let Window { kernel, stride: [down, across], before: [above, left], after: [_, right] } = window;
    let run = kernel[1] * channels;
    // [kernel row, kernel column and input, output], each still spread over the lanes.
    let mut sums = Activations::buffer(gradient.len().next_multiple_of(LANES));
    sums.fill(Lanes::ZERO);
    // Zeros at each end of a row make every pixel's run the same length.
    let padded_shape = Shape { width: left + shape.width + right, ..shape };
    let row_length = padded_shape.width * channels;
    let mut padded = (left + right > 0).then(|| Activations::scratch(padded_shape, 1).zeroed());
    let band = (256 / (width * channels.max(outputs))).max(1);
    // A series is one long row, so its bands are spans of that.
    let span = if height == 1 && window.area() > 1 { (384 / (channels + outputs)).max(8) } else { width };
    let corners = |top: usize| (0..width).step_by(span).map(move |left| (top, left));
    let output_rows = output.height;
    for (mut input, dy) in x.chunks_exact(shape.len()).zip(dy.chunks_exact(output.len())) {
        if let Some(padded) = &mut padded {
            for (row, source) in
                padded.chunks_exact_mut(row_length).zip(input.chunks_exact(shape.width * channels))
            {
                row[left * channels..][..source.len()].copy_from_slice(source);
            }
            input = padded;
        }
        for (top, column) in (0..output_rows).step_by(band).flat_map(corners) {
            let span = span.min(width - column);
            for (tap_row, sums) in sums.chunks_exact_mut(run * outputs).take(kernel[0]).enumerate() {
                // The first output row whose tap is at or past this row of the input.
                let reaching = |row: usize| (row + above).saturating_sub(tap_row).div_ceil(down);
                let rows = top.max(reaching(0))..(top + band).min(output_rows).min(reaching(height));
                if rows.is_empty() {
                    continue;
                }
                let input =
                    &input[(rows.start * down + tap_row - above) * row_length + column * across * channels..];
                let dy = &dy[(rows.start * width + column) * outputs
                    ..((rows.end - 1) * width + column + span) * outputs];
                let (row_step, pixel_step) = (down * row_length, across * channels);
                for (first, tile) in tiles(outputs, &[4, 2, 1]) {
                    for (start, length) in tiles(run, &[3, 2, 1]) {
                        let job = Products {
                            input: &input[start..],
                            dy,
                            row_step,
                            pixel_step,
                            width: span,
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
    let (unit, mut totals) = (Portable(cpu), Vec::with_capacity(sums.len()));
    for sums in sums.as_chunks::<LANES>().0 {
        let (mut vectors, mut total) = ([unit.zero(); LANES], Lanes::ZERO);
        for lane in 0..LANES {
            vectors[lane] = unit.load(&sums[lane]);
        }
        unit.store(unit.sums_of_lanes(vectors), &mut total);
        totals.extend_from_slice(&total.0);
    }
    for (tap, totals) in totals[..gradient.len()].chunks_exact(channels * outputs).enumerate() {
        for (input, totals) in totals.chunks_exact(outputs).enumerate() {
            for (filter, &total) in gradient.chunks_exact_mut(geometry.depth()).zip(totals) {
                filter[input * window.area() + tap] = total;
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

/// Goes over the pixels once for each register that a vector takes, so that all the sums stay in registers.
#[simd]
fn sum_products<S: Simd, const INPUTS: usize, const OUTPUTS: usize>(
    cpu: S,
    job: &Products,
    totals: &mut [Lanes],
) {
    let Products { input, dy, row_step, pixel_step, width, outputs, first } = *job;
    for part in 0..LANES / S::f32s::LEN {
        let lanes = part * S::f32s::LEN..(part + 1) * S::f32s::LEN;
        let mut sums = [[S::f32s::splat(cpu, 0.0); OUTPUTS]; INPUTS];
        let (mut row, mut to) = (0, first);
        while to < dy.len() {
            let mut from = row;
            for _ in 0..width {
                let (inputs, gradients) = (&input[from..from + INPUTS], &dy[to..to + OUTPUTS]);
                for (output, gradient) in gradients.iter().enumerate() {
                    let gradient = S::f32s::from_slice(cpu, &gradient.0[lanes.clone()]);
                    for (sums, input) in sums.iter_mut().zip(inputs) {
                        let input = S::f32s::from_slice(cpu, &input.0[lanes.clone()]);
                        sums[output] = input.mul_add(gradient, sums[output]);
                    }
                }
                from += pixel_step;
                to += outputs;
            }
            row += row_step;
        }
        for (input, sums) in sums.iter().enumerate() {
            for (total, &sum) in totals[input * outputs..][..OUTPUTS].iter_mut().zip(sums) {
                let total = &mut total.0[lanes.clone()];
                (S::f32s::from_slice(cpu, total) + sum).store_slice(total);
            }
        }
    }
}
