//! Winograd's method for few channels, where moving the planes through the cache costs more than their products.
//!
//! A tile goes through alone, and its products are transformed back straight from the registers, or from the nearest
//! cache where those are few. Filters come in squares of 4 outputs by 4 inputs, which are the lanes of a vector.

use std::hint::black_box;

use esper_base::Shape;

use super::tiles::Tiles;
use super::transforms::{self, MIRROR, POINTS, TILE, transform, unrolled};
use super::{PLANES, TRANSFORM_CYCLES, chunks};
use crate::conv::matmul::MIN_OUTPUTS;
use crate::conv::{Geometry, add_up, columns_per_sum};
use crate::ffi::pixels::{Pixels, PixelsMut};
use crate::vector::{LANES, Lanes};
use crate::{Activations, AnyUnit, Unit, in_float32, parallel};

pub const SIDE: usize = 4;
/// The planes of a channel or of a square, column by column. One more spreads them over the cache's sets.
type Planes = [Lanes; PLANES + 1];
const STEP: usize = PLANES + 1;

/// The planes that the weights' gradient sums over at once. They stay in the second-level cache.
const GATHERED_BYTES: usize = 720 << 10;

/// Whether it is the faster way forward, and to the input's gradient.
pub fn suits(Geometry { input, output, .. }: Geometry) -> bool {
    input.channels * output.channels < 256 || output.channels < MIN_OUTPUTS
}

/// Whether it is the faster way to the weights' gradient. It pads fewer channels than the other, and turns none.
pub fn suits_gradient(geometry: Geometry) -> bool {
    let ([down, across], inputs, outputs) =
        (squares(geometry), geometry.input.channels, geometry.output.channels);
    let by_matrices = inputs.next_multiple_of(LANES) * (outputs.next_multiple_of(MIN_OUTPUTS) + 4);
    suits(geometry) || inputs * outputs < 1_024 && 18 * down * across <= by_matrices
}

/// Each lane of the square at `[down, across]` that has a filter, with that filter's number.
#[inline(always)]
fn filters_of(
    [down, across]: [usize; 2],
    Geometry { input, output, .. }: Geometry,
) -> impl Iterator<Item = (usize, usize)> {
    let cells = (0..LANES).map(move |lane| (lane, down * SIDE + lane / SIDE, across * SIDE + lane % SIDE));
    cells
        .filter(move |&(_, row, column)| row < output.channels && column < input.channels)
        .map(move |(lane, row, column)| (lane, row * input.channels + column))
}

/// The squares along the outputs, and along the inputs.
fn squares(geometry: Geometry) -> [usize; 2] {
    [geometry.output, geometry.input].map(|shape| shape.channels.div_ceil(SIDE))
}

/// From [outputs, inputs, 3, 3] to the planes of each square.
pub fn pack(unit: AnyUnit, weights: &[f32], geometry: Geometry) -> Activations {
    let ([down, across], filters) = (squares(geometry), weights.as_chunks::<9>().0);
    let mut packed = Activations::buffer(down * across * STEP);
    in_float32!(unit, {
        for (square, planes) in packed.as_chunks_mut::<STEP>().0.iter_mut().enumerate() {
            let mut taps = [Lanes::ZERO; LANES];
            for (lane, filter) in filters_of([square / across, square % across], geometry) {
                taps[lane].0[..9].copy_from_slice(&filters[filter]);
            }
            unit.transpose(&mut taps);
            transform!(unit, filter_to_points, |row, column| &taps[3 * row + column] => &mut planes[POINTS * column + row]);
        }
    });
    packed
}

/// Writes the planes of each channel under a `tile`, which starts `before` its outputs.
fn gather(
    unit: AnyUnit,
    x: &Activations,
    (tiles, tile): (Tiles, usize),
    before: [usize; 2],
    zeros: &[Lanes],
    planes: &mut [Planes],
) {
    in_float32!(unit, {
        let pixels: Pixels<POINTS> = tiles.pixels(x, tile, before, zeros);
        for (channel, planes) in (0..x.shape.channels).zip(planes) {
            transform!(unit, input_to_points, |row, column| pixels.get(row, column, channel) => &mut planes[POINTS * column + row]);
        }
    });
}

/// The convolution of `x`, or, if `BACKWARD`, the gradient of its input when `x` is that of its output.
pub fn convolve<const BACKWARD: bool>(
    unit: AnyUnit,
    packed: &Activations,
    geometry: Geometry,
    x: &Activations,
) -> Activations {
    let (shape, before) = super::result_of(geometry, BACKWARD);
    let (mut y, tiles, read, written) =
        (x.reshaped(shape), Tiles::of(shape), x.shape.channels, shape.channels);
    let strip_cycles = tiles.across * (PLANES * read * written / 2 + TRANSFORM_CYCLES * (read + written));
    let mut strips: Vec<_> = y.strips(TILE).map(|(.., strip)| strip).collect();
    let (per_piece, cycles) = (parallel::per_piece(strip_cycles), strips.len() * strip_cycles);
    parallel::each(strips.chunks_mut(per_piece).enumerate(), cycles, |(piece, strips)| {
        let mut room = Activations::buffer((read + SIDE) * STEP + read + written);
        let (planes, rest) = room.split_at_mut(read * STEP);
        let Some((between, rest)) = rest.split_first_chunk_mut() else { return };
        let ((zeros, waste), planes) = (rest.split_at_mut(read), planes.as_chunks_mut().0);
        zeros.fill(Lanes::ZERO);
        for (number, strip) in (piece * per_piece..).zip(strips) {
            for tile in 0..tiles.across {
                gather(unit, x, (tiles, number * tiles.across + tile), before, zeros, planes);
                in_float32!(unit, {
                    let pixels = PixelsMut::new(strip, &tiles.offsets(tile, shape, [0; 2]), waste);
                    multiply::<_, BACKWARD>(unit, packed.as_chunks().0, planes, between, pixels, shape);
                });
            }
        }
    });
    y
}

/// From the `planes` of a tile's inputs to its output `pixels`.
#[inline(always)]
fn multiply<U: Unit, const BACKWARD: bool>(
    unit: U,
    squares: &[Planes],
    planes: &[Planes],
    between: &mut [Lanes; SIDE * STEP],
    mut pixels: PixelsMut<TILE>,
    Shape { channels, .. }: Shape,
) {
    let groups = channels.div_ceil(SIDE);
    for group in 0..groups {
        let (squares, step) = if BACKWARD {
            (&squares[group..], groups)
        } else {
            (&squares[group * planes.len().div_ceil(SIDE)..], 1)
        };
        let channels = group * SIDE..channels;
        if const { !U::IS_ROOMY } {
            let products = between.as_chunks_mut().0;
            store_products::<U, BACKWARD>(unit, (squares, step), planes, products);
            for (channel, products) in channels.zip(products) {
                transform!(unit, points_to_output, |column, row| &products[POINTS * column + row] => pixels.get(row, column, channel));
            }
            continue;
        }
        for column in 0..POINTS {
            let sums = column_of_products::<U, BACKWARD>(unit, (squares, step), planes, column);
            unrolled!(output in SIDE => {
                let line = transforms::points_to_output(unit, sums[output]);
                for row in 0..TILE {
                    unit.store(line[row], &mut between[(output * TILE + row) * POINTS + column]);
                }
            });
        }
        for (channel, rows) in channels.zip(between.as_chunks::<{ TILE * POINTS }>().0) {
            unrolled!(row in TILE => {
                let mut line = [unit.zero(); POINTS];
                for column in 0..POINTS {
                    line[column] = unit.load(&rows[row * POINTS + column]);
                }
                let line = transforms::points_to_output(unit, line);
                for column in 0..TILE {
                    unit.store(line[column], pixels.get(row, column, channel));
                }
            });
        }
    }
}

/// Where a square keeps the filter from the `input` that is read to the `output` that is written.
#[inline(always)]
fn lane<const BACKWARD: bool>(input: usize, output: usize) -> usize {
    if BACKWARD { input * SIDE + output } else { output * SIDE + input }
}

/// The filter's point that meets the input's `own`.
#[inline(always)]
fn point<const BACKWARD: bool>(own: usize) -> usize {
    if BACKWARD { MIRROR[own] } else { own }
}

/// For each output, the sums over the channels in the planes of one `column`. Their `squares` lie a `step` apart.
#[inline(always)]
fn column_of_products<U: Unit, const BACKWARD: bool>(
    unit: U,
    (squares, step): (&[Planes], usize),
    planes: &[Planes],
    column: usize,
) -> [[U::Vector; POINTS]; SIDE] {
    let mut sums = [[unit.zero(); POINTS]; SIDE];
    for (channel, planes) in planes.iter().enumerate() {
        let weights = &squares[channel / SIDE * step].as_chunks::<POINTS>().0[point::<BACKWARD>(column)];
        let values = &planes.as_chunks::<POINTS>().0[column];
        unrolled!(row in POINTS => {
            let (value, weights) = (unit.load(&values[row]), &weights[point::<BACKWARD>(row)].0);
            for output in 0..SIDE {
                let weight = weights[lane::<BACKWARD>(channel % SIDE, output)];
                sums[output][row] = unit.mul_add(value, weight, sums[output][row]);
            }
        });
    }
    sums
}

/// The same sums for every column, a plane at a time.
#[inline(always)]
fn store_products<U: Unit, const BACKWARD: bool>(
    unit: U,
    (squares, step): (&[Planes], usize),
    planes: &[Planes],
    products: &mut [Planes],
) {
    let ((whole, rest), products) = (planes.as_chunks::<SIDE>(), &mut products[..SIDE]);
    for plane in 0..PLANES {
        let filter_plane = POINTS * point::<BACKWARD>(plane / POINTS) + point::<BACKWARD>(plane % POINTS);
        let mut sums = [unit.zero(); SIDE];
        macro_rules! add {
            ($square:expr, $inputs:expr) => {
                let weights = &squares[$square * step][filter_plane].0;
                unrolled!(input in $inputs.len().min(SIDE) => {
                    let value = unit.load(&$inputs[input % SIDE][plane]);
                    for output in 0..SIDE {
                        let weight = weights[lane::<BACKWARD>(input % SIDE, output)];
                        sums[output] = unit.mul_add(value, weight, sums[output]);
                    }
                });
            };
        }
        for (square, inputs) in whole.iter().enumerate() {
            add!(square, inputs);
        }
        if !rest.is_empty() {
            add!(whole.len(), rest);
        }
        for output in 0..SIDE {
            unit.store(sums[output], &mut products[output][plane]);
        }
    }
}

/// Writes the gradient of the weights, as [outputs, inputs, 3, 3].
pub fn weight_gradient(
    unit: AnyUnit,
    geometry: Geometry,
    x: &Activations,
    dy: &Activations,
    gradient: &mut [f32],
) {
    let (inputs, outputs, tiles) = (x.shape.channels, dy.shape.channels, Tiles::of(dy.shape));
    let ([down, across], all_tiles) = (squares(geometry), dy.blocks().len() * tiles.per_block());
    // A square's spare channels are multiplied too, whatever they hold, and their sums are dropped.
    let (read, length) = (across * SIDE, down * across * STEP);
    let per_tile = read + down * SIDE;
    let at_once = (1 << (GATHERED_BYTES / (per_tile * size_of::<Planes>())).max(1).ilog2()).min(all_tiles);
    let per_piece = columns_per_sum(all_tiles, length).next_multiple_of(at_once);
    let mut sums = Activations::buffer(all_tiles.div_ceil(per_piece) * length);
    let cycles = all_tiles * (PLANES * inputs * outputs / 2 + TRANSFORM_CYCLES * (inputs + outputs));
    parallel::each(chunks(0..all_tiles, per_piece).zip(sums.chunks_mut(length)), cycles, |(piece, sums)| {
        let mut room = Activations::buffer(at_once * per_tile * STEP + inputs.max(outputs));
        let (zeros, gathered) = room.split_at_mut(inputs.max(outputs));
        zeros.fill(Lanes::ZERO);
        sums.fill(Lanes::ZERO);
        for chunk in chunks(piece, at_once) {
            let gathered = &mut gathered.as_chunks_mut::<STEP>().0[..chunk.len() * per_tile];
            for (tile, planes) in chunk.zip(gathered.chunks_exact_mut(per_tile)) {
                gather(unit, x, (tiles, tile), geometry.window.before, zeros, planes);
                in_float32!(unit, {
                    let pixels: Pixels<TILE> = tiles.pixels(dy, tile, [0; 2], zeros);
                    for (channel, planes) in (0..outputs).zip(&mut planes[read..]) {
                        transform!(unit, output_to_points, |row, column| pixels.get(row, column, channel) => &mut planes[POINTS * column + row]);
                    }
                });
            }
            let (gathered, sums) = (&*gathered, sums.as_chunks_mut().0);
            match inputs {
                ..SIDE => in_float32!(unit, add_outer::<_, 3>(unit, gathered, [down, across], sums)),
                _ => in_float32!(unit, add_outer::<_, SIDE>(unit, gathered, [down, across], sums)),
            }
        }
    });
    add_up(&mut sums, length);
    in_float32!(unit, {
        for (square, planes) in sums[..length].as_chunks::<STEP>().0.iter().enumerate() {
            let mut taps = [Lanes::ZERO; LANES];
            transform!(unit, points_to_filter, |row, column| &planes[POINTS * column + row] => &mut taps[3 * row + column]);
            unit.transpose(&mut taps);
            for (lane, filter) in filters_of([square / across, square % across], geometry) {
                gradient[9 * filter..][..9].copy_from_slice(&taps[lane].0[..9]);
            }
        }
    });
}

/// Adds `dy x'` of some `tiles` to the `squares`. Each has the planes of `x` and then those of `dy`, in whole squares.
#[inline(always)]
fn add_outer<U: Unit, const INPUTS: usize>(
    unit: U,
    tiles: &[Planes],
    [down, across]: [usize; 2],
    squares: &mut [Planes],
) {
    let (tiles, mut finished) = (tiles.as_chunks::<SIDE>().0, [Lanes::ZERO; LANES]);
    for plane in 0..PLANES {
        for (top, squares) in (across..).zip(squares.chunks_exact_mut(across)) {
            for (left, square) in squares.iter_mut().enumerate() {
                let mut sums = [unit.zero(); LANES];
                macro_rules! add {
                    ($rows:expr) => {{
                        let mut start = 0;
                        while let Some(dy) = tiles.get(start + top) {
                            let x = &tiles[start + left];
                            for row in $rows {
                                for input in 0..INPUTS {
                                    let sum = &mut sums[row * SIDE + input];
                                    *sum = unit.multiply_add(
                                        unit.load(&x[input][plane]),
                                        unit.load(&dy[row][plane]),
                                        *sum,
                                    );
                                }
                            }
                            start += across + down;
                        }
                    }};
                }
                if const { U::IS_ROOMY } {
                    add!(0..SIDE);
                } else {
                    // Unless a finished row leaves the registers, the compiler spills the next one's sums in its loop.
                    unrolled!(row in SIDE => {
                        add!([row]);
                        for lane in (0..INPUTS).map(|input| row % SIDE * SIDE + input) {
                            unit.store(sums[lane], &mut finished[lane]);
                        }
                    });
                    for (sum, finished) in sums.iter_mut().zip(black_box(&finished)) {
                        *sum = unit.load(finished);
                    }
                }
                unit.store(unit.sums_of_lanes(sums) + unit.load(&square[plane]), &mut square[plane]);
            }
        }
    }
}
