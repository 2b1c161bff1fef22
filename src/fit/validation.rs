//! Scoring a network's answers on validation data.

use esper_data::{Dataset, Part, least_of_a_class};
use esper_network::exchange::Calibration;
use serde::{Deserialize, Serialize};

use crate::grow::calibration::balancing_offsets;
use crate::predict::predictions::{likeliest, probabilities};

/// Flips may cost this share of what a network has learnt, and one class this much of Brier's score.
const FLIP_TOLERANCE: (f64, f64) = (0.2, 0.1);
/// Added to the variance in a class, as a few examples may agree by chance.
const LEAST_VARIANCE: f64 = 0.05;

/// Brier's score: the squared distance between the probabilities and the truth, from 0 to 2. No answer is the worst.
fn brier(row: &[f32], label: u32) -> f64 {
    let squares =
        row.iter().zip(0..).map(|(&share, class)| (f64::from(share) - f64::from(class == label)).powi(2));
    if row[0].is_nan() { 2.0 } else { squares.sum() }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct ValidationMetrics {
    /// In points.
    pub accuracy: f64,
    /// The mean of Brier's score, which is less noisy than accuracy. Rare classes weigh more.
    pub loss: f64,
    /// The standard error of `loss`.
    pub error: f64,
}

pub(super) struct Validator {
    /// By class.
    weights: Vec<f64>,
    unbalancing: Calibration,
}

impl Validator {
    /// A class weighs the root of the times that `balance` repeats it; in full, one example could decide a race.
    pub fn new(data: &Dataset, balance: Option<f64>) -> Self {
        let least =
            least_of_a_class(balance.unwrap_or(0.0), data.outline().examples, data.classes.len()) as f64;
        let counts = data.class_counts(&[Part::Train, Part::Validation]);
        let weights = counts.iter().map(|&count| (least / count.max(1) as f64).max(1.0).sqrt()).collect();
        Self { weights, unbalancing: Calibration { scale: 1.0, offsets: balancing_offsets(data, balance) } }
    }

    /// True to the classes' shares. They get no temperature, which a small fold would fit to its own luck.
    pub fn probabilities(&self, logits: Vec<f32>) -> Vec<f32> {
        probabilities(self.unbalancing.apply(logits), self.weights.len())
    }

    pub fn metrics(&self, probabilities: &[f32], labels: &[u32]) -> ValidationMetrics {
        let answers = || probabilities.chunks(self.weights.len()).zip(labels);
        // The odds are tilted as the examples are weighed, or a network would gain by overstating the rare classes.
        let scored = |(row, &label): (&[f32], &u32)| {
            let tilted = || row.iter().zip(&self.weights).map(|(&share, &weight)| share * weight as f32);
            let total: f32 = tilted().sum();
            (self.weights[label as usize], brier(&Vec::from_iter(tilted().map(|share| share / total)), label))
        };
        let weighted: Vec<(f64, f64)> = answers().map(scored).collect();
        let total: f64 = weighted.iter().map(|(weight, _)| weight).sum();
        let loss = weighted.iter().map(|(weight, own)| weight * own).sum::<f64>() / total;
        let error =
            weighted.iter().map(|(weight, own)| (weight * (own - loss)).powi(2)).sum::<f64>().sqrt() / total;
        let right =
            answers().filter(|&(row, &label)| !row[0].is_nan() && likeliest(row) == label as usize).count();
        ValidationMetrics { accuracy: 100.0 * right as f64 / labels.len() as f64, loss, error }
    }
}

/// Sums over one class's examples, of a network that has seen no flipped image.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct ClassSums {
    count: f64,
    loss: f64,
    /// What flipping an image adds to its loss.
    harm: f64,
    squared_harm: f64,
}

/// How networks fare on flipped images, by class.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct MirrorTest(Vec<ClassSums>);

impl MirrorTest {
    /// Takes the probabilities for the images as they are, and flipped.
    pub fn new(plain: &[f32], flipped: &[f32], labels: &[u32]) -> Self {
        let classes = plain.len() / labels.len();
        let mut sums = vec![ClassSums::default(); classes];
        for ((plain, flipped), &label) in plain.chunks(classes).zip(flipped.chunks(classes)).zip(labels) {
            let (loss, harm) = (brier(plain, label), brier(flipped, label) - brier(plain, label));
            sums[label as usize].add(&ClassSums { count: 1.0, loss, harm, squared_harm: harm * harm });
        }
        Self(sums)
    }

    pub fn pooled<'a>(tests: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Vec::new();
        for Self(sums) in tests {
            all.resize(sums.len(), ClassSums::default());
            all.iter_mut().zip(sums).for_each(|(all, sums)| all.add(sums));
        }
        Self(all)
    }

    /// Whether the network has learnt something, and knows each class as well in a mirror.
    pub fn allows_flips(&self) -> bool {
        let mut all = ClassSums::default();
        self.0.iter().for_each(|sums| all.add(sums));
        let guess = 1.0 - self.0.iter().map(|sums| (sums.count / all.count).powi(2)).sum::<f64>();
        let learnt = guess - all.loss / all.count;
        let suffers = |&ClassSums { count, harm, squared_harm, .. }: &ClassSums| {
            let variance = squared_harm / count - (harm / count).powi(2) + LEAST_VARIANCE;
            harm / count > FLIP_TOLERANCE.1.max(3.0 * (variance / count).sqrt())
        };
        learnt > 0.1 * guess
            && all.harm / all.count < FLIP_TOLERANCE.0 * learnt
            && !self.0.iter().any(suffers)
    }
}

impl ClassSums {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.loss += other.loss;
        self.harm += other.harm;
        self.squared_harm += other.squared_harm;
    }
}
