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

/// Repeats `body` for each index below `count`, which is at most 6. The compiler would leave these loops rolled.
macro_rules! unrolled {
    ($index:ident in $count:expr => $body:block) => {
        unrolled!($index in $count => $body, 0 1 2 3 4 5)
    };
    ($index:ident in $count:expr => $body:block, $($number:literal)*) => {$(
        if $number < $count {
            let $index: usize = $number;
            $body
        }
    )*};
}

pub(super) use unrolled;

/// Applies a `transform` along the rows of a square, and then down its columns. All three functions must be
/// `#[inline(always)]`, so that the values in between stay in registers.
#[inline(always)]
pub(super) fn on_both_axes<U: Unit, const FROM: usize, const TO: usize>(
    unit: U,
    transform: impl Fn(U, [U::Vector; FROM]) -> [U::Vector; TO],
    load: impl Fn(usize, usize) -> U::Vector,
    mut store: impl FnMut(usize, usize, U::Vector),
) {
    let (mut halfway, mut line) = ([[unit.zero(); TO]; FROM], [unit.zero(); FROM]);
    unrolled!(row in FROM => {
        for column in 0..FROM {
            line[column] = load(row, column);
        }
        halfway[row] = transform(unit, line);
    });
    unrolled!(column in TO => {
        for row in 0..FROM {
            line[row] = halfway[row][column];
        }
        let line = transform(unit, line);
        for row in 0..TO {
            store(row, column, line[row]);
        }
    });
}

/// [`on_both_axes`] by the `transform` of that name, from what `source` borrows to what `target` does.
macro_rules! transform {
    ($unit:ident, $transform:ident, |$row:ident, $column:ident| $source:expr => $target:expr) => {
        transforms::on_both_axes(
            $unit,
            #[inline(always)]
            |unit, line| transforms::$transform(unit, line),
            #[inline(always)]
            |$row, $column| $unit.load($source),
            #[inline(always)]
            |$row, $column, value| $unit.store(value, $target),
        )
    };
}
pub(super) use transform;
