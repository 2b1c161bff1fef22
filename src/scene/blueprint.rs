//! The names of the blueprints, and those that a scene offers. `network::blueprints` says what each computes.

use serde::{Deserialize, Serialize};

use super::HostKind::{self, Cnn, Mlp, Transformer};
use super::layers::Entry;
use super::{ControllerKind, Planting, Scene};

/// Declares the enum, its fixed order, the hosts that get each variant by default, and its written forms.
macro_rules! blueprints {
    ($($(#[$doc:meta])* $name:ident: $kinds:expr,)* ; $($(#[$wide_doc:meta])* $wide:ident,)* ; $($custom:ident)*) => {
        /// The design of a seed: a residual `f(x)` of x's shape, or new channels for a layer. GN is GroupNorm with one group.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Blueprint {
            $($(#[$doc])* $name,)*
            $($(#[$wide_doc])* $wide,)*
            $(
                /// One that the scene defines, counted in the order of its `blueprints`.
                $custom,
            )*
        }

        impl Blueprint {
            /// The blueprints with a fixed index in observations and in the policy's head, in that order. Any
            /// others that a scene offers follow them: those that widen, and then its own.
            pub const ALL: &[Self] = &[$(Self::$name),*];
            pub(crate) const WIDENING: &[Self] = &[$(Self::$wide),*];
            pub(super) const CUSTOM: &[Self] = &[$(Self::$custom),*];

            fn is_default_for(self, kind: HostKind) -> bool {
                let kinds: &[HostKind] = match self {
                    $(Self::$name => &$kinds,)*
                    $(Self::$wide)|* | $(Self::$custom)|* => &[],
                };
                kinds.contains(&kind)
            }
        }

        /// An item of a scene's `blueprints`.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) enum Offer {
            $($name,)*
            $($wide,)*
            Custom { name: String, layers: Vec<Entry> },
        }

        impl Offer {
            pub(super) fn built_in(&self) -> Option<Blueprint> {
                match self {
                    $(Self::$name => Some(Blueprint::$name),)*
                    $(Self::$wide => Some(Blueprint::$wide),)*
                    Self::Custom { .. } => None,
                }
            }

            fn of(blueprint: Blueprint) -> Option<Self> {
                match blueprint {
                    $(Blueprint::$name => Some(Self::$name),)*
                    $(Blueprint::$wide => Some(Self::$wide),)*
                    $(Blueprint::$custom)|* => None,
                }
            }
        }

        /// A blueprint as a `Schedule` writes it.
        #[derive(Serialize, Deserialize)]
        pub(super) enum Mention {
            $($name,)*
            $($wide,)*
            $($custom,)*
            Custom(String),
        }

        impl Mention {
            pub fn new(blueprint: Blueprint, custom: Option<String>) -> Self {
                match (blueprint, custom) {
                    (Blueprint::Noop, Some(name)) => Self::Custom(name),
                    $((Blueprint::$name, _) => Self::$name,)*
                    $((Blueprint::$wide, _) => Self::$wide,)*
                    $((Blueprint::$custom, _) => Self::$custom,)*
                }
            }

            pub fn into_parts(self) -> (Blueprint, Option<String>) {
                match self {
                    $(Self::$name => (Blueprint::$name, None),)*
                    $(Self::$wide => (Blueprint::$wide, None),)*
                    $(Self::$custom => (Blueprint::$custom, None),)*
                    Self::Custom(name) => (Blueprint::Noop, Some(name)),
                }
            }
        }
    };
}

blueprints! {
    /// Reserved; always masked.
    Noop: [],
    /// A 3x3 convolution, GN and ReLU.
    ConvLight: [Cnn],
    /// Squeeze-and-excite on images and vectors; causal self-attention on a transformer.
    Attention: [Cnn, Transformer, Mlp],
    /// A learned step from x towards its normalised self.
    Norm: [Cnn, Transformer, Mlp],
    /// A depthwise 3x3 convolution, a 1x1 convolution, GN and ReLU.
    Depthwise: [Cnn],
    /// Convolutions of 1x1, 3x3 and 1x1 through a narrower width, then GN.
    Bottleneck: [Cnn],
    /// A 1x1 convolution, GN and ReLU.
    ConvSmall: [Cnn],
    /// Two `ConvLight` units in a row.
    ConvHeavy: [Cnn],
    /// A linear map of rank 8.
    Lora: [Transformer, Mlp],
    /// A linear map of rank 32.
    LoraLarge: [Transformer],
    /// A GELU MLP of twice the width.
    MlpSmall: [Transformer, Mlp],
    /// A GELU MLP of four times the width.
    Mlp: [Transformer, Mlp],
    /// Causal self-attention over a window of a quarter of the context.
    FlexAttention: [Transformer],
    ;
    /// Doubles the channels of the layer before its slot, and adds at least 4.
    Widen,
    /// Adds half as many channels again to the layer before its slot, and at least 2.
    WidenSmall,
    ;
    Custom1 Custom2 Custom3 Custom4 Custom5 Custom6 Custom7 Custom8
    Custom9 Custom10 Custom11 Custom12 Custom13 Custom14 Custom15 Custom16
}

impl Blueprint {
    /// What a host of this kind can grow unless the scene says otherwise, in index order.
    pub(crate) fn defaults(kind: HostKind) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(move |blueprint| blueprint.is_default_for(kind))
    }

    /// Whether a scene may list it. One for vectors works on each pixel or token. Only the host's graph
    /// tells where one that widens fits.
    pub(super) fn fits(self, kind: HostKind) -> bool {
        self.is_default_for(kind) || self.is_default_for(Mlp) || self == Self::LoraLarge || self.widens()
    }

    /// Whether it adds channels to a layer.
    pub(crate) fn widens(self) -> bool {
        matches!(self, Self::Widen | Self::WidenSmall)
    }

    /// Every variant, in the order of their discriminants.
    pub(crate) fn variants() -> impl Iterator<Item = Self> {
        [Self::ALL, Self::WIDENING, Self::CUSTOM].into_iter().flatten().copied()
    }

    pub(super) fn built_in() -> impl Iterator<Item = Self> {
        Self::variants().filter(|blueprint| !Self::CUSTOM.contains(blueprint))
    }
}

/// The blueprints of one scene.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Menu {
    /// What a controller may grow, in index order.
    pub offered: Vec<Blueprint>,
    /// By index: [`Blueprint::ALL`], offered or not, and then the others on offer.
    pub indexed: Vec<Blueprint>,
    /// Likewise.
    pub names: Vec<String>,
}

impl Menu {
    /// Empty for one that has no index in this scene.
    pub fn name(&self, blueprint: Blueprint) -> &str {
        self.indexed.binary_search(&blueprint).map_or("", |index| &self.names[index])
    }

    /// The scene's name for a blueprint that it defines.
    pub fn custom_name(&self, blueprint: Blueprint) -> Option<&str> {
        Blueprint::CUSTOM.contains(&blueprint).then(|| self.name(blueprint))
    }

    pub fn find(&self, name: &str) -> Option<Blueprint> {
        self.names.iter().position(|known| known == name).map(|index| self.indexed[index])
    }
}

impl Scene {
    /// The blueprints that the scene defines, with their names and layers.
    pub(crate) fn custom_blueprints(&self) -> impl Iterator<Item = (Blueprint, &str, &[Entry])> {
        let defined = self.blueprints.iter().flatten().filter_map(|offer| match offer {
            Offer::Custom { name, layers } => Some((&name[..], &layers[..])),
            _ => None,
        });
        Blueprint::CUSTOM.iter().zip(defined).map(|(&blueprint, (name, layers))| (blueprint, name, layers))
    }

    /// What it lists or its host gets by default, and any blueprint that widens in its schedule.
    fn offers(&self) -> Vec<Offer> {
        let defaults = || Blueprint::defaults(self.host_kind()).filter_map(Offer::of).collect();
        let mut offers = self.blueprints.clone().unwrap_or_else(defaults);
        let scheduled = self.plantings().iter().map(|planting| planting.blueprint);
        for offer in scheduled.filter(|blueprint| blueprint.widens()).filter_map(Offer::of) {
            if !offers.contains(&offer) {
                offers.push(offer);
            }
        }
        offers
    }

    /// The seeds of its `Schedule`, if it has one.
    pub(crate) fn plantings(&self) -> &[Planting] {
        if let ControllerKind::Schedule(plantings) = &self.controller { plantings } else { &[] }
    }

    /// With another controller, which gets the same blueprints.
    pub(crate) fn played_by(&self, controller: ControllerKind) -> Self {
        Self { controller, blueprints: Some(self.offers()), ..self.clone() }
    }

    pub(crate) fn menu(&self) -> Menu {
        let mut offered: Vec<Blueprint> = self.offers().iter().filter_map(Offer::built_in).collect();
        offered.sort_unstable();
        let widening = Blueprint::WIDENING.iter().filter(|blueprint| offered.contains(blueprint));
        let mut indexed: Vec<Blueprint> = Blueprint::ALL.iter().chain(widening).copied().collect();
        let mut names: Vec<String> = indexed.iter().map(|blueprint| format!("{blueprint:?}")).collect();
        for (blueprint, name, _) in self.custom_blueprints() {
            offered.push(blueprint);
            indexed.push(blueprint);
            names.push(name.to_owned());
        }
        Menu { offered, indexed, names }
    }
}
