//! Policies on disk, and the one that is built in.

use std::path::{Path, PathBuf};

use esper_base::archive::{Archive, Format};
use esper_base::random::{Key, Purpose};
use esper_base::{Error, Result, notes, refuse};
use esper_data::GENERAL;
use serde::{Deserialize, Serialize};

use super::policy_shape::{flat_spec, per_slot_spec};
use crate::lifecycle::{ActionSpace, Head};
use crate::ppo::{BodySpec, Policy, Spec, store_architecture, stored_kind};
use crate::scene::{Blueprint, POLICY, PolicyKind, Scene, names_general};

const FORMAT: Format = Format { kind: "policy", migrations: &[spell_out] };
/// The policy file of a run of the scene `general`.
const BUILT_IN: &[u8] = include_bytes!("general.safetensors");

/// What a `PerSlot` policy's own run spent on it. Such a policy travels without that run.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TrainingCost {
    pub episodes: usize,
    pub multiply_adds: Option<f64>,
}

/// Format 1 left out the sizes of a `Flat` policy, and its blueprints if those were the first thirteen.
fn spell_out(archive: &mut Archive) -> Result<(), String> {
    store_architecture(archive)?;
    archive.put_missing_field("blueprints", &Blueprint::ALL);
    Ok(())
}

pub(crate) fn save_policy(
    policy: &Policy,
    scene: &Scene,
    cost: Option<TrainingCost>,
    path: &Path,
) -> Result<()> {
    let mut archive = Archive::default();
    if let BodySpec::Flat(sizes) = policy.spec.body {
        archive.put_field("slots", &sizes.tokens);
        archive.put_field("blueprints", &scene.menu().names());
    } else if let Some(cost) = cost {
        archive.put_field("training", &cost);
    }
    policy.save(&mut archive);
    archive.write(path, FORMAT)
}

/// Whether `source` names the built-in policy.
pub(crate) fn is_general(source: &Path) -> bool {
    names_general(Path::new(""), source)
}

/// The policy file that `source` names: itself, or the one in that folder.
pub(crate) fn policy_file(source: &Path) -> Result<PathBuf> {
    let file = if source.is_dir() { source.join(POLICY) } else { source.to_owned() };
    if !file.exists() {
        refuse!(
            "there is no policy at {}; --policy and --init-policy take `{GENERAL}`, a Ppo run that has finished a round, pretrain's output, or a policy file",
            file.display()
        );
    }
    Ok(file)
}

/// What `unpack` makes of the policy that `source` names, and of its path.
fn read<T>(source: &Path, unpack: impl FnOnce(&Archive, &Path) -> Result<T, String>) -> Result<T> {
    let (path, archive) = if is_general(source) {
        (source.to_owned(), Archive::decode(BUILT_IN, FORMAT))
    } else {
        policy_file(source).map(|path| (path.clone(), Archive::read(&path, FORMAT)))?
    };
    archive.and_then(|archive| unpack(&archive, &path)).map_err(|cause| Error::in_file(&path, cause))
}

pub(crate) fn policy_kind(source: &Path) -> Result<PolicyKind> {
    read(source, |archive, _| stored_kind(archive))
}

pub(crate) fn stored_training(source: &Path) -> Option<TrainingCost> {
    read(source, |archive, _| archive.field("training")).ok()
}

/// Whether `now` names the policy that `then` did: the same file's bytes or, if `then` is gone, as after a
/// move, the same name.
pub(crate) fn is_same_policy(then: &Path, now: &Path) -> bool {
    let bytes = |source: &Path| {
        if is_general(source) {
            Some(BUILT_IN.to_vec())
        } else {
            std::fs::read(policy_file(source).ok()?).ok()
        }
    };
    then == now || bytes(then).map_or(then.file_name() == now.file_name(), |then| Some(then) == bytes(now))
}

/// The policy that learning starts from: `ppo.init_policy`, or else random weights for `spec`.
pub(crate) fn starting_policy(scene: &Scene, spec: Spec) -> Result<Policy> {
    let Some(source) = &scene.ppo.init_policy else {
        let stream = Key::of_run(scene.seed).stream(Purpose::PolicyWeights);
        return Ok(Policy::new(spec, scene.ppo.prior_strength(), stream));
    };
    let kind = policy_kind(source)?;
    if kind != scene.ppo.policy {
        refuse!("ppo.init_policy: {} is a {kind:?} policy; set ppo.policy={kind:?}", source.display());
    }
    let mut policy = load_policy(source, scene)?;
    policy.soften(scene.ppo.init_temperature.unwrap_or(1.0) as f32);
    Ok(policy)
}

/// Reads the policy that `source` names. A `Flat` one is fitted to this scene's slots and blueprints.
pub(crate) fn load_policy(source: &Path, scene: &Scene) -> Result<Policy> {
    read(source, |archive, path| match stored_kind(archive)? {
        PolicyKind::Flat => load_flat(archive, path, scene),
        PolicyKind::PerSlot => Policy::load(per_slot_spec(), archive),
    })
}

fn load_flat(archive: &Archive, path: &Path, scene: &Scene) -> Result<Policy, String> {
    let (space, wanted) = (ActionSpace::of(scene), scene.menu().names());
    let (trained, slots) = (archive.field::<usize>("slots")?, space.slots);
    if trained != slots {
        return Err(format!("this policy was trained for {trained} slots, but the scene has {slots}"));
    }
    let known: Vec<String> = archive.field("blueprints")?;
    let policy = Policy::load(flat_spec(space, known.len()), archive)?;
    let rows: Vec<Option<usize>> =
        wanted.iter().map(|name| known.iter().position(|known| known == name)).collect();
    let new: Vec<&String> =
        wanted.iter().zip(&rows).filter(|(_, row)| row.is_none()).map(|(name, _)| name).collect();
    if !new.is_empty() {
        notes::warn(format!(
            "{} has never met {}; it takes each for an average blueprint until it is trained further",
            path.display(),
            notes::some_of(new)
        ));
    }
    Ok(policy.with_vocabulary(Head::Blueprint as usize, &rows))
}
