//! The kinds of host and their sizes.

use esper_network::Backbone;
use std::path::Path;
use std::path::PathBuf;

use esper_network::{Entry, HostKind, Layers, scaled_width};
use serde::{Deserialize, Serialize};

use super::{ControllerKind, Scene, Source, presets};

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
        #[serde(default = "size::<3>")]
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
    /// He et al.'s network for CIFAR-10. Each stage after the first halves the resolution.
    #[non_exhaustive]
    ResNet {
        /// The channels of each stage. A slot's `block` counts stages.
        #[serde(default = "resnet_widths")]
        widths: Vec<usize>,
        /// Residual blocks in a stage.
        #[serde(default = "size::<3>")]
        blocks: usize,
    },
    /// Linear layers and ReLUs, over a table's rows or flattened images.
    #[non_exhaustive]
    Mlp {
        /// The width of each hidden layer.
        #[serde(default = "mlp_widths")]
        widths: Vec<usize>,
    },
    /// A list of layers that the scene writes out.
    Layers(Layers),
    /// A classifier in an ONNX file, with its weights.
    #[non_exhaustive]
    Onnx {
        /// The file. In a scene file it is relative to that file.
        path: PathBuf,
        /// What the model expects to have been subtracted from each channel of its input; `None` is 0.
        #[serde(default)]
        mean: Option<Vec<f64>>,
        /// What it expects each channel to have been divided by after that; `None` is 1.
        #[serde(default)]
        deviation: Option<Vec<f64>>,
        /// Whether convolutions get back the BatchNorms that an export folded into them; `None` goes by the file.
        #[serde(default)]
        restore_norms: Option<bool>,
    },
    /// A published network that was trained on ImageNet, with a last layer for the data's classes.
    #[non_exhaustive]
    Pretrained {
        /// Its name on the Hugging Face hub, or a folder that holds its `model.safetensors`.
        name: PathBuf,
        /// How many of its blocks to keep; `None` is the whole network.
        #[serde(default)]
        blocks: Option<usize>,
    },
}

fn resnet_widths() -> Vec<usize> {
    vec![16, 32, 64]
}

fn mlp_widths() -> Vec<usize> {
    vec![64, 64]
}

fn default_widths() -> Vec<usize> {
    vec![4, 8, 16]
}

impl Default for Host {
    fn default() -> Self {
        Self::cnn(default_widths(), 3)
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

    /// Its layers, with the places for slots; `None` if they are in a file.
    pub(crate) fn layers(&self) -> Option<Vec<Entry>> {
        Some(match self {
            Self::Cnn { widths, kernel } => presets::cnn(widths, *kernel),
            &Self::Transformer { dim, layers, heads, context } => {
                presets::transformer(dim, layers, heads, context)
            }
            Self::ResNet { widths, blocks } => presets::resnet(widths, *blocks),
            Self::Mlp { widths } => presets::mlp(widths),
            Self::Layers(layers) => layers.with_places(),
            Self::Onnx { .. } | Self::Pretrained { .. } => return None,
        })
    }

    /// The bytes of text in an example, if the scene says that this host reads text.
    pub(crate) fn context(&self) -> Option<usize> {
        match self.layers()?.first()? {
            Entry::Embedding { context, .. } => Some(*context),
            _ => None,
        }
    }

    /// Each block's name, if it has one; `None` if only the host's file can tell.
    pub(crate) fn blocks(&self) -> Option<Vec<Option<String>>> {
        let name = |entry: &Entry| match entry {
            Entry::Slot(name) => Some(Some(name.clone())),
            Entry::UnnamedSlot { before_pool: false } => Some(None),
            _ => None,
        };
        Some(Entry::all_in(&self.layers()?).into_iter().filter_map(name).collect())
    }

    /// With every hidden width times about `factor`; `None` if it is in a file.
    pub(crate) fn scaled(&self, factor: f64) -> Option<Self> {
        let mut host = self.clone();
        match &mut host {
            Self::Cnn { widths, .. } | Self::ResNet { widths, .. } | Self::Mlp { widths } => {
                widths.iter_mut().for_each(|width| *width = scaled_width(*width, factor, 1));
            }
            Self::Transformer { dim, heads, .. } => *dim = scaled_width(*dim, factor, *heads),
            Self::Layers(layers) => layers.scale(factor),
            Self::Onnx { .. } | Self::Pretrained { .. } => return None,
        }
        Some(host)
    }

    /// Whether it comes with weights.
    pub(crate) fn has_weights(&self) -> bool {
        matches!(self, Self::Onnx { .. } | Self::Pretrained { .. })
    }

    /// The field `restore_norms`, if it is imported.
    pub(crate) fn restore_norms(&self) -> Option<bool> {
        if let Self::Onnx { restore_norms, .. } = *self { restore_norms } else { None }
    }

    /// Gives that field a value, if it has none.
    pub(super) fn restore_norms_or(&mut self, value: Option<bool>) {
        if let Self::Onnx { restore_norms, .. } = self {
            *restore_norms = restore_norms.or(value);
        }
    }

    /// The file or the folder that it comes from.
    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::Onnx { path, .. } => Some(path),
            Self::Pretrained { name, .. } if name.to_str().and_then(Backbone::named).is_none() => Some(name),
            _ => None,
        }
    }

    pub(super) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        self.path()?;
        if let Self::Onnx { path, .. } | Self::Pretrained { name: path, .. } = self {
            Some(path)
        } else {
            None
        }
    }
}

impl Scene {
    /// With `host` in place of its own, and no slots.
    pub(crate) fn without_growth(self, host: Host) -> Self {
        Self { host, slots: Vec::new(), controller: ControllerKind::Static, ..self }
    }

    pub(crate) fn host_kind(&self) -> HostKind {
        let convolves = |layers: Vec<Entry>| {
            Entry::all_in(&layers)
                .iter()
                .any(|entry| matches!(entry, Entry::Conv { .. } | Entry::Depthwise { .. }))
        };
        match self.data.source {
            Source::Text { .. } => HostKind::Transformer,
            Source::Table { .. } => HostKind::Mlp,
            _ if self.host.layers().is_none_or(convolves) => HostKind::Cnn,
            _ => HostKind::Mlp,
        }
    }
}

fn size<const SIZE: usize>() -> usize {
    SIZE
}
