//! The kinds of file that hold a table. Each gives rows of text, with typed cells in one plain spelling.

mod delimited;
mod parquet;
mod workbook;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use csv::StringRecord;
use esper_base::memory::Budget;
use esper_base::{Error, Result};

use crate::files::unzipped;

const MAX_BYTES: usize = 1 << 30;
/// The memory that reading takes for each byte of a file of short cells.
const BYTES_PER_BYTE: f64 = 32.0;
pub(super) const MAX_COLUMNS: usize = 100_000;

/// A row's cells, and its line in the file.
pub(super) type Row = (u64, StringRecord);
/// Takes a row, and the share of the file that has been read. Returns whether it wants more.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&Row, f64) -> bool;

/// One way to take a file for a table.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Layout {
    Delimited(u8),
    Sheet(String),
    Parquet,
}

pub(super) enum TableFile {
    Text(String),
    Workbook(Box<workbook::Workbook>),
    Parquet(parquet::Parquet),
}

/// The most bytes of text that a table may hold.
pub(super) fn room(budget: Budget) -> Result<usize> {
    Ok(MAX_BYTES.min((budget.check(&[])? / BYTES_PER_BYTE) as usize))
}

pub(super) fn too_large(room: usize) -> String {
    format!(
        "the table passes {} MB, which is 1 GiB or what fits in memory; take a sample of its rows",
        room / 1_000_000
    )
}

/// With a last 0 if it has three decimals, which would also pass for a group of thousands.
fn number_text(number: impl ToString) -> String {
    let text = number.to_string();
    if text.rsplit_once('.').is_some_and(|(_, decimals)| decimals.len() == 3) { text + "0" } else { text }
}

impl TableFile {
    pub fn open(path: &Path, room: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut read = || {
            let file = File::open(path)?;
            match file.metadata()?.len() as usize {
                size if size > room => Ok(size),
                _ => unzipped(BufReader::new(file))?.take(room as u64 + 1).read_to_end(&mut bytes),
            }
        };
        let opened = match (read().map_err(|cause| Error::in_file(path, cause))?, &bytes[..]) {
            (size, _) if size > room => Err(too_large(room)),
            (
                _,
                [b'P', b'A', b'R', b'1', .., b'P', b'A', b'R', b'1'] | [b'P', b'A', b'R', b'1', 0x15, ..],
            ) => parquet::Parquet::open(bytes).map(Self::Parquet),
            (_, [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..]) => {
                workbook::Workbook::open(bytes).map(|book| Self::Workbook(Box::new(book)))
            }
            _ => delimited::decoded(&bytes).map(Self::Text),
        };
        opened.map_err(|cause| Error::in_file(path, cause))
    }

    pub fn layouts(&self) -> Vec<Layout> {
        match self {
            Self::Text(_) => delimited::DELIMITERS.map(Layout::Delimited).into(),
            Self::Workbook(book) => book.sheets().into_iter().map(Layout::Sheet).collect(),
            Self::Parquet(_) => vec![Layout::Parquet],
        }
    }

    /// Hands `sink` the rows that one of its `layouts` gives.
    pub fn read(&mut self, layout: &Layout, sink: Sink) -> Result<(), String> {
        match (self, layout) {
            (Self::Text(text), &Layout::Delimited(delimiter)) => delimited::read(text, delimiter, sink),
            (Self::Workbook(book), Layout::Sheet(name)) => book.read(name, sink),
            (Self::Parquet(file), _) => file.read(sink),
            _ => Ok(()),
        }
    }
}
