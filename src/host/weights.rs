//! A network's numbers, and the optimiser step on them.

use bevy_ecs::prelude::Component;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::plan::{Init, Plan};
use crate::random::Stream;
use crate::scene::{Optimizer, Training};
use crate::tensor::{Archive, squared_norm};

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
    pub gate: LateGate,
}

/// A gate that has taken fewer steps than its seed: it sat out Training, or came with a change of blend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LateGate {
    /// The index of its first parameter, if it has missed any step.
    pub start: Option<usize>,
    pub missed_steps: u32,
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
        Self {
            values,
            statistics,
            momentum: zeros.clone(),
            variance: zeros,
            steps: 0,
            gate: LateGate::default(),
        }
    }

    /// Takes the length of `fresh` after a change of blend: drops a gate, or adopts `fresh`'s.
    pub fn refit(&mut self, fresh: &Self) {
        let (length, had) = (fresh.values.len(), self.values.len());
        if length != had {
            self.gate = if length > had {
                LateGate { start: Some(had), missed_steps: self.steps }
            } else {
                LateGate::default()
            };
        }
        self.values.truncate(length);
        self.values.extend_from_slice(&fresh.values[self.values.len()..]);
        self.momentum.resize(length, 0.0);
        self.variance.resize(length, 0.0);
    }

    pub fn clear_momentum(&mut self) {
        self.momentum.fill(0.0);
        self.variance.fill(0.0);
        self.steps = 0;
        self.gate = LateGate::default();
    }

    /// Counts `steps` steps of the first `covered` parameters.
    pub(super) fn count_steps(&mut self, steps: u32, covered: usize) {
        self.steps += steps;
        if covered < self.values.len() {
            self.gate = LateGate { start: Some(covered), missed_steps: self.gate.missed_steps + steps };
        }
    }

    pub fn save(&self, name: &str, archive: &mut Archive) {
        let numbers = [&self.values[..], &self.statistics, &self.momentum, &self.variance].concat();
        archive.put(name, &[numbers.len()], &numbers);
        archive.put_field(name, &(self.steps, self.gate));
    }

    /// Takes on saved weights of the same plan.
    pub fn load(&mut self, name: &str, archive: &Archive) -> Result<(), String> {
        let parts = [&mut self.values, &mut self.statistics, &mut self.momentum, &mut self.variance];
        let numbers: Vec<f32> = archive.tensor(name, &[parts.iter().map(|part| part.len()).sum()])?;
        parts.into_iter().flatten().zip(numbers).for_each(|(place, number)| *place = number);
        (self.steps, self.gate) = archive.field(name)?;
        Ok(())
    }

    pub fn is_finite(&self) -> bool {
        // No early exit, so that this vectorises.
        [&self.values, &self.statistics]
            .iter()
            .all(|values| values.iter().fold(true, |finite, value| finite & value.is_finite()))
    }

    /// Clips `gradient` and steps the parameters that it covers, which may stop short of a gate.
    pub(super) fn step(&mut self, gradient: &[f32], rule: &StepRule) {
        self.count_steps(1, gradient.len());
        let StepRule { lr, beta, decay, .. } = *rule;
        // `clamp` keeps a NaN, as PyTorch does; `min` would hide it.
        let clip = (rule.max_norm / (squared_norm(gradient).sqrt() + CLIP_EPSILON)).clamp(0.0, 1.0);
        match rule.optimizer {
            Optimizer::Sgd => {
                let state = self.values.iter_mut().zip(&mut self.momentum).zip(gradient);
                for ((value, momentum), gradient) in state {
                    *momentum = beta * *momentum + (clip * gradient + decay * *value);
                    *value -= lr * *momentum;
                }
            }
            Optimizer::AdamW => {
                let (gate, end) = (self.gate.start.unwrap_or(gradient.len()), gradient.len());
                for (part, steps) in [(0..gate, self.steps), (gate..end, self.steps - self.gate.missed_steps)]
                {
                    let (first, second) = rule.bias_corrections(steps);
                    let moments =
                        self.momentum[part.clone()].iter_mut().zip(&mut self.variance[part.clone()]);
                    let state = self.values[part.clone()].iter_mut().zip(&gradient[part]).zip(moments);
                    for ((value, gradient), (momentum, variance)) in state {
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
