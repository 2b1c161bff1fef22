//! The tensors of a recording for `PerSlot`. Its episodes differ in length, slots and candidates, so they lie end to end.

use esper_base::archive::Archive;

use super::policy_shape::PER_SLOT;
use crate::lifecycle::{ActionSpace, HEADS, Head, Op};
use crate::ppo::{Episode, Estimate, FIRST_ROWS, Observed, Openings, PerSlotSizes, Step};

pub(super) fn pack(episodes: &[Episode], archive: &mut Archive) {
    let steps = || episodes.iter().flat_map(|episode| &episode.steps);
    let shape =
        |Episode { steps, .. }: &Episode| [steps.len(), steps.first().map_or(0, |step| step.tokens.len())];
    let shapes: Vec<i64> = episodes.iter().flat_map(shape).map(|size| size as i64).collect();
    archive.put("shapes", &[episodes.len(), 2], &shapes);
    let observations: Vec<f32> = steps().flat_map(|step| &step.observation).copied().collect();
    archive.put("observations", &[observations.len()], &observations);
    let openings: Vec<i64> = steps().flat_map(|step| &step.tokens).copied().collect();
    archive.put("openings", &[openings.len()], &openings);
    let actions: Vec<i64> = steps().flat_map(|step| &step.choices).map(|&choice| choice.into()).collect();
    let masks: Vec<i64> = steps().flat_map(|step| &step.masks).map(|mask| mask.cast_signed()).collect();
    for (name, values) in [("actions", actions), ("masks", masks)] {
        archive.put(name, &[steps().count(), HEADS.len()], &values);
    }
    archive.put("rewards", &[steps().count()], &steps().map(|step| step.reward).collect::<Vec<_>>());
    archive.put("continues", &[steps().count()], &steps().map(|step| step.continues).collect::<Vec<_>>());
    archive.put_field("features", &PER_SLOT.rows);
}

/// The migration to format 2. In format 1 rows were shorter, and each step had an epoch to itself.
pub(super) fn spell_out(archive: &mut Archive) -> Result<(), String> {
    archive.put_field("first_checksum", &archive.checksum());
    archive.put_field("features", &FIRST_ROWS);
    if let Ok(shapes) = archive.tensor::<i64>("shapes", &[archive.field("episodes")?, 2]) {
        let steps = shapes.iter().step_by(2).fold(0_usize, |all, &steps| all.saturating_add(steps as usize));
        let rewards: Vec<f32> = archive.tensor("rewards", &[steps])?;
        archive.put("continues", &[steps], &vec![false; rewards.len()]);
    }
    Ok(())
}

/// An observation whose rows had these `lengths`, with 0 for the values that rows have gained since.
fn lengthened(observed: Observed, lengths: PerSlotSizes) -> Vec<f32> {
    let mut values = Vec::new();
    for (rows, length) in lengths.parts(observed).into_iter().zip(PER_SLOT.rows) {
        for row in rows {
            values.extend(row);
            values.resize(values.len() + length - row.len(), 0.0);
        }
    }
    values
}

pub(super) fn unpack(archive: &Archive, count: usize) -> Result<Vec<Episode>, String> {
    let shapes: Vec<i64> = archive.tensor("shapes", &[count, 2])?;
    let checked = |&[steps, slots]: &[i64; 2]| {
        let is_possible = (1..=i64::from(i32::MAX)).contains(&steps) && (0..=64).contains(&slots);
        is_possible
            .then_some((steps as usize, slots as usize))
            .ok_or(format!("an episode has {steps} steps and {slots} slots"))
    };
    let shapes = shapes.as_chunks().0.iter().map(checked).collect::<Result<Vec<_>, _>>()?;
    let total: usize = shapes.iter().map(|(steps, _)| steps).sum();
    let rewards: Vec<f32> = archive.tensor("rewards", &[total])?;
    let continues: Vec<bool> = archive.tensor("continues", &[total])?;
    let stored = PerSlotSizes { rows: PER_SLOT.checked(archive.field("features")?)?, ..PER_SLOT };
    let [actions, masks] =
        ["actions", "masks"].map(|name| archive.tensor::<i64>(name, &[total, HEADS.len()]));
    let (actions, masks) = (actions?, masks?);
    let openings: Vec<i64> =
        archive.tensor("openings", &[shapes.iter().map(|(steps, slots)| steps * slots).sum()])?;
    let mut rest = &openings[..];
    let slots_by_step = shapes.iter().flat_map(|&(steps, slots)| std::iter::repeat_n(slots, steps));
    let tokens: Vec<&[i64]> =
        slots_by_step.map(|slots| rest.split_off(..slots).unwrap_or_default()).collect();
    let observations: Vec<f32> =
        archive.tensor("observations", &[tokens.iter().map(|tokens| stored.observation(tokens)).sum()])?;

    let (mut rest, mut episodes, mut at) = (&observations[..], Vec::new(), 0);
    for (index, &(length, _)) in shapes.iter().enumerate() {
        let mut steps = Vec::new();
        for time in 0..length {
            let heads = at * HEADS.len()..(at + 1) * HEADS.len();
            let observation = rest.split_off(..stored.observation(tokens[at])).unwrap_or_default();
            let step = Step {
                observation: lengthened((observation, tokens[at]), stored),
                tokens: tokens[at].into(),
                choices: actions[heads.clone()]
                    .iter()
                    .map(|&choice| u8::try_from(choice).unwrap_or(u8::MAX))
                    .collect(),
                masks: masks[heads].iter().map(|mask| mask.cast_unsigned()).collect(),
                estimate: Estimate::default(),
                reward: rewards[at],
                continues: continues[at],
            };
            if let Some(fault) = fault(&step) {
                return Err(format!("episode {}, step {}: {fault}", index + 1, time + 1));
            }
            steps.push(step);
            at += 1;
        }
        episodes.push(Episode { steps, bootstrap: 0.0 });
    }
    Ok(episodes)
}

/// Why a step cannot be learnt from.
fn fault(step: &Step) -> Option<&'static str> {
    let choice = |head: Head| usize::from(step.choices[head as usize]);
    let exists = |head: Head| match head {
        Head::Slot => u64::MAX.unbounded_shr(u64::BITS - step.tokens.len() as u32),
        Head::Blueprint => step
            .tokens
            .get(choice(Head::Slot))
            .map_or(0, |&token| Openings::of_token(token).candidates.into()),
        _ => (1 << head.size(ActionSpace::default())) - 1,
    };
    let allowed = |head: Head| match (Op::ALL.get(choice(Head::Op)), step.masks[head as usize]) {
        (Some(op), mask) if op.uses(head) => {
            mask & !exists(head) == 0 && mask.unbounded_shr(choice(head) as u32) & 1 == 1
        }
        (op, mask) => op.is_some() && mask == 0,
    };
    if !step.observation.iter().chain([&step.reward]).all(|value| value.is_finite()) {
        Some("an observation or the reward is not finite")
    } else if !HEADS.into_iter().all(allowed) {
        Some("the masks do not allow the action")
    } else {
        None
    }
}
