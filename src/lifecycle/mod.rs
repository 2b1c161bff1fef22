//! The rules of a seed's life: stages, actions, what is legal, and how alpha moves. No tensors.

mod action;
mod blueprint_set;
mod ceiling;
mod gates;
mod health;
mod legality;
mod ramp;
mod stage;
#[cfg(test)]
mod tests;

pub use esper_network::Blend;

pub use self::action::{Action, Curve, Op, Speed, Style, Target, Tempo};
pub(crate) use self::action::{ActionSpace, HEADS, Head, HeadIndices};
pub(crate) use self::blueprint_set::BlueprintSet;
pub(crate) use self::ceiling::Ceiling;
pub(crate) use self::gates::passes_strict_gate;
pub use self::health::GradientHealth;
pub(crate) use self::legality::Rules;
pub use self::legality::{Masks, SeedView, SlotView};
pub(crate) use self::ramp::Ramp;
pub(crate) use self::stage::Cooldown;
pub use self::stage::SeedStage;

/// The epochs from a policy's germination to the next in the same slot. A rule's seed saves the one in Germinated.
pub(crate) const SEED_EPOCHS: usize = crate::scene::STEP_EPOCHS + 1;
