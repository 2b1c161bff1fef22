//! Dates and times as people write them. Each becomes days since 1970; a time alone, a share of a day.

use std::borrow::Cow;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Timelike};

/// Spellings in which the day cannot be taken for the month. Years of two digits come first, as `%Y` takes those too.
const PLAIN: [&str; 17] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y. %m. %d.",
    "%Y年%m月%d日",
    "%Y%m%d",
    "%d %B %Y",
    "%d. %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d-%B-%Y",
    "%d/%B/%Y",
    "%d%B%Y",
    "%B-%d-%Y",
    "%Y-%B-%d",
    "%d-%B-%y",
    "%d %B %y",
];
/// With the month first, and with the day first.
const ORDERED: [[&str; 6]; 2] = [
    ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y", "%m/%d/%y", "%m-%d-%y", "%m/%d/%y"],
    ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"],
];
/// A month alone stands for its first day.
const MONTHS: [&str; 5] = ["%d|%Y-%m", "%d|%m/%Y", "%d|%B %Y", "%d|%B-%Y", "%d|%B-%y"];
const CLOCKS: [&str; 5] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H%M%S"];
/// Each month's name in English, German, French, Spanish, Italian, Portuguese and Dutch. It may be cut to three letters.
const MONTH_NAMES: [&str; 12] = [
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const SECONDS: f64 = 86_400.0;

/// With months in English, and without weekdays or the endings of `1st` and `2nd`.
fn in_english(cell: &str) -> Cow<'_, str> {
    if cell.chars().filter(|c| c.is_alphabetic()).count() < 3 {
        return cell.into();
    }
    let letters: Vec<char> = cell.to_lowercase().chars().collect();
    let (mut text, mut follows_name) = (String::new(), false);
    for run in letters.chunk_by(|a, b| a.is_alphabetic() == b.is_alphabetic()) {
        let word = String::from_iter(run);
        let month = MONTH_NAMES.iter().find(|names| names.split(' ').any(|name| name.starts_with(&word)));
        let month = month.filter(|_| run.len() >= 3);
        let is_weekday = text.is_empty() && WEEKDAYS.iter().any(|day| word.starts_with(day));
        match (month, &word[..]) {
            _ if is_weekday => {}
            (Some(names), _) => text += &names[..3],
            (_, "st" | "nd" | "rd" | "th" | "er" | "de" | "of" | "at") => {}
            _ if text.is_empty() => text += word.trim_start_matches([',', ' ', '.']),
            _ => text += if follows_name { word.trim_start_matches('.') } else { &word },
        }
        follows_name = month.is_some();
    }
    text.into()
}

/// The share of a day, in UTC if the time has an offset.
fn clock(text: &str, formats: &[&str]) -> Option<f64> {
    let (time, zone) = formats.iter().find_map(|format| NaiveTime::parse_and_remainder(text, format).ok())?;
    let zone = zone.trim_start().to_uppercase();
    let offset = match zone.trim_start_matches("UTC").trim_start_matches("GMT") {
        "" | "Z" => 0,
        zone => DateTime::parse_from_str(&format!("2000-01-01 00:00 {zone}"), "%F %R %#z")
            .ok()?
            .offset()
            .local_minus_utc(),
    };
    let seconds = f64::from(time.num_seconds_from_midnight()) + f64::from(time.nanosecond() / 1_000) / 1e6;
    Some((seconds - f64::from(offset)) / SECONDS)
}

fn days(text: &str, format: &str) -> Option<f64> {
    let (day, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
    // Digits alone are a date only if there are eight. Those, and months alone, could be codes in other centuries.
    let is_compact = format == "%Y%m%d";
    let years = if is_compact || format.contains('|') { 1_900..=2_100 } else { 1_000..=9_999 };
    (years.contains(&day.year()) && (!is_compact || text.len() - rest.len() == 8)).then_some(())?;
    // A version such as 1.2.3 is no date.
    let is_padded = text[..text.len() - rest.len()].bytes().rev().take_while(u8::is_ascii_digit).count() > 1;
    (is_padded || !format.ends_with("%y")).then_some(())?;
    let time = match rest.strip_prefix([' ', 'T', 't', ',', '_']).map(str::trim_start) {
        Some(time) => clock(time, &CLOCKS)?,
        None => rest.is_empty().then_some(0.0)?,
    };
    Some(f64::from(day.to_epoch_days()) + time)
}

/// What a cell is if the month comes first, and if the day does.
pub(super) fn readings(cell: &str) -> [Option<f64>; 2] {
    if !(4..=60).contains(&cell.len()) || !cell.bytes().any(|byte| byte.is_ascii_digit()) {
        return [None; 2];
    }
    let text = in_english(cell);
    let first = |formats: &[&str]| formats.iter().find_map(|format| days(&text, format));
    if let Some(plain) = first(&PLAIN) {
        return [Some(plain); 2];
    }
    match ORDERED.map(|formats| first(&formats)) {
        [None, None] => {
            let month = || MONTHS.iter().find_map(|format| days(&format!("1|{text}"), format));
            [clock(&text, &CLOCKS[..4]).map(|share| share.rem_euclid(1.0)).or_else(month); 2]
        }
        ordered => ordered,
    }
}

/// The day that a spreadsheet means by a number, when a date has lost its format.
pub(super) fn of_serial(number: f64) -> Option<f64> {
    // From 1927 to 2119, so that no year is taken for one.
    (10_000.0..80_000.0).contains(&number).then_some(number - 25_569.0)
}

/// What some cells say of the order of day and month.
#[derive(Debug, Default)]
pub(super) struct OrderEvidence<'a> {
    /// The cells that are dates only with the month first, and only with the day first.
    votes: [usize; 2],
    /// One that is another day in each order.
    pub ambiguous: Option<&'a str>,
}

impl<'a> OrderEvidence<'a> {
    /// Takes cells with their [`readings`].
    pub fn of(cells: impl Iterator<Item = (&'a str, [Option<f64>; 2])>) -> Self {
        let mut evidence = Self::default();
        for (cell, readings) in cells {
            match readings {
                [Some(_), None] => evidence.votes[0] += 1,
                [None, Some(_)] => evidence.votes[1] += 1,
                [first, second] if first != second => evidence.ambiguous = evidence.ambiguous.or(Some(cell)),
                _ => {}
            }
        }
        evidence
    }

    /// Whether the day comes first, if the cells show it.
    pub fn proven(&self) -> Option<bool> {
        (self.votes != [0, 0]).then_some(self.votes[1] > self.votes[0])
    }

    /// Who writes points between them puts the day first.
    pub fn customary(&self) -> Option<bool> {
        self.ambiguous
            .filter(|cell| cell.split(' ').next().is_some_and(|day| day.contains('.')))
            .map(|_| true)
    }
}

/// In ISO's spelling.
pub(super) fn shown(days: f64) -> String {
    let moment = DateTime::from_timestamp((days * SECONDS).round() as i64, 0).unwrap_or_default().naive_utc();
    match days {
        0.0..1.0 => moment.time().to_string(),
        _ if days.fract() == 0.0 => moment.date().to_string(),
        _ => moment.to_string(),
    }
}
