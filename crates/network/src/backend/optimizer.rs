//! The optimiser step on a network's numbers.

use esper_kernels::{parallel, squared_norm};
use serde::{Deserialize, Serialize};

use crate::{LateGate, Role, Weights};

pub const ADAM_BETA2: f32 = 0.999;
pub const ADAM_EPSILON: f32 = 1e-8;
/// Added to a gradient's norm before it divides the clipping limit, as PyTorch does.
pub const CLIP_EPSILON: f32 = 1e-6;

/// The parameters that a thread takes at once.
const RUN: usize = 1 << 13;

/// The optimiser of hosts and seeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Optimizer {
    /// Stochastic gradient descent with momentum.
    Sgd,
    /// Adam with decoupled weight decay.
    AdamW,
}

impl Weights {
    /// Counts `steps` steps of the first `covered` parameters.
    pub fn count_steps(&mut self, steps: u32, covered: usize) {
        self.steps += steps;
        if covered < self.values.len() {
            self.gate = LateGate { start: Some(covered), missed_steps: self.gate.missed_steps + steps };
        }
    }

    /// Steps the parameters that `gradient` covers, which may stop short of a gate, along `clip` times it.
    pub fn step(&mut self, gradient: &[f32], clip: f32, rule: &StepRule) {
        self.count_steps(1, gradient.len());
        let (gate, end) = (self.gate.start.unwrap_or(gradient.len()), gradient.len());
        for (part, steps) in [(0..gate, self.steps), (gate..end, self.steps - self.gate.missed_steps)] {
            let [values, momentum, variance] = [&mut self.values, &mut self.momentum, &mut self.variance]
                .map(|numbers| numbers[part.clone()].chunks_mut(RUN));
            let runs = values.zip(momentum).zip(variance).zip(gradient[part.clone()].chunks(RUN));
            parallel::each(runs, 2 * part.len(), |(((values, momentum), variance), gradient)| {
                rule.apply(steps, clip, gradient, [values, momentum, variance]);
            });
        }
    }
}

/// An optimiser's settings for one epoch.
#[derive(Debug, Clone, Copy)]
pub struct StepRule {
    pub optimizer: Optimizer,
    pub lr: f32,
    pub beta: f32,
    pub decay: f32,
    pub max_norm: f32,
    pub norm_momentum: f32,
    /// Whether seeds decay as their host does, and are clipped together with it.
    pub seeds_as_host: bool,
}

impl StepRule {
    /// What `gradients` that are clipped together are multiplied by.
    pub fn clip(&self, gradients: &[Vec<f32>]) -> f32 {
        let sum_of_squares = |gradient: &Vec<f32>| {
            let mut squares = vec![0.0; gradient.len().div_ceil(RUN)];
            let runs = gradient.chunks(RUN).zip(&mut squares);
            parallel::each(runs, gradient.len(), |(run, square)| *square = squared_norm(run));
            squares.iter().sum::<f32>()
        };
        // `clamp` keeps a NaN, as PyTorch does; `min` would hide it.
        (self.max_norm / (gradients.iter().map(sum_of_squares).sum::<f32>().sqrt() + CLIP_EPSILON))
            .clamp(0.0, 1.0)
    }

    /// Takes step number `step`, from 1, along `clip` times `gradient`.
    fn apply(&self, step: u32, clip: f32, gradient: &[f32], [values, momentum, variance]: [&mut [f32]; 3]) {
        let Self { lr, beta, decay, .. } = *self;
        let state = values.iter_mut().zip(momentum).zip(gradient);
        match self.optimizer {
            Optimizer::Sgd => {
                for ((value, momentum), gradient) in state {
                    *momentum = beta * *momentum + (clip * gradient + decay * *value);
                    *value -= lr * *momentum;
                }
            }
            Optimizer::AdamW => {
                let (first, second) = self.bias_corrections(step);
                for (((value, momentum), gradient), variance) in state.zip(variance) {
                    let gradient = clip * gradient;
                    *momentum = beta * *momentum + (1.0 - beta) * gradient;
                    *variance = ADAM_BETA2 * *variance + (1.0 - ADAM_BETA2) * gradient * gradient;
                    let step = *momentum / first / ((*variance / second).sqrt() + ADAM_EPSILON);
                    *value = *value * (1.0 - lr * decay) - lr * step;
                }
            }
        }
    }

    pub fn for_seeds(self) -> Self {
        if self.seeds_as_host { self } else { Self { decay: 0.0, ..self } }
    }

    /// BatchNorm's momentum in a seed. A frozen one's statistics stay as they are.
    pub fn norm_momentum_for(&self, role: Role) -> f32 {
        if role == Role::Frozen { 0.0 } else { self.norm_momentum }
    }

    /// What Adam divides its two moments by in step `step`, from 1.
    pub fn bias_corrections(&self, step: u32) -> (f32, f32) {
        let correction = |beta: f32| (1.0 - f64::from(beta).powf(f64::from(step))) as f32;
        (correction(self.beta), correction(ADAM_BETA2))
    }
}
