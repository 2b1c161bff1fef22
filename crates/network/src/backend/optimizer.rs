//! Which optimiser steps which of a network's tensors, and with what settings.

use std::ops::Range;

use esper_kernels::optimizer::{AdamW, Muon, Parameters, Sgd};
use serde::{Deserialize, Serialize};

use crate::{Graph, LateGate, Layer, Role, Weights};

pub const ADAM_BETA2: f64 = 0.999;
pub const ADAM_EPSILON: f32 = 1e-8;

/// The optimiser of hosts and seeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Optimizer {
    /// Stochastic gradient descent with momentum.
    Sgd,
    /// Adam with decoupled weight decay.
    AdamW,
    /// Orthogonalised momentum for hidden weight matrices, and AdamW without decay for the rest.
    Muon,
}

/// A tensor that Muon steps.
#[derive(Debug, Clone)]
pub struct HiddenMatrix {
    pub range: Range<usize>,
    /// Its outputs, and the weights of each.
    pub shape: [usize; 2],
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
    /// The rate of the weights that came with a host. A back end finds it in [`Network::rates`](crate::Network::rates).
    pub host_lr_scale: f32,
}

impl StepRule {
    pub fn for_seeds(self) -> Self {
        if self.seeds_as_host { self } else { Self { decay: 0.0, ..self } }
    }

    /// BatchNorm's momentum in a seed. A frozen one's statistics stay as they are.
    pub fn norm_momentum_for(&self, role: Role) -> f32 {
        if role == Role::Frozen { 0.0 } else { self.norm_momentum }
    }

    /// The tensors of `graph` that Muon steps, in order. A host's last layer gives the logits, so it is not hidden.
    /// If there are any, no other tensor decays.
    pub fn hidden_matrices(&self, graph: &Graph, is_host: bool) -> Vec<HiddenMatrix> {
        if self.optimizer != Optimizer::Muon {
            return Vec::new();
        }
        let mut layers: Vec<_> =
            graph.nodes.iter().filter(|node| matches!(node.layer, Layer::Conv { .. })).collect();
        layers.pop_if(|_| is_host);
        let matrices = layers.into_iter().map(|node| {
            let weight = graph.tensor(node, 0);
            HiddenMatrix {
                range: weight.range.clone(),
                shape: [weight.shape[0], weight.range.len() / weight.shape[0]],
            }
        });
        matrices.filter(|matrix| !matrix.shape.contains(&1)).collect()
    }
}

/// What a step on the CPU needs to know of a host or a seed, beside its weights.
pub(crate) struct Gradient<'a> {
    /// It may stop short of a gate.
    pub values: &'a [f32],
    pub clip: f32,
    pub matrices: &'a [HiddenMatrix],
    /// As in [`Network::rates`](crate::Network::rates).
    pub rates: &'a [f32],
    /// The parameters before this one stay as they are.
    pub start: usize,
}

impl Weights {
    /// Counts `steps` steps of the first `covered` parameters.
    pub fn count_steps(&mut self, steps: u32, covered: usize) {
        self.steps += steps;
        if covered < self.values.len() {
            self.gate = LateGate { start: Some(covered), missed_steps: self.gate.missed_steps + steps };
        }
    }

    /// Steps the parameters that `gradient` covers.
    pub(crate) fn step(&mut self, gradient: &Gradient, rule: &StepRule) {
        let (&StepRule { lr, beta, decay, .. }, end, mut done) =
            (rule, gradient.values.len(), gradient.start);
        self.count_steps(1, end);
        let rates = gradient.rates.get(gradient.start..).unwrap_or_default();
        let before = self.values[gradient.start..][..rates.len()].to_vec();
        let moves = |range: &Range<usize>| {
            gradient.rates.get(range.clone()).is_none_or(|own| own.iter().any(|&rate| rate != 0.0))
        };
        for HiddenMatrix { range, shape } in gradient.matrices.iter().filter(|matrix| moves(&matrix.range)) {
            self.step_elementwise(done..range.start, gradient, rule);
            Muon { lr, beta, decay }.step(*shape, self.parameters(range.clone(), gradient));
            done = range.end;
        }
        self.step_elementwise(done..end, gradient, rule);
        for ((value, before), &rate) in self.values[gradient.start..].iter_mut().zip(before).zip(rates) {
            *value = if rate == 1.0 { *value } else { before + rate * (*value - before) };
        }
    }

    fn step_elementwise(&mut self, range: Range<usize>, gradient: &Gradient, rule: &StepRule) {
        let &StepRule { optimizer, lr, beta, decay, .. } = rule;
        let decay = if gradient.matrices.is_empty() { decay } else { 0.0 };
        if optimizer == Optimizer::Sgd {
            return Sgd { lr, beta, decay }.step(self.parameters(range, gradient));
        }
        let adam = AdamW {
            lr: lr.into(),
            betas: [beta.into(), ADAM_BETA2],
            epsilon: ADAM_EPSILON,
            decay: decay.into(),
        };
        let gate = self.gate.start.map_or(range.end, |start| start.clamp(range.start, range.end));
        for (part, missed) in [(range.start..gate, 0), (gate..range.end, self.gate.missed_steps)] {
            if !part.is_empty() {
                adam.step((self.steps - missed).into(), self.parameters(part, gradient));
            }
        }
    }

    fn parameters<'a>(&'a mut self, range: Range<usize>, gradient: &'a Gradient) -> Parameters<'a> {
        let [values, momentum, variance] = [&mut self.values, &mut self.momentum, &mut self.variance]
            .map(|numbers| &mut numbers[range.clone()]);
        Parameters { values, momentum, variance, gradient: &gradient.values[range], clip: gradient.clip }
    }
}
