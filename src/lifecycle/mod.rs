//! The rules of a seed's life: stages, actions, what is legal, and how alpha moves. No tensors.

mod action;
mod blueprint_set;
mod gates;
mod legality;
mod ramp;
mod stage;
#[cfg(test)]
mod tests;

pub use action::{Action, Blend, Curve, Op, Speed, Style, Target, Tempo};
pub(crate) use action::{ActionSpace, HEADS, Head, HeadIndices};
pub(crate) use blueprint_set::BlueprintSet;
pub use gates::GradientHealth;
pub(crate) use gates::passes_strict_gate;
pub(crate) use legality::{Holding, Room, Rules};
pub use legality::{Masks, SeedView, SlotView};
pub(crate) use ramp::Ramp;
pub(crate) use stage::Cooldown;
pub use stage::SeedStage;
