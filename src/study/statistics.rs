//! Means with 95% intervals.

use std::fmt;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::random::{Key, Purpose};

const RESAMPLES: usize = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Interval {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Interval {
    /// Of a share.
    pub fn in_points(self) -> Self {
        Self { mean: 100.0 * self.mean, low: 100.0 * self.low, high: 100.0 * self.high }
    }

    /// The percentile bootstrap, for the dozens of episodes of a comparison. `values` is not empty.
    pub fn bootstrap(values: &[f64]) -> Self {
        let mut stream = Key::default().stream(Purpose::Bootstrap);
        let mut resample = || {
            values.iter().map(|_| values[stream.random_range(0..values.len())]).sum::<f64>()
                / values.len() as f64
        };
        let mut means: Vec<f64> = (0..RESAMPLES).map(|_| resample()).collect();
        means.sort_by(f64::total_cmp);
        Self { mean: mean(values), low: means[RESAMPLES / 40], high: means[RESAMPLES - 1 - RESAMPLES / 40] }
    }

    /// Student's, for a sweep's few seeds, where a bootstrap is far too narrow. It needs two values.
    pub fn student(values: &[f64]) -> Option<Self> {
        if values.len() < 2 {
            return None;
        }
        let (count, mean) = (values.len() as f64, mean(values));
        let quantile = distrs::StudentsT::ppf(0.975, count - 1.0);
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let half = quantile * (variance / count).sqrt();
        Some(Self { mean, low: mean - half, high: mean + half })
    }
}

/// `mean [low, high]`. The precision and the `+` flag apply to all three.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(1);
        let show = |value: f64| {
            if f.sign_plus() { format!("{value:+.digits$}") } else { format!("{value:.digits$}") }
        };
        let text = format!("{} [{}, {}]", show(self.mean), show(self.low), show(self.high));
        f.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_have_their_textbook_widths() {
        let values: Vec<f64> = (0..400).map(|index| f64::from(index % 2)).collect();
        let Interval { mean, low, high } = Interval::bootstrap(&values);
        assert_eq!(mean, 0.5);
        assert!((high - low - 2.0 * 1.96 * 0.025).abs() < 0.006, "{low} to {high}");
        let few = Interval::student(&[1.0, 2.0, 3.0]).unwrap();
        assert!((few.high - 4.484).abs() < 1e-3 && (few.low + 0.484).abs() < 1e-3, "{few:.3}");
        let many = Interval::student(&values[..20]).unwrap();
        assert!((many.high - 0.5 - 2.093 * (0.25_f64 / 19.0).sqrt()).abs() < 1e-3, "{many:.3}");
        assert_eq!(Interval::student(&[1.0]), None);
    }
}
