//! The gradient of the weights. In each plane it is the sum, over tiles and examples, of `dy x'`.

use std::ops::Range;

use super::tiles::{Steps, Tiles};
use super::transforms::{self, POINTS, transform};
use super::{PLANES, TRANSFORM_CYCLES, apart, chunks, tiles_at_once};
use crate::conv::matmul::{self, Examples};
use crate::conv::runs::Runs;
use crate::conv::{Geometry, add_up, columns_per_sum};
use crate::vector::{LANES, Lanes};
use crate::{Activations, Unit, parallel};

/// Writes it as [outputs, inputs, 3, 3].
pub fn weight_gradient<U: Unit>(
    unit: U,
    geometry: Geometry,
    x: &Activations,
    dy: &Activations,
    gradient: &mut [f32],
) {
    let (inputs, outputs) = (x.shape.channels, dy.shape.channels);
    let (tiles, at_once) = (Tiles::of(dy.shape), tiles_at_once(geometry));
    // Of a plane's sums, and of a tile's inputs in it.
    let (length, read) = (inputs.div_ceil(LANES) * outputs, inputs.next_multiple_of(LANES));
    let (all_tiles, sum_step) = (dy.blocks().len() * tiles.per_block(), apart(length));
    let product_cycles = PLANES * length * LANES / 2;
    let per_piece = columns_per_sum(all_tiles, PLANES * sum_step).next_multiple_of(at_once);
    let [of_x, of_dy] =
        [read, outputs].map(|channels| Steps { tile: PLANES * apart(channels), plane: apart(channels) });
    let mut sums = Activations::buffer(all_tiles.div_ceil(per_piece) * PLANES * sum_step);
    let pieces = chunks(0..all_tiles, per_piece).zip(sums.chunks_mut(PLANES * sum_step));
    let cycles = all_tiles * (product_cycles + TRANSFORM_CYCLES * (inputs + outputs));
    parallel::each(pieces, cycles, |(piece, sums): (Range<usize>, _)| {
        let mut gathered = Activations::buffer(at_once * (of_x.tile + of_dy.tile));
        let (from_x, from_dy) = gathered.split_at_mut(at_once * of_x.tile);
        for chunk in chunks(piece.clone(), at_once) {
            tiles.gather(unit, x, chunk.clone(), geometry.window.before, of_x, from_x);

            let cycles = chunk.len() * TRANSFORM_CYCLES * inputs;
            parallel::each(from_x.chunks_mut(of_x.tile).take(chunk.len()), cycles, |planes| {
                unit.run(
                    #[inline(always)]
                    || {
                        for plane in planes.chunks_mut(of_x.plane) {
                            matmul::turn(unit, plane);
                        }
                    },
                );
            });
            tiles.gather_gradient(unit, dy, chunk.clone(), of_dy, from_dy);
            parallel::each(
                sums.chunks_mut(sum_step).enumerate(),
                chunk.len() * product_cycles,
                |(plane, sums)| {
                    let examples = Examples {
                        x: Runs { values: &from_x[plane * of_x.plane..], step: of_x.tile },
                        dy: Runs { values: &from_dy[plane * of_dy.plane..], step: of_dy.tile },
                        columns: chunk.len(),
                        outputs,
                        are_first: chunk.start == piece.start,
                    };
                    matmul::add_outer(unit, examples, &mut sums[..length]);
                },
            );
        }
    });
    add_up(&mut sums, PLANES * sum_step);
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
                    transform!(unit, points_to_filter, |row, column| &sums[(POINTS * row + column) * sum_step] => &mut taps[3 * row + column]);
                    for (filter, lane) in filters.iter_mut().zip(0..LANES) {
                        filter.iter_mut().zip(&taps).for_each(|(weight, tap)| *weight = tap.0[lane]);
                    }
                }
            },
        );
        },
    );
}
