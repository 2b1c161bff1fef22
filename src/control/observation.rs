//! The observation: 31 values for the host and 30 for each slot, filled column by column.

use std::sync::Arc;

use bevy_ecs::prelude::Resource;
use esper_network::{Catalog, Layout};

use super::description::{Describer, Description, Probes};
use super::signals::{HISTORY, squash};
use super::situation::{HOST_FEATURES, SLOT_FEATURES, Situation};
use super::{ActionFeedback, Signals};
use crate::lifecycle::{ActionSpace, Blend, Masks, Op, Rules, SeedStage, SeedView, SlotView};
use crate::ppo::Observed;
use crate::scene::Scene;

/// Rows that are filled together, so that they stay in the first-level cache from column to column.
const TILE: usize = 16;

pub fn observation_size(slots: usize) -> usize {
    HOST_FEATURES + SLOT_FEATURES * slots
}

/// What every environment looks like after an epoch: as typed views, and as a policy's input.
#[derive(Resource, Debug)]
pub struct Observations {
    slots: usize,
    epochs: f32,
    gamma: f32,
    pub(crate) rules: Rules,
    /// By environment, its layout, and the parameters that it has gained.
    pub(crate) shapes: Vec<(Arc<Layout>, isize)>,
    pub(crate) hosts: Vec<(Signals, ActionFeedback)>,
    /// [envs, slots]
    pub(crate) slot_views: Vec<SlotView>,
    masks: Vec<Masks>,
    features: Vec<f32>,
    blueprints: Vec<i64>,
    /// By environment, what a `PerSlot` policy sees; empty for any other.
    descriptions: Vec<Description>,
    /// What those were made by, and from.
    describer: Option<Box<Describer>>,
    probes: Vec<Probes>,
}

impl Observations {
    pub(crate) fn new(scene: &Scene, catalog: Arc<Catalog>) -> Self {
        let (envs, slots, rules) = (scene.envs, scene.slots.len(), Rules::new(scene, &catalog));
        let layout = Arc::new(Layout::new(catalog));
        Self {
            slots,
            epochs: scene.epochs as f32,
            gamma: scene.ppo.gamma as f32,
            hosts: vec![Default::default(); envs],
            slot_views: vec![SlotView { stage: SeedStage::Dormant, seed: None }; envs * slots],
            masks: vec![rules.masks(&[], &layout, 0); envs],
            shapes: vec![(layout, 0); envs],
            rules,
            features: vec![0.0; envs * observation_size(slots)],
            blueprints: vec![-1; envs * slots],
            descriptions: Vec::new(),
            describer: None,
            probes: Vec::new(),
        }
    }

    /// Each environment's situation, in order.
    pub fn situations(&self) -> impl ExactSizeIterator<Item = Situation<'_>> {
        (0..self.hosts.len()).map(|env| self.situation(env))
    }

    /// `[envs, 31 + 30 x slots]`, row by row. Every value is finite and within [-2, 2].
    pub fn features(&self) -> &[f32] {
        &self.features
    }

    /// `[envs, slots]`: the index of each slot's blueprint, or -1 if it has no seed.
    pub fn blueprints(&self) -> &[i64] {
        &self.blueprints
    }

    pub(crate) fn situation(&self, env: usize) -> Situation<'_> {
        let (signals, feedback) = &self.hosts[env];
        Situation {
            signals,
            feedback: *feedback,
            slots: &self.slot_views[env * self.slots..][..self.slots],
            masks: &self.masks[env],
            added_parameters: self.shapes[env].1,
        }
    }

    pub(crate) fn layout(&self, env: usize) -> &Layout {
        &self.shapes[env].0
    }

    pub(crate) fn space(&self) -> ActionSpace {
        self.rules.space()
    }

    /// What the scene's policy sees of one environment.
    pub(crate) fn observed(&self, env: usize) -> Observed<'_> {
        self.descriptions.get(env).map_or_else(|| self.row(env), Description::observed)
    }

    /// With what a `PerSlot` policy sees.
    pub(crate) fn described_by(self, describer: Option<Describer>) -> Self {
        Self { describer: describer.map(Box::new), ..self }
    }

    pub(crate) fn are_described(&self) -> bool {
        self.describer.is_some()
    }

    /// Describes each environment, after [`Observations::encode`], given its `probes`.
    pub(crate) fn describe(&mut self, probes: Vec<Probes>) {
        self.probes = probes;
        let describe = |env| self.description(env, self.situation(env), self.layout(env), 0);
        self.descriptions = (0..self.probes.len()).filter_map(describe).collect();
    }

    /// Of `env`, once the slots in `acted_on` have had their action in this epoch.
    pub(super) fn description(
        &self,
        env: usize,
        situation: Situation,
        layout: &Layout,
        acted_on: u64,
    ) -> Option<Description> {
        Some(self.describer.as_ref()?.describe(
            situation,
            layout,
            self.row(env).0,
            &self.probes[env],
            acted_on,
        ))
    }

    /// One environment's features and blueprint indices.
    pub(crate) fn row(&self, env: usize) -> Observed<'_> {
        let size = observation_size(self.slots);
        (&self.features[env * size..][..size], &self.blueprints[env * self.slots..][..self.slots])
    }

    /// Derives masks, blueprint indices and features from the views.
    pub(crate) fn encode(&mut self) {
        for (env, masks) in self.masks.iter_mut().enumerate() {
            *masks = self.rules.masks(
                &self.slot_views[env * self.slots..][..self.slots],
                &self.shapes[env].0,
                self.hosts[env].0.epoch,
            );
        }
        let space = self.space();
        for (index, view) in self.blueprints.iter_mut().zip(&self.slot_views) {
            *index = view.seed.as_ref().map_or(-1, |seed| space.index_of(seed.blueprint) as i64);
        }
        let (mut features, size) = (std::mem::take(&mut self.features), observation_size(self.slots));
        let (mut situations, mut seeds) = (Vec::with_capacity(TILE), Vec::with_capacity(TILE));
        for (tile, rows) in features.chunks_mut(TILE * size).enumerate() {
            rows.fill(0.0);
            situations.clear();
            situations
                .extend((0..rows.len() / size).map(|row| (row * size, self.situation(tile * TILE + row))));
            host_columns(Columns { rows, sources: &situations, next: 0 }, self.epochs);
            for slot in 0..self.slots {
                let next = observation_size(slot);
                // An empty slot is all 0, and one that is cooling down has only its stage.
                for (row, situation) in &situations {
                    let stage = situation.slots[slot].stage;
                    rows[row + next + 1 + stage as usize] = f32::from(stage != SeedStage::Dormant);
                }
                seeds.clear();
                seeds.extend(situations.iter().filter_map(|(row, situation)| {
                    Some((*row, (situation.slots[slot].seed.as_ref()?, situation.slots)))
                }));
                seed_columns(Columns { rows, sources: &seeds, next }, slot, self.gamma);
            }
        }
        self.features = features;
    }
}

/// Writes successive columns of some rows. Each source comes with the start of its row.
struct Columns<'a, T> {
    rows: &'a mut [f32],
    sources: &'a [(usize, T)],
    next: usize,
}

impl<T> Columns<'_, T> {
    fn push(&mut self, feature: impl Fn(&T) -> f32) {
        for (row, source) in self.sources {
            self.rows[row + self.next] = feature(source);
        }
        self.next += 1;
    }
}

/// `value` within `limit` either way, as a share of it. A NaN counts as the limit.
fn bounded(value: f32, limit: f32) -> f32 {
    value.min(limit).max(-limit) * limit.recip()
}

fn host_columns(mut columns: Columns<Situation>, epochs: f32) {
    let share = |host: &Situation, counted: usize| counted as f32 / host.slots.len().max(1) as f32;
    columns.push(|host| host.signals.epoch as f32 / epochs);
    columns.push(|host| host.signals.squashed_losses[HISTORY - 1]);
    columns.push(|host| bounded(host.signals.loss_fall, 2.0));
    columns.push(|host| host.signals.accuracy / 100.0);
    columns.push(|host| bounded(host.signals.accuracy_rise, 10.0));
    columns.push(|host| bounded(host.signals.plateau_epochs as f32, 20.0));
    columns.push(|host| f32::from(host.signals.stabilised));
    (0..HISTORY).for_each(|at| columns.push(|host| host.signals.squashed_losses[at]));
    (0..HISTORY).for_each(|at| columns.push(|host| host.signals.accuracies[at] / 100.0));
    columns.push(|host| host.signals.best_accuracy / 100.0);
    columns.push(|host| squash(host.signals.best_loss));
    columns.push(|host| {
        ((1.0 + host.added_parameters.abs() as f32).ln() / 500_001_f32.ln())
            .min(2.0)
            .copysign(host.added_parameters as f32)
    });
    columns.push(|host| share(host, host.slots.iter().filter(|slot| slot.seed.is_some()).count()));
    for stage in [SeedStage::Training, SeedStage::Blending, SeedStage::Holding] {
        columns.push(|host| share(host, host.slots.iter().filter(|slot| slot.stage == stage).count()));
    }
    columns.push(|host| f32::from(host.feedback.succeeded));
    Op::ALL.iter().for_each(|&op| columns.push(|host| f32::from(host.feedback.op == op)));
    debug_assert_eq!(columns.next, HOST_FEATURES);
}

fn seed_columns(mut columns: Columns<(&SeedView, &[SlotView])>, slot: usize, gamma: f32) {
    let alpha_sum = |slots: &[SlotView]| {
        bounded(slots.iter().flat_map(|slot| &slot.seed).fold(0.0, |sum, seed| sum + seed.alpha), 3.0)
    };
    columns.push(|_| 1.0);
    columns.next += SeedStage::COUNT;
    columns.push(|(seed, _)| seed.alpha);
    columns.push(|(seed, _)| seed.alpha_target);
    columns.push(|(seed, _)| match seed.ramp_epochs_left {
        0 => 0.0,
        _ if seed.alpha_target >= seed.alpha && seed.alpha_target > 0.0 => 0.5,
        _ => 1.0,
    });
    columns.push(|(seed, _)| seed.alpha_change);
    columns.push(|(seed, _)| bounded(seed.ramp_epochs_left as f32, 8.0));
    columns.push(|(seed, _)| match seed.blend {
        Blend::Add => 0.0,
        Blend::Multiply => 0.5,
        Blend::Gate => 1.0,
    });
    columns.push(|(seed, _)| bounded(seed.contribution, 10.0));
    columns.push(|(seed, _)| bounded(seed.velocity, 10.0));
    columns.push(|(seed, _)| bounded(seed.epochs_in_stage as f32, 50.0));
    columns.push(|(seed, _)| bounded(seed.gradients.norm, 10.0));
    columns.push(|(seed, _)| seed.gradients.health);
    columns.push(|(seed, _)| seed.previous_health);
    columns.push(|(seed, _)| f32::from(seed.gradients.vanishing));
    columns.push(|(seed, _)| f32::from(seed.gradients.exploding));
    columns.push(|(seed, _)| bounded(seed.interaction_sum, 10.0));
    columns.push(|(seed, _)| bounded(seed.interaction_max, 5.0));
    columns.push(|(_, slots)| alpha_sum(&slots[..slot]));
    columns.push(|(_, slots)| alpha_sum(&slots[slot + 1..]));
    columns.push(|(seed, _)| seed.contribution_age.map_or(0.0, |age| gamma.powi(age as i32)));
    debug_assert_eq!(columns.next, observation_size(slot + 1));
}
