//! What a fit's tables are made with.

use crate::table::Table;

pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    note: &str,
) -> Table {
    Table {
        header: header.map(String::from).into(),
        rows: rows.map(Vec::from).collect(),
        notes: vec![note.to_owned()],
    }
}

pub(super) fn share(part: usize, whole: usize) -> String {
    if whole == 0 { "-".to_owned() } else { format!("{:.1}", 100.0 * part as f64 / whole as f64) }
}
