//! Adam on a policy's flat parameters.

use esper_base::archive::Archive;
use rayon::prelude::*;

use super::Policy;

const BETA1: f64 = 0.9;
const BETA2: f64 = 0.999;
const EPSILON: f32 = 1e-5;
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
        let clip = (max_norm as f32 / (gradient.norm + 1e-6)).min(1.0);
        let rate = (lr / (1.0 - BETA1.powf(self.steps as f64))) as f32;
        let correction = (1.0 - BETA2.powf(self.steps as f64)).recip() as f32;
        let state = self.momentum.par_chunks_mut(CHUNK).zip(self.variance.par_chunks_mut(CHUNK));
        let runs = policy.values.par_chunks_mut(CHUNK).zip(gradient.values.par_chunks(CHUNK));
        runs.zip(state).for_each(|((values, gradient), (momentum, variance))| {
            for (((value, gradient), momentum), variance) in
                values.iter_mut().zip(gradient).zip(momentum).zip(variance)
            {
                let gradient = clip * gradient;
                *momentum = flushed(*momentum + (1.0 - BETA1) as f32 * (gradient - *momentum));
                *variance = flushed(*variance + (1.0 - BETA2) as f32 * (gradient * gradient - *variance));
                *value -= rate * *momentum / ((*variance * correction).sqrt() + EPSILON);
            }
        });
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

/// The moments of an idle head decay into subnormal numbers, which many CPUs handle very slowly.
fn flushed(value: f32) -> f32 {
    if value.abs() < 1e-30 { 0.0 } else { value }
}
