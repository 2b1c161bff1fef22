//! What a comparison found: `compare.json`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Interval;
use super::grounds::Grounds;
use super::replicates::OverPolicies;
use crate::data::{Part, RULES};
use crate::error::Result;
use crate::json::read_json;
use crate::lifecycle::Blend;
use crate::run::{DataStamp, first_rules};
use crate::scene::{Scene, Variant};

pub(crate) const FILE: &str = "compare.json";
const FORMAT: u32 = 1;
/// What every controller is measured against, where it was played, in the order that they are shown.
pub(super) const CONTROLS: [&str; 9] =
    ["static", "random", "heuristic", "schedule", "scene", "scratch", "widened", "matched", "search"];
/// The controls that follow one controller, whose detail they share.
const FOLLOWERS: [&str; 3] = ["scratch", "widened", "matched"];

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
    pub added_parameters: usize,
    pub seeds: Vec<FinalSeed>,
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
pub(super) struct Beforehand {
    pub what: String,
    /// `None` if nothing tells.
    pub multiply_adds: Option<f64>,
}

/// One controller's episodes, named as its [`ControllerResult`] will be.
pub(super) struct Played {
    pub name: &'static str,
    pub detail: Option<String>,
    pub rows: Vec<EpisodeResult>,
    pub beforehand: Option<Beforehand>,
}

/// One controller's results.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ControllerResult {
    pub(super) name: String,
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
    pub(super) score_over: BTreeMap<String, Interval>,
    #[serde(flatten)]
    pub(super) cost: Option<Cost<Interval, Interval>>,
    #[serde(default)]
    pub(super) spent_beforehand: Option<Beforehand>,
    pub episodes: Vec<EpisodeResult>,
}

/// `compare.json`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Comparison {
    format: u32,
    version: String,
    #[serde(deserialize_with = "Scene::stored")]
    pub(crate) scene: Scene,
    pub(crate) data_hash: String,
    #[serde(default = "first_rules")]
    data_rules: u32,
    pub(super) test_examples: usize,
    pub(crate) host_parameters: usize,
    pub(crate) controllers: Vec<ControllerResult>,
    /// For each set of policies that were trained on one scene.
    #[serde(default)]
    pub(super) over_policies: Vec<OverPolicies>,
    #[serde(default)]
    pub(super) intervals: IntervalMethod,
    /// What it all comes to, in sentences.
    #[serde(default)]
    pub(crate) verdict: Vec<String>,
    /// With a variety, each episode's. The host's parameters and the test examples above are then the first's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tasks: Vec<ComparedTask>,
    /// With a variety, all that `schedule` chose from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    single_plans: Vec<PlanScores>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) enum IntervalMethod {
    /// That of a file which names none.
    #[default]
    Bootstrap,
    Student,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ComparedTask {
    pub(super) settings: serde_json::Map<String, serde_json::Value>,
    pub host_parameters: usize,
}

/// One plan's results, by episode.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PlanScores {
    name: String,
    scores: Vec<f64>,
    val_scores: Vec<f64>,
}

impl PlanScores {
    pub fn new(name: &str, rows: &[EpisodeResult]) -> Self {
        let (scores, val_scores) = rows.iter().map(|row| (row.score, row.val_score)).unzip();
        Self { name: name.to_owned(), scores, val_scores }
    }
}

impl Played {
    /// The controls among `all` that it is measured against.
    pub fn rivals<'a>(&self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        all.iter().filter(|other| {
            other.name != self.name
                && CONTROLS.contains(&other.name)
                && (!FOLLOWERS.contains(&other.name) || other.detail == self.detail)
        })
    }

    /// By episode.
    pub fn leads_over(&self, other: &Self) -> Vec<f64> {
        self.rows.iter().zip(&other.rows).map(|(own, other)| own.score - other.score).collect()
    }
}

impl ControllerResult {
    /// `all` starts with `static`. One test example is worth `step` points.
    fn new(own: &Played, all: &[Played], step: f64) -> Self {
        let Played { name, detail, rows, beforehand } = own;
        let interval = |figure: fn(&EpisodeResult) -> f64| {
            Interval::of_steps(&rows.iter().map(figure).collect::<Vec<_>>(), 0.0)
        };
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
            name: (*name).to_owned(),
            detail: detail.clone(),
            score: interval(|row| row.score).within(f64::MIN, 100.0),
            test_accuracy: interval(|row| row.test_accuracy).within(0.0, 100.0),
            added_parameters: interval(|row| row.added_parameters as f64).within(0.0, f64::MAX),
            score_over_static: over(&all[0]),
            test_loss: loss_less(&|_| Some(0.0)),
            test_loss_over_static: loss_less(&|index| all[0].rows[index].test_loss),
            score_over: own.rivals(all).map(|other| (other.name.to_owned(), over(other))).collect(),
            episodes: rows.clone(),
        }
    }

    /// Whether it is a policy or an agent, which the controls are there to judge.
    pub(super) fn is_contender(&self) -> bool {
        ["learned", "agent"].contains(&&self.name[..])
    }

    pub fn label(&self) -> String {
        self.detail.as_ref().map_or_else(|| self.name.clone(), |detail| format!("{} ({detail})", self.name))
    }
}

impl Comparison {
    pub(super) fn new(
        scene: &Scene,
        grounds: &Grounds,
        played: &[Played],
        single_plans: Vec<PlanScores>,
        replicates: &[Vec<String>],
    ) -> Result<Self> {
        let task = grounds.of(1)?.1;
        let record = |(variant, unchanged): (&Variant, &EpisodeResult)| ComparedTask {
            settings: variant.settings_as_json(),
            host_parameters: unchanged.cost.map_or(0, |cost| cost.parameters),
        };
        let step = 100.0 / (task.data.part(Part::Test).len() * task.data.target_shape().len()) as f64;
        let controllers: Vec<ControllerResult> =
            played.iter().map(|own| ControllerResult::new(own, played, step)).collect();
        let over_policies: Vec<_> =
            replicates.iter().map(|policies| OverPolicies::new(policies, played, step)).collect();
        Ok(Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            scene: scene.clone(),
            data_hash: grounds.data_hash.clone(),
            data_rules: RULES,
            test_examples: task.data.part(Part::Test).len(),
            host_parameters: task.catalog.host.parameters(),
            verdict: super::verdict::sentences(&controllers, &over_policies),
            over_policies,
            intervals: IntervalMethod::Student,
            controllers,
            tasks: grounds.variants().zip(&played[0].rows).map(record).collect(),
            single_plans,
        })
    }

    /// The size of `entry`'s networks, host included.
    pub(crate) fn parameters_of(&self, entry: &ControllerResult) -> Interval {
        let (Interval { mean, low, high }, host) = (entry.added_parameters, self.host_parameters as f64);
        entry.cost.map_or(Interval { mean: host + mean, low: host + low, high: host + high }, |cost| {
            cost.parameters
        })
    }

    pub(super) fn data(&self) -> DataStamp<'_> {
        DataStamp { hash: &self.data_hash, rules: self.data_rules }
    }

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        read_json(&folder.join(FILE), FORMAT)
    }
}
