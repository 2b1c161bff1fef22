//! Wide linear layers, and wide convolutions of any window, as a matrix times the patch under each output.
//!
//! A patch is [channels, rows, columns], as the weights are. Under a window of 1x1 it is the input itself.

use std::ops::Range;

use super::Geometry;
use super::matmul::{self, Examples, Operand};
use super::runs::Runs;
use crate::vector::{LANES, Lanes};
use crate::{Activations, Unit, Window, parallel};

/// Patches that are multiplied together. The products take them two at a time.
const AT_ONCE: usize = 4;
/// Columns and values of a patch, that the weights' gradient takes together. They fill half the first-level cache.
const GRADIENT_COLUMNS: usize = 8;
const GRADIENT_VALUES: usize = 2 * LANES;

/// From [outputs, patch] to a [`matmul::Matrix`].
pub(super) fn pack(weights: &[f32], geometry: Geometry) -> Activations {
    let (depth, outputs) = (geometry.depth(), geometry.output.channels);
    let mut packed = Activations::buffer(depth.div_ceil(LANES) * outputs);
    parallel::each(packed.chunks_mut(outputs).enumerate(), weights.len(), |(group, packed)| {
        for (packed, row) in packed.iter_mut().zip(weights.chunks_exact(depth)) {
            match row[group * LANES..].first_chunk() {
                Some(whole) => packed.0 = *whole,
                None => {
                    *packed = Lanes::ZERO;
                    packed.0[..depth % LANES].copy_from_slice(&row[group * LANES..]);
                }
            }
        }
    });
    packed
}

fn weights<U: Unit>(unit: U, packed: &Activations, geometry: Geometry, is_backward: bool) -> Operand<'_> {
    Operand::new(unit, packed, 1, [geometry.depth(), geometry.output.channels], is_backward)
}

/// Calls `visit` for each tap of the patch under output `column`, with where its pixel starts, unless it is padding.
#[inline(always)]
fn for_taps(
    Geometry { input, output, window }: Geometry,
    column: usize,
    mut visit: impl FnMut(usize, Option<usize>),
) {
    let (block, pixel) = (column / output.pixels(), column % output.pixels());
    let corner = [pixel / output.width * window.stride[0], pixel % output.width * window.stride[1]];
    for down in 0..window.kernel[0] {
        let y = (corner[0] + down).wrapping_sub(window.before[0]);
        for across in 0..window.kernel[1] {
            let x = (corner[1] + across).wrapping_sub(window.before[1]);
            let is_inside = y < input.height && x < input.width;
            let start = is_inside.then(|| block * input.len() + (y * input.width + x) * input.channels);
            visit(down * window.kernel[1] + across, start);
        }
    }
}

/// Copies these `values` of the patch under output `column`.
#[inline(always)]
fn gather<U: Unit>(
    unit: U,
    x: &[Lanes],
    geometry: Geometry,
    column: usize,
    values: &Range<usize>,
    patch: &mut [Lanes],
) {
    let area = geometry.window.area();
    let (first_channel, first_tap) = (values.start / area, values.start % area);
    for_taps(
        geometry,
        column,
        #[inline(always)]
        |tap, start| {
            let mut channel = first_channel + usize::from(tap < first_tap);
            let mut to = channel * area + tap - values.start;
            while to < values.len() {
                unit.store(
                    unit.load(start.map_or(&Lanes::ZERO, |start| &x[start + channel])),
                    &mut patch[to],
                );
                channel += 1;
                to += area;
            }
        },
    );
}

pub(super) fn convolve<U: Unit>(
    unit: U,
    packed: &Activations,
    geometry: Geometry,
    x: &Activations,
) -> Activations {
    let (mut y, weights) = (x.reshaped(geometry.output), weights(unit, packed, geometry, false));
    let matrix = weights.matrix(0);
    let (depth, outputs, cycles) = (matrix.inputs, matrix.outputs, y.len() * matrix.inputs / 2);
    let per_piece = parallel::per_piece(depth * outputs / 2).next_multiple_of(2);
    parallel::each(y.chunks_mut(per_piece * outputs).enumerate(), cycles, |(piece, y)| {
        if geometry.window == Window::same(1) {
            return matmul::multiply(
                unit,
                matrix,
                Runs { values: &x[piece * per_piece * depth..], step: depth },
                y,
            );
        }
        let mut patches = Activations::buffer(AT_ONCE * depth);
        for (first, y) in (piece * per_piece..).step_by(AT_ONCE).zip(y.chunks_mut(AT_ONCE * outputs)) {
            unit.run(
                #[inline(always)]
                || {
                    for (column, patch) in (first..first + y.len() / outputs).zip(patches.chunks_mut(depth)) {
                        gather(unit, x, geometry, column, &(0..depth), patch);
                    }
                },
            );
            matmul::multiply(unit, matrix, Runs { values: &patches, step: depth }, y);
        }
    });
    y
}

pub(super) fn input_gradient<U: Unit>(
    unit: U,
    packed: &Activations,
    geometry: Geometry,
    dy: &Activations,
) -> Activations {
    let (mut dx, weights) = (dy.reshaped(geometry.input), weights(unit, packed, geometry, true));
    let matrix = weights.matrix(0);
    let (depth, outputs, cycles) = (matrix.inputs, matrix.outputs, dy.len() * matrix.inputs / 2);
    if geometry.window == Window::same(1) {
        let per_piece = parallel::per_piece(depth * outputs / 2).next_multiple_of(2);
        parallel::each(
            dx.chunks_mut(per_piece * depth).zip(dy.chunks(per_piece * outputs)),
            cycles,
            |(dx, dy)| {
                matmul::multiply_back(unit, matrix, Runs { values: dy, step: outputs }, dx);
            },
        );
        return dx;
    }
    // Patches overlap, so a block is the smallest piece.
    let (area, channels) = (geometry.window.area(), geometry.input.channels);
    parallel::each(dx.blocks_mut().zip(dy.blocks()), cycles, |(dx, dy)| {
        dx.fill(Lanes::ZERO);
        let mut patches = Activations::buffer(AT_ONCE * depth);
        for (first, dy) in (0..).step_by(AT_ONCE).zip(dy.chunks(AT_ONCE * outputs)) {
            let patches = &mut patches[..dy.len() / outputs * depth];
            matmul::multiply_back(unit, matrix, Runs { values: dy, step: outputs }, patches);
            unit.run(
                #[inline(always)]
                || {
                    for (column, patch) in (first..).zip(patches.chunks(depth)) {
                        for_taps(
                            geometry,
                            column,
                            #[inline(always)]
                            |tap, start| {
                                let Some(start) = start else { return };
                                for (channel, sum) in dx[start..][..channels].iter_mut().enumerate() {
                                    unit.store(unit.load(sum) + unit.load(&patch[channel * area + tap]), sum);
                                }
                            },
                        );
                    }
                },
            );
        }
    });
    dx
}

/// Writes the gradient of the weights, as [outputs, patch].
pub(super) fn weight_gradient<U: Unit>(
    unit: U,
    geometry: Geometry,
    x: &Activations,
    dy: &Activations,
    gradient: &mut [f32],
) {
    let (depth, outputs) = (geometry.depth(), geometry.output.channels);
    let (columns, length) = (dy.len() / outputs, depth.div_ceil(LANES) * outputs);
    let per_piece = super::columns_per_sum(columns, length);
    let mut sums = Activations::buffer(columns.div_ceil(per_piece) * length);
    let pieces = sums.chunks_mut(length).enumerate().flat_map(|(piece, sums)| {
        let parts = (0..).step_by(GRADIENT_VALUES).zip(sums.chunks_mut(GRADIENT_VALUES / LANES * outputs));
        parts.map(move |(value, sums)| (piece * per_piece, value..depth.min(value + GRADIENT_VALUES), sums))
    });
    parallel::each(pieces, dy.len() * depth / 2, |(start, values, sums)| {
        let (mut patches, end) =
            (Activations::buffer(GRADIENT_COLUMNS * GRADIENT_VALUES), columns.min(start + per_piece));
        for first in (start..end).step_by(GRADIENT_COLUMNS) {
            unit.run(
                #[inline(always)]
                || {
                    for (column, patch) in (first..end).zip(patches.chunks_mut(GRADIENT_VALUES)) {
                        gather(unit, x, geometry, column, &values, patch);
                        matmul::turn(unit, &mut patch[..values.len().next_multiple_of(LANES)]);
                    }
                },
            );
            let examples = Examples {
                x: Runs { values: &patches, step: GRADIENT_VALUES },
                dy: Runs { values: &dy[first * outputs..], step: outputs },
                columns: GRADIENT_COLUMNS.min(end - first),
                outputs,
                are_first: first == start,
            };
            matmul::add_outer(unit, examples, sums);
        }
    });
    super::add_up(&mut sums, length);
    let cycles = gradient.len();
    parallel::each(gradient.chunks_mut(depth).enumerate(), cycles, |(output, row)| {
        let (whole, rest) = row.as_chunks_mut::<LANES>();
        whole.iter_mut().enumerate().for_each(|(group, values)| *values = sums[group * outputs + output].0);
        if !rest.is_empty() {
            rest.copy_from_slice(&sums[whole.len() * outputs + output].0[..depth % LANES]);
        }
    });
}
