//! How a file writes its numbers and dates, for the columns whose own cells leave that open.

use std::sync::OnceLock;

use super::grid::Grid;
use super::numbers::{DecimalMark, MarkEvidence};
use super::times::{self, OrderEvidence};

/// The rows in which other columns are looked at.
const SAMPLE: usize = 1_000;

pub(super) struct Conventions<'a> {
    grid: &'a Grid,
    /// The columns that are asked.
    columns: Vec<usize>,
    marks: OnceLock<Vec<Option<DecimalMark>>>,
    orders: OnceLock<Vec<Option<bool>>>,
}

/// `None` if there is none, or they differ.
pub(super) fn unanimous<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|other| other == *first))
}

impl<'a> Conventions<'a> {
    pub fn new(grid: &'a Grid, columns: Vec<usize>) -> Self {
        Self { grid, columns, marks: OnceLock::new(), orders: OnceLock::new() }
    }

    fn sample(&self, column: usize) -> impl Iterator<Item = &'a str> {
        self.grid.cells(column).take(SAMPLE)
    }

    /// The mark that each of its columns proves.
    pub fn marks(&self) -> &[Option<DecimalMark>] {
        let proven = |&column: &usize| MarkEvidence::of(self.sample(column)).proven();
        self.marks.get_or_init(|| self.columns.iter().map(proven).collect())
    }

    /// The mark of the column `name`, which has this `evidence` and none stored. `None` if no cell has one.
    pub fn mark(&self, name: &str, evidence: &MarkEvidence) -> Result<Option<DecimalMark>, String> {
        let of_others = || unanimous(self.marks().iter().flatten().copied());
        let (None, Some(cell)) = (evidence.proven(), evidence.ambiguous) else {
            return Ok(evidence.proven());
        };
        match evidence.grouping().or_else(of_others) {
            Some(mark) => Ok(Some(mark)),
            None if !cell.contains(',') => Ok(Some(DecimalMark::Point)),
            None if self.grid.has_semicolons => Ok(Some(DecimalMark::Comma)),
            None => Err(format!(
                "in the column `{name}`, the comma in `{cell}` may mark decimals or thousands; save the numbers without separators of thousands, or with decimal points"
            )),
        }
    }

    /// Whether the column `name` has the day first. `given` is what the user or the model says.
    pub fn day_first(
        &self,
        name: &str,
        evidence: &OrderEvidence,
        given: Option<bool>,
    ) -> Result<Option<bool>, String> {
        let (None, Some(cell)) = (evidence.proven(), evidence.ambiguous) else {
            return Ok(evidence.proven().or(given));
        };
        let proven = |&column: &usize| {
            let is_date = |cell: &&str| cell.len() >= 6 && cell.matches(['/', '-', '.']).count() >= 2;
            OrderEvidence::of(self.sample(column).filter(is_date).map(|cell| (cell, times::readings(cell))))
                .proven()
        };
        let orders = self.orders.get_or_init(|| self.columns.iter().map(proven).collect());
        let found = unanimous(orders.iter().flatten().copied()).or(evidence.customary());
        let is_overruled = given.is_some() && found.is_some() && given != found;
        given.or(found).filter(|_| !is_overruled).map(Some).ok_or_else(|| {
            format!("in the column `{name}`, `{cell}` may have the day or the month first; write the dates as 2024-12-31")
        })
    }
}
