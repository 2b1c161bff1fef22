//! Which row of which layout is a table's header.

use std::collections::HashSet;
use std::path::Path;

use csv::StringRecord;
use esper_base::notes::{self, some_of};
use esper_base::spelling::unknown;

use super::files::{Layout, Row, TableFile};
use super::spelling::{bare, folded};

/// The header is among this many first rows.
const SEARCHED_ROWS: usize = 100;

pub(super) struct Header {
    pub layout: Layout,
    pub line: u64,
    pub cells: StringRecord,
    /// The rows above it.
    above: usize,
    /// Whether the file has other sheets.
    has_others: bool,
}

fn filled(row: &StringRecord) -> impl Iterator<Item = &str> {
    row.iter().map(bare).filter(|cell| !cell.is_empty())
}

impl Header {
    /// Of the first rows that have `least` cells, the one with most of the `known` names, and then the widest.
    pub fn find(file: &mut TableFile, known: &[&str], least: usize) -> Result<Self, String> {
        let (layouts, sought) =
            (file.layouts(), known.iter().map(|name| folded(name)).collect::<HashSet<_>>());
        let has_others = layouts.len() > 1 && matches!(layouts[0], Layout::Sheet(_));
        let mut found = Vec::new();
        for layout in layouts {
            let mut rows: Vec<Row> = Vec::new();
            file.read(&layout, &mut |row, _| {
                rows.extend((used(&row.1) > 0).then(|| row.clone()));
                rows.len() < SEARCHED_ROWS
            })?;
            // Any text has spaces, so they divide cells only if they do so in every row.
            let is_spaced = layout == Layout::Delimited(b' ');
            if is_spaced && (rows.len() < 3 || rows[2..].iter().any(|row| row.1.len() != rows[1].1.len())) {
                continue;
            }
            let merit = |(above, (_, row)): (usize, &Row)| {
                let names = filled(row).filter(|cell| !sought.is_empty() && sought.contains(&folded(cell)));
                // A header may lack the cell above the rows' names.
                let width = if above == 0 && lacks_first_cell(&rows) { row.len() + 1 } else { row.len() };
                (names.count(), !is_spaced, width, std::cmp::Reverse(above))
            };
            let wide = rows.iter().enumerate().filter(|(_, (_, row))| filled(row).count() >= least);
            if let Some(merit) = wide.map(merit).max() {
                let (above, (line, row)) = (merit.3.0, &rows[merit.3.0]);
                let is_shifted = matches!(layout, Layout::Delimited(_)) && lacks_first_cell(&rows[above..]);
                let cells = is_shifted.then_some("").into_iter().chain(row).collect();
                found.push((merit, Self { layout, line: *line, cells, above, has_others }));
            }
        }
        found.sort_by_key(|&(merit, _)| std::cmp::Reverse(merit));
        let most = found.first().map_or(0, |(merit, _)| merit.0);
        let rivals = found.iter().filter(|(merit, _)| most > 0 && merit.0 == most);
        let sheets: Vec<_> = rivals.filter_map(|(_, header)| header.sheet()).collect();
        if sheets.len() > 1 {
            let sheets = some_of(sheets);
            return Err(format!(
                "the sheets {sheets} each have the column `{}`; save the one to read by itself",
                known[0]
            ));
        }
        match found.into_iter().next() {
            Some((_, header)) if most > 0 || known.is_empty() => Ok(header),
            Some((_, header)) => Err(unknown("column", known[0], filled(&header.cells))),
            None => {
                Err("it needs a header and columns that commas, semicolons, tabs or bars divide".to_owned())
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        filled(&self.cells)
    }

    fn sheet(&self) -> Option<&str> {
        if let Layout::Sheet(name) = &self.layout { Some(name) } else { None }
    }

    pub fn note(&self, path: &Path) {
        if let Some(name) = self.sheet().filter(|_| self.has_others) {
            notes::inform(format!("{}: reading the sheet {name}", path.display()));
        }
        if self.above > 0 {
            let (path, line) = (path.display(), self.line);
            notes::inform(format!("{path}: the header is in line {line}; what is above it is passed over"));
        }
    }
}

/// As R writes a table: each row starts with a name of its own, and the first has no cell for those.
fn lacks_first_cell(rows: &[Row]) -> bool {
    let ([(_, header), below @ ..], mut names) = (rows, HashSet::new()) else { return false };
    below.len() > 1
        && below.iter().all(|(_, row)| row.len() == header.len() + 1 && names.insert(&row[0]))
        && below.iter().any(|(_, row)| used(row) == row.len())
}

/// How many of a row's cells there are, up to the last that is not empty.
pub(super) fn used(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| bare(cell).is_empty()).count()
}
