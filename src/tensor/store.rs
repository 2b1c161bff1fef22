//! Tensors on disk: safetensors files with a kind, a version, a JSON header and a checksum.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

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

/// What a stored tensor can hold.
pub(crate) trait Element: Copy {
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
numbers!(f32: F32, i64: I64);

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
pub(crate) struct Archive {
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

    fn checksum(&self) -> String {
        let mut hash = Sha256::new();
        hash.update(Value::Object(self.header.clone()).to_string());
        for (name, (_, shape, bytes)) in &self.tensors {
            hash.update(format!("{name}{shape:?}"));
            hash.update(bytes);
        }
        hex::encode(hash.finalize())
    }

    pub fn write(&self, path: &Path, kind: &str, format: u32) -> Result<()> {
        let header = Value::Object(self.header.clone());
        let envelope = Envelope { kind: kind.to_owned(), format, sha256: self.checksum(), header };
        let metadata = HashMap::from([(METADATA_KEY.to_owned(), serde_json::json!(envelope).to_string())]);
        let views = self
            .tensors
            .iter()
            .map(|(name, (dtype, shape, bytes))| Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?)));
        let bytes = views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, Some(metadata)));
        write_atomically(path, &bytes.map_err(|cause| Error::writing(path, cause))?)
    }

    /// Reads a file of this `kind`, whose format is at most `newest`.
    pub fn read(path: &Path, kind: &str, newest: u32) -> Result<Self, String> {
        if !fs::metadata(path).map_err(|cause| cause.to_string())?.is_file() {
            return Err(format!("this is not a {kind} file"));
        }
        Self::decode(&fs::read(path).map_err(|cause| cause.to_string())?, kind, newest)
    }

    pub fn decode(bytes: &[u8], kind: &str, newest: u32) -> Result<Self, String> {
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
        let archive = Self { header: envelope.header.as_object().cloned().unwrap_or_default(), tensors };
        if archive.checksum() != envelope.sha256 {
            return Err(damaged(&"the checksum does not match"));
        }
        Ok(archive)
    }
}

/// Replaces `path` with `bytes`, so that a crash at any moment leaves the old file or the new one.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(".partial");
    let write = || {
        let mut file = File::create(&partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&partial, path)
    };
    write().map_err(|cause| {
        // On a full disk the partial file holds the space that an error report needs.
        let _ = fs::remove_file(&partial);
        Error::writing(path, cause)
    })?;
    // Makes the rename itself durable. Some network file systems cannot, which is no reason to stop.
    if let Some(folder) = path.parent().and_then(|folder| File::open(folder).ok()) {
        let _ = folder.sync_all();
    }
    Ok(())
}
