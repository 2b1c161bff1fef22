//! Spawn: a round's environments.

use bevy_ecs::prelude::*;

use super::components::{
    Alpha, Chosen, Environment, FirstRamp, Place, SlotOf, Snapshot, Sown, TrainLoss, Transitions,
};
use super::events::Journal;
use super::govern::Vigil;
use super::nursery::{Nursery, Sowing};
use super::resources::{Engine, Feed, Inheritance, Rollout, Settings};
use super::validate::EarlierSignals;
use crate::control::{ActionFeedback, Signals, Standing};
use crate::data::{Batches, Part};
use crate::host::Weights;
use crate::lifecycle::{Curve, SeedStage, Tempo};
use crate::ppo::Episode;
use crate::random::Purpose;

/// Replaces the last round's environments with fresh hosts and empty slots.
pub(super) fn spawn_round(
    finished: Query<Entity, With<Environment>>,
    scene: Res<Settings>,
    engine: Res<Engine>,
    inheritance: Res<Inheritance>,
    mut nursery: Nursery,
) {
    let clock = nursery.clock();
    finished.iter().for_each(|env| nursery.commands.entity(env).despawn());
    *nursery.journal = Journal::default();
    nursery
        .commands
        .insert_resource(Rollout { episodes: vec![Episode::default(); scene.envs], update: None });
    nursery.commands.insert_resource(Feed(Batches::new(
        clock.key(0),
        engine.0.data.part(Part::Train).len(),
        &scene,
    )));
    for env in 0..scene.envs {
        let weights = Weights::new(&engine.0.catalog.host, clock.key(env).stream(Purpose::HostWeights));
        let host = (Environment { index: env }, Snapshot(weights.clone()), weights);
        let progress =
            (TrainLoss::default(), Signals::default(), EarlierSignals::default(), Vigil::default());
        let control =
            (ActionFeedback::default(), Standing::default(), Chosen::default(), Transitions::default());
        let host = nursery.commands.spawn((host, progress, control)).id();
        for slot in 0..scene.slots.len() {
            let entity = nursery.commands.spawn((SlotOf(host), Place { env, slot }, Sown::default())).id();
            if let Some(&design) = inheritance.0.iter().find(|design| design.slot == slot) {
                let alpha = Alpha { value: 1.0, target: 1.0, change: 0.0 };
                let first_ramp = FirstRamp { tempo: Tempo::Fast, curve: Curve::Linear };
                nursery.sow(
                    entity,
                    Sowing {
                        env,
                        design,
                        count: 0,
                        stage: SeedStage::Fossilized,
                        alpha,
                        first_ramp,
                        accuracy: 0.0,
                    },
                );
            }
        }
    }
}
