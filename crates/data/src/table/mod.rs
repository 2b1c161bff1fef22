//! Tables: a header, and a row for each example.
//!
//! A column gets its type once, in `inference`, and its features in `encoding`. The [`Column`] that holds both is
//! stored with the model, and `unlabelled` applies it to any later table.

mod column;
mod conventions;
mod curves;
mod encoding;
mod files;
mod giveaways;
mod grid;
mod header;
mod image_list;
mod inference;
mod labels;
mod numbers;
mod spelling;
mod summaries;
#[cfg(test)]
mod tests;
mod times;
mod unlabelled;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use esper_base::memory::Budget;
use esper_base::notes::{self, some_of};
use esper_base::{Error, Result, Shape, Stop};
use rayon::prelude::*;

pub use self::column::{Column, Feature, Kind};
use self::conventions::Conventions;
pub use self::encoding::MAX_CATEGORIES;
pub(crate) use self::encoding::{encode, features};
use self::files::TableFile;
pub use self::giveaways::warning as giveaway_warning;
use self::grid::Grid;
use self::header::Header;
use self::inference::{Inference, Reading, names_an_id};
pub(crate) use self::labels::is_quantity;
use self::numbers::DecimalMark;
pub use self::spelling::{BLANK_NUMBERS, BLANKS, TRUTHS};
use self::spelling::{Distinct, folded, is_blank};
pub(crate) use self::unlabelled::rows;
use crate::images::{self, ImageFile};
use crate::split::{Division, Groups, hashed};
use crate::transposition::rows_of;
use crate::{Encoding, Examples, Form, Origin, Raw, Reader, Source, progress};

/// A table's rows that have a label.
struct Labelled<'a> {
    path: &'a Path,
    grid: Grid,
    classes: Vec<String>,
    labels: Vec<u32>,
    /// The hash of each row's group.
    groups: Vec<Option<u64>>,
    /// The columns that may be learnt from.
    wanted: Vec<usize>,
}

/// `path` is where the reader's source, which is a table, has been found.
pub(crate) fn read(path: &Path, reader: &Reader) -> Result<Raw> {
    let Source::Table { label, categories, ignore, blanks, spellings, day_first, .. } =
        &reader.settings.source
    else {
        return Err(Error::in_file(path, "this source is no table"));
    };
    let blame = |cause: String| Error::in_file(path, cause);
    let mut grid = Grid::read(path, &[label.trim()], 2, reader.budget, reader.stop)?;
    let indices = |names: &[String]| {
        names.iter().map(|name| grid.column(name)).collect::<Result<BTreeSet<_>, _>>().map_err(blame)
    };
    let (categories, ignored, label) =
        (indices(categories)?, indices(ignore)?, grid.column(label).map_err(blame)?);
    let group = reader
        .settings
        .group
        .as_ref()
        .map(|name| grid.column(name))
        .transpose()
        .map_err(|cause| blame(format!("--group: {cause}")))?;
    if group == Some(label) {
        return Err(blame(
            "--group names the column of classes, so no class could be both learnt and tested".to_owned(),
        ));
    }
    let has_known_label = |grid: &Grid, row: usize| {
        let mut earlier = grid.cells(label).take(grid.len().saturating_sub(summaries::LAST_ROWS));
        !is_blank(grid.cell(row, label)) && earlier.any(|cell| cell == grid.cell(row, label))
    };
    summaries::pass_over(&mut grid, Some(label), has_known_label, path);
    let rows = grid.len();
    grid.retain(&labels::are_given(&grid, label, blanks, spellings));
    if grid.len() < rows {
        let (path, count, name) = (path.display(), rows - grid.len(), &grid.names[label]);
        notes::warn(format!("{path}: passing over {count} rows that have no `{name}`"));
    }
    let (classes, labels) =
        labels::classes(&grid, label, spellings, categories.contains(&label)).map_err(blame)?;
    let is_wanted = |column: &usize| *column != label && Some(*column) != group && !ignored.contains(column);
    let wanted: Vec<usize> = (0..grid.names.len()).filter(is_wanted).collect();
    let groups = group.map_or(vec![None; grid.len()], |column| group_names(&grid, column));
    let table = Labelled { path, grid, classes, labels, groups, wanted };

    let open: Vec<usize> =
        table.wanted.iter().copied().filter(|column| !categories.contains(column)).collect();
    if let Some(found) = image_list::find(&table.grid, &open, path, false)? {
        return table.images(found, reader);
    }
    let conventions = Conventions::new(&table.grid, open.clone());
    let inference =
        Inference { grid: &table.grid, conventions, labels: &table.labels, blanks, day_first: *day_first };
    let (columns, values, contents) = table.columns(&inference, &categories, reader)?;
    if !columns.is_empty() {
        return table.rows(columns, values, contents, reader);
    }
    match image_list::find(&table.grid, &open, path, true)? {
        Some(found) => table.images(found, reader),
        None => Err(blame("no column is left to learn from".to_owned())),
    }
}

/// A row whose cell is empty is in no group.
fn group_names(grid: &Grid, column: usize) -> Vec<Option<u64>> {
    let distinct = Distinct::of(grid.cells(column));
    let name = |text: &&str| (!is_blank(text) || *text == "NA").then(|| hashed(&folded(text)));
    distinct.spread(&distinct.texts.iter().map(name).collect::<Vec<_>>())
}

impl Labelled<'_> {
    /// The columns that can be learnt from, their values, and a hash of each row.
    fn columns(
        &self,
        inference: &Inference,
        categories: &BTreeSet<usize>,
        reader: &Reader,
    ) -> Result<(Vec<Column>, Vec<Vec<f64>>, Vec<u64>)> {
        let (mut columns, mut values, mut contents) = (Vec::new(), Vec::new(), vec![0_u64; self.grid.len()]);
        let (bar, mut unused) =
            (progress("Reading", "{pos}/{len} columns", self.wanted.len()), BTreeMap::<_, Vec<_>>::new());
        // In runs, so that only a few columns' hashes are held at once.
        for run in self.wanted.chunks(4 * rayon::current_num_threads()) {
            let read = |&column: &usize| {
                reader.stop.check().map(|()| inference.read(column, categories.contains(&column)))
            };
            for (reading, &column) in
                run.par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().zip(run)
            {
                let Reading { values: own, contents: hashes } =
                    reading.map_err(|cause| Error::in_file(self.path, cause))?;
                contents.iter_mut().zip(hashes).for_each(|(sum, hash)| *sum = sum.wrapping_add(hash));
                match own {
                    Ok((column, own)) => {
                        columns.push(column);
                        values.push(own);
                    }
                    Err(why) => unused.entry(why).or_default().push(format!("`{}`", self.grid.names[column])),
                }
            }
            bar.inc(run.len() as u64);
        }
        for (why, names) in unused {
            notes::warn(format!("{}: leaving out the column {}, {why}", self.path.display(), some_of(names)));
        }
        if reader.settings.group.is_none()
            && let Some(column) = columns.iter().find(|column| names_an_id(&column.name))
        {
            notes::inform(format!(
                "`{0}` repeats; if new rows will have other ids, --group {0:?} tests the network on such",
                column.name
            ));
        }
        Ok((columns, values, contents))
    }

    fn rows(
        &self,
        mut columns: Vec<Column>,
        mut values: Vec<Vec<f64>>,
        contents: Vec<u64>,
        reader: &Reader,
    ) -> Result<Raw> {
        let compared: Vec<_> = values
            .iter()
            .zip(&columns)
            .map(|(own, column)| (&own[..], column.kind != Kind::Category))
            .collect();
        let mut groups = Groups::of_rows(&compared, contents, &self.labels, reader.stop)?;
        groups.name(self.groups.iter().copied());
        let division = Division::new(self.path, groups, (&self.labels, &self.classes), None, reader.seen)?;
        if let Encoding::Stored(stored) = reader.encoding {
            let is_withheld = |own: &&Column| {
                self.grid.find(&own.name).is_some_and(|at| self.wanted.binary_search(&at).is_err())
            };
            if let Some(Column { name, .. }) = stored.iter().find(is_withheld) {
                let cause =
                    format!("the host was grown on other columns: it reads `{name}`, which is now left out");
                return Err(Error::in_file(self.path, cause));
            }
            (columns, values) =
                (stored.to_vec(), unlabelled::values(&self.grid, stored, self.path, reader.stop)?);
        }
        let inputs = rows_of(&values);
        drop(values);
        let (shape, classes) = (Shape::vector(columns.len()), self.classes.clone());
        let raw = Raw { shape, form: Form::Features, classes, columns, ..Raw::default() };
        let all = Examples { inputs, labels: self.labels.clone() };
        Ok(division.apply(all, |row| Origin::row(self.grid.number(row)), raw))
    }

    fn images(&self, (column, files): (usize, Vec<PathBuf>), reader: &Reader) -> Result<Raw> {
        let (path, name) = (self.path.display(), &self.grid.names[column]);
        notes::inform(format!("{path}: learning from the images that `{name}` names"));
        let others = some_of(
            self.wanted
                .iter()
                .filter(|&&other| other != column)
                .map(|&other| format!("`{}`", self.grid.names[other])),
        );
        if !others.is_empty() {
            notes::warn(format!(
                "{path}: leaving out the column {others}, as a network reads either images or columns"
            ));
        }
        let listed = |(row, path): (usize, PathBuf)| {
            let shown = self.grid.cell(row, column).to_owned();
            ImageFile { path, shown, label: self.labels[row], is_test: false, group: self.groups[row] }
        };
        images::read_list(
            self.path,
            self.classes.clone(),
            files.into_iter().enumerate().map(listed).collect(),
            reader,
        )
    }
}

/// The names in a table's header.
pub(crate) fn column_names(path: &Path, budget: Budget) -> Result<Vec<String>> {
    let header = Header::find(&mut TableFile::open(path, files::room(budget)?)?, &[], 2);
    Ok(header.map_err(|cause| Error::in_file(path, cause))?.names().map(str::to_owned).collect())
}

/// The image files that a table lists, each with its cell.
pub(crate) fn listed_images(path: &Path, budget: Budget, stop: &Stop) -> Result<Vec<(PathBuf, String)>> {
    let grid = Grid::read(path, &[], 1, budget, stop)?;
    let columns = Vec::from_iter(0..grid.names.len());
    let found = image_list::find(&grid, &columns, path, false)?
        .map(Ok)
        .or_else(|| image_list::find(&grid, &columns, path, true).transpose());
    let (column, files) = found
        .ok_or_else(|| Error::in_file(path, "this network reads images, and no column here names any"))??;
    Ok(files.into_iter().zip(grid.cells(column).map(str::to_owned)).collect())
}
