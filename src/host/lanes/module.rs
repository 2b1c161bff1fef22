//! Running a plan's segments on the kernels, forward and backward.

use fearless_simd::prelude::*;

use super::batch_norm::{self, Affine};
use super::conv::{self, Filter};
use super::vector::{self, Lanes, Maps};
use super::{group_norm, pointwise, tokens};
use crate::host::plan::{Layer, Node, Plan, Segment, TensorId, ValueId};

/// Which statistics BatchNorm uses.
pub(super) enum Statistics<'a> {
    Running(&'a [f32]),
    /// The batch's, which the running ones move towards at this momentum.
    Batch(&'a mut [f32], f32),
}

/// What a layer keeps for its backward pass, beside its input and output.
#[derive(Debug)]
enum Saved {
    Nothing,
    BatchNorm(batch_norm::Saved),
    Moments(Vec<[Lanes; 2]>),
    Attention(Maps),
}

/// The output of each of a segment's nodes.
#[derive(Debug)]
pub(super) struct Tape(Vec<(Maps, Saved)>);

impl Tape {
    /// `None` for an empty segment.
    pub fn output(&self) -> Option<&Maps> {
        self.0.last().map(|(output, _)| output)
    }

    pub fn into_output(mut self) -> Option<Maps> {
        self.0.pop().map(|(output, _)| output)
    }

    fn value<'a>(&'a self, input: &'a Maps, value: ValueId) -> &'a Maps {
        value.checked_sub(1).map_or(input, |node| &self.0[node].0)
    }
}

/// Which gradients a backward pass must produce.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wanted {
    pub input: bool,
    pub parameters: bool,
}

/// A plan with its parameters, ready to run.
pub(super) struct Module<'a, S> {
    cpu: S,
    plan: &'a Plan,
    values: &'a [f32],
    /// By tensor; empty unless it is a convolution's.
    filters: Vec<Filter>,
}

impl<'a, S: Simd> Module<'a, S> {
    pub fn new(cpu: S, plan: &'a Plan, values: &'a [f32]) -> Self {
        let mut filters: Vec<_> = plan.tensors.iter().map(|_| Filter::default()).collect();
        for node in plan.nodes() {
            if let Layer::Conv { weight, kernel } = node.layer {
                filters[weight] = Filter::new::<S>(&values[plan.range(weight)], node.shape.channels, kernel);
            }
        }
        Self { cpu, plan, values, filters }
    }

    fn tensor(&self, tensor: TensorId) -> &[f32] {
        &self.values[self.plan.range(tensor)]
    }

    fn affine(&self, scale: TensorId, shift: TensorId) -> Affine<'_> {
        Affine { scale: self.tensor(scale), shift: self.tensor(shift) }
    }

    pub fn forward(&self, segment: usize, input: &Maps, statistics: &mut Statistics) -> Tape {
        let nodes = &self.plan.segments[segment].nodes;
        let mut tape = Tape(Vec::with_capacity(nodes.len()));
        for node in nodes {
            let step = self.layer(node, |value| tape.value(input, value), statistics);
            tape.0.push(step);
        }
        tape
    }

    fn layer<'v>(
        &self,
        node: &Node,
        value: impl Fn(ValueId) -> &'v Maps,
        statistics: &mut Statistics,
    ) -> (Maps, Saved) {
        let (cpu, x, shape) = (self.cpu, value(node.input), node.shape);
        let output = match node.layer {
            Layer::Conv { weight, .. } => conv::convolve(cpu, x, &self.filters[weight]),
            Layer::Depthwise { weight } => conv::depthwise(cpu, x, self.tensor(weight), false),
            Layer::Bias { bias } => pointwise::add_bias(cpu, x, self.tensor(bias)),
            Layer::BatchNormRelu { scale, shift, statistics: at, .. } => match statistics {
                Statistics::Running(running) => {
                    batch_norm::infer(cpu, x, shape, self.affine(scale, shift), &running[at..])
                }
                Statistics::Batch(running, momentum) => {
                    let (y, saved) = batch_norm::train(
                        cpu,
                        x,
                        shape,
                        self.affine(scale, shift),
                        &mut running[at..],
                        *momentum,
                    );
                    return (y, Saved::BatchNorm(saved));
                }
            },
            Layer::GroupNorm { scale, shift, relu } => {
                let (y, moments) = group_norm::forward(cpu, x, shape.len(), self.affine(scale, shift), relu);
                return (y, Saved::Moments(moments));
            }
            Layer::LayerNorm { scale, shift } => {
                let (y, moments) =
                    group_norm::forward(cpu, x, shape.channels, self.affine(scale, shift), false);
                return (y, Saved::Moments(moments));
            }
            Layer::Embed { table, positions } => {
                tokens::embed(x, shape, self.tensor(table), self.tensor(positions))
            }
            Layer::Attend { heads, window } => {
                let (y, weights) = tokens::attend(cpu, x, shape, heads, window);
                return (y, Saved::Attention(weights));
            }
            Layer::Gelu => pointwise::map(
                cpu,
                x,
                #[inline(always)]
                |x| x * vector::normal(cpu, x).0,
            ),
            Layer::MaxPool => batch_norm::max_pool(cpu, x, shape),
            Layer::Mean => pointwise::mean(cpu, x, shape),
            Layer::Relu => pointwise::map(
                cpu,
                x,
                #[inline(always)]
                |x| vector::relu(cpu, x),
            ),
            Layer::Sigmoid => pointwise::map(
                cpu,
                x,
                #[inline(always)]
                |x| vector::sigmoid(cpu, x),
            ),
            Layer::Tanh => pointwise::map(
                cpu,
                x,
                #[inline(always)]
                |x| vector::tanh(cpu, x),
            ),
            Layer::Offset { by } => pointwise::map(
                cpu,
                x,
                #[inline(always)]
                |x| x + by,
            ),
            Layer::TanhScale { scale } => pointwise::scaled(cpu, x, self.tensor(scale)[0].tanh()),
            Layer::Mul { other } => pointwise::multiply(cpu, x, value(other)),
            Layer::Add { other } => pointwise::scale_and_add(cpu, value(other).clone(), 1.0, x),
            Layer::Sub { other } => pointwise::scale_and_add(cpu, value(other).clone(), -1.0, x),
        };
        (output, Saved::Nothing)
    }

    /// Takes the gradient of a segment's output to that of its input, if wanted, and writes its
    /// tensors' parts of `gradient`.
    pub fn backward(
        &self,
        segment: usize,
        input: &Maps,
        mut tape: Tape,
        dy: Maps,
        wanted: Wanted,
        gradient: &mut [f32],
    ) -> Option<Maps> {
        let Segment { nodes, .. } = &self.plan.segments[segment];
        let cpu = self.cpu;
        let mut pending: Vec<Option<Maps>> = nodes.iter().map(|_| None).chain([Some(dy)]).collect();
        for node in nodes.iter().rev() {
            let (Some(Some(mut dy)), Some((y, saved))) = (pending.pop(), tape.0.pop()) else {
                unreachable!("every node leads to the segment's output")
            };
            let mut send = |to: ValueId, make: &mut dyn FnMut() -> Maps| {
                if to != Plan::INPUT || wanted.input {
                    let dx = make();
                    pending[to] = Some(match pending[to].take() {
                        Some(earlier) => pointwise::scale_and_add(cpu, dx, 1.0, &earlier),
                        None => dx,
                    });
                }
            };
            let both = |first, second| self.plan.range(first).start..self.plan.range(second).end;
            let x = tape.value(input, node.input);
            let mut dx = match (node.layer, saved) {
                (Layer::Conv { weight, kernel }, _) => {
                    if wanted.parameters {
                        conv::weight_gradient(cpu, x, &dy, kernel, &mut gradient[self.plan.range(weight)]);
                    }
                    send(node.input, &mut || {
                        conv::convolve(
                            cpu,
                            &dy,
                            &Filter::reversed::<S>(self.tensor(weight), x.shape.channels, kernel),
                        )
                    });
                    continue;
                }
                (Layer::Depthwise { weight }, _) => {
                    conv::depthwise_weight_gradient(cpu, x, &dy, &mut gradient[self.plan.range(weight)]);
                    conv::depthwise(cpu, &dy, self.tensor(weight), true)
                }
                (Layer::Bias { bias }, _) => {
                    pointwise::bias_gradient(cpu, &dy, &mut gradient[self.plan.range(bias)]);
                    dy
                }
                (Layer::BatchNormRelu { scale, shift, .. }, Saved::BatchNorm(saved)) => {
                    let mut x = std::mem::take(&mut tape.0[node.input - 1].0);
                    batch_norm::backward(
                        cpu,
                        &mut x,
                        &y,
                        dy,
                        &saved,
                        self.tensor(scale),
                        &mut gradient[both(scale, shift)],
                    );
                    x
                }
                (Layer::GroupNorm { scale, shift, relu }, Saved::Moments(moments)) => {
                    let gradient = &mut gradient[both(scale, shift)];
                    group_norm::backward(
                        cpu,
                        x,
                        relu.then_some(&y),
                        &mut dy,
                        &moments,
                        self.tensor(scale),
                        gradient,
                    );
                    dy
                }
                (Layer::LayerNorm { scale, shift }, Saved::Moments(moments)) => {
                    let gradient = &mut gradient[both(scale, shift)];
                    group_norm::backward(cpu, x, None, &mut dy, &moments, self.tensor(scale), gradient);
                    dy
                }
                (Layer::Attend { .. }, Saved::Attention(weights)) => {
                    tokens::attend_backward(cpu, x, &weights, &dy)
                }
                (
                    Layer::BatchNormRelu { .. }
                    | Layer::GroupNorm { .. }
                    | Layer::LayerNorm { .. }
                    | Layer::Attend { .. },
                    _,
                ) => {
                    unreachable!("the forward pass saves what this layer needs")
                }
                (Layer::Embed { table, positions }, _) => {
                    tokens::embed_backward(x, &dy, &mut gradient[both(table, positions)]);
                    continue;
                }
                (Layer::Gelu, _) => pointwise::update(
                    cpu,
                    dy,
                    x,
                    #[inline(always)]
                    |dy, x| {
                        let (below, density) = vector::normal(cpu, x);
                        dy * x.mul_add(density, below)
                    },
                ),
                (Layer::MaxPool, _) => batch_norm::max_pool_backward(cpu, x, &y, &dy),
                (Layer::Mean, _) => pointwise::mean_backward(cpu, &dy, x.shape),
                (Layer::Relu, _) => pointwise::update(
                    cpu,
                    dy,
                    &y,
                    #[inline(always)]
                    |dy, y| vector::through_relu(cpu, y, dy),
                ),
                (Layer::Sigmoid, _) => pointwise::update(
                    cpu,
                    dy,
                    &y,
                    #[inline(always)]
                    |dy, y| dy * (y - y * y),
                ),
                (Layer::Tanh, _) => pointwise::update(
                    cpu,
                    dy,
                    &y,
                    #[inline(always)]
                    |dy, y| dy * (-y).mul_add(y, 1.0),
                ),
                (Layer::Offset { .. }, _) => dy,
                (Layer::TanhScale { scale }, _) => {
                    let factor = self.tensor(scale)[0].tanh();
                    gradient[self.plan.range(scale).start] =
                        (1.0 - factor * factor) * pointwise::dot(cpu, x, &dy);
                    pointwise::scaled(cpu, &dy, factor)
                }
                (Layer::Mul { other }, _) => {
                    let factor = tape.value(input, other);
                    send(other, &mut || pointwise::multiply_down(cpu, x, &dy, factor.shape));
                    pointwise::multiply(cpu, &dy, factor)
                }
                (Layer::Add { other }, _) => {
                    send(other, &mut || dy.clone());
                    dy
                }
                (Layer::Sub { other }, _) => {
                    send(other, &mut || pointwise::scaled(cpu, &dy, -1.0));
                    dy
                }
            };
            send(node.input, &mut || std::mem::take(&mut dx));
        }
        pending.pop().flatten()
    }
}
