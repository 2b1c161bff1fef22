//! A table that is to be classified, as the features that a network learnt from.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::Column;
use super::columns::{is_blank, is_blank_number};
use super::grid::{Grid, cell, folded, line_of};
use super::numbers::DecimalMark;
use crate::error::{Error, Result};
use crate::memory::Budget;
use crate::notes::{self, some_of};

/// Each row's features, end to end. `columns` are found by name, and any others are passed over.
pub(in crate::data) fn features(path: &Path, columns: &[Column], budget: Budget) -> Result<Vec<f32>> {
    let blame = |cause: String| Error::in_file(path, cause);
    let names: Vec<&str> = columns.iter().map(|column| &column.name[..]).collect();
    let grid = Grid::read(path, &names, names.len().min(2), budget)?;
    let missing: Vec<_> = names.iter().filter(|name| grid.column(name).is_err()).collect();
    if !missing.is_empty() {
        let (missing, found) = (some_of(missing), some_of(&grid.names));
        return Err(blame(format!("the network needs the columns {missing}; this table has {found}")));
    }
    let sources: Vec<(&Column, usize)> =
        columns.iter().zip(names.iter().flat_map(|name| grid.column(name))).collect();
    let numeric = sources.iter().filter(|(column, _)| column.categories.is_none());
    let mark = DecimalMark::of(numeric.flat_map(|&(_, source)| grid.cells(source)), grid.delimiter)
        .map_err(blame)?;
    let width: usize = columns.iter().map(Column::features).sum();
    budget.check(&[("the table's features", 12.0 * width as f64 * grid.rows.len() as f64)])?;

    let (mut features, mut first) = (vec![0.0; width * grid.rows.len()], 0);
    for (column, source) in sources {
        let places = features.chunks_mut(width).map(|row| &mut row[first..]);
        let (name, shown) = (&column.name, path.display());
        if let Some(categories) = &column.categories {
            let unknown = mark_categories(categories, column.fill as usize, grid.cells(source).zip(places));
            if !unknown.is_empty() {
                let unknown = some_of(unknown);
                notes::warn(format!(
                    "{shown}: in the column `{name}`, the network knows no {unknown}, which count as no category"
                ));
            }
        } else {
            for (row, features) in grid.rows.iter().zip(places) {
                let text = cell(row, source);
                let number = mark.parse(text).map(|number| number as f32).filter(|number| number.is_finite());
                features[0] = number.or(is_blank_number(text).then_some(column.fill)).ok_or_else(|| {
                    blame(format!(
                        "the column `{name}` holds numbers, but line {} has `{text:.60}`",
                        line_of(row)
                    ))
                })?;
            }
        }
        let blanks = grid.cells(source).filter(|text| is_blank(text)).count();
        if blanks > 0 {
            notes::inform(format!(
                "{shown}: {blanks} blanks in the column `{name}` are filled as in training"
            ));
        }
        first += column.features();
    }
    Ok(features)
}

/// Sets the feature of each cell's category, or for a blank that of `fill`. A cell may be spelt a little
/// differently, if only one category is. Returns the cells that are none.
fn mark_categories<'a>(
    categories: &[String],
    fill: usize,
    cells: impl Iterator<Item = (&'a str, &'a mut [f32])>,
) -> BTreeSet<&'a str> {
    let spellings: Vec<String> = categories.iter().map(|category| folded(category)).collect();
    let code_of = |text: &str| {
        let spelling = folded(text);
        let alike: Vec<usize> = (0..spellings.len()).filter(|&code| spellings[code] == spelling).collect();
        match alike[..] {
            _ if is_blank(text) => Some(fill),
            [only] => Some(only),
            _ => categories.iter().position(|category| category == text),
        }
    };
    let (mut codes, mut unknown) = (HashMap::new(), BTreeSet::new());
    for (text, features) in cells {
        match *codes.entry(text).or_insert_with(|| code_of(text)) {
            Some(code) => features[code] = 1.0,
            None => drop(unknown.insert(text)),
        }
    }
    unknown
}
