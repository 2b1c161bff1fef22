//! What a comparison found: `compare.json`.

use std::path::Path;

use esper_base::Result;
use esper_base::json::read_json;
use esper_data::{Part, RULES};
use serde::{Deserialize, Serialize};

use super::replicates::OverPolicies;
use super::results::{ControllerResult, EpisodeResult, Played};
use crate::episode::tasks::EpisodeTasks;
use crate::run::{DataStamp, first_rules};
use crate::scene::{Scene, Variant};
use crate::statistics::Interval;

pub(crate) const FILE: &str = "compare.json";
const FORMAT: u32 = 1;
/// `compare.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Comparison {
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

impl Comparison {
    pub(super) fn new(
        scene: &Scene,
        episode_tasks: &EpisodeTasks,
        played: &[Played],
        single_plans: Vec<PlanScores>,
        replicates: &[Vec<String>],
    ) -> Result<Self> {
        let task = episode_tasks.of(1)?.1;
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
            data_hash: episode_tasks.data_hash.clone(),
            data_rules: RULES,
            test_examples: task.data.part(Part::Test).len(),
            host_parameters: task.catalog.host.parameters(),
            verdict: super::verdict::sentences(&controllers, &over_policies),
            over_policies,
            intervals: IntervalMethod::Student,
            controllers,
            tasks: episode_tasks.variants().zip(&played[0].rows).map(record).collect(),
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
