//! Act: applies each environment's action, or refuses it.

use bevy_ecs::prelude::*;

use super::components::{Alpha, Chosen, Environment, FirstRamp, Occupant, Seed, SeedItem, Slots, Sown};
use super::nursery::{Nursery, Sowing};
use crate::control::{ActionFeedback, Observations};
use crate::host::Design;
use crate::lifecycle::{Action, SeedStage, Speed};

pub(super) fn apply_actions(
    observations: Res<Observations>,
    mut hosts: Query<(&Environment, &Chosen, Option<&Slots>, &mut ActionFeedback)>,
    slots: Query<(Entity, &Sown, Option<&Occupant>)>,
    seeds: Query<Seed>,
    mut nursery: Nursery,
) {
    for (env, chosen, own_slots, mut feedback) in &mut hosts {
        let action = chosen.0.as_ref().map_or(Action::Wait, |decision| decision.action);
        let situation = observations.situation(env.index);
        let slot = action.slot().and_then(|slot| slots.get(own_slots?.iter().nth(slot)?).ok());
        let succeeded = situation.masks.allows(action)
            && slot.is_none_or(|(slot, sown, occupant)| {
                let seed = occupant.and_then(|occupant| seeds.get(occupant.seed()).ok());
                let target = Subject { env: env.index, slot, sown, accuracy: situation.signals.accuracy };
                apply(action, &target, seed.as_ref(), &mut nursery)
            });
        *feedback = ActionFeedback { op: action.op(), succeeded };
    }
}

/// The slot that an action names, and its host's accuracy.
struct Subject<'a> {
    env: usize,
    slot: Entity,
    sown: &'a Sown,
    accuracy: f32,
}

/// Carries out a legal action. Only a strict gate can make it fail.
fn apply(action: Action, subject: &Subject, seed: Option<&SeedItem>, nursery: &mut Nursery) -> bool {
    let Subject { env, sown, accuracy, .. } = *subject;
    match (action, seed) {
        (Action::Germinate { slot, blueprint, style, tempo, target }, None) => {
            let design = Design { slot, blueprint, blend: style.blend() };
            let (alpha, first_ramp) = (
                Alpha { target: target.alpha(), ..Alpha::default() },
                FirstRamp { tempo, curve: style.curve() },
            );
            nursery.sow(
                subject.slot,
                Sowing {
                    env,
                    design,
                    count: sown.0,
                    stage: SeedStage::Germinated,
                    alpha,
                    first_ramp,
                    accuracy,
                },
            );
        }
        (Action::SetAlphaTarget { style, target, speed, curve, .. }, Some(seed)) => {
            nursery.reblend(seed, style.blend(), sown);
            nursery.retarget(seed, target.alpha(), speed.epochs(), curve, accuracy);
        }
        (Action::Prune { speed, .. }, Some(seed))
            if speed == Speed::Instant || seed.form.alpha.value == 0.0 =>
        {
            nursery.remove(seed)
        }
        (Action::Prune { speed, curve, .. }, Some(seed)) => {
            nursery.retarget(seed, 0.0, speed.epochs(), curve, accuracy)
        }
        (Action::Fossilize { .. }, Some(seed)) => {
            return nursery.promote(seed, SeedStage::Fossilized, accuracy);
        }
        (Action::Advance { .. }, Some(seed)) => {
            return seed.form.stage.advanced().is_some_and(|next| nursery.promote(seed, next, accuracy));
        }
        _ => return false,
    }
    true
}
