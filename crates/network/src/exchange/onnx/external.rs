//! Weights that lie in a file beside the model, as PyTorch's newer exporter puts them.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use esper_base::notes::excerpt;

use super::Result;
use super::proto::Tensor;

/// The `length` bytes of `tensor`, if they are not in the `model` itself.
pub(super) fn bytes_of(tensor: &Tensor, length: u64, model: &Path) -> Result<Option<Vec<u8>>> {
    let entry = |key: &str| tensor.external.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let Some(location) = entry("location") else { return Ok(None) };
    let blame = |cause: &str| format!("its weights are in `{}`, which {cause}", excerpt(location));
    let missing = |cause| blame(&format!("must lie beside it: {cause}"));
    if !Path::new(location).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir))
    {
        return Err(blame("is outside its folder"));
    }
    let folder = Path::new(".").join(model.parent().unwrap_or(Path::new("")));
    let path = folder.join(location).canonicalize().map_err(missing)?;
    // In a hub's cache the model is a link too, and both lead to one folder.
    let real_folder = model.canonicalize().map_err(missing)?.with_file_name("");
    if !path.starts_with(folder.canonicalize().map_err(missing)?) && !path.starts_with(real_folder) {
        return Err(blame("is a link to a place outside its folder"));
    }
    // Opening a pipe would wait for a writer.
    let found = fs::metadata(&path).map_err(missing)?;
    if !found.is_file() {
        return Err(blame("is not a plain file"));
    }
    let number = |key: &str| {
        entry(key)
            .map(|text| text.parse::<u64>().map_err(|_| blame(&format!("has no number as its {key}"))))
            .transpose()
    };
    let start = number("offset")?.unwrap_or(0);
    let rest = found.len().saturating_sub(start);
    let given = number("length")?.unwrap_or(rest).min(rest);
    if given != length {
        return Err(blame(&format!("has {given} bytes for a tensor of {length}")));
    }
    let read = || {
        let (mut file, mut bytes) = (File::open(&path)?, vec![0; length as usize]);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut bytes).map(|()| Some(bytes))
    };
    read().map_err(missing)
}
