//! Taking charge of an output folder without harming what is in it.

mod data;
mod manifest;
mod owner;

use self::manifest::MANIFEST;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use esper_base::json::write_json;
use esper_base::{Error, Result, notes, refuse, write_atomically};

pub(crate) use self::data::{DataStamp, SPLIT_OTHERWISE, first_rules};
pub(crate) use self::manifest::{is_as_written, is_foreign, refuse_foreign, write_listed, write_listed_json};
use self::owner::OwnerFile;
use super::checkpoint::{CHECKPOINTS, Checkpoints};
use super::summary::SUMMARY;
use super::{EVENTS, METRICS, RunKind, Summary};
use crate::control::{POLICY, is_same_policy};
use crate::scene::Scene;

pub(crate) const REPORT: &str = "report.html";
pub(crate) const SCENE: &str = "scene.ron";
pub(crate) const RECORDINGS: &str = "recordings";
const LOCK: &str = ".lock";
/// Where an earlier result is gathered, before it takes its name.
const GATHERING: &str = ".earlier.partial";

/// A folder that no other process is writing to. The kernel drops the lock when its holder dies.
#[derive(Debug)]
pub(crate) struct Folder {
    pub path: PathBuf,
    _lock: File,
    /// Only where the file system has no locks.
    _owner: Option<OwnerFile>,
}

impl Folder {
    /// Creates the folder if need be.
    pub fn lock(path: &Path) -> Result<Self> {
        Self::lock_by(path, &path.join(LOCK))
    }

    /// Shuts out only those who use the same lock file.
    pub fn lock_by(path: &Path, lock_path: &Path) -> Result<Self> {
        let lock = fs::create_dir_all(path)
            .and_then(|()| File::options().create(true).write(true).truncate(false).open(lock_path));
        let lock = lock.map_err(|cause| {
            Error::Input(format!("cannot write to {}: {cause}; choose another --out", path.display()))
        })?;
        let owner = match lock.try_lock() {
            Ok(()) => None,
            Err(TryLockError::WouldBlock) => {
                refuse!(
                    "{} is in use: another process holds the lock {}",
                    path.display(),
                    lock_path.display()
                )
            }
            Err(TryLockError::Error(_)) => Some(OwnerFile::claim(path, lock_path)?),
        };
        Ok(Self { path: path.to_owned(), _lock: lock, _owner: owner })
    }

    /// Locks a folder that passes [`Folder::check`].
    pub fn claim(path: &Path, scene: &Scene, command: RunKind) -> Result<Self> {
        Self::claim_if(path, || Self::check(path, scene, command))
    }

    /// Locks a folder that passes `check`.
    pub fn claim_if(path: &Path, check: impl Fn() -> Result<()>) -> Result<Self> {
        // First, so that a refusal leaves no lock file among others' files.
        if !path.join(LOCK).exists() {
            check()?;
        }
        let folder = Self::lock(path)?;
        check().map(|()| folder)
    }

    /// Accepts a folder that holds no run, or this command's run of this scene with any `rounds` and, for training,
    /// any `engine`.
    pub fn check(path: &Path, scene: &Scene, command: RunKind) -> Result<()> {
        Self::check_command(path, command)?;
        match stored_scene(path)? {
            Some(mut stored) => {
                stored.rounds = scene.rounds;
                if command == RunKind::Train && stored.engine != scene.engine {
                    notes::warn(format!(
                        "{} began with other engine settings, which may round differently",
                        path.display()
                    ));
                    stored.engine = scene.engine.clone();
                }
                refuse_other_scene(path, &stored, scene)
            }
            None => Ok(()),
        }
    }

    /// Accepts a folder that holds no run, or any of this command's.
    pub fn check_command(path: &Path, command: RunKind) -> Result<()> {
        let (holds, place) = (|name: &str| path.join(name).exists(), path.display());
        let has_checkpoints = Checkpoints::in_folder(path).exist()?;
        // Checkpoints hold a summary of their own, so a lost or damaged one does not lose the run.
        let earlier = if has_checkpoints && holds(SCENE) {
            RunKind::Train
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
        Ok(())
    }

    /// Moves those of `moved` that exist into a new `earlier-N`, with a copy of each of `copied`. If it is
    /// cut short, the next call finishes it.
    pub fn set_aside(&self, moved: &[&str], copied: &[&str]) -> Result<()> {
        let (here, gathering) = (|name: &str| self.path.join(name), self.path.join(GATHERING));
        if !gathering.exists() && !moved.iter().any(|name| here(name).exists()) {
            return Ok(());
        }
        let mut number = 1;
        while here(&format!("earlier-{number}")).exists() {
            number += 1;
        }
        let aside = here(&format!("earlier-{number}"));
        let gather = || {
            fs::create_dir_all(&gathering)?;
            for name in copied.iter().chain([&MANIFEST]).filter(|name| here(name).exists()) {
                fs::copy(here(name), gathering.join(name))?;
            }
            for name in moved.iter().filter(|name| here(name).exists()) {
                fs::rename(here(name), gathering.join(name))?;
            }
            fs::rename(&gathering, &aside)
        };
        gather().map_err(|cause| Error::writing(&aside, cause))?;
        notes::inform(format!("the earlier result has moved to {}", aside.display()));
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
        write_atomically(&self.path.join(SCENE), scene.for_storing().to_ron()?.as_bytes())
    }

    pub fn write_summary(&self, summary: &Summary) -> Result<()> {
        write_json(&self.path.join(SUMMARY), summary)
    }
}

/// The scene of the run in `folder`, if there is one.
pub(crate) fn stored_scene(folder: &Path) -> Result<Option<Scene>> {
    folder.join(SCENE).exists().then(|| Scene::load_stored(&folder.join(SCENE))).transpose()
}

/// Where the data lies is left to [`DataStamp`]. A log may be thinned at any time.
pub(crate) fn refuse_other_scene(folder: &Path, stored: &Scene, wanted: &Scene) -> Result<()> {
    let mut differences =
        stored.for_storing().differences(&wanted.clone().carrying_on(stored).for_storing())?;
    differences.retain(|difference| match &difference.key[..] {
        "data.source.path" | "telemetry.every" => false,
        "ppo.init_policy" => !matches!(
            (&stored.ppo.init_policy, &wanted.ppo.init_policy),
            (Some(then), Some(now)) if is_same_policy(then, now)
        ),
        _ => true,
    });
    if !differences.is_empty() {
        let listed = differences.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        refuse!("{} holds results for a different scene: {listed}; choose another --out", folder.display());
    }
    Ok(())
}

/// Refuses a folder whose report is not ours, before any work that would end in one.
pub(crate) fn check_report(folder: &Path) -> Result<()> {
    refuse_foreign(&folder.join(REPORT))
}
