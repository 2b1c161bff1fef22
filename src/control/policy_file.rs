//! The shape of a scene's policy, and policies on disk.

use std::path::{Path, PathBuf};

use super::observation_size;
use crate::error::{Error, Result, refuse};
use crate::lifecycle::{ActionSpace, HEADS, Head, Op, Target, Tempo};
use crate::notes;
use crate::ppo::{HeadSpec, Policy, Spec};
use crate::random::{Key, Purpose};
use crate::scene::{Blueprint, Scene};
use crate::tensor::{Archive, Format};

pub(crate) const POLICY: &str = "policy.safetensors";
const FORMAT: Format = Format { kind: "policy", migrations: &[] };

/// What a policy knows if it stores no names. Leaving those out keeps a released policy's bytes.
fn first_blueprints() -> Vec<String> {
    Blueprint::ALL.iter().map(|blueprint| format!("{blueprint:?}")).collect()
}

/// Favours the shortest way to a fossil, and says nothing of what to grow, or where. Uniform play pays
/// rent on seeds that it seldom blends, and so learns first of all to grow none.
fn prior(head: Head) -> Vec<f32> {
    let of_op = |op: &Op| match op {
        Op::Advance | Op::Fossilize => 1.0,
        Op::Germinate => 0.25,
        Op::Wait => 0.0,
        Op::SetAlphaTarget | Op::Prune => -1.0,
    };
    match head {
        Head::Op => Op::ALL.iter().map(of_op).collect(),
        Head::Tempo => Tempo::ALL.iter().map(|&tempo| 0.5 * f32::from(tempo == Tempo::Fast)).collect(),
        Head::Target => Target::ALL.iter().map(|&target| f32::from(target == Target::Full)).collect(),
        _ => Vec::new(),
    }
}

pub(crate) fn policy_spec(space: ActionSpace) -> Spec {
    spec_with_vocabulary(space, space.blueprints.len())
}

fn spec_with_vocabulary(space: ActionSpace, vocabulary: usize) -> Spec {
    let head = |head: Head| HeadSpec {
        name: head.name(),
        choices: if head == Head::Blueprint { vocabulary } else { head.size(space) },
        hidden: if head == Head::Blueprint { vec![256, 128] } else { vec![128] },
        entropy_weight: match head {
            Head::Op | Head::Slot => 1.0,
            Head::Style | Head::Target => 1.2,
            Head::Speed | Head::Curve => 1.3,
            Head::Blueprint | Head::Tempo => 1.5,
        },
        prior: prior(head),
    };
    Spec {
        observation: observation_size(space.slots),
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
    policy.save(&mut archive);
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
            scene.ppo.prior_strength(),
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
        let policy = Policy::load(spec_with_vocabulary(space, known.len()), &archive)?;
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
    load().map_err(|cause| Error::in_file(path, cause))
}
