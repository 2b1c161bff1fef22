//! Reward: pays the previous decision, now that its effect is known.

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use smallvec::SmallVec;

use super::components::{Environment, Occupant, Seed, Shape, Slots, Transitions};
use super::govern::{DivergenceMonitor, Verdict};
use crate::control::{ROLLBACK_PENALTY, RewardModel, Signals, Standing};
use crate::lifecycle::{SeedStage, SeedView};

/// Finds an environment's seeds through its slots.
#[derive(SystemParam)]
pub(super) struct Holdings<'w, 's> {
    occupants: Query<'w, 's, &'static Occupant>,
    seeds: Query<'w, 's, Seed>,
}

impl Holdings<'_, '_> {
    /// In slot order.
    pub fn of(&self, slots: Option<&Slots>, signals: &Signals) -> SmallVec<[(SeedStage, SeedView); 4]> {
        let occupants = slots.into_iter().flat_map(Slots::iter).flat_map(|slot| self.occupants.get(slot));
        let seeds = occupants.flat_map(|occupant| self.seeds.get(occupant.seed()));
        seeds.map(|seed| (*seed.form.stage, seed.view(signals.accuracy))).collect()
    }
}

pub(super) fn pay(
    reward_model: Res<RewardModel>,
    holdings: Holdings,
    mut hosts: Query<(&Signals, &Shape, Option<&Slots>, &mut Standing, &mut Transitions)>,
) {
    for (signals, shape, slots, mut standing, mut transitions) in &mut hosts {
        let now = reward_model.standing(signals, (shape.added, &holdings.of(slots, signals)));
        let Transitions { pending, completed } = &mut *transitions;
        pending.last_mut().into_iter().for_each(|step| step.reward = reward_model.reward(*standing, now));
        completed.append(pending);
        *standing = now;
    }
}

/// By environment, what the last decision has just earned, less the penalty of any rollback in this epoch.
pub(super) fn latest_rewards(hosts: Query<(&Environment, &Transitions, &DivergenceMonitor)>) -> Vec<f32> {
    let reward = |(_, transitions, monitor): (_, &Transitions, &DivergenceMonitor)| {
        let is_penalised = matches!(monitor.verdict, Verdict::Diverged { first_bad_epoch: 2.., .. });
        transitions.completed.last().map_or(0.0, |step| step.reward)
            - f32::from(is_penalised) * ROLLBACK_PENALTY
    };
    hosts.iter().sort::<&Environment>().map(reward).collect()
}
