//! The column of classes.

use esper_base::testing::refusal;

use super::*;

fn with_labels(kind: impl Fn(usize) -> String, fields: &str) -> crate::Result<Dataset> {
    load(table(|_| String::new(), kind), fields)
}

#[test]
fn classes_are_answered_as_they_were_written_and_only_plain_blanks_are_left_out() {
    for (cells, classes, rows) in [
        (&["007", "042", "3.1", "3.10"][..], "3.1|3.10|007|042", 120),
        (&["10", "9", "9.0"], "9|10", 120),
        (&["3.0", "3.1"], "3.0|3.1", 120),
        (&["Yes", "yes", "YES", "No", "no", "NO"], "no|yes", 120),
        (&["Cat", "Cat", "CAT", "Dog", "ox", "Ox"], "Cat|Dog|ox", 120),
        (&["a", "A", "b"], "A|a|b", 120),
        (&["AA", "Aa", "aa"], "AA|Aa|aa", 120),
        (&["AaBb", "AABb", "aabb"], "AABb|AaBb|aabb", 120),
        (&["A", "A+", "A-"], "A|A+|A-", 120),
        (&["Cafe\u{301}", "Café", "Café", "Bar"], "Bar|Café", 120),
        (&["EU", "NA", "AS", ""], "AS|EU|NA", 90),
        (&["Mild", "None", "Severe"], "Mild|None|Severe", 120),
        (&["yes", "no", "NA", "None"], "no|yes", 60),
        (&["0", "1", "nan", "?"], "0|1", 60),
    ] {
        let data = with_labels(cycling(cells), "").unwrap();
        assert_eq!(
            (&data.classes.join("|")[..], data.parts.iter().map(|part| part.len()).sum()),
            (classes, rows)
        );
    }
}

#[test]
fn classes_that_are_nearly_alike_are_refused_with_remedies_that_work() {
    for (usual, other) in
        [("<=9K", "<=9K."), ("high risk", "high_risk"), ("Malaga", "Málaga"), ("positive", "positve")]
    {
        let kind = |row: usize| if row < 2 { other } else { [usual, "else"][row % 2] }.to_owned();
        let message = refusal(with_labels(kind, ""));
        assert!(message.contains(&format!("`{usual}` and `{other}`")), "{message}");
        let remedies =
            message.split("data.source.spellings=").skip(1).map(|rest| rest.split(';').next().unwrap());
        let classes =
            remedies.map(|remedy| with_labels(kind, &format!("spellings: {remedy}")).unwrap().classes.len());
        assert_eq!(classes.collect::<Vec<_>>(), [2, 3]);
    }
    assert!(refusal(with_labels(cycling(&["a", "b"]), r#"spellings: [["c"]]"#)).contains("no row has"));
}

#[test]
fn a_quantity_is_refused_and_many_numbered_classes_are_not() {
    let quantities: [&dyn Fn(usize) -> String; 5] = [
        &|row| format!("${},000", 200 + row % 40),
        &|row| (18 + row % 30).to_string(),
        &|row| format!("{:.1}", (row % 25) as f64 / 10.0),
        &|row| format!("2024-01-{:02}", 1 + row % 28),
        &|row| format!("text {row}"),
    ];
    for kind in quantities {
        assert!(refusal(with_labels(kind, "")).contains("not a quantity"), "{}", kind(0));
    }
    let classes: [&dyn Fn(usize) -> String; 3] =
        [&|row| (row % 30).to_string(), &|row| format!("{:03}", 18 + row % 30), &|row| {
            ((row % 30 + 10).pow(2)).to_string()
        }];
    classes.into_iter().for_each(|kind| assert_eq!(with_labels(kind, "").unwrap().classes.len(), 30));
    assert_eq!(with_labels(quantities[1], r#"categories: ["kind"]"#).unwrap().classes.len(), 30);
}
