//! Recurrent PPO for factored actions. It knows nothing of hosts.
//!
//! An action is a choice from each of several heads. The first, the op, decides which of the others
//! are used and what they may choose, and conditions the critic.

mod actor;
mod adam;
mod dense;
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
#[cfg(test)]
mod tests;
mod update;

pub(crate) use actor::{Actor, Draw, Inputs};
pub(crate) use diagnostics::{Anomaly, COLLAPSED_ENTROPY, Report, SANE_RATIOS};
pub(crate) use flat::FlatSizes;
pub(crate) use network::Observed;
pub(crate) use offline::{Agreement, Losses, MINIBATCH_EPISODES, Method, OfflineTraining, agreement};
pub(crate) use per_slot::{Openings, PerSlotSizes};
pub(crate) use policy::{BodySpec, HeadSpec, Policy, Spec, stored_kind};
pub(crate) use rollout::{Episode, Estimate, PerHead, Step};
pub(crate) use update::{KL_STOP, Learner};
