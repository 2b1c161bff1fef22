//! Charts by round: how training went, PPO's figures, and what was grown where.

use std::collections::{BTreeMap, BTreeSet};

use esper_base::Result;

use super::RunRecord;
use super::charts::{self, Band, Figure, Point, Series};
use crate::lifecycle::HEADS;
use crate::run::reading::{RoundRecord, SeedRecord};

/// Counts of seeds are noisy, so they are averaged down to this many points.
const CENSUS_POINTS: usize = 30;
/// The bands of more groups than this would hide each other.
const MAX_BANDED: usize = 4;

/// Some runs that share a line, and its name.
pub(super) type Group<'a> = (String, Vec<&'a RunRecord>);

/// What a learning curve shows.
struct Measure {
    title: &'static str,
    unit: &'static str,
    mean: fn(&RoundRecord) -> Option<f64>,
    by_env: fn(&RoundRecord) -> Vec<f64>,
    unchanged: fn(&RunRecord) -> Option<f64>,
}

const OVER_STATIC: Measure = Measure {
    title: "Score over static",
    unit: "mean of the tasks (points)",
    mean: |round| round.val_score_over_static,
    by_env: |round| round.standings().filter(|_| !round.tasks.is_empty()).map(|(_, lead)| lead).collect(),
    unchanged: |run| run.summary.val_score_over_static.map(|_| 0.0),
};
const SCORE: Measure = Measure {
    title: "Score",
    unit: "validation score (points)",
    mean: |round| round.val_score,
    by_env: |round| round.val_scores.iter().flatten().copied().collect(),
    unchanged: |run| run.summary.static_score(),
};
/// An unchanged host pays no rent, so its score is its accuracy.
const ACCURACY: Measure = Measure {
    title: "Accuracy",
    unit: "validation accuracy (%)",
    mean: |round| round.val_accuracy,
    by_env: |round| round.val_accuracies.iter().flatten().copied().collect(),
    ..SCORE
};

fn curve(rounds: &[RoundRecord], figure: impl Fn(&RoundRecord) -> Option<f64>) -> Vec<Point> {
    rounds.iter().filter_map(|round| Some((round.round as f64, figure(round)?))).collect()
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// Between the two nearest of the `sorted` values.
fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let place = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    Some(below + (above - below) * place.fract())
}

impl Measure {
    /// With a band for each of `spreads`, which is a name and the share of episodes left out at either end.
    fn series(&self, index: usize, (name, runs): &Group, spreads: &[(&'static str, f64)]) -> Series {
        let mut by_round = BTreeMap::<usize, (Vec<f64>, Vec<f64>)>::new();
        for round in runs.iter().flat_map(|run| &run.rounds) {
            let (means, episodes) = by_round.entry(round.round).or_default();
            means.extend((self.mean)(round));
            episodes.extend((self.by_env)(round));
        }
        by_round.values_mut().for_each(|(_, episodes)| episodes.sort_by(f64::total_cmp));
        let edge = |share| -> Vec<Point> {
            let spread = by_round.iter().filter(|(_, (_, episodes))| episodes.len() > 1);
            spread
                .filter_map(|(&round, (_, episodes))| Some((round as f64, quantile(episodes, share)?)))
                .collect()
        };
        let bands =
            spreads.iter().map(|&(name, share)| Band { name, edges: [edge(share), edge(1.0 - share)] });
        let line = by_round.iter().filter_map(|(&round, (means, _))| Some((round as f64, mean(means)?)));
        Series {
            bands: bands.filter(|band| !band.edges[0].is_empty()).collect(),
            unchanged: mean(&runs.iter().filter_map(|run| (self.unchanged)(run)).collect::<Vec<_>>()),
            ..Series::new(name, index, line.collect())
        }
    }
}

/// Score and accuracy by round, with a line for the mean of each group. A single round makes no curve.
pub(super) fn learning(groups: &[Group], anomalous: &[f64]) -> Result<Vec<Figure>> {
    let spreads = [("all episodes", 0.0), ("the middle half of the episodes", 0.25)];
    let spreads = match groups.len() {
        1 => &spreads[..],
        ..=MAX_BANDED => &spreads[1..],
        _ => &[],
    };
    let chart = |measure: &Measure| {
        let series: Vec<_> =
            groups.iter().enumerate().map(|(index, group)| measure.series(index, group, spreads)).collect();
        let has_curve = series.iter().any(|series| series.points.len() > 1);
        has_curve.then(|| charts::lines(measure.title, ("round", measure.unit), &series, anomalous))
    };
    [OVER_STATIC, SCORE, ACCURACY].iter().filter_map(chart).collect()
}

/// PPO's figures; none for a controller that does not learn.
pub(super) fn health(rounds: &[RoundRecord], anomalous: &[f64]) -> Result<Vec<Figure>> {
    if rounds.iter().all(|round| round.approx_kl.is_none()) {
        return Ok(Vec::new());
    }
    let chart = |title, unit, series: &[Series]| charts::lines(title, ("round", unit), series, anomalous);
    let entropy = HEADS.map(|head| {
        Series::new(head.name(), head as usize, curve(rounds, |round| *round.entropy.get(&head.name())?))
    });
    // Early values far below 0 would flatten the rest.
    let explained = curve(rounds, |round| round.explained_variance.map(|share| share.max(-1.0)));
    Ok(vec![
        chart("Entropy per head", "share of the maximum", &entropy)?,
        chart("KL per update", "nats", &[Series::new("", 0, curve(rounds, |round| round.approx_kl))])?,
        chart("Explained variance", "share of the returns' variance", &[Series::new("", 0, explained)])?,
    ])
}

/// For each slot, the seeds that were grown, kept and pruned, by blueprint.
pub(super) fn census(run: &RunRecord) -> Result<Vec<Figure>> {
    let seen: BTreeSet<&str> =
        run.rounds.iter().flat_map(|round| &round.seeds).map(|seed| &seed.blueprint[..]).collect();
    let fates: [(&str, fn(&SeedRecord) -> usize); 3] = [
        ("Germinated", |seed| seed.germinated),
        ("Fossilized", |seed| seed.fossilized),
        ("Pruned", |seed| seed.pruned),
    ];
    let mut figures = Vec::new();
    for (slot, name) in run.summary.slots.iter().enumerate().filter(|_| !seen.is_empty()) {
        for (fate, count) in fates {
            let line = |(index, &blueprint): (usize, &&str)| {
                let counted = |round: &RoundRecord| {
                    let own =
                        round.seeds.iter().filter(|seed| seed.slot == slot && seed.blueprint == blueprint);
                    Some(own.map(count).sum::<usize>() as f64)
                };
                Series::new(blueprint, index, charts::averaged(&curve(&run.rounds, counted), CENSUS_POINTS))
            };
            let series: Vec<_> = seen.iter().enumerate().map(line).collect();
            figures.push(charts::lines(
                &format!("{fate} in {name}"),
                ("round", "seeds per round"),
                &series,
                &[],
            )?);
        }
    }
    Ok(figures)
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantiles_lie_between_the_nearest_values() {
        let found =
            [0.0, 0.25, 0.75, 1.0].map(|share| super::quantile(&[1.0, 2.0, 4.0, 8.0], share).unwrap());
        assert_eq!((found, super::quantile(&[], 0.5)), ([1.0, 1.75, 5.0, 8.0], None));
    }
}
