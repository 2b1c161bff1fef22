//! Running a graph forward on the kernels.

use std::mem::take;
use std::ops::Range;

use esper_kernels::conv::{Convolution, Geometry};
use esper_kernels::faded_norm::{self, Fade};
use esper_kernels::vector::{self, Lanes};
use esper_kernels::{
    Activation, Activations, Instructions, Norm, batch_norm, depthwise, dropout, group_norm, max_pool_2x2,
    per_channel, pointwise, tokens,
};
use fearless_simd::prelude::*;
use smallvec::SmallVec;

use crate::{Graph, Layer, Node, Step, ValueId};

/// What BatchNorm and dropout do.
pub(super) enum Mode<'a> {
    /// With these running statistics.
    Evaluating(&'a [f32]),
    /// With the batch's, which the running ones move towards at this momentum.
    Training { statistics: &'a mut [f32], momentum: f32, noise: u32 },
}

/// What a step keeps for its backward pass, beside its inputs and output.
#[derive(Debug, Default)]
pub(super) enum Saved {
    #[default]
    Nothing,
    BatchNorm(batch_norm::Saved),
    Moments(Vec<[Lanes; 2]>),
    Attention(Activations),
    /// The key of dropout's mask.
    Mask(u32),
    /// A slot that left its features as they were has taken them from the step before.
    Moved,
}

/// By node, the output of the step that ends there; and the value that the module's input is.
#[derive(Debug)]
pub(super) struct Tape(pub Vec<(Activations, Saved)>, ValueId);

impl Tape {
    pub fn output(&self) -> &Activations {
        &self.0[self.0.len() - 1].0
    }

    pub fn into_output(mut self) -> Activations {
        self.0.pop().unwrap_or_default().0
    }

    pub fn value<'a>(&'a self, input: &'a Activations, value: ValueId) -> &'a Activations {
        if value == self.1 { input } else { &self.0[value - 1].0 }
    }
}

/// A graph with its parameters, ready to run.
pub(super) struct Module<'a, S> {
    pub cpu: S,
    pub instructions: Instructions<S>,
    pub graph: &'a Graph,
    values: &'a [f32],
    /// Those that it runs. Its input is the value before them.
    pub nodes: Range<usize>,
    /// By node, one for each group of a convolution that is not depthwise.
    pub convolutions: Vec<SmallVec<[Convolution<'a>; 1]>>,
}

impl<'a, S: Simd> Module<'a, S> {
    pub fn new(instructions: Instructions<S>, graph: &'a Graph, values: &'a [f32]) -> Self {
        Self::of_nodes(instructions, graph, values, 0..graph.nodes.len())
    }

    /// These `nodes` must read no earlier value than their input.
    pub fn of_nodes(
        instructions @ Instructions { cpu, unit }: Instructions<S>,
        graph: &'a Graph,
        values: &'a [f32],
        nodes: Range<usize>,
    ) -> Self {
        let of_node = |(index, node): (usize, &Node)| match node.layer {
            Layer::Conv { window, groups, .. }
                if nodes.contains(&index) && !(graph.is_depthwise(node) && groups == node.shape.channels) =>
            {
                let weights = &values[graph.tensor(node, 0).range.clone()];
                let [input, output] = [graph.shape(node.inputs[0]), node.shape]
                    .map(|shape| shape.with_channels(shape.channels / groups));
                weights
                    .chunks(weights.len() / groups)
                    .map(|weights| Convolution::new(unit, Geometry { input, output, window }, weights))
                    .collect()
            }
            _ => SmallVec::new(),
        };
        let convolutions = graph.nodes.iter().enumerate().map(of_node).collect();
        Self { cpu, instructions, graph, values, nodes, convolutions }
    }

    pub fn steps(&self) -> &[Step] {
        let [first, end] = [self.nodes.start, self.nodes.end]
            .map(|node| self.graph.cpu_steps.partition_point(|step| step.node < node));
        &self.graph.cpu_steps[first..end]
    }

    /// Its output with these running `statistics`, and no seed.
    pub fn evaluate(&self, input: &Activations, statistics: &[f32]) -> Activations {
        self.forward(input, Mode::Evaluating(statistics), &mut |_, _| None).into_output()
    }

    pub fn tensor(&self, node: &Node, index: usize) -> &[f32] {
        &self.values[self.graph.tensor(node, index).range.clone()]
    }

    pub fn norm(&self, step: &Step, epsilon: f32) -> Norm<'_> {
        let node = &self.graph.nodes[step.node];
        let activation = match (step.relu, step.hard_swish) {
            (true, _) => Activation::Relu,
            (_, true) => Activation::HardSwish,
            _ => Activation::Identity,
        };
        Norm { scale: self.tensor(node, 0), shift: self.tensor(node, 1), epsilon, activation }
    }

    /// `at_slot` gives the output of a slot, from its features. Without one, the slot passes them on.
    pub fn forward(
        &self,
        input: &Activations,
        mut mode: Mode,
        at_slot: &mut dyn FnMut(usize, &Activations) -> Option<Activations>,
    ) -> Tape {
        let mut tape = Tape(Vec::with_capacity(self.graph.nodes.len()), self.nodes.start);
        for step in self.steps() {
            let node = &self.graph.nodes[step.node];
            let inputs = step.operands().map(|value| tape.value(input, value));
            let slot = if let Layer::Slot { index } = node.layer { Some(index) } else { None };
            let features = node.inputs[0];
            let result = match slot.and_then(|slot| at_slot(slot, inputs[0])) {
                Some(given) => (given, Saved::Nothing),
                None if slot.is_some()
                    && features != self.nodes.start
                    && step.last_reads.contains(&features) =>
                {
                    (take(&mut tape.0[features - 1].0), Saved::Moved)
                }
                None => self.step(step, inputs, &mut mode),
            };
            tape.0.resize_with(step.output - 1, Default::default);
            tape.0.push(result);
        }
        tape
    }

    pub fn step(&self, step: &Step, [x, other]: [&Activations; 2], mode: &mut Mode) -> (Activations, Saved) {
        let (cpu, node, shape) = (self.cpu, &self.graph.nodes[step.node], self.graph.shape(step.output));
        let (norm, shortcut) = (|epsilon| self.norm(step, epsilon), (step.inputs.len() > 1).then_some(other));
        macro_rules! each {
            (|$x:ident| $value:expr) => {
                pointwise::map(
                    cpu,
                    x,
                    #[inline(always)]
                    |$x| $value,
                )
            };
        }
        let output = match node.layer {
            Layer::Conv { window, groups, bias, .. } => {
                let mut y = match &self.convolutions[step.node][..] {
                    [] => depthwise::forward(self.instructions, x, self.tensor(node, 0), window, shape),
                    all => {
                        Activations::by_groups(groups, |group| all[group].forward(&x.group(group, groups)))
                    }
                };
                if bias {
                    pointwise::add_bias(cpu, &mut y, self.tensor(node, 1));
                }
                y
            }
            Layer::BatchNorm { epsilon } => match mode {
                Mode::Evaluating(running) => batch_norm::infer(
                    cpu,
                    (x, shortcut),
                    shape,
                    norm(epsilon),
                    &running[node.statistics.clone()],
                ),
                Mode::Training { statistics, momentum, .. } => {
                    let running = &mut statistics[node.statistics.clone()];
                    let (y, saved) =
                        batch_norm::train(cpu, (x, shortcut), shape, norm(epsilon), running, *momentum);
                    return (y, Saved::BatchNorm(saved));
                }
            },
            Layer::GroupNorm { groups, epsilon } => {
                let mut moments = Vec::new();
                let y = Activations::by_groups(groups, |group| {
                    group_norm::forward(
                        cpu,
                        &x.group(group, groups),
                        shape.len() / groups,
                        norm(epsilon).group(group, groups),
                        &mut moments,
                    )
                });
                return (y, Saved::Moments(moments));
            }
            Layer::LayerNorm { epsilon } => {
                let mut moments = Vec::new();
                return (
                    group_norm::forward(cpu, x, shape.channels, norm(epsilon), &mut moments),
                    Saved::Moments(moments),
                );
            }
            Layer::FadedNorm { groups, epsilon, ref alphas } => {
                faded_norm::forward(cpu, x, Fade { groups, alphas }, norm(epsilon))
            }
            Layer::Concat => x.concatenated(other),
            Layer::Relu => each!(|x| vector::relu(cpu, x)),
            Layer::LeakyRelu { slope } => each!(|x| x.simd_lt(0.0).select(x * slope, x)),
            Layer::Clip { low, high } => each!(|x| x
                .simd_lt(low)
                .select(vector::splat(cpu, low), x.simd_gt(high).select(vector::splat(cpu, high), x))),
            Layer::Gelu => each!(|x| x * vector::normal(cpu, x).0),
            Layer::Sigmoid => each!(|x| vector::sigmoid(cpu, x)),
            Layer::Tanh => each!(|x| vector::tanh(cpu, x)),
            Layer::MaxPool { window } if window.halves(x.shape) => max_pool_2x2::halve(cpu, x, shape),
            Layer::MaxPool { window } => per_channel::max_pool(cpu, x, window, shape),
            Layer::AvgPool { window, count_padding } => {
                per_channel::average_pool(cpu, x, window, count_padding, shape)
            }
            Layer::Pad { before, .. } => per_channel::pad(x, before, shape),
            Layer::Mean => pointwise::mean(cpu, x, shape),
            Layer::Flatten => x.transposed(x.shape.channels, shape),
            Layer::Add => pointwise::sum(cpu, x, 1.0, other),
            Layer::Sub => pointwise::sum(cpu, x, -1.0, other),
            Layer::Mul => pointwise::multiply(cpu, x, other),
            Layer::Rescale { ref scale, ref offset } => pointwise::rescaled(cpu, x.clone(), scale, offset),
            Layer::TanhScale => pointwise::scaled(cpu, x, self.tensor(node, 0)[0].tanh()),
            Layer::Dropout { rate } => match *mode {
                Mode::Evaluating(_) => x.clone(),
                Mode::Training { noise, .. } => {
                    let key = dropout::narrowed(noise, step.node);
                    return (pointwise::dropped(cpu, x.clone(), rate, key), Saved::Mask(key));
                }
            },
            Layer::Embed { .. } => tokens::embed(x, shape, self.tensor(node, 0), self.tensor(node, 1)),
            Layer::Attend { heads, window } => {
                let (y, weights) = tokens::attend(cpu, x, shape, heads, window);
                return (y, Saved::Attention(weights));
            }
            Layer::Slot { .. } => x.clone(),
        };
        (output, Saved::Nothing)
    }
}
