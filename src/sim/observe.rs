//! Observe: what the controller gets to see.

use bevy_ecs::prelude::*;

use super::components::{Environment, Occupant, Place, Seed, Shape, SlotOf};
use super::resources::Settings;
use crate::control::{ActionFeedback, Observations, Signals};
use crate::lifecycle::{Cooldown, SeedStage, SlotView};

pub(super) fn observe(
    scene: Res<Settings>,
    hosts: Query<(&Environment, &Signals, &ActionFeedback, &Shape)>,
    empty_slots: Query<(&Place, Option<&Cooldown>), (With<SlotOf>, Without<Occupant>)>,
    seeds: Query<Seed>,
    observations: ResMut<Observations>,
) {
    let observations = observations.into_inner();
    let index = |place: &Place| place.env * scene.slots.len() + place.slot;
    for (env, signals, feedback, shape) in &hosts {
        observations.hosts[env.index] = (*signals, *feedback);
        observations.shapes[env.index] = (shape.layout.clone(), shape.added);
    }
    for (place, cooldown) in &empty_slots {
        let stage = cooldown.map_or(SeedStage::Dormant, |cooldown| cooldown.stage());
        observations.slot_views[index(place)] = SlotView { stage, seed: None };
    }
    for seed in &seeds {
        let place = seed.form.place;
        observations.slot_views[index(place)] = seed.slot_view(observations.hosts[place.env].0.accuracy);
    }
    observations.encode();
}
