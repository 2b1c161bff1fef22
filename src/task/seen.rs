//! The record of what a run's network has learnt from, which keeps those examples out of later test sets.

use std::path::{Path, PathBuf};

use esper_base::archive::{Archive, Format};
use esper_base::{Error, Result};

pub(crate) const SEEN: &str = "seen.safetensors";
const FORMAT: Format = Format { kind: "seen", migrations: &[] };
const COUNT: &str = "examples";
const FINGERPRINTS: &str = "fingerprints";

/// The contents of [`SEEN`].
pub(crate) fn encode(fingerprints: &[u64]) -> Result<Vec<u8>> {
    let mut archive = Archive::default();
    archive.put_field(COUNT, &fingerprints.len());
    archive.put(FINGERPRINTS, &[fingerprints.len()], fingerprints);
    archive.encode(FORMAT).map_err(Error::Failure)
}

/// The record beside a `model`, if that is a run's export and the run kept one.
pub(crate) fn beside(model: &Path) -> Option<PathBuf> {
    Some(model.with_file_name(SEEN)).filter(|record| model.ends_with("model.onnx") && record.exists())
}

/// The fingerprints, in order, of all that these `models` are known to have learnt from.
pub(crate) fn by<'a>(models: impl Iterator<Item = &'a Path>) -> Result<Vec<u64>> {
    let mut seen = Vec::new();
    for path in models.filter_map(beside) {
        let read = || {
            let archive = Archive::read(&path, FORMAT)?;
            archive.tensor::<u64>(FINGERPRINTS, &[archive.field(COUNT)?])
        };
        seen.extend(read().map_err(|cause| Error::in_file(&path, cause))?);
    }
    seen.sort_unstable();
    Ok(seen)
}
