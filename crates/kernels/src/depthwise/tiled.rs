//! The usual windows, on tiles of 4x4 pixels whose neighbours share what is loaded.
#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use esper_base::Shape;

use crate::conv::add_up;
use crate::ffi::pixels::{Pixels, PixelsMut, offsets};
use crate::vector::{LANES, Lanes};
use crate::{Activations, AnyUnit, Unit, in_float32, parallel};

pub const TILE: usize = 4;

/// For a square `KERNEL` with half its size for padding. A tile of the output reads `INPUTS` pixels on each axis, and
/// a tile of the input is read by `OUTPUTS`.
#[derive(Clone, Copy)]
pub struct Tiled<const KERNEL: usize, const STRIDE: usize, const INPUTS: usize, const OUTPUTS: usize>;

#[inline(always)]
fn load_row<U: Unit, const N: usize>(
    unit: U,
    pixels: &Pixels<N>,
    row: usize,
    channel: usize,
) -> [U::Vector; N] {
    let mut line = [unit.zero(); N];
    for column in 0..N {
        line[column] = unit.load(pixels.get(row, column, channel));
    }
    line
}

impl<const KERNEL: usize, const STRIDE: usize, const INPUTS: usize, const OUTPUTS: usize>
    Tiled<KERNEL, STRIDE, INPUTS, OUTPUTS>
{
    /// How many of the outputs that read a tile lie before its corner.
    const LEAD: usize = KERNEL / 2 / STRIDE;

    /// Along one axis, which of the pixels around a tile meets its own pixel `at` by this `tap`. They are inputs, or
    /// if `BACKWARD` outputs.
    #[inline(always)]
    fn partner<const BACKWARD: bool>(at: usize, tap: usize) -> Option<usize> {
        if !BACKWARD {
            return Some(STRIDE * at + tap);
        }
        let reach = (at + KERNEL / 2 + STRIDE * Self::LEAD).checked_sub(tap)?;
        reach.is_multiple_of(STRIDE).then_some(reach / STRIDE)
    }

    /// Writes one channel of the first `rows` of a tile.
    #[inline(always)]
    fn convolve<U: Unit, const BACKWARD: bool, const N: usize>(
        unit: U,
        (around, tile): (&Pixels<N>, &mut PixelsMut<TILE>),
        filter: &[[f32; KERNEL]],
        [rows, channel]: [usize; 2],
    ) {
        for row in 0..rows.min(TILE) {
            let mut sums = [unit.zero(); TILE];
            for (down, weights) in filter[..KERNEL].iter().enumerate() {
                let Some(partner) = Self::partner::<BACKWARD>(row, down) else { continue };
                let line = load_row(unit, around, partner, channel);
                for across in 0..KERNEL {
                    for column in 0..TILE {
                        if let Some(partner) = Self::partner::<BACKWARD>(column, across) {
                            sums[column] = unit.mul_add(line[partner], weights[across], sums[column]);
                        }
                    }
                }
            }
            for column in 0..TILE {
                unit.store(sums[column], tile.get(row, column, channel));
            }
        }
    }

    /// Adds one channel's products of a tile of `x` with `dy` to the `totals` of its taps, which are their lanes.
    #[inline(always)]
    fn add_products<U: Unit>(
        unit: U,
        x: &Pixels<TILE>,
        dy: &Pixels<OUTPUTS>,
        channel: usize,
        totals: &mut [Lanes],
    ) {
        let mut taps = [[unit.zero(); LANES]; 2];
        for row in 0..TILE {
            let own = load_row(unit, x, row, channel);
            macro_rules! add_rows {
                ($($down:literal)*) => {$(
                    if $down < KERNEL && let Some(partner) = Self::partner::<true>(row, $down) {
                        let line = load_row(unit, dy, partner, channel);
                        for column in 0..TILE {
                            for across in 0..KERNEL {
                                if let Some(partner) = Self::partner::<true>(column, across) {
                                    let sum = &mut taps.as_flattened_mut()[$down * KERNEL + across];
                                    *sum = unit.multiply_add(own[column], line[partner], *sum);
                                }
                            }
                        }
                    }
                )*};
            }
            add_rows!(0 1 2 3 4);
        }
        unit.store(unit.sums_of_lanes(taps[0]) + unit.load(&totals[0]), &mut totals[0]);
        if KERNEL * KERNEL > LANES {
            unit.store(unit.sums_of_lanes(taps[1]) + unit.load(&totals[1]), &mut totals[1]);
        }
    }

    pub fn forward(self, unit: AnyUnit, x: &Activations, weights: &[f32], shape: Shape) -> Activations {
        let (mut y, filters) = (x.reshaped(shape), weights.as_chunks::<KERNEL>().0);
        let cycles = x.cycles() + y.len() * KERNEL * KERNEL / 2;
        parallel::each(y.strips(TILE), cycles, |(block, top, strip)| {
            let mut margin = Activations::margin(shape.channels);
            in_float32!(unit, {
                let (zeros, waste) = margin.split_at_mut(shape.channels);
                for left in (0..shape.width).step_by(TILE) {
                    let places = offsets::<INPUTS>([STRIDE * top, STRIDE * left], [KERNEL / 2; 2], x.shape);
                    let around = Pixels::new(x.block(block), &places, zeros);
                    let mut tile = PixelsMut::new(strip, &offsets([0, left], [0; 2], shape), waste);
                    for (channel, filter) in filters.chunks_exact(KERNEL).enumerate() {
                        Self::convolve::<_, false, _>(
                            unit,
                            (&around, &mut tile),
                            filter,
                            [shape.height - top, channel],
                        );
                    }
                }
            });
        });
        y
    }

    pub fn backward(
        self,
        unit: AnyUnit,
        x: &Activations,
        dy: &Activations,
        weights: &[f32],
        gradient: &mut [f32],
    ) -> Activations {
        let (mut dx, filters, shape) = (x.reshaped(x.shape), weights.as_chunks::<KERNEL>().0, x.shape);
        let (area, cycles) = (KERNEL * KERNEL, 2 * x.cycles() + dy.len() * KERNEL * KERNEL);
        let length = shape.channels * area.div_ceil(LANES);
        let mut sums = Activations::buffer(x.blocks().len() * shape.height.div_ceil(TILE) * length);
        parallel::each(
            dx.strips(TILE).zip(sums.chunks_mut(length)),
            cycles,
            |((block, top, strip), sums)| {
                let mut margin = Activations::margin(shape.channels);
                in_float32!(unit, {
                    let (zeros, waste) = margin.split_at_mut(shape.channels);
                    sums.fill(Lanes::ZERO);
                    for left in (0..shape.width).step_by(TILE) {
                        let places =
                            offsets::<OUTPUTS>([top / STRIDE, left / STRIDE], [Self::LEAD; 2], dy.shape);
                        let around = Pixels::new(dy.block(block), &places, zeros);
                        let own = Pixels::new(x.block(block), &offsets([top, left], [0; 2], shape), zeros);
                        let mut tile = PixelsMut::new(strip, &offsets([0, left], [0; 2], shape), waste);
                        let of_channels =
                            filters.chunks_exact(KERNEL).zip(sums.chunks_exact_mut(area.div_ceil(LANES)));
                        for (channel, (filter, totals)) in of_channels.enumerate() {
                            Self::convolve::<_, true, _>(
                                unit,
                                (&around, &mut tile),
                                filter,
                                [shape.height - top, channel],
                            );
                            Self::add_products(unit, &own, &around, channel, totals);
                        }
                    }
                });
            },
        );
        add_up(&mut sums, length);
        for (filter, sums) in gradient.chunks_exact_mut(area).zip(sums.chunks_exact(area.div_ceil(LANES))) {
            sums.iter().zip(filter.chunks_mut(LANES)).for_each(|(sums, taps)| sums.write(taps));
        }
        dx
    }
}
