//! The kinds of host and their sizes. `host::catalog` says what each computes.

use serde::{Deserialize, Serialize};

/// The heads of a transformer's attention seeds, whatever the host's own.
pub(crate) const SEED_HEADS: usize = 4;

/// The network that seeds grow in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub enum Host {
    /// Blocks of convolution, BatchNorm, ReLU and 2x2 max-pool; a global average; a linear layer.
    #[non_exhaustive]
    Cnn {
        /// The channels of each block.
        #[serde(default = "default_widths")]
        widths: Vec<usize>,
        /// The side of each convolution; odd.
        #[serde(default = "size::<1>")]
        kernel: usize,
    },
    /// A pre-norm causal decoder over bytes, with learned positions.
    #[non_exhaustive]
    Transformer {
        /// The width of each token's features.
        #[serde(default = "size::<32>")]
        dim: usize,
        /// Blocks of attention and MLP.
        #[serde(default = "size::<3>")]
        layers: usize,
        /// Attention heads in each block.
        #[serde(default = "size::<2>")]
        heads: usize,
        /// Bytes in an example.
        #[serde(default = "size::<32>")]
        context: usize,
    },
}

fn default_widths() -> Vec<usize> {
    vec![4, 8, 16]
}

fn size<const SIZE: usize>() -> usize {
    SIZE
}

/// The family of a host, which decides the blueprints on offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostKind {
    Cnn,
    Transformer,
}

impl Default for Host {
    fn default() -> Self {
        Self::cnn(default_widths(), 1)
    }
}

impl Host {
    /// A CNN with a block for each of `widths`.
    pub fn cnn(widths: impl Into<Vec<usize>>, kernel: usize) -> Self {
        Self::Cnn { widths: widths.into(), kernel }
    }

    /// A transformer that reads `context` bytes at a time.
    pub fn transformer(dim: usize, layers: usize, heads: usize, context: usize) -> Self {
        Self::Transformer { dim, layers, heads, context }
    }

    pub(crate) fn kind(&self) -> HostKind {
        match self {
            Self::Cnn { .. } => HostKind::Cnn,
            Self::Transformer { .. } => HostKind::Transformer,
        }
    }

    /// The bytes of text in an example, if this host reads text.
    pub(crate) fn context(&self) -> Option<usize> {
        match self {
            Self::Cnn { .. } => None,
            Self::Transformer { context, .. } => Some(*context),
        }
    }

    pub(super) fn blocks(&self) -> usize {
        match self {
            Self::Cnn { widths, .. } => widths.len(),
            Self::Transformer { layers, .. } => *layers,
        }
    }
}
