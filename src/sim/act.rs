//! Act: applies each environment's action, or refuses it.

use bevy_ecs::prelude::*;
use esper_network::SeedKey;

use super::components::{
    Alpha, Chosen, Environment, FirstRamp, Germinations, Occupant, Seed, SeedItem, Slots,
};
use super::seed_commands::{NewSeed, SeedCommands};
use crate::control::{ActionFeedback, Observations};
use crate::lifecycle::{Action, SeedStage, Speed};

pub(super) fn apply_actions(
    observations: Res<Observations>,
    mut hosts: Query<(&Environment, &Chosen, Option<&Slots>, &mut ActionFeedback)>,
    slots: Query<(Entity, &Germinations, Option<&Occupant>)>,
    seeds: Query<Seed>,
    mut seed_commands: SeedCommands,
) {
    for (env, chosen, own_slots, mut feedback) in &mut hosts {
        let action = chosen.0.as_ref().map_or(Action::Wait, |decision| decision.action);
        let situation = observations.situation(env.index);
        let slot = action.slot().and_then(|slot| slots.get(own_slots?.iter().nth(slot)?).ok());
        let succeeded = situation.masks.allows(action)
            && slot.is_none_or(|(slot, germinations, occupant)| {
                let seed = occupant.and_then(|occupant| seeds.get(occupant.seed()).ok());
                let target =
                    Subject { env: env.index, slot, germinations, accuracy: situation.signals.accuracy };
                apply(action, &target, seed.as_ref(), &mut seed_commands)
            });
        *feedback = ActionFeedback { op: action.op(), succeeded };
    }
}

/// The slot that an action names, and its host's accuracy.
struct Subject<'a> {
    env: usize,
    slot: Entity,
    germinations: &'a Germinations,
    accuracy: f32,
}

/// Carries out a legal action. Only a strict gate can make it fail.
fn apply(
    action: Action,
    subject: &Subject,
    seed: Option<&SeedItem>,
    seed_commands: &mut SeedCommands,
) -> bool {
    let Subject { env, germinations, accuracy, .. } = *subject;
    match (action, seed) {
        (Action::Germinate { slot, blueprint, style, tempo, target }, None) => {
            let key = SeedKey::new(slot, blueprint, style.blend());
            let (alpha, first_ramp) = (
                Alpha { target: target.alpha(), ..Alpha::default() },
                FirstRamp { tempo, curve: style.curve() },
            );
            seed_commands.germinate(
                subject.slot,
                NewSeed {
                    env,
                    key,
                    count: germinations.0,
                    stage: SeedStage::Germinated,
                    alpha,
                    first_ramp,
                    accuracy,
                },
            );
        }
        (Action::SetAlphaTarget { style, target, speed, curve, .. }, Some(seed)) => {
            seed_commands.reblend(seed, style.blend(), germinations);
            seed_commands.retarget(seed, target.alpha(), speed.epochs(), curve, accuracy);
        }
        (Action::Prune { speed, .. }, Some(seed))
            if speed == Speed::Instant || seed.form.alpha.value == 0.0 =>
        {
            seed_commands.remove(seed)
        }
        (Action::Prune { speed, curve, .. }, Some(seed)) => {
            seed_commands.retarget(seed, 0.0, speed.epochs(), curve, accuracy)
        }
        (Action::Fossilize { .. }, Some(seed)) => {
            return seed_commands.promote(seed, SeedStage::Fossilized, accuracy);
        }
        (Action::Advance { .. }, Some(seed)) => {
            return seed
                .form
                .stage
                .advanced()
                .is_some_and(|next| seed_commands.promote(seed, next, accuracy));
        }
        _ => return false,
    }
    true
}
