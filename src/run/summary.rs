//! `summary.json`: how far a run has come, and on what.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use esper_base::json::read_json;
use esper_base::{Error, Result};
use esper_data::RULES;
use esper_network::SketchRow;
use serde::{Deserialize, Serialize};

use super::metrics::FORMAT;
use super::{DataStamp, Metrics, first_rules};
use crate::control::{observation_size, policy_spec};
use crate::scene::{ControllerKind, Scene};
use crate::task::{Libtorch, Task};

pub(crate) const SUMMARY: &str = "summary.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RunKind {
    Train,
    Grow,
    Fit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Running,
    Finished,
    Interrupted,
    Failed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Checkpoints store this too, so a field that is added needs a serde default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub format: u32,
    pub command: RunKind,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The policy that `grow` was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    pub rounds_done: usize,
    pub env_steps: usize,
    /// Spent on finished rounds, so without start-up.
    pub seconds: f64,
    pub env_steps_per_s: f64,
    /// The last round's means.
    pub val_accuracy: Option<f32>,
    pub val_score: Option<f32>,
    /// The last round's, with a variety.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub val_score_over_static: Option<f32>,
    /// Without one, that of each unchanged host so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub static_val_scores: Vec<f32>,
    /// That of the grown shape when it was trained from the start. If it is above `val_accuracy`, that network was exported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retrained_val_accuracy: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_accuracy: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_log_loss: Option<f32>,
    /// With two classes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_auc: Option<f32>,
    /// Why an exported network should not be taken at its accuracy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Of the network that was exported, seeds included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<usize>,
    /// In its forward pass on one example.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multiply_adds: Option<usize>,
    /// The most values that its export holds at once, for one example.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activations: Option<usize>,
    /// Of every network in the finished rounds; `None` if the run began before these were counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub training_multiply_adds: Option<f64>,
    /// Whether a finished run's controller leaves its hosts as they are; `None` for `Static`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grows_nothing: Option<bool>,
    pub observation_size: usize,
    /// 0 for a controller that has no policy.
    pub policy_parameters: usize,
    pub host_parameters: usize,
    pub systems: BTreeMap<String, f64>,
    pub version: String,
    pub libtorch: String,
    pub devices: Vec<String>,
    pub kernels: String,
    pub cohort: usize,
    pub data_hash: String,
    #[serde(default = "first_rules")]
    pub data_rules: u32,
    pub classes: Vec<String>,
    /// In the order that slot indices refer to.
    pub slots: Vec<String>,
    /// The host, for drawing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<SketchRow>,
}

impl Summary {
    pub fn new(command: RunKind, scene: &Scene, task: &Task) -> Self {
        let slots = scene.slots.len();
        Self {
            format: FORMAT,
            command,
            status: Status::Running,
            error: None,
            policy: None,
            rounds_done: 0,
            env_steps: 0,
            seconds: 0.0,
            env_steps_per_s: 0.0,
            val_accuracy: None,
            val_score: None,
            val_score_over_static: None,
            static_val_scores: Vec::new(),
            retrained_val_accuracy: None,
            test_accuracy: None,
            test_log_loss: None,
            test_auc: None,
            warnings: Vec::new(),
            parameters: None,
            multiply_adds: None,
            activations: None,
            training_multiply_adds: Some(0.0),
            grows_nothing: None,
            observation_size: observation_size(slots),
            policy_parameters: if scene.controller == ControllerKind::Ppo {
                policy_spec(scene).parameters()
            } else {
                0
            },
            host_parameters: task.catalog.host.parameters(),
            systems: BTreeMap::new(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            libtorch: Libtorch::loaded().version,
            devices: task.trainer.devices.names(),
            kernels: task.trainer.kernels().to_owned(),
            cohort: task.trainer.cohorts.size,
            data_hash: task.data.hash(),
            data_rules: RULES,
            classes: task.data.classes.clone(),
            slots: scene.slot_names(),
            layers: task.catalog.sketch(),
        }
    }

    /// Of a run on many tasks, which has no one host, data set or list of slots.
    pub(super) fn of_variety(self, data_hash: &str) -> Self {
        let (classes, slots, layers) = Default::default();
        Self {
            observation_size: 0,
            host_parameters: 0,
            data_hash: data_hash.to_owned(),
            classes,
            slots,
            layers,
            ..self
        }
    }

    /// Reads the summary of the run in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        read_json(&folder.join(SUMMARY), FORMAT)
    }

    pub fn data(&self) -> DataStamp<'_> {
        DataStamp { hash: &self.data_hash, rules: self.data_rules }
    }

    pub fn exists_in(folder: &Path) -> bool {
        folder.join(SUMMARY).is_file()
    }

    /// This process's summary, with the progress of an `earlier` one.
    pub(super) fn carrying_on(self, earlier: Self) -> Self {
        Self {
            rounds_done: earlier.rounds_done,
            env_steps: earlier.env_steps,
            seconds: earlier.seconds,
            env_steps_per_s: earlier.env_steps_per_s,
            val_accuracy: earlier.val_accuracy,
            val_score: earlier.val_score,
            val_score_over_static: earlier.val_score_over_static,
            static_val_scores: earlier.static_val_scores,
            training_multiply_adds: earlier.training_multiply_adds,
            grows_nothing: earlier.grows_nothing,
            systems: earlier.systems,
            ..self
        }
    }

    pub fn add_round(&mut self, metrics: &Metrics) {
        (self.rounds_done, self.env_steps) = (metrics.round, metrics.env_steps);
        (self.val_accuracy, self.val_score) =
            (Some(metrics.figures.val_accuracy), Some(metrics.figures.val_score));
        self.val_score_over_static = metrics.val_score_over_static;
        self.static_val_scores.extend(metrics.static_val_score.filter(|score| score.is_finite()));
        self.training_multiply_adds =
            self.training_multiply_adds.map(|sum| sum + metrics.figures.training_multiply_adds);
        self.seconds += metrics.time.seconds;
        self.env_steps_per_s = self.env_steps as f64 / self.seconds;
        for (name, seconds) in &metrics.time.systems {
            *self.systems.entry(name.clone()).or_default() += seconds;
        }
    }

    pub fn add_retraining(&mut self, val_accuracy: f32, multiply_adds: f64) {
        self.retrained_val_accuracy = Some(val_accuracy);
        self.training_multiply_adds = self.training_multiply_adds.map(|sum| sum + multiply_adds);
    }

    pub fn retraining_wins(&self) -> bool {
        self.retrained_val_accuracy > self.val_accuracy
    }

    /// Which network a growth with `--retrain` has exported, and why.
    pub fn retraining_verdict(&self) -> String {
        let Some((retrained, grown)) = self.retrained_val_accuracy.zip(self.val_accuracy) else {
            return "the shape did not change, so there was nothing to retrain".to_owned();
        };
        let exported = if self.retraining_wins() { "retrained" } else { "grown" };
        format!(
            "validation accuracy is {grown:.1}% as it grew, and {retrained:.1}% retrained from the start; the export is \
             the {exported} network"
        )
    }

    /// What the host scores if nothing grows, once a run of one task has measured that.
    pub fn static_score(&self) -> Option<f64> {
        let scores = &self.static_val_scores;
        (!scores.is_empty()).then(|| scores.iter().copied().map(f64::from).sum::<f64>() / scores.len() as f64)
    }

    /// The last round's lead over that, or over its tasks' own.
    pub fn lead_over_static(&self) -> Option<f64> {
        let of_one_task = || Some(f64::from(self.val_score?) - self.static_score()?);
        self.val_score_over_static.map(f64::from).or_else(of_one_task)
    }

    pub fn conclude<T>(&mut self, result: &Result<T>) {
        (self.status, self.error) = match result {
            Ok(_) => (Status::Finished, None),
            Err(Error::Interrupted) => (Status::Interrupted, None),
            Err(error) => (Status::Failed, Some(error.to_string())),
        };
    }
}
