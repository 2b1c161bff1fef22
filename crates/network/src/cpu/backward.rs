//! Running a graph backward on the kernels.

use std::mem::take;

use esper_kernels::faded_norm::{self, Fade};
use esper_kernels::{
    Activations, Window, batch_norm, depthwise, group_norm, max_pool_2x2, per_channel, pointwise, tokens,
    vector,
};
use fearless_simd::prelude::*;

use super::module::{Module, Saved, Tape};
use crate::{Layer, Step};

/// Which gradients a backward pass must produce.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub input: bool,
    pub parameters: bool,
    /// By node, whether its parameters are not wanted after all. Empty if none is.
    pub frozen: &'a [bool],
}

/// What the forward pass left of one step.
struct Trace<'a> {
    inputs: [&'a Activations; 2],
    /// The first input itself, if the step may write over it.
    owned: Option<Activations>,
    output: Activations,
    saved: Saved,
}

impl<S: Simd> Module<'_, S> {
    /// Takes the output's gradient to the input's, if that is wanted, and writes the parameters' into `gradient`.
    /// `at_slot` takes that of a slot's output to that of its features.
    pub fn backward(
        &self,
        input: &Activations,
        mut tape: Tape,
        dy: Activations,
        wanted: Wanted,
        gradient: &mut [f32],
        at_slot: &mut dyn FnMut(usize, &Activations, Activations) -> Activations,
    ) -> Option<Activations> {
        // By value, the sum of the gradients that its readers have sent.
        let mut pending: Vec<_> = (0..self.graph.output()).map(|_| None).chain([Some(dy)]).collect();
        for step in self.steps().iter().rev() {
            let node = &self.graph.nodes[step.node];
            let Some(dy) = pending[step.output].take() else { continue };
            let (mut output, saved) = take(&mut tape.0[step.output - 1]);
            if matches!(saved, Saved::Moved) {
                tape.0[node.inputs[0] - 1].0 = take(&mut output);
            }
            let overwrites = step.owns_input
                && node.inputs[0] != self.nodes.start
                && matches!(node.layer, Layer::BatchNorm { .. });
            let owned = overwrites.then(|| take(&mut tape.0[node.inputs[0] - 1].0));
            let inputs = step.operands().map(|value| tape.value(input, value));
            let needs = |index: usize| {
                wanted.input || step.inputs_learn[index] && step.inputs[index] != self.nodes.start
            };
            let gradients = match node.layer {
                Layer::Slot { index } => [Some(at_slot(index, inputs[0], dy)), None],
                _ => {
                    let parameters = wanted.parameters && wanted.frozen.get(step.node) != Some(&true);
                    let (trace, wanted) = (
                        Trace { inputs, owned, output, saved },
                        Wanted { input: needs(0), parameters, ..wanted },
                    );
                    self.step_back(step, trace, dy, wanted, &mut gradient[node.parameters.clone()])
                }
            };
            for (index, (&value, dx)) in step.inputs.iter().zip(gradients).enumerate().rev() {
                let Some(dx) = dx.filter(|_| needs(index)) else { continue };
                pending[value] = Some(match pending[value].take() {
                    Some(earlier) => pointwise::scale_and_add(self.cpu, dx, 1.0, &earlier),
                    None => dx,
                });
            }
        }
        pending.swap_remove(self.nodes.start)
    }

    /// The gradient of each of a step's inputs. `gradient` takes that of its parameters.
    fn step_back(
        &self,
        step: &Step,
        trace: Trace,
        mut dy: Activations,
        wanted: Wanted,
        gradient: &mut [f32],
    ) -> [Option<Activations>; 2] {
        let (cpu, node) = (self.cpu, &self.graph.nodes[step.node]);
        let Trace { inputs: [x, other], owned, output: y, saved } = trace;
        macro_rules! each {
            ($values:expr, |$dy:ident, $value:ident| $result:expr) => {
                pointwise::update(
                    cpu,
                    dy,
                    $values,
                    #[inline(always)]
                    |$dy, $value| $result,
                )
            };
        }
        let dx = match (&node.layer, saved) {
            (&Layer::Conv { window, .. }, _) => {
                return [self.conv_back(step, window, x, &dy, wanted, gradient), None];
            }
            (Layer::BatchNorm { .. }, Saved::BatchNorm(saved)) => {
                let mut x = owned.unwrap_or_else(|| x.clone());
                let has_shortcut = step.inputs.len() > 1;
                batch_norm::backward(
                    cpu,
                    &mut x,
                    (&mut dy, (has_shortcut && step.relu).then_some(&y)),
                    &saved,
                    gradient,
                );
                return [Some(x), has_shortcut.then_some(dy)];
            }
            (&Layer::GroupNorm { groups, .. }, Saved::Moments(moments)) => {
                let (width, (scales, shifts)) =
                    (x.shape.channels / groups, gradient.split_at_mut(x.shape.channels));
                Activations::by_groups(groups, |group| {
                    let own = group * width..(group + 1) * width;
                    let mut dy =
                        if groups == 1 { take(&mut dy) } else { dy.group(group, groups).into_owned() };
                    let rectified = step.relu.then(|| y.group(group, groups));
                    let moments = &moments[group * moments.len() / groups..][..moments.len() / groups];
                    let (scale, gradient) =
                        (&self.tensor(node, 0)[own.clone()], [&mut scales[own.clone()], &mut shifts[own]]);
                    group_norm::backward(
                        cpu,
                        &x.group(group, groups),
                        rectified.as_deref(),
                        &mut dy,
                        moments,
                        scale,
                        gradient,
                    );
                    dy
                })
            }
            (Layer::LayerNorm { .. }, Saved::Moments(moments)) => {
                let gradient = gradient.split_at_mut(x.shape.channels).into();
                group_norm::backward(cpu, x, None, &mut dy, &moments, self.tensor(node, 0), gradient);
                dy
            }
            (&Layer::FadedNorm { groups, epsilon, ref alphas }, _) => {
                let norm = self.norm(step, epsilon);
                faded_norm::backward(cpu, x, &mut dy, Fade { groups, alphas }, norm, gradient);
                dy
            }
            (Layer::Concat, _) => {
                return [0..x.shape.channels, x.shape.channels..dy.shape.channels]
                    .map(|own| Some(dy.channels(own)));
            }
            (Layer::Relu, _) => each!(&y, |dy, y| vector::through_relu(cpu, y, dy)),
            (&Layer::LeakyRelu { slope }, _) => each!(x, |dy, x| x.simd_gt(0.0).select(dy, dy * slope)),
            (&Layer::Clip { low, high }, _) => {
                each!(x, |dy, x| (x.simd_gt(low) & x.simd_lt(high)).select(dy, vector::splat(cpu, 0.0)))
            }
            (Layer::Gelu, _) => each!(x, |dy, x| {
                let (below, density) = vector::normal(cpu, x);
                dy * x.mul_add(density, below)
            }),
            (Layer::Sigmoid, _) => each!(&y, |dy, y| dy * (y - y * y)),
            (Layer::Tanh, _) => each!(&y, |dy, y| dy * (-y).mul_add(y, 1.0)),
            (&Layer::MaxPool { window }, _) if window.halves(x.shape) => {
                max_pool_2x2::halve_backward(cpu, x, &y, &dy)
            }
            (&Layer::MaxPool { window }, _) => per_channel::max_pool_backward(cpu, x, &y, &dy, window),
            (&Layer::AvgPool { window, count_padding }, _) => {
                per_channel::average_pool_backward(cpu, &dy, window, count_padding, x.shape)
            }
            (&Layer::Pad { before, .. }, _) => per_channel::pad_backward(&dy, before, x.shape),
            (Layer::Mean, _) => pointwise::mean_backward(cpu, &dy, x.shape),
            (Layer::Flatten, _) => dy.transposed(x.shape.pixels(), x.shape),
            (Layer::Add, _) => return [Some(dy.clone()), Some(dy)],
            (Layer::Sub, _) => {
                let negated = pointwise::scaled(cpu, &dy, -1.0);
                return [Some(dy), Some(negated)];
            }
            (Layer::Mul, _) => {
                return [
                    wanted.input.then(|| pointwise::multiply(cpu, &dy, other)),
                    Some(pointwise::multiply_down(cpu, x, &dy, other.shape)),
                ];
            }
            (Layer::Rescale { scale, .. }, _) => pointwise::rescaled(cpu, dy, scale, &vec![0.0; scale.len()]),
            (Layer::TanhScale, _) => {
                let factor = self.tensor(node, 0)[0].tanh();
                gradient[0] = (1.0 - factor * factor) * pointwise::dot(cpu, x, &dy);
                pointwise::scaled(cpu, &dy, factor)
            }
            (&Layer::Dropout { rate }, Saved::Mask(key)) => pointwise::dropped(cpu, dy, rate, key),
            (Layer::Embed { .. }, _) => {
                tokens::embed_backward(x, &dy, gradient);
                return [None, None];
            }
            (Layer::Attend { .. }, Saved::Attention(weights)) => {
                tokens::attend_backward(cpu, x, &weights, &dy)
            }
            (Layer::Slot { .. }, _) => {
                unreachable!("the caller takes these back")
            }
            (
                Layer::BatchNorm { .. }
                | Layer::GroupNorm { .. }
                | Layer::LayerNorm { .. }
                | Layer::Dropout { .. }
                | Layer::Attend { .. },
                _,
            ) => {
                unreachable!("the forward pass saves what this layer needs")
            }
        };
        [Some(dx), None]
    }

    fn conv_back(
        &self,
        step: &Step,
        window: Window,
        x: &Activations,
        dy: &Activations,
        wanted: Wanted,
        gradient: &mut [f32],
    ) -> Option<Activations> {
        let (cpu, weights) = (self.cpu, self.tensor(&self.graph.nodes[step.node], 0));
        let (of_weights, of_bias) = gradient.split_at_mut(weights.len());
        if !of_bias.is_empty() {
            pointwise::bias_gradient(cpu, dy, of_bias);
        }
        let convolutions = &self.convolutions[step.node];
        if convolutions.is_empty() {
            return Some(depthwise::backward(self.instructions, x, dy, weights, window, of_weights));
        }
        let (groups, per_group) = (convolutions.len(), weights.len() / convolutions.len());
        for (group, gradient) in of_weights.chunks_mut(per_group).enumerate().filter(|_| wanted.parameters) {
            convolutions[group].weight_gradient(
                cpu,
                &x.group(group, groups),
                &dy.group(group, groups),
                gradient,
            );
        }
        let of_group = |group: usize| convolutions[group].input_gradient(&dy.group(group, groups));
        wanted.input.then(|| Activations::by_groups(groups, of_group))
    }
}
