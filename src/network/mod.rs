//! Networks as graphs of primitive layers: hosts, seeds and their numbers. No tensors.
//!
//! A [`Draft`] takes layers one at a time and refuses any that do not fit. Finishing it gives a [`Graph`],
//! which the back ends and the exports interpret.

mod blueprints;
mod catalog;
mod draft;
mod folding;
mod fusion;
mod graph;
mod layer;
#[cfg_attr(not(feature = "libtorch"), expect(dead_code, reason = "only libtorch has devices"))]
mod on_device;
mod sketch;
#[cfg(test)]
pub(crate) mod tests;
mod weights;
mod widening;
mod window;
mod written;

use std::ops::Deref;

use smallvec::SmallVec;

pub(crate) use self::catalog::{Catalog, SeedKey, Sources};
pub(crate) use self::draft::{Draft, DraftNode, INPUT};
pub(crate) use self::folding::Folded;
pub(crate) use self::fusion::Step;
pub(crate) use self::graph::{Graph, Node, TensorSpec, ValueId};
pub(crate) use self::layer::{Init, Junction, Layer, NORM_EPSILON};
#[cfg(feature = "libtorch")]
pub(crate) use self::on_device::{Array, DeviceMemory, OnDevice, Piece};
pub(crate) use self::sketch::SketchRow;
pub(crate) use self::weights::{LateGate, Weights};
pub(crate) use self::widening::is_link;
pub(crate) use self::window::Window;
pub(crate) use self::written::written_host;

/// How a seed takes part in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It learns from the host's gradient, and leaves the host untouched.
    Isolated,
    /// It is in the network and learns.
    Blended,
    /// It is in the network and passes gradients on, but does not change.
    Frozen,
}

/// A seed at work in a network. `W` is its [`Weights`], or a reference to them.
#[derive(Debug)]
pub(crate) struct Graft<W> {
    /// An isolated seed runs its bare blueprint, which is the graph for Add.
    pub key: SeedKey,
    pub role: Role,
    pub alpha: f32,
    pub weights: W,
}

/// One environment's host and seeds.
#[derive(Debug)]
pub(crate) struct Network<W> {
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
