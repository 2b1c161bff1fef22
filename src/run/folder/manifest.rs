//! Which of a folder's files are ours, so that no command replaces a user's.
//!
//! It lists those whose names others use too: exports, reports, tables and scripts. A run's own are vouched for by its
//! summary.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use esper_base::json::{read_json, write_json};
use esper_base::{Error, Result, notes, refuse, write_atomically};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(super) const MANIFEST: &str = ".esper-sim.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// The SHA-256 of each file as it was written; `None` if that was before the folder had a manifest.
    files: BTreeMap<String, Option<String>>,
}

fn checksum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Manifest {
    /// That of the folder which holds `path`, and the name that `path` has in it.
    fn beside(path: &Path) -> Result<(Self, String)> {
        let (own, name) =
            (path.with_file_name(MANIFEST), path.file_name().unwrap_or_default().to_string_lossy());
        Ok((if own.exists() { read_json(&own, FORMAT)? } else { Self::migrated(path) }, name.into_owned()))
    }

    /// Releases up to 0.2.0 kept none, and put a mark in each file instead.
    fn migrated(path: &Path) -> Self {
        const SEARCHED_BYTES: u64 = 64 << 20;
        const MARKS: [(&str, &str); 13] = [
            (".html", "<footer>Written by esper-sim"),
            (".htm", "<footer>Written by esper-sim"),
            ("model.safetensors", "{\"esper-sim\":"),
            ("architecture.json", "\"norm_momentum\""),
            ("model.py", "\"\"\"The network that esper-sim grew"),
            ("model.onnx", "\u{12}\u{9}esper-sim"),
            ("fit.json", "\"guessing_accuracy\""),
            ("test-predictions.csv", ",class,probability,truth"),
            ("compare.csv", "controller,detail,episodes,score,score_low,"),
            ("compare.md", "<!-- Written by esper-sim compare. -->"),
            ("compare.tex", "% Written by esper-sim compare."),
            ("pretrain.json", "\"op_agreement\""),
            ("sweep.sbatch", "#SBATCH --job-name=esper-sim"),
        ];
        let ours = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|_| entry.path().is_file())?;
            let ((_, mark), mut bytes) =
                (MARKS.iter().find(|(ending, _)| name.ends_with(ending))?, Vec::new());
            File::open(entry.path()).ok()?.take(SEARCHED_BYTES).read_to_end(&mut bytes).ok()?;
            String::from_utf8_lossy(&bytes).contains(mark).then_some((name, None))
        };
        let entries = fs::read_dir(path.with_file_name(".")).into_iter().flatten().flatten();
        Self { format: FORMAT, files: entries.filter_map(ours).collect() }
    }
}

/// Whether there is something at `path` that we did not put there.
pub(crate) fn is_foreign(path: &Path) -> Result<bool> {
    let Ok(found) = path.symlink_metadata() else { return Ok(false) };
    let (manifest, name) = Manifest::beside(path)?;
    Ok(found.is_dir() || !manifest.files.contains_key(&name))
}

/// Refuses to replace a file that [`is_foreign`].
pub(crate) fn refuse_foreign(path: &Path) -> Result<()> {
    if is_foreign(path)? {
        refuse!(
            "{} was not written by esper-sim, and would be replaced; move it, or choose another --out",
            path.display()
        );
    }
    Ok(())
}

/// Whether `path` has the bytes that we gave it, if those are known.
pub(crate) fn is_as_written(path: &Path) -> Result<Option<bool>> {
    let (mut manifest, name) = Manifest::beside(path)?;
    Ok(manifest
        .files
        .remove(&name)
        .flatten()
        .map(|sum| fs::read(path).is_ok_and(|bytes| checksum(&bytes) == sum)))
}

/// Lists `path` and writes it. If it has been changed since we last did, that version is kept beside it.
pub(crate) fn write_listed(path: &Path, bytes: &[u8]) -> Result<()> {
    refuse_foreign(path)?;
    if path.exists() && is_as_written(path)? == Some(false) {
        let mut aside = path.with_added_extension("changed");
        while aside.exists() {
            aside.add_extension("again");
        }
        fs::rename(path, &aside).map_err(|cause| Error::writing(&aside, cause))?;
        notes::warn(format!(
            "{} had been changed, so that version has moved to {}",
            path.display(),
            aside.display()
        ));
    }
    // The manifest goes first, so that a kill cannot leave a file of ours out of it.
    let (mut manifest, name) = Manifest::beside(path)?;
    manifest.files.insert(name, Some(checksum(bytes)));
    write_json(&path.with_file_name(MANIFEST), &manifest)?;
    write_atomically(path, bytes)
}

/// [`write_listed`] as JSON.
pub(crate) fn write_listed_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).map_err(|cause| Error::writing(path, cause))?;
    write_listed(path, (text + "\n").as_bytes())
}
