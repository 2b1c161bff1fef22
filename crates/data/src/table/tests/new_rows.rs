//! Stored columns, applied to other files.

use esper_base::Stop;
use esper_base::memory::Budget;
use esper_base::testing::refusal;

use super::*;
use crate::{Column, Unlabelled};

fn columns(x: impl Fn(usize) -> String) -> Vec<Column> {
    load(with_x(x), "").unwrap().columns
}

fn read(columns: &[Column], text: &str) -> crate::Result<Unlabelled> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    super::super::rows(file.path(), columns, Budget::default(), &Stop::default())
}

/// Reads the `cells` that bars divide as the column `x`.
fn features(columns: &[Column], cells: &str) -> crate::Result<Vec<u8>> {
    let rows: String = cells.split('|').map(|cell| format!("{cell}\t5\n")).collect();
    read(columns, &format!("X\tsize\n{rows}")).map(|rows| rows.inputs)
}

#[test]
fn another_spelling_gives_the_same_features() {
    let days = |row: usize| format!("{}/03/2024", 1 + row % 28);
    let cases: [(&dyn Fn(usize) -> String, &str, &[&str]); 9] = [
        (&cycling(&["True", "False"]), "True|False", &["1|0", "yes|NO", "1.0|0.0", "WAHR|FALSCH"]),
        (&cycling(&["1", "0"]), "1|0", &["TRUE|FALSE", "y|n"]),
        (&cycling(&["0123", "0456", "7890"]), "0123|7890", &["123|7890", "123.0|7890.0", "'0123'|=\"7890\""]),
        (&cycling(&["red", "blue", ""]), "red|", &[" RED |NA", "Red|None"]),
        (&cycling(&["EU", "NA", "AS"]), "NA|EU", &["|eu"]),
        (
            &days,
            "02/03/2024|05/03/2024",
            &["2024-03-02|2024-03-05", "2.3.2024|5.3.2024", "2 March 2024|Mar 5, 2024", "45353|45356"],
        ),
        (&days, "02/03/2024|15/03/2024", &["3/2/2024|3/15/2024"]),
        (&|row| format!("{},5", 80 * row), "8500|2,5", &["8.500|2,5", "8500|2.5"]),
        (&|row| format!("{row} kg"), "7 kg|9 kg", &["7|9kg"]),
    ];
    for (x, plain, others) in cases {
        let columns = columns(x);
        let expected = features(&columns, plain).unwrap();
        assert_ne!(expected[..expected.len() / 2], expected[expected.len() / 2..], "{plain}");
        others.iter().for_each(|cells| assert_eq!(features(&columns, cells).unwrap(), expected, "{cells}"));
    }
}

#[test]
fn the_stored_mark_decides_what_the_new_cells_leave_open() {
    let [commas, points] = [',', '.'].map(|mark| columns(|row| format!("{}{mark}5", 80 * row)));
    assert_eq!(features(&commas, "8.500").unwrap(), features(&commas, "8500").unwrap());
    assert_eq!(features(&points, "8,500").unwrap(), features(&points, "8500").unwrap());
    assert_eq!(
        read(&points, "size;x\n2,5;8,500\n").unwrap().inputs,
        read(&points, "size,x\n2.5,8.5\n").unwrap().inputs
    );
    assert!(refusal(read(&points, "size;x\n2;8,500\n")).contains("decimals or thousands"));
    let iso = columns(|row| format!("2024-03-{:02}", 1 + row % 28));
    assert!(refusal(features(&iso, "02/03/2024")).contains("day or the month first"));
    assert!(refusal(features(&iso, "soon")).contains("holds dates or times, but line 2 has `soon`"));
}

#[test]
fn a_column_that_mostly_matches_no_category_is_refused() {
    let colours = columns(cycling(&["red", "blue"]));
    assert!(
        features(&colours, "green").is_ok()
            && features(&colours, &("red|".repeat(20) + &["x"; 9].join("|"))).is_ok()
    );
    let message = refusal(features(&colours, "rot|blau|rot|blau|rot|red"));
    assert!(message.contains("5 of 6 cells in the column `x`") && message.contains("rot, blau"), "{message}");
}

#[test]
fn units_and_totals_are_passed_over_and_rows_keep_their_numbers() {
    let numbers = |columns: &[Column], text| -> String {
        read(columns, text).unwrap().origins.iter().map(|origin| origin.cells().1).collect()
    };
    let (weights, ratings) = (columns(|row| format!("{row}.5")), columns(cycling(&["good", "Average"])));
    assert_eq!(numbers(&weights, "name,size,x\n,cm,kg\na,1,2\n\nb,3,4\nTotal,4,6\n"), "23");
    assert_eq!(numbers(&weights, "size,x\n1,2\n1,2\n1,2\n1,2\n1,2\n5,10\n"), "12345");
    assert_eq!(numbers(&weights, "size,x\n1,2\nsize,x\n3,4\nSource: our own\n"), "13");
    assert_eq!(numbers(&weights, "name,size,x\n,-,-\na,1,2\nb,3,4\n"), "23");
    assert_eq!(numbers(&ratings, "x,size\ngood,1\nAverage,2\n"), "12");
}
