//! The names of the blueprints. `host::blueprints` says what each computes.

use serde::{Deserialize, Serialize};

use super::HostKind::{self, Cnn, Transformer};

/// Declares the enum, its fixed order and the hosts that each variant fits, from one table.
macro_rules! blueprints {
    ($($(#[$doc:meta])* $name:ident: $kinds:expr,)*) => {
        /// The design of a seed: a residual `f(x)` of x's shape. GN is GroupNorm with one group.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Blueprint {
            $($(#[$doc])* $name,)*
        }

        impl Blueprint {
            /// Every blueprint, at its index in observations and in the policy's head.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn fits(self, kind: HostKind) -> bool {
                let kinds: &[HostKind] = match self {
                    $(Self::$name => &$kinds,)*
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
    /// Squeeze-and-excite on a CNN; causal self-attention on a transformer.
    Attention: [Cnn, Transformer],
    /// A learned step from x towards its normalised self.
    Norm: [Cnn, Transformer],
    /// A depthwise 3x3 convolution, a 1x1 convolution, GN and ReLU.
    Depthwise: [Cnn],
    /// Convolutions of 1x1, 3x3 and 1x1 through a narrower width, then GN.
    Bottleneck: [Cnn],
    /// A 1x1 convolution, GN and ReLU.
    ConvSmall: [Cnn],
    /// Two `ConvLight` units in a row.
    ConvHeavy: [Cnn],
    /// A linear map of rank 8.
    Lora: [Transformer],
    /// A linear map of rank 32.
    LoraLarge: [Transformer],
    /// A GELU MLP of twice the width.
    MlpSmall: [Transformer],
    /// A GELU MLP of four times the width.
    Mlp: [Transformer],
    /// Causal self-attention over a window of a quarter of the context.
    FlexAttention: [Transformer],
}

impl Blueprint {
    /// The blueprints that a host of this kind can grow, in index order.
    pub(crate) fn offered(kind: HostKind) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(move |blueprint| blueprint.fits(kind))
    }
}
