//! GroupNorm and LayerNorm over channels that are fading in or out. A channel counts in the mean by its alpha, and
//! in the variance by the square of that.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::activations::{for_blocks, vectorized};
use crate::vector::{Lanes, Vector, splat};
use crate::{Activations, Norm};

/// What is normalised together.
#[derive(Clone, Copy)]
pub struct Fade<'a> {
    /// `None` is each pixel's channels.
    pub groups: Option<usize>,
    /// By channel. Each group has the same ones.
    pub alphas: &'a [f32],
}

/// The values of one group or pixel, and what each channel's count for in their mean and in their variance.
struct Set<'a> {
    pixels: Range<usize>,
    channels: Range<usize>,
    shares: &'a [[f32; 2]],
}

impl Fade<'_> {
    /// By channel, what each of its values counts for in the mean and in the variance, in an image of so many `pixels`.
    pub fn shares(self, pixels: usize) -> Vec<[f32; 2]> {
        let repeats = self.groups.map_or(1.0, |groups| pixels as f32 / groups as f32);
        let [sum, squares] =
            [1, 2].map(|power| repeats * self.alphas.iter().map(|alpha| alpha.powi(power)).sum::<f32>());
        self.alphas.iter().map(|alpha| [alpha / sum, alpha * alpha / squares]).collect()
    }

    fn sets(self, pixels: usize, shares: &[[f32; 2]]) -> impl Iterator<Item = Set<'_>> {
        let width = shares.len() / self.groups.unwrap_or(1);
        (0..self.groups.unwrap_or(pixels)).map(move |index| match self.groups {
            Some(_) => Set { pixels: 0..pixels, channels: index * width..(index + 1) * width, shares },
            None => Set { pixels: index..index + 1, channels: 0..width, shares },
        })
    }
}

/// Runs `body` with the index of each of a set's values, its channel, and that one's shares.
macro_rules! for_values {
    ($set:expr, |$at:ident, $channel:ident, $shares:pat_param| $body:expr) => {
        for pixel in $set.pixels.clone() {
            for $channel in $set.channels.clone() {
                let ($at, $shares) = (pixel * $set.shares.len() + $channel, $set.shares[$channel]);
                $body
            }
        }
    };
}

/// The mean, and the inverse of the deviation.
#[inline(always)]
fn moments<S: Simd>(cpu: S, x: &[Lanes], set: &Set, epsilon: f32) -> (Vector<S>, Vector<S>) {
    let (mut mean, mut variance) = (splat(cpu, 0.0), splat(cpu, 0.0));
    for_values!(set, |at, channel, [share, _]| mean += x[at].get(cpu) * share);
    for_values!(set, |at, channel, [_, share]| variance +=
        (x[at].get(cpu) - mean) * (x[at].get(cpu) - mean) * share);
    (mean, splat(cpu, 1.0) / (variance + epsilon).sqrt())
}

pub fn forward<S: Simd>(cpu: S, x: &Activations, fade: Fade, norm: Norm) -> Activations {
    let (mut y, pixels) = (x.reshaped(x.shape), x.shape.pixels());
    let shares = fade.shares(pixels);
    for_blocks!(cpu, 3 * x.cycles(), (x, y) in x.blocks().zip(y.blocks_mut()) => {
        for set in fade.sets(pixels, &shares) {
            let (mean, inverse) = moments(cpu, x, &set, norm.epsilon);
            for_values!(set, |at, channel, _| {
                y[at].set((x[at].get(cpu) - mean) * inverse * norm.scale[channel] + norm.shift[channel])
            });
        }
    });
    y
}

/// Turns `dy` into the input's gradient. `gradient` takes the scale's, then the shift's.
pub fn backward<S: Simd>(
    cpu: S,
    x: &Activations,
    dy: &mut Activations,
    fade: Fade,
    norm: Norm,
    gradient: &mut [f32],
) {
    let (pixels, channels) = (x.shape.pixels(), x.shape.channels);
    let shares = fade.shares(pixels);
    let totals = x.sum_blocks(cpu, x.blocks().zip(dy.blocks_mut()), 2 * channels, |(x, dy), totals| {
        vectorized!(cpu, {
            for set in fade.sets(pixels, &shares) {
                let (mean, inverse) = moments(cpu, x, &set, norm.epsilon);
                // The sums of the gradient, of its product with the standardised values, and of those values' shares.
                let [mut level, mut tilt, mut offset] = [splat(cpu, 0.0); 3];
                for_values!(set, |at, channel, [_, share]| {
                    let (standardised, passed) = ((x[at].get(cpu) - mean) * inverse, dy[at].get(cpu));
                    totals[channel].add(cpu, passed * standardised);
                    totals[channels + channel].add(cpu, passed);
                    level += passed * norm.scale[channel];
                    tilt += passed * norm.scale[channel] * standardised;
                    offset += standardised * share;
                });
                for_values!(set, |at, channel, [of_mean, of_variance]| {
                    let (standardised, passed) = ((x[at].get(cpu) - mean) * inverse, dy[at].get(cpu));
                    let through_moments =
                        (level - tilt * offset) * of_mean + tilt * standardised * of_variance;
                    dy[at].set((passed * norm.scale[channel] - through_moments) * inverse);
                });
            }
        })
    });
    gradient.copy_from_slice(&totals);
}
