//! Recurrent PPO for factored actions. It knows nothing of hosts.
//!
//! An action is a choice from each of several heads. The first, the op, decides which of the others
//! are used and what they may choose, and conditions the critic.

mod actor;
mod adam;
mod body;
mod diagnostics;
mod flat;
mod layers;
mod lstm;
mod network;
mod normalizer;
mod offline;
mod orthogonal;
mod parameters;
mod per_slot;
mod player;
mod policy;
mod replay;
mod rollout;
mod spec;
#[cfg(test)]
mod tests;
mod update;

pub(crate) use self::actor::{Actor, Draw, Inputs};
pub(crate) use self::body::Observed;
pub(crate) use self::diagnostics::{Anomaly, COLLAPSED_ENTROPY, Report, SANE_RATIOS};
pub(crate) use self::offline::{Agreement, Losses, MINIBATCH_EPISODES, Method, OfflineTraining, agreement};
pub(crate) use self::policy::{FIRST_ROWS, Policy, store_architecture, stored_kind};
pub(crate) use self::rollout::{Episode, Estimate, PerHead, Step};
pub(crate) use self::spec::FlatSizes;
pub(crate) use self::spec::{BodySpec, HeadSpec, Spec};
pub(crate) use self::spec::{Openings, PerSlotSizes};
pub(crate) use self::update::{KL_STOP, Learner};
