//! `pretrain`: a policy from recordings.

use std::fs;
use std::path::{Path, PathBuf};

use rand::seq::SliceRandom;
use serde::Serialize;

use super::record;
use crate::control::{POLICY, Recording, save_policy, starting_policy};
use crate::error::{Error, Result, refuse};
use crate::lifecycle::Op;
use crate::ppo::{Agreement, Course, Episode, Losses, Method, agreement};
use crate::random::{Key, Purpose};
use crate::run::{Folder, RECORDINGS, SCENE, write_json};
use crate::scene::{ControllerKind, Scene};
use crate::stop::Stop;
use crate::tensor::write_atomically;

const FILE: &str = "pretrain.json";
const FORMAT: u32 = 1;

/// Recordings, each with its file. There is at least one.
pub(crate) struct Library(Vec<(PathBuf, Recording)>);

impl Library {
    /// Each source is a recording, `record`'s folder, a run that recorded, or a folder of recordings.
    pub fn read(sources: &[PathBuf], stop: &Stop) -> Result<Self> {
        let files = sources.iter().map(|source| files_of(source)).collect::<Result<Vec<_>>>()?.concat();
        let read = |file: PathBuf| stop.check().and_then(|()| Ok((file.clone(), Recording::read(&file)?)));
        files.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// The first recording's scene, as one that trains a fresh policy.
    pub fn scene(&self) -> Scene {
        let mut scene = self.0[0].1.scene.clone();
        (scene.controller, scene.ppo.init_policy, scene.telemetry.record) =
            (ControllerKind::Ppo, None, false);
        scene
    }

    fn episodes_for(self, scene: &Scene) -> Result<Vec<Episode>> {
        let pay = |scene: &Scene| (scene.reward.clone(), scene.ppo.gamma, scene.ppo.episode_end);
        if let Some((file, other)) =
            self.0.iter().find(|(_, other)| other.scene.slots.len() != scene.slots.len())
        {
            let (theirs, ours) = (other.scene.slots.len(), scene.slots.len());
            return Err(Error::in_file(
                file,
                format!("this was recorded with {theirs} slots, but the scene has {ours}"),
            ));
        }
        if let Some((file, _)) = self.0.iter().find(|(_, other)| pay(&other.scene) != pay(scene)) {
            tracing::warn!(
                "{} has rewards from other reward settings, which are used as recorded",
                file.display()
            );
        }
        Ok(self.0.into_iter().flat_map(|(_, recording)| recording.episodes).collect())
    }
}

fn files_of(source: &Path) -> Result<Vec<PathBuf>> {
    if !source.is_dir() {
        return Ok(vec![source.to_owned()]);
    }
    let folder = Some(source.join(RECORDINGS)).filter(|folder| folder.is_dir()).unwrap_or(source.to_owned());
    let entries = fs::read_dir(&folder).map_err(|cause| Error::in_file(&folder, cause))?;
    let wanted = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".safetensors") && !name.starts_with('.') && name != POLICY
    };
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(wanted).collect();
    if files.is_empty() {
        let cause =
            format!("there is no {} here; make one with `record`, or train with --record", record::FILE);
        return Err(Error::in_file(source, cause));
    }
    files.sort();
    Ok(files)
}

/// `pretrain.json`.
#[derive(Debug, Serialize)]
pub(crate) struct Pretraining {
    format: u32,
    version: &'static str,
    method: Method,
    recordings: Vec<String>,
    pub episodes: usize,
    pub held_out_episodes: usize,
    /// On the held-out episodes, by recorded op.
    op_agreement: serde_json::Map<String, serde_json::Value>,
    /// Likewise for every op but Wait together.
    pub acting_agreement: Agreement,
    /// Of each update.
    losses: Vec<Losses>,
}

/// Learns a policy for `scene`, and writes it into `out` with that scene.
pub(crate) fn pretrain(
    scene: &Scene,
    library: Library,
    (method, updates): (Method, usize),
    out: &Path,
    stop: &Stop,
    progress: &dyn Fn(),
) -> Result<Pretraining> {
    let recordings = library.0.iter().map(|(file, _)| file.display().to_string()).collect();
    let mut episodes = library.episodes_for(scene)?;
    if episodes.is_empty() {
        refuse!("the recordings hold no episode");
    }
    let mut policy = starting_policy(scene)?;
    let _folder = Folder::lock(out)?;
    // The policy is written last, so only an attempt that was cut short may be replaced.
    if out.join(POLICY).exists() || (out.join(SCENE).exists() && !out.join(FILE).exists()) {
        refuse!("{} holds a policy or a run already; choose another --out", out.display());
    }

    let mut stream = Key::of_run(scene.seed).stream(Purpose::Minibatches);
    episodes.shuffle(&mut stream);
    let (held_out, episodes) = episodes.split_at(episodes.len() / 10);
    let mut losses = Vec::new();
    Course { episodes, method, updates, settings: &scene.ppo, stop }.teach(
        &mut policy,
        stream,
        &mut |last| {
            losses.push(last);
            progress();
        },
    )?;
    let by_op = agreement(&policy, held_out, stop)?;
    let acting = || Op::ALL.iter().zip(&by_op).filter(|(op, _)| **op != Op::Wait).map(|(_, count)| count);
    let pretraining = Pretraining {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION"),
        method,
        recordings,
        episodes: episodes.len(),
        held_out_episodes: held_out.len(),
        op_agreement: Op::ALL
            .iter()
            .zip(&by_op)
            .map(|(op, count)| (format!("{op:?}"), serde_json::json!(count)))
            .collect(),
        acting_agreement: Agreement {
            steps: acting().map(|count| count.steps).sum(),
            agreed: acting().map(|count| count.agreed).sum(),
        },
        losses,
    };
    write_json(&out.join(FILE), &pretraining)?;
    write_atomically(&out.join(SCENE), scene.to_ron()?.as_bytes())?;
    save_policy(&policy, &out.join(POLICY)).map(|()| pretraining)
}
