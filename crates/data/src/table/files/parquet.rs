//! Apache Parquet.

use chrono::{DateTime, NaiveDate};
use esper_base::catching_panics;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::{Row, Sink, number_text};

pub struct Parquet(SerializedFileReader<bytes::Bytes>);

fn damaged(cause: impl std::fmt::Display) -> String {
    format!(
        "this Parquet file is damaged, or of a kind that cannot be read ({cause}); save it with Snappy or as CSV"
    )
}

/// Lists and structures become blanks. `kind` is that of the column.
fn text(field: &Field, kind: Option<&LogicalType>) -> String {
    let moment = |micros: i64| DateTime::from_timestamp_micros(micros).map(|moment| moment.naive_utc());
    let text = match (field, kind) {
        (Field::Null | Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_), _) => None,
        (Field::Str(text), _) => Some(text.clone()),
        (Field::Bytes(bytes), _) => bytes.as_utf8().ok().map(str::to_owned),
        (Field::Bool(truth), _) => Some(if *truth { "True" } else { "False" }.to_owned()),
        (Field::Float(number), _) => Some(number_text(number)),
        (Field::Double(number), _) => Some(number_text(number)),
        (Field::Decimal(_) | Field::Float16(_), _) => Some(number_text(field)),
        (&Field::Date(days), _) => NaiveDate::from_epoch_days(days).map(|day| day.to_string()),
        (&Field::TimestampMillis(millis), _) => moment(millis.saturating_mul(1_000)).map(|at| at.to_string()),
        (&Field::TimestampMicros(micros), _) => moment(micros).map(|at| at.to_string()),
        (&Field::Long(nanos), Some(LogicalType::Timestamp(kind))) if kind.unit == TimeUnit::NANOS => {
            moment(nanos / 1_000).map(|at| at.to_string())
        }
        (&Field::Long(nanos), Some(LogicalType::Time(_))) => {
            moment(nanos / 1_000).map(|at| at.time().to_string())
        }
        (other, _) => Some(other.to_string()),
    };
    text.unwrap_or_default()
}

impl Parquet {
    pub fn open(bytes: Vec<u8>) -> Result<Self, String> {
        SerializedFileReader::new(bytes.into()).map(Self).map_err(damaged)
    }

    pub fn read(&self, sink: Sink) -> Result<(), String> {
        let metadata = self.0.metadata().file_metadata();
        let columns = metadata.schema().get_fields();
        let mut row: Row = (1, columns.iter().map(|column| column.name()).collect());
        let mut read = || -> parquet::errors::Result<()> {
            let mut records = self.0.get_row_iter(None)?;
            while sink(&row, row.0 as f64 / metadata.num_rows() as f64)
                && let Some(record) = records.next().transpose()?
            {
                let fields = record.get_column_iter().zip(columns);
                let cells = fields
                    .map(|((_, field), column)| text(field, column.get_basic_info().logical_type_ref()));
                row = (row.0 + 1, cells.collect());
            }
            Ok(())
        };
        // The library panics on some damaged pages.
        catching_panics(|| Ok(read())).map_err(|_| damaged("a page makes no sense"))?.map_err(damaged)
    }
}
