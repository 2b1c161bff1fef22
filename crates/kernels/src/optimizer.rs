//! The optimisers' steps on the CPU, for hosts, seeds and policies alike.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use crate::activations::vectorized;
use crate::newton_schulz::orthogonalize;
use crate::{parallel, squared_norm};

/// Added to a gradient's norm before it divides the clipping limit, as PyTorch does.
pub const CLIP_EPSILON: f32 = 1e-6;
/// The parameters that a thread takes at once.
const RUN: usize = 1 << 13;

/// Some parameters, with their gradient and an optimiser's state.
pub struct Parameters<'a> {
    pub values: &'a mut [f32],
    pub momentum: &'a mut [f32],
    /// Adam's second moment.
    pub variance: &'a mut [f32],
    pub gradient: &'a [f32],
    /// What the gradient is multiplied by.
    pub clip: f32,
}

impl Parameters<'_> {
    /// Calls `update` with each one's value, momentum, variance and clipped gradient.
    fn each(self, update: impl Fn(&mut f32, &mut f32, &mut f32, f32) + Sync) {
        let (Self { values, momentum, variance, gradient, clip }, level) = (self, Level::new());
        let runs = values.chunks_mut(RUN).zip(momentum.chunks_mut(RUN)).zip(variance.chunks_mut(RUN));
        parallel::each(
            runs.zip(gradient.chunks(RUN)),
            gradient.len(),
            |(((values, momentum), variance), gradient)| {
                dispatch!(level, cpu => vectorized!(cpu, {
                    for (((value, momentum), variance), gradient) in values.iter_mut().zip(momentum).zip(variance).zip(gradient) {
                        update(value, momentum, variance, clip * gradient);
                    }
                }))
            },
        );
    }
}

/// What `gradients` are multiplied by, so that together they have a norm of at most `max_norm`.
pub fn clip(gradients: &[Vec<f32>], max_norm: f32) -> f32 {
    let sum_of_squares = |gradient: &Vec<f32>| {
        if gradient.len() <= RUN {
            return squared_norm(gradient);
        }
        let mut squares = vec![0.0; gradient.len().div_ceil(RUN)];
        let runs = gradient.chunks(RUN).zip(&mut squares);
        parallel::each(runs, gradient.len(), |(run, square)| *square = squared_norm(run));
        squares.iter().sum::<f32>()
    };
    // `clamp` keeps a NaN, as PyTorch does; `min` would hide it.
    (max_norm / (gradients.iter().map(sum_of_squares).sum::<f32>().sqrt() + CLIP_EPSILON)).clamp(0.0, 1.0)
}

/// The moments of an idle weight decay into subnormal numbers, which many CPUs handle very slowly.
#[inline(always)]
fn flushed(value: f32) -> f32 {
    if value.abs() < 1e-30 { 0.0 } else { value }
}

/// Stochastic gradient descent with momentum.
#[derive(Debug, Clone, Copy)]
pub struct Sgd {
    pub lr: f32,
    pub beta: f32,
    pub decay: f32,
}

impl Sgd {
    pub fn step(self, parameters: Parameters) {
        let Self { lr, beta, decay } = self;
        parameters.each(
            #[inline(always)]
            |value, momentum, _, gradient| {
                *momentum = flushed(beta * *momentum + (gradient + decay * *value));
                *value -= lr * *momentum;
            },
        );
    }
}

/// Adam with decoupled weight decay.
#[derive(Debug, Clone, Copy)]
pub struct AdamW {
    pub lr: f64,
    pub betas: [f64; 2],
    pub epsilon: f32,
    pub decay: f64,
}

impl AdamW {
    /// Takes step `number`, from 1.
    pub fn step(self, number: u64, parameters: Parameters) {
        let Self { lr, betas, epsilon, decay } = self;
        let [first, second] = betas.map(|beta| 1.0 - beta.powf(number as f64));
        let (rate, correction, kept) =
            ((lr / first) as f32, second.recip() as f32, (1.0 - lr * decay) as f32);
        let shares = betas.map(|beta| (1.0 - beta) as f32);
        parameters.each(
            #[inline(always)]
            |value, momentum, variance, gradient| {
                *momentum = flushed(*momentum + shares[0] * (gradient - *momentum));
                *variance = flushed(*variance + shares[1] * (gradient * gradient - *variance));
                *value = *value * kept - rate * *momentum / ((*variance * correction).sqrt() + epsilon);
            },
        );
    }
}

/// Steps a matrix along its Nesterov momentum, made nearly orthogonal (Jordan and others, 2024).
#[derive(Debug, Clone, Copy)]
pub struct Muon {
    pub lr: f32,
    pub beta: f32,
    pub decay: f32,
}

impl Muon {
    /// What the rate is multiplied by, so that a step is as large as AdamW's (Liu and others, 2025).
    pub fn gain([rows, columns]: [usize; 2]) -> f32 {
        0.2 * (rows.max(columns) as f32).sqrt()
    }

    pub fn step(self, shape: [usize; 2], parameters: Parameters) {
        let (Self { lr, beta, decay }, Parameters { values, momentum, gradient, clip, .. }) =
            (self, parameters);
        let nesterov = |(momentum, gradient): (&mut f32, &f32)| {
            let gradient = clip * gradient;
            *momentum = flushed(*momentum + (1.0 - beta) * (gradient - *momentum));
            gradient + beta * (*momentum - gradient)
        };
        let mut direction: Vec<f32> = momentum.iter_mut().zip(gradient).map(nesterov).collect();
        orthogonalize(&mut direction, shape);
        let (kept, rate) = (1.0 - lr * decay, lr * Self::gain(shape));
        values
            .iter_mut()
            .zip(direction)
            .for_each(|(value, direction)| *value = *value * kept - rate * direction);
    }
}
