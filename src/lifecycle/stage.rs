//! The stages of seeds and of the slots they leave.

use bevy_ecs::prelude::Component;
use serde::{Deserialize, Serialize};

/// Where a seed, or the slot that held it, is in its life. The order is the observation's one-hot.
///
/// ```text
/// Dormant > Germinated > Training > Blending <> Holding > Fossilized
/// any of those four live stages > Pruned > Embargoed > Resetting > Dormant
/// ```
#[derive(Component, Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SeedStage {
    /// Reserved.
    Unknown,
    /// An empty slot.
    Dormant,
    /// The seed exists but does not run.
    Germinated,
    /// The seed learns without affecting the host.
    Training,
    /// The seed is in the network, weighted by alpha.
    Blending,
    /// The seed is fully in the network, awaiting a verdict.
    Holding,
    /// The seed is permanent.
    Fossilized,
    /// The slot has just lost its seed.
    Pruned,
    /// The slot is closed to new seeds.
    Embargoed,
    /// The slot's last closed epoch.
    Resetting,
}

impl SeedStage {
    pub(crate) const COUNT: usize = Self::Resetting as usize + 1;

    /// Whether a seed in this stage can still be pruned or fossilized.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Germinated | Self::Training | Self::Blending | Self::Holding)
    }

    /// Where Advance leads.
    pub(crate) fn advanced(self) -> Option<Self> {
        match self {
            Self::Germinated => Some(Self::Training),
            Self::Training => Some(Self::Blending),
            Self::Blending => Some(Self::Holding),
            _ => None,
        }
    }
}

/// On a slot whose seed was removed: the epochs that have ended since.
#[derive(Component, Debug, Clone, Copy, Default)]
pub(crate) struct Cooldown(pub usize);

impl Cooldown {
    pub fn stage(self) -> SeedStage {
        match self.0 {
            0..=1 => SeedStage::Pruned,
            2..=6 => SeedStage::Embargoed,
            7 => SeedStage::Resetting,
            _ => SeedStage::Dormant,
        }
    }
}
