//! Train: one epoch for every host and its seeds.

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_base::random::Purpose;
use esper_data::Part;
use esper_network::backend::{Epoch, StepRule};
use esper_network::{Graph, SeedKey, TensorSpec, is_link};
use rand::RngExt;

use super::components::{
    CounterfactualAge, Environment, GradientHealthPrev, InStage, Parameters, Place, SeedForm,
    SinceGermination, TrainLoss,
};
use super::events::Journal;
use super::networks::assemble;
use super::resources::{ActiveTask, Clock, Feed, Inheritance, Settings};
use super::transcript::Transcript;
use crate::control::Probes;
use crate::lifecycle::GradientHealth;

/// A training step costs a forward pass, and two of its size backward.
pub(crate) const PASSES_IN_A_STEP: f64 = 3.0;

pub(super) fn train_networks(
    (scene, clock, task, inheritance): (Res<Settings>, Res<Clock>, Res<ActiveTask>, Res<Inheritance>),
    (mut feed, mut journal): (ResMut<Feed>, ResMut<Journal>),
    mut transcript: ResMut<Transcript>,
    mut hosts: Query<(&Environment, &mut Parameters)>,
    mut seeds: Query<(SeedForm, &mut Parameters), Without<Environment>>,
    mut losses: Query<(&Environment, &mut TrainLoss, &mut Probes)>,
    mut healths: Query<(&Place, &mut GradientHealth, &mut GradientHealthPrev)>,
) -> Result<()> {
    let networks = assemble(
        hosts.iter_mut().map(|(env, weights)| (env, &mut weights.into_inner().0)),
        seeds.iter_mut().map(|(form, weights)| (form, &mut weights.into_inner().0)),
    );
    let keys: Vec<Vec<SeedKey>> =
        networks.iter().map(|network| network.seeds.iter().map(|seed| seed.key).collect()).collect();
    let rule = StepRule {
        seeds_as_host: !inheritance.0.is_empty(),
        ..scene.training.step_rule(scene.training.rate(clock.epoch, scene.epochs))
    };
    let batches = scene.training.batches(clock.epoch, task.data.part(Part::Train).len());
    let picks = feed.0.take(batches * scene.training.batch_size);
    let forward = networks.iter().map(|network| task.catalog.total(network, Graph::multiply_adds) as f64);
    journal.training_multiply_adds += PASSES_IN_A_STEP * picks.len() as f64 * forward.sum::<f64>();
    let noise = clock.key(0).stream(Purpose::Dropout { epoch: clock.epoch }).random();
    let reports =
        transcript.recall_or(|| task.trainer.train(networks, &Epoch { picks: &picks, rule, noise }))?;

    for (env, mut loss, mut probes) in &mut losses {
        loss.0 = reports[env.index].loss;
        probes.gradient_norms.clone_from(&reports[env.index].host_norms);
    }
    let catalog = &task.catalog;
    for (place, mut health, mut previous) in &mut healths {
        let report = &reports[place.env];
        let trained = keys[place.env].iter().zip(&report.seed_norms).find(|(key, _)| key.slot == place.slot);
        previous.0 = health.health;
        *health = trained.map_or_else(GradientHealth::default, |(&key, norms)| {
            // A link has nothing to learn from until its source is blended, which is no fault of this seed.
            let is_awake = |&(tensor, &norm): &(&TensorSpec, &f32)| norm != 0.0 || !is_link(&tensor.name);
            let graph = catalog.seed(key);
            let norms: Vec<f32> =
                graph.tensors.iter().zip(norms).filter(is_awake).map(|(_, &norm)| norm).collect();
            GradientHealth::measure(
                (&norms, graph.parameters()),
                (&report.host_norms, catalog.host.parameters()),
            )
        });
    }
    Ok(())
}

pub(super) fn tick_ages(mut seeds: Query<(&mut SinceGermination, &mut InStage, &mut CounterfactualAge)>) {
    for (mut life, mut in_stage, mut measured) in &mut seeds {
        life.0.epochs += 1;
        in_stage.0.epochs += 1;
        measured.0 = measured.0.map(|age| age + 1);
    }
}
