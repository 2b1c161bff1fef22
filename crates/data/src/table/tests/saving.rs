//! One table, saved in many ways.

use esper_base::testing::{mangled, outside, refusal, seeded};
use proptest::prelude::*;

use super::load;
use crate::Part;

const HEADER: [&str; 4] = ["price", "share", "town", "kind"];

fn rows() -> Vec<Vec<String>> {
    let row = |index: usize| {
        let price = if index % 11 == 3 { String::new() } else { format!("{}.5", 900 + 7 * (index % 40)) };
        let town = ["Ulm", "Köln, Deutz", "", "Ulm"][index % 4];
        vec![price, format!("-0.{}", 10 + index % 7), town.to_owned(), ["a", "b", "c"][index % 3].to_owned()]
    };
    [HEADER.map(String::from).into()].into_iter().chain((0..60).map(row)).collect()
}

/// With `change` applied to each cell below the header, given its column.
fn written(delimiter: u8, change: impl Fn(usize, &str) -> String) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    for (line, row) in rows().iter().enumerate() {
        writer
            .write_record(
                row.iter()
                    .enumerate()
                    .map(|(column, cell)| if line == 0 { cell.clone() } else { change(column, cell) }),
            )
            .unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

fn clean() -> String {
    written(b',', |_, cell| cell.to_owned())
}

/// With a first column of this `name`, whose cells depend on the row.
fn with_column(name: &str, cell: impl Fn(usize) -> String) -> String {
    let line = |(row, line): (usize, &str)| {
        format!("{},{line}\n", row.checked_sub(1).map_or(name.to_owned(), &cell))
    };
    clean().lines().enumerate().map(line).collect()
}

#[test]
fn between_semicolons_a_comma_before_three_digits_marks_decimals() {
    let rows = (0..40).map(|row| format!("{},125;{}\n", 1 + row % 2, ["a", "b"][row % 2]));
    let data = load(format!("size;kind\n{}", rows.collect::<String>()), "").unwrap();
    assert!(data.test_cells.iter().all(|&size| size == 1.125 || size == 2.125));
}

#[test]
fn the_test_rows_of_the_classes_that_are_kept_keep_their_numbers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, clean()).unwrap();
    let fields = format!(r#"source: Table(path: {:?}, label: "kind"), classes: ["c", "a"]"#, file.path());
    let data = crate::tests::load(&fields).unwrap();
    let in_file =
        data.origins.iter().map(|origin| rows()[origin.cells().1.parse::<usize>().unwrap()][3].clone());
    let labelled = data.part(Part::Test).labels.iter().map(|&label| data.classes[label as usize].clone());
    assert_eq!(Vec::from_iter(in_file), Vec::from_iter(labelled));
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let in_numbers = |delimiter, change: fn(&str) -> String| {
        written(
            delimiter,
            |column, cell| if column < 2 && !cell.is_empty() { change(cell) } else { cell.to_owned() },
        )
    };
    let blanks = |blank: &str| written(b',', |_, cell| if cell.is_empty() { blank } else { cell }.to_owned());
    fn grouped(cell: &str, mark: char) -> String {
        if cell.len() == 6 && !cell.starts_with('-') {
            format!("{}{mark}{}", &cell[..1], &cell[1..])
        } else {
            cell.to_owned()
        }
    }
    let texts = [
        ("semicolons and decimal commas", in_numbers(b';', |cell| cell.replace('.', ","))),
        ("decimal commas in quotes", in_numbers(b',', |cell| cell.replace('.', ","))),
        ("points between thousands", in_numbers(b';', |cell| grouped(&cell.replace('.', ","), '.'))),
        (
            "currencies",
            in_numbers(b',', |cell| format!("${}", grouped(cell, ',')).replace("$-", "\u{2212}$")),
        ),
        (
            "percentages",
            in_numbers(b'|', |cell| {
                cell.strip_prefix("-0.").map_or(cell.to_owned(), |digits| format!("-{digits} %"))
            }),
        ),
        ("tabs", written(b'\t', |_, cell| cell.to_owned())),
        ("spaces", written(b';', |_, cell| format!(" \"{cell}\" "))),
        ("a byte-order mark and CRLF", format!("\u{feff}{}", clean().replace('\n', "\r\n"))),
        ("CR", clean().replace('\n', "\r")),
        ("a title", format!("Sales by kind,,,\nkind\n\n{}", clean())),
        ("a header in capitals", clean().replacen("kind", "KIND", 1)),
        ("a separator line", format!("sep=,\n{}", clean())),
        ("blank rows", clean().replace(",b\n", ",b\n\n,,,\n")),
        ("empty columns", clean().replace('\n', ",,\n")),
        ("NA", blanks("NA")),
        ("#N/A", blanks("#N/A")),
        ("rows without a label", clean() + "1.5,2.5,Ulm,\n"),
        ("pandas's index", with_column("", |row| row.to_string())),
        ("an id", with_column("CustomerId", |row| (row * row).to_string())),
        ("row numbers", with_column("no", |row| (100 - row).to_string())),
        (
            "that index saved twice",
            with_column("Unnamed: 0", |row| (2 * row).to_string())
                .lines()
                .zip(-1..)
                .map(|(line, row)| {
                    format!("{},{line}\n", if row < 0 { String::new() } else { row.to_string() })
                })
                .collect(),
        ),
        ("R's row names", with_column("?", |row| format!("\"car {row}\"")).replacen("?,", "", 1)),
        ("spaces alone", written(b' ', |_, cell| cell.to_owned())),
        (
            "brackets",
            in_numbers(b',', |cell| {
                cell.strip_prefix('-').map_or(cell.to_owned(), |rest| format!("({rest})"))
            }),
        ),
        (
            "a mark for each column",
            written(b'\t', |column, cell| if column == 1 { cell.replace('.', ",") } else { cell.to_owned() }),
        ),
        ("units", clean().replacen('\n', "\nEUR,[%],,\n", 1)),
        ("totals", clean() + "Total,-7.8,,\n"),
        ("a note below", clean() + "\nCounted in May\n"),
        ("the header again", clean().replacen(",c\n", &format!(",c\n{}\n", HEADER.join(",")), 1)),
    ];
    let utf16: Vec<u8> =
        format!("\u{feff}{}", texts[5].1).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut zipped = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(clean().as_bytes(), Default::default()), &mut zipped)
        .unwrap();
    let expected = load(clean(), "").unwrap();
    assert_eq!((expected.shape.channels, &expected.classes[..]), (6, &["a", "b", "c"].map(String::from)[..]));
    for (what, bytes) in texts.map(|(what, text)| (what, text.into_bytes())).into_iter().chain([
        ("UTF-16", utf16),
        ("gzip", zipped),
        ("Windows-1252", clean().chars().map(|c| c as u8).collect()),
    ]) {
        let data = load(bytes, "").unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!((data.hash(), &data.columns[2]), (expected.hash(), &expected.columns[2]), "{what}");
    }
    for other in
        [with_column("name", |row| format!("tree {row}")), with_column("year", |_| "2024".to_owned())]
    {
        assert!(load(other, "").unwrap().columns.iter().map(|column| &column.name).eq(&HEADER[..3]));
    }
}

#[test]
fn workbooks_and_parquet_read_as_their_csv_does() {
    let Some(mut save) = outside::python("save_tables.py", "openpyxl, pandas, pyarrow") else { return };
    let folder = tempfile::tempdir().unwrap();
    outside::succeed(save.arg(folder.path()));
    let read = |name: &str| std::fs::read(folder.path().join(name)).unwrap();
    let expected = load(read("plain.csv"), "").unwrap();
    assert_eq!(expected.columns.len(), 7);
    for name in [
        "one.xlsx",
        "several.xlsx",
        "snappy.parquet",
        "zstd.parquet",
        "gzip.parquet",
        "lz4.parquet",
        "cp1251.csv",
    ] {
        let data = load(read(name), "").unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(
            (data.hash(), &data.test_cells.len()),
            (expected.hash(), &expected.test_cells.len()),
            "{name}"
        );
    }
    for (bytes, cause) in [
        (read("twice.xlsx"), "the sheets May, June each have the column `kind`"),
        (read("one.xlsx")[..900].to_vec(), "no workbook, or it is damaged"),
        (read("snappy.parquet")[..900].to_vec(), "Parquet file is damaged"),
    ] {
        assert!(refusal(load(bytes, "")).contains(cause), "{cause}");
    }
}

#[test]
fn a_table_that_cannot_be_read_for_certain_is_refused_with_the_cause() {
    for (text, expected) in [
        (clean().replacen("907.5", "9o7.5", 1), "`price` is mostly numbers, but line 3 has `9o7.5`"),
        (
            with_column("mass", |row| format!("{} {}", row / 2, ["kg", "g"][row % 2])),
            "`mass` is mostly numbers, but line 2 has `0 kg`",
        ),
        (with_column("mass", |row| format!("\"{row}{}5\"", [',', '.'][row % 2])), "`mass` is mostly numbers"),
        (
            clean().replacen('\n', "\n\n", 1).replacen("907.5", "9o7.5", 1).replacen("900.5", "\n900.5", 1),
            "line 5 has `9o7.5`",
        ),
        (
            "n,kind\n\"1,234\",a\n\"2,500\",b\n".to_owned(),
            "the comma in `1,234` may mark decimals or thousands",
        ),
        (clean().replacen("\"Köln, Deutz\"", "Köln, Deutz", 1), "line 3 has 5 cells, and the header 4"),
        (clean() + "Total,12\n", "line 62 has 2 cells"),
        (clean().replacen("share", "price", 1), "two columns are named `price`"),
        (clean().replacen("kind", "Kinds", 1), "unknown column `kind`; did you mean `Kinds`?"),
        (
            clean()
                .replacen("kind", "class", 1)
                .lines()
                .zip(0..)
                .map(|(line, row)| {
                    format!("{line},{}\n", if row == 0 { "kind".to_owned() } else { row.to_string() })
                })
                .collect(),
            "not a quantity",
        ),
        (HEADER.join(","), "it has 0 rows"),
        (String::new(), "it needs a header"),
        ("\u{89}PNG\0\0".to_owned(), "save it as \"CSV UTF-8\""),
    ] {
        let message = refusal(load(text, ""));
        assert!(message.contains(expected), "{message}");
    }
    assert!(refusal(load(clean(), r#"ignore: ["twon"]"#)).contains("did you mean `town`"));
}

#[test]
fn a_scene_can_say_which_columns_are_categories_and_which_to_ignore() {
    let doors = with_column("doors", |row| ["2", "3", "4", "5"][row % 4].to_owned());
    assert_eq!(load(&doors, "").unwrap().shape.channels, 7);
    assert_eq!(load(&doors, r#"categories: ["doors"]"#).unwrap().shape.channels, 10);
    assert_eq!(load(&doors, r#"ignore: ["doors"]"#).unwrap().hash(), load(clean(), "").unwrap().hash());
}

#[test]
fn only_training_rows_decide_the_features() {
    let towns = |text: String| load(text, "").unwrap();
    let (expected, clean) = (towns(clean()), clean());
    let with_rare_town = |line: &str| towns(format!("{clean}{line}\n"));
    let is_tested = |data: &crate::Dataset| data.part(Part::Test).len() > expected.part(Part::Test).len();
    let data = (0..).map(|price| with_rare_town(&format!("{price}e9,5.5,Bonn,a"))).find(is_tested).unwrap();
    assert_eq!((&data.columns, data.part(Part::Train)), (&expected.columns, expected.part(Part::Train)));
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn any_bytes_are_a_table_or_a_refusal(bytes in mangled(clean().into_bytes())) {
        prop_assert!(matches!(load(bytes, ""), Ok(_) | Err(esper_base::Error::Input(_))));
    }
}
