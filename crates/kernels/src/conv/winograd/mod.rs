//! 3x3 convolutions of stride 1, by Winograd's F(4x4, 3x3): 36 products for a tile of 4x4 outputs, in place of 144.
//!
//! Each of the 36 pairs of points is a plane, with a matrix product of its own.

mod gradient;
pub(super) mod narrow;
mod tiles;
mod transforms;

use std::ops::Range;

use esper_base::Shape;

pub(super) use self::gradient::weight_gradient;
use self::tiles::{Steps, Tiles};
use self::transforms::{MIRROR, POINTS, TILE, transform};
use super::Geometry;
use super::matmul::{self, Operand};
use super::runs::Runs;
use crate::vector::{LANES, Lanes};
use crate::{Activations, Unit, parallel};

pub(super) const PLANES: usize = POINTS * POINTS;
/// Cycles to transform one channel of a tile.
pub(super) const TRANSFORM_CYCLES: usize = 110;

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
                    transform!(unit, filter_to_points, |row, column| &taps[3 * row + column]
                        => &mut packed[(POINTS * row + column) * step + output]);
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

pub(super) fn tiles_in(shape: Shape) -> usize {
    Tiles::of(shape).per_block()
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

/// The shape that a pass writes, and the padding before what it reads.
fn result_of(Geometry { input, output, window }: Geometry, is_backward: bool) -> (Shape, [usize; 2]) {
    if is_backward { (input, window.before.map(|before| 2 - before)) } else { (output, window.before) }
}

/// The convolution of `x`, or, if `is_backward`, the gradient of its input when `x` is that of its output.
pub(super) fn convolve<U: Unit>(
    unit: U,
    packed: &Activations,
    geometry: Geometry,
    x: &Activations,
    is_backward: bool,
) -> Activations {
    let (Geometry { input, output, .. }, (shape, before)) = (geometry, result_of(geometry, is_backward));
    let (mut y, tiles, at_once) = (x.reshaped(shape), Tiles::of(shape), tiles_at_once(geometry));
    let (read, written) = (x.shape.channels, shape.channels);
    let weights = Operand::new(unit, packed, PLANES, [input.channels, output.channels], is_backward);
    let tile_cycles = PLANES * read * written / 2 + TRANSFORM_CYCLES * (read + written);
    let mut strips: Vec<_> = y.strips(TILE).map(|(.., strip)| strip).collect();
    let cycles = strips.len() * tiles.across * tile_cycles;
    let per_piece = at_once.div_ceil(tiles.across);
    let of_inputs = Steps { tile: PLANES * apart(read), plane: apart(read) };
    let of_outputs = Steps { tile: written, plane: apart(at_once * written) };
    parallel::each(strips.chunks_mut(per_piece).enumerate(), cycles, |(piece, strips)| {
        let first = piece * per_piece * tiles.across;
        let mut inputs = Activations::buffer(at_once * of_inputs.tile);
        let mut outputs = Activations::buffer(PLANES * of_outputs.plane);
        for chunk in chunks(first..first + strips.len() * tiles.across, at_once) {
            let count = chunk.len();
            tiles.gather(unit, x, chunk.clone(), before, of_inputs, &mut inputs);
            let cycles = count * PLANES * read * written / 2;
            parallel::each(outputs.chunks_mut(of_outputs.plane).enumerate(), cycles, |(plane, y)| {
                let x = Runs { values: &inputs[plane * of_inputs.plane..], step: of_inputs.tile };
                if is_backward {
                    let own = POINTS * MIRROR[plane / POINTS] + MIRROR[plane % POINTS];
                    matmul::multiply_back(unit, weights.matrix(own), x, &mut y[..count * written]);
                } else {
                    matmul::multiply(unit, weights.matrix(plane), x, &mut y[..count * written]);
                }
            });
            let starts = (first..).step_by(tiles.across);
            parallel::each(
                starts.zip(strips.iter_mut()),
                count * TRANSFORM_CYCLES * written,
                |(start, strip)| {
                    let own = start.max(chunk.start)..chunk.end.min(start + tiles.across);
                    if !own.is_empty() {
                        let planes = &outputs[(own.start - chunk.start) * written..];
                        tiles.scatter(
                            unit,
                            planes,
                            of_outputs,
                            own.start - start..own.end - start,
                            shape,
                            strip,
                        );
                    }
                },
            );
        }
    });
    y
}
