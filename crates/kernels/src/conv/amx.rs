//! Convolutions in bfloat16 on a matrix unit. A square is sixteen vectors, and each tap has its own product.
//!
//! The unit reads a pixel's channels where they lie, so no patch is copied.

use esper_base::Shape;

use super::runs::Runs;
use super::{Geometry, bfloat16};
use crate::vector::{LANES, Lanes};
use crate::{Activations, Amx, Square, Unit, parallel};

/// The values that one product sums over.
const DEPTH: usize = 2 * LANES;
/// About the cycles of one product, with its loads.
const PRODUCT_CYCLES: usize = 32;
/// The columns that are added to a gradient's sums before those go back to memory.
const GRADIENT_COLUMNS: usize = 32;

/// With fewer channels the squares would be mostly zeros, and float32 is faster.
pub(super) fn suits(Geometry { input, output, .. }: Geometry) -> bool {
    input.channels.min(output.channels) >= LANES / 2 && input.channels * output.channels >= LANES * LANES / 2
}

/// Makes `count` runs of this many `squares`, with `fill`, which gets a run's number and a square's.
#[inline(always)]
fn runs_of_squares(
    amx: Amx,
    count: usize,
    squares: usize,
    fill: impl Fn(usize, usize, &mut Square) + Sync,
) -> Activations {
    let mut values = Activations::buffer(count * squares * LANES);
    let (cycles, per_piece) = (8 * values.len(), parallel::per_piece(8 * squares * LANES));
    parallel::each(
        values.as_chunks_mut().0.chunks_mut(per_piece * squares).enumerate(),
        cycles,
        |(piece, runs)| {
            amx.vectors().run(
                #[inline(always)]
                || {
                    for (run, of_run) in (piece * per_piece..).zip(runs.chunks_mut(squares)) {
                        for (index, square) in of_run.iter_mut().enumerate() {
                            fill(run, index, square);
                        }
                    }
                },
            );
        },
    );
    values
}

/// From [outputs, inputs, taps] to [sixteens of inputs, taps, outputs], with inputs for lanes. Outputs fill whole squares.
pub(super) fn pack(amx: Amx, weights: &[f32], Geometry { input, output, window }: Geometry) -> Activations {
    let (area, depth, squares) =
        (window.area(), input.channels * window.area(), output.channels.div_ceil(LANES));
    runs_of_squares(
        amx,
        input.channels.div_ceil(LANES) * area,
        squares,
        #[inline(always)]
        |run, index, square| {
            for (output, row) in (index * LANES..).zip(square) {
                let filters = weights.get(output * depth..(output + 1) * depth);
                let values =
                    filters.map_or(&[][..], |filters| &filters[run / area * LANES * area + run % area..]);
                match values.first_chunk() {
                    Some(whole) if area == 1 => row.0 = *whole,
                    _ => row.0 = std::array::from_fn(|lane| values.get(lane * area).copied().unwrap_or(0.0)),
                }
            }
        },
    )
}

/// The weights in pairs, as [sixteens of written channels, taps, thirty-twos of read ones].
fn filter(
    amx: Amx,
    packed: &[Lanes],
    Geometry { input, output, window }: Geometry,
    is_backward: bool,
) -> Activations {
    let (unit, area, outputs) = (amx.vectors(), window.area(), output.channels.next_multiple_of(LANES));
    let (read, written) = if is_backward { (output, input) } else { (input, output) };
    runs_of_squares(
        amx,
        written.channels.div_ceil(LANES) * area,
        read.channels.div_ceil(DEPTH),
        #[inline(always)]
        |run, index, square| {
            let (sixteen, tap) = (run / area, run % area);
            let of = |inputs: usize| packed.get((inputs * area + tap) * outputs..).unwrap_or_default();
            let at = |values: &[Lanes], at: usize| *values.get(at).unwrap_or(&Lanes::ZERO);
            if is_backward {
                let values = &of(sixteen)[index * DEPTH..outputs];
                for row in 0..LANES {
                    let pair =
                        unit.pair(unit.load(&at(values, 2 * row)), unit.load(&at(values, 2 * row + 1)));
                    unit.store(pair, &mut square[row]);
                }
                return unit.transpose(square);
            }
            let (first, second) = (of(2 * index), of(2 * index + 1));
            for (output, row) in (sixteen * LANES..).zip(square) {
                unit.store(
                    unit.pair_lanes(unit.load(&at(first, output)), unit.load(&at(second, output))),
                    row,
                );
            }
        },
    )
}

/// For each tap, the column that it reads when it writes `column`, unless that is padding or falls between strides.
fn sources(
    Geometry { input, output, window }: Geometry,
    is_backward: bool,
    column: usize,
    of_taps: &mut [Option<usize>],
) {
    let (read, written) = if is_backward { (output, input) } else { (input, output) };
    let (block, pixel) = (column / written.pixels(), column % written.pixels());
    let along = |axis: usize, at: usize, tap: usize| {
        let (stride, before) = (window.stride[axis], window.before[axis]);
        let source = match (is_backward, stride) {
            (false, _) => (at * stride + tap).checked_sub(before)?,
            (true, 1) => (at + before).checked_sub(tap)?,
            (true, _) => (at + before).checked_sub(tap).filter(|at| at % stride == 0)? / stride,
        };
        (source < read.sides()[axis]).then_some(source)
    };
    let (y, x) = (pixel / written.width, pixel % written.width);
    for (down, row) in of_taps.chunks_exact_mut(window.kernel[1]).enumerate() {
        let start = along(0, y, down).map(|y| block * read.pixels() + y * read.width);
        for (across, source) in row.iter_mut().enumerate() {
            *source = start.zip(along(1, x, across)).map(|(start, x)| start + x);
        }
    }
}

/// The convolution of `x`, or, if `is_backward`, the gradient of its input when `x` is that of its output.
pub(super) fn convolve(
    amx: Amx,
    packed: &[Lanes],
    geometry: Geometry,
    x: &Activations,
    is_backward: bool,
) -> Activations {
    let mut y = x.reshaped(if is_backward { geometry.input } else { geometry.output });
    let (read, written, area) = (x.shape.channels, y.shape.channels, geometry.window.area());
    let (depth, columns) = (read.div_ceil(DEPTH), y.len() / written);
    let filter = filter(amx, packed, geometry, is_backward);
    let paired =
        bfloat16::within(amx.vectors(), Runs { values: x, step: read }, x.len() / read, read, depth * LANES);
    let (filter, paired) = (filter.as_chunks().0, paired.as_chunks().0);
    let per_piece = parallel::per_piece(filter.len() * PRODUCT_CYCLES).next_multiple_of(2);
    let cycles = columns * filter.len() * PRODUCT_CYCLES;
    parallel::each(y.chunks_mut(per_piece * written).enumerate(), cycles, |(piece, y)| {
        let (mut sums, mut of_taps) = (amx.sums(), vec![None; 2 * area]);
        for (first, y) in (piece * per_piece..).step_by(2).zip(y.chunks_mut(2 * written)) {
            for (column, of_taps) in (first..).zip(of_taps.chunks_mut(area)) {
                sources(geometry, is_backward, column.min(columns - 1), of_taps);
            }
            for (top, filter) in (0..).step_by(2 * LANES).zip(filter.chunks(2 * area * depth)) {
                sums.clear();
                for tap in (0..area).filter(|&tap| of_taps[tap].or(of_taps[area + tap]).is_some()) {
                    for index in 0..depth {
                        let weights = |half: usize| filter.get((half * area + tap) * depth + index);
                        let pixel =
                            |side: usize| of_taps[side * area + tap].map(|at| &paired[at * depth + index]);
                        sums.add_products([weights(0), weights(1)], [pixel(0), pixel(1)]);
                    }
                }
                for (side, y) in y.chunks_mut(written).enumerate() {
                    for (half, rows) in y[top..].chunks_mut(LANES).take(2).enumerate() {
                        sums.write(2 * half + side, rows);
                    }
                }
            }
        }
    });
    y
}

/// Pairs each block's examples with the next block's, as [twos of blocks, pixels, sixteens of channels].
/// If `is_turned`, a square's lanes are channels.
fn paired_blocks(amx: Amx, values: &Activations, is_turned: bool) -> Activations {
    let (unit, shape @ Shape { channels, .. }) = (amx.vectors(), values.shape);
    runs_of_squares(
        amx,
        values.blocks().len().div_ceil(2) * shape.pixels(),
        channels.div_ceil(LANES),
        #[inline(always)]
        |column, index, square| {
            let start = (column + column / shape.pixels() * shape.pixels()) * channels;
            let [first, second] = [start, start + shape.len()]
                .map(|start| values.get(start + index * LANES..start + channels).unwrap_or_default());
            for row in 0..LANES {
                let [first, second] = [first, second].map(|values| values.get(row).unwrap_or(&Lanes::ZERO));
                unit.store(unit.pair(unit.load(first), unit.load(second)), &mut square[row]);
            }
            if is_turned {
                unit.transpose(square);
            }
        },
    )
}

/// Writes the gradient of the weights, as [outputs, inputs, taps].
pub(super) fn weight_gradient(
    amx: Amx,
    geometry: Geometry,
    x: &Activations,
    dy: &Activations,
    gradient: &mut [f32],
) {
    let (area, [inputs, outputs]) =
        (geometry.window.area(), [x, dy].map(|of| of.shape.channels.div_ceil(LANES)));
    let (x, dy) = (paired_blocks(amx, x, true), paired_blocks(amx, dy, false));
    let (x, dy): (&[Square], &[Square]) = (x.as_chunks().0, dy.as_chunks().0);
    // The sums are laid out as the packed weights are.
    let (columns, per_sixteen) = (dy.len() / outputs, area * outputs);
    let length = inputs * per_sixteen * LANES;
    let per_piece = super::columns_per_sum(columns, length).next_multiple_of(GRADIENT_COLUMNS);
    let mut totals = Activations::buffer(columns.div_ceil(per_piece) * length);
    let pieces = totals.chunks_mut(length).enumerate().flat_map(|(piece, totals)| {
        let parts = (0..).step_by(2).zip(totals.as_chunks_mut().0.chunks_mut(2 * per_sixteen));
        parts.map(move |(input, totals)| (piece * per_piece, input, totals))
    });
    parallel::each(pieces, columns * inputs * per_sixteen * PRODUCT_CYCLES, |(start, input, totals)| {
        let (mut sums, mut of_taps) = (amx.sums(), vec![None; GRADIENT_COLUMNS * area]);
        for first in (start..columns.min(start + per_piece)).step_by(GRADIENT_COLUMNS) {
            let chunk = first..columns.min(first + GRADIENT_COLUMNS);
            for (column, of_taps) in chunk.clone().zip(of_taps.chunks_mut(area)) {
                sources(geometry, false, column, of_taps);
            }
            for output in (0..outputs).step_by(2) {
                for tap in 0..area {
                    let places =
                        (0..4).filter(|index| output + index / 2 < outputs && input + index % 2 < inputs);
                    let places = places
                        .map(|index| (index, index % 2 * per_sixteen + tap * outputs + output + index / 2));
                    if first == start {
                        sums.clear();
                    } else {
                        places.clone().for_each(|(index, at)| sums.set(index, &totals[at]));
                    }
                    for column in chunk.clone() {
                        let Some(source) = of_taps[(column - first) * area + tap] else { continue };
                        let dy = &dy[column * outputs + output..(column + 1) * outputs];
                        let x = &x[source * inputs + input..(source + 1) * inputs];
                        sums.add_products([dy.first(), dy.get(1)], [x.first(), x.get(1)]);
                    }
                    places.for_each(|(index, at)| sums.write(index, &mut totals[at]));
                }
            }
        }
    });
    super::add_up(&mut totals, length);
    let cycles = 2 * gradient.len();
    parallel::each(gradient.chunks_mut(geometry.depth()).enumerate(), cycles, |(output, filters)| {
        for (sixteen, filters) in filters.chunks_mut(LANES * area).enumerate() {
            for tap in 0..area {
                let values = &totals[(sixteen * area + tap) * outputs * LANES + output].0;
                match filters.first_chunk_mut() {
                    Some(whole) if area == 1 => *whole = *values,
                    _ => {
                        filters[tap..].iter_mut().step_by(area).zip(values).for_each(|(to, from)| *to = *from)
                    }
                }
            }
        }
    });
}
