//! Episodes on disk, as tensors of [episodes, steps, ..] that Python can read.

use std::path::Path;

use esper_base::archive::{Archive, Format};
use esper_base::{Error, Result};
use smallvec::SmallVec;

use super::{observation_size, ragged_recording};
use crate::lifecycle::{ActionSpace, HEADS, Head, Op};
use crate::ppo::{Episode, Estimate, Step};
use crate::scene::Scene;

const FORMAT: Format = Format { kind: "recording", migrations: &[ragged_recording::spell_out] };

/// Episodes of one scene, whose controller or policy played them.
#[derive(Debug, PartialEq)]
pub(crate) struct Recording {
    pub scene: Scene,
    pub episodes: Vec<Episode>,
    pub checksum: String,
    /// For `PerSlot`, how many values of each row were recorded. Any others are 0.
    pub features: Option<[usize; 3]>,
}

fn mask_name(head: Head) -> String {
    format!("masks.{}", head.name())
}

/// Stores whole episodes of `scene`.
pub(crate) fn save_recording(scene: &Scene, episodes: &[Episode], path: &Path) -> Result<()> {
    let mut archive = Archive::default();
    archive.put_field("episodes", &episodes.len());
    archive.put_field("heads", &HEADS.map(Head::name));
    archive.put_field("scene", scene);
    if scene.ppo.policy.is_flat() {
        pack(scene, episodes, &mut archive);
    } else {
        ragged_recording::pack(episodes, &mut archive);
    }
    archive.write(path, FORMAT)
}

fn pack(scene: &Scene, episodes: &[Episode], archive: &mut Archive) {
    let (slots, steps) = (scene.slots.len(), || episodes.iter().flat_map(|episode| &episode.steps));
    let space = ActionSpace::of(scene);
    let shape = |last: &[usize]| [&[episodes.len(), scene.epochs - 1], last].concat();
    let observations: Vec<f32> = steps().flat_map(|step| &step.observation).copied().collect();
    archive.put("observations", &shape(&[observation_size(slots)]), &observations);
    let blueprints: Vec<i64> = steps().flat_map(|step| &step.tokens).copied().collect();
    archive.put("blueprints", &shape(&[slots]), &blueprints);
    let actions: Vec<i64> = steps().flat_map(|step| &step.choices).map(|&choice| choice.into()).collect();
    archive.put("actions", &shape(&[HEADS.len()]), &actions);
    archive.put("rewards", &shape(&[]), &steps().map(|step| step.reward).collect::<Vec<_>>());
    for head in HEADS {
        let bits = |step: &Step| {
            let mask = step.masks[head as usize];
            (0..head.size(space)).map(move |choice| mask >> choice & 1 == 1)
        };
        archive.put(
            &mask_name(head),
            &shape(&[head.size(space)]),
            &steps().flat_map(bits).collect::<Vec<_>>(),
        );
    }
}

impl Recording {
    pub fn read(path: &Path) -> Result<Self> {
        let archive = Archive::read(path, FORMAT);
        archive.and_then(|archive| Self::unpack(&archive)).map_err(|cause| Error::in_file(path, cause))
    }

    fn unpack(archive: &Archive) -> Result<Self, String> {
        let scene = Scene::stored(archive.field::<serde_json::Value>("scene")?)
            .map_err(|cause| format!("its scene is wrong: {cause}"))?;
        let count: usize = archive.field("episodes")?;
        scene.check().map_err(|cause| format!("its scene is wrong: {cause}"))?;
        // A stopped `pretrain` knows a file by the checksum that it had before its migration.
        let checksum = archive.field("first_checksum").unwrap_or_else(|_| archive.checksum());
        if !scene.ppo.policy.is_flat() {
            return Ok(Self {
                episodes: ragged_recording::unpack(archive, count)?,
                scene,
                checksum,
                features: Some(archive.field("features")?),
            });
        }
        let (slots, length, size) =
            (scene.slots.len(), scene.epochs - 1, observation_size(scene.slots.len()));
        let space = ActionSpace::of(&scene);
        let observations: Vec<f32> = archive.tensor("observations", &[count, length, size])?;
        let blueprints: Vec<i64> = archive.tensor("blueprints", &[count, length, slots])?;
        let actions: Vec<i64> = archive.tensor("actions", &[count, length, HEADS.len()])?;
        let rewards: Vec<f32> = archive.tensor("rewards", &[count, length])?;
        let masks_of = |head: Head| {
            let open: Vec<bool> = archive.tensor(&mask_name(head), &[count, length, head.size(space)])?;
            let pack = |open: &[bool]| open.iter().rev().fold(0, |mask, &open| mask << 1 | u64::from(open));
            Ok(open.chunks_exact(head.size(space)).map(pack).collect())
        };
        let masks = HEADS.into_iter().map(masks_of).collect::<Result<Vec<Vec<u64>>, String>>()?;
        let step = |at: usize| {
            let narrowed = |&choice: &i64| u8::try_from(choice).unwrap_or(u8::MAX);
            let step = Step {
                observation: observations[at * size..][..size].to_vec(),
                tokens: SmallVec::from_slice(&blueprints[at * slots..][..slots]),
                choices: actions[at * HEADS.len()..][..HEADS.len()].iter().map(narrowed).collect(),
                masks: masks.iter().map(|masks| masks[at]).collect(),
                estimate: Estimate::default(),
                reward: rewards[at],
                continues: false,
            };
            match fault(&step, space) {
                Some(fault) => Err(format!("episode {}, step {}: {fault}", at / length + 1, at % length + 1)),
                None => Ok(step),
            }
        };
        let episode = |index: usize| {
            let steps = (index * length..(index + 1) * length).map(step).collect::<Result<_, String>>()?;
            Ok(Episode { steps, bootstrap: 0.0 })
        };
        Ok(Self {
            episodes: (0..count).map(episode).collect::<Result<_, String>>()?,
            scene,
            checksum,
            features: None,
        })
    }
}

/// Why a step cannot be learnt from.
fn fault(step: &Step, space: ActionSpace) -> Option<&'static str> {
    let choice = |head: Head| usize::from(step.choices[head as usize]);
    let allowed = |head: Head| {
        !Op::ALL[choice(Head::Op)].uses(head) || step.masks[head as usize] >> choice(head) & 1 == 1
    };
    let blueprints = -1..space.blueprints.len() as i64;
    if !step.observation.iter().chain([&step.reward]).all(|value| value.is_finite()) {
        Some("an observation or the reward is not finite")
    } else if !step.tokens.iter().all(|index| blueprints.contains(index)) {
        Some("a blueprint index is out of range")
    } else if !HEADS.into_iter().all(|head| choice(head) < head.size(space) && allowed(head)) {
        Some("the masks do not allow the action")
    } else {
        None
    }
}
