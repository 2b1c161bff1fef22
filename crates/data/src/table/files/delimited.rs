//! Text whose cells a character divides.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

use super::{MAX_COLUMNS, Row, Sink};

pub(super) const DELIMITERS: [u8; 5] = *b",;\t| ";
/// The bytes from the first that is not UTF-8 on, that the encoding is told from.
const SAMPLE: usize = 1 << 20;

pub(super) fn decoded(bytes: &[u8]) -> Result<String, String> {
    let encoding = str::from_utf8(bytes).map_or_else(
        |error| {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            let sample = &bytes[error.valid_up_to().saturating_sub(1_000)..];
            detector.feed(&sample[..sample.len().min(SAMPLE)], sample.len() <= SAMPLE);
            detector.guess(None, Utf8Detection::Deny)
        },
        |_| encoding_rs::UTF_8,
    );
    match encoding.decode(bytes) {
        // `csv` counts only line feeds as lines.
        (text, _, false) if !text.contains('\0') => {
            Ok(text.trim_end_matches('\x1a').replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => {
            Err("this is not text, a workbook or Parquet; in a spreadsheet, save it as \"CSV UTF-8\""
                .to_owned())
        }
    }
}

pub(super) fn read(text: &str, delimiter: u8, sink: Sink) -> Result<(), String> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut row = Row::default();
    while reader.read_record(&mut row.1).map_err(|cause| cause.to_string())? {
        // A record's position is before the empty lines above it.
        let start = row.1.position().cloned().unwrap_or(csv::Position::new());
        let empty =
            text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
        row.0 = start.line() + empty as u64;
        if row.1.len() > MAX_COLUMNS {
            return Err(format!(
                "line {} has {} cells; a table may have at most {MAX_COLUMNS} columns",
                row.0,
                row.1.len()
            ));
        } else if !sink(&row, start.byte() as f64 / text.len() as f64) {
            break;
        }
    }
    Ok(())
}
