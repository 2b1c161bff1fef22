//! A line of `metrics.jsonl`: one round's figures.

use std::collections::BTreeMap;
use std::time::Duration;

use esper_base::Result;
use serde::Serialize;

use crate::ppo::Report;
use crate::scene::{Blueprint, Scene};
use crate::sim::{EpochSet, Fates, Outcome, Simulation};

/// The version of `summary.json`, `metrics.jsonl` and `events.jsonl`.
pub(crate) const FORMAT: u32 = 1;

/// All but `time` repeat exactly.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Metrics {
    pub format: u32,
    pub round: usize,
    /// Since the run began.
    pub env_steps: usize,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(flatten)]
    pub update: Option<Report>,
    /// In the rounds that play an unchanged host beside a single task's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub static_val_score: Option<f32>,
    /// With a variety, the mean of what each task's score is ahead of its host's when nothing grows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub val_score_over_static: Option<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskMetrics>,
    pub time: Time,
}

/// Of some episodes: means, then totals from `rollbacks` on, and last each episode's own.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Figures {
    pub val_accuracy: f32,
    pub val_score: f32,
    pub val_loss: f32,
    pub episode_reward: f32,
    pub added_parameters: f32,
    pub rollbacks: usize,
    pub training_multiply_adds: f64,
    pub seeds: Vec<SeedCount>,
    pub val_scores: Vec<f32>,
    pub val_accuracies: Vec<f32>,
}

/// One task of a round.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct TaskMetrics {
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// The number that events give the first of its environments.
    pub first_env: usize,
    pub envs: usize,
    pub epochs: usize,
    pub slots: Vec<String>,
    pub host_parameters: usize,
    pub static_val_score: f32,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct SeedCount {
    slot: usize,
    blueprint: String,
    #[serde(flatten)]
    fates: Fates,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Time {
    pub seconds: f64,
    pub env_steps_per_s: f64,
    pub systems: BTreeMap<String, f64>,
}

impl Time {
    fn new(took: Duration, env_steps: usize, by_set: impl Iterator<Item = f64>) -> Self {
        let (seconds, names) = (took.as_secs_f64(), EpochSet::ALL.iter().map(|set| format!("{set:?}")));
        Self { seconds, env_steps_per_s: env_steps as f64 / seconds, systems: names.zip(by_set).collect() }
    }
}

impl Figures {
    /// Of the round that has just ended.
    pub fn of(simulation: &mut Simulation) -> Result<Self> {
        let outcomes = simulation.outcomes()?;
        let mean = |figure: fn(&Outcome) -> f32| {
            (outcomes.iter().map(|outcome| f64::from(figure(outcome))).sum::<f64>() / outcomes.len() as f64)
                as f32
        };
        let ((fates, rollbacks), space) = (simulation.census(), simulation.observations().space());
        let mut fates = Vec::from_iter(fates);
        fates.sort_by_key(|&(&(slot, blueprint), _)| (slot, space.index_of(blueprint)));
        let count = |(&(slot, blueprint), &fates): (&(usize, Blueprint), _)| SeedCount {
            slot,
            blueprint: blueprint.name().to_owned(),
            fates,
        };
        Ok(Self {
            val_accuracy: mean(|outcome| outcome.accuracy),
            val_score: mean(|outcome| outcome.score),
            val_loss: mean(|outcome| outcome.loss),
            episode_reward: mean(|outcome| outcome.reward),
            added_parameters: mean(|outcome| outcome.added_parameters as f32),
            rollbacks,
            training_multiply_adds: simulation.training_multiply_adds(),
            seeds: fates.into_iter().map(count).collect(),
            val_scores: outcomes.iter().map(|outcome| outcome.score).collect(),
            val_accuracies: outcomes.iter().map(|outcome| outcome.accuracy).collect(),
        })
    }

    fn of_tasks(tasks: &[TaskMetrics]) -> Self {
        let mut by_place = BTreeMap::<_, Fates>::new();
        for SeedCount { slot, blueprint, fates } in tasks.iter().flat_map(|task| &task.figures.seeds) {
            let sum = by_place.entry((*slot, blueprint.clone())).or_default();
            sum.germinated += fates.germinated;
            sum.fossilized += fates.fossilized;
            sum.pruned += fates.pruned;
        }
        Self {
            val_accuracy: mean_of_episodes(tasks, |task| task.figures.val_accuracy),
            val_score: mean_of_episodes(tasks, |task| task.figures.val_score),
            val_loss: mean_of_episodes(tasks, |task| task.figures.val_loss),
            episode_reward: mean_of_episodes(tasks, |task| task.figures.episode_reward),
            added_parameters: mean_of_episodes(tasks, |task| task.figures.added_parameters),
            rollbacks: tasks.iter().map(|task| task.figures.rollbacks).sum(),
            training_multiply_adds: tasks.iter().map(|task| task.figures.training_multiply_adds).sum(),
            seeds: by_place
                .into_iter()
                .map(|((slot, blueprint), fates)| SeedCount { slot, blueprint, fates })
                .collect(),
            val_scores: tasks.iter().flat_map(|task| &task.figures.val_scores).copied().collect(),
            val_accuracies: tasks.iter().flat_map(|task| &task.figures.val_accuracies).copied().collect(),
        }
    }
}

fn mean_of_episodes(tasks: &[TaskMetrics], figure: fn(&TaskMetrics) -> f32) -> f32 {
    let total: f64 = tasks.iter().map(|task| task.envs as f64 * f64::from(figure(task))).sum();
    (total / tasks.iter().map(|task| task.envs).sum::<usize>() as f64) as f32
}

impl Metrics {
    /// Of the round that has just ended. `timed` holds the sets' seconds before it, and is moved on.
    pub fn of(
        simulation: &mut Simulation,
        scene: &Scene,
        took: Duration,
        timed: &mut Vec<f64>,
    ) -> Result<Self> {
        let before = std::mem::replace(timed, simulation.seconds());
        let (round, steps) = (simulation.clock().round, scene.envs * scene.epochs);
        Ok(Self {
            format: FORMAT,
            round,
            env_steps: round * steps,
            figures: Figures::of(simulation)?,
            update: simulation.update().cloned(),
            static_val_score: None,
            val_score_over_static: None,
            tasks: Vec::new(),
            time: Time::new(took, steps, timed.iter().zip(before).map(|(now, before)| now - before)),
        })
    }

    /// Of a round of several tasks, after `earlier_steps`. They ran side by side, so their `seconds_by_set` only
    /// share out the time that was spent `playing`.
    pub(super) fn of_tasks(
        (round, earlier_steps): (usize, usize),
        tasks: Vec<TaskMetrics>,
        update: Option<Report>,
        seconds_by_set: &[Vec<f64>],
        [playing, took]: [Duration; 2],
    ) -> Self {
        let steps: usize = tasks.iter().map(|task| task.envs * task.epochs).sum();
        let scale = playing.as_secs_f64() / seconds_by_set.iter().flatten().sum::<f64>();
        let by_set = EpochSet::ALL.iter().map(|&set| {
            let learning = if set == EpochSet::Learn { (took - playing).as_secs_f64() } else { 0.0 };
            learning + scale * seconds_by_set.iter().map(|seconds| seconds[set as usize]).sum::<f64>()
        });
        Self {
            format: FORMAT,
            round,
            env_steps: earlier_steps + steps,
            figures: Figures::of_tasks(&tasks),
            update,
            static_val_score: None,
            val_score_over_static: Some(mean_of_episodes(&tasks, |task| {
                task.figures.val_score - task.static_val_score
            })),
            time: Time::new(took, steps, by_set),
            tasks,
        }
    }
}
