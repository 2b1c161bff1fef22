//! Train: one epoch for every host and its seeds.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_base::random::Purpose;
use esper_data::Part;
use esper_network::backend::{Epoch, StepRule, Trained};
use esper_network::{ChannelInit, Module, Role};
use rand::RngExt;

use super::components::{
    CounterfactualAge, Environment, GradientHealthPrev, InStage, Parameters, Place, SeedBlend, SeedForm,
    Shape, SinceGermination, TrainLoss,
};
use super::events::Journal;
use super::excerpt::Excerpt;
use super::group_gradients::{self, probed_batches};
use super::inspection::LastBatch;
use super::isolation::{self, GRADMAX_DRAWS, RANKING_BATCHES};
use super::networks::{Trainee, assemble, scale_host_rate};
use super::resources::{ActiveTask, Clock, Feed, Inheritance, Settings};
use super::transcript::Transcript;
use crate::control::{Observations, Probes};
use crate::lifecycle::GradientHealth;
use crate::task::Trainer;

/// A training step costs a forward pass, and two of its size backward.
pub(crate) const PASSES_IN_A_STEP: f64 = 3.0;
/// The last epochs, one in this many, are not zoomed, so that a network ends on images of the scale that it is tested at.
const UNZOOMED_ONE_IN: usize = 12;

pub(super) fn train_networks(
    (scene, clock, task, inheritance): (Res<Settings>, Res<Clock>, Res<ActiveTask>, Res<Inheritance>),
    (observations, mut feed, mut journal): (Res<Observations>, ResMut<Feed>, ResMut<Journal>),
    (mut transcript, mut last_batch): (ResMut<Transcript>, ResMut<LastBatch>),
    mut hosts: Query<(&Environment, &mut Shape, &mut Parameters)>,
    mut seeds: Query<(SeedForm, Option<&mut Parameters>), Without<Environment>>,
    mut losses: Query<(&Environment, &mut TrainLoss, &mut Probes)>,
    mut healths: Query<(&Place, &SeedBlend, &mut GradientHealth, &mut GradientHealthPrev)>,
) -> Result<()> {
    let mut networks = assemble(
        hosts
            .iter_mut()
            .map(|(env, shape, weights)| (env, &*shape.into_inner(), &mut weights.into_inner().0)),
        seeds.iter_mut().map(|(form, weights)| (form, weights.map(|weights| &mut weights.into_inner().0))),
    );
    let rule = StepRule {
        seeds_as_host: !inheritance.0.branches.is_empty(),
        ..scene.training.step_rule(scene.training.rate(clock.epoch, scene.epochs))
    };
    let batches = scene.training.batches(clock.epoch, task.data.part(Part::Train).len());
    let mut picks = feed.0.take(batches * scene.training.batch_size);
    if clock.epoch + scene.epochs / UNZOOMED_ONE_IN > scene.epochs {
        picks.iter_mut().for_each(|pick| pick.margins = [[0; 2]; 2]);
    }
    let noise = clock.key(0).stream(Purpose::Dropout { epoch: clock.epoch }).random();
    let smoothing = scene.training.label_smoothing as f32;
    let targets = if transcript.is_recalling() { Vec::new() } else { task.targets(&picks, smoothing)? };
    let epoch = Epoch {
        picks: &picks,
        targets: &targets,
        rule,
        noise,
        keeps_gradient: networks.iter().any(is_traced),
    };
    *last_batch = LastBatch::of(epoch, scene.training.batch_size);
    let ranking = |stored: &Trainee| {
        stored.reshaping(|seed| seed.role == Role::Isolated && seed.key.blueprint.narrows())
    };
    let is_ranked = |stored: &&Trainee| {
        ranking(stored) != 0
            || observations.rules.ceiling.as_ref().is_some_and(|own| own.is_due(stored.layout, clock.epoch))
    };
    let probed = usize::from(observations.are_described()) * probed_batches(*clock, batches);
    let measured = |stored: &Trainee| probed + usize::from(is_ranked(&stored)) * RANKING_BATCHES.min(batches);
    let forward = networks.iter().map(|stored| multiply_adds(stored, batches, measured(stored))).sum::<f64>();
    journal.training_multiply_adds += PASSES_IN_A_STEP * scene.training.batch_size as f64 * forward;

    let reports = transcript.recall_or(|| {
        let mut reports = train(&task.trainer, &mut networks, &epoch, *clock)?;
        if probed > 0 {
            let found = group_gradients::measure(&task.trainer, &networks, (&epoch, probed), *clock)?;
            reports.iter_mut().zip(found).for_each(|(report, groups)| report.groups = groups);
        }
        Ok(reports)
    })?;
    for (env, mut loss, mut probes) in &mut losses {
        let report = &reports[env.index];
        (loss.0, probes.train_loss) = (report.loss, report.loss);
        probes.gradient_norms.clone_from(&report.host_norms);
        if !report.groups.is_empty() {
            probes.groups.clone_from(&report.groups);
        }
    }
    for (place, &SeedBlend { parameters, .. }, mut health, mut previous) in &mut healths {
        let (stored, report) = (&networks[place.env], &reports[place.env]);
        let trained =
            stored.seeds.iter().zip(&report.seed_norms).find(|(seed, _)| seed.key.slot == place.slot);
        previous.0 = health.health;
        *health = match trained {
            None => GradientHealth::default(),
            Some((seed, norms)) => {
                // A weight between two seeds' channels may have nothing to learn from, which is no fault of this one.
                let is_alive = seed.weights.is_none() && norms.iter().any(|&norm| norm != 0.0);
                let norms: Vec<f32> =
                    norms.iter().copied().filter(|&norm| norm != 0.0 || !is_alive).collect();
                let is_bare = seed.running_key() != seed.key;
                let bare = is_bare
                    .then(|| stored.layout.graph(Module::Branch(seed.running_key()), None))
                    .transpose()?;
                let parameters = bare.map_or(parameters, |graph| graph.parameters());
                GradientHealth::measure(
                    (&norms, parameters),
                    (&report.host_norms, task.catalog.host.parameters()),
                )
            }
        };
    }

    let ranked: Vec<&Trainee> = networks.iter().filter(is_ranked).collect();
    if !ranked.is_empty() {
        let usage = transcript.recall_or(|| isolation::usage(&task.trainer, &ranked, &epoch))?;
        let mut found: BTreeMap<_, _> =
            ranked.iter().zip(usage).map(|(stored, usage)| (stored.env, (ranking(stored), usage))).collect();
        drop(networks);
        for (env, mut shape, _) in &mut hosts {
            if let Some((slots, usage)) = found.remove(&env.index) {
                Arc::make_mut(&mut shape.layout).rank(usage, slots);
            }
        }
    }
    Ok(())
}

/// Whether some of its gradient is a seed's, or lies outside the tensors that the host started with.
fn is_traced(stored: &Trainee) -> bool {
    stored.reshaping(|_| true) != 0 || stored.layout.has_blocks()
}

/// Those of one example's forward pass, times the batches that a network takes in an epoch of so many, on copies too.
/// On `measured` more it only has its gradients taken.
fn multiply_adds(stored: &Trainee, batches: usize, measured: usize) -> f64 {
    let catalog = &stored.layout.catalog;
    let at = |alphas: Vec<f32>, batches: usize| {
        (catalog.size(&stored.extent(&alphas)).multiply_adds as f64) * batches as f64
    };
    let own = at(stored.alphas(0), batches + measured);
    match stored.growing_unseen() {
        0 => own,
        _ => {
            own + at(
                stored.rehearsed_alphas(),
                batches + usize::from(draws_for_gradient(stored)) * GRADMAX_DRAWS,
            )
        }
    }
}

fn draws_for_gradient(stored: &Trainee) -> bool {
    stored.layout.catalog.reshaping.channel_init == ChannelInit::GradMax && stored.newly_widened() != 0
}

/// The reports have norms for each seed that runs, and for each tensor that the host started with.
fn train(trainer: &Trainer, networks: &mut [Trainee], epoch: &Epoch, clock: Clock) -> Result<Vec<Trained>> {
    let fading = |stored: &Trainee| stored.reshaping(|seed| seed.role == Role::Frozen);
    let copy = |stored: &Trainee| {
        let (alphas, fading) = (stored.alphas(0), fading(stored));
        let is_copied = fading != 0 || stored.layout.hides_any(&alphas);
        let mut excerpt = is_copied.then(|| Excerpt::new(stored, &alphas)).transpose()?;
        excerpt
            .iter_mut()
            .filter(|_| fading != 0)
            .for_each(|excerpt| excerpt.freeze(|claims| claims & fading != 0));
        Ok(excerpt)
    };
    let mut excerpts = networks.iter().map(copy).collect::<Result<Vec<_>>>()?;
    let lent = networks.iter_mut().zip(&mut excerpts).map(|(stored, excerpt)| {
        let (layout, alphas) = (stored.layout, stored.alphas(0));
        let mut network = match excerpt {
            Some(excerpt) => excerpt.network.lent(),
            None => stored.lent()?,
        };
        scale_host_rate(&mut network, (layout, &alphas), epoch.rule.host_lr_scale).map(|()| network)
    });
    let mut reports = trainer.train(lent.collect::<Result<_>>()?, epoch)?;
    for ((stored, excerpt), report) in networks.iter_mut().zip(excerpts).zip(&mut reports) {
        let fading = fading(stored);
        excerpt.iter().try_for_each(|excerpt| excerpt.store(stored, |claims| claims & fading != 0))?;
        if is_traced(stored) {
            let running = stored.layout.running(Module::Host, &stored.alphas(0))?;
            let (mut by_slot, mut of_branches);
            (report.host_norms, by_slot) =
                running.norms(&take(&mut report.gradient), stored.layout.catalog.slots.len());
            of_branches = take(&mut report.seed_norms).into_iter();
            let norms = stored.seeds.iter().map(|seed| match seed.weights {
                Some(_) => of_branches.next().unwrap_or_default(),
                None if seed.role == Role::Frozen => Vec::new(),
                None => take(&mut by_slot[seed.key.slot]),
            });
            report.seed_norms = norms.collect();
        }
    }

    let mut growing: Vec<&mut Trainee> =
        networks.iter_mut().filter(|stored| stored.growing_unseen() != 0).collect();
    for stored in growing.iter_mut().filter(|stored| draws_for_gradient(stored)) {
        let stream = &mut clock
            .weights_key(stored.env)
            .stream(Purpose::NewChannels { epoch: clock.epoch, again: true });
        isolation::draw_for_gradient(trainer, stored, epoch, stream)?;
    }
    if !growing.is_empty() {
        let norms = isolation::rehearse(trainer, &mut growing, epoch)?;
        for (stored, mut by_slot) in growing.iter().zip(norms) {
            let seeds = stored.seeds.iter().zip(&mut reports[stored.env].seed_norms);
            let unseen = seeds.filter(|(seed, _)| stored.growing_unseen() >> seed.key.slot & 1 == 1);
            unseen.for_each(|(seed, norms)| *norms = take(&mut by_slot[seed.key.slot]));
        }
    }
    Ok(reports)
}

pub(super) fn tick_ages(mut seeds: Query<(&mut SinceGermination, &mut InStage, &mut CounterfactualAge)>) {
    for (mut life, mut in_stage, mut measured) in &mut seeds {
        life.0.epochs += 1;
        in_stage.0.epochs += 1;
        measured.0 = measured.0.map(|age| age + 1);
    }
}
