//! A line of `metrics.jsonl`: one round's figures.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::FORMAT;
use crate::error::Result;
use crate::ppo::Report;
use crate::scene::Scene;
use crate::sim::{EpochSet, Fates, Outcome, Simulation};

/// Figures of episodes are means over the round. All but `time` repeat exactly.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Metrics {
    pub format: u32,
    pub round: usize,
    /// Since the run began.
    pub env_steps: usize,
    pub val_accuracy: f32,
    pub val_score: f32,
    pub val_loss: f32,
    pub episode_reward: f32,
    pub added_parameters: f32,
    pub rollbacks: usize,
    /// Of all the round's networks.
    pub training_multiply_adds: f64,
    #[serde(flatten)]
    pub update: Option<Report>,
    pub seeds: Vec<SeedCount>,
    pub time: Time,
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

impl Metrics {
    /// Of the round that has just ended. `timed` holds the sets' seconds before it, and is moved on.
    pub fn of(
        simulation: &mut Simulation,
        scene: &Scene,
        took: Duration,
        timed: &mut Vec<f64>,
    ) -> Result<Self> {
        let outcomes = simulation.outcomes()?;
        let mean = |figure: fn(&Outcome) -> f32| {
            (outcomes.iter().map(|outcome| f64::from(figure(outcome))).sum::<f64>() / outcomes.len() as f64)
                as f32
        };
        let before = std::mem::replace(timed, simulation.seconds());
        let systems = EpochSet::ALL
            .iter()
            .zip(timed.iter().zip(before))
            .map(|(set, (now, before))| (format!("{set:?}"), now - before));
        let (round, steps, (fates, rollbacks)) =
            (simulation.clock().round, scene.envs * scene.epochs, simulation.census());
        let menu = &simulation.task().catalog.menu;
        Ok(Self {
            format: FORMAT,
            round,
            env_steps: round * steps,
            val_accuracy: mean(|outcome| outcome.accuracy),
            val_score: mean(|outcome| outcome.score),
            val_loss: mean(|outcome| outcome.loss),
            episode_reward: mean(|outcome| outcome.reward),
            added_parameters: mean(|outcome| outcome.added_parameters as f32),
            rollbacks,
            training_multiply_adds: simulation.training_multiply_adds(),
            update: simulation.update().cloned(),
            seeds: fates
                .iter()
                .map(|(&(slot, blueprint), &fates)| SeedCount {
                    slot,
                    blueprint: menu.name(blueprint).to_owned(),
                    fates,
                })
                .collect(),
            time: Time {
                seconds: took.as_secs_f64(),
                env_steps_per_s: steps as f64 / took.as_secs_f64(),
                systems: systems.collect(),
            },
        })
    }
}
