//! Checkpoints. Hosts are made afresh each round from keyed streams, so the learner and a position
//! in the logs are all that a resume between rounds needs.

use crate::ppo::store_architecture;
use std::fs;
use std::path::{Path, PathBuf};

use esper_base::archive::{Archive, Format};
use esper_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Summary;
use super::logs::Lengths;
use crate::control::policy_spec;
use crate::ppo::Learner;
use crate::scene::{ControllerKind, Scene};

pub(super) const CHECKPOINTS: &str = "checkpoints";
const FORMAT: Format = Format { kind: "checkpoint", migrations: &[store_architecture] };
const KEPT: usize = 2;

/// How far a run had come.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Position {
    pub summary: Summary,
    pub logs: Lengths,
}

fn round_of(name: &str) -> Option<usize> {
    name.strip_prefix("round-")?.strip_suffix(".safetensors")?.parse().ok()
}

fn round_in_progress(name: &str) -> Option<usize> {
    name.strip_prefix("round-")?.strip_suffix(".progress")?.split_once('-')?.0.parse().ok()
}

pub(super) struct Checkpoints(PathBuf);

impl Checkpoints {
    pub fn in_folder(run: &Path) -> Self {
        Self(run.join(CHECKPOINTS))
    }

    /// The progress file of one of a round's simulations. The round's checkpoint removes it.
    pub fn within_round(&self, round: usize, name: &str) -> PathBuf {
        self.0.join(format!("round-{round:06}-{name}.progress"))
    }

    pub fn exist(&self) -> Result<bool> {
        Ok(self.0.is_dir() && !self.list()?.is_empty())
    }

    /// Each file's round and path, newest first.
    fn list(&self) -> Result<Vec<(usize, PathBuf)>> {
        if !self.0.exists() {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(&self.0).map_err(|cause| Error::in_file(&self.0, cause))?;
        let numbered = |path: PathBuf| Some((round_of(path.file_name()?.to_str()?)?, path));
        let mut found: Vec<_> = entries.flatten().filter_map(|entry| numbered(entry.path())).collect();
        found.sort_by(|a, b| b.cmp(a));
        Ok(found)
    }

    /// The newest checkpoint that is whole, if any was ever written. `scene` gives the policy its shape.
    pub fn latest(&self, scene: &Scene) -> Result<Option<(Position, Option<Learner>)>> {
        let load = |path: &Path| {
            let archive = Archive::read(path, FORMAT)?;
            let learns = scene.controller == ControllerKind::Ppo;
            let learner = learns.then(|| Learner::load(policy_spec(scene), &archive)).transpose()?;
            Ok::<_, String>((archive.field("position")?, learner))
        };
        let files = self.list()?;
        for (_, path) in &files {
            match load(path) {
                Ok(checkpoint) => return Ok(Some(checkpoint)),
                Err(cause) => tracing::warn!("passing over the checkpoint {}: {cause}", path.display()),
            }
        }
        if files.is_empty() {
            return Ok(None);
        }
        Err(Error::in_file(
            &self.0,
            "no checkpoint here can be read; restore one, or choose another --out, with --init-policy to start from this run's policy",
        ))
    }

    pub fn write(&self, position: &Position, learner: Option<&Learner>) -> Result<()> {
        let round = position.summary.rounds_done;
        let mut archive = Archive::default();
        archive.put_field("position", position);
        if let Some(learner) = learner {
            learner.save(&mut archive);
        }
        fs::create_dir_all(&self.0).map_err(|cause| Error::writing(&self.0, cause))?;
        archive.write(&self.0.join(format!("round-{round:06}.safetensors")), FORMAT)?;

        // Any of a later round was found damaged, and a partial one was left by a kill.
        let kept: Vec<PathBuf> = self
            .list()?
            .into_iter()
            .filter(|(of, _)| *of <= round)
            .take(KEPT)
            .map(|(_, path)| path)
            .collect();
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let ours = entries
            .filter(|entry| {
                let name = entry.file_name();
                let name = name.to_string_lossy();
                let name = name.trim_end_matches(".partial");
                round_of(name).is_some() || round_in_progress(name).is_some_and(|own| own != round + 1)
            })
            .map(|entry| entry.path());
        ours.filter(|path| !kept.contains(path))
            .try_for_each(|path| fs::remove_file(&path).map_err(|cause| Error::writing(&path, cause)))
    }
}
