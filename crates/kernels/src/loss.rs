//! Cross-entropy and accuracy.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use serde::{Deserialize, Serialize};

use crate::Activations;
use crate::vector::{LANES, exp, splat};

/// The result of one pass over some examples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub loss_sum: f64,
    pub correct: f64,
    pub count: f64,
}

impl Evaluation {
    pub fn loss(self) -> f32 {
        (self.loss_sum / self.count) as f32
    }

    /// In points.
    pub fn accuracy(self) -> f32 {
        (100.0 * self.correct / self.count) as f32
    }
}

impl std::ops::AddAssign for Evaluation {
    fn add_assign(&mut self, other: Self) {
        self.loss_sum += other.loss_sum;
        self.correct += other.correct;
        self.count += other.count;
    }
}

/// The label of a spare lane.
pub const NO_LABEL: f32 = -1.0;

/// Scores `logits` against `labels`, and fills `gradient` with that of the mean cross-entropy.
#[simd]
pub fn cross_entropy<S: Simd>(
    cpu: S,
    logits: &Activations,
    labels: &Activations,
    mut gradient: Option<&mut Activations>,
) -> Evaluation {
    let classes = logits.shape.channels;
    let mut evaluation =
        Evaluation { count: (logits.examples * logits.shape.pixels()) as f64, ..Evaluation::default() };
    let (zero, one) = (splat(cpu, 0.0), splat(cpu, 1.0));
    for (index, (logits, label)) in logits.chunks_exact(classes).zip(labels.iter()).enumerate() {
        let label = label.get(cpu);
        let (mut best, mut guess, mut right) = (logits[0].get(cpu), zero, zero);
        for (class, logit) in logits.iter().enumerate() {
            let (logit, class) = (logit.get(cpu), splat(cpu, class as f32));
            let better = logit.simd_gt(best);
            (best, guess) = (better.select(logit, best), better.select(class, guess));
            right = label.simd_eq(class).select(logit, right);
        }
        // 0 times a logit is 0, unless that is not finite. Such an example has no guess.
        let mut total = zero;
        for logit in logits {
            total += exp(cpu, logit.get(cpu) - best);
            guess = logit.get(cpu).mul_add(zero, guess);
        }
        let occupied = label.simd_gt(NO_LABEL);
        // One logarithm serves four lanes: each total is at most the class count, so their product is finite.
        let totals = occupied.select(total, one).to_array();
        let logs: f32 = totals.chunks_exact(4).map(|four| four.iter().product::<f32>().ln()).sum();
        evaluation.loss_sum += f64::from(logs + occupied.select(best - right, zero).reduce_sum());
        evaluation.correct += f64::from(guess.simd_eq(label).select(one, zero).reduce_sum());
        if let Some(gradient) = &mut gradient {
            let share = occupied.select(splat(cpu, evaluation.count.recip() as f32), zero);
            let inverse = one / total;
            for (class, (gradient, logit)) in gradient[index * classes..].iter_mut().zip(logits).enumerate() {
                let wanted = label.simd_eq(class as f32).select(one, zero);
                gradient.set((exp(cpu, logit.get(cpu) - best) * inverse - wanted) * share);
            }
        }
    }
    evaluation
}

/// Turns the `gradient` for `labels` into that for these `targets`, which are each example's probabilities.
pub fn aim_at(targets: &[f32], labels: &Activations, gradient: &mut Activations) {
    let (classes, share) = (gradient.shape.channels, (gradient.examples as f32).recip());
    for (example, targets) in targets.chunks(classes).enumerate() {
        let (block, lane) = (example / LANES, example % LANES);
        for (class, (gradient, target)) in gradient[block * classes..].iter_mut().zip(targets).enumerate() {
            gradient.0[lane] += share * (f32::from(labels[block].0[lane] == class as f32) - target);
        }
    }
}
