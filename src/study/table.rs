//! Tables: aligned in a terminal, Markdown when pasted, or CSV.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Table {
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

impl Table {
    /// Without the notes. A name in the header starts with our own words, so it is no formula.
    pub fn csv(&self) -> String {
        // A spreadsheet that divides cells by semicolons or tabs would start one inside unquoted text.
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
        for row in &self.rows {
            // Writing lines of one length to memory cannot fail.
            let _ = writer.write_record(row.iter().map(|cell| inert(cell)));
        }
        let name = |name: &String| match name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            true => name.clone(),
            false => format!("\"{}\"", name.replace('"', "\"\"")),
        };
        format!(
            "{}\n{}",
            self.header.iter().map(name).collect::<Vec<_>>().join(","),
            String::from_utf8_lossy(&writer.into_inner().unwrap_or_default())
        )
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped =
            |row: &Vec<String>| row.iter().map(|cell| cell.replace('|', "\\|").replace('\n', " ")).collect();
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
