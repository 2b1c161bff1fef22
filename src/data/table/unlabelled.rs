//! A table that is to be classified, as the features that a network learnt from.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::Column;
use super::columns::{is_blank, is_blank_number};
use super::grid::{Grid, cell, line_of};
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
    for (column @ Column { name, categories, fill }, source) in sources {
        let rows = grid.rows.iter().zip(features.chunks_mut(width).map(|row| &mut row[first..]));
        if let Some(categories) = categories {
            let codes: HashMap<&str, usize> = categories.iter().map(String::as_str).zip(0..).collect();
            let mut unknown = BTreeSet::new();
            for (text, features) in rows.map(|(row, features)| (cell(row, source), features)) {
                match codes.get(text).copied().or(is_blank(text).then_some(*fill as usize)) {
                    Some(code) => features[code] = 1.0,
                    None => drop(unknown.insert(text)),
                }
            }
            if !unknown.is_empty() {
                let (path, unknown) = (path.display(), some_of(unknown));
                notes::warn(format!(
                    "{path}: in the column `{name}`, the network knows no {unknown}, which count as no category"
                ));
            }
        } else {
            for (row, features) in rows {
                let text = cell(row, source);
                let number = mark.parse(text).map(|number| number as f32).filter(|number| number.is_finite());
                features[0] = number.or(is_blank_number(text).then_some(*fill)).ok_or_else(|| {
                    blame(format!(
                        "the column `{name}` holds numbers, but line {} has `{text:.60}`",
                        line_of(row)
                    ))
                })?;
            }
        }
        first += column.features();
    }
    Ok(features)
}
