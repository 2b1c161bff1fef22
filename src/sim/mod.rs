//! The simulation: a bevy world, and a schedule that takes it through one epoch. See `schedule`.

mod act;
mod advance;
mod components;
mod curve;
mod decide;
mod edits;
mod events;
mod excerpt;
mod govern;
mod group_gradients;
mod inspection;
mod isolation;
mod learn;
mod networks;
mod observe;
mod outcome;
mod probe;
mod record;
mod resources;
mod resuming;
mod reward;
mod schedule;
mod seed_commands;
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
use esper_base::{Error, Result, refuse};
use esper_kernels::Evaluation;
use esper_network::{Extent, Network, Weights};

pub use self::components::{BlueprintId, CounterfactualAge, Environment, GradientHealthPrev, Place};
pub(crate) use self::curve::CurvePoint;
use self::events::Journal;
pub(crate) use self::events::{Event, Fates, Kind};
#[cfg(feature = "internals")]
pub use self::inspection::Inspection;
pub use self::outcome::{Outcome, Transition};
pub use self::resources::Clock;
use self::resources::{ActiveController, ActiveTask, Fault, Inheritance, Rollout, Settings, SuppliedActions};
pub use self::schedule::EpochSet;
use self::schedule::{After, Half, Stopwatch};
pub(crate) use self::train::PASSES_IN_A_STEP;
use crate::control::{Controller, Describer, Observations, RewardModel, controller_for};
use crate::lifecycle::Action;
use crate::ppo::{Episode, Report};
use crate::scene::{Blueprint, Scene};
use crate::task::{Options, Task, with_defaults};

/// Hosts that train side by side under a controller, an epoch at a time.
///
/// The work is spread over the current rayon pool, and its results do not depend on that pool's size.
pub struct Simulation {
    world: World,
    /// By [`Half`].
    schedules: [Schedule; 2],
    /// Whether an epoch has stopped between its halves.
    awaits_actions: bool,
    /// The calls of [`Simulation::add_systems`] so far.
    additions: usize,
}

/// The systems of one call of [`Simulation::add_systems`].
#[derive(SystemSet, Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Addition(EpochSet, usize);

impl Simulation {
    /// Checks the scene, loads its data, and readies its controller.
    pub fn new(scene: &Scene, options: &Options) -> Result<Self> {
        let scene = with_defaults(scene.clone())?;
        let (task, controller) = (options.task(&scene)?, controller_for(&scene)?);
        Ok(Self::assemble(scene, task, controller))
    }

    pub(crate) fn assemble(scene: Scene, task: Task, controller: Box<dyn Controller>) -> Self {
        let mut world = World::new();
        world.insert_resource(Clock {
            round: 0,
            epoch: scene.epochs,
            epochs: scene.epochs,
            seed: scene.seed,
            unseen: false,
            has_twins: false,
        });
        world.insert_resource(RewardModel::new(&scene, task.prices));
        let describer = (!scene.ppo.policy.is_flat()).then(|| Describer::new(&scene, &task));
        world.insert_resource(Observations::new(&scene, task.catalog.clone()).described_by(describer));
        world.insert_resource(Settings(scene));
        world.insert_resource(ActiveTask(task));
        world.insert_resource(ActiveController(controller));
        world.init_resource::<Inheritance>();
        world.init_resource::<Rollout>();
        world.init_resource::<SuppliedActions>();
        world.init_resource::<Journal>();
        world.init_resource::<transcript::Transcript>();
        world.init_resource::<inspection::LastBatch>();
        world.init_resource::<Fault>();
        world.init_resource::<Stopwatch>();
        Self { world, schedules: schedule::epoch(), awaits_actions: false, additions: 0 }
    }

    /// Replaces the scene's controller. A round that is under way starts again.
    pub fn set_controller(&mut self, controller: impl Controller) {
        self.world.insert_resource(ActiveController(Box::new(controller)));
        self.abandon_round();
    }

    /// Runs `systems` in every epoch, after `set` and after any that were added there before.
    ///
    /// Systems of one call that conflict must be given an order, with `chain` for instance.
    pub fn add_systems<M>(&mut self, after: EpochSet, systems: impl IntoScheduleConfigs<ScheduleSystem, M>) {
        let addition = Addition(after, self.additions);
        let schedule = &mut self.schedules[Half::of(after) as usize];
        schedule.add_systems(systems.in_set(addition)).configure_sets(addition.in_set(After(after)));
        for earlier in 0..self.additions {
            schedule.configure_sets(addition.after(Addition(after, earlier)));
        }
        self.additions += 1;
    }

    /// Runs one epoch, or the rest of one that awaits actions; after a round's last, the first of the next.
    /// After an error, the round starts again.
    pub fn run_epoch(&mut self) -> Result<()> {
        if !self.awaits_actions {
            self.run(Half::Observing)?;
        }
        self.run(Half::Acting)
    }

    /// Starts the next round, or one that is under way again, and runs it up to its first decision.
    pub fn reset(&mut self) -> Result<&Observations> {
        self.abandon_round();
        self.run(Half::Observing).map(|()| self.observations())
    }

    /// Takes an action in each environment in the controller's place, and runs up to the next decision or
    /// to the round's end. An illegal action changes nothing. A policy does not learn from such a round.
    pub fn step(&mut self, actions: &[Action]) -> Result<Transition> {
        let envs = self.observations().situations().len();
        if !self.awaits_actions {
            refuse!("step needs a round that awaits actions; call reset first");
        }
        if actions.len() != envs {
            refuse!("step was given {} actions for {envs} environments", actions.len());
        }
        self.world.insert_resource(SuppliedActions(Some(actions.to_vec())));
        self.run(Half::Acting)?;
        self.run(Half::Observing)?;
        let rewards = self.read(reward::latest_rewards)?;
        let outcomes =
            self.clock().is_last_epoch().then(|| self.run(Half::Acting).and_then(|()| self.outcomes()));
        Ok(Transition { rewards, outcomes: outcomes.transpose()? })
    }

    /// What the environments looked like after the last epoch that ran.
    pub fn observations(&self) -> &Observations {
        self.world.resource()
    }

    fn run(&mut self, half: Half) -> Result<()> {
        for schedule in self.schedules.iter_mut().filter(|schedule| schedule.is_changed()) {
            let built = schedule.initialize(&mut self.world);
            built.map_err(|cause| Error::Failure(format!("the systems have no clear order: {cause}")))?;
        }
        self.awaits_actions = half == Half::Observing;
        if half == Half::Observing {
            // Without this, the record of removed components would grow for as long as the run.
            self.world.clear_trackers();
            self.world.resource_mut::<Clock>().tick();
        }
        self.world.resource_mut::<Stopwatch>().last = Instant::now();
        self.schedules[half as usize].run(&mut self.world);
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
        self.awaits_actions = false;
        let mut clock = self.world.resource_mut::<Clock>();
        *clock = Clock { round: round - 1, epoch: clock.epochs, unseen, ..*clock };
    }

    /// Makes `round` of a run with this `seed` the next.
    #[doc(hidden)]
    pub fn reseed(&mut self, seed: u64, round: usize) {
        self.world.resource_mut::<Clock>().seed = seed;
        self.skip_to(round, false);
    }

    /// The scene, with any epochs that have been listed since.
    #[doc(hidden)]
    pub fn scene(&self) -> &Scene {
        self.world.resource::<Settings>()
    }

    /// Adds to `training.batches_by_epoch`, for epochs that have yet to run.
    pub(crate) fn list_epochs(&mut self, batches: &[usize]) {
        if !batches.is_empty() {
            let training = &mut self.world.resource_mut::<Settings>().into_inner().0.training;
            training.batches_by_epoch.get_or_insert_default().extend(batches);
        }
    }

    /// Gives all environments the same starting weights, so that only their actions set them apart.
    pub(crate) fn make_twins(&mut self) {
        self.world.resource_mut::<Clock>().has_twins = true;
    }

    /// Starts every host in this shape, with its branches as fossils.
    pub(crate) fn inherit(&mut self, extent: Extent) {
        self.world.insert_resource(Inheritance(extent));
    }

    fn read<T: 'static, M>(&mut self, system: impl IntoSystem<(), T, M>) -> Result<T> {
        self.world
            .run_system_once(system)
            .map_err(|cause| Error::Failure(format!("cannot read the world: {cause}")))
    }

    #[doc(hidden)]
    pub fn outcomes(&mut self) -> Result<Vec<Outcome>> {
        self.read(outcome::outcomes)
    }

    /// Each network's results on the test data. Nothing in the world learns of them.
    pub(crate) fn test(&mut self) -> Result<Vec<Evaluation>> {
        self.read::<Result<Vec<Evaluation>>, _>(outcome::test)?
    }

    /// A copy of each environment's host, with the seeds that affect its output.
    pub(crate) fn networks(&mut self) -> Result<Vec<Network<Weights>>> {
        self.read::<Result<Vec<Network<Weights>>>, _>(outcome::copy_networks)?
    }

    /// The shape of each of those.
    pub(crate) fn extents(&mut self) -> Result<Vec<Extent>> {
        self.read(outcome::extents)
    }

    #[doc(hidden)]
    pub fn host_parameters(&self) -> usize {
        self.task().catalog.host.parameters()
    }

    pub(crate) fn task(&self) -> &Task {
        &self.world.resource::<ActiveTask>().0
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

    /// What training this round's networks has cost so far.
    pub(crate) fn training_multiply_adds(&self) -> f64 {
        self.world.resource::<Journal>().training_multiply_adds
    }

    /// The first environment's, in this round.
    pub(crate) fn curve(&self) -> &[CurvePoint] {
        &self.world.resource::<Journal>().curve
    }

    /// The figures of the update that ended this round.
    pub(crate) fn update(&self) -> Option<&Report> {
        self.world.resource::<Rollout>().update.as_ref()
    }
}
