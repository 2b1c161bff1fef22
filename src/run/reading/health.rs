//! The ranges in which PPO's figures are healthy. `docs/metrics.md` says what to do outside them.

use std::ops::RangeInclusive;

use super::RoundRecord;
use crate::ppo::{COLLAPSED_ENTROPY, KL_STOP, SANE_RATIOS};
use crate::scene::Ppo;

/// One round is noisy, so a figure is its median over this many.
const ROUNDS: usize = 5;
/// A new critic knows nothing, and gets this many rounds to learn.
const CRITIC_GRACE: usize = 15;

/// A figure of the latest rounds.
#[derive(Debug)]
pub(crate) struct HealthFigure {
    /// Its key in `metrics.jsonl`.
    pub name: &'static str,
    /// `None` if it is not finite.
    pub value: Option<f64>,
    healthy: RangeInclusive<f64>,
}

impl HealthFigure {
    /// How it is out of range, if it is.
    pub fn fault(&self) -> Option<&'static str> {
        match self.value {
            None => Some("NaN"),
            Some(value) if value < *self.healthy.start() => Some("low"),
            Some(value) if value > *self.healthy.end() => Some("high"),
            Some(_) => None,
        }
    }

    pub fn value_text(&self) -> String {
        self.value.map_or("-".to_owned(), |value| format!("{value:.3}"))
    }

    pub fn range_text(&self) -> String {
        let short = |value: &f64| (value * 1e4).round() / 1e4;
        match (self.healthy.start(), self.healthy.end()) {
            (&f64::MIN, _) => "any".to_owned(),
            (low, high) => format!("{} to {}", short(low), short(high)),
        }
    }
}

/// Of a run whose `rounds` end with its latest; none for a controller that does not learn.
pub(crate) fn health_figures(rounds: &[RoundRecord], ppo: &Ppo) -> Vec<HealthFigure> {
    let Some(last) = rounds.last().filter(|last| last.optimizer_steps.is_some()) else { return Vec::new() };
    let health_figure = |name, figure: fn(&RoundRecord) -> Option<f64>, healthy| {
        let mut values: Vec<f64> = rounds.iter().rev().take(ROUNDS).filter_map(figure).collect();
        values.sort_by(f64::total_cmp);
        HealthFigure {
            name,
            value: figure(last).and_then(|_| values.get(values.len() / 2).copied()),
            healthy,
        }
    };
    let least_explained = if last.round > CRITIC_GRACE && !ppo.relative_returns { 0.2 } else { f64::MIN };
    let ratios = [SANE_RATIOS.start(), SANE_RATIOS.end()].map(|&ratio| f64::from(ratio));
    let mut health_figures = vec![
        health_figure("approx_kl", |round| round.approx_kl, 1e-4..=KL_STOP * ppo.target_kl),
        health_figure("clip_fraction", |round| round.clip_fraction, 0.0..=0.3),
        health_figure("explained_variance", |round| round.explained_variance, least_explained..=1.0),
        health_figure("ratio_min", |round| round.ratio_min, ratios[0]..=1.0),
        health_figure("ratio_max", |round| round.ratio_max, 1.0..=ratios[1]),
    ];
    // A scene without slots leaves no choice of op.
    if last.entropy.contains_key("op") {
        let healthy = f64::from(COLLAPSED_ENTROPY)..=1.0;
        health_figures.push(health_figure("entropy.op", |round| *round.entropy.get("op")?, healthy));
    }
    health_figures
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_round_or_a_new_critic_is_no_fault() {
        let fault = |name, last: usize, bad_rounds: usize, ppo: &Ppo| {
            let round = |round| RoundRecord {
                round,
                optimizer_steps: Some(8),
                approx_kl: Some(if round + bad_rounds > last { 0.5 } else { 0.01 }),
                explained_variance: Some(0.0),
                ..RoundRecord::default()
            };
            let rounds: Vec<_> = (1..=last).map(round).collect();
            health_figures(&rounds, ppo).iter().find(|figure| figure.name == name).unwrap().fault()
        };
        let (usual, relative) = (Ppo::default(), Ppo { relative_returns: true, ..Ppo::default() });
        assert_eq!([2, 3].map(|bad_rounds| fault("approx_kl", 20, bad_rounds, &usual)), [None, Some("high")]);
        assert_eq!(fault("approx_kl", 20, 3, &Ppo { target_kl: 0.4, ..Ppo::default() }), None);
        assert_eq!([15, 16].map(|last| fault("explained_variance", last, 0, &usual)), [None, Some("low")]);
        assert_eq!(fault("explained_variance", 16, 0, &relative), None);
    }
}
