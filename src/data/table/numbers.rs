//! Numbers as spreadsheets write them.

/// What may stand between groups of three digits, beside the mark that is not the decimal one.
const GROUP_MARKS: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];
const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// The one under which more of a table's `cells` are numbers. Cells such as 1,234 are numbers under both.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>, delimiter: u8) -> Result<Self, String> {
        let (mut lead_of_point, mut ambiguous) = (0_i64, None);
        for cell in cells.filter(|cell| cell.contains(['.', ','])) {
            match (Self::Point.parse(cell), Self::Comma.parse(cell)) {
                (Some(_), Some(_)) if cell.contains(',') => ambiguous = ambiguous.or(Some(cell)),
                (point, comma) => lead_of_point += i64::from(point.is_some()) - i64::from(comma.is_some()),
            }
        }
        match (lead_of_point, ambiguous, delimiter) {
            (..0, ..) | (0, Some(_), b';') => Ok(Self::Comma),
            (1.., ..) | (0, None, _) => Ok(Self::Point),
            (0, Some(cell), _) => Err(format!(
                "the comma in `{cell}` may mark decimals or thousands; save the numbers without separators of thousands, or with decimal points"
            )),
        }
    }

    /// A finite number, with any currency sign or groups of digits. A percentage becomes a share.
    pub fn parse(self, cell: &str) -> Option<f64> {
        let number = match cell.parse::<f64>() {
            Ok(number) if self == Self::Point || !cell.contains('.') => number,
            _ => self.parse_decorated(cell)?,
        };
        number.is_finite().then_some(number)
    }

    fn parse_decorated(self, cell: &str) -> Option<f64> {
        let (cell, divisor) = cell.strip_suffix('%').map_or((cell, 1.0), |rest| (rest, 100.0));
        let bare = |text| str::trim_matches(text, |c: char| c.is_whitespace() || CURRENCIES.contains(&c));
        let (sign, digits) =
            bare(cell).strip_prefix(['-', '\u{2212}']).map_or(("", bare(cell)), |rest| ("-", bare(rest)));
        let (decimal, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (whole, fraction) =
            digits.split_once(decimal).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        let groups: Vec<&str> = whole.split(|c| c == other || GROUP_MARKS.contains(&c)).collect();
        let is_group = |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
        let leads = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
        if groups.len() > 1 && !(leads && groups[1..].iter().all(is_group)) {
            return None;
        }
        let fraction = fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default();
        format!("{sign}{}{fraction}", groups.concat()).parse::<f64>().ok().map(|number| number / divisor)
    }
}
