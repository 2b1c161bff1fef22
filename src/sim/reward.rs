//! Reward: pays the previous decision, now that its effect is known.

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use smallvec::SmallVec;

use super::components::{Occupant, Seed, Slots, Transitions};
use crate::control::{Economy, Signals, Standing};
use crate::lifecycle::{SeedStage, SeedView};
use crate::ppo::Step;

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
    economy: Res<Economy>,
    holdings: Holdings,
    mut hosts: Query<(&Signals, Option<&Slots>, &mut Standing, &mut Transitions)>,
) {
    for (signals, slots, mut standing, mut transitions) in &mut hosts {
        let now = economy.standing(signals, &holdings.of(slots, signals));
        transitions.completed =
            transitions.pending.take().map(|step| Step { reward: economy.reward(*standing, now), ..step });
        *standing = now;
    }
}
