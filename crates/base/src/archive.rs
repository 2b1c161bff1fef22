//! Tensors on disk: safetensors files with a kind, a version, a JSON header and a checksum.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::files::write_atomically;
use crate::{Error, Result};

/// The one metadata entry. A second would make the bytes depend on a hash map's order.
const METADATA_KEY: &str = "esper-sim";

#[derive(Serialize, Deserialize)]
struct Envelope {
    kind: String,
    format: u32,
    /// Of the header and of every tensor's name, shape and bytes.
    sha256: String,
    header: Value,
}

/// Rewrites an archive of one format as one of the next.
pub type Migration = fn(&mut Archive) -> Result<(), String>;

/// A kind of file, with the history of its format.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    pub kind: &'static str,
    /// From format 1 to 2, then from 2 to 3, and so on. Adding one is what raises the format.
    pub migrations: &'static [Migration],
}

impl Format {
    fn newest(self) -> u32 {
        1 + self.migrations.len() as u32
    }
}

/// What a stored tensor can hold.
pub trait Element: Copy {
    const DTYPE: Dtype;
    fn encode(values: &[Self]) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> Vec<Self>;
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;

            fn encode(values: &[Self]) -> Vec<u8> {
                values.iter().flat_map(|value| value.to_le_bytes()).collect()
            }

            fn decode(bytes: &[u8]) -> Vec<Self> {
                bytes.as_chunks().0.iter().map(|&bytes| Self::from_le_bytes(bytes)).collect()
            }
        }
    )*};
}
numbers!(f32: F32, i64: I64, u64: U64);

impl Element for bool {
    const DTYPE: Dtype = Dtype::BOOL;

    fn encode(values: &[Self]) -> Vec<u8> {
        values.iter().map(|&value| u8::from(value)).collect()
    }

    fn decode(bytes: &[u8]) -> Vec<Self> {
        bytes.iter().map(|&byte| byte != 0).collect()
    }
}

/// Named tensors and a header, in memory. Failures are described in plain text, for the
/// caller to put a file's name to.
#[derive(Debug, Default)]
pub struct Archive {
    header: serde_json::Map<String, Value>,
    /// Type, shape and little-endian bytes.
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
}

impl Archive {
    pub fn put_field(&mut self, name: &str, value: &impl Serialize) {
        self.header.insert(name.to_owned(), serde_json::json!(value));
    }

    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        let value = self.header.get(name).ok_or_else(|| format!("the header has no `{name}`"))?;
        T::deserialize(value).map_err(|cause| format!("the header's `{name}` is wrong: {cause}"))
    }

    /// For a migration, which gives a file a field that it may lack.
    pub fn put_missing_field(&mut self, name: &str, value: &impl Serialize) {
        self.header.entry(name).or_insert_with(|| serde_json::json!(value));
    }

    /// [`Archive::put_field`] for a value that may outgrow the header, which safetensors limits to 100 MB.
    pub fn put_long_field(&mut self, name: &str, value: &impl Serialize) {
        let bytes = serde_json::json!(value).to_string().into_bytes();
        self.tensors.insert(name.to_owned(), (Dtype::U8, vec![bytes.len()], bytes));
    }

    pub fn long_field<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        let (.., bytes) = self.tensors.get(name).ok_or_else(|| format!("there is no tensor `{name}`"))?;
        serde_json::from_slice(bytes).map_err(|cause| format!("`{name}` is wrong: {cause}"))
    }

    pub fn put<T: Element>(&mut self, name: &str, shape: &[usize], values: &[T]) {
        self.tensors.insert(name.to_owned(), (T::DTYPE, shape.to_vec(), T::encode(values)));
    }

    pub fn tensor<T: Element>(&self, name: &str, shape: &[usize]) -> Result<Vec<T>, String> {
        match self.tensors.get(name) {
            Some((dtype, found, bytes)) if *dtype == T::DTYPE && found == shape => Ok(T::decode(bytes)),
            Some((dtype, found, _)) => {
                Err(format!("tensor `{name}` is {dtype} of shape {found:?}, not {} of {shape:?}", T::DTYPE))
            }
            None => Err(format!("there is no tensor `{name}`")),
        }
    }

    pub fn checksum(&self) -> String {
        let mut hash = Sha256::new();
        hash.update(Value::Object(self.header.clone()).to_string());
        for (name, (_, shape, bytes)) in &self.tensors {
            hash.update(format!("{name}{shape:?}"));
            hash.update(bytes);
        }
        hex::encode(hash.finalize())
    }

    pub fn write(&self, path: &Path, format: Format) -> Result<()> {
        write_atomically(path, &self.encode(format).map_err(|cause| Error::writing(path, cause))?)
    }

    pub fn encode(&self, format: Format) -> Result<Vec<u8>, String> {
        let (kind, format) = (format.kind, format.newest());
        let header = Value::Object(self.header.clone());
        let envelope = Envelope { kind: kind.to_owned(), format, sha256: self.checksum(), header };
        let metadata = HashMap::from([(METADATA_KEY.to_owned(), serde_json::json!(envelope).to_string())]);
        let views = self
            .tensors
            .iter()
            .map(|(name, (dtype, shape, bytes))| Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?)));
        views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, Some(metadata)))
            .map_err(|cause| cause.to_string())
    }

    /// Reads a file of this kind, and brings it up to the newest format.
    pub fn read(path: &Path, format: Format) -> Result<Self, String> {
        if !fs::metadata(path).map_err(|cause| cause.to_string())?.is_file() {
            return Err(format!("this is not a {} file", format.kind));
        }
        Self::decode(&fs::read(path).map_err(|cause| cause.to_string())?, format)
    }

    pub fn decode(bytes: &[u8], format: Format) -> Result<Self, String> {
        let (kind, newest) = (format.kind, format.newest());
        let damaged =
            |cause: &dyn std::fmt::Display| format!("the file is truncated, damaged or no {kind} ({cause})");
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(|cause| damaged(&cause))?;
        let entry = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
        let entry = entry.ok_or_else(|| format!("this is a safetensors file, but no esper-sim {kind}"))?;
        let envelope: Envelope = serde_json::from_str(entry).map_err(|cause| damaged(&cause))?;
        if envelope.kind != kind {
            return Err(format!("this is a {}, not a {kind}", envelope.kind));
        }
        if !(1..=newest).contains(&envelope.format) {
            return Err(format!(
                "{kind} format {} is unknown; this esper-sim reads up to {newest}",
                envelope.format
            ));
        }
        let file = SafeTensors::deserialize(bytes).map_err(|cause| damaged(&cause))?;
        let tensors = file
            .iter()
            .map(|(name, view)| {
                (name.to_owned(), (view.dtype(), view.shape().to_vec(), view.data().to_vec()))
            })
            .collect();
        let mut archive = Self { header: envelope.header.as_object().cloned().unwrap_or_default(), tensors };
        if archive.checksum() != envelope.sha256 {
            return Err(damaged(&"the checksum does not match"));
        }
        format.migrations[envelope.format as usize - 1..]
            .iter()
            .try_for_each(|migrate| migrate(&mut archive))?;
        Ok(archive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_takes_each_migration_since_its_format_and_a_newer_one_is_refused() {
        fn append<const DIGIT: u32>(archive: &mut Archive) -> Result<(), String> {
            archive.field("digits").map(|digits: u32| archive.put_field("digits", &(10 * digits + DIGIT)))
        }
        const MIGRATIONS: &[Migration] = &[append::<2>, append::<3>];
        let format = |number: usize| Format { kind: "note", migrations: &MIGRATIONS[..number - 1] };
        let (file, mut archive) = (tempfile::NamedTempFile::new().unwrap(), Archive::default());
        archive.put_field("digits", &7);
        for (written, expected) in [(1, 723), (2, 73), (3, 7)] {
            archive.write(file.path(), format(written)).unwrap();
            assert_eq!(Archive::read(file.path(), format(3)).unwrap().field("digits"), Ok(expected));
        }
        assert!(Archive::read(file.path(), format(2)).unwrap_err().contains("format 3 is unknown"));
    }
}
