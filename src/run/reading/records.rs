//! The logs' lines, as far as anything reads them back. A figure that was not finite is stored as null.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::log::OfRound;
use crate::lifecycle::SeedStage;

/// A line of `metrics.jsonl`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RoundRecord {
    pub round: usize,
    pub val_score: Option<f64>,
    pub val_accuracy: Option<f64>,
    /// By environment; empty in the first release's runs.
    pub val_scores: Vec<Option<f64>>,
    pub val_accuracies: Vec<Option<f64>>,
    pub rollbacks: usize,
    pub approx_kl: Option<f64>,
    pub clip_fraction: Option<f64>,
    pub explained_variance: Option<f64>,
    pub entropy: BTreeMap<String, Option<f64>>,
    pub ratio_min: Option<f64>,
    pub ratio_max: Option<f64>,
    /// `None` for a controller that does not learn.
    pub optimizer_steps: Option<usize>,
    pub anomalies: Vec<serde_json::Value>,
    pub seeds: Vec<SeedRecord>,
    pub val_score_over_static: Option<f64>,
    pub tasks: Vec<TaskRecord>,
    pub time: TimeRecord,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct TimeRecord {
    pub seconds: Option<f64>,
    pub env_steps_per_s: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct TaskRecord {
    pub settings: BTreeMap<String, String>,
    pub first_env: usize,
    pub envs: usize,
    pub slots: Vec<String>,
    pub val_score: Option<f64>,
    pub static_val_score: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct SeedRecord {
    pub slot: usize,
    pub blueprint: String,
    pub germinated: usize,
    pub fossilized: usize,
    pub pruned: usize,
}

impl RoundRecord {
    /// With a variety, the task that `env` played.
    pub fn task_of(&self, env: usize) -> Option<&TaskRecord> {
        self.tasks.iter().find(|task| env.checked_sub(task.first_env).is_some_and(|index| index < task.envs))
    }

    /// Each environment's score or, with a variety, its lead over its task's unchanged host.
    pub fn standings(&self) -> impl Iterator<Item = (usize, f64)> {
        self.val_scores.iter().enumerate().filter_map(|(env, &score)| {
            Some((env, score? - self.task_of(env).map_or(Some(0.0), |task| task.static_val_score)?))
        })
    }
}

impl TaskRecord {
    pub fn label(&self) -> String {
        self.settings.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }
}

/// A line of `events.jsonl`, of any kind.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct EventRecord {
    pub round: usize,
    pub epoch: usize,
    pub env: Option<usize>,
    pub(super) kind: String,
    pub(super) slot: Option<usize>,
    pub(super) blueprint: Option<String>,
    pub(super) stage: Option<SeedStage>,
    pub(super) to: Option<SeedStage>,
    pub val_accuracy: Option<f64>,
    pub(super) alpha: Option<f64>,
    pub(super) contribution: Option<f64>,
    pub(super) contribution_age: usize,
    pub(super) parameters: Option<usize>,
    pub(super) channels: Option<isize>,
    pub(super) forced: bool,
    pub(super) op: Option<String>,
    pub(super) succeeded: Option<bool>,
    #[serde(alias = "cause")]
    pub(super) reason: String,
}

impl EventRecord {
    /// Whether it is of a kind that is logged in every round, whatever the scene's telemetry.
    pub fn is_alarm(&self) -> bool {
        ["rollback", "anomaly"].contains(&&self.kind[..])
    }
}

impl OfRound for RoundRecord {
    fn round(&self) -> usize {
        self.round
    }
}

impl OfRound for EventRecord {
    fn round(&self) -> usize {
        self.round
    }
}
