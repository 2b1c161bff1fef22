//! Networks as data. A [`Plan`] lists layers and parameters once; the CPU kernels, libtorch and the
//! exports each interpret it, so a new blueprint needs nothing from any of them.

use std::ops::Range;

use serde::Serialize;

use crate::data::Shape;

/// Added to a variance before its root is taken.
pub(crate) const NORM_EPSILON: f32 = 1e-5;

/// A value in a segment: 0 is the segment's input, and `n` the output of its `n`th node.
pub(crate) type ValueId = usize;

/// An index into [`Plan::tensors`].
pub(crate) type TensorId = usize;

/// How a tensor starts.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Init {
    /// Uniform within 1 / sqrt(fan-in), as PyTorch's layers start.
    FanIn(usize),
    /// Standard normal, as PyTorch's embeddings start.
    Normal,
    Constant(f32),
}

/// A named part of a flat parameter vector, in PyTorch's layout.
#[derive(Debug, Clone)]
pub(crate) struct TensorSpec {
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    pub init: Init,
}

/// One operation on a value. Convolutions keep height and width, and have no bias. A sequence is an
/// image of one row, with a pixel for each token.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(tag = "layer", rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "LayerNorm is that layer's name")]
pub(crate) enum Layer {
    /// `weight` is [out, in, kernel, kernel].
    Conv {
        weight: TensorId,
        kernel: usize,
    },
    /// A 3x3 convolution of each channel by itself; `weight` is [channels, 1, 3, 3].
    Depthwise {
        weight: TensorId,
    },
    Bias {
        bias: TensorId,
    },
    /// BatchNorm, ReLU and, if `pool`, a max-pool. The running means and then variances start at
    /// `statistics` in the network's statistics. Nothing else may read this layer's input.
    BatchNormRelu {
        scale: TensorId,
        shift: TensorId,
        #[serde(skip)]
        statistics: usize,
        pool: bool,
    },
    /// GroupNorm with one group, then ReLU if `relu`.
    GroupNorm {
        scale: TensorId,
        shift: TensorId,
        relu: bool,
    },
    /// Normalises each pixel over its channels.
    LayerNorm {
        scale: TensorId,
        shift: TensorId,
    },
    /// Each token's row of `table`, plus its place's row of `positions`. Only data is embedded.
    Embed {
        table: TensorId,
        positions: TensorId,
    },
    /// Scaled dot-product attention of each token to the last `window`, itself included. The input's
    /// channels are the queries, then the keys, then the values.
    Attend {
        heads: usize,
        window: usize,
    },
    /// 2x2, in ceil mode.
    MaxPool,
    /// The mean over height and width.
    Mean,
    Relu,
    /// The exact one, x times the normal distribution function.
    Gelu,
    Sigmoid,
    Tanh,
    Offset {
        by: f32,
    },
    /// Multiplies by the tanh of one learned number.
    TanhScale {
        scale: TensorId,
    },
    /// Multiplies by a value of the same shape, or one that has a single pixel or channel.
    Mul {
        other: ValueId,
    },
    Add {
        other: ValueId,
    },
    Sub {
        other: ValueId,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Node {
    pub layer: Layer,
    pub input: ValueId,
    /// Of the output.
    pub shape: Shape,
}

/// Layers with one way in and one way out: the last value. An empty segment passes its input on.
#[derive(Debug, Clone)]
pub(crate) struct Segment {
    pub input: Shape,
    pub nodes: Vec<Node>,
}

impl Segment {
    pub fn shape(&self, value: ValueId) -> Shape {
        value.checked_sub(1).map_or(self.input, |node| self.nodes[node].shape)
    }
}

/// A network. A host has a segment before each slot and one after the last; a seed has one.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub segments: Vec<Segment>,
    pub tensors: Vec<TensorSpec>,
    /// For each BatchNorm, its name and where its running means and then variances lie.
    pub statistics: Vec<(String, Range<usize>)>,
    /// Goes before the name of each tensor that is added.
    scope: String,
}

impl Plan {
    pub fn parameters(&self) -> usize {
        self.tensors.last().map_or(0, |tensor| tensor.range.end)
    }

    pub fn range(&self, tensor: TensorId) -> Range<usize> {
        self.tensors[tensor].range.clone()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.segments.iter().flat_map(|segment| &segment.nodes)
    }

    /// The values that one example's forward pass leaves behind.
    pub fn activations(&self) -> usize {
        let attention = |node: &Node| match node.layer {
            Layer::Attend { heads, window } => heads * window * node.shape.pixels(),
            _ => 0,
        };
        self.nodes().map(|node| node.shape.len() + attention(node)).sum()
    }

    /// The L2 norm of each tensor's part of `gradient`.
    pub fn norms(&self, gradient: &[f32]) -> Vec<f32> {
        self.tensors
            .iter()
            .map(|tensor| crate::tensor::squared_norm(&gradient[tensor.range.clone()]).sqrt())
            .collect()
    }
}

/// Building. Each method adds layers to the last segment and returns their output.
impl Plan {
    pub const INPUT: ValueId = 0;

    pub fn new(input: Shape) -> Self {
        let segments = vec![Segment { input, nodes: Vec::new() }];
        Self { segments, tensors: Vec::new(), statistics: Vec::new(), scope: String::new() }
    }

    pub fn shape(&self, value: ValueId) -> Shape {
        self.segments[self.segments.len() - 1].shape(value)
    }

    pub fn scope(&mut self, name: &str) {
        self.scope = format!("{name}.");
    }

    /// Ends the segment at `x`, its last value, and starts the next.
    pub fn cut(&mut self, x: ValueId) -> ValueId {
        self.segments.push(Segment { input: self.shape(x), nodes: Vec::new() });
        Self::INPUT
    }

    fn tensor(&mut self, name: &str, shape: &[usize], init: Init) -> TensorId {
        let start = self.parameters();
        let range = start..start + shape.iter().product::<usize>();
        self.tensors.push(TensorSpec {
            name: format!("{}{name}", self.scope),
            shape: shape.to_vec(),
            range,
            init,
        });
        self.tensors.len() - 1
    }

    /// Restarts a tensor of the current scope, named as in `"fc2.weight"`, at a constant.
    pub fn start_at(&mut self, name: &str, value: f32) {
        let name = format!("{}{name}", self.scope);
        let tensor = self.tensors.iter_mut().find(|tensor| tensor.name == name);
        tensor.expect("a blueprint names one of its own tensors").init = Init::Constant(value);
    }

    /// Adds a layer. Those with parameters have methods of their own.
    pub fn then(&mut self, x: ValueId, layer: Layer) -> ValueId {
        let input = self.shape(x);
        let shape = match layer {
            Layer::Conv { weight, .. } => input.with_channels(self.tensors[weight].shape[0]),
            Layer::MaxPool | Layer::BatchNormRelu { pool: true, .. } => {
                Shape { height: input.height.div_ceil(2), width: input.width.div_ceil(2), ..input }
            }
            Layer::Embed { table, .. } => input.with_channels(self.tensors[table].shape[1]),
            Layer::Attend { .. } => input.with_channels(input.channels / 3),
            Layer::Mean => Shape { height: 1, width: 1, ..input },
            _ => input,
        };
        let last = self.segments.len() - 1;
        self.segments[last].nodes.push(Node { layer, input: x, shape });
        self.segments[last].nodes.len()
    }

    pub fn conv(&mut self, name: &str, x: ValueId, channels: usize, kernel: usize) -> ValueId {
        let inputs = self.shape(x).channels;
        let shape = [channels, inputs, kernel, kernel];
        let weight = self.tensor(&format!("{name}.weight"), &shape, Init::FanIn(inputs * kernel * kernel));
        self.then(x, Layer::Conv { weight, kernel })
    }

    pub fn depthwise(&mut self, name: &str, x: ValueId) -> ValueId {
        let weight =
            self.tensor(&format!("{name}.weight"), &[self.shape(x).channels, 1, 3, 3], Init::FanIn(9));
        self.then(x, Layer::Depthwise { weight })
    }

    /// A 1x1 convolution with a bias.
    pub fn linear(&mut self, name: &str, x: ValueId, channels: usize) -> ValueId {
        let init = Init::FanIn(self.shape(x).channels);
        let y = self.conv(name, x, channels, 1);
        let bias = self.tensor(&format!("{name}.bias"), &[channels], init);
        self.then(y, Layer::Bias { bias })
    }

    fn affine(&mut self, name: &str, x: ValueId) -> (TensorId, TensorId) {
        let shape = [self.shape(x).channels];
        let scale = self.tensor(&format!("{name}.weight"), &shape, Init::Constant(1.0));
        (scale, self.tensor(&format!("{name}.bias"), &shape, Init::Constant(0.0)))
    }

    pub fn batch_norm_relu(&mut self, name: &str, x: ValueId, pool: bool) -> ValueId {
        let (scale, shift) = self.affine(name, x);
        let statistics = self.statistics.last().map_or(0, |(_, range)| range.end);
        self.statistics
            .push((format!("{}{name}", self.scope), statistics..statistics + 2 * self.shape(x).channels));
        self.then(x, Layer::BatchNormRelu { scale, shift, statistics, pool })
    }

    pub fn group_norm(&mut self, name: &str, x: ValueId, relu: bool) -> ValueId {
        let (scale, shift) = self.affine(name, x);
        self.then(x, Layer::GroupNorm { scale, shift, relu })
    }

    pub fn layer_norm(&mut self, name: &str, x: ValueId) -> ValueId {
        let (scale, shift) = self.affine(name, x);
        self.then(x, Layer::LayerNorm { scale, shift })
    }

    pub fn embed(&mut self, x: ValueId, vocabulary: usize, channels: usize) -> ValueId {
        let table = self.tensor("tokens.weight", &[vocabulary, channels], Init::Normal);
        let positions = self.tensor("positions.weight", &[self.shape(x).width, channels], Init::Normal);
        self.then(x, Layer::Embed { table, positions })
    }

    /// Causal self-attention between the linear layers `qkv` and `out`.
    pub fn attention(&mut self, x: ValueId, heads: usize, window: usize) -> ValueId {
        let channels = self.shape(x).channels;
        let y = self.linear("qkv", x, 3 * channels);
        let y = self.then(y, Layer::Attend { heads, window });
        self.linear("out", y, channels)
    }

    /// A GELU between the linear layers `fc1` and `fc2`, `factor` times as wide as `x`.
    pub fn mlp(&mut self, x: ValueId, factor: usize) -> ValueId {
        let channels = self.shape(x).channels;
        let y = self.linear("fc1", x, factor * channels);
        let y = self.then(y, Layer::Gelu);
        self.linear("fc2", y, channels)
    }

    /// Starts at 0.
    pub fn tanh_scale(&mut self, name: &str, x: ValueId) -> ValueId {
        let scale = self.tensor(name, &[1], Init::Constant(0.0));
        self.then(x, Layer::TanhScale { scale })
    }
}
