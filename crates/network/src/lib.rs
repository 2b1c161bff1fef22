//! esper-sim's networks, as graphs of primitive layers: hosts, seeds and their numbers.
//!
//! A [`Draft`] takes layers one at a time and refuses any that do not fit. Finishing it gives a [`Graph`],
//! which each [`backend`] and each export in [`exchange`] interprets. A [`Layout`] changes a graph's shape.

mod backbone;
pub mod backend;
mod blueprint;
mod built_in;
mod catalog;
pub mod cpu;
mod draft;
mod entry;
pub mod exchange;
mod fusion;
mod graph;
mod layer;
mod menu;
mod network;
mod on_device;
mod operators;
mod reshape;
mod sketch;
mod slots;
mod weights;
mod written;

pub use self::backbone::{BACKBONES, Backbone};
pub use self::blueprint::{Blend, Blueprint, HostKind, SEED_HEADS};
pub use self::catalog::{Catalog, Reshaping, SeedKey};
pub use self::draft::{Draft, DraftNode, INPUT};
pub use self::entry::{Entry, Layers, Width, scaled_width};
pub use self::fusion::Step;
pub use self::graph::{Graph, Node, TensorSpec, ValueId};
pub use self::layer::{Init, Layer, NORM_EPSILON};
pub use self::menu::{Menu, Offer};
pub use self::network::{Graft, Network, Role};
pub use self::on_device::{Array, DeviceMemory, OnDevice, Piece};
pub use self::reshape::{
    Alphas, Built, ChannelInit, Envelope, Extent, Group, IndexMap, Layout, Module, Origin, Own, Portion,
    Size, Template, Ties, Unit,
};
pub use self::sketch::SketchRow;
pub use self::slots::{Places, Slot};
pub use self::weights::{LateGate, Weights};
pub use self::written::{written_host, written_layers};
