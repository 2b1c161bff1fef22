//! Keeps each widening seed reading the new channels of those before it, as seeds come and go.

use std::collections::BTreeMap;

use bevy_ecs::prelude::*;

use super::components::{Germinations, Place, Seed};
use super::resources::ActiveTask;
use super::seed_commands::SeedCommands;

/// Follows every system that adds or removes seeds.
pub(super) fn relink(
    task: Res<ActiveTask>,
    seeds: Query<Seed>,
    slots: Query<&Germinations>,
    mut seed_commands: SeedCommands,
) {
    if !task.catalog.has_links() {
        return;
    }
    let held: BTreeMap<_, _> = seeds.iter().map(|seed| (*seed.form.place, seed.form.blueprint.0)).collect();
    for seed in &seeds {
        let env = seed.form.place.env;
        let key = task.catalog.linked(seed.form.key(), |slot| held.get(&Place { env, slot }).copied());
        if let Some(germinations) = slots.get(seed.slot.0).ok().filter(|_| key != seed.form.key()) {
            seed_commands.relink(&seed, key, germinations);
        }
    }
}
