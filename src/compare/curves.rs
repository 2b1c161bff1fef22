//! A controller's learning curve, over all its episodes.

use serde::{Deserialize, Serialize};

use super::results::EpisodeResult;
use crate::sim::CurvePoint;
use crate::statistics::Interval;

/// The most points in a curve.
const MAX_POINTS: usize = 50;

/// The means of the episodes, once each has had the same share of its epochs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct MeanPoint {
    pub steps: f64,
    pub training_multiply_adds: f64,
    pub val_accuracy: Interval,
    /// Less what `static` ends the same episode with.
    pub val_accuracy_over_static: Interval,
}

/// Point `number`, from 1, of `count` that are spread evenly over `curve`. The last is its last.
fn sample(curve: &[CurvePoint], number: usize, count: usize) -> Option<CurvePoint> {
    curve.get((number * curve.len()).div_ceil(count).checked_sub(1)?).copied()
}

/// All of `curve` that is worth keeping.
pub(super) fn thinned(curve: &[CurvePoint]) -> Vec<CurvePoint> {
    let count = curve.len().min(MAX_POINTS);
    (1..=count).filter_map(|number| sample(curve, number, count)).collect()
}

/// Empty if an episode was played before curves were kept.
pub(super) fn mean_curve(rows: &[EpisodeResult], unchanged: &[EpisodeResult]) -> Vec<MeanPoint> {
    let count = rows.iter().map(|row| row.curve.len()).max().unwrap_or(0);
    let point = |number: usize| {
        let pair = |(own, base): (&EpisodeResult, &EpisodeResult)| {
            Some((sample(&own.curve, number, count)?, base.curve.last()?.val_accuracy))
        };
        let pairs = rows.iter().zip(unchanged).map(pair).collect::<Option<Vec<_>>>()?;
        let interval = |figure: fn(&(CurvePoint, f32)) -> f64| {
            Interval::of_steps(&Vec::from_iter(pairs.iter().map(figure)), 0.0)
        };
        Some(MeanPoint {
            steps: interval(|(own, _)| own.steps as f64).mean,
            training_multiply_adds: interval(|(own, _)| own.training_multiply_adds).mean,
            val_accuracy: interval(|(own, _)| own.val_accuracy.into()).within(0.0, 100.0),
            val_accuracy_over_static: interval(|(own, base)| (own.val_accuracy - base).into()),
        })
    };
    (1..=count).map_while(point).collect()
}
