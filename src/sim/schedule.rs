//! The whole epoch: its sets in order, and the systems of each.

use std::time::Instant;

use EpochSet::{Act, Advance, Decide, Govern, Learn, Observe, Record, Reward, Spawn, Train, Validate};
use bevy_ecs::prelude::*;
use bevy_ecs::schedule::{LogLevel, ScheduleBuildSettings, SingleThreadedExecutor};
use esper_base::Result;

use super::resources::{Clock, Fault};
use super::{
    act, advance, curve, decide, edits, govern, learn, observe, probe, record, reward, spawn, train, validate,
};
use crate::control::Observations;

/// The parts of an epoch, in the order that they run.
#[derive(SystemSet, Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EpochSet {
    /// At a round's start: fresh hosts, empty slots, and a controller with no memory.
    Spawn,
    /// One epoch for every host and its seeds; gradient statistics; age counters tick.
    Train,
    /// Loss, accuracy and counterfactuals; the host's signals.
    Validate,
    /// Catches divergence and rolls back.
    Govern,
    /// Completes the previous decision's transition, now that its effect is known.
    Reward,
    /// Fills the [`Observations`](crate::Observations).
    Observe,
    /// One query of the controller. Skipped in the last epoch, like the next two, so that the
    /// network that was scored is the one that remains.
    Decide,
    /// Applies the actions. Weights follow a change of shape in the next set.
    Act,
    /// Automatic transitions, alpha ramps and cool-downs.
    Advance,
    /// Fills the rollout buffer, and emits events.
    Record,
    /// At a round's end: the PPO update.
    Learn,
}

impl EpochSet {
    /// Every set, in order.
    pub const ALL: &[Self] =
        &[Spawn, Train, Validate, Govern, Reward, Observe, Decide, Act, Advance, Record, Learn];
}

/// An epoch runs in two halves, so that actions can come from outside between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Half {
    Observing,
    Acting,
}

impl Half {
    pub fn of(set: EpochSet) -> Self {
        if (set as usize) < Decide as usize { Self::Observing } else { Self::Acting }
    }
}

/// By [`Half`].
pub(super) fn epoch() -> [Schedule; 2] {
    let (mut observing, mut acting) = (in_order(Half::Observing), in_order(Half::Acting));
    observing.add_systems((
        (spawn::spawn_round.pipe(note_fault), edits::follow_edits.pipe(note_fault), decide::begin_round)
            .chain()
            .in_set(Spawn),
        (train::train_networks.pipe(note_fault), train::tick_ages).chain().in_set(Train),
        validate::validate_networks.pipe(note_fault).in_set(Validate),
        (
            govern::diagnose.pipe(note_fault),
            govern::roll_back,
            edits::follow_edits.pipe(note_fault),
            govern::revalidate.pipe(note_fault),
            govern::take_snapshots,
        )
            .chain()
            .in_set(Govern),
        reward::pay.in_set(Reward),
        (
            observe::observe,
            curve::extend_curve,
            (probe::probe_networks.pipe(note_fault), probe::describe.run_if(no_fault))
                .chain()
                .run_if(|observations: Res<Observations>| observations.are_described()),
        )
            .chain()
            .in_set(Observe),
    ));
    acting.add_systems((
        decide::decide.pipe(note_fault).in_set(Decide),
        act::apply_actions.in_set(Act),
        (
            advance::auto_advance,
            advance::step_ramps,
            advance::remove_faded,
            edits::follow_edits.pipe(note_fault),
            advance::cool_down,
        )
            .chain()
            .in_set(Advance),
        (record::fill_rollout, record::emit_events).chain().in_set(Record),
        learn::update_policy.pipe(note_fault).in_set(Learn),
    ));
    observing.configure_sets(Spawn.run_if(|clock: Res<Clock>| clock.epoch == 1));
    acting.configure_sets((Decide, Act, Advance).run_if(|clock: Res<Clock>| !clock.is_last_epoch()));
    acting.configure_sets(Learn.run_if(|clock: Res<Clock>| clock.is_last_epoch()));

    [observing, acting]
}

/// The sets of `half`, still empty.
fn in_order(half: Half) -> Schedule {
    let mut schedule = Schedule::default();
    // Parallelism lives inside Train, Validate and Learn, where the time goes.
    schedule.set_executor(SingleThreadedExecutor::new());
    schedule.set_build_settings(ScheduleBuildSettings {
        ambiguity_detection: LogLevel::Error,
        ..Default::default()
    });
    // Each set is followed by users' systems and then by its lap, which the next set waits for.
    let sets: Vec<EpochSet> = EpochSet::ALL.iter().copied().filter(|&set| Half::of(set) == half).collect();
    for (index, &set) in sets.iter().enumerate() {
        schedule.configure_sets((set.run_if(no_fault), After(set).run_if(no_fault), Lap(set)).chain());
        schedule.add_systems((move |mut stopwatch: ResMut<Stopwatch>| stopwatch.lap(set)).in_set(Lap(set)));
        if let Some(&next) = sets.get(index + 1) {
            schedule.configure_sets(Lap(set).before(next));
        }
    }
    schedule
}

/// Users' systems that follow a set.
#[derive(SystemSet, Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct After(pub EpochSet);

#[derive(SystemSet, Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Lap(EpochSet);

fn note_fault(In(result): In<Result<()>>, mut fault: ResMut<Fault>) {
    fault.note(result);
}

fn no_fault(fault: Res<Fault>) -> bool {
    fault.0.is_none()
}

/// The time spent in each set.
#[derive(Resource, Debug)]
pub(super) struct Stopwatch {
    pub last: Instant,
    pub seconds: [f64; EpochSet::ALL.len()],
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self { last: Instant::now(), seconds: Default::default() }
    }
}

impl Stopwatch {
    fn lap(&mut self, set: EpochSet) {
        let now = Instant::now();
        self.seconds[set as usize] += (now - self.last).as_secs_f64();
        self.last = now;
    }
}
