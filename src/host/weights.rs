//! A network's numbers, and the optimiser step on them.

use bevy_ecs::prelude::Component;
use rand::RngExt;

use super::plan::{Init, Plan};
use crate::random::Stream;
use crate::scene::{Optimizer, Training};
use crate::tensor::squared_norm;

pub(super) const ADAM_BETA2: f32 = 0.999;
pub(super) const ADAM_EPSILON: f32 = 1e-8;
/// Added to a gradient's norm before it divides the clipping limit, as PyTorch does.
pub(super) const CLIP_EPSILON: f32 = 1e-6;

/// The parameters and optimiser state of a host or a seed, flat, as its [`Plan`] lays them out.
///
/// Between systems they rest here, in main memory. A cohort on a GPU stacks and uploads them in
/// one copy, so spawning, snapshots and rollbacks launch no kernel.
#[derive(Component, Debug, Clone, Default, PartialEq)]
pub(crate) struct Weights {
    pub values: Vec<f32>,
    /// BatchNorm's running statistics.
    pub statistics: Vec<f32>,
    /// SGD's momentum, or Adam's first moment.
    pub momentum: Vec<f32>,
    /// Adam's second moment.
    pub variance: Vec<f32>,
    pub steps: u32,
}

impl Weights {
    pub fn new(plan: &Plan, mut stream: Stream) -> Self {
        let mut values = Vec::with_capacity(plan.parameters());
        for tensor in &plan.tensors {
            values.extend(tensor.range.clone().map(|_| match tensor.init {
                Init::FanIn(inputs) => stream.random_range(-1.0..1.0) / (inputs as f32).sqrt(),
                Init::Normal => stream.sample(rand_distr::StandardNormal),
                Init::Constant(value) => value,
            }));
        }
        let starts = |channels: usize| {
            [0.0, 1.0].into_iter().flat_map(move |value| std::iter::repeat_n(value, channels))
        };
        let statistics = plan.statistics.iter().flat_map(|(_, range)| starts(range.len() / 2)).collect();
        let zeros = vec![0.0; values.len()];
        Self { values, statistics, momentum: zeros.clone(), variance: zeros, steps: 0 }
    }

    /// Takes the length of `fresh` after a change of blend: drops a gate, or adopts `fresh`'s.
    pub fn refit(&mut self, fresh: &Self) {
        let length = fresh.values.len();
        self.values.truncate(length);
        self.values.extend_from_slice(&fresh.values[self.values.len()..]);
        self.momentum.resize(length, 0.0);
        self.variance.resize(length, 0.0);
    }

    pub fn clear_momentum(&mut self) {
        self.momentum.fill(0.0);
        self.variance.fill(0.0);
        self.steps = 0;
    }

    pub fn is_finite(&self) -> bool {
        // No early exit, so that this vectorises.
        [&self.values, &self.statistics]
            .iter()
            .all(|values| values.iter().fold(true, |finite, value| finite & value.is_finite()))
    }

    /// Clips `gradient` and steps the parameters that it covers, which may stop short of a gate.
    pub(super) fn step(&mut self, gradient: &[f32], rule: &StepRule) {
        self.steps += 1;
        let StepRule { lr, beta, decay, .. } = *rule;
        // `clamp` keeps a NaN, as PyTorch does; `min` would hide it.
        let clip = (rule.max_norm / (squared_norm(gradient).sqrt() + CLIP_EPSILON)).clamp(0.0, 1.0);
        let state = self.values.iter_mut().zip(&mut self.momentum).zip(gradient);
        match rule.optimizer {
            Optimizer::Sgd => {
                for ((value, momentum), gradient) in state {
                    *momentum = beta * *momentum + (clip * gradient + decay * *value);
                    *value -= lr * *momentum;
                }
            }
            Optimizer::AdamW => {
                let (first, second) = rule.bias_corrections(self.steps);
                for (((value, momentum), gradient), variance) in state.zip(&mut self.variance) {
                    let gradient = clip * gradient;
                    *momentum = beta * *momentum + (1.0 - beta) * gradient;
                    *variance = ADAM_BETA2 * *variance + (1.0 - ADAM_BETA2) * gradient * gradient;
                    let step = *momentum / first / ((*variance / second).sqrt() + ADAM_EPSILON);
                    *value = *value * (1.0 - lr * decay) - lr * step;
                }
            }
        }
    }
}

/// An optimiser's settings for one epoch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StepRule {
    pub optimizer: Optimizer,
    pub lr: f32,
    pub beta: f32,
    pub decay: f32,
    pub max_norm: f32,
    pub norm_momentum: f32,
}

impl StepRule {
    /// The host's rule.
    pub fn new(training: &Training, lr: f64) -> Self {
        Self {
            optimizer: training.optimizer,
            lr: lr as f32,
            beta: training.momentum as f32,
            decay: training.weight_decay as f32,
            max_norm: training.max_grad_norm as f32,
            norm_momentum: training.norm_momentum as f32,
        }
    }

    pub fn for_seeds(self) -> Self {
        Self { decay: 0.0, ..self }
    }

    /// What Adam divides its two moments by in step `step`, from 1.
    pub fn bias_corrections(&self, step: u32) -> (f32, f32) {
        let correction = |beta: f32| (1.0 - f64::from(beta).powf(f64::from(step))) as f32;
        (correction(self.beta), correction(ADAM_BETA2))
    }
}
