//! Narrow convolutions, tap by tap. Weights are scalars broadcast over the lanes, so any channel count fills the vectors.

use std::ops::Range;

use esper_base::Shape;

use super::runs::Runs;
use super::{Geometry, bfloat16};
use crate::vector::Lanes;
use crate::{Activations, Unit, Window, parallel};

/// Cuts `0..length` into tiles of the `sizes`, largest first, as (start, size). The last size is 1.
pub(super) fn tiles(length: usize, sizes: &'static [usize]) -> impl Iterator<Item = (usize, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let size = *sizes.iter().find(|&&size| next + size <= length)?;
        next += size;
        Some((next - size, size))
    })
}

/// How many output channels are computed together. The most fill eight registers, on AVX-512 or AVX2.
const fn output_tiles<U: Unit>() -> &'static [usize] {
    if U::IS_ROOMY { &[8, 4, 2, 1] } else { &[4, 2, 1] }
}

/// Weights in the order that [`convolve`] reads them: [tile, row, column, input, output in tile].
#[derive(Debug)]
pub(super) struct Filter {
    weights: Vec<f32>,
    window: Window,
}

impl Filter {
    /// From [outputs, inputs, rows, columns].
    pub fn new<U: Unit>(unit: U, weights: &[f32], Geometry { input, output, window }: Geometry) -> Self {
        let (area, inputs) = (window.area(), input.channels);
        Self::pack(unit, output.channels, inputs, window, |output, input, tap| {
            weights[(output * inputs + input) * area + tap]
        })
    }

    /// The filter that takes the output's gradient, spread out to a stride of 1, to the input's.
    fn reversed<U: Unit>(unit: U, weights: &[f32], inputs: usize, window: Window) -> Self {
        let (area, outputs) = (window.area(), weights.len() / (inputs * window.area()));
        let [before, after] = [window.before, window.after]
            .map(|padding| [0, 1].map(|axis| window.kernel[axis] - 1 - padding[axis]));
        Self::pack(
            unit,
            inputs,
            outputs,
            Window { stride: [1; 2], before, after, ..window },
            |input, output, tap| weights[(output * inputs + input) * area + area - 1 - tap],
        )
    }

    fn pack<U: Unit>(
        unit: U,
        outputs: usize,
        inputs: usize,
        window: Window,
        weight: impl Fn(usize, usize, usize) -> f32,
    ) -> Self {
        let together = if U::TAKES_PAIRS { 2 } else { 1 };
        let padded = inputs.next_multiple_of(together);
        let per_output = padded * window.area();
        let mut weights = vec![0.0; outputs * per_output];
        for (first, size) in tiles(outputs, output_tiles::<U>()) {
            let tile = &mut weights[first * per_output..][..size * per_output];
            for (tap, of_tap) in tile.chunks_exact_mut(padded * size).enumerate() {
                for output in 0..size {
                    for input in 0..inputs {
                        let at = (input / together * size + output) * together + input % together;
                        of_tap[at] = weight(first + output, input, tap);
                    }
                }
            }
        }
        if const { U::TAKES_PAIRS } {
            weights = bfloat16::of_scalars(unit, &weights);
        }
        Self { weights, window }
    }
}

pub(super) fn input_gradient<U: Unit>(
    unit: U,
    dy: &Activations,
    weights: &[f32],
    Geometry { input: shape, window, .. }: Geometry,
) -> Activations {
    let filter = Filter::reversed(unit, weights, shape.channels, window);
    if window.stride == [1; 2] {
        return convolve(unit, dy, &filter, shape);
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
    convolve(unit, &spread, &filter, shape)
}

/// Gives an output of this `shape`.
pub(super) fn convolve<U: Unit>(unit: U, x: &Activations, filter: &Filter, shape: Shape) -> Activations {
    let (window, outputs) = (filter.window, shape.channels);
    let mut y = x.reshaped(shape);
    let (mut values, mut read, paired): (&[Lanes], _, _) = (x, x.shape, &mut None);
    if const { U::TAKES_PAIRS } {
        let (pixels, step) = (Runs { values, step: read.channels }, read.channels.div_ceil(2));
        values = paired.insert(bfloat16::within(unit, pixels, x.len() / read.channels, read.channels, step));
        read = read.with_channels(step);
    }
    let per_output = read.channels * window.area();
    let cycles = y.len() * (per_output + 4);
    // A band of rows stays in the first-level cache while every tile of outputs goes over it.
    let rows = (256 / (read.width * read.channels.max(outputs))).max(1);
    // Small maps are mostly border, where neighbours have other taps. So their bands are two whole blocks.
    let blocks = if rows >= shape.height { 2 } else { 1 };
    let bands = values.chunks(blocks * read.len()).zip(y.chunks_mut(blocks * shape.len())).flat_map(
        |(input, output)| {
            let bands =
                output.chunks_mut(blocks * rows.min(shape.height) * shape.width * outputs).enumerate();
            bands.map(move |(index, output)| (input, index * rows, output))
        },
    );
    parallel::each(bands, cycles, |(input, top, output)| {
        for (first, size) in tiles(outputs, output_tiles::<U>()) {
            let weights = &filter.weights[first * per_output..][..size * per_output];
            let band = Band { input, shape: read, top, window, output: shape, first };
            match size {
                8 if U::IS_ROOMY => convolve_band::<U, 8>(unit, &band, weights, output),
                4 => convolve_band::<U, 4>(unit, &band, weights, output),
                2 => convolve_band::<U, 2>(unit, &band, weights, output),
                _ => convolve_band::<U, 1>(unit, &band, weights, output),
            }
        }
    });
    y
}

/// Some rows of one block, from `top`, or else two whole blocks; and a tile of output channels, from `first`.
#[derive(Clone, Copy)]
struct Band<'a> {
    input: &'a [Lanes],
    shape: Shape,
    top: usize,
    window: Window,
    output: Shape,
    first: usize,
}

fn convolve_band<U: Unit, const TILE: usize>(unit: U, band: &Band, weights: &[f32], output: &mut [Lanes]) {
    unit.run(
        #[inline(always)]
        || convolve_pixels::<U, TILE>(unit, band, weights.as_chunks().0, output),
    );
}

#[inline(always)]
fn convolve_pixels<U: Unit, const TILE: usize>(
    unit: U,
    band: &Band,
    weights: &[[f32; TILE]],
    output: &mut [Lanes],
) {
    let Band { input, shape: Shape { height, width, channels }, top, window, first, .. } = *band;
    // Two pixels share their weights, and keep more sums in flight, where the registers have room.
    let (outputs, takes_two) = (band.output.channels, const { U::IS_ROOMY || TILE < 4 });
    if window == Window::same(1) {
        let (mut input, mut output, weights) =
            (&input[top * width * channels..], output, &weights[..channels]);
        while takes_two && let Some(pair) = output.split_off_mut(..2 * outputs) {
            let mut sums = [[unit.zero(); TILE]; 2];
            accumulate(unit, &mut sums, input, channels, weights);
            store(unit, sums, &mut pair[first..], outputs);
            input = &input[2 * channels..];
        }
        for (input, pixel) in input.chunks_exact(channels).zip(output.chunks_exact_mut(outputs)) {
            let mut sums = [[unit.zero(); TILE]; 1];
            accumulate(unit, &mut sums, input, 0, weights);
            store(unit, sums, &mut pixel[first..], 0);
        }
        return;
    }
    if takes_two && output.len() > band.output.len() {
        let mut at = first;
        for y in 0..band.output.height {
            let rows = window.taps(0, y, height);
            for x in 0..band.output.width {
                let sums = sum_taps::<U, TILE, 2>(
                    unit,
                    band,
                    weights,
                    [&rows, &window.taps(1, x, width)],
                    band.shape.len(),
                );
                store(unit, sums, &mut output[at..], band.output.len());
                at += outputs;
            }
        }
        return;
    }
    for (input, output) in input.chunks(band.shape.len()).zip(output.chunks_mut(band.output.len())) {
        let (band, step) = (&Band { input, ..*band }, window.stride[1] * channels);
        for (y, row) in (top..).zip(output.chunks_exact_mut(band.output.width * outputs)) {
            let (rows, mut x) = (window.taps(0, y, height), 0);
            while x < band.output.width {
                let (columns, pixels) = (window.taps(1, x, width), &mut row[x * outputs + first..]);
                if takes_two && x + 1 < band.output.width && window.taps(1, x + 1, width).0 == columns.0 {
                    store(
                        unit,
                        sum_taps::<U, TILE, 2>(unit, band, weights, [&rows, &columns], step),
                        pixels,
                        outputs,
                    );
                    x += 2;
                } else {
                    store(
                        unit,
                        sum_taps::<U, TILE, 1>(unit, band, weights, [&rows, &columns], 0),
                        pixels,
                        outputs,
                    );
                    x += 1;
                }
            }
        }
    }
}

/// For pixels whose inputs lie a `step` apart, and that have the same taps, as [`Window::taps`] gives those of the first.
#[inline(always)]
fn sum_taps<U: Unit, const TILE: usize, const PIXELS: usize>(
    unit: U,
    &Band { input, shape: Shape { width, channels, .. }, window, .. }: &Band,
    weights: &[[f32; TILE]],
    [(rows, first_row), (columns, first_column)]: [&(Range<usize>, usize); 2],
    step: usize,
) -> [[U::Vector; TILE]; PIXELS] {
    // The columns and channels under one row of the kernel are one run in memory.
    let run = columns.len() * channels;
    let mut at = (first_row * width + first_column) * channels;
    let mut tap = (rows.start * window.kernel[1] + columns.start) * channels;
    let mut sums = [[unit.zero(); TILE]; PIXELS];
    for _ in rows.clone() {
        accumulate(unit, &mut sums, &input[at..], step, &weights[tap..tap + run]);
        at += width * channels;
        tap += window.kernel[1] * channels;
    }
    sums
}

/// Each pixel's inputs start a `step` after the last one's.
#[inline(always)]
fn accumulate<U: Unit, const TILE: usize, const PIXELS: usize>(
    unit: U,
    sums: &mut [[U::Vector; TILE]; PIXELS],
    input: &[Lanes],
    step: usize,
    weights: &[[f32; TILE]],
) {
    let mut runs = [input; PIXELS];
    for pixel in 0..PIXELS {
        runs[pixel] = &input[pixel * step..][..weights.len()];
    }
    for at in 0..weights.len() {
        unit.accumulate(sums, &runs, at, |output| weights[at][output]);
    }
}

#[inline(always)]
fn store<U: Unit, const TILE: usize, const PIXELS: usize>(
    unit: U,
    sums: [[U::Vector; TILE]; PIXELS],
    output: &mut [Lanes],
    step: usize,
) {
    for pixel in 0..PIXELS {
        let output = &mut output[pixel * step..][..TILE];
        for channel in 0..TILE {
            unit.store(sums[pixel][channel], &mut output[channel]);
        }
    }
}
