//! One controller's results in a comparison.

use std::collections::BTreeMap;

use esper_network::Extent;
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::curves::{MeanPoint, mean_curve};
use crate::lifecycle::Blend;
use crate::sim::CurvePoint;
use crate::statistics::Interval;

/// A seed that an episode ended with in its network.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FinalSeed {
    pub slot: usize,
    pub blueprint: String,
    pub blend: Blend,
    pub alpha: f32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct EpisodeResult {
    pub episode: usize,
    /// On test data.
    pub score: f64,
    pub test_accuracy: f64,
    /// `None` if it is not finite.
    pub test_loss: Option<f32>,
    pub val_score: f64,
    pub added_parameters: isize,
    pub seeds: Vec<FinalSeed>,
    /// The host's shape, if that is not the one that it started with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Extent>,
    /// Empty once it is part of its controller's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<CurvePoint>,
    /// `None` in a file from before costs were counted.
    #[serde(flatten)]
    pub cost: Option<Cost<usize, f64>>,
}

/// The size of the network that an episode ended with, and the work of training it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Cost<Count, Work> {
    pub parameters: Count,
    /// In its forward pass on one example.
    pub multiply_adds: Count,
    pub training_multiply_adds: Work,
}

/// The sum of the training multiply-adds of `rows`.
pub(super) fn training_cost(rows: &[EpisodeResult]) -> Option<f64> {
    rows.iter().map(|row| Some(row.cost?.training_multiply_adds)).sum()
}

/// Training that had to be done before a controller could play at all.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PriorCost {
    pub what: String,
    /// `None` if nothing tells.
    pub multiply_adds: Option<f64>,
}

/// One controller's episodes, named as its [`ControllerResult`] will be.
pub(super) struct Played {
    pub name: Control,
    pub detail: Option<String>,
    pub rows: Vec<EpisodeResult>,
    pub beforehand: Option<PriorCost>,
}

/// One controller's results.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ControllerResult {
    pub(super) name: Control,
    /// The policy's path for `learned`, or `agent`'s name, and for those that follow it; the blueprint for `schedule`; `search`'s plan.
    pub(super) detail: Option<String>,
    pub score: Interval,
    pub test_accuracy: Interval,
    pub added_parameters: Interval,
    pub score_over_static: Interval,
    /// `None` if any episode's loss is not finite.
    test_loss: Option<Interval>,
    pub(super) test_loss_over_static: Option<Interval>,
    /// Paired differences from each control, and from those that follow it.
    pub(super) score_over: BTreeMap<Control, Interval>,
    #[serde(flatten)]
    pub(super) cost: Option<Cost<Interval, Interval>>,
    #[serde(default)]
    pub(super) spent_beforehand: Option<PriorCost>,
    #[serde(default)]
    pub curve: Vec<MeanPoint>,
    pub episodes: Vec<EpisodeResult>,
}

impl Played {
    /// The controls among `all` that it is measured against.
    pub fn rivals<'a>(&self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        all.iter().filter(|other| {
            other.name != self.name
                && !other.name.is_judged()
                && (!other.name.is_follower() || other.detail == self.detail)
        })
    }

    /// By episode.
    pub fn leads_over(&self, other: &Self) -> Vec<f64> {
        self.rows.iter().zip(&other.rows).map(|(own, other)| own.score - other.score).collect()
    }
}

impl ControllerResult {
    /// `all` starts with `static`. One test example is worth `step` points.
    pub(super) fn new(own: &Played, all: &[Played], step: f64) -> Self {
        let Played { name, detail, rows, beforehand } = own;
        let interval = |figure: fn(&EpisodeResult) -> f64| {
            Interval::of_steps(&rows.iter().map(figure).collect::<Vec<_>>(), 0.0)
        };
        let least_added = if rows.iter().any(|row| row.added_parameters < 0) { f64::MIN } else { 0.0 };
        let over = |other: &Played| Interval::of_steps(&own.leads_over(other), step);
        let loss_less = |base: &dyn Fn(usize) -> Option<f32>| {
            let excess =
                |(index, row): (usize, &EpisodeResult)| Some(f64::from(row.test_loss? - base(index)?));
            Some(Interval::of_steps(&rows.iter().enumerate().map(excess).collect::<Option<Vec<_>>>()?, 0.0))
        };
        let cost = rows.iter().map(|row| row.cost).collect::<Option<Vec<_>>>().map(|costs| {
            let interval = |figure: fn(&Cost<usize, f64>) -> f64| {
                Interval::of_steps(&costs.iter().map(figure).collect::<Vec<_>>(), 0.0).within(0.0, f64::MAX)
            };
            Cost {
                parameters: interval(|cost| cost.parameters as f64),
                multiply_adds: interval(|cost| cost.multiply_adds as f64),
                training_multiply_adds: interval(|cost| cost.training_multiply_adds),
            }
        });
        Self {
            cost,
            spent_beforehand: beforehand.clone(),
            name: *name,
            detail: detail.clone(),
            score: interval(|row| row.score).within(f64::MIN, 100.0),
            test_accuracy: interval(|row| row.test_accuracy).within(0.0, 100.0),
            added_parameters: interval(|row| row.added_parameters as f64).within(least_added, f64::MAX),
            score_over_static: over(&all[0]),
            test_loss: loss_less(&|_| Some(0.0)),
            test_loss_over_static: loss_less(&|index| all[0].rows[index].test_loss),
            score_over: own.rivals(all).map(|other| (other.name, over(other))).collect(),
            curve: mean_curve(rows, &all[0].rows),
            episodes: rows.iter().map(|row| EpisodeResult { curve: Vec::new(), ..row.clone() }).collect(),
        }
    }

    /// Whether it is a policy or an agent, which the controls are there to judge.
    pub(super) fn is_contender(&self) -> bool {
        self.name.is_judged()
    }

    pub fn label(&self) -> String {
        self.detail
            .as_ref()
            .map_or_else(|| self.name.to_string(), |detail| format!("{} ({detail})", self.name))
    }
}
