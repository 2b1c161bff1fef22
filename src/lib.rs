//! A recurrent PPO controller that learns to grow neural networks while they train.
//!
//! A [`Simulation`] trains the hosts of a [`Scene`](scene::Scene) side by side. After each epoch a
//! [`Controller`] may germinate, blend, fossilize or prune a seed module in one of a host's slots.
//! `examples/custom.rs` adds a system and a controller of its own.

// Imports point down this list: cli, study, run, sim, control, ppo, host, data, tensor, lifecycle, scene.
#[doc(hidden)]
pub mod cli;
mod control;
mod data;
mod error;
mod host;
pub mod lifecycle;
mod memory;
mod notes;
mod ppo;
mod random;
mod run;
pub mod scene;
mod sim;
mod stop;
mod study;
mod tensor;
#[cfg(test)]
mod testing;

/// The version of bevy_ecs that added systems must be written against.
pub use bevy_ecs;

pub use control::{ActionFeedback, Controller, Decision, Observations, Round, Signals, Situation};
pub use error::{Error, Result};
pub use sim::{
    BlueprintId, Clock, CounterfactualAge, Environment, EpochSet, GradientHealthPrev, Options, Outcome,
    Place, Simulation,
};
pub use tensor::Devices;

/// What only the benchmarks need. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::tensor::count_operations;
}
