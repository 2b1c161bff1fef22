//! Spawn: a round's environments.

use bevy_ecs::prelude::*;
use esper_base::random::Purpose;
use esper_data::Part;
use esper_network::{Graft, Network, Role, SeedKey, Weights};

use super::components::{
    Alpha, Chosen, Environment, FirstRamp, Germinations, Parameters, Place, SlotOf, Snapshot, TrainLoss,
    Transitions,
};
use super::events::Journal;
use super::govern::DivergenceMonitor;
use super::resources::{ActiveTask, Feed, Inheritance, Rollout, Settings};
use super::seed_commands::{NewSeed, SeedCommands};
use super::validate::EarlierSignals;
use crate::control::{ActionFeedback, Probes, Signals, Standing};
use crate::lifecycle::{Curve, SeedStage, Tempo};
use crate::ppo::Episode;

/// Replaces the last round's environments with fresh hosts and empty slots.
pub(super) fn spawn_round(
    finished: Query<Entity, With<Environment>>,
    scene: Res<Settings>,
    task: Res<ActiveTask>,
    inheritance: Res<Inheritance>,
    mut seed_commands: SeedCommands,
) {
    let clock = seed_commands.clock();
    finished.iter().for_each(|env| seed_commands.commands.entity(env).despawn());
    *seed_commands.journal = Journal::default();
    seed_commands
        .commands
        .insert_resource(Rollout { episodes: vec![Episode::default(); scene.envs], ..Rollout::default() });
    seed_commands
        .commands
        .insert_resource(Feed(scene.batches(clock.key(0), &task.data.part(Part::Train).labels)));
    for env in 0..scene.envs {
        let stream = || clock.weights_key(env).stream(Purpose::HostWeights);
        let held = |slot| inheritance.0.iter().find(|key| key.slot == slot).map(|key| key.blueprint);
        let inherit = |&key: &SeedKey| {
            let key = task.catalog.linked(key, held);
            Graft { key, role: Role::Blended, alpha: 1.0, weights: seed_commands.fresh_weights(env, key, 0) }
        };
        let seeds = inheritance.0.iter().map(inherit).collect();
        let mut network = Network { env, host: Weights::new(&task.catalog.host, stream()), seeds };
        if !network.seeds.is_empty() {
            network.start_as_one(&task.catalog, stream());
        }
        let Network { host: weights, mut seeds, .. } = network;
        let host = (Environment { index: env }, Snapshot(weights.clone()), Parameters(weights));
        let progress = (
            TrainLoss::default(),
            Probes::default(),
            Signals::default(),
            EarlierSignals::default(),
            DivergenceMonitor::default(),
        );
        let control =
            (ActionFeedback::default(), Standing::default(), Chosen::default(), Transitions::default());
        let host = seed_commands.commands.spawn((host, progress, control)).id();
        for slot in 0..scene.slots.len() {
            let entity = seed_commands
                .commands
                .spawn((SlotOf(host), Place { env, slot }, Germinations::default()))
                .id();
            if let Some(index) = seeds.iter().position(|seed| seed.key.slot == slot) {
                let Graft { key, weights, .. } = seeds.remove(index);
                let alpha = Alpha { value: 1.0, target: 1.0, change: 0.0 };
                let first_ramp = FirstRamp { tempo: Tempo::Fast, curve: Curve::Linear };
                seed_commands.plant(
                    entity,
                    NewSeed {
                        env,
                        key,
                        count: 0,
                        stage: SeedStage::Fossilized,
                        alpha,
                        first_ramp,
                        accuracy: 0.0,
                    },
                    weights,
                );
            }
        }
    }
}
