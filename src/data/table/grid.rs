//! A table's file as named columns of text.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use csv::StringRecord;
use unicode_normalization::UnicodeNormalization;

use crate::data::files::unzipped;
use crate::error::{Error, Result};
use crate::memory::Budget;
use crate::notes;
use crate::scene::unknown;

const MAX_BYTES: usize = 1 << 30;
const MAX_COLUMNS: usize = 100_000;
/// The memory that reading takes for each byte of a file of short cells.
const BYTES_PER_BYTE: f64 = 32.0;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is among this many first rows.
const SEARCHED_ROWS: usize = 100;

pub(super) struct Grid {
    pub names: Vec<String>,
    /// None is blank, and each has a cell for every column.
    pub rows: Vec<StringRecord>,
    pub delimiter: u8,
}

/// Without the spaces around it, or the quotes that a space or an apostrophe hid from `csv`.
pub(super) fn cell(row: &StringRecord, column: usize) -> &str {
    let text = row[column].trim();
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// The same for texts that differ only in letter case, in a final full stop, or in how Unicode spells them.
pub(super) fn folded(text: &str) -> String {
    text.trim().trim_end_matches('.').nfkc().collect::<String>().to_lowercase()
}

pub(super) fn line_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

fn filled(row: &StringRecord) -> impl DoubleEndedIterator<Item = usize> {
    (0..row.len()).filter(|&column| !cell(row, column).is_empty())
}

/// The rows that are not blank.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // From valid text in memory, and with rows of any length allowed, no row fails.
    reader.into_records().flatten().filter(|row| filled(row).next().is_some())
}

impl Grid {
    /// The header is the widest of the first rows that has `least` cells, and among them one of any `known`
    /// names. It also tells the delimiter.
    pub fn read(path: &Path, known: &[&str], least: usize, budget: Budget) -> Result<Self> {
        let text = text_of(path, budget)?;
        let first_rows = |delimiter| {
            rows(&text, delimiter)
                .take(SEARCHED_ROWS)
                .enumerate()
                .map(move |(above, row)| (delimiter, above, row))
        };
        let mut candidates: Vec<_> = DELIMITERS
            .into_iter()
            .flat_map(first_rows)
            .filter(|(.., row)| filled(row).count() >= least)
            .collect();
        candidates.sort_by_key(|(_, above, row)| (std::cmp::Reverse(row.len()), *above));
        let sought: BTreeSet<String> = known.iter().map(|name| folded(name)).collect();
        let is_header = |row: &StringRecord| {
            known.is_empty() || filled(row).any(|column| sought.contains(&folded(cell(row, column))))
        };
        let Some((delimiter, above, header)) = candidates.iter().find(|(.., row)| is_header(row)) else {
            let cause = match candidates.first() {
                Some((.., row)) => unknown("column", known[0], filled(row).map(|column| cell(row, column))),
                None => {
                    "it needs a header and columns that commas, semicolons, tabs or bars divide".to_owned()
                }
            };
            return Err(Error::in_file(path, cause));
        };
        if *above > 0 {
            notes::inform(format!(
                "{}: the header is in line {}; what is above it is passed over",
                path.display(),
                line_of(header)
            ));
        }
        Self::below(header, rows(&text, *delimiter).skip(above + 1).collect(), *delimiter)
            .map_err(|cause| Error::in_file(path, cause))
    }

    fn below(header: &StringRecord, rows: Vec<StringRecord>, delimiter: u8) -> Result<Self, String> {
        // Spreadsheets pad some rows with empty cells.
        let used = |row: &StringRecord| filled(row).next_back().map_or(0, |last| last + 1);
        let width = rows.iter().map(used).filter(|&used| used <= header.len()).fold(used(header), usize::max);
        if width > MAX_COLUMNS || rows.is_empty() {
            return Err(format!(
                "it has {} rows of {width} columns; it needs some rows, of at most {MAX_COLUMNS} columns",
                rows.len()
            ));
        }
        if let Some(row) = rows.iter().find(|row| row.len() < width || used(row) > width) {
            return Err(format!(
                "line {} has {} cells, and the header {width}; mend or remove it. A cell that holds {:?} or a quote must be in quotes",
                line_of(row),
                row.len(),
                char::from(delimiter)
            ));
        }
        if let Some(row) =
            rows.iter().find(|row| (0..width).all(|column| cell(row, column) == cell(header, column)))
        {
            return Err(format!("line {} repeats the header; remove it", line_of(row)));
        }
        let name = |column: usize| match cell(header, column) {
            "" => format!("Unnamed: {column}"),
            name => name.to_owned(),
        };
        let (names, mut seen): (Vec<String>, _) = ((0..width).map(name).collect(), BTreeSet::new());
        match names.iter().find(|&name| !seen.insert(name)) {
            Some(twice) => Err(format!("two columns are named `{twice}`; rename one")),
            None => Ok(Self { names, rows, delimiter }),
        }
    }

    pub fn column(&self, name: &str) -> Result<usize, String> {
        let exact = self.names.iter().position(|known| known == name.trim());
        let found = exact.or_else(|| self.names.iter().position(|known| folded(known) == folded(name)));
        found.ok_or_else(|| unknown("column", name, self.names.iter().map(String::as_str)))
    }

    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| cell(row, column))
    }
}

fn text_of(path: &Path, budget: Budget) -> Result<String> {
    let (room, mut bytes) = (MAX_BYTES.min((budget.check(&[])? / BYTES_PER_BYTE) as usize), Vec::new());
    let mut read = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len() as usize;
        if size > room {
            Ok(size)
        } else {
            unzipped(BufReader::new(file))?.take(room as u64 + 1).read_to_end(&mut bytes)
        }
    };
    if read().map_err(|cause| Error::in_file(path, cause))? > room {
        return Err(Error::in_file(
            path,
            format!(
                "the table passes {} MB, which is 1 GiB or what fits in memory; take a sample of its rows",
                room / 1_000_000
            ),
        ));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        // `csv` counts only line feeds as lines.
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => Err(Error::in_file(
            path,
            "this is not UTF-8 or UTF-16 text; in a spreadsheet, save it as \"CSV UTF-8\"",
        )),
    }
}
