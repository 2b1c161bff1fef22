//! The primitive layers. [`Layer::define`] is all that a graph knows of one.

use std::fmt;
use std::sync::Arc;

use esper_base::Shape;
use esper_kernels::window::{MAX_SIDE, Window};
use serde::Serialize;

/// Added to a variance before its root is taken, unless an imported layer says otherwise.
pub const NORM_EPSILON: f32 = 1e-5;
/// With these, no size overflows. Memory runs out long before.
const MAX_CHANNELS: usize = 1 << 24;
const MAX_VALUES: f64 = (1_u64 << 42) as f64;

/// One operation on one or two values. A vector is an image of one pixel, and a sequence an image of one row.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "layer", rename_all = "snake_case")]
pub enum Layer {
    /// With a weight of [channels, inputs / groups, rows, columns]. With a window of 1x1 it is a linear layer.
    Conv {
        channels: usize,
        window: Window,
        groups: usize,
        bias: bool,
    },
    /// Normalises each channel over the batch and its pixels, then scales and shifts it.
    BatchNorm {
        epsilon: f32,
    },
    /// Likewise over each group of an example's channels.
    GroupNorm {
        groups: usize,
        epsilon: f32,
    },
    /// Likewise over each pixel's channels.
    LayerNorm {
        epsilon: f32,
    },
    /// A GroupNorm or, without `groups`, a LayerNorm, whose channels count in its mean by their `alphas`, and in its
    /// variance by the squares of those.
    FadedNorm {
        groups: Option<usize>,
        epsilon: f32,
        alphas: Vec<f32>,
    },
    Relu,
    /// `slope * x` below 0.
    LeakyRelu {
        slope: f32,
    },
    Clip {
        low: f32,
        high: f32,
    },
    /// The exact one, x times the normal distribution function.
    Gelu,
    Sigmoid,
    Tanh,
    MaxPool {
        window: Window,
    },
    /// With `count_padding`, every sum is divided by the kernel's area.
    AvgPool {
        window: Window,
        count_padding: bool,
    },
    /// Surrounds an image with zeros. Each pair is for rows, then columns.
    Pad {
        before: [usize; 2],
        after: [usize; 2],
    },
    /// The mean over height and width.
    Mean,
    /// To a vector, channel by channel, as in PyTorch.
    Flatten,
    Add,
    Sub,
    /// The channels of the first value, and then those of the second.
    Concat,
    /// The second value may have a single pixel or a single channel.
    Mul,
    /// `scale * x + offset`, with fixed numbers: one pair for all, or one for each channel, or for each pixel's.
    Rescale {
        scale: Vec<f32>,
        offset: Vec<f32>,
    },
    /// Multiplies by the tanh of one learned number, which starts at 0.
    TanhScale,
    /// In training, zeroes this share of the values and scales up the rest.
    Dropout {
        rate: f32,
    },
    /// Each token's row of a table, plus its place's row of another. Only data is embedded.
    Embed {
        vocabulary: usize,
        channels: usize,
    },
    /// Scaled dot-product attention of each token to the last `window`, itself included. The input's
    /// channels are the queries, then the keys, then the values.
    Attend {
        heads: usize,
        window: usize,
    },
    /// Passes its input `h` on, as `h + alpha f(h)` if a seed `f` is in this slot. In a draft, the index is a place's.
    Slot {
        index: usize,
    },
}

/// How a tensor starts.
#[derive(Debug, Clone)]
pub enum Init {
    /// Uniform within 1 / sqrt(fan-in), as PyTorch's layers start.
    FanIn(usize),
    /// Standard normal, as PyTorch's embeddings start.
    Normal,
    Constant(f32),
    Given(Arc<[f32]>),
}

/// What a layer makes of inputs of some shapes.
#[derive(Debug)]
pub(crate) struct Definition {
    pub shape: Shape,
    /// The end of each one's name, its shape in PyTorch's layout, and how it starts.
    pub tensors: Vec<(&'static str, Vec<usize>, Init)>,
    /// The running means and variances that it keeps.
    pub statistics: usize,
    /// In one example's forward pass, as its export has them. Only products of matrices count.
    pub multiply_adds: usize,
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    holds.then_some(()).ok_or_else(otherwise)
}

fn require_size(sizes: &[usize]) -> Result<(), String> {
    require(sizes.iter().map(|&size| size as f64).product::<f64>() <= MAX_VALUES, || {
        format!("a shape of {sizes:?} is too large")
    })
}

impl Layer {
    pub fn linear(channels: usize, bias: bool) -> Self {
        Self::Conv { channels, window: Window::same(1), groups: 1, bias }
    }

    pub fn rescale(scale: f32, offset: f32) -> Self {
        Self::Rescale { scale: vec![scale], offset: vec![offset] }
    }

    pub fn is_norm(&self) -> bool {
        matches!(self, Self::BatchNorm { .. } | Self::GroupNorm { .. } | Self::LayerNorm { .. })
    }

    /// Fails with what was expected and what was found.
    pub(crate) fn define(&self, inputs: &[Shape]) -> Result<Definition, String> {
        let arity = if matches!(self, Self::Add | Self::Sub | Self::Mul | Self::Concat) { 2 } else { 1 };
        require(inputs.len() == arity, || format!("it takes {arity} values, not {}", inputs.len()))?;
        let (x, other) = (inputs[0], inputs[arity - 1]);
        let plain = |shape| Definition { shape, tensors: Vec::new(), statistics: 0, multiply_adds: 0 };
        let width = |channels: usize| {
            require((1..=MAX_CHANNELS).contains(&channels), || {
                format!("it has {channels} channels; it must have from 1 to {MAX_CHANNELS}")
            })
        };
        let divides = |parts: usize, what: &str, channels: usize| {
            require(parts > 0 && channels.is_multiple_of(parts), || {
                format!("{parts} {what} do not divide {channels} channels")
            })
        };
        let finite = |values: &[f32]| {
            values
                .iter()
                .find(|value| !value.is_finite())
                .map_or(Ok(()), |value| Err(format!("it has {value} where it needs a finite number")))
        };
        let norm = |epsilon: f32, statistics: usize| {
            require(epsilon > 0.0 && epsilon.is_finite(), || {
                format!("epsilon is {epsilon}; it must be positive")
            })?;
            let tensors = vec![
                (".weight", vec![x.channels], Init::Constant(1.0)),
                (".bias", vec![x.channels], Init::Constant(0.0)),
            ];
            Ok::<_, String>(Definition { tensors, statistics, ..plain(x) })
        };
        let definition = match *self {
            Self::Conv { channels, window, groups, bias } => {
                width(channels)?;
                divides(groups, "groups", x.channels).and(divides(groups, "groups", channels))?;
                let shape = window.over(x)?.with_channels(channels);
                let weight = vec![channels, x.channels / groups, window.kernel[0], window.kernel[1]];
                require_size(&weight)?;
                let fan_in = x.channels / groups * window.area();
                let mut tensors = vec![(".weight", weight, Init::FanIn(fan_in))];
                tensors.extend(bias.then(|| (".bias", vec![channels], Init::FanIn(fan_in))));
                let taps = window.trimmed(x, shape).area();
                Definition {
                    tensors,
                    multiply_adds: shape.pixels().saturating_mul(channels * (x.channels / groups) * taps),
                    ..plain(shape)
                }
            }
            Self::BatchNorm { epsilon } => norm(epsilon, 2 * x.channels)?,
            Self::GroupNorm { groups, epsilon } => {
                divides(groups, "groups", x.channels).and(norm(epsilon, 0))?
            }
            Self::LayerNorm { epsilon } => norm(epsilon, 0)?,
            Self::FadedNorm { groups, epsilon, ref alphas } => {
                let fits = alphas.len() == x.channels && alphas.iter().all(|&alpha| alpha > 0.0);
                require(fits, || format!("it needs a positive alpha for each of {} channels", x.channels))?;
                divides(groups.unwrap_or(1), "groups", x.channels)
                    .and(finite(alphas))
                    .and(norm(epsilon, 0))?
            }
            Self::Relu | Self::Gelu | Self::Sigmoid | Self::Tanh => plain(x),
            Self::Slot { .. } => plain(x),
            Self::Concat => {
                require(x.sides() == other.sides(), || {
                    format!("its two values must have one height and width, but have {x} and {other}")
                })?;
                width(x.channels + other.channels)
                    .map(|()| plain(x.with_channels(x.channels + other.channels)))?
            }
            Self::LeakyRelu { slope } => finite(&[slope]).map(|()| plain(x))?,
            Self::Clip { low, high } => {
                finite(&[low, high]).and(require(low < high, || format!("{low} must be below {high}")))?;
                plain(x)
            }
            Self::MaxPool { window } | Self::AvgPool { window, .. } => plain(window.over(x)?),
            Self::Pad { before, after } => {
                require(before.iter().chain(&after).all(|&size| size <= MAX_SIDE), || {
                    format!("the padding is {before:?} and {after:?}; it must be from 0 to {MAX_SIDE}")
                })?;
                let [height, width] = [0, 1].map(|axis| before[axis] + x.sides()[axis] + after[axis]);
                plain(Shape { height, width, ..x })
            }
            Self::Mean => plain(Shape::vector(x.channels)),
            Self::Flatten => width(x.len()).map(|()| plain(Shape::vector(x.len())))?,
            Self::Add | Self::Sub => {
                require(x == other, || {
                    format!("its two values must have one shape, but have {x} and {other}")
                })?;
                plain(x)
            }
            Self::Mul => {
                let spreads = (other.pixels() == 1 || other.sides() == x.sides())
                    && [1, x.channels].contains(&other.channels);
                require(spreads, || format!("a factor of {other} cannot be spread over {x}"))?;
                plain(x)
            }
            Self::Rescale { ref scale, ref offset } => {
                let fits = scale.len() == offset.len() && [1, x.channels, x.len()].contains(&scale.len());
                require(fits, || format!("it has {} numbers for {} channels", scale.len(), x.channels))?;
                finite(scale).and(finite(offset)).map(|()| plain(x))?
            }
            Self::TanhScale => Definition { tensors: vec![("", vec![1], Init::Constant(0.0))], ..plain(x) },
            Self::Dropout { rate } => {
                require((0.0..1.0).contains(&rate), || {
                    format!("the rate is {rate}; it must be at least 0, and below 1")
                })?;
                plain(x)
            }
            Self::Embed { vocabulary, channels } => {
                width(channels)?;
                let tables = [(".tokens.weight", vocabulary), (".positions.weight", x.width)];
                let tensors = tables.map(|(name, rows)| (name, vec![rows, channels], Init::Normal)).into();
                Definition { tensors, ..plain(x.with_channels(channels)) }
            }
            Self::Attend { heads, window } => {
                require(x.height == 1 && (1..=x.width.max(2)).contains(&window), || {
                    format!("it needs a row of tokens, not {x}")
                })?;
                divides(3, "parts", x.channels).and(divides(heads, "heads", x.channels / 3))?;
                Definition {
                    multiply_adds: (x.width * x.width).saturating_mul(2 * x.channels / 3),
                    ..plain(x.with_channels(x.channels / 3))
                }
            }
        };
        let Shape { height, width, channels } = definition.shape;
        require_size(&[height, width, channels]).map(|()| definition)
    }
}

/// As `check --layers` and errors name it.
impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let debug = format!("{self:?}");
        let kind = debug.split(' ').next().unwrap_or_default();
        match *self {
            Self::Conv { window, groups: 1, .. } if window == Window::same(1) => f.write_str("Linear"),
            Self::Conv { window, .. } | Self::MaxPool { window } | Self::AvgPool { window, .. } => {
                write!(f, "{kind} {}x{}", window.kernel[0], window.kernel[1])?;
                match window.stride {
                    [1, 1] => {}
                    [rows, columns] if rows == columns => write!(f, ", stride {rows}")?,
                    [rows, columns] => write!(f, ", stride {rows}x{columns}")?,
                }
                if let Self::Conv { groups: groups @ 2.., .. } = self {
                    write!(f, ", {groups} groups")
                } else {
                    Ok(())
                }
            }
            _ => f.write_str(kind),
        }
    }
}
