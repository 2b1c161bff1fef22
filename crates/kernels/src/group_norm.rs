//! One group of a GroupNorm, and LayerNorm. Each example is a lane, so its statistics need no reduction
//! across lanes.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::vector::{Lanes, Vector, splat, through_relu};
use crate::{Activations, Norm, parallel};

/// The mean of `term` over `values`, in four sums so that additions overlap.
#[inline(always)]
fn mean_of<S: Simd>(cpu: S, values: &[Lanes], term: impl Fn(Vector<S>) -> Vector<S>) -> Vector<S> {
    let (fours, rest) = values.as_chunks::<4>();
    let mut sums = [splat(cpu, 0.0); 4];
    for four in fours {
        for (sum, value) in sums.iter_mut().zip(four) {
            *sum += term(value.get(cpu));
        }
    }
    for value in rest {
        sums[0] += term(value.get(cpu));
    }
    (sums[0] + sums[1] + sums[2] + sums[3]) * (values.len() as f32).recip()
}

/// Appends each group's mean and inverse deviation to `moments`. A group is `group` values in a row.
pub fn forward<S: Simd>(
    cpu: S,
    x: &Activations,
    group: usize,
    norm: Norm,
    moments: &mut Vec<[Lanes; 2]>,
) -> Activations {
    let (mut y, earlier) = (x.reshaped(x.shape), moments.len());
    moments.resize(earlier + x.len() / group, [Lanes::default(); 2]);
    let blocks = x.blocks().zip(y.blocks_mut()).zip(moments[earlier..].chunks_mut(x.shape.len() / group));
    parallel::each(blocks, 2 * x.cycles(), |((x, y), moments)| normalise(cpu, x, norm, y, moments));
    y
}

#[simd]
fn normalise<S: Simd>(cpu: S, x: &[Lanes], norm: Norm, y: &mut [Lanes], moments: &mut [[Lanes; 2]]) {
    let (channels, group) = (norm.scale.len(), x.len() / moments.len());
    for ((input, output), moments) in x.chunks_exact(group).zip(y.chunks_exact_mut(group)).zip(moments) {
        let mean = mean_of(
            cpu,
            input,
            #[inline(always)]
            |value| value,
        );
        let variance = mean_of(
            cpu,
            input,
            #[inline(always)]
            |value| (value - mean) * (value - mean),
        );
        let inverse = splat(cpu, 1.0) / (variance + norm.epsilon).sqrt();
        moments[0].set(mean);
        moments[1].set(inverse);
        for (input, output) in input.chunks_exact(channels).zip(output.chunks_exact_mut(channels)) {
            for ((input, output), (&scale, &shift)) in
                input.iter().zip(output).zip(norm.scale.iter().zip(norm.shift))
            {
                output
                    .set(norm.activation.of(cpu, ((input.get(cpu) - mean) * inverse).mul_add(scale, shift)));
            }
        }
    }
}

/// Turns `dy` into the input's gradient. `rectified` is the output, if a ReLU made it. `gradient`
/// takes the scale's, then the shift's.
pub fn backward<S: Simd>(
    cpu: S,
    x: &Activations,
    rectified: Option<&Activations>,
    dy: &mut Activations,
    moments: &[[Lanes; 2]],
    scale: &[f32],
    gradient: [&mut [f32]; 2],
) {
    let blocks = dy.blocks_mut().zip(moments.chunks(moments.len() / x.blocks().len())).enumerate();
    let totals = x.sum_blocks(cpu, blocks, 2 * scale.len(), |(block, (dy, moments)), totals| {
        block_backward(cpu, x.block(block), rectified.map(|y| y.block(block)), dy, moments, scale, totals);
    });
    gradient.into_iter().flatten().zip(totals).for_each(|(gradient, total)| *gradient = total);
}

#[simd]
fn block_backward<S: Simd>(
    cpu: S,
    x: &[Lanes],
    rectified: Option<&[Lanes]>,
    dy: &mut [Lanes],
    moments: &[[Lanes; 2]],
    scale: &[f32],
    totals: &mut [Lanes],
) {
    let (channels, group) = (scale.len(), x.len() / moments.len());
    for (index, ((input, dy), [mean, inverse])) in
        x.chunks_exact(group).zip(dy.chunks_exact_mut(group)).zip(moments).enumerate()
    {
        let (mean, inverse) = (mean.get(cpu), inverse.get(cpu));
        let output = rectified.map(|y| &y[index * group..][..group]);
        let (mut group_sum, mut group_products) = (splat(cpu, 0.0), splat(cpu, 0.0));
        for (channel, &scale) in scale.iter().enumerate() {
            let (mut sum, mut products, mut at) = (splat(cpu, 0.0), splat(cpu, 0.0), channel);
            while at < group {
                let mut passed = dy[at].get(cpu);
                if let Some(output) = output {
                    passed = through_relu(cpu, output[at].get(cpu), passed);
                }
                sum += passed;
                products = passed.mul_add(input[at].get(cpu) - mean, products);
                dy[at].set(passed * scale);
                at += channels;
            }
            products *= inverse;
            totals[channel].add(cpu, products);
            totals[channels + channel].add(cpu, sum);
            group_sum = sum.mul_add(scale, group_sum);
            group_products = products.mul_add(scale, group_products);
        }
        let share = -inverse * (group as f32).recip();
        let (slope, intercept) = (share * inverse * group_products, share * group_sum);
        for (dy, input) in dy.iter_mut().zip(input) {
            dy.set(dy.get(cpu).mul_add(inverse, (input.get(cpu) - mean).mul_add(slope, intercept)));
        }
    }
}
