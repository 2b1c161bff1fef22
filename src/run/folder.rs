//! Taking charge of an output folder without harming what is in it.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::checkpoint::CHECKPOINTS;
use super::summary::SUMMARY;
use super::{Command, EVENTS, METRICS, Summary};
use crate::control::POLICY;
use crate::error::{Error, Result, refuse};
use crate::scene::Scene;
use crate::tensor::write_atomically;

pub(crate) const SCENE: &str = "scene.ron";
pub(crate) const RECORDINGS: &str = "recordings";
const LOCK: &str = ".lock";

/// A folder that no other process is writing to. The kernel drops the lock when its holder dies.
#[derive(Debug)]
pub(crate) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Creates the folder if need be.
    pub fn lock(path: &Path) -> Result<Self> {
        let lock_path = path.join(LOCK);
        let lock = fs::create_dir_all(path)
            .and_then(|()| File::options().create(true).append(true).open(&lock_path));
        let lock = lock.map_err(|cause| {
            Error::Input(format!("cannot write to {}: {cause}; choose another --out", path.display()))
        })?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                refuse!(
                    "{} is in use: another process holds the lock {}",
                    path.display(),
                    lock_path.display()
                )
            }
            Err(TryLockError::Error(cause)) => {
                tracing::warn!(
                    "cannot lock {} ({cause}); make sure that only one process writes there",
                    path.display()
                );
            }
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Locks a folder that passes [`Folder::check`].
    pub fn claim(path: &Path, scene: &Scene, command: Command) -> Result<Self> {
        let folder = Self::lock(path)?;
        Self::check(path, scene, command).map(|()| folder)
    }

    /// Accepts a folder that holds no run, or this command's run of this scene with any `rounds`.
    pub fn check(path: &Path, scene: &Scene, command: Command) -> Result<()> {
        let (holds, place) = (|name: &str| path.join(name).exists(), path.display());
        // Checkpoints hold a summary of their own, so a lost or damaged one does not lose the run.
        let earlier = if holds(CHECKPOINTS) && holds(SCENE) {
            Command::Train
        } else if holds(SUMMARY) {
            Summary::read(path)?.command
        } else if let Some(name) =
            [SCENE, METRICS, EVENTS, POLICY, CHECKPOINTS, RECORDINGS].into_iter().find(|name| holds(name))
        {
            refuse!("{place} holds a {name} that belongs to no run; choose another --out");
        } else {
            command
        };
        if earlier != command {
            refuse!("{place} holds the output of {earlier:?}, not of {command:?}; choose another --out");
        }
        if holds(SCENE) {
            let mut stored = Scene::load(path.join(SCENE))?;
            stored.rounds = scene.rounds;
            refuse_other_scene(path, &stored, scene)?;
        }
        Ok(())
    }

    /// Removes a folder that was made for this process, if nothing came of it.
    pub fn remove_if_unused(path: &Path) {
        let _ = fs::remove_file(path.join(LOCK));
        let _ = fs::remove_dir(path);
    }

    /// The summary goes first: it is what marks the other files as a run's.
    pub fn begin(&self, scene: &Scene, summary: &Summary) -> Result<()> {
        self.write_summary(summary)?;
        write_atomically(&self.path.join(SCENE), scene.to_ron()?.as_bytes())
    }

    pub fn write_summary(&self, summary: &Summary) -> Result<()> {
        write_json(&self.path.join(SUMMARY), summary)
    }
}

pub(crate) fn refuse_other_scene(folder: &Path, stored: &Scene, wanted: &Scene) -> Result<()> {
    let differences = stored.differences(wanted)?;
    if !differences.is_empty() {
        refuse!(
            "{} holds results for a different scene: {}; choose another --out",
            folder.display(),
            differences.join(", ")
        );
    }
    Ok(())
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).map_err(|cause| Error::writing(path, cause))?;
    write_atomically(path, (text + "\n").as_bytes())
}

/// Reads a JSON file whose `format` is at most `newest`.
pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path, newest: u32) -> Result<T> {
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
