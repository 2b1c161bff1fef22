//! Reading a table by the columns that a model has stored.

use std::path::Path;

use esper_base::memory::Budget;
use esper_base::notes::{self, some_of};
use esper_base::{Error, Result, Stop};
use rayon::prelude::*;

use super::column::{Column, Kind};
use super::conventions::{Conventions, unanimous};
use super::grid::Grid;
use super::numbers::{DecimalMark, MarkEvidence, any_number};
use super::spelling::{Distinct, Vocabulary, is_blank, is_blank_number, truth};
use super::times::{self, OrderEvidence};
use super::{encoding, summaries};
use crate::{Origin, Unlabelled};

/// Up to this many cells of no known category are only noted, however small the table.
const FEW_CELLS: usize = 4;

/// `columns` are found by name, and any others are passed over.
pub fn rows(path: &Path, columns: &[Column], budget: Budget, stop: &Stop) -> Result<Unlabelled> {
    let names: Vec<&str> = columns.iter().map(|column| &column.name[..]).collect();
    let mut grid = Grid::read(path, &names, names.len().min(2), budget, stop)?;
    let has_known_category = |grid: &Grid, row: usize| {
        let find = |column: &Column| {
            Vocabulary::new(column.categories.as_ref()?).find(grid.cell(row, grid.find(&column.name)?))
        };
        columns.iter().any(|column| find(column).is_some())
    };
    summaries::pass_over(&mut grid, None, has_known_category, path);
    budget.check(&[("the table's features", 12.0 * Column::width(columns) as f64 * grid.len() as f64)])?;
    let inputs = encoding::features(columns, &values(&grid, columns, path, stop)?, 0..grid.len(), stop)?;
    let origins = (0..grid.len()).map(|row| Origin::row(grid.number(row))).collect();
    Ok(Unlabelled { origins, inputs, unreadable: Vec::new() })
}

/// Each column's value in each row.
pub(super) fn values(grid: &Grid, columns: &[Column], path: &Path, stop: &Stop) -> Result<Vec<Vec<f64>>> {
    let Some(sources) = columns.iter().map(|column| grid.find(&column.name)).collect::<Option<Vec<_>>>()
    else {
        let missing =
            some_of(columns.iter().map(|column| &column.name).filter(|name| grid.find(name).is_none()));
        let cause =
            format!("the network needs the columns {missing}; this table has {}", some_of(&grid.names));
        return Err(Error::in_file(path, cause));
    };
    let reader = Reader { grid, columns, conventions: Conventions::new(grid, sources.clone()) };
    let read = |(column, &source): (&Column, &usize)| {
        stop.check().map(|()| reader.read(column, &Distinct::of(grid.cells(source))))
    };
    let mut values = Vec::new();
    for result in columns.par_iter().zip(&sources).map(read).collect::<Result<Vec<_>>>()? {
        let (own, note) = result.map_err(|cause| Error::in_file(path, cause))?;
        note.into_iter().for_each(|note| notes::warn(format!("{}: {note}", path.display())));
        values.push(own);
    }
    Ok(values)
}

struct Reader<'a> {
    grid: &'a Grid,
    columns: &'a [Column],
    conventions: Conventions<'a>,
}

impl Reader<'_> {
    /// With anything that users should know of them.
    fn read(&self, column: &Column, distinct: &Distinct) -> Result<(Vec<f64>, Option<String>), String> {
        let (name, texts) = (&column.name, || distinct.texts.iter().copied());
        let is_own_blank = |text: &str| column.blanks.iter().any(|blank| blank == text);
        let (values, kind): (Vec<Option<f64>>, _) = match &column.categories {
            Some(categories) => return self.categories(column, &Vocabulary::new(categories), distinct),
            None if column.kind == Kind::Time => {
                let readings: Vec<_> = texts().map(times::readings).collect();
                let evidence = OrderEvidence::of(texts().zip(readings.iter().copied()));
                let day_first = self.conventions.day_first(name, &evidence, column.day_first)? == Some(true);
                let day = |(text, both): (&str, [Option<f64>; 2])| {
                    both[usize::from(day_first)].or_else(|| times::of_serial(any_number(text)?))
                };
                (texts().zip(readings).map(day).collect(), "dates or times")
            }
            None => {
                let unit = column.unit.as_deref();
                let digits =
                    |text| unit.and_then(|unit| str::strip_suffix(text, unit)).map_or(text, str::trim_end);
                let mark = self.mark(column, &MarkEvidence::of(texts().map(digits)))?;
                let as_truth = |text| truth(text).filter(|_| column.kind == Kind::Truth).map(f64::from);
                (texts().map(|text| mark.parse(digits(text)).or_else(|| as_truth(text))).collect(), "numbers")
            }
        };
        let value = |(index, (text, value)): (usize, (&str, Option<f64>))| match value {
            _ if is_blank_number(text) || is_own_blank(text) => Ok(f64::NAN),
            Some(value) => Ok(value),
            None => {
                let line = self.grid.line(distinct.first_row(index));
                Err(format!("the column `{name}` holds {kind}, but line {line} has `{text:.60}`"))
            }
        };
        let values =
            distinct.spread(&texts().zip(values).enumerate().map(value).collect::<Result<Vec<_>, _>>()?);
        let blanks = values.iter().filter(|value| value.is_nan()).count();
        let note =
            format!("{blanks} blanks in the column `{name}` are read as {}", column.shown(column.fill));
        Ok((values, (blanks > 0 && !column.flags_blanks).then_some(note)))
    }

    /// The stored one, unless the cells prove that the file was saved with the other.
    fn mark(&self, column: &Column, evidence: &MarkEvidence) -> Result<DecimalMark, String> {
        let (Some(stored), None, Some(cell)) = (column.decimal, evidence.proven(), evidence.ambiguous) else {
            return Ok(self.conventions.mark(&column.name, evidence)?.unwrap_or(DecimalMark::Point));
        };
        let alike = self
            .columns
            .iter()
            .zip(self.conventions.marks())
            .filter(|(other, _)| other.decimal == Some(stored));
        match unanimous(alike.filter_map(|(_, mark)| *mark)) {
            None if stored == DecimalMark::Point && self.grid.has_semicolons && cell.contains(',') => {
                Err(format!(
                    "in the column `{}`, the comma in `{cell}` may mark decimals or thousands; write it with a decimal point, as in training",
                    column.name
                ))
            }
            found => Ok(found.unwrap_or(stored)),
        }
    }

    fn categories(
        &self,
        column: &Column,
        vocabulary: &Vocabulary,
        distinct: &Distinct,
    ) -> Result<(Vec<f64>, Option<String>), String> {
        let code = |&text: &&str| match vocabulary.find(text) {
            Some(code) => code as f64,
            None if is_blank(text) || (column.flags_blanks && is_blank_number(text)) => f64::NAN,
            None if column.blanks.iter().any(|blank| blank == text) => f64::NAN,
            None => -1.0,
        };
        let codes: Vec<f64> = distinct.texts.iter().map(code).collect();
        let cells = |is_counted: fn(f64) -> bool| -> usize {
            codes
                .iter()
                .zip(&distinct.counts)
                .filter(|&(&code, _)| is_counted(code))
                .map(|(_, count)| count)
                .sum()
        };
        let (known, new, name) = (cells(|code| code >= 0.0), cells(|code| code < 0.0), &column.name);
        let unknown = distinct.texts.iter().zip(&codes).filter(|&(_, &code)| code < 0.0);
        let unknown = some_of(unknown.map(|(text, _)| format!("{text:.60}")));
        // Training may have had a long tail of rare categories itself.
        let expected = column.coverage * (known + new) as f64;
        if (known as f64) < 0.5 * expected && expected - known as f64 > FEW_CELLS as f64 {
            return Err(format!(
                "{new} of {} cells in the column `{name}` match no category that the network knows. They have {unknown}, and it knows {}",
                known + new,
                some_of(column.categories.iter().flatten())
            ));
        }
        let note =
            format!("in the column `{name}`, the network knows no {unknown}, which count as no category");
        Ok((distinct.spread(&codes), (new > 0).then_some(note)))
    }
}
