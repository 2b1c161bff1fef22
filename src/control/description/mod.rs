//! What a `PerSlot` policy observes: a row for the host, one for each slot, and one for each candidate.
//!
//! The host's and the slots' rows start with the plain observation's values. A stored policy depends on
//! the meaning and the order of every value here, so a row only ever grows at its end.

mod anatomy;
mod shape;

use std::collections::BTreeMap;
use std::sync::Arc;

use bevy_ecs::prelude::Component;
use esper_data::Part;
use esper_network::backend::probe::GroupGradients;
use esper_network::{Catalog, Layout, SeedKey};
use smallvec::SmallVec;

use self::anatomy::{BlueprintAnatomy, KIND_FEATURES, PLACE_FEATURES, SlotAnatomy, log_ratio, saturating};
use self::shape::{CHANGE_FEATURES, GROUP_FEATURES, SIZE_FEATURES, ShapeDescriber};
use super::Situation;
use super::situation::{HOST_FEATURES, SLOT_FEATURES};
use crate::lifecycle::{Action, Blend, Op, SeedStage, Style, Target, Tempo};
use crate::ppo::{Observed, Openings};
use crate::scene::{Blueprint, Gates, Optimizer, Scene, Training};
use crate::task::{Prices, Task};

const TASK_FEATURES: usize = 10;
const PROGRESS_FEATURES: usize = 17;
const STATE_FEATURES: usize = 11;
const COST_FEATURES: usize = 6;
const CANDIDATE_FEATURES: usize = KIND_FEATURES + COST_FEATURES;
/// The lengths of the host's row, a slot's and a candidate's.
pub(crate) const ROW_SIZES: [usize; 3] = [
    HOST_FEATURES + TASK_FEATURES + PROGRESS_FEATURES + SIZE_FEATURES,
    SLOT_FEATURES + PLACE_FEATURES + STATE_FEATURES + CANDIDATE_FEATURES + GROUP_FEATURES,
    CANDIDATE_FEATURES + CHANGE_FEATURES,
];
/// The steps of training that count as half way to endless.
const TYPICAL_STEPS: f32 = 300.0;

/// What has been measured inside one network, beyond its validation loss and accuracy.
#[derive(Component, Debug, Clone, Default)]
pub(crate) struct Probes {
    pub train_loss: f32,
    /// By group, as last measured.
    pub groups: Vec<GroupGradients>,
    /// Of each of the host's tensors, on the epoch's last batch.
    pub gradient_norms: Vec<f32>,
    /// By slot, the share of its channels that are always 0.
    pub dead_shares: Vec<f32>,
    /// By slot, the validation loss's gradient in the alpha of a seed in Training; 0 for any other.
    pub gradients: Vec<f32>,
}

/// One environment's observation and tokens.
#[derive(Debug, Clone, Default)]
pub(crate) struct Description {
    pub values: Vec<f32>,
    pub tokens: SmallVec<[i64; 4]>,
}

impl Description {
    pub fn observed(&self) -> Observed<'_> {
        (&self.values, &self.tokens)
    }
}

/// What is known of a task before it starts.
#[derive(Debug)]
pub(crate) struct Describer {
    catalog: Arc<Catalog>,
    prices: Prices,
    training: Training,
    epochs: usize,
    steps_per_epoch: f32,
    cap: Option<usize>,
    max_seeds: usize,
    task: [f32; TASK_FEATURES],
    places: Vec<SlotAnatomy>,
    kinds: BTreeMap<(usize, Blueprint), BlueprintAnatomy>,
    shape: ShapeDescriber,
}

/// Points of score, or anything else of either sign and any size, within 2 of 0.
fn compressed(value: f32) -> f32 {
    (value.asinh() / 2.5).clamp(-2.0, 2.0)
}

impl Describer {
    pub fn new(scene: &Scene, Task { catalog, data, prices, .. }: &Task) -> Self {
        let (training, examples, host) = (&scene.training, data.part(Part::Train).len(), &catalog.host);
        let steps: usize = (1..=scene.epochs).map(|epoch| training.batches(epoch, examples)).sum();
        let steps_per_epoch = (steps as f64 / scene.epochs as f64) as f32;
        let passes = steps_per_epoch * (scene.epochs * training.batch_size) as f32 / examples as f32;
        let places = anatomy::places(host, data.classes.len());
        let (mut kinds, start) = (BTreeMap::new(), Layout::new(catalog.clone()));
        for (slot, place) in places.iter().enumerate() {
            for &blueprint in catalog.menu.offered.iter().filter(|&&blueprint| catalog.fits(slot, blueprint))
            {
                kinds.insert(
                    (slot, blueprint),
                    BlueprintAnatomy::of(&start, SeedKey::new(slot, blueprint, Blend::Add), place),
                );
            }
        }
        let task = [
            compressed(scene.reward.rent as f32),
            f32::from(scene.auto_advance),
            f32::from(scene.gates == Gates::Strict),
            f32::from(training.optimizer != Optimizer::Sgd),
            saturating(passes, 4.0),
            saturating(data.classes.len() as f32 - 2.0, 8.0),
            saturating(places.len() as f32, 4.0),
            saturating(host.parameters() as f32 / data.classes.len() as f32, 200.0),
            log_ratio(host.parameters() as f32, examples as f32),
            anatomy::spatial_share(host),
        ];
        Self {
            catalog: catalog.clone(),
            prices: *prices,
            training: training.clone(),
            epochs: scene.epochs,
            steps_per_epoch,
            cap: scene.max_parameters,
            max_seeds: scene.max_seeds.unwrap_or(usize::MAX),
            task,
            places,
            kinds,
            shape: ShapeDescriber::new(scene, catalog),
        }
    }

    /// `plain` is the environment's row of the plain observation, and `acted_on` has a bit for each slot that has had
    /// its action in this epoch. Every value is finite and within [-2, 2].
    pub(super) fn describe(
        &self,
        situation: Situation,
        layout: &Layout,
        plain: &[f32],
        probes: &Probes,
        acted_on: u64,
    ) -> Description {
        let (added, shape) = (situation.added_parameters, self.shape.of(layout, &probes.groups));
        let (mut values, mut candidates, mut tokens) =
            (plain[..HOST_FEATURES].to_vec(), Vec::new(), SmallVec::new());
        values.extend(self.task.iter().chain(&self.progress(situation, probes.train_loss)));
        values.extend(shape.host(self.epochs - situation.signals.epoch, acted_on));
        for (slot, (view, plain)) in
            situation.slots.iter().zip(plain[HOST_FEATURES..].chunks_exact(SLOT_FEATURES)).enumerate()
        {
            values.extend(
                plain.iter().chain(&self.places[slot].features).chain(&self.state(situation, slot, probes)),
            );
            match view.seed {
                Some(seed) => values.extend(self.candidate(
                    slot,
                    seed.blueprint,
                    seed.parameters,
                    if seed.blueprint.narrows() { added } else { added - seed.parameters as isize },
                )),
                None => values.extend([0.0; CANDIDATE_FEATURES]),
            }
            values.extend(shape.slot(slot, view, acted_on));
            let is_open = |&&op: &&Op| op != Op::Wait && situation.masks.allows_op(op, slot);
            let mut openings = Openings {
                ops: Op::ALL.iter().filter(is_open).map(|&op| 1 << op as u8).sum(),
                candidates: 0,
            };
            for (index, &blueprint) in situation.masks.space().blueprints.iter().enumerate() {
                let (style, tempo, target) = (Style::LinearAdd, Tempo::Fast, Target::Full);
                if situation.masks.allows(Action::Germinate { slot, blueprint, style, tempo, target }) {
                    let key = SeedKey::new(slot, blueprint, Blend::Add);
                    let then = layout.size_with(key, layout.units_for(key, None).unwrap_or_default());
                    let parameters = then.parameters.abs_diff(shape.size.parameters);
                    candidates.extend(self.candidate(slot, blueprint, parameters, added));
                    candidates.extend(shape.change(blueprint, then));
                    openings.candidates |= 1 << index;
                }
            }
            tokens.push(openings.token());
        }
        values.append(&mut candidates);
        // A diverged network's measurements need not be numbers.
        values
            .iter_mut()
            .for_each(|value| *value = if value.is_nan() { 0.0 } else { value.clamp(-2.0, 2.0) });
        Description { values, tokens }
    }

    /// How far the episode has come.
    fn progress(
        &self,
        Situation { signals, slots, added_parameters: added, .. }: Situation,
        train_loss: f32,
    ) -> [f32; PROGRESS_FEATURES] {
        let (done, left) = (signals.epoch as f32, (self.epochs - signals.epoch) as f32);
        let rate = |epoch: usize| {
            (self.training.rate(epoch.min(self.epochs), self.epochs) / self.training.lr) as f32
        };
        let (seeds, chance_loss) =
            (slots.iter().flat_map(|slot| &slot.seed).count(), self.prices.chance_loss);
        let unfinished =
            slots.iter().filter(|slot| slot.seed.is_some() && slot.stage != SeedStage::Fossilized).count();
        let room = |cap: usize| {
            self.prices.share_of_host(
                cap.saturating_sub(self.catalog.host.parameters().saturating_add_signed(added)) as f32,
            )
        };
        [
            saturating(done * self.steps_per_epoch, TYPICAL_STEPS),
            saturating(left * self.steps_per_epoch, TYPICAL_STEPS),
            saturating(done, 4.0),
            saturating(left, 12.0),
            left.min(8.0) / 8.0,
            saturating(left / (1 + unfinished) as f32, 5.0),
            rate(signals.epoch + 1),
            rate((signals.epoch + 1).midpoint(self.epochs)),
            signals.loss / chance_loss,
            train_loss / chance_loss,
            log_ratio(signals.loss + 0.01, train_loss + 0.01) * 2.0,
            compressed(10.0 * signals.loss_fall / signals.loss),
            log_ratio(100.5 - signals.best_accuracy, 10.0),
            compressed(self.prices.rent_on(added as f32)),
            compressed(self.prices.share_of_host(added as f32)),
            self.cap.map_or(1.0, |cap| saturating(room(cap), 2.0)),
            self.max_seeds.min(slots.len()).saturating_sub(seeds) as f32 / slots.len().max(1) as f32,
        ]
    }

    /// What is going on in and around a slot.
    fn state(
        &self,
        Situation { slots, masks, .. }: Situation,
        slot: usize,
        probes: &Probes,
    ) -> [f32; STATE_FEATURES] {
        let (place, host) = (&self.places[slot], &self.catalog.host);
        let per_parameter = |tensors: &std::ops::Range<usize>| {
            let squares: f32 = probes
                .gradient_norms
                .get(tensors.clone())
                .into_iter()
                .flatten()
                .map(|norm| norm * norm)
                .sum();
            (squares
                / host.tensors[tensors.clone()].iter().map(|tensor| tensor.range.len()).sum::<usize>() as f32)
                .sqrt()
        };
        let [before, after] = place
            .tensors
            .each_ref()
            .map(|tensors| log_ratio(per_parameter(tensors), per_parameter(&(0..host.tensors.len()))));
        let seeds_at = |depth: usize| {
            let seeds =
                slots.iter().enumerate().filter_map(|(slot, view)| Some((slot, view.seed?.blueprint)));
            seeds.filter(move |&(slot, _)| self.places[slot].depth == depth)
        };
        let widened = |depth: usize| {
            let share =
                |key: (usize, Blueprint)| self.kinds[&key].new_channels / self.places[key.0].width as f32;
            seeds_at(depth).map(share).fold(0.0, |sum, share| sum + share)
        };
        [
            before,
            after,
            probes.dead_shares[slot],
            compressed(30.0 * probes.gradients[slot] / self.prices.chance_loss),
            widened(place.depth.wrapping_sub(1)),
            widened(place.depth),
            widened(place.depth + 1),
            saturating(seeds_at(place.depth).count() as f32, 1.0),
            f32::from(masks.allows_op(Op::Advance, slot)),
            f32::from(masks.allows_op(Op::Prune, slot)),
            slots[slot].seed.map_or(0.0, |seed| compressed(seed.contribution)),
        ]
    }

    /// A seed of this many `parameters`, in a network whose `others` have those.
    fn candidate(
        &self,
        slot: usize,
        blueprint: Blueprint,
        parameters: usize,
        others: isize,
    ) -> impl Iterator<Item = f32> {
        let (host, kind) = (&self.catalog.host, &self.kinds[&(slot, blueprint)]);
        let sign = if blueprint.narrows() { -1.0 } else { 1.0 };
        let change = sign * parameters as f32;
        let rent = self.prices.rent_on(others as f32 + change) - self.prices.rent_on(others as f32);
        let room =
            |cap: usize| cap.saturating_sub(host.parameters().saturating_add_signed(others)).max(1) as f32;
        let costs: [f32; COST_FEATURES] = [
            log_ratio(parameters as f32, host.parameters() as f32),
            compressed(4.0 * self.prices.share_of_host(change)),
            compressed(4.0 * sign * kind.multiply_adds as f32 / host.multiply_adds().max(1) as f32),
            compressed(rent),
            saturating(rent.abs(), 0.5).copysign(rent),
            self.cap.map_or(0.0, |cap| change / room(cap)),
        ];
        kind.features.into_iter().chain(costs)
    }
}
