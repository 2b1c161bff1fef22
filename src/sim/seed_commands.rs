//! The changes that a seed can undergo. Spawn, Govern, Act and Advance all make theirs through here.

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use esper_base::random::Purpose;
use esper_network::{Layout, Module, SeedKey, Weights};

use super::components::{
    Alpha, BlueprintId, Contribution, CounterfactualAge, FirstRamp, Germinations, GradientHealthPrev,
    InStage, Parameters, Place, SeedBlend, SeedItem, SeedOf, Shape, SinceGermination, SlotOf, Snapshot, Span,
};
use super::events::{Journal, StageChange};
use super::resources::{Clock, Fault, Settings};
use crate::lifecycle::{Cooldown, Curve, GradientHealth, Ramp, SeedStage, passes_strict_gate};
use crate::scene::Gates;

#[derive(SystemParam)]
pub(super) struct SeedCommands<'w, 's> {
    pub commands: Commands<'w, 's>,
    pub journal: ResMut<'w, Journal>,
    clock: Res<'w, Clock>,
    fault: ResMut<'w, Fault>,
    scene: Res<'w, Settings>,
    slots: Query<'w, 's, &'static SlotOf>,
    shapes: Query<'w, 's, &'static mut Shape>,
}

/// A seed to be.
pub(super) struct NewSeed {
    pub env: usize,
    pub key: SeedKey,
    /// How many seeds the slot has had before.
    pub count: usize,
    pub stage: SeedStage,
    pub alpha: Alpha,
    pub first_ramp: FirstRamp,
    pub accuracy: f32,
}

impl SeedCommands<'_, '_> {
    /// That of the host which has `slot`, with the edits so far.
    pub fn layout(&self, slot: Entity) -> Option<&Layout> {
        Some(&self.shapes.get(self.slots.get(slot).ok()?.0).ok()?.layout)
    }

    fn shape(&mut self, slot: Entity) -> Option<&mut Shape> {
        Some(self.shapes.get_mut(self.slots.get(slot).ok()?.0).ok()?.into_inner())
    }

    /// The starting weights of a branch, which is its slot's seed number `count`.
    fn fresh_weights(&mut self, slot: Entity, env: usize, key: SeedKey, count: usize) -> Option<Weights> {
        let stream = self.clock.weights_key(env).stream(Purpose::SeedWeights { slot: key.slot, count });
        let graph =
            self.shape(slot).filter(|_| !key.blueprint.reshapes())?.stored().graph(Module::Branch(key), None);
        graph.map(|graph| Weights::new(&graph, stream)).map_err(|error| self.fault.note(Err(error))).ok()
    }

    /// One that resizes a group adds or takes so many `units`.
    pub fn germinate(&mut self, slot: Entity, new_seed: NewSeed, units: usize) {
        let (key, weights) =
            (new_seed.key, self.fresh_weights(slot, new_seed.env, new_seed.key, new_seed.count));
        self.shape(slot).into_iter().for_each(|shape| shape.edit().germinate(key, units));
        self.plant(slot, new_seed, weights);
    }

    /// Spawns a seed that its host's layout has already. Only a branch has `weights`.
    pub fn plant(&mut self, slot: Entity, new_seed: NewSeed, weights: Option<Weights>) {
        let NewSeed { env, key, count, stage, alpha, first_ramp, accuracy } = new_seed;
        let (place, span) = (Place { env, slot: key.slot }, Span { epochs: 0, accuracy });
        self.commands.entity(slot).insert(Germinations(count + 1));
        let mut seed = self.commands.spawn((
            (SeedOf(slot), place, BlueprintId(key.blueprint), stage, alpha, first_ramp),
            (SinceGermination(span), InStage(span), Contribution::default(), CounterfactualAge(None)),
            (
                SeedBlend { blend: key.blend, parameters: 0 },
                GradientHealth::default(),
                GradientHealthPrev(1.0),
            ),
        ));
        if let Some(weights) = weights {
            seed.insert((Snapshot(weights.clone()), Parameters(weights)));
        }
        let channels = self.layout(slot).map_or(0, |layout| layout.change_in(key.slot));
        let (blueprint, from) = (Some(key.blueprint), SeedStage::Dormant);
        let first = if stage == SeedStage::Training { SeedStage::Germinated } else { stage };
        self.journal.note(StageChange { place, blueprint, from, to: first, channels });
        if first != stage {
            self.journal.note(StageChange { place, blueprint, from: first, to: stage, channels: 0 });
        }
    }

    fn note(&mut self, seed: &SeedItem, to: SeedStage) {
        let (place, blueprint) = (*seed.form.place, Some(seed.form.blueprint.0));
        self.journal.note(StageChange { place, blueprint, from: *seed.form.stage, to, channels: 0 });
    }

    /// `accuracy` is the host's now, here and below.
    fn enter(&mut self, seed: &SeedItem, stage: SeedStage, accuracy: f32) {
        self.note(seed, stage);
        self.commands.entity(seed.entity).insert((stage, InStage(Span { epochs: 0, accuracy })));
    }

    /// Whether no strict gate keeps a seed from `stage`.
    pub fn has_earned(&self, seed: &SeedItem, stage: SeedStage, accuracy: f32) -> bool {
        self.scene.gates != Gates::Strict || passes_strict_gate(&seed.view(accuracy), stage)
    }

    /// Moves a seed on to `stage`.
    pub fn promote(&mut self, seed: &SeedItem, stage: SeedStage, accuracy: f32) {
        self.enter(seed, stage, accuracy);
        let (place, FirstRamp { tempo, curve }) = (*seed.form.place, *seed.first_ramp);
        if stage == SeedStage::Blending {
            self.commands.entity(seed.entity).insert(Ramp::new(
                0.0,
                seed.form.alpha.target,
                tempo.epochs(),
                curve,
            ));
        } else if stage == SeedStage::Fossilized
            && self.shape(seed.slot.0).is_some_and(|shape| shape.edit().fossilize(place.slot))
        {
            self.commands.entity(seed.entity).despawn();
            self.journal.note(StageChange {
                place,
                blueprint: None,
                from: stage,
                to: SeedStage::Dormant,
                channels: 0,
            });
        }
    }

    /// Starts a ramp to `target`. A seed that lands on 0 is removed.
    pub fn retarget(&mut self, seed: &SeedItem, target: f32, epochs: usize, curve: Curve, accuracy: f32) {
        let alpha = *seed.form.alpha;
        if target == alpha.value {
            return;
        }
        if *seed.form.stage == SeedStage::Holding {
            self.enter(seed, SeedStage::Blending, accuracy);
        }
        self.commands
            .entity(seed.entity)
            .insert((Alpha { target, ..alpha }, Ramp::new(alpha.value, target, epochs, curve)));
    }

    /// Gives a branch the blend of `key`. Its blueprint's weights and momentum stay; a gate comes or goes.
    pub fn reblend(&mut self, seed: &SeedItem, key: SeedKey, germinations: &Germinations) {
        let Some(fresh) = self.fresh_weights(seed.slot.0, seed.form.place.env, key, germinations.0 - 1)
        else {
            return;
        };
        self.shape(seed.slot.0).into_iter().for_each(|shape| shape.edit().germinate(key, 0));
        let seed_blend = SeedBlend { blend: key.blend, ..*seed.form.seed_blend };
        self.commands.entity(seed.entity).insert(seed_blend).queue(move |mut seed: EntityWorldMut| {
            seed.get_mut::<Parameters>().into_iter().for_each(|mut weights| weights.0.refit(&fresh));
            seed.get_mut::<Snapshot>().into_iter().for_each(|mut snapshot| snapshot.0.refit(&fresh));
        });
    }

    /// Despawns a seed, with its weights and optimiser state, and starts its slot's cool-down.
    pub fn remove(&mut self, seed: &SeedItem) {
        self.note(seed, SeedStage::Pruned);
        self.shape(seed.slot.0).into_iter().for_each(|shape| shape.edit().prune(seed.form.place.slot));
        self.commands.entity(seed.entity).despawn();
        self.commands.entity(seed.slot.0).insert(Cooldown::default());
    }

    pub fn clock(&self) -> Clock {
        *self.clock
    }
}
