//! The names of the blueprints and the blends. `built_in` says what each computes.

use std::fmt;

use internment::Intern;
use serde::{Deserialize, Serialize, Serializer};

use self::HostKind::{Cnn, Mlp, Transformer};

/// The heads of a transformer's attention seeds, whatever the host's own.
pub const SEED_HEADS: usize = 4;

/// The family of a host, which decides the blueprints on offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostKind {
    Cnn,
    Transformer,
    /// Its features are vectors.
    Mlp,
}

/// Declares the enum, its fixed order, and the hosts that get each variant by default.
macro_rules! blueprints {
    ($($(#[$doc:meta])* $name:ident: $kinds:expr,)*) => {
        /// The design of a seed: a residual `f(x)` of x's shape, or a change of its host's shape. GN is GroupNorm with one group.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Blueprint {
            $($(#[$doc])* $name,)*
            /// One that the scene defines, by its name. [`Blueprint::custom`] makes one.
            Custom(Intern<String>),
        }

        impl Blueprint {
            #[doc(hidden)]
            pub const BUILT_IN: &[Self] = &[$(Self::$name),*];

            /// What scenes, events and reports call it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::Custom(name) => name.as_ref(),
                }
            }

            fn is_default_for(self, kind: HostKind) -> bool {
                let kinds: &[HostKind] = match self {
                    $(Self::$name => &$kinds,)*
                    Self::Custom(_) => &[],
                };
                kinds.contains(&kind)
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
    /// Doubles the channels that pass through its slot, and adds at least 4.
    Widen: [],
    /// Adds half as many channels again, and at least 2.
    WidenSmall: [],
    /// Takes away the least used half of the channels that pass through its slot.
    Narrow: [],
    /// Takes away the least used quarter.
    NarrowSmall: [],
    /// Inserts a residual block like its neighbours.
    Deepen: [],
}

impl Blueprint {
    /// The blueprints with a fixed index in observations and in the policy's head, in that order. Any others that a
    /// scene offers follow them: those that are built in, and then its own.
    pub const ALL: &[Self] = Self::BUILT_IN.split_at(13).0;

    /// The one that a scene's `blueprints` define under this `name`.
    pub fn custom(name: &str) -> Self {
        Self::Custom(Intern::from_ref(name))
    }

    /// The branches that suit a host of this kind, in index order.
    #[doc(hidden)]
    pub fn branches(kind: HostKind) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(move |blueprint| blueprint.is_default_for(kind))
    }

    /// Whether a scene may list it. One for vectors works on each pixel or token. Only the host's graph
    /// tells where one that reshapes fits.
    #[doc(hidden)]
    pub fn fits(self, kind: HostKind) -> bool {
        self.is_default_for(kind) || self.is_default_for(Mlp) || self == Self::LoraLarge || self.reshapes()
    }

    /// Whether it adds channels.
    #[inline]
    pub fn widens(self) -> bool {
        matches!(self, Self::Widen | Self::WidenSmall)
    }

    /// Whether it takes channels away.
    #[inline]
    pub fn narrows(self) -> bool {
        matches!(self, Self::Narrow | Self::NarrowSmall)
    }

    /// Whether it changes the host's own graph. Any other adds a branch.
    #[inline]
    pub fn reshapes(self) -> bool {
        self.widens() || self.narrows() || self == Self::Deepen
    }

    /// For `serialize_with`, where its name alone is wanted.
    #[doc(hidden)]
    pub fn by_name<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl fmt::Debug for Blueprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How a seed `f` joins the host's features `h`, at weight `a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Blend {
    /// `h + a f(h)`.
    Add,
    /// `h (1 + a tanh f(h))`.
    Multiply,
    /// `h + a g(h) f(h)`, for a learned gate `g` between 0 and 1.
    Gate,
}

impl Blend {
    /// Every value, in its fixed order.
    pub const ALL: &[Self] = &[Self::Add, Self::Multiply, Self::Gate];
}
