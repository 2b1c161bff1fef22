//! How good some probabilities are on the test set, with 95% intervals.

use std::collections::BTreeMap;

use esper_data::{commonest, giveaway_warning};
use serde::{Deserialize, Serialize};

use super::predictions::likeliest;
use crate::statistics::Interval;

/// Points above guessing that would be no accident on a test set of a fair size.
const PROMISING_LEAD: f64 = 15.0;
const BINS: usize = 10;
const THRESHOLDS: [f32; 11] = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 0.9];
/// A probability counts as at least this, so that the log loss is finite.
const LEAST_PROBABILITY: f32 = 1e-15;
const NORMAL_QUANTILE: f64 = 1.96;

/// Accuracies are in points.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Quality {
    pub accuracy: Interval,
    /// The mean recall of the classes that have a test example.
    pub balanced_accuracy: Interval,
    /// Of always answering the test set's commonest class.
    pub guessing_accuracy: Interval,
    /// Whether the accuracy is above that by more than chance.
    pub beats_guessing: bool,
    /// By class.
    pub recall: Vec<Option<Interval>>,
    pub log_loss: Interval,
    /// The mean gap between how sure the network is and how often it is right, and the gap that chance alone would give.
    pub calibration_error: f64,
    pub calibration_error_by_chance: f64,
    /// Of the answers or, with two classes, of the rarer one.
    pub calibration: Vec<Bin>,
    pub two_classes: Option<TwoClasses>,
}

/// The examples that got about one probability, and the share of them for which it came true.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Bin {
    pub examples: usize,
    pub probability: f64,
    pub share: Interval,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TwoClasses {
    /// The index of the class that is rarer in the test set.
    pub rarer: usize,
    pub auc: Interval,
    pub thresholds: Vec<Threshold>,
}

/// What comes of answering the rarer class whenever its probability is at least `from`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Threshold {
    pub from: f32,
    pub found: usize,
    pub missed: usize,
    pub false_alarms: usize,
}

/// Wilson's interval for a `share` of this many independent examples.
pub(crate) fn wilson(share: f64, examples: f64) -> Interval {
    let pull = NORMAL_QUANTILE.powi(2) / examples;
    let reach = (pull * share * (1.0 - share) + pull.powi(2) / 4.0).sqrt();
    let [low, high] =
        [-reach, reach].map(|reach| ((share + pull / 2.0 + reach) / (1.0 + pull)).clamp(0.0, 1.0));
    Interval { mean: share, low, high }
}

/// A value for each of some examples, with its group. Those of one group are not independent.
struct Sample(Vec<(u32, f64)>);

impl Sample {
    fn mean(&self) -> f64 {
        self.0.iter().map(|own| own.1).sum::<f64>() / self.0.len() as f64
    }

    fn variance(&self) -> f64 {
        let mean = self.mean();
        self.0.iter().map(|own| (own.1 - mean).powi(2)).sum::<f64>() / self.0.len() as f64
    }

    /// How many independent examples would say as much of the mean.
    fn independent(&self) -> f64 {
        let (mut groups, mean, count) = (BTreeMap::<u32, [f64; 2]>::new(), self.mean(), self.0.len() as f64);
        for &(group, value) in &self.0 {
            let [size, sum] = groups.entry(group).or_default();
            (*size, *sum) = (*size + 1.0, *sum + value - mean);
        }
        let [sizes, sums] = [0, 1].map(|at| groups.values().map(|group| group[at].powi(2)).sum::<f64>());
        // If a group's examples were all one.
        let (least, number) = (count * count / sizes, groups.len() as f64);
        if number < 2.0 || sums < 1e-9 {
            return least;
        }
        let widening =
            (distrs::StudentsT::ppf(0.975, number - 1.0) / NORMAL_QUANTILE).powi(2) * number / (number - 1.0);
        (count * count * self.variance() / sums / widening).clamp(least, count)
    }

    /// Of values that are 0 or 1.
    fn share(&self) -> Interval {
        wilson(self.mean(), self.independent())
    }

    fn interval(&self) -> Interval {
        let (mean, freedom) = (self.mean(), (self.independent() - 1.0).max(1.0));
        let reach = distrs::StudentsT::ppf(0.975, freedom) * (self.variance() / freedom).sqrt();
        Interval { mean, low: mean - reach, high: mean + reach }
    }
}

fn bins(forecasts: impl Iterator<Item = (f32, bool)>) -> Vec<Bin> {
    let mut sums = [(0, 0.0, 0.0); BINS];
    for (probability, came_true) in forecasts {
        let (examples, probabilities, truths) =
            &mut sums[((probability * BINS as f32) as usize).min(BINS - 1)];
        (*examples, *probabilities, *truths) =
            (*examples + 1, *probabilities + f64::from(probability), *truths + f64::from(came_true));
    }
    let bin = |&(examples, probabilities, truths): &(usize, f64, f64)| Bin {
        examples,
        probability: probabilities / examples as f64,
        share: wilson(truths / examples as f64, examples as f64),
    };
    sums.iter().filter(|sums| sums.0 > 0).map(bin).collect()
}

impl Quality {
    /// `probabilities` has a row for each of the `labels`. Without `groups`, each example is by itself.
    pub fn of(probabilities: &[f32], labels: &[u32], groups: &[u32]) -> Self {
        let (classes, count) = (probabilities.len() / labels.len(), labels.len() as f64);
        let rows = || probabilities.chunks(classes).zip(labels.iter().map(|&label| label as usize));
        let sample = |value: &dyn Fn(&[f32], usize) -> f64| {
            let group = |at: usize| groups.get(at).copied().unwrap_or(at as u32);
            Sample(rows().enumerate().map(|(at, (row, label))| (group(at), value(row, label))).collect())
        };
        let usual = commonest(labels.iter().copied()).0 as usize;
        let (right, guessed) = (
            sample(&|row, label| f64::from(likeliest(row) == label)),
            sample(&|_, label| f64::from(label == usual)),
        );
        let lead =
            Sample(right.0.iter().zip(&guessed.0).map(|(own, guess)| (own.0, own.1 - guess.1)).collect());
        let mut by_class: Vec<Sample> = (0..classes).map(|_| Sample(Vec::new())).collect();
        right.0.iter().zip(labels).for_each(|(&own, &label)| by_class[label as usize].0.push(own));
        let recall: Vec<_> =
            by_class.iter().map(|class| (!class.0.is_empty()).then(|| class.share().in_points())).collect();
        // Each class's distances to its own limits add in squares.
        let tested = recall.iter().flatten();
        let reach = |distance: fn(&Interval) -> f64| {
            tested.clone().map(|own| distance(own).powi(2)).sum::<f64>().sqrt()
        };
        let [mean, below, above] = [
            tested.clone().map(|own| own.mean).sum(),
            reach(|own| own.mean - own.low),
            reach(|own| own.high - own.mean),
        ]
        .map(|sum| sum / tested.clone().count() as f64);
        let log_loss = sample(&|row, label| -f64::from(row[label].max(LEAST_PROBABILITY)).ln()).interval();

        let answers = bins(rows().map(|(row, label)| (row[likeliest(row)], likeliest(row) == label)));
        let gap = |of: fn(&Bin) -> f64| {
            answers.iter().map(|bin| bin.examples as f64 * of(bin)).sum::<f64>() / count
        };
        let forecasts: Vec<_> =
            rows().filter(|_| classes == 2).map(|(row, label)| (row[1 - usual], label != usual)).collect();
        Self {
            accuracy: right.share().in_points(),
            balanced_accuracy: Interval { mean, low: mean - below, high: mean + above },
            guessing_accuracy: guessed.share().in_points(),
            beats_guessing: lead.interval().low > 0.0,
            log_loss: Interval { low: log_loss.low.max(0.0), ..log_loss },
            calibration_error: gap(|bin| (bin.probability - bin.share.mean).abs()),
            calibration_error_by_chance: gap(|bin| {
                (std::f64::consts::FRAC_2_PI * bin.probability * (1.0 - bin.probability)
                    / bin.examples as f64)
                    .sqrt()
            }),
            calibration: if classes == 2 { bins(forecasts.iter().copied()) } else { answers.clone() },
            two_classes: TwoClasses::of(forecasts, usize::from(usual == 0), right.independent() / count),
            recall,
        }
    }

    pub fn of_probabilities(&self) -> String {
        let Self { log_loss, calibration_error: error, calibration_error_by_chance: chance, .. } = self;
        let with_limits = |own: &Interval| format!("{:.3} ({:.3} to {:.3})", own.mean, own.low, own.high);
        let auc =
            self.two_classes.as_ref().map_or(String::new(), |two| format!(", AUC {}", with_limits(&two.auc)));
        format!(
            "log loss {}{auc}, calibration error {error:.3} (chance alone gives {chance:.3})",
            with_limits(log_loss)
        )
    }

    /// Why the network should not be taken at its accuracy. `giveaways` are the data's.
    pub fn doubts(&self, giveaways: &[String]) -> Vec<String> {
        let ranks = self.two_classes.as_ref().is_some_and(|two| two.auc.low > 0.5);
        let guessing = (!self.beats_guessing).then(|| {
            let remedy = if ranks {
                ", though its probabilities do rank the examples; choose a threshold for them"
            } else {
                ""
            };
            match self.accuracy.mean - self.guessing_accuracy.mean >= PROMISING_LEAD {
                true => "the test set is too small to prove that the network beats always answering the commonest \
                    class; give more examples, or a test set of your own".to_owned(),
                false => format!("on this test set the network is no better than always answering the commonest class{remedy}"),
            }
        });
        guessing.into_iter().chain(giveaway_warning(giveaways)).collect()
    }
}

impl TwoClasses {
    /// Takes each example's probability of the `rarer` class, whether it is of that, and what one example is `worth`.
    fn of(mut forecasts: Vec<(f32, bool)>, rarer: usize, worth: f64) -> Option<Self> {
        forecasts.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = |among: &[(f32, bool)], side: bool| among.iter().filter(|own| own.1 == side).count();
        let [others, rare] = [false, true].map(|side| count(&forecasts, side) as f64);
        let (mut below, mut wins) = (0.0, 0.0);
        for equal in forecasts.chunk_by(|a, b| a.0 == b.0) {
            wins += count(equal, true) as f64 * (below + count(equal, false) as f64 / 2.0);
            below += count(equal, false) as f64;
        }
        let auc = (rare > 0.0).then(|| wins / (rare * others))?;
        // Hanley and McNeil's variance, as Newcombe evens it out, over that of one example.
        let variance = (1.0
            + ((rare + others) / 2.0 - 1.0) * ((1.0 - auc) / (2.0 - auc) + auc / (1.0 + auc)))
            / (rare * others);
        let threshold = |from: f32| {
            let (under, over) = forecasts.split_at(forecasts.partition_point(|own| own.0 < from));
            Threshold {
                from,
                found: count(over, true),
                missed: count(under, true),
                false_alarms: count(over, false),
            }
        };
        Some(Self { rarer, auc: wilson(auc, worth / variance), thresholds: THRESHOLDS.map(threshold).into() })
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use esper_base::random::Key;
    use esper_base::random::Purpose;

    fn of_rarer(probabilities: &[f32]) -> Vec<f32> {
        probabilities.iter().flat_map(|&share| [1.0 - share, share]).collect()
    }

    #[test]
    fn the_figures_are_the_textbooks() {
        let quality = Quality::of(&of_rarer(&[0.1, 0.4, 0.35, 0.8, 0.35]), &[0, 0, 1, 1, 0], &[]);
        let doubts = quality.doubts(&[]);
        let (two, loss) = (quality.two_classes.unwrap(), -(0.9 * 0.6 * 0.35 * 0.8 * 0.65_f64).ln() / 5.0);
        assert_eq!(
            (quality.accuracy.mean, quality.balanced_accuracy.mean, quality.guessing_accuracy.mean),
            (80.0, 75.0, 60.0)
        );
        assert!((quality.log_loss.mean - loss).abs() < 1e-6 && (quality.accuracy.low - 37.55).abs() < 0.01);
        assert_eq!((two.rarer, two.auc.mean, quality.beats_guessing), (1, 0.75, false));
        assert!(doubts[0].starts_with("the test set is too small"), "{doubts:?}");
        let Threshold { from, found, missed, false_alarms } = two.thresholds[5];
        assert_eq!((from, found, missed, false_alarms), (0.3, 2, 0, 2));
    }

    #[test]
    fn intervals_hold_when_examples_come_in_groups() {
        let (mut stream, mut held) = (Key::of_run(1).stream(Purpose::Tests), [0; 2]);
        let groups: Vec<u32> = (0..400).map(|example| example / 40).collect();
        for _ in 0..400 {
            let skills: Vec<f64> = (0..10).map(|_| stream.random_range(0.4..1.0)).collect();
            let answers: Vec<f32> =
                groups.iter().map(|&group| f32::from(stream.random_bool(skills[group as usize]))).collect();
            for (held, groups) in held.iter_mut().zip([&groups[..], &[]]) {
                let Interval { low, high, .. } = Quality::of(&of_rarer(&answers), &[1; 400], groups).accuracy;
                *held += usize::from((low..high).contains(&70.0));
            }
        }
        assert!((372..=395).contains(&held[0]) && held[1] < 280, "{held:?}");
    }
}
