//! The layers that only sequences have: embedding and attention.

use esper_base::Shape;
use fearless_simd::prelude::*;

use crate::Activations;
use crate::activations::for_blocks;
use crate::vector::{Lanes, Vector, exp, splat};

/// Each lane of `x` holds a token's number.
pub fn embed(x: &Activations, shape: Shape, table: &[f32], positions: &[f32]) -> Activations {
    let (mut y, channels) = (x.reshaped(shape), shape.channels);
    let places = positions.chunks_exact(channels).cycle();
    for ((pixel, tokens), position) in y.chunks_exact_mut(channels).zip(x.iter()).zip(places) {
        let rows = tokens.0.map(|token| &table[token as usize * channels..][..channels]);
        for (channel, (output, position)) in pixel.iter_mut().zip(position).enumerate() {
            output.0.iter_mut().zip(&rows).for_each(|(lane, row)| *lane = row[channel] + position);
        }
    }
    y
}

/// `gradient` takes the table's, then the positions'.
pub fn embed_backward(x: &Activations, dy: &Activations, gradient: &mut [f32]) {
    let Shape { width, channels, .. } = dy.shape;
    gradient.fill(0.0);
    let (table, positions) = gradient.split_at_mut(gradient.len() - width * channels);
    for (index, (pixel, tokens)) in dy.chunks_exact(channels).zip(x.iter()).enumerate() {
        for (lane, &token) in tokens.0.iter().enumerate() {
            let row = &mut table[token as usize * channels..][..channels];
            row.iter_mut().zip(pixel).for_each(|(sum, dy)| *sum += dy.0[lane]);
        }
        for (sum, dy) in positions[index % width * channels..].iter_mut().zip(pixel) {
            *sum += dy.0.iter().sum::<f32>();
        }
    }
}

/// Where one head's values lie in a block of [tokens, queries keys and values, heads, size].
#[derive(Clone, Copy)]
struct Head {
    start: usize,
    size: usize,
    channels: usize,
}

const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

impl Head {
    #[inline(always)]
    fn input(self, token: usize, part: usize) -> std::ops::Range<usize> {
        let start = (3 * token + part) * self.channels + self.start;
        start..start + self.size
    }

    #[inline(always)]
    fn output(self, token: usize) -> std::ops::Range<usize> {
        let start = token * self.channels + self.start;
        start..start + self.size
    }
}

#[inline(always)]
fn dot<S: Simd>(cpu: S, a: &[Lanes], b: &[Lanes]) -> Vector<S> {
    let mut sum = splat(cpu, 0.0);
    for (a, b) in a.iter().zip(b) {
        sum = a.get(cpu).mul_add(b.get(cpu), sum);
    }
    sum
}

#[inline(always)]
fn add_scaled<S: Simd>(cpu: S, sums: &mut [Lanes], factor: Vector<S>, values: &[Lanes]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        sum.set(value.get(cpu).mul_add(factor, sum.get(cpu)));
    }
}

/// Also returns the attention weights: [heads, tokens, window], of which early tokens use the start.
pub fn attend<S: Simd>(
    cpu: S,
    x: &Activations,
    shape: Shape,
    heads: usize,
    window: usize,
) -> (Activations, Activations) {
    let (channels, size) = (shape.channels, shape.channels / heads);
    let scale = (size as f32).sqrt().recip();
    let mut y = x.reshaped(shape).zeroed();
    let mut weights = x.reshaped(Shape { height: heads, width: shape.width, channels: window });
    for_blocks!(cpu, window * y.cycles() / 2, ((input, output), weights) in x.blocks().zip(y.blocks_mut()).zip(weights.blocks_mut()) => {
        for (row, weights) in weights.chunks_exact_mut(window).enumerate() {
            let (head, token) = (Head { start: row / shape.width * size, size, channels }, row % shape.width);
            let (first, query) = ((token + 1).saturating_sub(window), &input[head.input(token, QUERY)]);
            let weights = &mut weights[..=token - first];
            let (mut largest, mut total) = (splat(cpu, f32::MIN), splat(cpu, 0.0));
            for (seen, weight) in (first..).zip(weights.iter_mut()) {
                let score = dot(cpu, query, &input[head.input(seen, KEY)]) * scale;
                largest = score.simd_gt(largest).select(score, largest);
                weight.set(score);
            }
            for weight in weights.iter_mut() {
                // Weights any smaller only make subnormal products, which are slow.
                let gap = weight.get(cpu) - largest;
                weight.set(gap.simd_lt(-30.0).select(splat(cpu, 0.0), exp(cpu, gap)));
                total += weight.get(cpu);
            }
            let (inverse, output) = (splat(cpu, 1.0) / total, &mut output[head.output(token)]);
            for (seen, weight) in (first..).zip(weights) {
                weight.set(weight.get(cpu) * inverse);
                add_scaled(cpu, output, weight.get(cpu), &input[head.input(seen, VALUE)]);
            }
        }
    });
    (y, weights)
}

pub fn attend_backward<S: Simd>(
    cpu: S,
    x: &Activations,
    weights: &Activations,
    dy: &Activations,
) -> Activations {
    let Shape { height: heads, width: tokens, channels: window } = weights.shape;
    let (channels, size) = (dy.shape.channels, dy.shape.channels / heads);
    let scale = (size as f32).sqrt().recip();
    let mut dx = x.reshaped(x.shape).zeroed();
    for_blocks!(cpu, window * dy.cycles(), (((input, dx), dy), weights) in x.blocks().zip(dx.blocks_mut()).zip(dy.blocks()).zip(weights.blocks()) => {
        let mut gradients = vec![Lanes::default(); window];
        for (row, weights) in weights.chunks_exact(window).enumerate() {
            let (head, token) = (Head { start: row / tokens * size, size, channels }, row % tokens);
            let (first, dy) = ((token + 1).saturating_sub(window), &dy[head.output(token)]);
            let (weights, mut mean) = (&weights[..=token - first], splat(cpu, 0.0));
            for ((seen, weight), slope) in (first..).zip(weights).zip(&mut gradients) {
                slope.set(dot(cpu, dy, &input[head.input(seen, VALUE)]));
                mean = weight.get(cpu).mul_add(slope.get(cpu), mean);
                add_scaled(cpu, &mut dx[head.input(seen, VALUE)], weight.get(cpu), dy);
            }
            for ((seen, weight), slope) in (first..).zip(weights).zip(&gradients) {
                let of_score = weight.get(cpu) * (slope.get(cpu) - mean) * scale;
                add_scaled(cpu, &mut dx[head.input(token, QUERY)], of_score, &input[head.input(seen, KEY)]);
                add_scaled(cpu, &mut dx[head.input(seen, KEY)], of_score, &input[head.input(token, QUERY)]);
            }
        }
    });
    dx
}
