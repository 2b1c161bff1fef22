//! What all environments share.

use std::ops::Deref;

use bevy_ecs::prelude::*;
use esper_base::random::Key;
use esper_base::{Error, Result};
use esper_data::Batches;
use esper_network::Extent;

use crate::control::{Controller, Trainee};
use crate::lifecycle::Action;
use crate::ppo::{Episode, Report};
use crate::scene::Scene;
use crate::task::Task;

/// Where the simulation is.
#[derive(Resource, Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Clock {
    /// The round that is running or has just ended, from 1.
    pub round: usize,
    /// The epoch that is running or has just ended, from 1.
    pub epoch: usize,
    pub(super) epochs: usize,
    pub(super) seed: u64,
    pub(super) unseen: bool,
    pub(super) has_twins: bool,
}

impl Clock {
    /// Whether this is the episode's last epoch.
    pub fn is_last_epoch(&self) -> bool {
        self.epoch == self.epochs
    }

    pub(super) fn tick(&mut self) {
        (self.round, self.epoch) =
            if self.is_last_epoch() { (self.round + 1, 1) } else { (self.round, self.epoch + 1) };
    }

    pub(super) fn key(&self, env: usize) -> Key {
        Key { seed: self.seed, unseen: self.unseen, round: self.round, env }
    }

    /// That of an environment's starting weights.
    pub(super) fn weights_key(&self, env: usize) -> Key {
        self.key(if self.has_twins { 0 } else { env })
    }

    /// The most validation examples that this epoch is measured on.
    pub(super) fn validation_examples(&self, scene: &Scene) -> usize {
        scene.interim_validation.filter(|_| !self.is_last_epoch()).unwrap_or(usize::MAX)
    }
}

#[derive(Resource)]
pub(super) struct Settings(pub Scene);

impl Deref for Settings {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

#[derive(Resource)]
pub(super) struct ActiveTask(pub Task);

impl Deref for ActiveTask {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.0
    }
}

/// Actions from outside, which take the controller's place in one epoch.
#[derive(Resource, Default)]
pub(super) struct SuppliedActions(pub Option<Vec<Action>>);

/// The round's batches.
#[derive(Resource)]
pub(super) struct Feed(pub Batches);

/// The shape that every host starts in, if not its own. Its branches are fossils, and train as the host's own layers do.
#[derive(Resource, Default)]
pub(super) struct Inheritance(pub Extent);

/// The controller in charge.
#[derive(Resource)]
pub(super) struct ActiveController(pub Box<dyn Controller>);

impl ActiveController {
    /// The controller, if it is one that learns.
    pub fn trainee(&self) -> Option<&Trainee> {
        (&*self.0 as &dyn std::any::Any).downcast_ref()
    }

    pub fn trainee_mut(&mut self) -> Option<&mut Trainee> {
        (&mut *self.0 as &mut dyn std::any::Any).downcast_mut()
    }
}

/// The round's episodes so far, by environment, and the update that they led to.
#[derive(Resource, Default)]
pub(super) struct Rollout {
    pub episodes: Vec<Episode>,
    pub update: Option<Report>,
    /// Whether any action came from outside, so that the policy cannot learn from them.
    pub is_steered: bool,
}

/// The error that ended an epoch early. No set runs after one.
#[derive(Resource, Debug, Default)]
pub(super) struct Fault(pub Option<Error>);

impl Fault {
    pub fn note(&mut self, result: Result<()>) {
        self.0 = self.0.take().or(result.err());
    }
}
