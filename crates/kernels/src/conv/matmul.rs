//! Matrix products. A column is the channels of sixteen examples at one place; weights are broadcast over them.
//!
//! Each sum runs in one order whatever the tile, so units of any width give the same bits.

use std::borrow::Cow;

use super::bfloat16;
use super::runs::Runs;
use crate::vector::{LANES, Lanes};
use crate::{Activations, Unit};

/// The fewest outputs that a matrix may have: the rows of the largest tile.
pub(super) const MIN_OUTPUTS: usize = 8;

/// Weights with a run for each group of sixteen inputs. In it each output has a vector, whose lanes are those inputs.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    groups: Runs<'a>,
    pub inputs: usize,
    pub outputs: usize,
}

/// The weights of one or more matrices, as [groups, matrices, `step`], in the form that a unit multiplies.
pub(super) struct Operand<'a> {
    values: Cow<'a, Activations>,
    matrices: usize,
    step: usize,
    /// Inputs and outputs.
    shape: [usize; 2],
}

impl<'a> Operand<'a> {
    /// For [`multiply_back`] if `is_backward`, and else for [`multiply`].
    pub fn new<U: Unit>(
        unit: U,
        packed: &'a Activations,
        matrices: usize,
        shape @ [inputs, outputs]: [usize; 2],
        is_backward: bool,
    ) -> Self {
        let runs = inputs.div_ceil(LANES) * matrices;
        let step = packed.len() / runs;
        let (values, step) = if const { !U::TAKES_PAIRS } {
            (Cow::Borrowed(packed), step)
        } else if is_backward {
            let half = outputs.div_ceil(2) | 1;
            (Cow::Owned(bfloat16::within(unit, Runs { values: packed, step }, runs, outputs, half)), half)
        } else {
            (Cow::Owned(bfloat16::of_inputs(unit, packed, matrices * step)), step)
        };
        Self { values, matrices, step, shape }
    }

    pub fn matrix(&self, index: usize) -> Matrix<'_> {
        let groups = Runs { values: &self.values[index * self.step..], step: self.matrices * self.step };
        Matrix { groups, inputs: self.shape[0], outputs: self.shape[1] }
    }
}

/// Covers `count` columns with calls of `tile`, which gets the tile's shape and its first column.
macro_rules! by_tiles {
    ($unit:ident, $count:expr, $tile:ident($($argument:expr),*)) => {{
        let count = $count;
        $unit.run(#[inline(always)] || {
            if const { !U::IS_ROOMY } {
                for first in 0..count {
                    $tile::<U, 4, 1>($unit, first, $($argument),*);
                }
                return;
            }
            for pair in 0..count / 2 {
                $tile::<U, 8, 2>($unit, 2 * pair, $($argument),*);
            }
            if count % 2 == 1 {
                $tile::<U, 8, 1>($unit, count - 1, $($argument),*);
            }
        });
    }};
}

/// Some `columns` of this `length` as the unit multiplies them, and their length then.
fn operand<'a, U: Unit>(
    unit: U,
    x: Runs<'a>,
    columns: usize,
    length: usize,
    paired: &'a mut Option<Activations>,
) -> (Runs<'a>, usize) {
    if const { !U::TAKES_PAIRS } {
        return (x, length);
    }
    let step = length.div_ceil(2);
    (Runs { values: paired.insert(bfloat16::within(unit, x, columns, length, step)), step }, step)
}

/// `y = W x`, as [columns, outputs].
pub(super) fn multiply<U: Unit>(unit: U, matrix: Matrix, x: Runs, y: &mut [Lanes]) {
    let (columns, paired) = (y.len() / matrix.outputs, &mut None);
    let (x, inputs) = operand(unit, x, columns, matrix.inputs, paired);
    by_tiles!(unit, columns, multiply_columns(Matrix { inputs, ..matrix }, x, y));
}

#[inline(always)]
fn multiply_columns<U: Unit, const ROWS: usize, const COLUMNS: usize>(
    unit: U,
    first: usize,
    Matrix { groups, inputs, outputs }: Matrix,
    x: Runs,
    y: &mut [Lanes],
) {
    for tile in 0..outputs.div_ceil(ROWS) {
        // The last tile overlaps the one before.
        let top = (tile * ROWS).min(outputs - ROWS);
        let mut sums = [[unit.zero(); ROWS]; COLUMNS];
        for group in 0..inputs.div_ceil(LANES) {
            let (rows, count) = (groups.part(group, top, ROWS), LANES.min(inputs - group * LANES));
            let mut columns = [rows; COLUMNS];
            for column in 0..COLUMNS {
                columns[column] = x.part(first + column, group * LANES, count);
            }
            for lane in 0..count {
                unit.accumulate(&mut sums, &columns, lane, |row| rows[row].0[lane]);
            }
        }
        for column in 0..COLUMNS {
            let y = &mut y[(first + column) * outputs + top..][..ROWS];
            for row in 0..ROWS {
                unit.store(sums[column][row], &mut y[row]);
            }
        }
    }
}

/// `dx = W' dy`, as [columns, inputs].
pub(super) fn multiply_back<U: Unit>(unit: U, matrix: Matrix, dy: Runs, dx: &mut [Lanes]) {
    let (columns, paired) = (dx.len() / matrix.inputs, &mut None);
    let (dy, outputs) = operand(unit, dy, columns, matrix.outputs, paired);
    by_tiles!(unit, columns, multiply_columns_back(Matrix { outputs, ..matrix }, dy, dx));
}

#[inline(always)]
fn multiply_columns_back<U: Unit, const ROWS: usize, const COLUMNS: usize>(
    unit: U,
    first: usize,
    Matrix { groups, inputs, outputs }: Matrix,
    dy: Runs,
    dx: &mut [Lanes],
) {
    let mut columns = [dy.values; COLUMNS];
    for column in 0..COLUMNS {
        columns[column] = dy.part(first + column, 0, outputs);
    }
    for tile in 0..inputs.div_ceil(ROWS) {
        let (top, lane) = (tile * ROWS, tile % (LANES / ROWS) * ROWS);
        let (weights, mut sums) = (groups.part(top / LANES, 0, outputs), [[unit.zero(); ROWS]; COLUMNS]);
        for output in 0..outputs {
            unit.accumulate(&mut sums, &columns, output, |row| weights[output].0[lane + row]);
        }
        for column in 0..COLUMNS {
            let dx = &mut dx[(first + column) * inputs..][top..inputs];
            for row in 0..ROWS {
                if let Some(dx) = dx.get_mut(row) {
                    unit.store(sums[column][row], dx);
                }
            }
        }
    }
}

/// Turns each sixteen channels of sixteen examples into the examples, with the channels for lanes.
#[inline(always)]
pub(super) fn turn<U: Unit>(unit: U, column: &mut [Lanes]) {
    for square in column.as_chunks_mut().0 {
        unit.transpose(square);
    }
}

/// Some columns of a layer's input and of its output's gradient.
#[derive(Clone, Copy)]
pub(super) struct Examples<'a> {
    /// After [`turn`].
    pub x: Runs<'a>,
    pub dy: Runs<'a>,
    pub columns: usize,
    pub outputs: usize,
    /// Whether the sums that they are added to hold nothing yet, and need not be zeros.
    pub are_first: bool,
}

/// Adds `dy x'` to `sums`, which is laid out as a [`Matrix`] is.
pub(super) fn add_outer<U: Unit>(unit: U, examples: Examples, sums: &mut [Lanes]) {
    let Examples { x, dy, columns, outputs, .. } = examples;
    let groups = sums.len() / outputs;
    if const { !U::TAKES_PAIRS } {
        return by_tiles!(unit, groups, add_outer_groups(examples, sums));
    }
    let paired = [(x, groups * LANES), (dy, outputs)]
        .map(|(runs, step)| (bfloat16::across(unit, runs, columns, step), step));
    let [x, dy] = paired.each_ref().map(|(values, step)| Runs { values, step: *step });
    by_tiles!(
        unit,
        groups,
        add_outer_groups(Examples { x, dy, columns: columns.div_ceil(2), ..examples }, sums)
    );
}

#[inline(always)]
fn add_outer_groups<U: Unit, const ROWS: usize, const GROUPS: usize>(
    unit: U,
    first: usize,
    Examples { x, dy, columns, outputs, are_first }: Examples,
    totals: &mut [Lanes],
) {
    for tile in 0..outputs.div_ceil(ROWS) {
        let top = (tile * ROWS).min(outputs - ROWS);
        let mut sums = [[unit.zero(); ROWS]; GROUPS];
        for column in 0..columns {
            let rows = dy.part(column, top, ROWS);
            let mut groups = [rows; GROUPS];
            for group in 0..GROUPS {
                groups[group] = x.part(column, (first + group) * LANES, LANES);
            }
            for lane in 0..LANES {
                unit.accumulate(&mut sums, &groups, lane, |row| rows[row].0[lane]);
            }
        }
        for group in 0..GROUPS {
            let totals = &mut totals[(first + group) * outputs + top..][..ROWS];
            for row in 0..ROWS {
                if top + row >= tile * ROWS {
                    let sum = sums[group][row];
                    unit.store(if are_first { sum } else { sum + unit.load(&totals[row]) }, &mut totals[row]);
                }
            }
        }
    }
}
