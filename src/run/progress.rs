//! What commands keep while they work, to carry on after a stop.
//!
//! It is a hidden file in the output folder, which goes once everything else is written.

use std::path::{Path, PathBuf};

use esper_base::{Error, Result};
use sha2::{Digest, Sha256};

use crate::scene::Scene;

/// The release since which an episode computes what it does now. Work that stopped before it starts again.
const EPISODES_SINCE: &str = "0.2.0";

/// Tells one piece of work from another: by its scene, and `inputs` such as the data's hash.
pub(crate) fn fingerprint(scene: &Scene, inputs: &[&str]) -> Result<String> {
    let described = serde_json::json!([EPISODES_SINCE, scene.without_paths().to_format_1()?, inputs]);
    Ok(hex::encode(&Sha256::digest(described.to_string())[..8]))
}

/// The same for a log of whole episodes. Widening seeds have learnt otherwise since, so theirs would not match the rest.
pub(crate) fn of_episodes(scene: &Scene, inputs: &[&str]) -> Result<String> {
    let reshapes = scene.has_variety() || scene.menu().offered.iter().any(|blueprint| blueprint.reshapes());
    fingerprint(&scene.with_first_annealing(), &[inputs, reshapes.then_some("0.3.0").as_slice()].concat())
}

pub(crate) fn file(folder: &Path, command: &str, fingerprint: &str) -> PathBuf {
    folder.join(format!(".{command}-{fingerprint}.progress"))
}

pub(crate) fn remove(file: &Path) -> Result<()> {
    match std::fs::remove_file(file) {
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::writing(file, cause)),
        _ => Ok(()),
    }
}
