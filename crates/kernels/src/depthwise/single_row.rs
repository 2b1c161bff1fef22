//! Any window on a single row, such as a series. Each channel is copied into a padded line, which stays in the cache.

use esper_base::Shape;

use crate::conv::add_up;
use crate::vector::{LANES, Lanes};
use crate::{Activations, AnyUnit, Unit, Window, in_float32, parallel};

/// The sums that are in flight together.
pub const TILE: usize = 8;

pub fn suits(window: Window, input: Shape) -> bool {
    input.height == 1 && window.kernel[0] == 1
}

/// Zeros for a row of this `width`, with room for `window`'s padding and for a last tile that overhangs.
fn line(window: Window, width: usize) -> Activations {
    let mut line = Activations::buffer(width + 2 * window.kernel[1] + TILE * (1 + window.stride[1]));
    line.fill(Lanes::ZERO);
    line
}

/// Copies the first of each of `row`'s pixels, which have so many `channels`, to every `step`th place of `line`.
#[inline(always)]
fn gather<U: Unit>(unit: U, row: &[Lanes], channels: usize, line: &mut [Lanes], step: usize) {
    for at in 0..row.len().div_ceil(channels) {
        unit.store(unit.load(&row[at * channels]), &mut line[at * step]);
    }
}

/// Slides `filter` along `line`, and writes the first of each of `row`'s pixels.
#[inline(always)]
fn convolve<U: Unit>(
    unit: U,
    (line, stride): (&[Lanes], usize),
    filter: &[f32],
    row: &mut [Lanes],
    channels: usize,
) {
    let width = row.len().div_ceil(channels);
    for first in (0..width).step_by(TILE) {
        let (mut sums, mut runs) = ([unit.zero(); TILE], [line; TILE]);
        for pixel in 0..TILE {
            runs[pixel] = &line[(first + pixel) * stride..][..filter.len()];
        }
        for tap in 0..filter.len() {
            for pixel in 0..TILE {
                sums[pixel] = unit.mul_add(unit.load(&runs[pixel][tap]), filter[tap], sums[pixel]);
            }
        }
        for pixel in 0..TILE {
            if first + pixel < width {
                unit.store(sums[pixel], &mut row[(first + pixel) * channels]);
            }
        }
    }
}

pub fn forward(unit: AnyUnit, x: &Activations, weights: &[f32], window: Window, shape: Shape) -> Activations {
    let (mut y, channels) = (x.reshaped(shape), shape.channels);
    let cycles = x.cycles() + y.len() * window.area() / 2;
    parallel::each(x.blocks().zip(y.blocks_mut()), cycles, |(input, output)| {
        let mut line = line(window, x.shape.width);
        in_float32!(unit, {
            for (channel, filter) in weights.chunks_exact(window.area()).enumerate() {
                gather(unit, &input[channel..], channels, &mut line[window.before[1]..], 1);
                convolve(unit, (&line, window.stride[1]), filter, &mut output[channel..], channels);
            }
        });
    });
    y
}

pub fn backward(
    unit: AnyUnit,
    (x, dy): (&Activations, &Activations),
    weights: &[f32],
    window: Window,
    gradient: &mut [f32],
) -> Activations {
    let (mut dx, channels, taps, stride) =
        (x.reshaped(x.shape), x.shape.channels, window.area(), window.stride[1]);
    let (per_filter, cycles) = (taps.div_ceil(TILE), 2 * x.cycles() + dy.len() * taps);
    let mut sums = Activations::buffer(x.blocks().len() * channels * per_filter);
    let reversed = Vec::from_iter(weights.chunks_exact(taps).flat_map(|filter| filter.iter().rev().copied()));
    let blocks = x.blocks().zip(dy.blocks()).zip(dx.blocks_mut().zip(sums.chunks_mut(channels * per_filter)));
    parallel::each(blocks, cycles, |((input, dy), (dx, sums))| {
        let [mut inputs, mut spread] = [(); 2].map(|()| line(window, x.shape.width));
        let lead = taps - 1 - window.before[1];
        in_float32!(unit, {
            for (channel, filter) in reversed.chunks_exact(taps).enumerate() {
                gather(unit, &input[channel..], channels, &mut inputs[window.before[1]..], 1);
                gather(unit, &dy[channel..], channels, &mut spread[lead..], stride);
                convolve(unit, (&spread, 1), filter, &mut dx[channel..], channels);
                for (tile, totals) in sums[channel * per_filter..][..per_filter].iter_mut().enumerate() {
                    let mut products = [unit.zero(); LANES];
                    for at in (0..dy.len() / channels).map(|pixel| pixel * stride) {
                        let (own, under) =
                            (unit.load(&spread[lead + at]), &inputs[at + tile * TILE..][..TILE]);
                        for tap in 0..TILE {
                            products[tap] = unit.multiply_add(unit.load(&under[tap]), own, products[tap]);
                        }
                    }
                    unit.store(unit.sums_of_lanes(products), totals);
                }
            }
        });
    });
    add_up(&mut sums, channels * per_filter);
    for (filter, sums) in gradient.chunks_exact_mut(taps).zip(sums.chunks_exact(per_filter)) {
        sums.iter().zip(filter.chunks_mut(TILE)).for_each(|(sums, taps)| sums.write(taps));
    }
    dx
}
