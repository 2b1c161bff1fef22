//! Which texts are blanks, and which are spellings of one value.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::numbers::any_number;

/// What stands for a missing value, in lower case. Among codes, `NA` is one of them.
pub const BLANKS: [&str; 20] = [
    "", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "nat", "\\n", "#div/0!", "#value!", "#ref!",
    "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!", "#nv",
];
/// These too, among numbers and times. Elsewhere they may be a category.
pub const BLANK_NUMBERS: [&str; 20] = [
    "none",
    "-",
    ".",
    "--",
    "---",
    "..",
    "...",
    "\u{2013}",
    "\u{2014}",
    "inf",
    "-inf",
    "+inf",
    "infinity",
    "-infinity",
    "-nan",
    "∞",
    "-∞",
    "n.a.",
    "missing",
    "unknown",
];
/// False, and true.
pub const TRUTHS: [[&str; 13]; 2] = [
    ["false", "no", "0", "f", "n", "off", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee"],
    ["true", "yes", "1", "t", "y", "on", "wahr", "ja", "vrai", "oui", "verdadero", "waar", "vero"],
];

fn is_among(cell: &str, spellings: &[&str]) -> bool {
    cell.len() <= 10 && spellings.iter().any(|spelling| cell.eq_ignore_ascii_case(spelling))
}

pub(super) fn is_blank(cell: &str) -> bool {
    is_among(cell, &BLANKS)
}

pub(super) fn is_blank_number(cell: &str) -> bool {
    match cell.as_bytes() {
        [.., last] if last.is_ascii_digit() => false,
        // A spreadsheet's error in any language, and a column that was too narrow.
        [b'#', .., b'!' | b'?' | b'#'] => true,
        _ => is_blank(cell) || is_among(cell, &BLANK_NUMBERS),
    }
}

pub(super) fn truth(cell: &str) -> Option<bool> {
    let cell = without_zeros(cell);
    TRUTHS.iter().position(|words| is_among(cell, words)).map(|index| index == 1)
}

/// `1.0` and `1,00` as `1`. Three zeros may be thousands.
pub(super) fn without_zeros(cell: &str) -> &str {
    let is_whole = |&(whole, zeros): &(&str, &str)| {
        ![0, 3].contains(&zeros.len())
            && zeros.bytes().all(|byte| byte == b'0')
            && whole.parse::<i128>().is_ok()
    };
    cell.split_once(['.', ',']).filter(is_whole).map_or(cell, |(whole, _)| whole)
}

/// The same for texts that differ only in their spaces, in how Unicode spells them, or as `1` and `1.0` do.
fn normalised(text: &str) -> String {
    let composed: String =
        if text.is_ascii() { without_zeros(text).to_owned() } else { text.nfkc().collect() };
    composed.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// As [`normalised`], and for those that differ in letter case or in a final full stop.
pub(super) fn folded(text: &str) -> String {
    normalised(text.trim().trim_end_matches('.')).to_lowercase()
}

/// Whether `text`, which elsewhere is a blank, is a code like the `others`: as the region NA is beside EU.
pub(super) fn is_code_among(text: &str, others: &[&str]) -> bool {
    let is_alike = |other: &&&str| {
        let letters = other.chars().filter(|c| c.is_alphabetic()).count();
        let is_capitals = text == "NA" && (2..=5).contains(&letters) && !other.contains(char::is_lowercase);
        (is_capitals || (letters == 2 && other.len() == 2)) && (truth(other).is_none() || others.len() > 2)
    };
    let are_truths = others.iter().all(|other| truth(other).is_some());
    let alike = others.iter().filter(is_alike).count();
    text.eq_ignore_ascii_case("na") && !are_truths && alike > 0 && 3 * alike >= others.len()
}

/// A column's different cells, in the order that they first come in.
#[derive(Default)]
pub(super) struct Distinct<'a> {
    pub texts: Vec<&'a str>,
    pub counts: Vec<usize>,
    /// Each row's index among them.
    pub rows: Vec<u32>,
}

impl<'a> Distinct<'a> {
    pub fn of(cells: impl Iterator<Item = &'a str>) -> Self {
        let (mut distinct, mut indices) = (Self::default(), HashMap::new());
        for cell in cells {
            let index = *indices.entry(cell).or_insert(distinct.texts.len());
            if index == distinct.texts.len() {
                distinct.texts.push(cell);
                distinct.counts.push(0);
            }
            distinct.counts[index] += 1;
            distinct.rows.push(index as u32);
        }
        distinct
    }

    /// A value for each row, from one for each text.
    pub fn spread<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.rows.iter().map(|&index| values[index as usize]).collect()
    }

    pub fn first_row(&self, index: usize) -> usize {
        self.rows.iter().position(|&own| own as usize == index).unwrap_or_default()
    }

    /// Sorts the texts at these `indices`, less any `endings`, into sets that are one value. Where letter case may carry meaning, as in
    /// `AA` and `Aa`, `differ` hears the sets that case alone keeps apart.
    pub fn joined(
        &self,
        indices: &[usize],
        endings: &[char],
        differ: impl Fn(&[Vec<usize>]) -> bool,
    ) -> Vec<Vec<usize>> {
        let texts = || indices.iter().map(|&index| self.texts[index]);
        let has = |letters: [&str; 2]| {
            letters.iter().all(|letter| texts().any(|text| text.eq_ignore_ascii_case(letter)))
        };
        let is_other_code =
            |text: &str| truth(text).is_none() && (text.len() == 1 || any_number(text).is_some());
        let joins_truths = [false, true].iter().all(|&value| texts().any(|text| truth(text) == Some(value)))
            && !(texts().any(is_other_code) || has(["t", "y"]) || has(["f", "n"]));
        let keys = |&index: &usize| {
            let own = truth(self.texts[index]).filter(|_| joins_truths).map_or_else(
                || normalised(self.texts[index].trim_end_matches(endings)),
                |value| value.to_string(),
            );
            (own.to_lowercase(), own, index)
        };
        let mut keyed: Vec<_> = indices.iter().map(keys).collect();
        keyed.sort_unstable();
        let is_plain = |text: &str| {
            let has_inner_capital = text
                .split(|c: char| !c.is_alphabetic())
                .any(|word| word.chars().skip(1).any(char::is_uppercase));
            !has_inner_capital || !text.contains(char::is_lowercase)
        };
        let cased: Vec<Vec<_>> = keyed
            .chunk_by(|a, b| a.0 == b.0)
            .map(|alike| alike.chunk_by(|a, b| a.1 == b.1).collect())
            .collect();
        let is_long = |key: &str| key.chars().filter(|c| c.is_alphabetic()).count() > 2;
        let varying = || cased.iter().filter(|spellings| spellings.len() > 1);
        let is_patterned =
            varying().any(|spellings| spellings.iter().filter(|own| !is_plain(&own[0].1)).count() > 1);
        let may_mean = is_patterned || !varying().any(|spellings| is_long(&spellings[0][0].0));
        let sets = cased.iter().flat_map(|spellings| {
            let apart: Vec<Vec<usize>> =
                spellings.iter().map(|own| own.iter().map(|key| key.2).collect()).collect();
            if may_mean && apart.len() > 1 && differ(&apart) { apart } else { vec![apart.concat()] }
        });
        sets.collect()
    }

    /// A set's commonest spelling, or its spelling in lower case if that is nearly as common.
    pub fn name_of(&self, set: &[usize]) -> &'a str {
        let merit = |&&index: &&usize| {
            let text = self.texts[index];
            (
                self.counts[index] * if text.contains(char::is_uppercase) { 2 } else { 3 },
                std::cmp::Reverse(text),
            )
        };
        set.iter().max_by_key(merit).map_or("", |&index| self.texts[index])
    }
}

/// Finds a cell among a column's categories: as it is written, or else as only one of them could be.
pub(super) struct Vocabulary([HashMap<String, Option<usize>>; 4]);

impl Vocabulary {
    const KEYS: [fn(&str) -> Option<String>; 4] = [
        |text| Some(normalised(text)),
        |text| Some(folded(text)),
        |text| truth(text).map(|value| value.to_string()),
        // As when a spreadsheet has dropped a code's zeros.
        |text| any_number(text).filter(|number| number.abs() < 1e15).map(|number| number.to_string()),
    ];

    pub fn new(categories: &[String]) -> Self {
        let mut maps = Self::KEYS.map(|key| {
            let mut map = HashMap::new();
            for (key, index) in
                categories.iter().zip(0..).filter_map(|(category, index)| Some((key(category)?, index)))
            {
                map.entry(key).and_modify(|only| *only = None).or_insert(Some(index));
            }
            map
        });
        // One such word, as the sex F is, makes no column of truths.
        if maps[2].len() < 2 {
            maps[2].clear();
        }
        maps[0].extend(categories.iter().cloned().zip((0..).map(Some)));
        Self(maps)
    }

    pub fn find(&self, cell: &str) -> Option<usize> {
        let alike = || Self::KEYS.iter().zip(&self.0).find_map(|(key, map)| *map.get(&key(cell)?)?);
        self.0[0].get(cell).copied().flatten().or_else(alike)
    }
}

/// Without the spaces around it, or the quotes that a space or an apostrophe hid from `csv`.
pub(super) fn bare(cell: &str) -> &str {
    let text = cell.trim();
    // Excel's way to keep a code's zeros.
    let text = text.strip_prefix('=').filter(|rest| rest.starts_with('"')).unwrap_or(text);
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
        .trim()
}
