//! The simulation: a bevy world, and a schedule that takes it through one epoch. See `schedule`.

mod act;
mod advance;
mod components;
mod decide;
mod events;
mod govern;
mod learn;
mod networks;
mod nursery;
mod observe;
mod options;
mod outcome;
mod record;
mod resources;
mod reward;
mod schedule;
mod spawn;
#[cfg(test)]
mod tests;
mod train;
mod transcript;
mod validate;

use std::collections::BTreeMap;
use std::time::Instant;

use bevy_ecs::prelude::*;
use bevy_ecs::system::{RunSystemOnce, ScheduleSystem};

pub use self::components::{BlueprintId, CounterfactualAge, Environment, GradientHealthPrev, Place};
use self::events::Journal;
pub(crate) use self::events::{Event, Fates, Kind};
pub use self::options::Options;
pub use self::outcome::Outcome;
pub use self::resources::Clock;
use self::resources::{Engine, Inheritance, Pilot, Rollout, Settings};
pub use self::schedule::EpochSet;
use self::schedule::{After, Fault, Stopwatch};
use crate::control::{Controller, Economy, Observations, controller_for};
use crate::error::{Error, Result};
use crate::host::{Design, Network, Tally, Trainer, Weights};
use crate::ppo::{Episode, Learner, Report};
use crate::scene::{Blueprint, Scene};

/// Hosts that train side by side under a controller, an epoch at a time.
///
/// The work is spread over the current rayon pool, and its results do not depend on that pool's size.
pub struct Simulation {
    world: World,
    schedule: Schedule,
    /// The calls of [`Simulation::add_systems`] so far.
    additions: usize,
}

/// The systems of one call of [`Simulation::add_systems`].
#[derive(SystemSet, Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Addition(EpochSet, usize);

impl Simulation {
    /// Checks the scene, loads its data, and readies its controller.
    pub fn new(scene: &Scene, options: &Options) -> Result<Self> {
        let trainer = options.trainer(scene)?;
        Ok(Self::assemble(scene.clone(), trainer, controller_for(scene)?))
    }

    pub(crate) fn assemble(scene: Scene, trainer: Trainer, controller: Box<dyn Controller>) -> Self {
        let mut world = World::new();
        world.insert_resource(Clock {
            round: 0,
            epoch: scene.epochs,
            epochs: scene.epochs,
            seed: scene.seed,
            unseen: false,
        });
        world.insert_resource(Economy::new(
            &scene,
            trainer.catalog.host.parameters(),
            trainer.data.classes.len(),
        ));
        world.insert_resource(Observations::new(&scene));
        world.insert_resource(Settings(scene));
        world.insert_resource(Engine(trainer));
        world.insert_resource(Pilot(controller));
        world.init_resource::<Inheritance>();
        world.init_resource::<Rollout>();
        world.init_resource::<Journal>();
        world.init_resource::<transcript::Transcript>();
        world.init_resource::<Fault>();
        world.init_resource::<Stopwatch>();
        Self { world, schedule: schedule::epoch(), additions: 0 }
    }

    /// Replaces the scene's controller. A round that is under way starts again.
    pub fn set_controller(&mut self, controller: impl Controller) {
        self.world.insert_resource(Pilot(Box::new(controller)));
        self.abandon_round();
    }

    /// Runs `systems` in every epoch, after `set` and after any that were added there before.
    ///
    /// Systems of one call that conflict must be given an order, with `chain` for instance.
    pub fn add_systems<M>(&mut self, after: EpochSet, systems: impl IntoScheduleConfigs<ScheduleSystem, M>) {
        let addition = Addition(after, self.additions);
        self.schedule.add_systems(systems.in_set(addition)).configure_sets(addition.in_set(After(after)));
        for earlier in 0..self.additions {
            self.schedule.configure_sets(addition.after(Addition(after, earlier)));
        }
        self.additions += 1;
    }

    /// Runs one epoch; after a round's last, the first of the next. After an error, the round starts again.
    pub fn run_epoch(&mut self) -> Result<()> {
        if self.schedule.is_changed() {
            let built = self.schedule.initialize(&mut self.world);
            built.map_err(|cause| Error::Failure(format!("the systems have no clear order: {cause}")))?;
        }
        self.world.resource_mut::<Clock>().tick();
        self.world.resource_mut::<Stopwatch>().last = Instant::now();
        self.schedule.run(&mut self.world);
        // Without this, the record of removed components would grow for as long as the run.
        self.world.clear_trackers();
        let Some(error) = self.world.resource_mut::<Fault>().0.take() else { return Ok(()) };
        self.skip_to(self.clock().round, self.clock().unseen);
        Err(error)
    }

    /// Runs to the end of a round, and returns each environment's outcome.
    pub fn run_round(&mut self) -> Result<Vec<Outcome>> {
        self.run_epoch()?;
        while !self.clock().is_last_epoch() {
            self.run_epoch()?;
        }
        self.outcomes()
    }

    /// The round and the epoch that ran last.
    pub fn clock(&self) -> Clock {
        *self.world.resource()
    }

    /// The world, to read the resources of added systems or to query its entities.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// The world, to add the resources that added systems need.
    pub fn world_mut(&mut self) -> &mut World {
        &mut self.world
    }

    /// The seconds spent so far in `set`, and in the systems that were added after it.
    pub fn seconds_in(&self, set: EpochSet) -> f64 {
        self.world.resource::<Stopwatch>().seconds[set as usize]
    }
}

/// What runs and studies need.
impl Simulation {
    fn abandon_round(&mut self) {
        let clock = self.clock();
        if !clock.is_last_epoch() {
            self.skip_to(clock.round, clock.unseen);
        }
    }

    /// [`Simulation::seconds_in`] of each set.
    pub(crate) fn seconds(&self) -> Vec<f64> {
        self.world.resource::<Stopwatch>().seconds.into()
    }

    /// Makes `round` the next to run. An `unseen` round shares no random stream with any training round.
    pub(crate) fn skip_to(&mut self, round: usize, unseen: bool) {
        let mut clock = self.world.resource_mut::<Clock>();
        *clock = Clock { round: round - 1, epoch: clock.epochs, unseen, ..*clock };
    }

    /// Starts every host with these seeds, as fossils.
    pub(crate) fn inherit(&mut self, designs: Vec<Design>) {
        self.world.insert_resource(Inheritance(designs));
    }

    fn read<T: 'static, M>(&mut self, system: impl IntoSystem<(), T, M>) -> Result<T> {
        self.world
            .run_system_once(system)
            .map_err(|cause| Error::Failure(format!("cannot read the world: {cause}")))
    }

    pub(crate) fn outcomes(&mut self) -> Result<Vec<Outcome>> {
        self.read(outcome::outcomes)
    }

    /// Each network's results on the test data. Nothing in the world learns of them.
    pub(crate) fn test(&mut self) -> Result<Vec<Tally>> {
        self.read::<Result<Vec<Tally>>, _>(outcome::test)?
    }

    /// A copy of each environment's host, with the seeds that affect its output.
    pub(crate) fn networks(&mut self) -> Result<Vec<Network<Weights>>> {
        self.read(outcome::copy_networks)
    }

    pub(crate) fn trainer(&self) -> &Trainer {
        &self.world.resource::<Engine>().0
    }

    pub(crate) fn learner(&self) -> Option<&Learner> {
        self.world.resource::<Pilot>().trainee().map(|trainee| &trainee.learner)
    }

    /// The round's episodes so far, by environment.
    pub(crate) fn episodes(&self) -> &[Episode] {
        &self.world.resource::<Rollout>().episodes
    }

    /// The last epoch's events.
    pub(crate) fn events(&self) -> &[Event] {
        &self.world.resource::<Journal>().events
    }

    /// What became of this round's seeds, by slot and blueprint, and how many rollbacks it had.
    pub(crate) fn census(&self) -> (&BTreeMap<(usize, Blueprint), Fates>, usize) {
        let journal = self.world.resource::<Journal>();
        (&journal.fates, journal.rollbacks)
    }

    /// The figures of the update that ended this round.
    pub(crate) fn update(&self) -> Option<&Report> {
        self.world.resource::<Rollout>().update.as_ref()
    }
}
