//! What a controller knows of one environment.

use super::{ActionFeedback, Signals};
use crate::lifecycle::{Masks, SlotView};

pub(super) const HOST_FEATURES: usize = 31;

pub(super) const SLOT_FEATURES: usize = 30;

/// What a controller knows of one environment.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Situation<'a> {
    /// How the host's training is going.
    pub signals: &'a Signals,
    /// What became of the last action.
    pub feedback: ActionFeedback,
    /// The slots, in [`Scene::ordered_slots`](crate::scene::Scene::ordered_slots)' order.
    pub slots: &'a [SlotView],
    /// The legal actions.
    pub masks: &'a Masks,
    /// The parameters that the network has gained since the start; negative if it has lost some.
    pub added_parameters: isize,
}
