//! What a controller can do, and how that maps to the policy's eight heads.

use internment::Intern;
use serde::{Deserialize, Serialize};

pub use crate::scene::planting::{Style, Target, Tempo};
use crate::scene::{Blueprint, Scene, head_values};

head_values! {
    /// The kind of an action.
    Op {
        /// Does nothing.
        Wait,
        /// Puts a new seed in an empty slot.
        Germinate,
        /// Ramps a blended seed to another alpha.
        SetAlphaTarget,
        /// Ramps a seed to 0 and removes it.
        Prune,
        /// Makes a held seed permanent.
        Fossilize,
        /// Moves a seed to its next stage.
        Advance,
    }
}

head_values! {
    /// The length of any later ramp.
    Speed {
        /// At once.
        Instant,
        /// 3 epochs.
        Fast,
        /// 5 epochs.
        Medium,
        /// 8 epochs.
        Slow,
    }
}

head_values! {
    /// The shape of a ramp.
    Curve {
        /// A straight line.
        Linear,
        /// Half a cosine wave.
        Cosine,
        /// A sigmoid of steepness 6.
        GentleSigmoid,
        /// A sigmoid of steepness 12.
        Sigmoid,
        /// A sigmoid of steepness 24.
        SharpSigmoid,
    }
}

impl Style {
    pub(crate) fn curve(self) -> Curve {
        if self == Self::SigmoidAdd { Curve::Sigmoid } else { Curve::Linear }
    }
}

impl Tempo {
    pub(crate) fn epochs(self) -> usize {
        [3, 5, 8][self as usize]
    }
}

impl Target {
    pub(crate) fn alpha(self) -> f32 {
        [0.5, 0.7, 1.0][self as usize]
    }
}

impl Speed {
    pub(crate) fn epochs(self) -> usize {
        [0, 3, 5, 8][self as usize]
    }
}

/// One decision. `slot` indexes [`Scene::ordered_slots`](crate::scene::Scene::ordered_slots).
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "op")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is documented by its type")]
pub enum Action {
    /// Does nothing.
    Wait,
    /// Puts a new seed in an empty slot. Its first ramp starts when it enters Blending.
    Germinate {
        slot: usize,
        #[serde(serialize_with = "Blueprint::by_name")]
        blueprint: Blueprint,
        style: Style,
        tempo: Tempo,
        target: Target,
    },
    /// Takes the style's blend and ramps to `target`. A target under 1 leaves Holding.
    SetAlphaTarget { slot: usize, style: Style, target: Target, speed: Speed, curve: Curve },
    /// Ramps a seed to 0, frozen, and then removes it.
    Prune { slot: usize, speed: Speed, curve: Curve },
    /// Makes a held seed permanent.
    Fossilize { slot: usize },
    /// Moves a seed to its next stage.
    Advance { slot: usize },
}

/// One of the policy's outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Head {
    Op,
    Slot,
    Blueprint,
    Style,
    Tempo,
    Target,
    Speed,
    Curve,
}

pub(crate) const HEADS: [Head; 8] =
    [Head::Op, Head::Slot, Head::Blueprint, Head::Style, Head::Tempo, Head::Target, Head::Speed, Head::Curve];

/// An index into each head's values.
pub(crate) type HeadIndices = [u8; HEADS.len()];

/// The values of the heads that depend on the scene.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ActionSpace {
    pub slots: usize,
    /// By index.
    pub blueprints: Intern<Vec<Blueprint>>,
}

impl ActionSpace {
    pub fn of(scene: &Scene) -> Self {
        Self { slots: scene.slots.len(), blueprints: Intern::new(scene.menu().indexed) }
    }

    /// Past the last, for one that has no index.
    pub fn index_of(self, blueprint: Blueprint) -> usize {
        self.blueprints.iter().take_while(|&&other| other != blueprint).count()
    }
}

impl Head {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// How many values the head has.
    pub fn size(self, space: ActionSpace) -> usize {
        match self {
            Self::Op => Op::ALL.len(),
            Self::Slot => space.slots.max(1),
            Self::Blueprint => space.blueprints.len(),
            Self::Style => Style::ALL.len(),
            Self::Tempo => Tempo::ALL.len(),
            Self::Target => Target::ALL.len(),
            Self::Speed => Speed::ALL.len(),
            Self::Curve => Curve::ALL.len(),
        }
    }
}

impl Op {
    pub(crate) fn uses(self, head: Head) -> bool {
        match head {
            Head::Op => true,
            Head::Slot => self != Self::Wait,
            Head::Blueprint | Head::Tempo => self == Self::Germinate,
            Head::Style | Head::Target => matches!(self, Self::Germinate | Self::SetAlphaTarget),
            Head::Speed | Head::Curve => matches!(self, Self::SetAlphaTarget | Self::Prune),
        }
    }
}

impl Action {
    /// The action's kind.
    pub fn op(self) -> Op {
        match self {
            Self::Wait => Op::Wait,
            Self::Germinate { .. } => Op::Germinate,
            Self::SetAlphaTarget { .. } => Op::SetAlphaTarget,
            Self::Prune { .. } => Op::Prune,
            Self::Fossilize { .. } => Op::Fossilize,
            Self::Advance { .. } => Op::Advance,
        }
    }

    /// The slot that it acts on, unless it waits.
    pub fn slot(self) -> Option<usize> {
        match self {
            Self::Wait => None,
            Self::Germinate { slot, .. }
            | Self::SetAlphaTarget { slot, .. }
            | Self::Prune { slot, .. }
            | Self::Fossilize { slot }
            | Self::Advance { slot } => Some(slot),
        }
    }

    /// The value of each head; 0 for those that the op does not use.
    pub(crate) fn choices(self, space: ActionSpace) -> HeadIndices {
        let mut choices = HeadIndices::default();
        let mut put = |head: Head, value: u8| choices[head as usize] = value;
        put(Head::Op, self.op() as u8);
        put(Head::Slot, self.slot().unwrap_or(0) as u8);
        if let Self::Germinate { blueprint, tempo, .. } = self {
            put(Head::Blueprint, (space.index_of(blueprint) % space.blueprints.len()) as u8);
            put(Head::Tempo, tempo as u8);
        }
        if let Self::Germinate { style, target, .. } | Self::SetAlphaTarget { style, target, .. } = self {
            put(Head::Style, style as u8);
            put(Head::Target, target as u8);
        }
        if let Self::SetAlphaTarget { speed, curve, .. } | Self::Prune { speed, curve, .. } = self {
            put(Head::Speed, speed as u8);
            put(Head::Curve, curve as u8);
        }
        choices
    }

    pub(crate) fn from_choices(choices: &[u8], space: ActionSpace) -> Self {
        let pick = |head: Head| usize::from(choices[head as usize]);
        let slot = pick(Head::Slot);
        let (style, target) = (Style::ALL[pick(Head::Style)], Target::ALL[pick(Head::Target)]);
        let (speed, curve) = (Speed::ALL[pick(Head::Speed)], Curve::ALL[pick(Head::Curve)]);
        let (blueprint, tempo) = (
            space.blueprints.get(pick(Head::Blueprint)).copied().unwrap_or(Blueprint::Noop),
            Tempo::ALL[pick(Head::Tempo)],
        );
        match Op::ALL[pick(Head::Op)] {
            Op::Wait => Self::Wait,
            Op::Germinate => Self::Germinate { slot, blueprint, style, tempo, target },
            Op::SetAlphaTarget => Self::SetAlphaTarget { slot, style, target, speed, curve },
            Op::Prune => Self::Prune { slot, speed, curve },
            Op::Fossilize => Self::Fossilize { slot },
            Op::Advance => Self::Advance { slot },
        }
    }
}
