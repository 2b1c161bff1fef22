//! Deciding a column's type, once, from the training file.

use super::column::{Column, Kind};
use super::conventions::Conventions;
use super::grid::Grid;
use super::numbers::{DecimalMark, MarkEvidence, any_number, split_unit};
use super::spelling::{Distinct, folded, is_blank, is_blank_number, is_code_among, truth, without_zeros};
use super::times::{self, OrderEvidence};
use crate::split::{combined, hash_of_number, hashed};

/// A column of more different values than this may be ids, free text, or a quantity.
const FEW_VALUES: usize = 20;
/// Up to this share of a column's cells, those that are no numbers are taken for slips.
const STRAYS: f64 = 0.1;

/// What the scene says of all columns.
pub(super) struct Inference<'a> {
    pub grid: &'a Grid,
    pub conventions: Conventions<'a>,
    pub labels: &'a [u32],
    pub blanks: &'a [String],
    pub day_first: Option<bool>,
}

pub(super) struct Reading {
    /// The column with each row's number, time or index of a category, in which a blank is NaN; or why it is left out.
    pub values: Result<(Column, Vec<f64>), &'static str>,
    /// Each row's share of the hash of its contents. An id has none, as ids change when files are merged.
    pub contents: Vec<u64>,
}

/// A column's cells that are not blank, as indices among its different ones.
struct Given<'a> {
    name: &'a str,
    column: usize,
    distinct: &'a Distinct<'a>,
    indices: Vec<usize>,
}

impl<'a> Given<'a> {
    fn texts(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.indices.iter().map(|&index| self.distinct.texts[index])
    }

    fn rows(&self, indices: &[usize]) -> usize {
        indices.iter().map(|&index| self.distinct.counts[index]).sum()
    }

    /// For each different cell.
    fn values(&self, mut value: impl FnMut(usize, &'a str) -> Option<f64>) -> Vec<f64> {
        let mut values = vec![f64::NAN; self.distinct.texts.len()];
        for (at, (&index, text)) in self.indices.iter().zip(self.texts()).enumerate() {
            values[index] = value(at, text).unwrap_or(f64::NAN);
        }
        values
    }

    fn strays(&self, values: &[f64]) -> Vec<usize> {
        self.indices.iter().copied().filter(|&index| values[index].is_nan()).collect()
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn hash_of_text(text: &str) -> u64 {
    truth(text)
        .map(f64::from)
        .or_else(|| any_number(text))
        .map_or_else(|| hashed(&folded(text)), hash_of_number)
}

impl Inference<'_> {
    /// With `is_categorical`, the scene has said what the column is.
    pub fn read(&self, column: usize, is_categorical: bool) -> Result<Reading, String> {
        let (name, distinct) = (&self.grid.names[column], &Distinct::of(self.grid.cells(column)));
        let given_unless = |is_blank: &dyn Fn(&str) -> bool| {
            let is_given = |text: &str| !is_blank(text) && !self.blanks.iter().any(|blank| blank == text);
            let indices =
                (0..distinct.texts.len()).filter(|&index| is_given(distinct.texts[index])).collect();
            Given { name, column, distinct, indices }
        };
        let given = given_unless(&is_blank_number);
        if !is_categorical && let Some(why) = id_kind(&given) {
            return Ok(Reading { values: Err(why), contents: Vec::new() });
        }
        let salt = hashed(&folded(name));
        let contents = |hashes: Vec<Option<u64>>| {
            distinct.spread(&Vec::from_iter(
                hashes.into_iter().map(|hash| hash.map_or(0, |hash| combined(salt, hash))),
            ))
        };
        if !is_categorical && let Some((column, values)) = self.quantities(&given)? {
            let hashes =
                values.iter().map(|&value| (!value.is_nan()).then(|| hash_of_number(value))).collect();
            return Ok(Reading {
                values: Ok((column, distinct.spread(&values))),
                contents: contents(hashes),
            });
        }
        let words: Vec<&str> = given.texts().collect();
        let given = given_unless(&|text| is_blank(text) && !is_code_among(text, &words));
        let hashes =
            distinct.texts.iter().map(|text| (!is_blank_number(text)).then(|| hash_of_text(text))).collect();
        let hardly_repeats =
            given.indices.len() > FEW_VALUES && 2 * given.indices.len() > given.rows(&given.indices);
        let values = if hardly_repeats && !is_categorical {
            Err("whose texts hardly repeat")
        } else {
            Ok(self.categories(&given))
        };
        Ok(Reading { values, contents: contents(hashes) })
    }

    fn column(&self, given: &Given, kind: Kind) -> Column {
        Column { blanks: self.blanks.to_vec(), ..Column::new(given.name, kind) }
    }

    /// The column as numbers or times, with a value for each different cell, unless it holds text.
    fn quantities(&self, given: &Given) -> Result<Option<(Column, Vec<f64>)>, String> {
        let are_compact_dates =
            given.texts().all(|text| text.len() == 8 && times::readings(text)[0].is_some());
        let is_code =
            |text: &str| is_digits(text) && (text.len() > 19 || (text.len() > 1 && text.starts_with('0')));
        let are_codes = given.texts().any(is_code)
            && given.texts().all(|text| is_digits(text) || any_number(text).is_none());
        if are_codes || given.indices.is_empty() {
            return Ok(None);
        }
        if !are_compact_dates && let Some(numbers) = self.numbers(given)? {
            return Ok(Some(numbers));
        }
        self.times(given)
    }

    fn numbers(&self, given: &Given) -> Result<Option<(Column, Vec<f64>)>, String> {
        let unit = given
            .texts()
            .next()
            .filter(|text| any_number(text).is_none())
            .and_then(split_unit)
            .map(|(_, unit)| unit);
        let unit = unit
            .filter(|&unit| given.texts().all(|text| split_unit(text).is_some_and(|(_, own)| own == unit)));
        let digits = |text| unit.and_then(|unit| str::strip_suffix(text, unit)).map_or(text, str::trim_end);
        let evidence = MarkEvidence::of(given.texts().map(digits));
        let mark = evidence.proven().unwrap_or(DecimalMark::Point);
        let mut values = given.values(|_, text| mark.parse(digits(text)));
        let strays = given.strays(&values);
        if !strays.is_empty() {
            return if are_slips(given, &strays) {
                Err(self.stray(given, strays[0], "numbers"))
            } else {
                Ok(None)
            };
        }
        let decimal = self.conventions.mark(given.name, &evidence)?;
        if let Some(other) = decimal.filter(|&decided| decided != mark) {
            values = given.values(|_, text| other.parse(digits(text)));
        }
        let are_truths = unit.is_none() && given.texts().all(|text| truth(text).is_some());
        let column = self.column(given, if are_truths { Kind::Truth } else { Kind::Number });
        Ok(Some((Column { decimal, unit: unit.map(str::to_owned), ..column }, values)))
    }

    fn times(&self, given: &Given) -> Result<Option<(Column, Vec<f64>)>, String> {
        let is_time = |text: &&str| times::readings(text) != [None; 2];
        if 2 * given.texts().take(FEW_VALUES).filter(is_time).count() < given.indices.len().min(FEW_VALUES) {
            return Ok(None);
        }
        let readings: Vec<_> = given.texts().map(times::readings).collect();
        let evidence = OrderEvidence::of(given.texts().zip(readings.iter().copied()));
        let in_order = |day_first: Option<bool>| {
            given.values(|at, _| readings[at][usize::from(day_first == Some(true))])
        };
        let strays = given.strays(&in_order(self.day_first.or(evidence.proven())));
        if let Some(&stray) = strays.first() {
            // Durations and scores, such as 75:30, only partly pass for times of day.
            let has_days = readings.iter().flatten().flatten().any(|days| !(0.0..1.0).contains(days));
            let is_other_date = strays.iter().any(|&index| is_time(&given.distinct.texts[index]));
            let are_slips = has_days && (is_other_date || are_few(given, &strays));
            return if are_slips { Err(self.stray(given, stray, "dates")) } else { Ok(None) };
        }
        let day_first = match self.day_first {
            None => self
                .conventions
                .day_first(given.name, &evidence, None)
                .map_err(|cause| cause + ", or set data.source.day_first to true or false")?,
            said => said,
        };
        Ok(Some((Column { day_first, ..self.column(given, Kind::Time) }, in_order(day_first))))
    }

    fn stray(&self, given: &Given, index: usize, kind: &str) -> String {
        let row = given.distinct.first_row(index);
        format!(
            "the column `{}` is mostly {kind}, but line {} has `{:.60}`; mend that, list it in data.source.blanks, or list the column in data.source.categories or data.source.ignore",
            given.name,
            self.grid.line(row),
            self.grid.cell(row, given.column)
        )
    }

    fn categories(&self, given: &Given) -> (Column, Vec<f64>) {
        let distinct = given.distinct;
        let mut classes_of = Vec::new();
        if given.indices.len() <= 1_000 {
            classes_of = vec![Vec::new(); distinct.texts.len()];
            distinct
                .rows
                .iter()
                .zip(self.labels)
                .for_each(|(&index, &label)| classes_of[index as usize].push(label));
        }
        let differ = |sets: &[Vec<usize>]| {
            let labels = |set: &Vec<usize>| {
                set.iter().flat_map(|&index| classes_of.get(index).into_iter().flatten().copied()).collect()
            };
            classes_differ(sets.iter().map(labels).collect())
        };
        let mut sets: Vec<(&str, Vec<usize>)> = distinct
            .joined(&given.indices, &['.'], differ)
            .into_iter()
            .map(|set| (without_zeros(distinct.name_of(&set)), set))
            .collect();
        sets.sort_unstable();
        let mut codes = vec![f64::NAN; distinct.texts.len()];
        (0..)
            .zip(&sets)
            .for_each(|(code, (_, set))| set.iter().for_each(|&index| codes[index] = f64::from(code)));
        let categories = Some(sets.into_iter().map(|(name, _)| name.to_owned()).collect());
        (Column { categories, ..self.column(given, Kind::Category) }, distinct.spread(&codes))
    }
}

/// Whether sets of rows have their classes in shares that chance would hardly give, by Pearson's statistic.
fn classes_differ(sets: Vec<Vec<u32>>) -> bool {
    let mut all: Vec<(u32, usize)> = sets
        .iter()
        .zip(0..)
        .flat_map(|(labels, set)| labels.iter().map(move |&label| (label, set)))
        .collect();
    all.sort_unstable();
    let (mut statistic, mut classes) = (-(all.len() as f64), 0.0);
    for class in all.chunk_by(|a, b| a.0 == b.0) {
        let expected = |set: usize| (class.len() * sets[set].len()) as f64 / all.len() as f64;
        statistic += class
            .chunk_by(|a, b| a == b)
            .map(|cell| (cell.len() as f64).powi(2) / expected(cell[0].1))
            .sum::<f64>();
        classes += 1.0;
    }
    let freedom: f64 = (classes - 1.0) * (sets.len() - 1) as f64;
    statistic > freedom + 6.0 * (2.0 * freedom).sqrt() + 3.0
}

/// Whether `strays` are a few cells, or a few words among many different values.
fn are_few(given: &Given, strays: &[usize]) -> bool {
    let (cells, all) = (given.rows(strays), given.rows(&given.indices));
    let is_varied = given.indices.len() - strays.len() > FEW_VALUES;
    cells as f64 <= STRAYS * all as f64 || (cells == 1 && all > 2) || (is_varied && strays.len() <= 3)
}

/// Whether the cells that are no numbers are slips in a column of numbers, and not its codes or its text.
fn are_slips(given: &Given, strays: &[usize]) -> bool {
    let texts = || strays.iter().map(|&index| given.distinct.texts[index]);
    let numbers = given.indices.len() - strays.len();
    if numbers > 0 && texts().all(|text| any_number(text).is_some()) {
        return true;
    }
    // Amounts in several units, or past a limit of detection.
    fn unit(text: &str) -> Option<&str> {
        split_unit(text).filter(|(digits, _)| text.contains(' ') || !is_digits(digits)).map(|(_, unit)| unit)
    }
    let mut units: Vec<&str> = texts().filter_map(unit).filter(|unit| unit.len() <= 3).collect();
    let limits = texts().filter(|text| {
        text.strip_prefix(['<', '>', '~', '≤', '≥']).is_some_and(|rest| any_number(rest.trim()).is_some())
    });
    let amounts = units.len() + limits.count();
    units.sort_unstable();
    units.dedup();
    if given.indices.len() > FEW_VALUES && 2 * amounts > strays.len() && units.len() <= 4 {
        return true;
    }
    // As in `2`, `3` and `5more`, or in `0`, `1` and `yes`.
    let is_scale = numbers <= FEW_VALUES && strays.iter().all(|&index| given.distinct.counts[index] >= 3);
    let are_truths = given.texts().all(|text| truth(text).is_some());
    let is_code = |text: &str| text.contains(|c: char| c.is_ascii_digit()) && unit(text).is_none();
    let are_codes = strays.len() >= 3
        && texts().all(is_code)
        && given.texts().all(|text| is_digits(text) || any_number(text).is_none());
    numbers > 0 && are_few(given, strays) && !(is_scale || are_truths || are_codes)
}

/// Why the column only tells the rows apart, if it does.
fn id_kind(given: &Given) -> Option<&'static str> {
    let (name, rows) = (given.name, given.distinct.rows.len());
    let is_unique = 10 * given.indices.len() >= 9 * rows;
    let whole =
        || given.texts().map(|text| without_zeros(text).parse::<i64>().ok()).collect::<Option<Vec<_>>>();
    // What pandas and R call an index that was saved and read again.
    let is_index =
        ["Unnamed: ", "__index_level_", "...", "level_"].iter().any(|start| name.starts_with(start));
    let may_be_index = ["index", "X", "X.1", "row", "rownames"].contains(&name) && is_unique;
    if given.indices.len() <= FEW_VALUES.min(rows - 1) {
        None
    } else if (is_unique && names_an_id(name))
        || (is_index && whole().is_some())
        || (name == "Unnamed: 0"
            && is_unique
            && !given.texts().any(|text| text.contains(['.', ':', '-', '/'])))
    {
        Some("which is an id")
    } else if given.indices.len() == rows
        && rows > FEW_VALUES
        && let Some(mut numbers) = whole()
    {
        let is_rising = may_be_index && numbers.is_sorted();
        numbers.sort_unstable();
        (is_rising || numbers[rows - 1].abs_diff(numbers[0]) + 1 == rows as u64)
            .then_some("which numbers the rows")
    } else {
        None
    }
}

/// As `id`, `customer_id` and `PassengerId` do.
pub(super) fn names_an_id(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    name.ends_with("Id")
        || words.any(|word| ["id", "uuid"].iter().any(|id| word.eq_ignore_ascii_case(id)))
        || name.strip_suffix("ID").is_some_and(|rest| rest.ends_with(char::is_lowercase))
}
