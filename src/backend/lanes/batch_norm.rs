//! BatchNorm, with any ReLU and halving max-pool after it, fused so that each direction reads the full-size maps once.
//!
//! The pool commutes with BatchNorm once each channel is flipped to the sign of its scale. So one
//! pass gathers the statistics and each window's largest flipped value, and only those are normalised.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::vector::{Activations, Lanes, relu, splat, through_relu};
use crate::data::Shape;

/// Calls `visit` for each window of one channel in output row `row`, with its index in the output
/// block and its values' indices in the input block. Without a pool, a window is one value.
#[inline(always)]
fn for_windows(
    input: Shape,
    output: Shape,
    row: usize,
    channel: usize,
    mut visit: impl FnMut(usize, &[usize]),
) {
    let (across, down) = (input.channels, input.width * input.channels);
    let mut to = row * output.width * across + channel;
    if input == output {
        for _ in 0..output.width {
            visit(to, &[to]);
            to += across;
        }
        return;
    }
    let (mut at, tall) = (2 * row * down + channel, 2 * row + 1 < input.height);
    for _ in 0..input.width / 2 {
        if tall {
            visit(to, &[at, at + across, at + down, at + down + across])
        } else {
            visit(to, &[at, at + across])
        }
        at += 2 * across;
        to += across;
    }
    if input.width % 2 == 1 {
        if tall { visit(to, &[at, at + down]) } else { visit(to, &[at]) }
    }
}

/// One channel of one batch. Its values are handled as `sign * x + offset`; the offset puts them
/// near 0, so that their variance survives float32.
#[derive(Debug, Clone, Copy, Default)]
struct Channel {
    sign: f32,
    offset: f32,
    mean: f32,
    inverse_deviation: f32,
}

/// What the backward pass needs.
#[derive(Debug)]
pub(super) struct Saved {
    largest: Activations,
    channels: Vec<Channel>,
}

/// A normalisation's learned scale and shift of each channel, and whether a ReLU follows.
#[derive(Clone, Copy)]
pub(super) struct Norm<'a> {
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
#[simd]
pub(super) fn train<S: Simd>(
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
    let mut largest = x.reshaped(shape);
    let mut totals = vec![[Lanes::default(); 2]; shape.channels];
    for (block, (input, largest)) in x.blocks().zip(largest.blocks_mut()).enumerate() {
        let occupied = x.occupied(block).get(cpu);
        for row in 0..shape.height {
            for (index, (channel, totals)) in channels.iter().zip(&mut totals).enumerate() {
                let (sign, offset) = (splat(cpu, channel.sign), splat(cpu, channel.offset));
                let (mut sum, mut squares) = (splat(cpu, 0.0), splat(cpu, 0.0));
                for_windows(
                    x.shape,
                    shape,
                    row,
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
                        largest[to].set(best);
                    },
                );
                totals[0].add(cpu, sum * occupied);
                totals[1].add(cpu, squares * occupied);
            }
        }
    }
    let count = (x.examples * x.shape.pixels()) as f32;
    let (means, variances) = running.split_at_mut(shape.channels);
    let mut lines = Vec::with_capacity(shape.channels);
    for (index, (channel, [sum, squares])) in channels.iter_mut().zip(&totals).enumerate() {
        channel.mean = sum.get(cpu).reduce_sum() / count;
        let variance =
            (squares.get(cpu).reduce_sum() / count - channel.mean * channel.mean).clamp(0.0, f32::INFINITY);
        channel.inverse_deviation = (variance + norm.epsilon).sqrt().recip();
        means[index] += momentum * (channel.sign * (channel.mean - channel.offset) - means[index]);
        variances[index] += momentum * (variance * count / (count - 1.0) - variances[index]);
        let slope = norm.scale[index].abs() * channel.inverse_deviation;
        lines.push((slope, norm.shift[index] - slope * channel.mean));
    }
    let mut y = x.reshaped(shape);
    for (y, largest) in y.chunks_exact_mut(shape.channels).zip(largest.chunks_exact(shape.channels)) {
        for ((y, largest), &(slope, intercept)) in y.iter_mut().zip(largest).zip(&lines) {
            let value = largest.get(cpu).mul_add(slope, intercept);
            y.set(if norm.relu { relu(cpu, value) } else { value });
        }
    }
    (y, Saved { largest, channels })
}

/// Turns `x`, the layer's input, into its gradient. `rectified` is the output, if a ReLU made it. `gradient`
/// takes the scale's, then the shift's.
#[simd]
pub(super) fn backward<S: Simd>(
    cpu: S,
    x: &mut Activations,
    rectified: Option<&Activations>,
    mut dy: Activations,
    saved: &Saved,
    scale: &[f32],
    gradient: &mut [f32],
) {
    let (input_shape, shape) = (x.shape, dy.shape);
    let mut totals = vec![[Lanes::default(); 2]; shape.channels];
    let strip = 8 * shape.channels;
    for (number, (dy, largest)) in dy.chunks_mut(strip).zip(saved.largest.chunks(strip)).enumerate() {
        let y = rectified.map(|y| &y[number * strip..][..dy.len()]);
        for (index, (channel, totals)) in saved.channels.iter().zip(&mut totals).enumerate() {
            let (mut sum, mut products, mut at) = (splat(cpu, 0.0), splat(cpu, 0.0), index);
            while at < dy.len() {
                let mut passed = dy[at].get(cpu);
                if let Some(y) = y {
                    passed = through_relu(cpu, y[at].get(cpu), passed);
                    dy[at].set(passed);
                }
                sum += passed;
                products = passed.mul_add(largest[at].get(cpu) - channel.mean, products);
                at += shape.channels;
            }
            totals[0].add(cpu, sum);
            totals[1].add(cpu, products);
        }
    }
    // A value's gradient is `gain * dy` if its window chose it, plus `slope * value + intercept`.
    let count = (x.examples * input_shape.pixels()) as f32;
    let mut lines = Vec::with_capacity(shape.channels);
    for (index, (channel, [sum, products])) in saved.channels.iter().zip(&totals).enumerate() {
        let (sum, products) =
            (sum.get(cpu).reduce_sum(), products.get(cpu).reduce_sum() * channel.inverse_deviation);
        gradient[index] = channel.sign * products;
        gradient[shape.channels + index] = sum;
        let gain = scale[index] * channel.inverse_deviation;
        let slope = -gain * channel.inverse_deviation * products / count;
        lines.push((gain, slope, -gain * sum / count - slope * channel.mean));
    }
    for (block, (x, (dy, largest))) in x.blocks_mut().zip(dy.blocks().zip(saved.largest.blocks())).enumerate()
    {
        let occupied = saved.largest.occupied(block).get(cpu);
        for row in 0..shape.height {
            for (index, (channel, &(gain, slope, intercept))) in saved.channels.iter().zip(&lines).enumerate()
            {
                let (slope, intercept) = (occupied * slope, occupied * intercept);
                for_windows(
                    input_shape,
                    shape,
                    row,
                    index,
                    #[inline(always)]
                    |to, window| {
                        let (best, mut unrouted) = (largest[to].get(cpu), dy[to].get(cpu) * gain);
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
}

/// Normalises by the `running` statistics.
pub(super) fn infer<S: Simd>(
    cpu: S,
    x: &Activations,
    shape: Shape,
    norm: Norm,
    running: &[f32],
) -> Activations {
    let line = |index: usize| {
        let slope = norm.scale[index] / (running[shape.channels + index] + norm.epsilon).sqrt();
        (slope, norm.shift[index] - slope * running[index])
    };
    let lines: Vec<_> = (0..shape.channels).map(line).collect();
    if norm.relu { pool::<S, true>(cpu, x, shape, &lines) } else { pool::<S, false>(cpu, x, shape, &lines) }
}

/// The halving max-pool by itself.
pub(super) fn halve<S: Simd>(cpu: S, x: &Activations, shape: Shape) -> Activations {
    pool::<S, false>(cpu, x, shape, &vec![(1.0, 0.0); shape.channels])
}

/// The largest of `slope * x + intercept` in each window, with each channel's own line.
#[simd]
fn pool<S: Simd, const RELU: bool>(
    cpu: S,
    x: &Activations,
    shape: Shape,
    lines: &[(f32, f32)],
) -> Activations {
    let mut y = x.reshaped(shape);
    for (input, output) in x.blocks().zip(y.blocks_mut()) {
        for row in 0..shape.height {
            for (index, &(slope, intercept)) in lines.iter().enumerate() {
                for_windows(
                    x.shape,
                    shape,
                    row,
                    index,
                    #[inline(always)]
                    |to, window| {
                        let mut best = input[window[0]].get(cpu).mul_add(slope, intercept);
                        for &at in &window[1..] {
                            best = best.max(input[at].get(cpu).mul_add(slope, intercept));
                        }
                        output[to].set(if RELU { relu(cpu, best) } else { best });
                    },
                );
            }
        }
    }
    y
}

#[simd]
pub(super) fn halve_backward<S: Simd>(
    cpu: S,
    x: &Activations,
    y: &Activations,
    dy: &Activations,
) -> Activations {
    let mut dx = x.reshaped(x.shape);
    for ((input, dx), (best, dy)) in x.blocks().zip(dx.blocks_mut()).zip(y.blocks().zip(dy.blocks())) {
        for row in 0..y.shape.height {
            for channel in 0..y.shape.channels {
                for_windows(
                    x.shape,
                    y.shape,
                    row,
                    channel,
                    #[inline(always)]
                    |to, window| {
                        let mut unrouted = dy[to].get(cpu);
                        for &at in window {
                            let routed = input[at]
                                .get(cpu)
                                .simd_eq(best[to].get(cpu))
                                .select(unrouted, splat(cpu, 0.0));
                            unrouted -= routed;
                            dx[at].set(routed);
                        }
                    },
                );
            }
        }
    }
    dx
}
