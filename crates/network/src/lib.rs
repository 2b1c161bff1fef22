//! esper-sim's networks, as graphs of primitive layers: hosts, seeds and their numbers.
//!
//! A [`Draft`] takes layers one at a time and refuses any that do not fit. Finishing it gives a [`Graph`],
//! which each [`backend`] and each export in [`exchange`] interprets.

pub mod backend;
mod blueprint;
mod built_in;
mod catalog;
pub mod cpu;
mod draft;
mod entry;
pub mod exchange;
mod folding;
mod fusion;
mod graph;
mod layer;
mod menu;
mod on_device;
mod sketch;
mod weights;
mod widening;
mod written;

use std::ops::Deref;

use smallvec::SmallVec;

pub use self::blueprint::{Blend, Blueprint, HostKind, SEED_HEADS};
pub use self::catalog::{Catalog, Holding, SeedKey, Sources};
pub use self::draft::{Draft, DraftNode, INPUT, Slot};
pub use self::entry::{Entry, Layers, Width, scaled_width};
pub use self::folding::Folded;
pub use self::graph::Step;
pub use self::graph::{Graph, Node, TensorSpec, ValueId};
pub use self::layer::{Init, Junction, Layer, NORM_EPSILON};
pub use self::menu::{Menu, Offer};
pub use self::on_device::{Array, DeviceMemory, OnDevice, Piece};
pub use self::sketch::SketchRow;
pub use self::weights::{LateGate, Weights};
pub use self::widening::is_link;
pub use self::written::written_host;

/// How a seed takes part in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It learns from the host's gradient, and leaves the host untouched.
    Isolated,
    /// It is in the network and learns.
    Blended,
    /// It is in the network and passes gradients on, but does not change.
    Frozen,
}

/// A seed at work in a network. `W` is its [`Weights`], or a reference to them.
#[derive(Debug)]
pub struct Graft<W> {
    /// An isolated seed runs its bare blueprint, which is the graph for Add.
    pub key: SeedKey,
    pub role: Role,
    pub alpha: f32,
    pub weights: W,
}

/// One environment's host and seeds.
#[derive(Debug)]
pub struct Network<W> {
    /// Decides the cohort.
    pub env: usize,
    pub host: W,
    /// In slot order.
    pub seeds: SmallVec<[Graft<W>; 4]>,
}

impl Network<Weights> {
    pub fn borrowed(&self) -> Network<&Weights> {
        let seeds = self.seeds.iter().map(|&Graft { key, role, alpha, ref weights }| Graft {
            key,
            role,
            alpha,
            weights,
        });
        Network { env: self.env, host: &self.host, seeds: seeds.collect() }
    }
}

impl<W: Deref<Target = Weights>> Network<W> {
    /// Some `numbers` of the host, and then of each seed.
    pub fn parts(&self, numbers: fn(&Weights) -> &[f32]) -> Vec<&[f32]> {
        [&self.host]
            .into_iter()
            .chain(self.seeds.iter().map(|seed| &seed.weights))
            .map(|weights| numbers(weights))
            .collect()
    }
}
