//! A recurrent PPO controller that learns to grow neural networks while they train.
//!
//! A [`Simulation`] trains the hosts of a [`Scene`](scene::Scene) side by side. After each epoch a
//! [`Controller`] may germinate, blend, fossilize or prune a seed module in one of a host's slots.
//!
//! The default feature `libtorch` adds GPUs. A crate that keeps it needs `LIBTORCH` set to a libtorch 2.11 when
//! it builds, and `$LIBTORCH/lib` on `LD_LIBRARY_PATH` (macOS: `DYLD_LIBRARY_PATH`) when it runs.
//! With `default-features = false` it needs neither.
//!
//! # Run a scene
//!
//! A scene holds every setting. Load a file or a built-in one, and change fields directly or by their
//! dotted keys. This grows a blueprint of its own in a host of its own, on the built-in data:
//!
//! ```
//! use esper_sim::scene::Scene;
//! use esper_sim::{Options, Simulation};
//!
//! let mut scene = Scene::load("quick")?;
//! (scene.envs, scene.epochs) = (2, 10);
//! scene.set("host", r#"Layers([Flatten, Linear(16), Relu, Slot("hidden"), Linear("classes")])"#)?;
//! scene.set("blueprints", r#"[Custom("wide", [Linear("2x"), Gelu, Linear("1x")])]"#)?;
//! scene.set("controller", r#"Schedule([(slot: "hidden", blueprint: Custom("wide"))])"#)?;
//!
//! for outcome in Simulation::new(&scene, &Options::default())?.run_round()? {
//!     assert!(outcome.accuracy > 30.0 && outcome.added_parameters == 1_072);
//! }
//! # Ok::<(), esper_sim::Error>(())
//! ```
//!
//! # Choose the actions
//!
//! [`Simulation::reset`] and [`Simulation::step`] stop where the controller would decide:
//!
//! ```
//! use esper_sim::lifecycle::{Action, Style, Target, Tempo};
//! use esper_sim::scene::{Blueprint, Scene};
//! use esper_sim::{Options, Simulation};
//!
//! let mut scene = Scene::load("quick")?;
//! (scene.envs, scene.epochs, scene.auto_advance) = (2, 8, true);
//! let (blueprint, style) = (Blueprint::ConvLight, Style::LinearAdd);
//! let germinate = Action::Germinate { slot: 0, blueprint, style, tempo: Tempo::Fast, target: Target::Full };
//!
//! let mut simulation = Simulation::new(&scene, &Options::default())?;
//! simulation.reset()?;
//! loop {
//!     let legal = simulation.observations().situations().map(|host| host.masks.allows(germinate));
//!     let actions: Vec<_> = legal.map(|legal| if legal { germinate } else { Action::Wait }).collect();
//!     if let Some(outcomes) = simulation.step(&actions)?.outcomes {
//!         assert!(outcomes.iter().all(|outcome| outcome.added_parameters > 0));
//!         break;
//!     }
//! }
//! # Ok::<(), esper_sim::Error>(())
//! ```
//!
//! # Go further
//!
//! | To | See |
//! |---|---|
//! | plug in a controller | [`Controller`], [`Simulation::set_controller`] |
//! | add a system to the epoch | [`Simulation::add_systems`], [`EpochSet`], and `examples/custom.rs` |
//! | choose devices and the data folder | [`Options`] |
//! | know what is legal | [`lifecycle`] |

#![cfg_attr(not(feature = "internals"), warn(missing_docs))]

// `tests/cli/layers.rs` has the order in which these may import each other.
#[doc(hidden)]
pub mod cli;
mod compare;
mod control;
mod doctor;
mod episode;
mod fit;
mod grow;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
pub mod lifecycle;
mod offline;
mod ppo;
mod predict;
mod report;
mod run;
pub mod scene;
mod sim;
mod statistics;
mod sweep;
mod table;
mod task;
#[cfg(test)]
mod testing;

/// The version of bevy_ecs that added systems must be written against.
pub use bevy_ecs;

pub use control::{ActionFeedback, Controller, Decision, Observations, Round, Signals, Situation};
pub use esper_base::{Error, Result};
pub use sim::{
    BlueprintId, Clock, CounterfactualAge, Environment, EpochSet, GradientHealthPrev, Outcome, Place,
    Simulation, Transition,
};
pub use task::{Devices, Options};
