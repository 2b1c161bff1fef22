//! Tables: aligned in a terminal, Markdown when pasted, or CSV.

use std::fmt;

use esper_base::notes::printable;
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Sentences that go beneath it.
    pub notes: Vec<String>,
}

/// With an apostrophe before text that a spreadsheet would take for a formula.
fn inert(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula && !text.parse().is_ok_and(f64::is_finite) { format!("'{text}") } else { text.to_owned() }
}

/// Without its end, and with no control code.
pub(crate) fn csv_line(cells: &[String]) -> String {
    // A spreadsheet that divides cells by semicolons or tabs would start one inside unquoted text.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .buffer_capacity(256)
        .from_writer(Vec::new());
    // Writing to memory cannot fail.
    let _ = writer.write_record(cells.iter().map(|cell| printable(&inert(cell))));
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).trim_end().to_owned()
}

impl Table {
    /// Without the notes. A name in the header starts with our own words, so it is no formula.
    pub fn csv(&self) -> String {
        let name = |name: &String| match name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            true => name.clone(),
            false => format!("\"{}\"", printable(name).replace('"', "\"\"")),
        };
        let header = self.header.iter().map(name).collect::<Vec<_>>().join(",");
        [header]
            .into_iter()
            .chain(self.rows.iter().map(|row| csv_line(row)))
            .map(|line| line + "\n")
            .collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |row: &Vec<String>| {
            row.iter().map(|cell| printable(cell).replace('|', "\\|").replace('\n', " ")).collect()
        };
        let mut lines: Vec<Vec<String>> = [&self.header].into_iter().chain(&self.rows).map(escaped).collect();
        let width =
            |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).max(3);
        let widths: Vec<usize> = (0..self.header.len()).map(width).collect();
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        for line in lines {
            line.iter().zip(&widths).try_for_each(|(cell, width)| write!(f, "| {cell:width$} "))?;
            writeln!(f, "|")?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

/// As `12.3 G`.
pub(crate) fn abbreviated(count: f64) -> String {
    let thousands = (0..6).find(|&power| count < 999.95 * 1e3_f64.powi(power)).unwrap_or(6);
    match ["", "k", "M", "G", "T", "P", "E"][thousands as usize] {
        "" => format!("{count:.0}"),
        prefix => format!("{:.1} {prefix}", count / 1e3_f64.powi(thousands)),
    }
}
