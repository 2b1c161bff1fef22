//! Elementwise layers, broadcasts and reductions.

use esper_base::Shape;
use fearless_simd::prelude::*;

use crate::activations::{for_blocks, vectorized};
use crate::vector::{LANES, Lanes, Vector};
use crate::{Activations, dropout};

/// `function` must be `#[inline(always)]`, here and below, to be compiled for the CPU's features.
pub fn map<S: Simd>(
    cpu: S,
    x: &Activations,
    function: impl Fn(Vector<S>) -> Vector<S> + Sync,
) -> Activations {
    let mut y = x.reshaped(x.shape);
    y.for_runs(|start, y| {
        vectorized!(
            cpu,
            for (y, x) in y.iter_mut().zip(&x[start..]) {
                y.set(function(x.get(cpu)));
            }
        )
    });
    y
}

/// Replaces each value of `x` by `function` of it and of `other`'s.
pub fn update<S: Simd>(
    cpu: S,
    mut x: Activations,
    other: &Activations,
    function: impl Fn(Vector<S>, Vector<S>) -> Vector<S> + Sync,
) -> Activations {
    x.for_runs(|start, x| {
        vectorized!(
            cpu,
            for (x, other) in x.iter_mut().zip(&other[start..]) {
                x.set(function(x.get(cpu), other.get(cpu)));
            }
        )
    });
    x
}

pub fn scaled<S: Simd>(cpu: S, x: &Activations, factor: f32) -> Activations {
    map(
        cpu,
        x,
        #[inline(always)]
        |x| x * factor,
    )
}

/// `x + factor * other`.
pub fn sum<S: Simd>(cpu: S, x: &Activations, factor: f32, other: &Activations) -> Activations {
    let mut y = x.reshaped(x.shape);
    y.for_runs(|start, y| {
        vectorized!(
            cpu,
            for ((y, x), other) in y.iter_mut().zip(&x[start..]).zip(&other[start..]) {
                y.set(other.get(cpu).mul_add(factor, x.get(cpu)));
            }
        )
    });
    y
}

/// `factor * x + other`, in `x`'s place.
pub fn scale_and_add<S: Simd>(cpu: S, x: Activations, factor: f32, other: &Activations) -> Activations {
    update(
        cpu,
        x,
        other,
        #[inline(always)]
        |x, other| x.mul_add(factor, other),
    )
}

pub fn dot<S: Simd>(cpu: S, a: &Activations, b: &Activations) -> f32 {
    a.sum_blocks(cpu, a.blocks().zip(b.blocks()), 1, |(a, b), total| {
        vectorized!(cpu, {
            let mut sum = total[0].get(cpu);
            for (a, b) in a.iter().zip(b) {
                sum = a.get(cpu).mul_add(b.get(cpu), sum);
            }
            total[0].set(sum);
        })
    })[0]
}

/// Calls `visit` with each index of a block of `whole`, and the index that broadcasts to it from `part`, a
/// shape that may have a single pixel or channel.
#[inline(always)]
fn for_broadcast(whole: Shape, part: Shape, mut visit: impl FnMut(usize, usize)) {
    let (pixel_step, channel_step) =
        (if part.pixels() == 1 { 0 } else { part.channels }, usize::from(part.channels > 1));
    for pixel in 0..whole.pixels() {
        for channel in 0..whole.channels {
            visit(pixel * whole.channels + channel, pixel * pixel_step + channel * channel_step);
        }
    }
}

/// `x` times `other`, which is broadcast.
pub fn multiply<S: Simd>(cpu: S, x: &Activations, other: &Activations) -> Activations {
    let mut y = x.reshaped(x.shape);
    for_blocks!(cpu, x.cycles(), ((product, whole), part) in y.blocks_mut().zip(x.blocks()).zip(other.blocks()) => {
        for_broadcast(
            x.shape,
            other.shape,
            #[inline(always)]
            |at, from| product[at].set(whole[at].get(cpu) * part[from].get(cpu)),
        );
    });
    y
}

/// `a` times `b`, summed down to `shape`.
pub fn multiply_down<S: Simd>(cpu: S, a: &Activations, b: &Activations, shape: Shape) -> Activations {
    let mut y = a.reshaped(shape).zeroed();
    for_blocks!(cpu, a.cycles(), ((sums, first), second) in y.blocks_mut().zip(a.blocks()).zip(b.blocks()) => {
        for_broadcast(
            a.shape,
            shape,
            #[inline(always)]
            |at, to| sums[to].add(cpu, first[at].get(cpu) * second[at].get(cpu)),
        );
    });
    y
}

pub fn mean<S: Simd>(cpu: S, x: &Activations, shape: Shape) -> Activations {
    let (mut y, share) = (x.reshaped(shape).zeroed(), (x.shape.pixels() as f32).recip());
    for_blocks!(cpu, x.cycles(), (input, output) in x.blocks().zip(y.blocks_mut()) => {
        for pixel in input.chunks_exact(shape.channels) {
            for (sum, value) in output.iter_mut().zip(pixel) {
                sum.add(cpu, value.get(cpu));
            }
        }
        for sum in output {
            sum.set(sum.get(cpu) * share);
        }
    });
    y
}

pub fn mean_backward<S: Simd>(cpu: S, dy: &Activations, shape: Shape) -> Activations {
    let (mut dx, share) = (dy.reshaped(shape), (shape.pixels() as f32).recip());
    for_blocks!(cpu, dx.cycles(), (dx, dy) in dx.blocks_mut().zip(dy.blocks()) => {
        for pixel in dx.chunks_exact_mut(shape.channels) {
            for (dx, dy) in pixel.iter_mut().zip(dy) {
                dx.set(dy.get(cpu) * share);
            }
        }
    });
    dx
}

pub fn add_bias<S: Simd>(cpu: S, x: &mut Activations, bias: &[f32]) {
    x.for_runs(|_, x| {
        vectorized!(
            cpu,
            for pixel in x.chunks_exact_mut(bias.len()) {
                for (x, &bias) in pixel.iter_mut().zip(bias) {
                    x.set(x.get(cpu) + bias);
                }
            }
        )
    });
}

/// `scale * x + offset` in `x`'s place, with the pairs repeated over its values.
pub fn rescaled<S: Simd>(cpu: S, mut x: Activations, scale: &[f32], offset: &[f32]) -> Activations {
    x.for_runs_of(scale.len(), |_, x| {
        vectorized!(
            cpu,
            for pixel in x.chunks_exact_mut(scale.len()) {
                for ((x, &scale), &offset) in pixel.iter_mut().zip(scale).zip(offset) {
                    x.set(x.get(cpu).mul_add(scale, offset));
                }
            }
        )
    });
    x
}

/// `x` times the dropout mask of `key`, in its place.
pub fn dropped<S: Simd>(cpu: S, mut x: Activations, rate: f32, key: u32) -> Activations {
    let (threshold, gain, length) = (dropout::threshold(rate), (1.0 - rate).recip(), x.shape.len());
    for_blocks!(cpu, 2 * x.cycles(), (block, values) in x.blocks_mut().enumerate() => {
        let starts: [u32; LANES] =
            std::array::from_fn(|lane| key.wrapping_add(((block * LANES + lane) * length) as u32));
        for (index, value) in values.iter_mut().enumerate() {
            let mut mask = Lanes::default();
            for (factor, start) in mask.0.iter_mut().zip(starts) {
                *factor =
                    if dropout::mix(start.wrapping_add(index as u32)) >= threshold { gain } else { 0.0 };
            }
            value.set(value.get(cpu) * mask.get(cpu));
        }
    });
    x
}

pub fn bias_gradient<S: Simd>(cpu: S, dy: &Activations, gradient: &mut [f32]) {
    let totals = dy.sum_blocks(cpu, dy.blocks(), gradient.len(), |dy, sums| {
        vectorized!(
            cpu,
            for pixel in dy.chunks_exact(sums.len()) {
                for (sum, dy) in sums.iter_mut().zip(pixel) {
                    sum.add(cpu, dy.get(cpu));
                }
            }
        )
    });
    gradient.copy_from_slice(&totals);
}
