use proptest::prelude::*;

use crate::data::{Dataset, Part};
use crate::scene::tests::{mangled, seeded};
use crate::testing::refusal;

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

fn load(bytes: impl AsRef<[u8]>, fields: &str) -> crate::Result<Dataset> {
    let (file, mut scene) = (tempfile::NamedTempFile::new().unwrap(), crate::scene::Scene::default());
    std::fs::write(&file, bytes).unwrap();
    scene.set("data.source", &format!(r#"Table({:?}, "kind", {fields})"#, file.path())).unwrap();
    crate::Options::default().data(&scene)
}

#[test]
fn numbers_are_standardised_categories_are_one_hot_and_blanks_are_filled_from_the_training_part() {
    let text = "size,colour,kind\n1,red,a\n2,red,a\n3,blue,a\n,red,a\n100,,a\n5,red,b\n6,blue,b\n7,red,b\n8,red,b\n9,blue,b\n";
    let data = load(text, "").unwrap();
    let rows = |part: Part| data.part(part).floats().collect::<Vec<_>>().as_chunks::<3>().0.to_vec();
    let mut sizes: Vec<f32> = rows(Part::Train).iter().map(|row| row[0]).collect();
    assert!((sizes.iter().sum::<f32>() / 7.0 - data.mean[0]).abs() < 1e-5);
    assert_eq!((&data.mean[1..], &data.deviation[1..]), (&[0.0; 2][..], &[1.0; 2][..]));
    sizes.sort_by(f32::total_cmp);
    let (all, fill) = ([Part::Train, Part::Validation, Part::Test].map(rows).concat(), data.columns[0].fill);
    assert_eq!((fill, all.iter().filter(|row| row[0] == fill).count()), (sizes[3], 2));
    assert_eq!(data.columns[1].categories, Some(vec!["blue".to_owned(), "red".to_owned()]));
    assert!(all.contains(&[3.0, 1.0, 0.0]) && all.contains(&[100.0, 0.0, 1.0]), "{all:?}");
    assert_eq!(data.part(Part::Test).labels.iter().sum::<u32>(), 1, "one row of each class is tested");
}

#[test]
fn between_semicolons_a_comma_before_three_digits_marks_decimals() {
    let rows = (0..40).map(|row| format!("{},125;{}\n", 1 + row % 2, ["a", "b"][row % 2]));
    let data = load(format!("size;kind\n{}", rows.collect::<String>()), "").unwrap();
    assert!(data.part(Part::Train).floats().all(|size| size == 1.125 || size == 2.125));
}

#[test]
fn the_test_rows_of_the_classes_that_are_kept_keep_their_numbers() {
    let (file, mut scene) = (tempfile::NamedTempFile::new().unwrap(), crate::scene::Scene::default());
    std::fs::write(&file, clean()).unwrap();
    scene
        .set("data", &format!(r#"(source: Table({:?}, "kind"), classes: ["c", "a"])"#, file.path()))
        .unwrap();
    let data = crate::Options::default().data(&scene).unwrap();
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
        ("names", with_column("name", |row| format!("tree {row}"))),
        ("a constant", with_column("year", |_| "2024".to_owned())),
    ];
    let utf16: Vec<u8> =
        format!("\u{feff}{}", texts[5].1).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut zipped = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(clean().as_bytes(), Default::default()), &mut zipped)
        .unwrap();
    let expected = load(clean(), "").unwrap();
    assert_eq!((expected.shape.channels, &expected.classes[..]), (4, &["a", "b", "c"].map(String::from)[..]));
    for (what, bytes) in texts
        .map(|(what, text)| (what, text.into_bytes()))
        .into_iter()
        .chain([("UTF-16", utf16), ("gzip", zipped)])
    {
        let data = load(bytes, "").unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!((data.hash(), &data.columns), (expected.hash(), &expected.columns), "{what}");
    }
}

#[test]
fn a_table_that_cannot_be_read_for_certain_is_refused_with_the_cause() {
    let latin: Vec<u8> = clean().chars().map(|c| c as u8).collect();
    for (text, expected) in [
        (clean().replacen("907.5", "9o7.5", 1), "`price` is mostly numbers, but line 3 has `9o7.5`"),
        (clean().replacen("907.5", "1e39", 1), "line 3 has `1e39`"),
        (
            with_column("mass", |row| format!("{} kg", row / 2)),
            "`mass` is mostly numbers, but line 2 has `0 kg`",
        ),
        (with_column("mass", |row| format!("\"{},5\"", row % 3)), "`mass` is mostly numbers"),
        (
            "n,kind\n\"1,234\",a\n\"2,500\",b\n".to_owned(),
            "the comma in `1,234` may mark decimals or thousands",
        ),
        (clean().replacen("\"Köln, Deutz\"", "Köln, Deutz", 1), "line 3 has 5 cells, and the header 4"),
        (clean() + "Total,12\n", "line 62 has 2 cells"),
        (clean().repeat(2), "line 62 repeats the header"),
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
        ("PK\u{3}\u{4}\0\0".to_owned(), "save it as \"CSV UTF-8\""),
    ] {
        let message = refusal(load(text, ""));
        assert!(message.contains(expected), "{message}");
    }
    assert!(refusal(load(latin, "")).contains("not UTF-8"));
    assert!(refusal(load(clean(), r#"ignore: ["twon"]"#)).contains("did you mean `town`"));
}

#[test]
fn a_scene_can_say_which_columns_are_categories_and_which_to_ignore() {
    let doors = with_column("doors", |row| ["2", "3", "4", "5more"][row % 4].to_owned());
    assert!(refusal(load(&doors, "")).contains("data.source.categories"));
    assert_eq!(load(&doors, r#"categories: ["doors"]"#).unwrap().shape.channels, 8);
    assert_eq!(load(&doors, r#"ignore: ["doors"]"#).unwrap().hash(), load(clean(), "").unwrap().hash());
}

#[test]
fn a_category_that_only_the_test_part_has_counts_as_none_and_numeric_classes_go_by_value() {
    let expected = load(clean(), "").unwrap();
    let tested: Vec<f32> = expected.part(Part::Test).floats().collect();
    let row = tested.chunks(4).find(|row| row[0] != expected.columns[0].fill).unwrap();
    let start = format!("{},{},", row[0], format_args!("{:.2}", row[1]));
    let line = clean().lines().find(|line| line.starts_with(&start)).unwrap().to_owned();
    let data = load(clean().replace(&line, &format!("{start}Bonn,{}", &line[line.len() - 1..])), "").unwrap();
    assert_eq!((&data.columns, data.part(Part::Train)), (&expected.columns, expected.part(Part::Train)));
    assert!(
        data.part(Part::Test)
            .floats()
            .collect::<Vec<_>>()
            .chunks(4)
            .any(|found| found == [row[0], row[1], 0.0, 0.0])
    );

    let numbered = clean().replace(",a\n", ",10\n").replace(",b\n", ",9\n").replace(",c\n", ",9.0\n");
    assert_eq!(load(numbered, "").unwrap().classes, ["9", "10"]);
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn any_bytes_are_a_table_or_a_refusal(bytes in mangled(clean().into_bytes())) {
        prop_assert!(matches!(load(bytes, ""), Ok(_) | Err(crate::Error::Input(_))));
    }
}
