//! Tap by tap, for any window.

use esper_base::Shape;
use fearless_simd::prelude::*;

use crate::activations::{for_blocks, vectorized};
use crate::per_channel::runs;
use crate::{Activations, Window};

/// From [channels, taps] to [taps, channels], or back.
fn turned(weights: &[f32], rows: usize) -> Vec<f32> {
    let columns = weights.len() / rows;
    (0..columns).flat_map(|column| weights[column..].iter().step_by(columns).copied()).collect()
}

pub fn forward<S: Simd>(
    cpu: S,
    x: &Activations,
    weights: &[f32],
    window: Window,
    shape: Shape,
) -> Activations {
    let (mut y, channels) = (x.reshaped(shape).zeroed(), shape.channels);
    let weights = turned(weights, channels);
    for_blocks!(cpu, window.area() * y.len() * 4, (input, output) in x.blocks().zip(y.blocks_mut()) => {
        for (pixel, output) in output.chunks_exact_mut(channels).enumerate() {
            for (tap, at, run) in runs(window, x.shape, shape, pixel) {
                let mut column = 0;
                while column < run {
                    let (input, weights) = (&input[at + column..], &weights[tap * channels + column..]);
                    for ((output, input), &weight) in output.iter_mut().zip(input).zip(weights) {
                        output.set(input.get(cpu).mul_add(weight, output.get(cpu)));
                    }
                    column += channels;
                }
            }
        }
    });
    y
}

/// Returns the input's gradient, and writes the weights'.
pub fn backward<S: Simd>(
    cpu: S,
    x: &Activations,
    dy: &Activations,
    weights: &[f32],
    window: Window,
    gradient: &mut [f32],
) -> Activations {
    let (shape, channels) = (dy.shape, dy.shape.channels);
    let (mut dx, weights) = (x.reshaped(x.shape).zeroed(), turned(weights, channels));
    let blocks = x.blocks().zip(dx.blocks_mut()).zip(dy.blocks());
    let totals = dy.sum_blocks(cpu, blocks, weights.len(), |((input, dx), dy), sums| {
        vectorized!(
            cpu,
            for (pixel, dy) in dy.chunks_exact(channels).enumerate() {
                for (tap, at, run) in runs(window, x.shape, shape, pixel) {
                    let of_taps =
                        weights[tap * channels..][..run].iter().zip(&mut sums[tap * channels..][..run]);
                    let mut channel = 0;
                    for ((input, dx), (&weight, sum)) in
                        input[at..at + run].iter().zip(&mut dx[at..at + run]).zip(of_taps)
                    {
                        let dy = dy[channel].get(cpu);
                        sum.set(input.get(cpu).mul_add(dy, sum.get(cpu)));
                        dx.set(dy.mul_add(weight, dx.get(cpu)));
                        channel = if channel + 1 == channels { 0 } else { channel + 1 };
                    }
                }
            }
        )
    });
    gradient.copy_from_slice(&turned(&totals, window.area()));
    dx
}
