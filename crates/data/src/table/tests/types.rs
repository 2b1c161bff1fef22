//! The type that a column gets.

use esper_base::testing::refusal;

use super::*;
use crate::table::numbers::DecimalMark::{Comma, Point};
use crate::table::times::{readings, shown};
use crate::{Column, Kind};

fn x_of(text: String) -> Option<Column> {
    load(text, "").unwrap().columns.into_iter().find(|column| column.name == "x")
}

fn categories(x: impl Fn(usize) -> String) -> String {
    x_of(with_x(x)).unwrap().categories.unwrap().join("|")
}

#[test]
fn numbers_are_read_as_accountants_and_other_countries_write_them() {
    for (mark, cell, number) in [
        (Point, "(1.63)", -1.63),
        (Point, "1.63-", -1.63),
        (Point, "($1,234.50)", -1_234.5),
        (Point, "$ (7)", -7.0),
        (Point, "12,34,567", 1_234_567.0),
        (Point, "USD 5.25", 5.25),
        (Point, "－２．５", -2.5),
        (Point, "12.3%", 0.123),
        (Point, "+1'000", 1_000.0),
        (Comma, "-1.234,5 €", -1_234.5),
        (Comma, "1\u{202f}234,5", 1_234.5),
        (Comma, "1,5E-03", 0.0015),
    ] {
        assert_eq!(mark.parse(cell), Some(number), "{cell}");
    }
    for cell in ["1-2", "--1", "1,23", "1.2.3", "(1", "inf", "e5", "12 34", "0,123"] {
        assert_eq!(Point.parse(cell), None, "{cell}");
    }
}

#[test]
fn each_column_has_its_own_decimal_mark_and_unit() {
    let column = x_of(with_x(|row| format!("{},5 kg", row % 9))).unwrap();
    assert_eq!(
        (column.kind, column.decimal, column.unit.as_deref()),
        (Kind::Number, Some(Comma), Some("kg"))
    );
    let thousands =
        |row: usize| if row < 30 { row.to_string() } else { format!("{}.{:03}", row / 30, 7 * row) };
    assert_eq!(x_of(with_x(thousands)).unwrap().decimal, Some(Comma));
}

#[test]
fn a_day_is_the_same_in_every_spelling() {
    let day = "2024-03-15|2024/3/15|2024.03.15|20240315|15.03.2024|15.3.24|15/03/2024|3/15/2024|03-15-24|15-Mar-24|15-MAR-2024|\
        15 March 2024|March 15, 2024|Friday, March 15th, 2024|Mar. 15, 2024|15. März 2024|15 mars 2024|15 de marzo de 2024|\
        15MAR2024|2024年3月15日|2024-03-15 00:00:00|3/15/2024 12:00 AM";
    let moment = "2024-03-15T14:30:00|2024-03-15 14:30|2024-03-15T14:30:00.000Z|2024-03-15 16:30:00+02:00|2024-03-15T09:30:00-0500|\
        15.03.2024 14:30|3/15/24 2:30 PM|03/15/2024 02:30:00 pm|Fri, 15 Mar 2024 14:30:00 GMT|20240315T143000";
    for (cells, expected) in [
        (day, "2024-03-15"),
        (moment, "2024-03-15 14:30:00"),
        ("14:30|2:30 PM|14:30:00", "14:30:00"),
        ("2024-03|Mar 2024|Mar-24|03/2024", "2024-03-01"),
    ] {
        for cell in cells.split('|') {
            let mut found: Vec<String> = readings(cell).into_iter().flatten().map(shown).collect();
            found.dedup();
            assert_eq!(found, [expected], "{cell}");
        }
    }
    for cell in [
        "2024",
        "1.2.3",
        "12-15",
        "4711-01",
        "2024-13-01",
        "Market 12",
        "10.0.0.1",
        "123456",
        "555-12-1234",
        "3 Mayfair 2024",
    ] {
        assert_eq!(readings(cell), [None; 2], "{cell}");
    }
}

#[test]
fn a_time_gets_the_cycles_that_it_spans_and_the_digits_that_it_needs() {
    let described = |x: &dyn Fn(usize) -> String| {
        let column = x_of(with_x(x)).unwrap();
        (column.kind, column.cycles.len(), column.needs_float64)
    };
    let after = |days: f64| shown(19_000.0 + days);
    assert_eq!(described(&|row| after(11.0 * row as f64)), (Kind::Time, 2, false));
    assert_eq!(described(&|row| after(7.0 * (row / 3) as f64).replace('-', "")), (Kind::Time, 0, false));
    assert_eq!(described(&|row| after(row as f64 / 86_400.0)), (Kind::Time, 0, true));
    assert_eq!(described(&|row| format!("{}:15", row % 24)), (Kind::Time, 1, false));
    assert_eq!(described(&|row| (1_700_000_000 + row % 50).to_string()), (Kind::Number, 0, true));
}

#[test]
fn a_day_that_could_be_the_month_is_refused_until_something_tells() {
    let doubtful = |row: usize| format!("{}/{}/2024", 1 + row % 12, 1 + row / 10);
    assert!(refusal(load(with_x(doubtful), "")).contains("`2/1/2024` may have the day or the month first"));
    assert_eq!(load(with_x(doubtful), "day_first: false").unwrap().columns[1].day_first, Some(false));
    assert_eq!(x_of(with_x(doubtful).replacen("1/1/", "31/1/", 1)).unwrap().day_first, Some(true));
    assert_eq!(x_of(with_x(|row| doubtful(row).replace('/', "."))).unwrap().day_first, Some(true));
    let both = with_x(doubtful).replacen("1/1/", "31/1/", 1).replacen("2/1/", "2/28/", 1);
    assert!(refusal(load(both, "")).contains("mostly dates, but line 2"));
}

#[test]
fn spellings_of_one_category_are_joined_and_codes_stay_as_they_are() {
    for (cells, expected) in [
        (&["red", " Red", "RED.", "red", "light  blue", "light blue"][..], "light  blue|red"),
        (&["True", "yes", "1", "True", "FALSE", "no", "0", "FALSE"], "FALSE|True"),
        (&["m", "M", "M", "f", "F", "F"], "F|M"),
        (&["01", "02", "10", "11"], "01|02|10|11"),
        (&["2", "3", "3.0", "5more"], "2|3|5more"),
        (&["EU", "NA", "AS", ""], "AS|EU|NA"),
        (&["Mild", "None", "Severe"], "Mild|None|Severe"),
        (&["apple", "NA", "pear", "#N/A"], "apple|pear"),
        (&["1 Elm Road", "22 Oak Lane", "3 Mill Street"], "1 Elm Road|22 Oak Lane|3 Mill Street"),
        (&["F", "N", "T", "Y"], "F|N|T|Y"),
    ] {
        assert_eq!(categories(cycling(cells)), expected);
    }
    let genes = table(cycling(&["AA", "Aa", "aa"]), cycling(&["tall", "tall", "short"]));
    assert_eq!(x_of(genes).unwrap().categories.unwrap(), ["AA", "Aa", "aa"]);
}

#[test]
fn text_that_hardly_repeats_is_left_out_and_a_stray_word_among_numbers_is_refused() {
    let texts: [&dyn Fn(usize) -> String; 3] = [
        &|row| format!("{}{}", ["", "", "", "PC "][row % 4], 1_000 + 37 * row),
        &|row| format!("{}{}", if row % 30 == 0 { "C" } else { "" }, 536_000 + 7 * row),
        &|row| format!("{row} High Street"),
    ];
    texts.into_iter().for_each(|x| assert_eq!(x_of(with_x(x)), None, "{}", x(0)));
    for (stray, every) in [("trace", 7), ("about 5", 200), ("<0.5", 3), ("500 g", 2)] {
        let text = with_x(|row| if row % every == 1 { stray.to_owned() } else { format!("{row}.5") });
        assert!(refusal(load(&text, "")).contains(&format!("mostly numbers, but line 3 has `{stray}`")));
        assert_eq!(load(&text, &format!("blanks: [{stray:?}]")).unwrap().columns[1].kind, Kind::Number);
    }
}

#[test]
fn a_blank_sets_a_feature_however_it_is_written() {
    let with = |blank: &str| {
        load(with_x(|row| if row % 5 == 0 { blank.to_owned() } else { (row % 4).to_string() }), "").unwrap()
    };
    let expected = with("");
    let column = &expected.columns[1];
    assert_eq!([f64::NAN, column.fill].map(|value| column.encode(value).last()), [Some(1.0), Some(0.0)]);
    for blank in ["inf", "-inf", "#DIV/0!", "#WERT!", "#N/A", "NaN", "None", "-", "\\N"] {
        assert_eq!(with(blank).hash(), expected.hash(), "{blank}");
    }
}

#[test]
fn a_scale_keeps_ordinary_values_apart_beside_huge_ones_and_holds_no_rows_value() {
    let value = |row: usize| {
        if row.is_multiple_of(25) { -1e9 - 7.5 - row as f64 } else { (0.08 * row as f64).exp() + 0.123_456 }
    };
    let column = x_of(with_x(|row| value(row).to_string())).unwrap();
    let scaled = [11, 41, 71, 101].map(|row| column.encode(value(row)).next().unwrap());
    assert!(
        scaled.windows(2).all(|pair| pair[1] - pair[0] > 0.03) && scaled[3] - scaled[0] > 1.0,
        "{scaled:?}"
    );
    let stored = serde_json::json!(column).to_string();
    assert!((0..120).all(|row| !stored.contains(&value(row).to_string())), "{stored}");
}

#[test]
fn a_column_that_alone_gives_the_label_away_is_named() {
    let kind = |row: usize| ["a", "b", "c"][row * row % 7 % 3].to_owned();
    assert_eq!(load(table(|row| kind(row) + "!", kind), "").unwrap().giveaways, ["x"]);
    assert_eq!(
        load(table(|row| format!("{}.{row:03}1", row * row % 7 % 3 * 5), kind), "").unwrap().giveaways,
        ["x"]
    );
    assert!(load(table(|row| kind(row + usize::from(row % 3 == 0)), kind), "").unwrap().giveaways.is_empty());
}
