//! The weights of networks that share a graph, as rows of a few tensors, and the optimiser on them.

use tch::{Device, Kind, Tensor};

use super::layers::{Module, Training};
use super::resident::upload;
use crate::backend::StepRule;
use crate::backend::optimizer::{ADAM_BETA2, ADAM_EPSILON, CLIP_EPSILON};
use crate::error::Result;
use crate::network::{Graph, Weights};
use crate::scene::Optimizer;

/// Uploads the first `length` numbers of each row: [rows, length].
fn rows<'w>(rows: impl Iterator<Item = &'w [f32]>, length: usize, device: Device) -> Result<Tensor> {
    upload(&rows.flat_map(|row| &row[..length]).copied().collect::<Vec<f32>>(), &[-1, length as i64], device)
}

pub(super) struct Stack<'a> {
    graph: &'a Graph,
    /// [networks, parameters]
    pub values: Tensor,
    statistics: Vec<Tensor>,
}

impl<'a> Stack<'a> {
    pub fn gather(graph: &'a Graph, members: &[&Weights], device: Device) -> Result<Self> {
        let of_layer = |range: &std::ops::Range<usize>| {
            let channels = range.len() / 2;
            let halves = [range.start, range.start + channels].into_iter();
            let runs = halves.flat_map(|start| members.iter().map(move |member| &member.statistics[start..]));
            Ok(rows(runs, channels, device)?.f_view([2, -1])?)
        };
        Ok(Self {
            graph,
            values: rows(members.iter().map(|member| &member.values[..]), graph.parameters(), device)?,
            statistics: graph.batch_norms().map(|node| of_layer(&node.statistics)).collect::<Result<_>>()?,
        })
    }

    pub fn module(&self, training: Option<Training>) -> Result<Module<'_>> {
        let lengths: Vec<i64> = self.graph.tensors.iter().map(|tensor| tensor.range.len() as i64).collect();
        Ok(Module {
            graph: self.graph,
            tensors: self.values.f_split_with_sizes(lengths, 1)?,
            statistics: &self.statistics,
            training,
        })
    }
}

/// The optimiser state of a [`Stack`] during an epoch.
pub(super) struct StackOptimizer {
    rule: StepRule,
    momentum: Tensor,
    variance: Tensor,
    /// The last batch's, unclipped.
    gradient: Tensor,
    /// [batches, 2, networks, parts]: Adam's bias corrections, as networks differ in age.
    corrections: Tensor,
    /// Each parameter's part, if a late gate makes a second one.
    parts: Option<Tensor>,
    steps: u32,
}

impl StackOptimizer {
    pub fn new(stack: &Stack, members: &[&Weights], rule: StepRule, batches: usize) -> Result<Self> {
        let (length, device) = (stack.graph.parameters(), stack.values.device());
        let _ = stack.values.f_set_requires_grad(true)?;
        let gate = members.iter().find_map(|member| member.gate.start).filter(|&start| start < length);
        let parts = gate.map(|start| (0..length).map(|at| i64::from(at >= start)).collect::<Vec<_>>());
        let ages = |member: &&Weights| {
            [member.steps].into_iter().chain(gate.map(|_| member.steps - member.gate.missed_steps))
        };
        let mut corrections = Vec::new();
        for step in 1..=batches as u32 {
            let pairs = || members.iter().flat_map(ages).map(|steps| rule.bias_corrections(steps + step));
            corrections.extend(pairs().map(|pair| pair.0).chain(pairs().map(|pair| pair.1)));
        }
        Ok(Self {
            rule,
            momentum: rows(members.iter().map(|member| &member.momentum[..]), length, device)?,
            variance: rows(members.iter().map(|member| &member.variance[..]), length, device)?,
            gradient: Tensor::new(),
            corrections: upload(&corrections, &[batches as i64, 2, members.len() as i64, -1], device)?,
            parts: parts.map(|parts| upload(&parts, &[-1], device)).transpose()?,
            steps: 0,
        })
    }

    /// [`Weights::step`] for every row. No row reads another, so a NaN stays in its own.
    pub fn step(&mut self, stack: &Stack, gradient: Tensor) -> Result<()> {
        let StepRule { optimizer, lr, beta, decay, max_norm, .. } = self.rule;
        let [lr, beta, decay, max_norm] = [lr, beta, decay, max_norm].map(f64::from);
        let mut values = stack.values.f_detach()?;
        let norms = gradient.f_norm_scalaropt_dim(2, [1], true)?.f_add_scalar_(f64::from(CLIP_EPSILON))?;
        let mut clipped = gradient.f_div(&norms.f_div_scalar(max_norm)?.f_clamp_min_(1.0)?)?;
        let change = match optimizer {
            Optimizer::Sgd => {
                if decay > 0.0 {
                    let _ = clipped.f_add_(&values.f_mul_scalar(decay)?)?;
                }
                self.momentum.f_mul_scalar_(beta)?.f_add_(&clipped)?
            }
            Optimizer::AdamW => {
                let mut corrections = self.corrections.f_get(i64::from(self.steps))?;
                if let Some(parts) = &self.parts {
                    corrections = corrections.f_index_select(2, parts)?;
                }
                let momentum = self.momentum.f_lerp_(&clipped, 1.0 - beta)?;
                let variance = self.variance.f_lerp_(&clipped.f_square()?, f64::from(1.0 - ADAM_BETA2))?;
                let spread = variance
                    .f_div(&corrections.f_get(1)?)?
                    .f_sqrt_()?
                    .f_add_scalar_(f64::from(ADAM_EPSILON))?;
                let _ = values.f_mul_scalar_(1.0 - lr * decay)?;
                momentum.f_div(&corrections.f_get(0)?)?.f_div_(&spread)?
            }
        };
        let _ = values.f_sub_(&change.f_mul_scalar(lr)?)?;
        self.gradient = gradient;
        self.steps += 1;
        Ok(())
    }

    /// Everything that an epoch changed, flat, as [`StackOptimizer::scatter`] reads it.
    pub fn results(&self, stack: &Stack) -> Result<Tensor> {
        let networks = stack.values.size()[0];
        let mut columns =
            vec![stack.values.f_detach()?, self.momentum.shallow_clone(), self.variance.shallow_clone()];
        columns.push(self.gradient.f_to_kind(Kind::Float)?);
        for layer in &stack.statistics {
            columns.extend(layer.f_view([2, networks, -1])?.f_unbind(0)?);
        }
        Ok(Tensor::f_cat(&columns, 1)?.f_view([-1])?)
    }

    /// Takes one member's row off the front of `results`, and returns its gradient norms.
    pub fn scatter(&self, stack: &Stack, results: &mut &[f32], member: &mut Weights) -> Vec<f32> {
        let mut take = |length: usize| results.split_off(..length).unwrap_or_default();
        let length = stack.graph.parameters();
        for target in [&mut member.values, &mut member.momentum, &mut member.variance] {
            target[..length].copy_from_slice(take(length));
        }
        let norms = stack.graph.norms(take(length));
        let statistics = take(member.statistics.len());
        member.statistics.copy_from_slice(statistics);
        member.count_steps(self.steps, length);
        norms
    }
}
