//! The families of network that `fit` draws from.

use esper_data::Outline;
use esper_network::backend::cost;
use esper_network::{Entry, Graph, Size, Width, written_host};
use serde::{Deserialize, Serialize};

use crate::scene::{Caps, Host, Layers};

/// The widest layer, and the halvings that find the widths which fit.
const MAX_WIDTH: f64 = 1024.0;
const HALVINGS: usize = 14;

/// How a convolutional network's layer mixes pixels and channels.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Mixing {
    Full,
    /// As `Full`, at every other pixel.
    Strided,
    /// A depthwise convolution and a 1x1, which take far fewer parameters.
    Separable,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Family {
    Convolutional {
        /// Each layer, and whether a pool halves the image after it.
        layers: Vec<(Mixing, bool)>,
        /// Whether the last layer reads every pixel that is left, and not their mean.
        flattens: bool,
        /// Hard-swish in place of ReLU, in each layer that does not pool.
        #[serde(default)]
        is_smooth: bool,
        #[serde(default = "three")]
        kernel: usize,
    },
    Dense {
        normalises: bool,
        /// GELU in place of ReLU.
        is_smooth: bool,
        input_dropout: f64,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct HostDesign {
    pub family: Family,
    /// Of each hidden layer.
    pub widths: Vec<usize>,
    /// After each dense layer, or before a convolutional network's last layer.
    pub dropout: f64,
}

fn three() -> usize {
    3
}

fn conv(channels: usize, kernel: usize, stride: usize) -> Entry {
    Entry::Conv { channels: Width::Exactly(channels), kernel, stride, padding: None, groups: 1, bias: false }
}

fn dropout(rate: f64) -> Option<Entry> {
    (rate > 0.0).then_some(Entry::Dropout(rate))
}

impl HostDesign {
    /// With its widths in these `proportions`, and as large as the caps and the cost allow. `None` if a single
    /// channel passes a cap.
    pub fn sized(
        mut self,
        proportions: &[f64],
        data: &Outline,
        (caps, most_cost): (Caps, f64),
    ) -> Option<Self> {
        let widest = proportions.iter().copied().fold(0.0, f64::max);
        // A layer on many pixels stops at the cap on activations, and the others grow on.
        self.widths = vec![1; proportions.len()];
        let thinnest = self.graph(data)?;
        let pixels = thinnest.batch_norms().map(|norm| norm.shape.pixels()).chain(std::iter::repeat(1));
        let limits = pixels.map(|pixels| caps.activations.map_or(usize::MAX, |cap| cap / (2 * pixels)));
        let layers = Vec::from_iter(proportions.iter().zip(limits));
        let mut set_widths = |logarithm: f64| {
            let width = |&(share, limit): &(&f64, usize)| {
                ((logarithm.exp() * share / widest).round() as usize).min(limit).max(1)
            };
            self.widths = layers.iter().map(width).collect();
            self.graph(data).filter(|graph| caps.allow(Size::of(graph)))
        };
        let mut bounds = [0.0, MAX_WIDTH.ln()];
        for _ in 0..HALVINGS {
            let middle = bounds[0].midpoint(bounds[1]);
            let fits = set_widths(middle).is_some_and(|graph| cost(&graph) <= most_cost);
            bounds[usize::from(!fits)] = middle;
        }
        set_widths(bounds[0]).map(|_| self)
    }

    pub fn graph(&self, data: &Outline) -> Option<Graph> {
        written_host(&self.entries(), data).ok()?.finish().ok()
    }

    pub fn host(&self) -> Host {
        Host::Layers(Layers(self.entries()))
    }

    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        match self.family {
            Family::Convolutional { ref layers, flattens, is_smooth, kernel } => {
                for (&(mixing, pools), &width) in layers.iter().zip(&self.widths) {
                    entries.extend(match mixing {
                        Mixing::Full => vec![conv(width, kernel, 1)],
                        Mixing::Strided => vec![conv(width, kernel, 2)],
                        Mixing::Separable => {
                            vec![Entry::Depthwise { kernel, stride: 1, bias: false }, conv(width, 1, 1)]
                        }
                    });
                    entries.extend([
                        Entry::BatchNorm,
                        if is_smooth && !pools { Entry::HardSwish } else { Entry::Relu },
                    ]);
                    entries.extend(pools.then_some(Entry::MaxPool {
                        kernel: 2,
                        stride: None,
                        padding: 0,
                        ceil: true,
                    }));
                }
                entries.push(if flattens { Entry::Flatten } else { Entry::Mean });
                entries.extend(dropout(self.dropout));
            }
            Family::Dense { normalises, is_smooth, input_dropout } => {
                entries.extend([Entry::Flatten].into_iter().chain(dropout(input_dropout)));
                for &width in &self.widths {
                    entries.push(Entry::Linear(Width::Exactly(width)));
                    entries.extend(normalises.then_some(Entry::BatchNorm));
                    entries.push(if is_smooth { Entry::Gelu } else { Entry::Relu });
                    entries.extend(dropout(self.dropout));
                }
            }
        }
        entries.push(Entry::Linear(Width::Classes));
        entries
    }

    /// A line for people, such as `conv 16, pool, separable 32, mean`.
    pub fn describe(&self) -> String {
        let share = |what: &str, rate: f64| (rate > 0.0).then(|| format!("{what} {rate}"));
        let mut words = Vec::new();
        match self.family {
            Family::Convolutional { ref layers, flattens, is_smooth, kernel } => {
                for (&(mixing, pools), width) in layers.iter().zip(&self.widths) {
                    words.push(format!("{} {width}", ["conv", "strided", "separable"][mixing as usize]));
                    words.extend(pools.then(|| "pool".to_owned()));
                }
                words.extend((kernel != 3).then(|| format!("kernels of {kernel}")));
                words.extend(is_smooth.then(|| "hard-swish".to_owned()));
                words.push(if flattens { "flatten" } else { "mean" }.to_owned());
            }
            Family::Dense { input_dropout, .. } if self.widths.is_empty() => {
                words.extend(share("input dropout", input_dropout).into_iter().chain(["linear".to_owned()]));
            }
            Family::Dense { normalises, is_smooth, input_dropout } => {
                words.extend(share("input dropout", input_dropout));
                words.extend(self.widths.iter().map(|width| format!("dense {width}")));
                words.extend(normalises.then(|| "BatchNorm".to_owned()));
                words.extend(is_smooth.then(|| "GELU".to_owned()));
            }
        }
        words.extend(share("dropout", self.dropout));
        words.join(", ")
    }
}
