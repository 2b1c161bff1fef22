//! The grammar in which a scene writes a host or a blueprint. `written` turns it into a graph.

use std::fmt;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A host's layers, in order. `Scene::set` and scene files write them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layers(#[doc(hidden)] pub Vec<Entry>);

/// One item of a list of layers. `docs/networks.md` says what each computes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Entry {
    Conv {
        #[serde(default)]
        channels: Width,
        #[serde(default = "size::<3>")]
        kernel: usize,
        #[serde(default = "size::<1>")]
        stride: usize,
        /// `None` is half the kernel.
        #[serde(default)]
        padding: Option<usize>,
        #[serde(default = "size::<1>")]
        groups: usize,
        #[serde(default = "yes")]
        bias: bool,
    },
    Depthwise {
        #[serde(default = "size::<3>")]
        kernel: usize,
        #[serde(default = "size::<1>")]
        stride: usize,
        #[serde(default = "yes")]
        bias: bool,
    },
    Linear(Width),
    BatchNorm,
    GroupNorm(usize),
    LayerNorm,
    Relu,
    LeakyRelu(f64),
    Relu6,
    Gelu,
    Silu,
    HardSwish,
    Sigmoid,
    Tanh,
    MaxPool {
        #[serde(default = "size::<2>")]
        kernel: usize,
        /// `None` is the kernel.
        #[serde(default)]
        stride: Option<usize>,
        #[serde(default)]
        padding: usize,
        #[serde(default)]
        ceil: bool,
    },
    AvgPool {
        #[serde(default = "size::<2>")]
        kernel: usize,
        #[serde(default)]
        stride: Option<usize>,
        #[serde(default)]
        padding: usize,
    },
    Mean,
    Flatten,
    Scale(f64),
    Offset(f64),
    Dropout(f64),
    Embedding {
        channels: usize,
        context: usize,
    },
    /// Of this many heads.
    Attention(usize),
    Residual {
        layers: Vec<Entry>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        shortcut: Vec<Entry>,
    },
    Gated(Vec<Entry>),
    /// The results of these lists, end to end.
    Concat(Vec<Vec<Entry>>),
    /// A named place for slots.
    Slot(String),
    /// A place without a name. One that is before a pool shares the number of the next.
    #[serde(skip)]
    UnnamedSlot {
        before_pool: bool,
    },
    /// A preset's own name for a layer's tensors.
    #[serde(skip)]
    Named(String, Box<Entry>),
}

fn size<const SIZE: usize>() -> usize {
    SIZE
}

fn yes() -> bool {
    true
}

impl Entry {
    /// Each of `entries` and all that they enclose, as the forward pass meets them.
    pub fn all_in<'a>(entries: &'a [Self]) -> Vec<&'a Self> {
        let enclosed = |entry: &'a Self| match entry {
            Self::Residual { layers, shortcut } => [Self::all_in(layers), Self::all_in(shortcut)].concat(),
            Self::Gated(layers) => Self::all_in(layers),
            Self::Concat(lists) => lists.iter().flat_map(|layers| Self::all_in(layers)).collect(),
            Self::Named(_, inner) => Self::all_in(std::slice::from_ref(inner)),
            _ => Vec::new(),
        };
        entries.iter().flat_map(|entry| [entry].into_iter().chain(enclosed(entry))).collect()
    }

    /// Whether it starts a block by mixing channels.
    fn mixes(&self) -> bool {
        matches!(
            self,
            Self::Conv { .. }
                | Self::Depthwise { .. }
                | Self::Linear(_)
                | Self::Residual { .. }
                | Self::Concat(_)
                | Self::Attention(_)
        )
    }
}

impl Layers {
    /// The list with its own places or, if it marks none, with one after each block.
    #[doc(hidden)]
    pub fn with_places(&self) -> Vec<Entry> {
        if Entry::all_in(&self.0).iter().any(|entry| matches!(entry, Entry::Slot(_))) {
            return self.0.clone();
        }
        let (mut placed, mut in_block) = (Vec::new(), false);
        for entry in &self.0 {
            if entry.mixes() || matches!(entry, Entry::Mean | Entry::Flatten) {
                placed.extend(in_block.then_some(Entry::UnnamedSlot { before_pool: false }));
                in_block = entry.mixes();
            }
            placed.push(entry.clone());
        }
        placed
    }
}

/// `width` times about `factor`, changed in whole `steps`.
pub fn scaled_width(width: usize, factor: f64, step: usize) -> usize {
    let steps = (width as f64 * (factor - 1.0) / step as f64).round().max(-(((width - 1) / step) as f64));
    (width as f64 + steps * step as f64) as usize
}

impl Layers {
    /// Scales each width that is given as a number, but the last layer's and a gate's single channel.
    /// Groups and heads still divide them.
    #[doc(hidden)]
    pub fn scale(&mut self, factor: f64) {
        let parts = Entry::all_in(&self.0).into_iter().filter_map(|entry| match *entry {
            Entry::Conv { groups: parts, .. } | Entry::GroupNorm(parts) | Entry::Attention(parts) => {
                Some(parts)
            }
            _ => None,
        });
        let step = parts.fold(1, |step, parts| {
            (1..parts).find(|times| step * times % parts == 0).unwrap_or(parts) * step
        });
        let hidden = self.0.iter().rposition(Entry::mixes).unwrap_or(0);
        scale_all(&mut self.0[..hidden], false, &|width| scaled_width(width, factor, step));
    }
}

fn scale_all(entries: &mut [Entry], is_gate: bool, scaled: &impl Fn(usize) -> usize) {
    for entry in entries {
        match entry {
            Entry::Conv { channels: Width::Exactly(width), .. }
            | Entry::Linear(Width::Exactly(width))
            | Entry::Embedding { channels: width, .. } => {
                *width = if is_gate && *width == 1 { 1 } else { scaled(*width) };
            }
            Entry::Residual { layers, shortcut } => {
                scale_all(layers, is_gate, scaled);
                scale_all(shortcut, is_gate, scaled);
            }
            Entry::Gated(layers) => scale_all(layers, true, scaled),
            Entry::Concat(lists) => lists.iter_mut().for_each(|layers| scale_all(layers, is_gate, scaled)),
            _ => {}
        }
    }
}

/// A number of channels: `64`, `"0.5x"` or `"classes"`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Width {
    Exactly(usize),
    /// Times the slot's width in a blueprint, and the layer's input's in a host.
    Times(f64),
    Classes,
}

impl Default for Width {
    fn default() -> Self {
        Self::Times(1.0)
    }
}

impl Serialize for Width {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Exactly(channels) => channels.serialize(serializer),
            Self::Times(factor) => format!("{factor}x").serialize(serializer),
            Self::Classes => "classes".serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Width {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WidthVisitor)
    }
}

struct WidthVisitor;

impl Visitor<'_> for WidthVisitor {
    type Value = Width;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a width such as 64, "0.5x" or "classes""#)
    }

    fn visit_u64<E: Error>(self, channels: u64) -> Result<Width, E> {
        Ok(Width::Exactly(channels as usize))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Width, E> {
        match text.strip_suffix('x').and_then(|factor| factor.parse::<f64>().ok()) {
            Some(factor) if factor > 0.0 && factor.is_finite() => Ok(Width::Times(factor)),
            _ if text == "classes" => Ok(Width::Classes),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}
