//! What a column holds: numbers, categories, or nothing to learn from.

use std::collections::{BTreeMap, BTreeSet};

use super::grid::{Grid, cell, line_of};
use super::numbers::DecimalMark;

/// What stands for a missing value, in lower case.
pub(crate) const BLANKS: [&str; 8] = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"];
/// These too, among numbers. Elsewhere they may be a category.
const BLANK_NUMBERS: [&str; 3] = ["none", "-", "."];
/// A column of more different values than this may be ids, free text, or numbers with units.
const FEW_VALUES: usize = 20;

pub(super) enum Reading {
    /// Why it is left out.
    Useless(&'static str),
    /// Any categories, and each row's number or category's index. A blank is NaN.
    Values(Option<Vec<String>>, Vec<f32>),
}

fn is_among(cell: &str, spellings: &[&str]) -> bool {
    spellings.iter().any(|spelling| cell.eq_ignore_ascii_case(spelling))
}

pub(super) fn is_blank(cell: &str) -> bool {
    is_among(cell, &BLANKS)
}

pub(super) fn is_blank_number(cell: &str) -> bool {
    is_blank(cell) || is_among(cell, &BLANK_NUMBERS)
}

/// With `is_categorical`, the scene has said what the column is.
pub(super) fn read(
    grid: &Grid,
    column: usize,
    mark: DecimalMark,
    is_categorical: bool,
) -> Result<Reading, String> {
    let (name, cells) = (&grid.names[column], grid.cells(column));
    let is_given = |cell: &&str| !is_blank_number(cell);
    let given = cells.clone().filter(is_given).count();
    let distinct: BTreeSet<&str> = cells.clone().filter(|cell| !is_blank(cell)).collect();
    let is_varied = distinct.len() > FEW_VALUES;
    if !is_categorical {
        if is_varied && 10 * distinct.len() >= 9 * cells.clone().count() && names_an_id(name) {
            return Ok(Reading::Useless("which is an id"));
        }
        let numbers: Vec<Option<f64>> = cells.clone().map(|cell| mark.parse(cell)).collect();
        let is_number = |number: &Option<f64>| number.is_some_and(|number| (number as f32).is_finite());
        let Some(stray) = grid
            .rows
            .iter()
            .zip(&numbers)
            .find(|(row, number)| is_given(&cell(row, column)) && !is_number(number))
        else {
            return Ok(match is_varied && counts_rows(&numbers) {
                true => Reading::Useless("which numbers the rows"),
                false => Reading::Values(
                    None,
                    numbers.iter().map(|number| number.map_or(f32::NAN, |number| number as f32)).collect(),
                ),
            });
        };
        if 2 * cells.clone().filter(|cell| is_given(cell) && resembles_number(cell, is_varied)).count()
            >= given
        {
            return Err(format!(
                "the column `{name}` is mostly numbers, but line {} has `{}`; mend that, or list the column in data.source.categories or data.source.ignore",
                line_of(stray.0),
                cell(stray.0, column).chars().take(60).collect::<String>()
            ));
        }
        if is_varied && 2 * distinct.len() > given {
            return Ok(Reading::Useless("whose texts hardly repeat"));
        }
    }
    let codes: BTreeMap<&str, f32> =
        distinct.iter().enumerate().map(|(code, &category)| (category, code as f32)).collect();
    let values = cells.map(|cell| codes.get(cell).copied().unwrap_or(f32::NAN)).collect();
    Ok(Reading::Values(Some(distinct.into_iter().map(str::to_owned).collect()), values))
}

/// Under either decimal mark and, `with_units`, once such signs as those of `<5` and `12 kg` are gone.
fn resembles_number(cell: &str, with_units: bool) -> bool {
    let bare = cell.trim_start_matches(['<', '>', '~', '(']).trim_end_matches(|c: char| !c.is_ascii_digit());
    [DecimalMark::Point, DecimalMark::Comma]
        .iter()
        .any(|mark| mark.parse(if with_units { bare } else { cell }).is_some())
}

/// As `id`, `customer_id`, `PassengerId` and an index column without a name do.
fn names_an_id(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    name.starts_with("Unnamed: ")
        || name.ends_with("Id")
        || words.any(|word| is_among(word, &["id", "uuid"]))
        || name.strip_suffix("ID").is_some_and(|rest| rest.ends_with(char::is_lowercase))
}

/// Whether they are a run of whole numbers without a gap, in any order.
fn counts_rows(numbers: &[Option<f64>]) -> bool {
    let Some(mut sorted) = numbers.iter().copied().collect::<Option<Vec<f64>>>() else { return false };
    sorted.sort_by(f64::total_cmp);
    sorted.windows(2).all(|pair| pair[0] + 1.0 == pair[1])
}
