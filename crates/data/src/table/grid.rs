//! A table's file as named columns of text.

use std::collections::HashMap;
use std::path::Path;

use esper_base::memory::Budget;
use esper_base::notes::{self, some_of};
use esper_base::spelling::unknown;
use esper_base::{Error, Result, Stop};

use super::files::{self, Layout, MAX_COLUMNS, Row, TableFile};
use super::header::{Header, used};
use super::spelling::{bare, folded};
use crate::progress;

/// A column's cells, end to end.
#[derive(Clone, Default)]
struct Cells {
    text: String,
    ends: Vec<u32>,
}

/// Where a row is.
#[derive(Clone, Copy)]
struct Position {
    line: u64,
    /// Among the rows below the header that are not blank.
    number: usize,
    /// Among the stored cells.
    index: usize,
}

pub(super) struct Grid {
    pub names: Vec<String>,
    columns: Vec<Cells>,
    rows: Vec<Position>,
    pub has_semicolons: bool,
    /// Each column by its name, and by that name folded.
    by_name: [HashMap<String, usize>; 2],
}

impl Grid {
    /// The header has `least` cells or more, and among them one of any `known` names.
    pub fn read(path: &Path, known: &[&str], least: usize, budget: Budget, stop: &Stop) -> Result<Self> {
        let (room, blame) = (files::room(budget)?, |cause| Error::in_file(path, cause));
        let mut file = TableFile::open(path, room)?;
        let header = Header::find(&mut file, known, least).map_err(blame)?;
        header.note(path);
        let mut body = Body::below(&header, room);
        let (bar, mut failure) = (progress("Reading", "{percent}%", 1_000), None);
        let mut add = |row: &Row, share: f64| {
            if row.0.is_multiple_of(64) {
                bar.set_position((1_000.0 * share) as u64);
            }
            failure = stop.check().and_then(|()| body.add(row).map_err(blame)).err();
            failure.is_none()
        };
        file.read(&header.layout, &mut add).map_err(blame)?;
        failure.map_or(Ok(()), Err)?;
        for (lines, what) in
            [(&body.headers, "repeats the header"), (&body.footers, "is a note below the table")]
        {
            if !lines.is_empty() {
                let lines = some_of(lines.iter().map(u64::to_string));
                notes::warn(format!("{}: passing over line {lines}, which {what}", path.display()));
            }
        }
        body.finish().map_err(blame)
    }

    pub fn column(&self, name: &str) -> Result<usize, String> {
        self.find(name).ok_or_else(|| unknown("column", name, self.names.iter().map(String::as_str)))
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name[0].get(name.trim()).or_else(|| self.by_name[1].get(&folded(name))).copied()
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        let (Cells { text, ends }, index) = (&self.columns[column], self.rows[row].index);
        &text[index.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[index] as usize]
    }

    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(move |row| self.cell(row, column))
    }

    pub fn line(&self, row: usize) -> u64 {
        self.rows[row].line
    }

    /// The index that a row had before any was passed over.
    pub fn number(&self, row: usize) -> usize {
        self.rows[row].number
    }

    pub fn retain(&mut self, is_kept: &[bool]) {
        let mut is_kept = is_kept.iter();
        self.rows.retain(|_| is_kept.next() == Some(&true));
    }
}

/// The rows below a header, as they come.
struct Body<'a> {
    header: &'a Header,
    columns: Vec<Cells>,
    rows: Vec<Position>,
    /// The bytes that it holds, and may hold.
    bytes: (usize, usize),
    /// The lines that repeat the header, and those of one cell that no row has followed.
    headers: Vec<u64>,
    footers: Vec<u64>,
}

impl<'a> Body<'a> {
    fn below(header: &'a Header, room: usize) -> Self {
        let columns = vec![Cells::default(); header.cells.len().min(MAX_COLUMNS + 1)];
        Self { header, columns, rows: Vec::new(), bytes: (0, room), headers: Vec::new(), footers: Vec::new() }
    }

    fn ragged(&self, line: u64, cells: usize) -> String {
        let hint = match self.header.layout {
            Layout::Delimited(delimiter) => {
                format!(". A cell that holds {:?} or a quote must be in quotes", char::from(delimiter))
            }
            _ => String::new(),
        };
        format!(
            "line {line} has {cells} cells, and the header {}; mend or remove it{hint}",
            used(&self.header.cells)
        )
    }

    fn add(&mut self, (line, row): &Row) -> Result<(), String> {
        let (header, filled, width) = (&self.header.cells, used(row), used(&self.header.cells));
        if *line <= self.header.line || filled == 0 {
            return Ok(());
        } else if width > MAX_COLUMNS {
            return Err(format!("it has {width} columns; a table may have at most {MAX_COLUMNS}"));
        }
        // A sheet's rows end with their last value.
        let is_text = matches!(self.header.layout, Layout::Delimited(_));
        let is_short = is_text && row.len() < width;
        if is_short && filled == 1 && row[0].contains(char::is_alphabetic) && !self.rows.is_empty() {
            self.footers.push(*line);
            return Ok(());
        } else if let Some(&line) = self.footers.first() {
            return Err(self.ragged(line, 1));
        } else if is_short || (is_text && filled > self.columns.len()) || filled > MAX_COLUMNS {
            return Err(self.ragged(*line, row.len()));
        }
        let number = self.rows.len() + self.headers.len();
        if filled == width
            && row
                .iter()
                .zip(header)
                .all(|(cell, name)| bare(cell).trim_start_matches('\u{feff}') == bare(name))
        {
            self.headers.push(*line);
            return Ok(());
        }
        let blank = Cells {
            text: String::new(),
            ends: vec![0; if filled > self.columns.len() { self.rows.len() } else { 0 }],
        };
        self.bytes.0 += row.as_slice().len()
            + self.columns.len()
            + filled.saturating_sub(self.columns.len()) * self.rows.len();
        if self.bytes.0 > self.bytes.1 {
            return Err(files::too_large(self.bytes.1));
        }
        self.columns.resize(self.columns.len().max(filled), blank);
        for (Cells { text, ends }, cell) in
            self.columns.iter_mut().zip(row.iter().chain(std::iter::repeat("")))
        {
            text.push_str(bare(cell));
            ends.push(text.len() as u32);
        }
        self.rows.push(Position { line: *line, number, index: self.rows.len() });
        Ok(())
    }

    fn finish(self) -> Result<Grid, String> {
        let Self { header, mut columns, rows, .. } = self;
        if rows.is_empty() {
            return Err("it has 0 rows below its header".to_owned());
        }
        // Spreadsheets pad rows with empty cells.
        let filled = columns.iter().rposition(|cells| !cells.text.is_empty()).map_or(0, |last| last + 1);
        columns.truncate(filled.max(used(&header.cells)));
        let (mut names, mut by_name) = (Vec::new(), <[HashMap<_, _>; 2]>::default());
        let given: Vec<&str> =
            (0..columns.len()).map(|column| header.cells.get(column).map_or("", bare)).collect();
        let taken: Vec<&str> = given.iter().copied().filter(|name| name.starts_with("Unnamed: ")).collect();
        for (column, &name) in given.iter().enumerate() {
            // As pandas names them.
            let unnamed = |repeat| {
                format!("Unnamed: {column}") + &if repeat > 0 { format!(".{repeat}") } else { String::new() }
            };
            let free = || (0..).map(unnamed).find(|name| !taken.contains(&&name[..])).unwrap_or_default();
            names.push(if name.is_empty() { free() } else { name.to_owned() });
            if by_name[0].insert(names[column].clone(), column).is_some() {
                return Err(format!("two columns are named `{name}`; rename one"));
            }
            by_name[1].entry(folded(&names[column])).or_insert(column);
        }
        Ok(Grid { names, columns, rows, has_semicolons: header.layout == Layout::Delimited(b';'), by_name })
    }
}
