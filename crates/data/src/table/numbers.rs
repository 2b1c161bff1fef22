//! Numbers as spreadsheets write them.

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

/// What may stand between groups of digits, beside the mark that is not the decimal one.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
const CURRENCY_SIGNS: &str = "$€£¥₹₩₽₺₪₫₱฿¢";
const CURRENCY_NAMES: [&str; 14] =
    ["US$", "R$", "A$", "C$", "USD", "EUR", "GBP", "CHF", "JPY", "INR", "CAD", "AUD", "kr", "zł"];
/// Larger numbers count as this, so that their differences are finite.
const LARGEST: f64 = 1e300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

/// Under whichever mark it is one.
pub(super) fn any_number(cell: &str) -> Option<f64> {
    DecimalMark::Point.parse(cell).or_else(|| DecimalMark::Comma.parse(cell))
}

/// A number's digits and the word after them, as in `12 kg`.
pub(super) fn split_unit(cell: &str) -> Option<(&str, &str)> {
    let (digits, unit) = cell.split_at(cell.find(|c: char| c.is_alphabetic() || c == '°')?);
    let is_word =
        unit.chars().count() <= 8 && !unit.contains(|c: char| c.is_whitespace() || c.is_ascii_digit());
    (is_word && any_number(digits.trim_end()).is_some()).then(|| (digits.trim_end(), unit))
}

fn without_currency(text: &str) -> &str {
    let named = CURRENCY_NAMES.iter().find_map(|name| text.strip_prefix(name).or(text.strip_suffix(name)));
    named.unwrap_or(text).trim_matches(|c: char| c.is_whitespace() || CURRENCY_SIGNS.contains(c))
}

impl DecimalMark {
    /// A finite number, with any currency or groups of digits. A percentage becomes a share.
    pub(super) fn parse(self, cell: &str) -> Option<f64> {
        let number = match cell.parse::<f64>() {
            Ok(number) if self == Self::Point || !cell.contains('.') => number,
            _ if cell.contains(|c| ('０'..='９').contains(&c)) => {
                return self.parse(&cell.nfkc().collect::<String>());
            }
            _ if !cell.bytes().any(|byte| byte.is_ascii_digit()) => return None,
            _ => self.parse_decorated(cell)?,
        };
        number.is_finite().then_some(number.clamp(-LARGEST, LARGEST))
    }

    fn parse_decorated(self, cell: &str) -> Option<f64> {
        let (text, minus) = (without_currency(cell), ['-', '\u{2212}', '\u{2013}']);
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let negative = bracketed.or(text.strip_prefix(minus)).or(text.strip_suffix(minus));
        let digits = without_currency(negative.or(text.strip_prefix('+')).unwrap_or(text));
        let (digits, exponent) =
            digits.strip_suffix('%').map_or((digits, ""), |rest| (rest.trim_end(), "e-2"));
        let (decimal, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
        let is_mark = |c: char| c == other || GROUP_MARKS.contains(&c);
        let has_digits = |group: &str, count: usize| {
            group.len() == count && group.bytes().all(|byte| byte.is_ascii_digit())
        };
        if let Some((first, rest)) = whole.split_once(is_mark) {
            // In India, all but the last group have two digits.
            let is_indian = self == Self::Point && first.len() < 3 && rest.find(',') == Some(2);
            let mut groups = rest.rsplit(is_mark);
            let is_grouped = (1..=3).any(|count| has_digits(first, count))
                && !first.starts_with('0')
                && groups.next().is_some_and(|last| has_digits(last, 3))
                && groups.all(|group| has_digits(group, if is_indian { 2 } else { 3 }));
            is_grouped.then_some(())?;
        }
        let (sign, point) =
            (if negative.is_some() { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
        [sign, &whole.replace(is_mark, ""), point, fraction, exponent].concat().parse().ok()
    }
}

/// What some cells say of their decimal mark.
#[derive(Debug, Default)]
pub(super) struct MarkEvidence<'a> {
    /// The cells that are numbers under only that mark.
    votes: [usize; 2],
    /// One such as 1,234, which is another number under each, and how many there are.
    pub ambiguous: Option<&'a str>,
    doubtful: usize,
    /// Whether a number has no mark at all.
    has_plain: bool,
}

impl<'a> MarkEvidence<'a> {
    pub fn of(cells: impl Iterator<Item = &'a str>) -> Self {
        let mut evidence = Self::default();
        for cell in cells {
            if !cell.contains(['.', ',']) {
                evidence.has_plain = evidence.has_plain || DecimalMark::Point.parse(cell).is_some();
                continue;
            }
            match [DecimalMark::Point, DecimalMark::Comma].map(|mark| mark.parse(cell).is_some()) {
                [true, true] => {
                    (evidence.ambiguous, evidence.doubtful) =
                        (evidence.ambiguous.or(Some(cell)), evidence.doubtful + 1)
                }
                [point, comma] if point != comma => evidence.votes[usize::from(comma)] += 1,
                _ => {}
            }
        }
        evidence
    }

    /// The mark under which more of the cells are numbers.
    pub fn proven(&self) -> Option<DecimalMark> {
        match self.votes {
            [0, 0] => None,
            [point, comma] => Some(if comma > point { DecimalMark::Comma } else { DecimalMark::Point }),
        }
    }

    /// Among whole numbers, many marks that all have three digits after them divide thousands.
    pub fn grouping(&self) -> Option<DecimalMark> {
        let cell = self.ambiguous.filter(|_| self.has_plain && self.doubtful >= 10)?;
        Some(if cell.contains(',') { DecimalMark::Point } else { DecimalMark::Comma })
    }
}
