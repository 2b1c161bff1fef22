//! Tables: a header, and a row for each example.

mod columns;
mod encoding;
mod grid;
mod numbers;
#[cfg(test)]
mod tests;
mod unlabelled;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub(crate) use self::columns::BLANKS;
use self::columns::{Reading, is_blank};
pub(crate) use self::encoding::Column;
pub(super) use self::encoding::encode;
use self::grid::Grid;
use self::numbers::DecimalMark;
pub(super) use self::unlabelled::features;
use super::{Examples, Form, Origin, Raw, Shape};
use crate::error::{Error, Result};
use crate::memory::Budget;
use crate::notes::{self, some_of};

/// More classes than this, with hardly two rows each, are taken for a quantity.
const FEW_CLASSES: usize = 20;

pub(super) fn read(
    path: &Path,
    label: &str,
    categories: &[String],
    ignore: &[String],
    budget: Budget,
) -> Result<Raw> {
    let blame = |cause: String| Error::in_file(path, cause);
    let warn = |note: String| notes::warn(format!("{}: {note}", path.display()));
    let mut grid = Grid::read(path, &[label.trim()], 2, budget)?;
    let indices = |names: &[String]| {
        names.iter().map(|name| grid.column(name)).collect::<Result<BTreeSet<_>, _>>().map_err(blame)
    };
    let (categories, ignored, label) =
        (indices(categories)?, indices(ignore)?, grid.column(label).map_err(blame)?);
    let rows = grid.rows.len();
    let labelled: Vec<usize> =
        (0..rows).filter(|&row| !is_blank(grid::cell(&grid.rows[row], label))).collect();
    grid.rows.retain(|row| !is_blank(grid::cell(row, label)));
    if grid.rows.len() < rows {
        warn(format!("passing over {} rows that have no `{}`", rows - grid.rows.len(), grid.names[label]));
    }
    let wanted: Vec<usize> =
        (0..grid.names.len()).filter(|column| *column != label && !ignored.contains(column)).collect();
    let numeric = wanted.iter().filter(|column| !categories.contains(column));
    let mark =
        DecimalMark::of(numeric.flat_map(|&column| grid.cells(column)), grid.delimiter).map_err(blame)?;
    let (classes, labels) = classes(&grid, label, mark).map_err(blame)?;

    let (mut columns, mut values) = (Vec::new(), Vec::new());
    for column in wanted {
        let name = grid.names[column].clone();
        match columns::read(&grid, column, mark, categories.contains(&column)).map_err(blame)? {
            Reading::Useless(why) => warn(format!("leaving out the column `{name}`, {why}")),
            Reading::Values(categories, own) => {
                columns.push(Column { name, categories, fill: 0.0 });
                values.push(own);
            }
        }
    }
    if columns.is_empty() {
        return Err(blame("no column is left to learn from".to_owned()));
    }
    let by_row = (0..labels.len()).flat_map(|row| values.iter().map(move |column: &Vec<f32>| column[row]));
    let mut train = Examples::of_floats(by_row, labels);
    let (test, places) = train.hold_out_test(classes.len());
    if test.len() == 0 {
        return Err(blame("no row is left to test on; a class needs at least 2".to_owned()));
    }
    let tested: BTreeSet<u32> = test.labels.iter().copied().collect();
    if tested.len() < classes.len() {
        let lone =
            classes.iter().zip(0..).filter(|(_, label)| !tested.contains(label)).map(|(class, _)| class);
        warn(format!("only one row has the class {}, so it is never tested", some_of(lone)));
    }
    let categorical = columns.iter().filter_map(|column| Some((&column.name, column.categories.as_ref()?)));
    for (name, spellings) in categorical.chain([(&grid.names[label], &classes)]) {
        let mut seen = BTreeMap::new();
        if let Some((first, second)) =
            spellings.iter().find_map(|second| Some((seen.insert(grid::folded(second), second)?, second)))
        {
            warn(format!(
                "`{first}` and `{second}` in the column `{name}` are kept apart; if they are one, spell them alike"
            ));
        }
    }
    Ok(Raw {
        shape: Shape::vector(columns.len()),
        form: Form::Features,
        classes,
        train,
        test,
        origins: places.into_iter().map(|place| Origin::row(labelled[place])).collect(),
        columns,
        ..Raw::default()
    })
}

/// The names in a table's header.
pub(super) fn column_names(path: &Path, budget: Budget) -> Result<Vec<String>> {
    Grid::read(path, &[], 2, budget).map(|grid| grid.names)
}

/// The classes, and each row's index among them. If all are numbers, they go by value, so 1 and 1.0 are one.
fn classes(grid: &Grid, column: usize, mark: DecimalMark) -> Result<(Vec<String>, Vec<u32>), String> {
    let spellings: BTreeSet<&str> = grid.cells(column).collect();
    let numbers: Option<Vec<f64>> = spellings.iter().map(|cell| mark.parse(cell)).collect();
    let mut named: Vec<(f64, String, &str)> = match numbers {
        Some(numbers) => numbers
            .into_iter()
            .zip(spellings)
            .map(|(number, cell)| (number, number.to_string(), cell))
            .collect(),
        None => spellings.into_iter().map(|cell| (0.0, cell.to_owned(), cell)).collect(),
    };
    named.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut classes, mut labels) = (Vec::new(), BTreeMap::new());
    for (_, name, spelling) in named {
        if classes.last() != Some(&name) {
            classes.push(name);
        }
        labels.insert(spelling, classes.len() as u32 - 1);
    }
    let (name, rows) = (&grid.names[column], grid.rows.len());
    if classes.len() < 2 || classes.len() > FEW_CLASSES.max(rows / 2) {
        return Err(format!(
            "`{name}` has {} different values in {rows} rows; it must hold at least 2 classes, and not a quantity",
            classes.len()
        ));
    }
    Ok((classes, grid.cells(column).map(|cell| labels[cell]).collect()))
}
