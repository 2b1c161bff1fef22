//! A policy's gradient, and the state of its Adam.

use esper_base::archive::Archive;
use esper_kernels::optimizer::{AdamW, CLIP_EPSILON, Parameters};
use rayon::prelude::*;

use super::Policy;

/// Parameters to a job. Fixed, so that sums do not depend on the thread count.
const CHUNK: usize = 1 << 15;

#[derive(Debug, Clone)]
pub(super) struct Adam {
    momentum: Vec<f32>,
    variance: Vec<f32>,
    steps: u64,
}

/// A gradient, as the sum of the parts that several workers computed.
pub(super) struct Gradient {
    values: Vec<f32>,
    pub norm: f32,
}

impl Gradient {
    pub fn sum(mut parts: Vec<Vec<f32>>) -> Self {
        let mut values = parts.pop().unwrap_or_default();
        let squares = values.par_chunks_mut(CHUNK).enumerate().map(|(index, sums)| {
            for part in &parts {
                sums.iter_mut().zip(&part[index * CHUNK..]).for_each(|(sum, value)| *sum += value);
            }
            esper_kernels::squared_norm(sums)
        });
        let norm = squares.collect::<Vec<f32>>().iter().sum::<f32>().sqrt();
        Self { values, norm }
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }
}

impl Adam {
    pub fn new(parameters: usize) -> Self {
        Self { momentum: vec![0.0; parameters], variance: vec![0.0; parameters], steps: 0 }
    }

    /// Clips `gradient` to `max_norm` and steps `policy`.
    pub fn step(&mut self, policy: &mut Policy, gradient: Gradient, lr: f64, max_norm: f64) {
        self.steps += 1;
        let parameters = Parameters {
            values: &mut policy.values,
            momentum: &mut self.momentum,
            variance: &mut self.variance,
            gradient: &gradient.values,
            clip: (max_norm as f32 / (gradient.norm + CLIP_EPSILON)).min(1.0),
        };
        AdamW { lr, betas: [0.9, 0.999], epsilon: 1e-5, decay: 0.0 }.step(self.steps, parameters);
    }

    pub fn save(&self, archive: &mut Archive) {
        archive.put("adam.momentum", &[self.momentum.len()], &self.momentum);
        archive.put("adam.variance", &[self.variance.len()], &self.variance);
        archive.put_field("adam_steps", &self.steps);
    }

    pub fn load(parameters: usize, archive: &Archive) -> Result<Self, String> {
        let moment = |name| archive.tensor(name, &[parameters]);
        Ok(Self {
            momentum: moment("adam.momentum")?,
            variance: moment("adam.variance")?,
            steps: archive.field("adam_steps")?,
        })
    }
}
