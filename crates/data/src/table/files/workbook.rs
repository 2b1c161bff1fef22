//! A spreadsheet's own file.

use std::io::Cursor;
use std::sync::Arc;

use calamine::{Data, Reader, SheetType, Sheets};

use super::{MAX_COLUMNS, Row, Sink, number_text};

pub struct Workbook(Sheets<Cursor<Arc<[u8]>>>);

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("this is no workbook, or it is damaged or locked ({cause}); save it as .xlsx or \"CSV UTF-8\"")
}

fn text(cell: &Data) -> String {
    match cell {
        Data::Float(number) => number_text(number),
        Data::Bool(truth) => if *truth { "TRUE" } else { "FALSE" }.to_owned(),
        Data::DateTime(time) if time.is_duration() => number_text(time.as_f64()),
        Data::DateTime(time) => time.as_datetime().map_or(String::new(), |moment| match time.as_f64() {
            ..1.0 => moment.time().to_string(),
            days if days.fract() == 0.0 => moment.date().to_string(),
            _ => moment.to_string(),
        }),
        other => other.to_string(),
    }
}

/// Gathers cells, which come in the order of their rows.
struct Rows<'a> {
    sink: Sink<'a>,
    row: Row,
    /// Of the sheet, by its own account.
    height: f64,
}

impl Rows<'_> {
    /// Returns whether more are wanted.
    fn add(&mut self, (row, column): (u32, u32), cell: &Data) -> bool {
        let (line, column) = (u64::from(row) + 1, (column as usize).min(MAX_COLUMNS));
        if line != self.row.0 && !self.finish_row() {
            return false;
        }
        self.row.0 = line;
        if *cell != Data::Empty {
            (self.row.1.len()..column).for_each(|_| self.row.1.push_field(""));
            self.row.1.push_field(&text(cell));
        }
        true
    }

    fn finish_row(&mut self) -> bool {
        let wants_more = (self.sink)(&self.row, self.row.0 as f64 / self.height);
        self.row.1.clear();
        wants_more
    }
}

impl Workbook {
    pub fn open(bytes: Vec<u8>) -> Result<Self, String> {
        calamine::open_workbook_auto_from_rs(Cursor::new(bytes.into())).map(Self).map_err(damaged)
    }

    pub fn sheets(&self) -> Vec<String> {
        let sheets = self.0.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        sheets.map(|sheet| sheet.name.clone()).collect()
    }

    pub fn read(&mut self, name: &str, sink: Sink) -> Result<(), String> {
        let mut rows = Rows { sink, row: Row::default(), height: 1.0 };
        // Cell by cell, since one far cell would make the whole range vast.
        if let Sheets::Xlsx(book) = &mut self.0 {
            let mut cells = book.worksheet_cells_reader(name).map_err(damaged)?;
            rows.height += f64::from(cells.dimensions().end.0);
            while let Some(cell) = cells.next_cell().map_err(damaged)? {
                if !rows.add(cell.get_position(), &cell.get_value().clone().into()) {
                    return Ok(());
                }
            }
        } else {
            let range = self.0.worksheet_range(name).map_err(damaged)?;
            let (top, left) = range.start().unwrap_or_default();
            rows.height += range.height() as f64;
            if !range
                .used_cells()
                .all(|(row, column, cell)| rows.add((top + row as u32, left + column as u32), cell))
            {
                return Ok(());
            }
        }
        rows.finish_row();
        Ok(())
    }
}
