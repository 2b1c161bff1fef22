//! The entries of a `Schedule`, and the ways in which a seed can be blended.

use std::fmt;

use esper_network::{Blend, Blueprint};
use serde::{Deserialize, Serialize};

/// Declares the values of a head, in their fixed order.
macro_rules! head_values {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every value, in its fixed order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

pub(crate) use head_values;

head_values! {
    /// A blend, and the curve of a seed's first ramp.
    #[derive(Default)]
    Style {
        /// Add, on a linear ramp.
        #[default]
        LinearAdd,
        /// Multiply, on a linear ramp.
        LinearMultiply,
        /// Add, on a sigmoid ramp of steepness 12.
        SigmoidAdd,
        /// Gate, on a linear ramp.
        Gated,
    }
}

head_values! {
    /// The length of a seed's first ramp.
    #[derive(Default)]
    Tempo {
        /// 3 epochs.
        #[default]
        Fast,
        /// 5 epochs.
        Medium,
        /// 8 epochs.
        Slow,
    }
}

head_values! {
    /// The alpha that a ramp leads to.
    #[derive(Default)]
    Target {
        /// 0.5.
        Half,
        /// 0.7.
        Most,
        /// 1.
        #[default]
        Full,
    }
}

/// One seed of a `Schedule`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Planting {
    /// The slot's name.
    pub slot: String,
    /// What to grow there.
    pub blueprint: Blueprint,
    /// The first epoch in which it may germinate.
    #[serde(default = "first_epoch")]
    pub from_epoch: usize,
    /// How it joins the host.
    #[serde(default)]
    pub style: Style,
    /// How long its ramp takes.
    #[serde(default)]
    pub tempo: Tempo,
    /// Where its ramp ends. Under `Full` it stays there, and never becomes a fossil.
    #[serde(default)]
    pub target: Target,
}

fn first_epoch() -> usize {
    1
}

impl Planting {
    /// Grows `blueprint` in `slot` as early as possible.
    pub fn new(slot: impl Into<String>, blueprint: Blueprint) -> Self {
        let (style, tempo, target) = Default::default();
        Self { slot: slot.into(), blueprint, from_epoch: first_epoch(), style, tempo, target }
    }

    /// Those of its style, tempo and target that are not the default.
    pub(crate) fn choices(&self) -> Vec<String> {
        fn unusual<T: Default + PartialEq + fmt::Debug>(choice: T) -> Option<String> {
            (choice != T::default()).then(|| format!("{choice:?}"))
        }
        [unusual(self.style), unusual(self.tempo), unusual(self.target)].into_iter().flatten().collect()
    }
}

/// As `Norm in mid`, with any unusual choices after it.
impl fmt::Display for Planting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.blueprint.name(), self.slot)?;
        match &self.choices()[..] {
            [] => Ok(()),
            choices => write!(f, " [{}]", choices.join(" ")),
        }
    }
}

impl Style {
    pub(crate) fn blend(self) -> Blend {
        match self {
            Self::LinearAdd | Self::SigmoidAdd => Blend::Add,
            Self::LinearMultiply => Blend::Multiply,
            Self::Gated => Blend::Gate,
        }
    }
}
