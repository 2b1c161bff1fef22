//! JSON files that carry a `format`.

use std::fs;
use std::path::Path;

use serde::Serialize;

use crate::{Error, Result, write_atomically};

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).map_err(|cause| Error::writing(path, cause))?;
    write_atomically(path, (text + "\n").as_bytes())
}

/// Reads a JSON file whose `format` is at most `newest`.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path, newest: u32) -> Result<T> {
    let bytes = fs::read(path).map_err(|cause| Error::in_file(path, cause))?;
    let foreign = |cause| Error::in_file(path, format!("damaged, or not written by esper-sim ({cause})"));
    let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(foreign)?;
    if let Some(format) = value["format"].as_u64().filter(|&format| format > u64::from(newest)) {
        return Err(Error::in_file(
            path,
            format!("format {format} is unknown; this esper-sim reads up to {newest}"),
        ));
    }
    T::deserialize(value).map_err(foreign)
}

/// `value` with an escape for each control code. JSON asks for that of only some.
pub fn printable_json(value: &serde_json::Value) -> String {
    let text = format!("{value:#}");
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { shown += &format!("\\u{:04x}", c as u32) } else { shown.push(c) }
    }
    shown
}
