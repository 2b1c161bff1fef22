//! The shape of a scene's policy, and policies on disk.

use std::path::{Path, PathBuf};

use super::observation_size;
use crate::error::{Error, Result, refuse};
use crate::lifecycle::{ActionSpace, HEADS, Head};
use crate::notes;
use crate::ppo::{HeadSpec, Policy, Spec};
use crate::random::{Key, Purpose};
use crate::scene::{Menu, Scene};
use crate::tensor::{Archive, Format};

pub(crate) const POLICY: &str = "policy.safetensors";
const FORMAT: Format = Format { kind: "policy", migrations: &[] };

/// What a policy knows if it stores no names. Leaving those out keeps a released policy's bytes.
fn first_blueprints() -> Vec<String> {
    Menu::built_in_names()[..13].to_vec()
}

pub(crate) fn policy_spec(space: ActionSpace) -> Spec {
    let head = |head: Head| HeadSpec {
        name: head.name(),
        choices: head.size(space),
        hidden: if head == Head::Blueprint { vec![256, 128] } else { vec![128] },
        entropy_weight: match head {
            Head::Op | Head::Slot => 1.0,
            Head::Style | Head::Target => 1.2,
            Head::Speed | Head::Curve => 1.3,
            Head::Blueprint | Head::Tempo => 1.5,
        },
    };
    let (observation, vocabulary) = (observation_size(space.slots), space.blueprints);
    Spec {
        observation,
        tokens: space.slots,
        vocabulary,
        embedding: 4,
        width: 256,
        critic_hidden: 128,
        // The op and the slot: what suits one slot need not suit another.
        leading_heads: 2,
        heads: HEADS.map(head).into(),
    }
}

pub(crate) fn save_policy(policy: &Policy, scene: &Scene, path: &Path) -> Result<()> {
    let mut archive = Archive::default();
    archive.put_field("slots", &policy.spec.tokens);
    let names = scene.menu().names;
    if names != first_blueprints() {
        archive.put_field("blueprints", &names);
    }
    policy.save(&mut archive)?;
    archive.write(path, FORMAT)
}

/// The policy file that `source` names: itself, or the one in that folder.
pub(crate) fn policy_file(source: &Path) -> Result<PathBuf> {
    let file = if source.is_dir() { source.join(POLICY) } else { source.to_owned() };
    if !file.exists() {
        refuse!(
            "there is no policy at {}; --policy and --init-policy take a Ppo run that has finished a round, pretrain's output, or a policy file",
            file.display()
        );
    }
    Ok(file)
}

/// Whether `now` names the policy that `then` did: the same file's bytes or, if `then` is gone, as after a
/// move, the same name.
pub(crate) fn is_same_policy(then: &Path, now: &Path) -> bool {
    let bytes = |source: &Path| std::fs::read(policy_file(source).ok()?).ok();
    then == now || bytes(then).map_or(then.file_name() == now.file_name(), |then| Some(then) == bytes(now))
}

/// The policy that learning starts from: `ppo.init_policy`, or else random weights.
pub(crate) fn starting_policy(scene: &Scene) -> Result<Policy> {
    match &scene.ppo.init_policy {
        Some(source) => load_policy(source, scene),
        None => Policy::new(
            policy_spec(ActionSpace::of(scene)),
            Key::of_run(scene.seed).stream(Purpose::PolicyWeights),
        ),
    }
}

/// Reads the policy that `source` names, for this scene's slots and blueprints.
pub(crate) fn load_policy(source: &Path, scene: &Scene) -> Result<Policy> {
    let (path, space, wanted) = (&policy_file(source)?, ActionSpace::of(scene), scene.menu().names);
    let load = || {
        let archive = Archive::read(path, FORMAT)?;
        let (trained, slots) = (archive.field::<usize>("slots")?, space.slots);
        if trained != slots {
            return Err(format!("this policy was trained for {trained} slots, but the scene has {slots}"));
        }
        let known = archive.optional_field("blueprints")?.unwrap_or_else(first_blueprints);
        let policy = Policy::load(policy_spec(ActionSpace { slots, blueprints: known.len() }), &archive)?;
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
    };
    load().map_err(|cause| Error::in_file(path, cause))?
}
