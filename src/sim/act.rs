//! Act: applies each environment's actions, or refuses them.

use bevy_ecs::prelude::*;
use esper_network::SeedKey;

use super::components::{
    Alpha, Chosen, Environment, FirstRamp, Germinations, Occupant, Seed, SeedItem, Slots, Taken,
};
use super::seed_commands::{NewSeed, SeedCommands};
use crate::control::{ActionFeedback, Decision, Observations, forced};
use crate::lifecycle::{Action, Rules, SeedStage, Speed};

pub(super) fn apply_actions(
    observations: Res<Observations>,
    mut hosts: Query<(&Environment, &mut Chosen, Option<&Slots>, &mut ActionFeedback)>,
    slots: Query<(Entity, &Germinations, Option<&Occupant>)>,
    seeds: Query<Seed>,
    mut seed_commands: SeedCommands,
) {
    for (env, mut chosen, own_slots, mut feedback) in &mut hosts {
        let (situation, rules) = (observations.situation(env.index), &observations.rules);
        let mut forced = forced(&observations, env.index).unwrap_or_default();
        let mut acted_on = 0_u64;
        // `waived` is set for what the engine would force, which no mask or gate stops.
        let mut take = |decision: &Decision, waived: bool| {
            let Some(index) = decision.action.slot() else { return true };
            let Some((slot, germinations, occupant)) =
                own_slots.and_then(|own| slots.get(own.iter().nth(index)?).ok())
            else {
                return false;
            };
            // A mask is for a blueprint's usual share, and a rule may ask for less.
            let is_open = waived || decision.units.is_some() || situation.masks.allows(decision.action);
            let is_first = acted_on >> index & 1 == 0;
            acted_on |= u64::from(is_open) << index;
            let seed = occupant.and_then(|occupant| seeds.get(occupant.seed()).ok());
            let subject = Subject {
                env: env.index,
                slot,
                germinations,
                accuracy: situation.signals.accuracy,
                rules,
                waived,
            };
            is_open && is_first && apply(decision, &subject, seed.as_ref(), &mut seed_commands)
        };
        let own: Vec<Decision> = chosen.decision.take().into_iter().flat_map(Decision::each).collect();
        let is_same = |a: &Decision, b: &Decision| (a.action, a.units) == (b.action, b.units);
        let waived: Vec<bool> =
            own.iter().map(|own| forced.iter().any(|forced| is_same(own, forced))).collect();
        forced.retain(|forced| !own.iter().any(|own| is_same(own, forced)));
        let forced: Vec<Taken> = forced
            .into_iter()
            .map(|decision| Taken { succeeded: take(&decision, true), decision, is_forced: true })
            .collect();
        let own = own.into_iter().zip(waived).map(|(decision, waived)| Taken {
            succeeded: take(&decision, waived),
            decision,
            is_forced: false,
        });
        chosen.taken.extend(own.chain(forced));
        if let Some(first) = chosen.taken.first() {
            *feedback = ActionFeedback { op: first.decision.action.op(), succeeded: first.succeeded };
        }
    }
}

/// The slot that an action names, and its host's accuracy.
struct Subject<'a> {
    env: usize,
    slot: Entity,
    germinations: &'a Germinations,
    accuracy: f32,
    rules: &'a Rules,
    waived: bool,
}

/// Carries out an action that the masks allow. A strict gate can make it fail, and so can an earlier action that took the room.
fn apply(
    decision: &Decision,
    subject: &Subject,
    seed: Option<&SeedItem>,
    seed_commands: &mut SeedCommands,
) -> bool {
    let Subject { env, germinations, accuracy, rules, waived, .. } = *subject;
    let Some(layout) = seed_commands.layout(subject.slot) else { return false };
    let promote = |seed_commands: &mut SeedCommands, seed: &SeedItem, stage: SeedStage| {
        let is_earned = waived || seed_commands.has_earned(seed, stage, accuracy);
        is_earned.then(|| seed_commands.promote(seed, stage, accuracy)).is_some()
    };
    match (decision.action, seed) {
        (Action::Germinate { slot, blueprint, style, tempo, target }, None) => {
            let key = SeedKey::new(slot, blueprint, style.blend());
            let Some(units) = rules
                .room_for(layout, key, decision.units)
                .filter(|_| waived || rules.seeds_to_spare(layout) > 0)
            else {
                return false;
            };
            let (alpha, first_ramp) = (
                Alpha { target: target.alpha(), ..Alpha::default() },
                FirstRamp { tempo, curve: style.curve() },
            );
            let new_seed = NewSeed {
                env,
                key,
                count: germinations.0,
                // A rule that has counted its units has nothing to wait for.
                stage: if decision.units.is_some() { SeedStage::Training } else { SeedStage::Germinated },
                alpha,
                first_ramp,
                accuracy,
            };
            seed_commands.germinate(subject.slot, new_seed, units);
        }
        (Action::SetAlphaTarget { style, target, speed, curve, .. }, Some(seed)) => {
            let key = SeedKey { blend: style.blend(), ..seed.form.key() };
            if key != seed.form.key() {
                if rules.room_for(layout, key, None).is_none() {
                    return false;
                }
                seed_commands.reblend(seed, key, germinations);
            }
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
            return promote(seed_commands, seed, SeedStage::Fossilized);
        }
        (Action::Advance { .. }, Some(seed)) => {
            return seed.form.stage.advanced().is_some_and(|next| promote(seed_commands, seed, next));
        }
        _ => return false,
    }
    true
}
