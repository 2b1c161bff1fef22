//! Making a matrix nearly orthogonal, by Newton-Schulz steps.
//!
//! A step takes `X` to `P X`, where `P` is a polynomial of `A = X X'`. So the next `A` is `P A P`, and all steps can
//! run on squares of the shorter side. The long side is then met only twice: for the first `A`, and at the end.
#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use crate::unit::on_best_unit;
use crate::vector::{LANES, Lanes};
use crate::{Activations, Unit, parallel, squared_norm};

pub const STEPS: usize = 4;
/// Of `P = a + b A + c A A`. They lift small singular values fast, and leave all of them roughly 1.
pub const COEFFICIENTS: [f32; 3] = [3.4445, -4.775, 2.0315];
/// The least norm that a matrix is divided by.
pub const EPSILON: f32 = 1e-7;

/// Each row is padded with zeros to whole vectors.
struct Matrix {
    values: Activations,
    rows: usize,
    columns: usize,
}

impl Matrix {
    fn scratch(rows: usize, columns: usize) -> Self {
        Self { values: Activations::buffer(rows * columns.div_ceil(LANES)), rows, columns }
    }

    /// The vectors of a row.
    #[inline(always)]
    fn width(&self) -> usize {
        self.columns.div_ceil(LANES)
    }

    fn scaled(values: &[f32], [rows, columns]: [usize; 2], factor: f32) -> Self {
        let mut matrix = Self::scratch(rows, columns);
        for (row, values) in
            matrix.values.chunks_exact_mut(columns.div_ceil(LANES)).zip(values.chunks_exact(columns))
        {
            for (lanes, values) in row.iter_mut().zip(values.chunks(LANES)) {
                *lanes = Lanes::padded(values);
                lanes.0 = lanes.0.map(|value| value * factor);
            }
        }
        matrix
    }

    fn write(&self, values: &mut [f32]) {
        for (row, values) in self.values.chunks_exact(self.width()).zip(values.chunks_exact_mut(self.columns))
        {
            row.iter().zip(values.chunks_mut(LANES)).for_each(|(lanes, values)| lanes.write(values));
        }
    }

    fn transposed<U: Unit>(&self, unit: U) -> Self {
        let mut turned = Self::scratch(self.columns, self.rows);
        let (width, height, mut square) = (self.width(), turned.width(), [Lanes::ZERO; LANES]);
        unit.run(
            #[inline(always)]
            || {
                for (down, across) in
                    (0..height).flat_map(|down| (0..width).map(move |across| (down, across)))
                {
                    for row in 0..LANES {
                        square[row] =
                            *self.values.get((down * LANES + row) * width + across).unwrap_or(&Lanes::ZERO);
                    }
                    unit.transpose(&mut square);
                    for row in 0..LANES.min(self.columns - across * LANES) {
                        turned.values[(across * LANES + row) * height + down] = square[row];
                    }
                }
            },
        );
        turned
    }

    fn times<U: Unit>(&self, unit: U, other: &Self) -> Self {
        const BAND: usize = 8;
        let (mut product, width) = (Self::scratch(self.rows, other.columns), other.width());
        let cycles = self.rows * self.columns * width / 2;
        let bands = self.values.chunks(BAND * self.width()).zip(product.values.chunks_mut(BAND * width));
        parallel::each(bands, cycles, |(rows, product)| {
            unit.run(
                #[inline(always)]
                || match (U::IS_ROOMY, width) {
                    (true, 2..) => multiply_band::<U, BAND, 2>(unit, rows, other, product),
                    (true, _) => multiply_band::<U, BAND, 1>(unit, rows, other, product),
                    (false, _) => multiply_band::<U, 4, 1>(unit, rows, other, product),
                },
            );
        });
        product
    }

    /// `P`, of this `A`.
    fn polynomial<U: Unit>(&self, unit: U) -> Self {
        let ([a, b, c], width, mut result) = (COEFFICIENTS, self.width(), self.times(unit, self));
        unit.run(
            #[inline(always)]
            || {
                for (square, own) in result.values.iter_mut().zip(self.values.iter()) {
                    unit.store(unit.mul_add(unit.load(square), c, unit.load(own) * b), square);
                }
            },
        );
        (0..self.rows).for_each(|row| result.values[row * width + row / LANES].0[row % LANES] += a);
        result
    }
}

/// Some rows of a product. A tile that overhangs repeats its last row or vector.
#[inline(always)]
fn multiply_band<U: Unit, const ROWS: usize, const VECTORS: usize>(
    unit: U,
    left: &[Lanes],
    right: &Matrix,
    product: &mut [Lanes],
) {
    let (depth, width) = (right.rows.div_ceil(LANES), right.width());
    let count = product.len() / width;
    for top in (0..count).step_by(ROWS) {
        let mut rows = [left; ROWS];
        for row in 0..ROWS {
            rows[row] = &left[(top + row).min(count - 1) * depth..][..depth];
        }
        for first in (0..width).step_by(VECTORS) {
            let (first, mut sums) = (first.min(width - VECTORS), [[unit.zero(); ROWS]; VECTORS]);
            for (group, of_group) in (0..depth).zip(right.values.chunks(LANES * width)) {
                for (lane, vectors) in (0..LANES).zip(of_group.chunks_exact(width)) {
                    let mut columns = [vectors; VECTORS];
                    for column in 0..VECTORS {
                        columns[column] = &vectors[first + column..][..1];
                    }
                    unit.accumulate(&mut sums, &columns, 0, |row| rows[row][group].0[lane]);
                }
            }
            for row in 0..ROWS {
                for column in 0..VECTORS {
                    unit.store(
                        sums[column][row],
                        &mut product[(top + row).min(count - 1) * width + first + column],
                    );
                }
            }
        }
    }
}

/// Keeps the singular vectors of a matrix of this `shape`, and takes all but its smallest singular values near 1.
pub fn orthogonalize(values: &mut [f32], shape @ [rows, columns]: [usize; 2]) {
    let x = Matrix::scaled(values, shape, squared_norm(values).sqrt().clamp(EPSILON, f32::INFINITY).recip());
    on_best_unit!(|unit| {
        let turned = x.transposed(unit);
        let mut gram = if rows <= columns { x.times(unit, &turned) } else { turned.times(unit, &x) };
        let mut step = gram.polynomial(unit);
        let mut all = Matrix { values: step.values.clone(), ..step };
        for _ in 1..STEPS {
            gram = step.times(unit, &gram).times(unit, &step);
            step = gram.polynomial(unit);
            all = step.times(unit, &all);
        }
        if rows <= columns { all.times(unit, &x) } else { x.times(unit, &all) }.write(values);
    });
}

#[cfg(test)]
mod tests {
    use esper_base::random::{Key, Purpose};
    use esper_base::testing::assert_close;
    use rand::RngExt;

    use super::*;

    /// Step by step on the whole matrix, in float64.
    fn by_definition(values: &[f32], [rows, columns]: [usize; 2]) -> Vec<f32> {
        let product =
            |[height, depth, width]: [usize; 3], left: &[f64], right: &dyn Fn(usize, usize) -> f64| {
                let cell =
                    |at: usize| (0..depth).map(|k| left[at / width * depth + k] * right(k, at % width)).sum();
                (0..height * width).map(cell).collect::<Vec<f64>>()
            };
        let (norm, [a, b, c]) = (f64::from(squared_norm(values)).sqrt(), COEFFICIENTS.map(f64::from));
        let mut x: Vec<f64> = values.iter().map(|&value| f64::from(value) / norm).collect();
        for _ in 0..STEPS {
            let gram = product([rows, columns, rows], &x, &|k, row| x[row * columns + k]);
            let times_gram =
                |y: &[f64]| product([rows, rows, columns], &gram, &|k, column| y[k * columns + column]);
            let (once, twice) = (times_gram(&x), times_gram(&times_gram(&x)));
            x = (0..x.len()).map(|at| a * x[at] + b * once[at] + c * twice[at]).collect();
        }
        x.into_iter().map(|value| value as f32).collect()
    }

    #[test]
    fn steps_on_the_gram_matrix_are_those_on_the_whole_even_at_low_rank() {
        let mut stream = Key::of_run(1).stream(Purpose::Batches);
        for shape @ [rows, columns] in [[2, 2], [8, 27], [27, 8], [33, 150], [70, 17], [48, 48]] {
            let noise: Vec<f32> = (0..rows * columns).map(|_| stream.random_range(-1.0..1.0)).collect();
            let rank_one =
                (0..noise.len()).map(|at| noise[at / columns] * noise[at % columns] + 1e-3 * noise[at]);
            for values in [noise.clone(), rank_one.collect()] {
                let mut ours = values.clone();
                orthogonalize(&mut ours, shape);
                assert_close(&ours, &by_definition(&values, shape), 1e-3, shape);
            }
        }
    }

    #[test]
    fn zeros_stay_zeros_and_a_nan_spreads() {
        let [mut zeros, mut broken] = [[0.0; 6], [1.0, f32::NAN, 0.0, 2.0, 0.0, 1.0]];
        orthogonalize(&mut zeros, [2, 3]);
        orthogonalize(&mut broken, [2, 3]);
        assert!(zeros == [0.0; 6] && broken.iter().all(|value| value.is_nan()));
    }
}
