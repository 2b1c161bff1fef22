//! Carrying a network's numbers from one shape to another.

use std::borrow::Cow;

use esper_base::Result;

use super::built::{Axis, Matrix};
use super::{Built, Unit};
use crate::Weights;

/// Numbers that lie side by side in both shapes.
#[derive(Debug, Clone, Copy)]
struct Span {
    from: usize,
    to: usize,
    length: usize,
}

/// Where each number that two shapes have in common lies in each.
#[derive(Debug, Default)]
pub struct IndexMap {
    parameters: Vec<Span>,
    statistics: Vec<Span>,
    /// The first parameter of each tensor, in both.
    tensors: Vec<(usize, usize)>,
    /// The second shape's parameters and statistics.
    lengths: [usize; 2],
}

/// Each matrix that both have, in `from` and in `to`.
pub(super) fn common_matrices<'a>(
    from: &'a Built,
    to: &'a Built,
) -> impl Iterator<Item = (&'a Matrix, &'a Matrix)> {
    let kept =
        |own: &'a Built, other: &'a Built| own.matrices.iter().filter(|matrix| other.has(matrix.block));
    kept(from, to).zip(kept(to, from))
}

impl IndexMap {
    pub fn between(from: &Built, to: &Built) -> Self {
        Self::of_cells(from, to, |_| true)
    }

    /// With only the cells whose block, row and column pass `test`, as `from` has them.
    pub fn of_cells(from: &Built, to: &Built, test: impl Fn([Unit; 3]) -> bool) -> Self {
        // Edits keep units in their order.
        let common = |old: &Axis, new: &Axis| -> Vec<(usize, usize)> {
            (0..old.len())
                .filter(|&at| to.has(old[at]))
                .zip((0..new.len()).filter(|&at| from.has(new[at])))
                .collect()
        };
        let mut map = Self { lengths: [to.graph.parameters(), to.graph.statistics()], ..Self::default() };
        for (old, new) in common_matrices(from, to) {
            map.tensors.extend(old.tensor.map(|_| (old.start, new.start)));
            let spans = if old.tensor.is_some() { &mut map.parameters } else { &mut map.statistics };
            let columns = common(&old.columns, &new.columns);
            for (row, new_row) in common(&old.rows, &new.rows) {
                for &(column, new_column) in &columns {
                    if !test([old.block, old.rows[row], old.columns[column]]) {
                        continue;
                    }
                    let (from, to) = (old.cell(row, column).start, new.cell(new_row, new_column).start);
                    match spans.last_mut() {
                        Some(last) if (last.from + last.length, last.to + last.length) == (from, to) => {
                            last.length += old.taps;
                        }
                        _ => spans.push(Span { from, to, length: old.taps }),
                    }
                }
            }
        }
        map
    }

    /// Writes the numbers of `from` into their places in `to`.
    pub fn copy(&self, from: &Weights, to: &mut Weights) -> Result<()> {
        let from = from.fetched()?;
        to.fetch()?;
        let arrays = [
            (&self.parameters, &from.values, &mut to.values),
            (&self.parameters, &from.momentum, &mut to.momentum),
            (&self.parameters, &from.variance, &mut to.variance),
            (&self.statistics, &from.statistics, &mut to.statistics),
        ];
        for (spans, source, target) in arrays {
            for &Span { from, to, length } in spans {
                target[to..][..length].copy_from_slice(&source[from..][..length]);
            }
        }
        Ok(())
    }

    /// Gives `to` the count of steps that `from` has taken.
    pub fn copy_steps(&self, from: &Weights, to: &mut Weights) {
        let moved = |start: usize| Some(self.tensors.iter().find(|tensor| tensor.0 == start)?.1);
        (to.steps, to.gate) =
            (from.steps, crate::LateGate { start: from.gate.start.and_then(moved), ..from.gate });
    }

    /// `weights` in the second shape, with 0 for all that is new.
    pub fn carry(&self, weights: &Weights) -> Result<Weights> {
        let [values, statistics] = self.lengths.map(|length| vec![0.0; length]);
        let mut carried = Weights {
            momentum: values.clone(),
            variance: values.clone(),
            values,
            statistics,
            ..Weights::default()
        };
        self.copy_steps(weights, &mut carried);
        self.copy(weights, &mut carried).map(|()| carried)
    }
}

impl Weights {
    /// With its vectors up to date.
    fn fetched(&self) -> Result<Cow<'_, Self>> {
        let mut weights = Cow::Borrowed(self);
        if self.on_device.is_some() {
            weights.to_mut().fetch()?;
        }
        Ok(weights)
    }
}
