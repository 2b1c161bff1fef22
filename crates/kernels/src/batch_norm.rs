//! BatchNorm, with any ReLU and halving max-pool after it, fused so that the full-size maps are read seldom.
//!
//! The pool commutes with BatchNorm once each channel is flipped to the sign of its scale. So one
//! pass gathers the statistics and each window's largest flipped value, and only those are normalised.

use esper_base::Shape;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::activations::occupied;
use crate::max_pool_2x2::{self, for_windows, strips};
use crate::vector::{Lanes, Vector, relu, splat, through_relu};
use crate::{Activations, parallel};

/// One channel of one batch. Its values are handled as `sign * x + offset`; the offset puts them
/// near 0, so that their variance survives float32.
#[derive(Debug, Clone, Copy, Default)]
struct Channel {
    sign: f32,
    offset: f32,
    mean: f32,
    inverse_deviation: f32,
    /// From such a value to the output, before any ReLU.
    slope: f32,
    intercept: f32,
}

impl Channel {
    /// A window's largest value, given what [`Saved::chosen`] holds of it.
    #[inline(always)]
    fn largest<S: Simd>(&self, chosen: Vector<S>, is_pooled: bool) -> Vector<S> {
        if is_pooled { chosen } else { chosen.mul_add(self.sign, self.offset) }
    }
}

/// What the backward pass needs.
#[derive(Debug)]
pub struct Saved {
    /// Of each window, if there is a pool.
    largest: Option<Activations>,
    channels: Vec<Channel>,
    relu: bool,
}

impl Saved {
    /// A value for each output: its window's largest, or without a pool its input.
    fn chosen<'a>(&'a self, x: &'a Activations) -> &'a Activations {
        self.largest.as_ref().unwrap_or(x)
    }

    /// The gradient before any ReLU.
    #[inline(always)]
    fn passed<S: Simd>(&self, cpu: S, channel: &Channel, largest: Vector<S>, dy: Vector<S>) -> Vector<S> {
        if self.relu { through_relu(cpu, largest.mul_add(channel.slope, channel.intercept), dy) } else { dy }
    }
}

/// A normalisation's learned scale and shift of each channel, and whether a ReLU follows.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    pub epsilon: f32,
    pub relu: bool,
}

impl Norm<'_> {
    /// For one of `groups` equal runs of its channels.
    pub fn group(self, group: usize, groups: usize) -> Self {
        let width = self.scale.len() / groups;
        Self {
            scale: &self.scale[group * width..][..width],
            shift: &self.shift[group * width..][..width],
            ..self
        }
    }
}

/// Normalises by the batch's statistics, and moves `running` (means, then variances) towards them.
pub fn train<S: Simd>(
    cpu: S,
    x: &Activations,
    shape: Shape,
    norm: Norm,
    running: &mut [f32],
    momentum: f32,
) -> (Activations, Saved) {
    let centre = x.shape.len() / shape.channels / 2 * shape.channels;
    let start = |(scale, sample): (&f32, &Lanes)| Channel {
        sign: scale.signum(),
        offset: -scale.signum() * sample.0[0],
        ..Channel::default()
    };
    let mut channels: Vec<Channel> = norm.scale.iter().zip(&x[centre..]).map(start).collect();
    let mut largest = (shape != x.shape).then(|| x.reshaped(shape));
    let mut of_blocks = largest.iter_mut().flat_map(Activations::blocks_mut);
    let blocks = (0..x.blocks().len()).map(|block| (block, of_blocks.next().unwrap_or_default()));
    let totals = x.sum_blocks(cpu, blocks, 2 * shape.channels, |(block, largest), totals| {
        gather(cpu, x, block, shape, &channels, largest, totals.as_chunks_mut().0);
    });
    let count = (x.examples * x.shape.pixels()) as f32;
    let (means, variances) = running.split_at_mut(shape.channels);
    for (index, (channel, [sum, squares])) in channels.iter_mut().zip(totals.as_chunks().0).enumerate() {
        channel.mean = sum / count;
        let variance = (squares / count - channel.mean * channel.mean).clamp(0.0, f32::INFINITY);
        channel.inverse_deviation = (variance + norm.epsilon).sqrt().recip();
        means[index] += momentum * (channel.sign * (channel.mean - channel.offset) - means[index]);
        variances[index] += momentum * (variance * count / (count - 1.0) - variances[index]);
        channel.slope = norm.scale[index].abs() * channel.inverse_deviation;
        channel.intercept = norm.shift[index] - channel.slope * channel.mean;
    }
    let (saved, mut y) = (Saved { largest, channels, relu: norm.relu }, x.reshaped(shape));
    let chosen = saved.chosen(x);
    parallel::each(chosen.blocks().zip(y.blocks_mut()), chosen.cycles(), |(chosen, y)| {
        normalise(cpu, &saved, chosen, y);
    });
    (y, saved)
}

/// Adds a block's values and their squares to `totals`, and fills `largest`, unless that is empty.
#[simd]
fn gather<S: Simd>(
    cpu: S,
    x: &Activations,
    block: usize,
    shape: Shape,
    channels: &[Channel],
    largest: &mut [Lanes],
    totals: &mut [[Lanes; 2]],
) {
    let (input_shape, input, occupied) = (x.shape, x.block(block), occupied(x.examples, block).get(cpu));
    for strip in strips(input_shape, shape) {
        for (index, (channel, totals)) in channels.iter().zip(&mut *totals).enumerate() {
            let (sign, offset) = (splat(cpu, channel.sign), splat(cpu, channel.offset));
            let (mut sum, mut squares) = (splat(cpu, 0.0), splat(cpu, 0.0));
            for_windows(
                strip,
                index,
                #[inline(always)]
                |to, window| {
                    let mut best = input[window[0]].get(cpu).mul_add(sign, offset);
                    let (mut window_sum, mut window_squares) = (best, best * best);
                    for &at in &window[1..] {
                        let value = input[at].get(cpu).mul_add(sign, offset);
                        window_sum += value;
                        window_squares = value.mul_add(value, window_squares);
                        best = best.max(value);
                    }
                    sum += window_sum;
                    squares += window_squares;
                    if let Some(largest) = largest.get_mut(to) {
                        largest.set(best);
                    }
                },
            );
            totals[0].add(cpu, sum * occupied);
            totals[1].add(cpu, squares * occupied);
        }
    }
}

#[simd]
fn normalise<S: Simd>(cpu: S, saved: &Saved, chosen: &[Lanes], y: &mut [Lanes]) {
    let (channels, is_pooled, rectifies) = (&saved.channels[..], saved.largest.is_some(), saved.relu);
    for (y, chosen) in y.chunks_exact_mut(channels.len()).zip(chosen.chunks_exact(channels.len())) {
        for ((y, chosen), channel) in y.iter_mut().zip(chosen).zip(channels) {
            let value = channel.largest(chosen.get(cpu), is_pooled).mul_add(channel.slope, channel.intercept);
            y.set(if rectifies { relu(cpu, value) } else { value });
        }
    }
}

/// Turns `x`, the layer's input, into its gradient. `gradient` takes the scale's, then the shift's.
pub fn backward<S: Simd>(
    cpu: S,
    x: &mut Activations,
    dy: &Activations,
    saved: &Saved,
    scale: &[f32],
    gradient: &mut [f32],
) {
    let (shape, channels) = (x.shape, x.shape.channels);
    let blocks = saved.chosen(x).blocks().zip(dy.blocks());
    let totals = dy.sum_blocks(cpu, blocks, 2 * channels, |(chosen, dy), totals| {
        gather_gradients(cpu, saved, chosen, dy, totals.as_chunks_mut().0);
    });
    // A value's gradient is `gain * dy` if its window chose it, plus `slope * value + intercept`.
    let count = (x.examples * shape.pixels()) as f32;
    let mut lines = Vec::with_capacity(channels);
    for (index, (channel, &[sum, products])) in saved.channels.iter().zip(totals.as_chunks().0).enumerate() {
        let products = products * channel.inverse_deviation;
        gradient[index] = channel.sign * products;
        gradient[channels + index] = sum;
        let gain = scale[index] * channel.inverse_deviation;
        let slope = -gain * channel.inverse_deviation * products / count;
        lines.push([gain, slope, -gain * sum / count - slope * channel.mean]);
    }
    let cycles = x.cycles();
    parallel::each(x.blocks_mut().enumerate(), cycles, |(block, x)| {
        route(cpu, saved, &lines, dy, block, shape, x)
    });
}

/// Adds a block's gradients, and their products with the centred values, to `totals`.
#[simd]
fn gather_gradients<S: Simd>(
    cpu: S,
    saved: &Saved,
    chosen: &[Lanes],
    dy: &[Lanes],
    totals: &mut [[Lanes; 2]],
) {
    let (step, is_pooled) = (saved.channels.len(), saved.largest.is_some());
    let strip = max_pool_2x2::pixels_at_once(step) * step;
    for (dy, chosen) in dy.chunks(strip).zip(chosen.chunks(strip)) {
        for (index, (channel, totals)) in saved.channels.iter().zip(&mut *totals).enumerate() {
            let (mut sum, mut products, mut at) = (splat(cpu, 0.0), splat(cpu, 0.0), index);
            while at < dy.len() {
                let largest = channel.largest(chosen[at].get(cpu), is_pooled);
                let passed = saved.passed(cpu, channel, largest, dy[at].get(cpu));
                sum += passed;
                products = passed.mul_add(largest - channel.mean, products);
                at += step;
            }
            totals[0].add(cpu, sum);
            totals[1].add(cpu, products);
        }
    }
}

/// Turns one block of the input, which has this `shape`, into its gradient.
#[simd]
fn route<S: Simd>(
    cpu: S,
    saved: &Saved,
    lines: &[[f32; 3]],
    dy: &Activations,
    block: usize,
    shape: Shape,
    x: &mut [Lanes],
) {
    let (strips, occupied, dy) =
        (strips(shape, dy.shape), occupied(dy.examples, block).get(cpu), dy.block(block));
    let Some(largest) = saved.largest.as_ref().map(|largest| largest.block(block)) else {
        for (x, dy) in x.chunks_exact_mut(lines.len()).zip(dy.chunks_exact(lines.len())) {
            for ((x, dy), (channel, &[gain, slope, intercept])) in
                x.iter_mut().zip(dy).zip(saved.channels.iter().zip(lines))
            {
                let value = channel.largest(x.get(cpu), false);
                let routed = saved.passed(cpu, channel, value, dy.get(cpu)) * gain;
                x.set(value.mul_add(slope, intercept).mul_add(occupied, routed));
            }
        }
        return;
    };
    for strip in strips {
        for (index, (&channel, &[gain, slope, intercept])) in saved.channels.iter().zip(lines).enumerate() {
            let (slope, intercept) = (occupied * slope, occupied * intercept);
            for_windows(
                strip,
                index,
                #[inline(always)]
                |to, window| {
                    let best = largest[to].get(cpu);
                    let mut unrouted = saved.passed(cpu, &channel, best, dy[to].get(cpu)) * gain;
                    for &at in window {
                        let value = x[at].get(cpu).mul_add(channel.sign, channel.offset);
                        // Of equal values only the first is chosen, as in PyTorch.
                        let routed = value.simd_eq(best).select(unrouted, splat(cpu, 0.0));
                        unrouted -= routed;
                        x[at].set(value.mul_add(slope, intercept) + routed);
                    }
                },
            );
        }
    }
}

/// Normalises by the `running` statistics.
pub fn infer<S: Simd>(cpu: S, x: &Activations, shape: Shape, norm: Norm, running: &[f32]) -> Activations {
    let line = |index: usize| {
        let slope = norm.scale[index] / (running[shape.channels + index] + norm.epsilon).sqrt();
        (slope, norm.shift[index] - slope * running[index])
    };
    max_pool_2x2::pool(cpu, x, shape, &(0..shape.channels).map(line).collect::<Vec<_>>(), norm.relu)
}
