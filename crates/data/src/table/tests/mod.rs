mod labels;
mod new_rows;
mod saving;
mod types;

use crate::Dataset;

/// The table in `bytes`, whose label is `kind`. `fields` are more of its source's.
fn load(bytes: impl AsRef<[u8]>, fields: &str) -> crate::Result<Dataset> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("table");
    std::fs::write(&file, bytes).unwrap();
    crate::tests::load(&format!(r#"source: Table(path: {file:?}, label: "kind", {fields})"#))
}

/// 120 rows with a measurement, and the cells that `x` and `kind` give each.
fn table(x: impl Fn(usize) -> String, kind: impl Fn(usize) -> String) -> String {
    let row = |row: usize| {
        format!("{},\"{}\",\"{}\"\n", (row * row % 997) as f64 / 8.0 + 0.0625, x(row), kind(row))
    };
    format!("size,x,kind\n{}", (0..120).map(row).collect::<String>())
}

fn cycling<'a>(cells: &'a [&str]) -> impl Fn(usize) -> String + 'a {
    |row| cells[row % cells.len()].to_owned()
}

/// With classes that have nothing to do with `x`.
fn with_x(x: impl Fn(usize) -> String) -> String {
    table(x, |row| ["a", "b"][row / 60].to_owned())
}
