//! Which ops each layer becomes.

use esper_base::Shape;
use esper_kernels::faded_norm::Fade;
use esper_kernels::{Window, dropout};
use esper_network::{Layer, Node, Step};

use super::module::Module;
use super::pointwise::{Activation, Factor};
use super::tape::{Tape, Value};
use crate::op::{Op, Place};

/// In the order of `kernels/pools.cu`.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Pool {
    Maximum,
    MeanOfPixels,
    MeanWithPadding,
}

impl Tape {
    pub(crate) fn step(&mut self, module: &Module, step: &Step, [x, other]: [Value; 2]) -> Value {
        let node = &module.graph.nodes[step.node];
        match node.layer {
            Layer::Conv { window, groups, bias, .. } => {
                self.convolution(module, node, x, (window, groups, bias))
            }
            Layer::BatchNorm { epsilon } => self.batch_norm(module, step, x, epsilon),
            Layer::GroupNorm { groups, epsilon } => self.group_norm(module, step, x, groups, epsilon),
            Layer::LayerNorm { epsilon } => self.layer_norm(module, node, x, epsilon),
            Layer::FadedNorm { groups, epsilon, ref alphas } => {
                self.faded_norm(module, node, x, Fade { groups, alphas }, epsilon)
            }
            Layer::Concat => {
                // An example's channels lie one after another, so each value is a row that zeros fill up to the whole.
                let row = |width| Shape { height: 1, width, channels: 1 };
                let [first, second] =
                    [(x, 0, other.shape.len()), (other, x.shape.len(), 0)].map(|(own, before, after)| {
                        let window = Window { before: [0, before], after: [0, after], ..Window::same(1) };
                        self.pool(
                            own.reshaped(row(own.shape.len())),
                            row(node.shape.len()),
                            window,
                            Pool::MeanWithPadding,
                        )
                    });
                self.scale(first, Factor::Fixed(1.0), Some(second)).reshaped(node.shape)
            }
            Layer::Relu => self.activate(x, Activation::Relu, [0.0; 2]),
            Layer::LeakyRelu { slope } => self.activate(x, Activation::LeakyRelu, [slope, 0.0]),
            Layer::Clip { low, high } => self.activate(x, Activation::Clip, [low, high]),
            Layer::Gelu => self.activate(x, Activation::Gelu, [0.0; 2]),
            Layer::Sigmoid => self.activate(x, Activation::Sigmoid, [0.0; 2]),
            Layer::Tanh => self.activate(x, Activation::Tanh, [0.0; 2]),
            Layer::MaxPool { window } => self.pool(x, node.shape, window, Pool::Maximum),
            Layer::AvgPool { window, count_padding: false } => {
                self.pool(x, node.shape, window, Pool::MeanOfPixels)
            }
            Layer::AvgPool { window, count_padding: true } => {
                self.pool(x, node.shape, window, Pool::MeanWithPadding)
            }
            Layer::Pad { before, after } => {
                self.pool(x, node.shape, Window { before, after, ..Window::same(1) }, Pool::MeanWithPadding)
            }
            Layer::Mean => self.mean(x),
            Layer::Flatten => x.reshaped(node.shape),
            Layer::Add => self.scale(other, Factor::Fixed(1.0), Some(x)),
            Layer::Sub => self.scale(other, Factor::Fixed(-1.0), Some(x)),
            Layer::Mul => self.multiply(x, other),
            Layer::Rescale { ref scale, ref offset } => {
                // With numbers for each pixel, every value is a channel of its own.
                let Shape { channels, .. } = x.shape;
                let pixels = if scale.len() > channels { x.shape.pixels() } else { 1 };
                let read = if pixels > 1 { x.reshaped(Shape::vector(x.shape.len())) } else { x };
                let places = (0..channels).flat_map(|channel| (channel..pixels * channels).step_by(channels));
                let constants =
                    [scale, offset].map(|numbers| places.clone().map(|at| numbers[at % numbers.len()]));
                let starts = [0, read.shape.channels].map(Place::Constants);
                self.rescale(read, starts, constants.into_iter().flatten().collect(), None).reshaped(x.shape)
            }
            Layer::TanhScale => {
                self.scale(x, Factor::TanhOf(module.values(node, 0), module.gradient(node, 0)), None)
            }
            Layer::Dropout { rate } if module.training.is_some() => {
                self.dropout(x, rate, module.header(), step.node)
            }
            Layer::Embed { vocabulary, .. } => self.embed(module, node, x, vocabulary),
            Layer::Attend { heads, window } => self.attend(x, node.shape, heads, window),
            Layer::Dropout { .. } | Layer::Slot { .. } => x,
        }
    }

    /// The mean over each pixel's channels.
    pub(super) fn mean_of_channels(&mut self, x: Value) -> Value {
        let planes = Shape { height: x.shape.channels, width: x.shape.pixels(), channels: 1 };
        let window = Window { kernel: [planes.height, 1], ..Window::same(1) };
        let mean =
            self.pool(x.reshaped(planes), Shape { height: 1, ..planes }, window, Pool::MeanWithPadding);
        mean.reshaped(x.shape.with_channels(1))
    }

    fn pool(&mut self, x: Value, output: Shape, window: Window, pool: Pool) -> Value {
        let op = Op { output, window, mode: pool as usize, ..self.op(x.shape) };
        let choices =
            if x.learns() && pool == Pool::Maximum { self.buffer(output.len()) } else { Place::Absent };
        let y = self.compute(output, |y| op.call("pool", &[x.place, y, choices]).by_pieces(output, 4));
        self.record(y, x.learns(), move |tape, dy| {
            tape.accumulate(x, |_, dx, prior| {
                op.call("pool_backward", &[dy, dx, choices, prior]).by_pieces(x.shape, 8)
            });
        })
    }

    fn dropout(&mut self, x: Value, rate: f32, header: Place, node: usize) -> Value {
        let pieces = self.in_pieces(x.shape).with_number((1.0 - rate).recip());
        let op = Op { mode: node, count: dropout::threshold(rate) as usize, ..pieces };
        let y = self.compute(x.shape, |y| op.call("dropout", &[x.place, y, header]));
        self.record(y, x.learns(), move |tape, dy| {
            let dx = tape.compute(x.shape, |dx| op.call("dropout", &[dy, dx, header]));
            tape.pass(x, dx.place);
        })
    }

    fn embed(&mut self, module: &Module, node: &Node, tokens: Value, vocabulary: usize) -> Value {
        let (output, gradient) = (node.shape, module.gradient(node, 0));
        let op = Op { warps: self.blocks * output.width, output, count: vocabulary, ..self.op(tokens.shape) };
        let y = self.compute(output, |y| op.call("embed", &[tokens.place, y, module.values(node, 0)]));
        let Some(gradient) = gradient else { return y };
        self.record(y, true, move |tape, dy| {
            let warps = (vocabulary + output.width) * output.channels.div_ceil(8);
            tape.run(Op { warps, ..op.call("embed_backward", &[tokens.place, dy, gradient]) });
        })
    }

    fn attend(&mut self, x: Value, output: Shape, heads: usize, window: usize) -> Value {
        let queries = heads * output.width;
        let op =
            Op { warps: self.blocks * queries, output, groups: heads, count: window, ..self.op(x.shape) };
        let weights = self.buffer(queries * window);
        let y = self.compute(output, |y| op.call("attend", &[x.place, y, weights]));
        self.record(y, x.learns(), move |tape, dy| {
            let [gradients, dx] = [queries * window, x.shape.len()].map(|values| tape.buffer(values));
            for kernel in ["attend_backward_queries", "attend_backward_keys"] {
                tape.run(op.call(kernel, &[x.place, dy, weights, gradients, dx]));
            }
            tape.pass(x, dx);
        })
    }
}
