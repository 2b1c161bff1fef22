//! The entities of the world and their state.
//!
//! An environment has slots, and a slot may have a seed; despawning one despawns what it holds.
//! Query order is not stable, so anything that needs an order sorts by [`Environment`] or [`Place`].

use std::sync::Arc;

use bevy_ecs::prelude::*;
use bevy_ecs::query::QueryData;
use esper_network::backend::Effect;
use esper_network::{Layout, SeedKey, Weights};

use crate::control::Decision;
use crate::lifecycle::{Blend, Curve, GradientHealth, Ramp, SeedStage, SeedView, SlotView, Tempo};
use crate::ppo::Step;
use crate::scene::Blueprint;

/// Marks an environment: one host and its episode.
#[derive(Component, Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Environment {
    /// Its index in the round, from 0.
    pub index: usize,
}

/// Which slot an entity is, or is the seed of.
#[derive(Component, Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Place {
    /// The environment's index.
    pub env: usize,
    /// The slot's index in [`Scene::ordered_slots`](crate::scene::Scene::ordered_slots).
    pub slot: usize,
}

/// An environment's slots, in order.
#[derive(Component, Debug)]
#[relationship_target(relationship = SlotOf, linked_spawn)]
pub(crate) struct Slots(Vec<Entity>);

#[derive(Component, Debug)]
#[relationship(relationship_target = Slots)]
pub(crate) struct SlotOf(pub Entity);

/// A slot's seed.
#[derive(Component, Debug)]
#[relationship_target(relationship = SeedOf, linked_spawn)]
pub(crate) struct Occupant(Entity);

impl Occupant {
    pub fn seed(&self) -> Entity {
        self.0
    }
}

#[derive(Component, Debug)]
#[relationship(relationship_target = Occupant)]
pub(crate) struct SeedOf(pub Entity);

/// How many seeds a slot has had, which keys the weights of its latest.
#[derive(Component, Debug, Default)]
pub(crate) struct Germinations(pub usize);

/// A host's mean training loss in this epoch.
#[derive(Component, Debug, Default)]
pub(crate) struct TrainLoss(pub f32);

/// A host's or a branch's weights after the last healthy epoch.
#[derive(Component, Debug)]
pub(crate) struct Snapshot(pub Weights);

/// The numbers of a host or a branch, as they are now. Those of a reshaping seed are among its host's.
#[derive(Component, Debug)]
pub(crate) struct Parameters(pub Weights);

/// A host's shape, which the numbers of the host and its branches follow.
#[derive(Component, Debug)]
pub(crate) struct Shape {
    pub layout: Arc<Layout>,
    /// The layout that those numbers are still in, between an edit and the end of its set.
    pub before: Option<Arc<Layout>>,
    /// The parameters that the network has gained since the start.
    pub added: isize,
    /// By slot, the alpha up to which `Net2Net` originals have handed over their weights.
    pub handed_over: Vec<f32>,
}

impl Shape {
    pub fn edit(&mut self) -> &mut Layout {
        self.before.get_or_insert_with(|| self.layout.clone());
        Arc::make_mut(&mut self.layout)
    }

    /// The layout that the numbers are in.
    pub fn stored(&self) -> &Layout {
        self.before.as_ref().unwrap_or(&self.layout)
    }
}

/// What became of an action.
#[derive(Debug)]
pub(crate) struct Taken {
    pub decision: Decision,
    pub succeeded: bool,
    /// Whether the engine took it, to bring the network down to a cap.
    pub is_forced: bool,
}

/// An environment's decision in this epoch, until Act turns it into what was taken.
#[derive(Component, Debug, Default)]
pub(crate) struct Chosen {
    pub decision: Option<Decision>,
    pub taken: Vec<Taken>,
}

/// An environment's steps on their way to the rollout buffer.
#[derive(Component, Debug, Default)]
pub(crate) struct Transitions {
    /// Those of the last decision, which awaits its reward.
    pub pending: Vec<Step>,
    pub completed: Vec<Step>,
}

/// What a seed was built from.
#[derive(Component, Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlueprintId(pub Blueprint);

/// How a seed joins its host, and its parameter count when it does so that way.
#[derive(Component, Debug, Clone, Copy)]
pub(crate) struct SeedBlend {
    pub blend: Blend,
    pub parameters: usize,
}

/// The ramp that a seed takes when it enters Blending.
#[derive(Component, Debug, Clone, Copy)]
pub(crate) struct FirstRamp {
    pub tempo: Tempo,
    pub curve: Curve,
}

/// A seed's weight in its host.
#[derive(Component, Debug, Clone, Copy, Default)]
pub(crate) struct Alpha {
    pub value: f32,
    pub target: f32,
    /// In the last Advance.
    pub change: f32,
}

/// The epochs since something began, and the host's accuracy when it did.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Span {
    pub epochs: usize,
    pub accuracy: f32,
}

#[derive(Component, Debug, Clone, Copy, Default)]
pub(crate) struct SinceGermination(pub Span);

#[derive(Component, Debug, Clone, Copy, Default)]
pub(crate) struct InStage(pub Span);

/// A seed's [`GradientHealth::health`] an epoch ago.
#[derive(Component, Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct GradientHealthPrev(pub f32);

/// The epochs since a seed's contribution was measured, if it ever was.
#[derive(Component, Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CounterfactualAge(pub Option<usize>);

/// A seed's last measured effect, and the smoothed change in its contribution.
#[derive(Component, Debug, Clone, Copy, Default)]
pub(crate) struct Contribution {
    pub effect: Effect,
    pub velocity: f32,
}

/// What decides how a seed runs.
#[derive(QueryData)]
pub(crate) struct SeedForm {
    pub place: &'static Place,
    pub stage: &'static SeedStage,
    pub blueprint: &'static BlueprintId,
    pub seed_blend: &'static SeedBlend,
    pub alpha: &'static Alpha,
    pub ramp: Option<&'static Ramp>,
    pub in_stage: &'static InStage,
}

impl SeedFormItem<'_, '_> {
    pub fn key(&self) -> SeedKey {
        SeedKey::new(self.place.slot, self.blueprint.0, self.seed_blend.blend)
    }
}

/// A seed's plain data.
#[derive(QueryData)]
pub(crate) struct Seed {
    pub entity: Entity,
    pub slot: &'static SeedOf,
    pub form: SeedForm,
    pub first_ramp: &'static FirstRamp,
    life: &'static SinceGermination,
    contribution: &'static Contribution,
    measured: &'static CounterfactualAge,
    gradients: &'static GradientHealth,
    previous_health: &'static GradientHealthPrev,
}

impl SeedItem<'_, '_> {
    /// `accuracy` is the host's now.
    pub fn view(&self, accuracy: f32) -> SeedView {
        let (form, effect) = (&self.form, self.contribution.effect);
        SeedView {
            blueprint: form.blueprint.0,
            blend: form.seed_blend.blend,
            parameters: form.seed_blend.parameters,
            alpha: form.alpha.value,
            alpha_target: form.alpha.target,
            alpha_change: form.alpha.change,
            ramp_epochs_left: form.ramp.map_or(0, Ramp::steps_left),
            age: self.life.0.epochs,
            epochs_in_stage: form.in_stage.0.epochs,
            gain_in_stage: accuracy - form.in_stage.0.accuracy,
            gain_since_germination: accuracy - self.life.0.accuracy,
            contribution: effect.contribution,
            velocity: self.contribution.velocity,
            contribution_age: self.measured.0,
            interaction_sum: effect.interaction_sum,
            interaction_max: effect.interaction_max,
            gradients: *self.gradients,
            previous_health: self.previous_health.0,
        }
    }

    pub fn slot_view(&self, accuracy: f32) -> SlotView {
        SlotView { stage: *self.form.stage, seed: Some(self.view(accuracy)) }
    }
}
