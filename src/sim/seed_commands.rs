//! The changes that a seed can undergo. Spawn, Govern, Act and Advance all make theirs through here.

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use esper_base::random::Purpose;
use esper_network::{SeedKey, Weights};

use super::components::{
    Alpha, BlueprintId, Contribution, CounterfactualAge, FirstRamp, Germinations, GradientHealthPrev,
    InStage, Parameters, Place, SeedBlend, SeedItem, SeedOf, SinceGermination, Snapshot, Span,
};
use super::events::{Journal, StageChange};
use super::resources::{ActiveTask, Clock, Fault, Settings};
use crate::lifecycle::{Blend, Cooldown, Curve, GradientHealth, Ramp, SeedStage, passes_strict_gate};
use crate::scene::Gates;

#[derive(SystemParam)]
pub(super) struct SeedCommands<'w, 's> {
    pub commands: Commands<'w, 's>,
    pub journal: ResMut<'w, Journal>,
    clock: Res<'w, Clock>,
    task: Res<'w, ActiveTask>,
    scene: Res<'w, Settings>,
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
    /// The starting weights of a slot's seed number `count`.
    pub fn fresh_weights(&self, env: usize, key: SeedKey, count: usize) -> Weights {
        let stream = self.clock.weights_key(env).stream(Purpose::SeedWeights { slot: key.slot, count });
        Weights::new(self.task.catalog.seed(key), stream)
    }

    pub fn germinate(&mut self, slot: Entity, new_seed: NewSeed) {
        let weights = self.fresh_weights(new_seed.env, new_seed.key, new_seed.count);
        self.plant(slot, new_seed, weights);
    }

    pub fn plant(&mut self, slot: Entity, new_seed: NewSeed, weights: Weights) {
        let NewSeed { env, key, count, stage, alpha, first_ramp, accuracy } = new_seed;
        let (place, span) = (Place { env, slot: key.slot }, Span { epochs: 0, accuracy });
        let seed_blend =
            SeedBlend { blend: key.blend, sources: key.sources, parameters: weights.values.len() };
        self.commands.entity(slot).insert(Germinations(count + 1));
        self.commands.spawn((
            (SeedOf(slot), place, BlueprintId(key.blueprint), stage, seed_blend, alpha, first_ramp),
            (SinceGermination(span), InStage(span), Contribution::default(), CounterfactualAge(None)),
            (
                GradientHealth::default(),
                GradientHealthPrev(1.0),
                Snapshot(weights.clone()),
                Parameters(weights),
            ),
        ));
        self.journal.note(StageChange {
            place,
            blueprint: Some(key.blueprint),
            from: SeedStage::Dormant,
            to: stage,
        });
    }

    fn note(&mut self, seed: &SeedItem, to: SeedStage) {
        self.journal.note(StageChange {
            place: *seed.form.place,
            blueprint: Some(seed.form.blueprint.0),
            from: *seed.form.stage,
            to,
        });
    }

    /// `accuracy` is the host's now, here and below.
    fn enter(&mut self, seed: &SeedItem, stage: SeedStage, accuracy: f32) {
        self.note(seed, stage);
        self.commands.entity(seed.entity).insert((stage, InStage(Span { epochs: 0, accuracy })));
    }

    /// Moves a seed on to `stage`, unless a strict gate stops it.
    pub fn promote(&mut self, seed: &SeedItem, stage: SeedStage, accuracy: f32) -> bool {
        if self.scene.gates == Gates::Strict && !passes_strict_gate(&seed.view(accuracy), stage) {
            return false;
        }
        self.enter(seed, stage, accuracy);
        if stage == SeedStage::Blending {
            let FirstRamp { tempo, curve } = *seed.first_ramp;
            self.commands.entity(seed.entity).insert(Ramp::new(
                0.0,
                seed.form.alpha.target,
                tempo.epochs(),
                curve,
            ));
        }
        true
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

    /// Changes a seed's blend. Its blueprint's weights and momentum stay; a gate comes or goes.
    pub fn reblend(&mut self, seed: &SeedItem, blend: Blend, germinations: &Germinations) {
        if blend == seed.form.seed_blend.blend {
            return;
        }
        let fresh =
            self.fresh_weights(seed.form.place.env, SeedKey { blend, ..seed.form.key() }, germinations.0 - 1);
        let seed_blend = SeedBlend { blend, parameters: fresh.values.len(), ..*seed.form.seed_blend };
        self.commands.entity(seed.entity).insert(seed_blend).queue(move |mut seed: EntityWorldMut| {
            seed.get_mut::<Parameters>().into_iter().for_each(|mut weights| weights.0.refit(&fresh));
            seed.get_mut::<Snapshot>().into_iter().for_each(|mut snapshot| snapshot.0.refit(&fresh));
        });
    }

    /// Makes a widening seed read the sources of `key`. Weights come and go with those.
    pub fn relink(&mut self, seed: &SeedItem, key: SeedKey, germinations: &Germinations) {
        let (catalog, from) = (self.task.catalog.clone(), seed.form.key());
        let fresh = self.fresh_weights(seed.form.place.env, key, germinations.0 - 1);
        let seed_blend = SeedBlend { blend: key.blend, sources: key.sources, parameters: fresh.values.len() };
        self.commands.entity(seed.entity).insert(seed_blend).queue(move |mut seed: EntityWorldMut| {
            let relink =
                |weights: &mut Weights| weights.relink(catalog.seed(from), catalog.seed(key), &fresh);
            let own = seed.get_mut::<Parameters>().map_or(Ok(()), |mut weights| relink(&mut weights.0));
            let earlier = seed.get_mut::<Snapshot>().map_or(Ok(()), |mut snapshot| relink(&mut snapshot.0));
            seed.resource_mut::<Fault>().note(own.and(earlier));
        });
    }

    /// Despawns a seed, with its weights and optimiser state, and starts its slot's cool-down.
    pub fn remove(&mut self, seed: &SeedItem) {
        self.note(seed, SeedStage::Pruned);
        self.commands.entity(seed.entity).despawn();
        self.commands.entity(seed.slot.0).insert(Cooldown::default());
    }

    pub fn clock(&self) -> Clock {
        *self.clock
    }
}
