//! Spawn: a round's environments.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_base::random::Purpose;
use esper_network::{Extent, Layout, Module, Weights};

use super::components::{
    Alpha, Chosen, Environment, FirstRamp, Germinations, Parameters, Place, Shape, SlotOf, Snapshot,
    TrainLoss, Transitions,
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
) -> Result<()> {
    let clock = seed_commands.clock();
    finished.iter().for_each(|env| seed_commands.commands.entity(env).despawn());
    *seed_commands.journal = Journal::default();
    seed_commands
        .commands
        .insert_resource(Rollout { episodes: vec![Episode::default(); scene.envs], ..Rollout::default() });
    seed_commands.commands.insert_resource(Feed(scene.batches(clock.key(0), &task.data)));
    let mut layout = Layout::new(task.catalog.clone()).with_extent(&inheritance.0);
    inheritance.0.branches.iter().for_each(|&key| layout.germinate(key, 0));
    let layout = Arc::new(layout);
    for env in 0..scene.envs {
        let stream = |purpose| clock.weights_key(env).stream(purpose);
        let weights =
            layout.starting_weights(stream(Purpose::HostWeights), scene.training.starts_at_identity())?;
        // An inherited shape counts as an edit, so that its parameters are counted.
        let before = (inheritance.0 != Extent::default()).then(|| layout.clone());
        let shape =
            Shape { layout: layout.clone(), before, added: 0, handed_over: vec![0.0; scene.slots.len()] };
        let host = (Environment { index: env }, shape, Snapshot(weights.clone()), Parameters(weights));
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
            if let Some(key) = layout.seed(slot) {
                let graph = layout.graph(Module::Branch(key), None)?;
                let weights = Some(Weights::new(&graph, stream(Purpose::SeedWeights { slot, count: 0 })));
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
    Ok(())
}
