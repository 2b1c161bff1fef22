//! The transforms of Winograd's F(4x4, 3x3).
//!
//! Filter and tile are polynomials, multiplied at the points 0, A, -A, B, -B and infinity on each axis. A is 1 / B,
//! which keeps the rounding small, and gives the flipped filter the same values at other points.

use crate::Unit;

pub(super) const TILE: usize = 4;
pub(super) const POINTS: usize = 6;
const A: f32 = 2.0 / 3.0;
const B: f32 = 1.5;
/// Lagrange's weights of the points A and B, times the points.
const WEIGHT_A: f32 = 0.5 / (A * (A * A - B * B));
const WEIGHT_B: f32 = 0.5 / (B * (B * B - A * A));
/// By point, its reciprocal.
pub(super) const MIRROR: [usize; POINTS] = [5, 3, 4, 1, 2, 0];

#[inline(always)]
pub(super) fn filter_to_points<U: Unit>(unit: U, [g0, g1, g2]: [U::Vector; 3]) -> [U::Vector; POINTS] {
    let (at_a, at_b) = (unit.mul_add(g0, B, g2 * A), unit.mul_add(g0, A, g2 * B));
    [g0, at_a + g1, at_a - g1, at_b + g1, at_b - g1, g2]
}

/// The transpose of [`filter_to_points`].
#[inline(always)]
pub(super) fn points_to_filter<U: Unit>(unit: U, u: [U::Vector; POINTS]) -> [U::Vector; 3] {
    let (at_a, at_b) = (u[1] + u[2], u[3] + u[4]);
    [
        unit.mul_add(at_a, B, unit.mul_add(at_b, A, u[0])),
        (u[1] - u[2]) + (u[3] - u[4]),
        unit.mul_add(at_a, A, unit.mul_add(at_b, B, u[5])),
    ]
}

#[inline(always)]
pub(super) fn input_to_points<U: Unit>(unit: U, d: [U::Vector; POINTS]) -> [U::Vector; POINTS] {
    let (even_a, odd_a) = (unit.mul_add(d[2], -B * B, d[4]), unit.mul_add(d[1], -B * B, d[3]));
    let (even_b, odd_b) = (unit.mul_add(d[2], -A * A, d[4]), unit.mul_add(d[1], -A * A, d[3]));
    [
        even_a + unit.mul_add(d[2], -A * A, d[0]),
        unit.mul_add(odd_a, A, even_a),
        unit.mul_add(odd_a, -A, even_a),
        unit.mul_add(odd_b, B, even_b),
        unit.mul_add(odd_b, -B, even_b),
        unit.mul_add(odd_a, -A * A, unit.mul_add(d[3], -B * B, d[5])),
    ]
}

#[inline(always)]
pub(super) fn points_to_output<U: Unit>(unit: U, m: [U::Vector; POINTS]) -> [U::Vector; TILE] {
    let (even_a, odd_a, even_b, odd_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        unit.mul_add(even_a, WEIGHT_A, unit.mul_add(even_b, WEIGHT_B, m[0])),
        unit.mul_add(odd_a, WEIGHT_A * A, odd_b * (WEIGHT_B * B)),
        unit.mul_add(even_a, WEIGHT_A * A * A, even_b * (WEIGHT_B * B * B)),
        unit.mul_add(odd_a, WEIGHT_A * A * A * A, unit.mul_add(odd_b, WEIGHT_B * B * B * B, m[5])),
    ]
}

/// The transpose of [`points_to_output`].
#[inline(always)]
pub(super) fn output_to_points<U: Unit>(unit: U, y: [U::Vector; TILE]) -> [U::Vector; POINTS] {
    let (even_a, odd_a) = (unit.mul_add(y[2], A * A, y[0]) * WEIGHT_A, unit.mul_add(y[3], A * A, y[1]));
    let (even_b, odd_b) = (unit.mul_add(y[2], B * B, y[0]) * WEIGHT_B, unit.mul_add(y[3], B * B, y[1]));
    [
        y[0],
        unit.mul_add(odd_a, WEIGHT_A * A, even_a),
        unit.mul_add(odd_a, -WEIGHT_A * A, even_a),
        unit.mul_add(odd_b, WEIGHT_B * B, even_b),
        unit.mul_add(odd_b, -WEIGHT_B * B, even_b),
        y[3],
    ]
}

/// Applies a `transform` from `from` to `to` values along the rows of some squares, and then down their columns.
///
/// The squares' values at one row and column lie side by side, so one address serves all `count` of them. `source`
/// gives those, and `target` their place, or `None` if they have none. `room` is scratch for the values in between.
macro_rules! on_both_axes {
    ($unit:ident, $room:expr, $transform:ident: $from:expr => $to:expr, $count:expr, |$row:ident, $column:ident| $source:expr => $target:expr) => {
        let halfway = &mut $room[..$to * $count * $from];
        for $row in 0..$from {
            let mut sources = [&[Lanes::ZERO; $count][..]; $from];
            for $column in 0..$from {
                sources[$column] = &$source[..$count];
            }
            for square in 0..$count {
                let mut line = [$unit.zero(); $from];
                for column in 0..$from {
                    line[column] = $unit.load(&sources[column][square]);
                }
                let line = winograd_transforms::$transform($unit, line);
                for column in 0..$to {
                    $unit.store(line[column], &mut halfway[(column * $count + square) * $from + $row]);
                }
            }
        }
        for $column in 0..$to {
            for square in 0..$count {
                let mut line = [$unit.zero(); $from];
                for row in 0..$from {
                    line[row] = $unit.load(&halfway[($column * $count + square) * $from + row]);
                }
                let line = winograd_transforms::$transform($unit, line);
                for $row in 0..$to {
                    if let Some(target) = $target {
                        $unit.store(line[$row], &mut target[square]);
                    }
                }
            }
        }
    };
}
pub(super) use on_both_axes;
