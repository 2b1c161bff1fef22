//! Advance: what happens without being asked.

use bevy_ecs::prelude::*;

use super::components::{Alpha, Place, Seed};
use super::events::{Journal, StageChange};
use super::resources::Settings;
use super::seed_commands::SeedCommands;
use crate::control::Observations;
use crate::lifecycle::{Cooldown, Op, Ramp, SeedStage};

/// Takes each Advance that a controller could have taken in this epoch.
pub(super) fn auto_advance(
    scene: Res<Settings>,
    observations: Res<Observations>,
    seeds: Query<Seed>,
    mut seed_commands: SeedCommands,
) {
    if !scene.auto_advance {
        return;
    }
    for seed in &seeds {
        let accuracy = observations.situation(seed.form.place.env).signals.accuracy;
        let ready = seed.view(accuracy).epochs_in_stage > 0 && seed.slot_view(accuracy).allows(Op::Advance);
        if let Some(next) = seed
            .form
            .stage
            .advanced()
            .filter(|&next| ready && seed_commands.has_earned(&seed, next, accuracy))
        {
            seed_commands.promote(&seed, next, accuracy);
        }
    }
}

/// Moves every ramping seed one epoch closer to its target.
pub(super) fn step_ramps(mut seeds: Query<(Entity, &mut Alpha, Option<&mut Ramp>)>, mut commands: Commands) {
    for (seed, mut alpha, ramp) in &mut seeds {
        let before = alpha.value;
        if let Some(mut ramp) = ramp {
            alpha.value = ramp.step();
            if ramp.steps_left() == 0 {
                commands.entity(seed).remove::<Ramp>();
            }
        }
        alpha.change = alpha.value - before;
    }
}

/// Removes the seeds whose pruning ramp has ended.
pub(super) fn remove_faded(seeds: Query<Seed, Without<Ramp>>, mut seed_commands: SeedCommands) {
    seeds.iter().filter(|seed| seed.form.alpha.target == 0.0).for_each(|seed| seed_commands.remove(&seed));
}

pub(super) fn cool_down(
    mut slots: Query<(Entity, &Place, &mut Cooldown)>,
    mut journal: ResMut<Journal>,
    mut commands: Commands,
) {
    for (slot, &place, mut cooldown) in &mut slots {
        let from = cooldown.stage();
        cooldown.0 += 1;
        let to = cooldown.stage();
        if to != from {
            journal.note(StageChange { place, blueprint: None, from, to, channels: 0 });
        }
        if to == SeedStage::Dormant {
            commands.entity(slot).remove::<Cooldown>();
        }
    }
}
