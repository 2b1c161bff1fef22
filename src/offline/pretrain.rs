//! `pretrain`: a policy from recordings.

use std::fs;
use std::path::{Path, PathBuf};

use esper_base::archive::{Archive, Format};
use esper_base::memory::Budget;
use esper_base::random::{Key, Purpose};
use esper_base::{Error, Result, Stop, notes, refuse, write_atomically};
use rand::seq::SliceRandom;
use serde::Serialize;

use super::record;
use crate::control::{POLICY, Recording, policy_spec, save_policy, starting_policy};
use crate::lifecycle::Op;
use crate::ppo::{
    Agreement, BodySpec, Episode, Learner, Losses, MINIBATCH_EPISODES, Method, OfflineTraining, agreement,
    store_architecture,
};
use crate::run::{Cadence, Folder, RECORDINGS, SCENE, Summary, progress, refuse_foreign, write_listed_json};
use crate::scene::{ControllerKind, Scene};
use crate::task::check_replay;

const FILE: &str = "pretrain.json";
const FORMAT: u32 = 1;
const PROGRESS: Format = Format { kind: "pretraining in progress", migrations: &[store_architecture] };

/// Recordings, each with its file. There is at least one.
pub(crate) struct Recordings(Vec<(PathBuf, Recording)>);

impl Recordings {
    /// Each source is a recording, `record`'s folder, a run that recorded, or a folder of recordings.
    pub fn read(sources: &[PathBuf], budget: Budget, stop: &Stop) -> Result<Self> {
        let files = sources.iter().map(|source| files_of(source)).collect::<Result<Vec<_>>>()?.concat();
        let bytes = files.iter().flat_map(fs::metadata).map(|file| file.len() as f64).sum();
        check_replay(bytes, 0, 0, budget)?;
        let read = |file: PathBuf| {
            stop.check()?;
            let recording = Recording::read(&file)?;
            check_replay(bytes, MINIBATCH_EPISODES, recording.scene.epochs, budget)
                .map(|()| (file, recording))
        };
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
        let pay = |scene: &Scene| {
            // A PerSlot policy is told the rent.
            let mut reward = scene.reward.clone();
            reward.rent *= f64::from(scene.ppo.policy.is_flat());
            (reward, scene.ppo.gamma, scene.ppo.episode_end)
        };
        let (kind, is_flat) = (scene.ppo.policy, scene.ppo.policy.is_flat());
        if let Some((file, other)) = self.0.iter().find(|(_, other)| other.scene.ppo.policy != kind) {
            let theirs = other.scene.ppo.policy;
            let cause = format!(
                "this holds what a {theirs:?} policy observes; record again with --set ppo.policy={kind:?}"
            );
            return Err(Error::in_file(file, cause));
        }
        if is_flat && scene.has_variety() {
            refuse!("only a PerSlot policy can be pretrained for a variety");
        }
        if let Some((file, other)) =
            self.0.iter().find(|(_, other)| is_flat && other.scene.slots.len() != scene.slots.len())
        {
            let (theirs, ours) = (other.scene.slots.len(), scene.slots.len());
            return Err(Error::in_file(
                file,
                format!("this was recorded with {theirs} slots, but the scene has {ours}"),
            ));
        }
        if let Some((file, _)) =
            self.0.iter().find(|(_, other)| is_flat && other.scene.menu().names() != scene.menu().names())
        {
            return Err(Error::in_file(
                file,
                "this was recorded with other Custom blueprints, or others that widen, than the scene has",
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

fn save_progress(path: &Path, learner: &Learner, losses: &[Losses]) -> Result<()> {
    let mut archive = Archive::default();
    archive.put_long_field("losses", &losses);
    learner.save(&mut archive);
    archive.write(path, PROGRESS)
}

fn load_progress(path: &Path, scene: &Scene) -> Result<(Learner, Vec<Losses>), String> {
    let archive = Archive::read(path, PROGRESS)?;
    Ok((Learner::load(policy_spec(scene), &archive)?, archive.long_field("losses")?))
}

/// Only an attempt that was cut short may be replaced. The policy is written last, and then `progress` goes.
fn refuse_taken(out: &Path, progress: &Path) -> Result<()> {
    refuse_foreign(&out.join(FILE))?;
    let holds = |name: &str| out.join(name).exists();
    let is_cut_short = holds(FILE) && (!holds(POLICY) || progress.exists());
    if Summary::exists_in(out) && holds(SCENE) || (holds(POLICY) || holds(SCENE)) && !is_cut_short {
        refuse!("{} holds a policy or a run already; choose another --out", out.display());
    }
    Ok(())
}

/// Learns a policy for `scene`, and writes it into `out` with that scene. `progress` hears of each
/// update, and whether it was made now.
pub(crate) fn pretrain(
    scene: &Scene,
    library: Recordings,
    (method, updates): (Method, usize),
    out: &Path,
    stop: &Stop,
    progress: &dyn Fn(bool),
) -> Result<Pretraining> {
    let recordings = library.0.iter().map(|(file, _)| file.display().to_string()).collect();
    let checksums: String = library.0.iter().map(|(_, recording)| &recording.checksum[..]).collect();
    let features = library.0.iter().filter_map(|(_, recording)| recording.features).min();
    let mut episodes = library.episodes_for(scene)?;
    if episodes.is_empty() {
        refuse!("the recordings hold no episode");
    }
    // A new policy would know nothing of values that were not recorded, or of a second action in an epoch.
    let mut spec = policy_spec(scene);
    if let (BodySpec::PerSlot(sizes), Some(features)) = (&mut spec.body, features) {
        sizes.features = features;
        sizes.acts_once = !episodes.iter().flat_map(|episode| &episode.steps).any(|step| step.continues);
    }
    let (mut learner, mut losses) = (Learner::new(starting_policy(scene, spec)?), Vec::new());
    let inputs = [&checksums[..], &learner.policy.checksum(), &format!("{method:?} {updates}")];
    let saved = progress::file(out, "pretrain", &progress::fingerprint(scene, &inputs)?);
    refuse_taken(out, &saved)?;
    let _folder = Folder::lock(out)?;
    refuse_taken(out, &saved)?;
    match saved.exists().then(|| load_progress(&saved, scene)) {
        Some(Ok(earlier)) => {
            (learner, losses) = earlier;
            notes::inform(format!("resuming after update {}", losses.len()));
            losses.iter().for_each(|_| progress(false));
        }
        Some(Err(cause)) => {
            notes::warn(format!("starting afresh, as {} is of no use: {cause}", saved.display()))
        }
        None => {}
    }

    let mut stream = Key::of_run(scene.seed).stream(Purpose::Minibatches);
    episodes.shuffle(&mut stream);
    let (held_out, episodes) = episodes.split_at(episodes.len() / 10);
    let (training, mut cadence) =
        (OfflineTraining { episodes, method, updates, settings: &scene.ppo, stop }, Cadence::default());
    let taught = training.teach(&mut learner, &mut losses, stream, &mut |learner, losses| {
        progress(true);
        cadence.save_if_due(|| save_progress(&saved, learner, losses))
    });
    if !losses.is_empty() && matches!(taught, Ok(()) | Err(Error::Interrupted)) {
        save_progress(&saved, &learner, &losses)?;
    }
    taught?;
    let policy = learner.policy;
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
    write_listed_json(&out.join(FILE), &pretraining)?;
    write_atomically(&out.join(SCENE), scene.to_ron()?.as_bytes())?;
    save_policy(&policy, scene, None, &out.join(POLICY))?;
    progress::remove(&saved).map(|()| pretraining)
}
