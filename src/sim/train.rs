//! Train: one epoch for every host and its seeds.

use bevy_ecs::prelude::*;

use super::components::{
    CounterfactualAge, Environment, Form, GradientHealthPrev, InStage, Place, SinceGermination, TrainLoss,
};
use super::networks::assemble;
use super::resources::{Clock, Engine, Feed, Settings};
use super::transcript::Transcript;
use crate::error::Result;
use crate::host::{Design, StepRule, Weights};
use crate::lifecycle::GradientHealth;

pub(super) fn train_networks(
    (scene, clock, engine): (Res<Settings>, Res<Clock>, Res<Engine>),
    mut feed: ResMut<Feed>,
    mut transcript: ResMut<Transcript>,
    mut hosts: Query<(&Environment, &mut Weights)>,
    mut seeds: Query<(Form, &mut Weights), Without<Environment>>,
    mut losses: Query<(&Environment, &mut TrainLoss)>,
    mut healths: Query<(&Place, &mut GradientHealth, &mut GradientHealthPrev)>,
) -> Result<()> {
    let networks = assemble(
        hosts.iter_mut().map(|(env, weights)| (env, weights.into_inner())),
        seeds.iter_mut().map(|(form, weights)| (form, weights.into_inner())),
    );
    let designs: Vec<Vec<Design>> =
        networks.iter().map(|network| network.seeds.iter().map(|seed| seed.design).collect()).collect();
    let rule = StepRule::new(&scene.training, scene.training.rate(clock.epoch, scene.epochs));
    let picks = feed.0.next_epoch();
    let reports = transcript.recall_or(|| engine.0.train(networks, &picks, &rule))?;

    for (env, mut loss) in &mut losses {
        loss.0 = reports[env.index].loss;
    }
    let catalog = &engine.0.catalog;
    for (place, mut health, mut previous) in &mut healths {
        let report = &reports[place.env];
        let trained =
            designs[place.env].iter().zip(&report.seed_norms).find(|(design, _)| design.slot == place.slot);
        previous.0 = health.health;
        *health = trained.map_or_else(GradientHealth::default, |(&design, norms)| {
            GradientHealth::measure(
                (norms, catalog.seed(design).parameters()),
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
