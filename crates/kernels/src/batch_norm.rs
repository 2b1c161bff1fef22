//! BatchNorm with what follows it, fused so that the full-size maps are read seldom: an activation, and either a
//! halving max-pool after it or the sum with a shortcut before it.
//!
//! The pool commutes with BatchNorm once each channel is flipped to the sign of its scale. So one
//! pass gathers the statistics and each window's largest flipped value, and only those are normalised.

use esper_base::Shape;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::activations::occupied;
use crate::max_pool_2x2::{self, for_windows};
use crate::norm::with_activation;
use crate::vector::{Lanes, Vector, splat, through_relu};
use crate::{Activation, Activations, Norm, parallel};

/// `slope * x + intercept`, as (slope, intercept).
type Line = (f32, f32);

#[inline(always)]
fn on_line<S: Simd>(x: Vector<S>, (slope, intercept): Line) -> Vector<S> {
    x.mul_add(slope, intercept)
}

/// What the backward pass needs. It speaks of "values": the inputs or, under a pool, what `flips` make of them.
#[derive(Debug)]
pub struct Saved {
    /// The largest value of each window, if there is a pool.
    largest: Option<Activations>,
    /// Each has a slope of 1 or -1, and puts its channel near 0, so that the variance survives float32.
    flips: Vec<Line>,
    /// From a value to the output, before any shortcut or activation.
    lines: Vec<Line>,
    /// Each channel's mean value, and inverse deviation.
    moments: Vec<[f32; 2]>,
    activation: Activation,
}

/// Evaluates `body` for each four pixels of a block of this `length`, and then for each that is left. `window` is
/// an array of where their channels start.
macro_rules! for_fours {
    ($length:expr, $channels:expr, |$window:ident| $body:expr) => {{
        let mut at = 0;
        while at + 4 * $channels <= $length {
            let $window = [at, at + $channels, at + 2 * $channels, at + 3 * $channels];
            $body;
            at += 4 * $channels;
        }
        while at < $length {
            let $window = [at];
            $body;
            at += $channels;
        }
    }};
}

/// Normalises by the batch's statistics, and moves `running` (means, then variances) towards them. The output has
/// this `shape`, which is smaller than the input's under a pool.
pub fn train<S: Simd>(
    cpu: S,
    (x, shortcut): (&Activations, Option<&Activations>),
    shape: Shape,
    norm: Norm,
    running: &mut [f32],
    momentum: f32,
) -> (Activations, Saved) {
    let (channels, mut largest) = (shape.channels, (shape != x.shape).then(|| x.reshaped(shape)));
    let flip = |(scale, sample): (&f32, &Lanes)| {
        let sign = if shape == x.shape { 1.0 } else { scale.signum() };
        (sign, -sign * sample.0[0])
    };
    let flips: Vec<Line> = norm.scale.iter().zip(&x[x.shape.pixels() / 2 * channels..]).map(flip).collect();
    let mut of_blocks = largest.iter_mut().flat_map(Activations::blocks_mut);
    let blocks = (0..x.blocks().len()).map(|block| (block, of_blocks.next()));
    let totals = x.sum_blocks(cpu, blocks, 2 * channels, |(block, largest), totals| {
        gather(cpu, x, block, &flips, largest, totals.as_chunks_mut().0);
    });

    let count = (x.examples * x.shape.pixels()) as f32;
    let (means, variances) = running.split_at_mut(channels);
    let (mut lines, mut moments) = (Vec::with_capacity(channels), Vec::with_capacity(channels));
    for (index, (&(sign, offset), [sum, squares])) in flips.iter().zip(totals.as_chunks().0).enumerate() {
        let mean = sum / count;
        let variance = (squares / count - mean * mean).clamp(0.0, f32::INFINITY);
        means[index] += momentum * (sign * (mean - offset) - means[index]);
        variances[index] += momentum * (variance * count / (count - 1.0) - variances[index]);
        let (mean, inverse) =
            (if largest.is_some() { mean } else { mean - offset }, (variance + norm.epsilon).sqrt().recip());
        let slope = sign * norm.scale[index] * inverse;
        lines.push((slope, norm.shift[index] - slope * mean));
        moments.push([mean, inverse]);
    }
    let y = normalise(cpu, (largest.as_ref().unwrap_or(x), shortcut), &lines, norm.activation);
    // After a sum, only the output tells what the activation let through.
    let activation = if shortcut.is_some() { Activation::Identity } else { norm.activation };
    (y, Saved { largest, flips, lines, moments, activation })
}

/// Adds a block's flipped values and their squares to `totals`, and fills `largest`.
#[simd]
fn gather<S: Simd>(
    cpu: S,
    x: &Activations,
    block: usize,
    flips: &[Line],
    largest: Option<&mut [Lanes]>,
    totals: &mut [[Lanes; 2]],
) {
    let (input, occupied, channels) = (x.block(block), occupied(x.examples, block).get(cpu), flips.len());
    match largest {
        Some(largest) => for_windows!(x.shape, |to, window| {
            gather_window(cpu, input, window, (flips, occupied), Some(&mut largest[to..][..channels]), totals)
        }),
        None => for_fours!(input.len(), channels, |window| gather_window(
            cpu,
            input,
            window,
            (flips, occupied),
            None,
            totals
        )),
    }
}

#[inline(always)]
fn pixels<const N: usize>(values: &[Lanes], window: [usize; N], channels: usize) -> [&[Lanes]; N] {
    let mut pixels = [values; N];
    for (pixel, at) in pixels.iter_mut().zip(window) {
        *pixel = &values[at..][..channels];
    }
    pixels
}

#[inline(always)]
fn gather_window<S: Simd, const N: usize>(
    cpu: S,
    input: &[Lanes],
    window: [usize; N],
    (flips, occupied): (&[Line], Vector<S>),
    mut largest: Option<&mut [Lanes]>,
    totals: &mut [[Lanes; 2]],
) {
    let pixels = pixels(input, window, flips.len());
    for (channel, (&flip, totals)) in flips.iter().zip(totals).enumerate() {
        let mut best = on_line(pixels[0][channel].get(cpu), flip);
        let (mut sum, mut squares) = (best, best * best);
        for pixel in &pixels[1..] {
            let value = on_line(pixel[channel].get(cpu), flip);
            (sum, squares, best) = (sum + value, value.mul_add(value, squares), best.max(value));
        }
        for (total, part) in totals.iter_mut().zip([sum, squares]) {
            total.set(part.mul_add(occupied, total.get(cpu)));
        }
        if let Some(largest) = &mut largest {
            largest[channel].set(best);
        }
    }
}

/// The `activation` of each channel's line, plus any shortcut.
fn normalise<S: Simd>(
    cpu: S,
    (x, shortcut): (&Activations, Option<&Activations>),
    lines: &[Line],
    activation: Activation,
) -> Activations {
    let mut y = x.reshaped(x.shape);
    y.for_runs(|start, y| {
        normalise_run(cpu, &x[start..], shortcut.map(|own| &own[start..]), lines, activation, y)
    });
    y
}

#[simd]
fn normalise_run<S: Simd>(
    cpu: S,
    x: &[Lanes],
    shortcut: Option<&[Lanes]>,
    lines: &[Line],
    activation: Activation,
    y: &mut [Lanes],
) {
    let channels = lines.len();
    with_activation!(activation, |activation| {
        for (pixel, (y, x)) in y.chunks_exact_mut(channels).zip(x.chunks_exact(channels)).enumerate() {
            let values = y.iter_mut().zip(x).zip(lines);
            let Some(shortcut) = shortcut else {
                for ((y, x), &line) in values {
                    y.set(activation.of(cpu, on_line(x.get(cpu), line)));
                }
                continue;
            };
            for (((y, x), &line), shortcut) in values.zip(&shortcut[pixel * channels..]) {
                y.set(activation.of(cpu, on_line(x.get(cpu), line) + shortcut.get(cpu)));
            }
        }
    });
}

/// Turns `x`, the layer's input, into its gradient, and `dy` into that of any shortcut. `rectified` is the output,
/// if a ReLU made it of a sum. `gradient` takes the scale's, then the shift's.
pub fn backward<S: Simd>(
    cpu: S,
    x: &mut Activations,
    (dy, rectified): (&mut Activations, Option<&Activations>),
    saved: &Saved,
    gradient: &mut [f32],
) {
    let (shape, channels, chosen) = (x.shape, x.shape.channels, saved.largest.as_ref().unwrap_or(x));
    let totals = chosen.sum_blocks(cpu, dy.blocks_mut().enumerate(), 2 * channels, |(block, dy), totals| {
        let rectified = rectified.map(|y| y.block(block));
        gather_gradients(cpu, saved, chosen.block(block), (dy, rectified), totals.as_chunks_mut().0);
    });

    // An input's gradient is a line of its value, plus its share of `dy` if its window chose it.
    let count = (x.examples * shape.pixels()) as f32;
    let mut spread = Vec::with_capacity(channels);
    for (index, &[sum, products]) in totals.as_chunks().0.iter().enumerate() {
        let (sign, [mean, inverse]) = (saved.flips[index].0, saved.moments[index]);
        (gradient[index], gradient[channels + index]) = (sign * products * inverse, sum);
        let gain = sign * saved.lines[index].0;
        let slope = -gain * inverse * inverse * products / count;
        spread.push((slope, -gain * sum / count - slope * mean));
    }
    let (cycles, dy) = (x.cycles(), &*dy);
    parallel::each(x.blocks_mut().enumerate(), cycles, |(block, x)| {
        let occupied = occupied(dy.examples, block);
        match &saved.largest {
            Some(largest) => {
                route(cpu, saved, (&spread, &occupied), [largest.block(block), dy.block(block)], shape, x)
            }
            None => pass_back(cpu, saved, (&spread, &occupied), dy.block(block), x),
        }
    });
}

/// Adds a block's gradients, and their products with the centred values, to `totals`.
#[simd]
fn gather_gradients<S: Simd>(
    cpu: S,
    saved: &Saved,
    chosen: &[Lanes],
    (dy, rectified): (&mut [Lanes], Option<&[Lanes]>),
    totals: &mut [[Lanes; 2]],
) {
    let channels = saved.lines.len();
    with_activation!(saved.activation, |activation| for_fours!(dy.len(), channels, |window| {
        if let Some(y) = rectified {
            for (dy, y) in dy[window[0]..][..window.len() * channels].iter_mut().zip(&y[window[0]..]) {
                dy.set(through_relu(cpu, y.get(cpu), dy.get(cpu)));
            }
        }
        let (values, dy) = (pixels(chosen, window, channels), pixels(dy, window, channels));
        for (channel, ((&line, &[mean, _]), totals)) in
            saved.lines.iter().zip(&saved.moments).zip(&mut *totals).enumerate()
        {
            let (mut sum, mut products) = (splat(cpu, 0.0), splat(cpu, 0.0));
            for (values, dy) in values.iter().zip(&dy) {
                let value = values[channel].get(cpu);
                let passed = activation.backward(cpu, on_line(value, line), dy[channel].get(cpu));
                (sum, products) = (sum + passed, passed.mul_add(value - mean, products));
            }
            totals[0].add(cpu, sum);
            totals[1].add(cpu, products);
        }
    }));
}

/// Turns one block of the input into its gradient, without a pool.
#[simd]
fn pass_back<S: Simd>(
    cpu: S,
    saved: &Saved,
    (spread, occupied): (&[Line], &Lanes),
    dy: &[Lanes],
    x: &mut [Lanes],
) {
    let occupied = occupied.get(cpu);
    with_activation!(saved.activation, |activation| {
        for (x, dy) in x.chunks_exact_mut(spread.len()).zip(dy.chunks_exact(spread.len())) {
            for ((x, dy), (&line, &spread)) in x.iter_mut().zip(dy).zip(saved.lines.iter().zip(spread)) {
                let passed = activation.backward(cpu, on_line(x.get(cpu), line), dy.get(cpu));
                x.set(passed.mul_add(line.0, on_line(x.get(cpu), spread) * occupied));
            }
        }
    });
}

/// Likewise under a pool, for an input of this `shape`.
#[simd]
fn route<S: Simd>(
    cpu: S,
    saved: &Saved,
    (spread, occupied): (&[Line], &Lanes),
    [largest, dy]: [&[Lanes]; 2],
    shape: Shape,
    x: &mut [Lanes],
) {
    let (occupied, channels) = (occupied.get(cpu), shape.channels);
    let (flips, lines, spread) = (&saved.flips[..channels], &saved.lines[..channels], &spread[..channels]);
    for_windows!(shape, |to, window| {
        let (largest, dy) = (&largest[to..][..channels], &dy[to..][..channels]);
        for channel in 0..channels {
            let (best, flip, line) = (largest[channel].get(cpu), flips[channel], lines[channel]);
            let (slope, intercept) = (occupied * spread[channel].0, occupied * spread[channel].1);
            let mut unrouted =
                saved.activation.backward(cpu, on_line(best, line), dy[channel].get(cpu)) * (flip.0 * line.0);
            for at in window {
                let x = &mut x[at + channel];
                let value = on_line(x.get(cpu), flip);
                // Of equal values only the first is chosen, as in PyTorch.
                let routed = value.simd_eq(best).select(unrouted, splat(cpu, 0.0));
                unrouted -= routed;
                x.set(value.mul_add(slope, intercept) + routed);
            }
        }
    });
}

/// Normalises by the `running` statistics.
pub fn infer<S: Simd>(
    cpu: S,
    inputs: (&Activations, Option<&Activations>),
    shape: Shape,
    norm: Norm,
    running: &[f32],
) -> Activations {
    let line = |index: usize| {
        let slope = norm.scale[index] / (running[shape.channels + index] + norm.epsilon).sqrt();
        (slope, norm.shift[index] - slope * running[index])
    };
    let lines: Vec<Line> = (0..shape.channels).map(line).collect();
    if shape == inputs.0.shape {
        return normalise(cpu, inputs, &lines, norm.activation);
    }
    max_pool_2x2::pool(cpu, inputs.0, shape, &lines, norm.activation == Activation::Relu)
}
