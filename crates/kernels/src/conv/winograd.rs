//! 3x3 convolutions of stride 1, by Winograd's F(4x4, 3x3): 36 products for a tile of 4x4 outputs, in place of 144.
//!
//! Each of the 36 pairs of [`points`] is a plane, with a matrix product of its own.

use std::ops::Range;

use esper_base::Shape;

use super::Geometry;
use super::matmul::{self, Examples, Operand};
use super::runs::Runs;
use super::winograd_transforms::{self, MIRROR, POINTS, TILE, on_both_axes};
use crate::vector::{LANES, Lanes};
use crate::{Activations, Unit, parallel};

pub(super) const PLANES: usize = POINTS * POINTS;
/// The channels that are transformed together, and so the fewest that a layer may have.
pub(super) const TOGETHER: usize = 4;
/// Cycles to transform one channel of a tile.
pub(super) const TRANSFORM_CYCLES: usize = 250;
/// An offset that no buffer reaches, even when two are added.
const OUTSIDE: usize = usize::MAX / 4;

/// From [outputs, inputs, 3, 3] to [groups of inputs, planes, outputs].
pub(super) fn pack<U: Unit>(unit: U, weights: &[f32], geometry: Geometry) -> Activations {
    let (inputs, outputs) = (geometry.input.channels, geometry.output.channels);
    let step = apart(outputs);
    let mut packed = Activations::buffer(inputs.div_ceil(LANES) * PLANES * step);
    let cycles = 4 * weights.len();
    parallel::each(packed.chunks_mut(PLANES * step).enumerate(), cycles, |(group, packed)| {
        unit.run(
            #[inline(always)]
            || {
                for (output, filters) in weights.as_chunks::<9>().0.chunks_exact(inputs).enumerate() {
                    let mut taps = [Lanes::ZERO; 9];
                    for (lane, filter) in filters[group * LANES..].iter().take(LANES).enumerate() {
                        taps.iter_mut().zip(filter).for_each(|(tap, &weight)| tap.0[lane] = weight);
                    }
                    on_both_axes!(unit, [Lanes::ZERO; 3 * POINTS], filter_to_points: 3 => POINTS, 1, |row, column| taps[3 * row + column..]
                        => packed[(POINTS * row + column) * step + output..].first_chunk_mut::<1>());
                }
            },
        );
    });
    packed
}

/// The step between planes of this length. An odd one spreads them over the cache's sets.
fn apart(length: usize) -> usize {
    length | 1
}

/// The tiles that cover maps of this shape, numbered through all the blocks of a batch.
#[derive(Clone, Copy)]
struct Tiles {
    down: usize,
    across: usize,
}

pub(super) fn tiles_in(shape: Shape) -> usize {
    Tiles::of(shape).per_block()
}

impl Tiles {
    fn of(shape: Shape) -> Self {
        Self { down: shape.height.div_ceil(TILE), across: shape.width.div_ceil(TILE) }
    }

    fn per_block(self) -> usize {
        self.down * self.across
    }

    /// In a block of this `shape`, the offsets of the `N` rows and columns that start `before` a tile's own.
    fn offsets<const N: usize>(self, tile: usize, shape: Shape, before: [usize; 2]) -> [[usize; N]; 2] {
        let corner = [tile / self.across % self.down, tile % self.across];
        let steps = [shape.width * shape.channels, shape.channels];
        [0, 1].map(|axis| {
            std::array::from_fn(|index| {
                let at = (TILE * corner[axis] + index).wrapping_sub(before[axis]);
                if at < shape.sides()[axis] { at * steps[axis] } else { OUTSIDE }
            })
        })
    }

    fn block_of(self, tile: usize, maps: &Activations) -> &[Lanes] {
        maps.block(tile / self.per_block())
    }
}

/// How many tiles go through the planes together.
fn tiles_at_once(Geometry { input, output, .. }: Geometry) -> usize {
    const CACHED_BYTES: usize = 384 << 10;
    const STREAMED_BYTES: usize = 8 << 20;
    const LARGE_FILTER_BYTES: usize = 2 << 20;
    let tile_bytes = PLANES * size_of::<Lanes>() * (input.channels + output.channels);
    let filter_bytes = PLANES * size_of::<f32>() * input.channels * output.channels;
    // A few tiles stay in the second-level cache. Many let a large filter be read seldom.
    let bytes = if filter_bytes < LARGE_FILTER_BYTES { CACHED_BYTES } else { STREAMED_BYTES };
    1 << (bytes / tile_bytes).max(2).ilog2()
}

fn chunks(tiles: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    tiles.clone().step_by(size).map(move |first| first..tiles.end.min(first + size))
}

/// The first of each few channels that are transformed together. The last few overlap those before.
#[inline(always)]
fn firsts(channels: usize) -> impl Iterator<Item = usize> {
    (0..channels.div_ceil(TOGETHER)).map(move |few| (few * TOGETHER).min(channels - TOGETHER))
}

/// Scratch for transforming those. An array on the stack would be zeroed each time.
fn room() -> Activations {
    Activations::buffer(PLANES * TOGETHER)
}

/// Those channels at an `offset` of a block, or zeros outside it.
#[inline(always)]
fn pixel(block: &[Lanes], offset: usize) -> &[Lanes] {
    block.get(offset..offset + TOGETHER).unwrap_or(&[Lanes::ZERO; TOGETHER])
}

/// Writes one tile's inputs as [planes, `step`].
#[inline(always)]
fn gather<U: Unit>(
    unit: U,
    x: &Activations,
    tiles: Tiles,
    tile: usize,
    before: [usize; 2],
    planes: &mut [Lanes],
) {
    let (block, [rows, columns]) = (tiles.block_of(tile, x), tiles.offsets::<POINTS>(tile, x.shape, before));
    let (step, mut room) = (planes.len() / PLANES, room());
    for channel in firsts(x.shape.channels) {
        let (block, planes) = (&block[channel..], &mut planes[channel..]);
        on_both_axes!(unit, room, input_to_points: POINTS => POINTS, TOGETHER,
            |row, column| pixel(block, rows[row] + columns[column])
            => planes[(POINTS * row + column) * step..].first_chunk_mut::<TOGETHER>());
    }
}

/// The convolution of `x`, or, if `is_backward`, the gradient of its input when `x` is that of its output.
pub(super) fn convolve<U: Unit>(
    unit: U,
    packed: &Activations,
    geometry: Geometry,
    x: &Activations,
    is_backward: bool,
) -> Activations {
    let Geometry { input, output, window } = geometry;
    let (shape, before) =
        if is_backward { (input, window.before.map(|before| 2 - before)) } else { (output, window.before) };
    let (mut y, tiles, at_once) = (x.reshaped(shape), Tiles::of(shape), tiles_at_once(geometry));
    let (read, written) = (x.shape.channels, shape.channels);
    let weights = Operand::new(unit, packed, PLANES, [input.channels, output.channels], is_backward);
    let tile_cycles = PLANES * read * written / 2 + TRANSFORM_CYCLES * (read + written);
    // A strip is the rows under one row of tiles.
    let rows = y.blocks_mut().flat_map(|block| block.chunks_mut(TILE * shape.width * written));
    let mut strips: Vec<&mut [Lanes]> = rows.collect();
    let cycles = strips.len() * tiles.across * tile_cycles;
    let per_piece = at_once.div_ceil(tiles.across);
    parallel::each(strips.chunks_mut(per_piece).enumerate(), cycles, |(piece, strips)| {
        let first = piece * per_piece * tiles.across;
        let (input_step, output_step) = (apart(read), apart(at_once * written));
        let mut inputs = Activations::buffer(at_once * PLANES * input_step);
        let mut outputs = Activations::buffer(PLANES * output_step);
        for chunk in chunks(first..first + strips.len() * tiles.across, at_once) {
            let (count, transforms) = (chunk.len(), chunk.len() * TRANSFORM_CYCLES);
            let of_tiles = chunk.clone().zip(inputs.chunks_mut(PLANES * input_step));
            parallel::each(of_tiles, transforms * read, |(tile, planes)| {
                unit.run(
                    #[inline(always)]
                    || gather(unit, x, tiles, tile, before, planes),
                );
            });
            let cycles = count * PLANES * read * written / 2;
            parallel::each(outputs.chunks_mut(output_step).enumerate(), cycles, |(plane, y)| {
                let own = if is_backward {
                    POINTS * MIRROR[plane / POINTS] + MIRROR[plane % POINTS]
                } else {
                    plane
                };
                let x = Runs { values: &inputs[plane * input_step..], step: PLANES * input_step };
                let product = if is_backward { matmul::multiply_back } else { matmul::multiply };
                product(unit, weights.matrix(own), x, &mut y[..count * written]);
            });
            let starts = (first..).step_by(tiles.across);
            parallel::each(starts.zip(strips.iter_mut()), transforms * written, |(start, strip)| {
                for tile in start.max(chunk.start)..chunk.end.min(start + tiles.across) {
                    let planes =
                        Runs { values: &outputs[(tile - chunk.start) * written..], step: output_step };
                    unit.run(
                        #[inline(always)]
                        || scatter(unit, planes, tiles.offsets(tile - start, shape, [0; 2]), written, strip),
                    );
                }
            });
        }
    });
    y
}

/// Writes one tile's outputs into its strip.
#[inline(always)]
fn scatter<U: Unit>(
    unit: U,
    planes: Runs,
    [rows, columns]: [[usize; TILE]; 2],
    channels: usize,
    strip: &mut [Lanes],
) {
    let mut room = room();
    for channel in firsts(channels) {
        let (values, strip) = (&planes.values[channel..], &mut strip[channel..]);
        on_both_axes!(unit, room, points_to_output: POINTS => TILE, TOGETHER,
            |row, column| values[(POINTS * row + column) * planes.step..]
            => strip.get_mut(rows[row] + columns[column]..).and_then(<[Lanes]>::first_chunk_mut::<TOGETHER>));
    }
}

/// Writes the gradient of one tile's outputs as [planes, `step`].
#[inline(always)]
fn gather_gradient<U: Unit>(unit: U, dy: &Activations, tiles: Tiles, tile: usize, planes: &mut [Lanes]) {
    let (block, [rows, columns]) = (tiles.block_of(tile, dy), tiles.offsets::<TILE>(tile, dy.shape, [0; 2]));
    let (step, mut room) = (planes.len() / PLANES, room());
    for channel in firsts(dy.shape.channels) {
        let (block, planes) = (&block[channel..], &mut planes[channel..]);
        on_both_axes!(unit, room, output_to_points: TILE => POINTS, TOGETHER,
            |row, column| pixel(block, rows[row] + columns[column])
            => planes[(POINTS * row + column) * step..].first_chunk_mut::<TOGETHER>());
    }
}

/// Writes the gradient of the weights, as [outputs, inputs, 3, 3].
pub(super) fn weight_gradient<U: Unit>(
    unit: U,
    geometry: Geometry,
    x: &Activations,
    dy: &Activations,
    gradient: &mut [f32],
) {
    let (inputs, outputs) = (x.shape.channels, dy.shape.channels);
    let (tiles, at_once, groups) = (Tiles::of(dy.shape), tiles_at_once(geometry), inputs.div_ceil(LANES));
    let (all_tiles, sum_step) = (dy.blocks().len() * tiles.per_block(), apart(groups * outputs));
    let tile_cycles = PLANES * groups * LANES * outputs / 2 + TRANSFORM_CYCLES * (2 * inputs + outputs);
    let per_piece = super::columns_per_sum(all_tiles, PLANES * sum_step).next_multiple_of(at_once);
    let mut sums = Activations::buffer(all_tiles.div_ceil(per_piece) * PLANES * sum_step);
    let pieces = chunks(0..all_tiles, per_piece).zip(sums.chunks_mut(PLANES * sum_step));
    parallel::each(pieces, all_tiles * tile_cycles, |(piece, sums)| {
        let (input_step, output_step) = (apart(groups * LANES), apart(outputs));
        let tile_step = PLANES * (input_step + output_step);
        let mut gathered = Activations::buffer(at_once * tile_step);
        for chunk in chunks(piece.clone(), at_once) {
            let cycles = chunk.len() * TRANSFORM_CYCLES * (2 * inputs + outputs);
            parallel::each(chunk.clone().zip(gathered.chunks_mut(tile_step)), cycles, |(tile, planes)| {
                let (of_x, of_dy) = planes.split_at_mut(PLANES * input_step);
                unit.run(
                    #[inline(always)]
                    || gather(unit, x, tiles, tile, geometry.window.before, of_x),
                );
                unit.run(
                    #[inline(always)]
                    || {
                        for plane in of_x.chunks_mut(input_step) {
                            matmul::turn(unit, plane);
                        }
                        gather_gradient(unit, dy, tiles, tile, of_dy);
                    },
                );
            });
            let cycles = chunk.len() * PLANES * groups * LANES * outputs / 2;
            parallel::each(sums.chunks_mut(sum_step).enumerate(), cycles, |(plane, sums)| {
                let examples = Examples {
                    x: Runs { values: &gathered[plane * input_step..], step: tile_step },
                    dy: Runs {
                        values: &gathered[PLANES * input_step + plane * output_step..],
                        step: tile_step,
                    },
                    columns: chunk.len(),
                    outputs,
                    are_first: chunk.start == piece.start,
                };
                matmul::add_outer(unit, examples, &mut sums[..groups * outputs]);
            });
        }
    });
    super::add_up(unit, &mut sums, PLANES * sum_step);
    let cycles = 4 * gradient.len();
    parallel::each(
        gradient.as_chunks_mut::<9>().0.chunks_mut(inputs).enumerate(),
        cycles,
        |(output, filters)| {
            unit.run(
                #[inline(always)]
                || {
                    for (group, filters) in filters.chunks_mut(LANES).enumerate() {
                        let (sums, mut taps) = (&sums[group * outputs + output..], [Lanes::ZERO; 9]);
                        on_both_axes!(unit, [Lanes::ZERO; 3 * POINTS], points_to_filter: POINTS => 3, 1,
                        |row, column| sums[(POINTS * row + column) * sum_step..]
                        => taps[3 * row + column..].first_chunk_mut::<1>());
                        for (filter, lane) in filters.iter_mut().zip(0..LANES) {
                            filter.iter_mut().zip(&taps).for_each(|(weight, tap)| *weight = tap.0[lane]);
                        }
                    }
                },
            );
        },
    );
}
