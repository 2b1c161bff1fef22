//! Rows that are no examples: units below the header, and totals at the end.

use std::path::Path;

use esper_base::notes;

use super::grid::Grid;
use super::numbers::{DecimalMark, any_number};
use super::spelling::{folded, is_blank_number};

const TOTALS: [&str; 16] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sub-total",
    "sum",
    "average",
    "avg",
    "mean",
    "summe",
    "gesamt",
    "gesamtsumme",
    "somme",
    "totale",
    "totaal",
    "suma",
];
/// Totals are among this many last rows, and this many rows show which columns hold numbers.
pub(super) const LAST_ROWS: usize = 3;
const FIRST_ROWS: usize = 20;

/// Whether the first row has words wherever the next ones have numbers. One such word alone may be a slip.
fn has_units(grid: &Grid, label: Option<usize>) -> bool {
    let holds_numbers = |&column: &usize| {
        let mut given =
            grid.cells(column).take(FIRST_ROWS).skip(1).filter(|cell| !is_blank_number(cell)).peekable();
        given.peek().is_some() && given.all(|cell| any_number(cell).is_some())
    };
    let cells: Vec<&str> =
        (0..grid.names.len()).filter(holds_numbers).map(|column| grid.cell(0, column)).collect();
    let words: Vec<_> = cells.iter().filter(|cell| !is_blank_number(cell)).collect();
    let is_plain = words.len() > 1
        || words.iter().any(|word| word.starts_with(['(', '[']))
        || (words.len() == 1 && label.is_some_and(|label| is_blank_number(grid.cell(0, label))));
    let is_dash = |cell: &str| cell.chars().all(|c| c == '-');
    let are_dashes = cells.iter().any(|cell| !cell.is_empty())
        && (0..grid.names.len()).all(|column| is_dash(grid.cell(0, column)));
    grid.len() > 2
        && (is_plain || (are_dashes && grid.names.len() > 1))
        && words.iter().all(|word| any_number(word).is_none())
}

/// Whether a row's first text says so, or all its numbers are the sums of those above.
fn is_total(grid: &Grid, row: usize) -> bool {
    let says_so = |cell: &str| TOTALS.contains(&folded(cell).trim_end_matches(':'));
    let mut filled = (0..grid.names.len()).filter(|&column| !grid.cell(row, column).is_empty());
    if filled.next().is_some_and(|column| says_so(grid.cell(row, column))) {
        return true;
    }
    let is_sum = |column: usize| {
        [DecimalMark::Point, DecimalMark::Comma].into_iter().any(|mark| {
            let above = grid
                .cells(column)
                .take(row)
                .filter_map(|cell| mark.parse(cell))
                .filter(|&number| number != 0.0);
            let (count, sum) = above.fold((0, 0.0), |(count, sum), number| (count + 1, sum + number));
            let own = mark.parse(grid.cell(row, column));
            count >= 5 && own.is_some_and(|own| own != 0.0 && (own - sum).abs() <= 1e-4 * own.abs())
        })
    };
    // One sum may be chance, unless the row holds nothing else.
    let sums: Option<Vec<usize>> = (0..grid.names.len())
        .filter(|&column| any_number(grid.cell(row, column)).is_some())
        .map(|column| is_sum(column).then_some(column))
        .collect();
    sums.is_some_and(|sums| {
        sums.len() > 1 || (sums.len() == 1 && filled.next().is_none() && grid.names.len() > 1)
    })
}

/// `label` is the column of classes, if there is one. A last row that `is_example` holds no totals, whatever it says.
pub(super) fn pass_over(
    grid: &mut Grid,
    label: Option<usize>,
    is_example: impl Fn(&Grid, usize) -> bool,
    path: &Path,
) {
    let totals = (grid.len().saturating_sub(LAST_ROWS).max(1)..grid.len())
        .filter(|&row| !is_example(grid, row) && is_total(grid, row));
    let found =
        has_units(grid, label).then_some((0, "units")).into_iter().chain(totals.map(|row| (row, "totals")));
    let mut is_kept = vec![true; grid.len()];
    for (row, what) in found {
        notes::warn(format!("{}: passing over line {}, which holds {what}", path.display(), grid.line(row)));
        is_kept[row] = false;
    }
    grid.retain(&is_kept);
}
