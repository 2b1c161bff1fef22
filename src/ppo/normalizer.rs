//! The running mean and variance of observations.

use serde::{Deserialize, Serialize};

const LIMIT: f32 = 5.0;

/// Passes values through much as they are until it has seen any.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Normalizer {
    count: f64,
    mean: Vec<f64>,
    variance: Vec<f64>,
}

impl Normalizer {
    pub fn new(size: usize) -> Self {
        Self { count: 0.0, mean: vec![0.0; size], variance: vec![1.0 - VARIANCE_FLOOR; size] }
    }

    pub fn fits(&self, size: usize) -> bool {
        self.mean.len() == size && self.variance.len() == size
    }

    /// Standardises rows that lie end to end, with `floor` added to each variance.
    pub fn apply(&self, rows: &[f32], floor: f64) -> Vec<f32> {
        let line = |(&mean, variance): (&f64, &f64)| (mean as f32, (variance + floor).sqrt().recip() as f32);
        let lines: Vec<_> = self.mean.iter().zip(&self.variance).map(line).collect();
        rows.iter()
            .zip(lines.iter().cycle())
            .map(|(value, (mean, scale))| ((value - mean) * scale).clamp(-LIMIT, LIMIT))
            .collect()
    }

    /// Welford's update, a row at a time.
    pub fn learn<'a>(&mut self, rows: impl Iterator<Item = &'a [f32]>) {
        for row in rows {
            self.count += 1.0;
            for ((mean, variance), &value) in self.mean.iter_mut().zip(&mut self.variance).zip(row) {
                let before = f64::from(value) - *mean;
                *mean += before / self.count;
                *variance += (before * (f64::from(value) - *mean) - *variance) / self.count;
            }
        }
    }
}

/// Keeps a value that has hardly varied from being blown up when it finally does.
pub(super) const VARIANCE_FLOOR: f64 = 1e-4;
