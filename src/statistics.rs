//! Means with 95% intervals.

use std::fmt;

use serde::{Deserialize, Serialize};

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

    /// Student's. It needs two values.
    pub fn student(values: &[f64]) -> Option<Self> {
        (values.len() >= 2).then(|| Self::of_steps(values, 0.0))
    }

    /// Student's, for two or more differences between figures that move by `step`, as accuracies do. A few of those
    /// can be equal by chance, so their variance is at least that of the rounding, unless all are 0.
    pub fn of_steps(values: &[f64], step: f64) -> Self {
        let (count, mean) = (values.len() as f64, mean(values));
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let least = if values.iter().all(|&value| value == 0.0) { 0.0 } else { step * step / 6.0 };
        let half = distrs::StudentsT::ppf(0.975, count - 1.0) * (variance.max(least) / count).sqrt();
        Self { mean, low: mean - half, high: mean + half }
    }

    /// For the mean of a table whose rows and columns are both drawn at random, as policies and the episodes that
    /// they all play are. The half-widths of the rows' means and of the columns' add in squares.
    pub fn crossed(rows: &[Vec<f64>], step: f64) -> Self {
        let column = |index| mean(&rows.iter().map(|row| row[index]).collect::<Vec<_>>());
        let by_row = Self::of_steps(&rows.iter().map(|row| mean(row)).collect::<Vec<_>>(), 0.0);
        let by_column = Self::of_steps(&(0..rows[0].len()).map(column).collect::<Vec<_>>(), step);
        let (mean, half) = (by_row.mean, (by_row.high - by_row.mean).hypot(by_column.high - by_column.mean));
        Self { mean, low: mean - half, high: mean + half }
    }

    /// Without the part that the figure cannot reach.
    pub fn within(self, least: f64, most: f64) -> Self {
        Self { low: self.low.max(least), high: self.high.min(most), ..self }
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
    use rand::RngExt;

    use super::*;
    use esper_base::random::Key;
    use esper_base::random::Purpose;
    use esper_base::random::Stream;

    const TRIALS: usize = 20_000;

    /// The share of the intervals that hold 0. Chance moves it by 0.15 points.
    fn coverage(interval: impl Fn(&mut Stream) -> Interval) -> f64 {
        let stream = &mut Key::of_run(1).stream(Purpose::Tests);
        let held = (0..TRIALS).map(|_| interval(stream)).filter(|own| own.low <= 0.0 && 0.0 <= own.high);
        held.count() as f64 / TRIALS as f64
    }

    fn normal(stream: &mut Stream) -> f64 {
        stream.sample(rand_distr::StandardNormal)
    }

    #[test]
    fn equal_controllers_tie_95_times_in_100_from_two_episodes_up() {
        for episodes in [2, 3, 4, 6, 8, 16, 64] {
            // The spread of a score, in test examples.
            for spread in [0.3, 1.0, 3.0, 30.0] {
                let score = |stream: &mut Stream| (spread * normal(stream)).round();
                let held = coverage(|stream| {
                    let leads: Vec<f64> = (0..episodes).map(|_| score(stream) - score(stream)).collect();
                    Interval::of_steps(&leads, 1.0)
                });
                assert!(held > 0.943 && (spread < 30.0 || held < 0.96), "{episodes}, {spread}: {held}");
            }
        }
    }

    #[test]
    fn an_interval_over_policies_covers_their_luck_and_that_of_the_episodes_which_they_share() {
        for (policies, episodes) in [(2, 2), (3, 4), (3, 32), (8, 3)] {
            for (of_policy, of_episode) in [(1.0, 0.0), (0.0, 1.0), (1.0, 3.0), (0.0, 0.0)] {
                let held = coverage(|stream| {
                    let shared: Vec<f64> = (0..episodes).map(|_| of_episode * normal(stream)).collect();
                    let row = |_| {
                        let own = of_policy * normal(stream);
                        shared.iter().map(|luck| own + luck + 0.1 * normal(stream)).collect()
                    };
                    Interval::crossed(&(0..policies).map(row).collect::<Vec<_>>(), 0.0)
                });
                assert!(held > 0.943, "{policies} policies, {episodes} episodes: {held}");
            }
        }
        let apart = Interval::crossed(&[vec![1.0; 2], vec![2.0; 2], vec![3.0; 2]], 0.0);
        assert!((apart.high - 4.484).abs() < 1e-3, "{apart:.3}");
    }

    #[test]
    fn intervals_have_their_textbook_widths() {
        let values: Vec<f64> = (0..20).map(|index| f64::from(index % 2)).collect();
        let few = Interval::student(&[1.0, 2.0, 3.0]).unwrap();
        assert!((few.high - 4.484).abs() < 1e-3 && (few.low + 0.484).abs() < 1e-3, "{few:.3}");
        let many = Interval::student(&values).unwrap();
        assert!((many.high - 0.5 - 2.093 * (0.25_f64 / 19.0).sqrt()).abs() < 1e-3, "{many:.3}");
        assert_eq!(Interval::student(&[1.0]), None);
    }
}
