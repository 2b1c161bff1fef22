//! What happened in an epoch, as `events.jsonl` tells it.

use std::collections::BTreeMap;

use bevy_ecs::prelude::Resource;
use serde::Serialize;

use super::Place;
use crate::lifecycle::{Action, Blend, SeedStage};
use crate::ppo::{Anomaly, Report};
use crate::scene::{Blueprint, EventLevel};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Event {
    pub round: usize,
    pub epoch: usize,
    /// `None` for what concerns the whole round.
    pub env: Option<usize>,
    #[serde(flatten)]
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Kind {
    Rollback {
        cause: &'static str,
        first_bad_epoch: usize,
        /// The reward that the decision before the first bad epoch lost; 0 if there was none.
        penalty: f32,
    },
    Epoch {
        train_loss: f32,
        val_loss: f32,
        val_accuracy: f32,
        /// Of the decision before this epoch.
        reward: Option<f32>,
    },
    Seed {
        slot: usize,
        #[serde(serialize_with = "Blueprint::by_name")]
        blueprint: Blueprint,
        blend: Blend,
        stage: SeedStage,
        epochs_in_stage: usize,
        gain_in_stage: f32,
        alpha: f32,
        contribution: Option<f32>,
        /// The epochs since a live seed's was measured, unless it was in this one.
        #[serde(skip_serializing_if = "Option::is_none")]
        contribution_age: Option<usize>,
        grad_norm: f32,
        grad_health: f32,
        grad_vanishing: bool,
        grad_exploding: bool,
        grad_ratio: f32,
        parameters: usize,
        host_parameters: usize,
    },
    Decision {
        #[serde(flatten)]
        action: Action,
        succeeded: bool,
        /// Whether the engine took it, to bring the network down to a cap.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        forced: bool,
        reason: String,
    },
    Policy {
        value: f32,
        expected_value: f32,
        probabilities: BTreeMap<String, Vec<f32>>,
        /// What each of those is the probability of.
        labels: BTreeMap<String, Vec<String>>,
    },
    Stage {
        slot: usize,
        blueprint: Option<&'static str>,
        from: SeedStage,
        to: SeedStage,
        #[serde(skip_serializing_if = "Option::is_none")]
        channels: Option<isize>,
    },
    Anomaly(Anomaly),
}

impl Event {
    pub fn of_anomalies(update: &Report, round: usize, epoch: usize) -> impl Iterator<Item = Self> {
        let kinds = update.anomalies.iter().cloned().map(Kind::Anomaly);
        kinds.map(move |kind| Self { round, epoch, env: None, kind })
    }
}

impl Kind {
    /// The least level that logs a decision for `action`.
    pub fn level_of(action: Action) -> EventLevel {
        if action == Action::Wait { EventLevel::Epochs } else { EventLevel::Decisions }
    }

    /// The least level that logs it.
    pub fn level(&self) -> EventLevel {
        match self {
            Self::Rollback { .. } | Self::Anomaly(_) => EventLevel::Anomalies,
            Self::Decision { action, .. } => Self::level_of(*action),
            Self::Stage { .. } => EventLevel::Decisions,
            Self::Epoch { .. } => EventLevel::Epochs,
            Self::Seed { .. } => EventLevel::Seeds,
            Self::Policy { .. } => EventLevel::Debug,
        }
    }
}

/// A change of stage, of a seed or of the slot that it left.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct StageChange {
    pub place: Place,
    pub blueprint: Option<Blueprint>,
    pub from: SeedStage,
    pub to: SeedStage,
    /// At a germination, those that the seed is to add to its slot's features, or take.
    pub channels: isize,
}

/// How many seeds of one blueprint met each fate in one slot, over a round.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) struct Fates {
    pub germinated: usize,
    pub fossilized: usize,
    pub pruned: usize,
}

/// What systems have reported.
#[derive(Resource, Debug, Default)]
pub(super) struct Journal {
    /// Of this epoch, until Record turns them into events.
    pub changes: Vec<StageChange>,
    /// Of the epoch that ran last.
    pub events: Vec<Event>,
    /// Of this round, by slot and blueprint.
    pub fates: BTreeMap<(usize, Blueprint), Fates>,
    pub rollbacks: usize,
    /// Of all the round's networks.
    pub training_multiply_adds: f64,
    pub curve: Vec<super::CurvePoint>,
}

impl Journal {
    pub fn note(&mut self, change: StageChange) {
        if let Some(blueprint) = change.blueprint {
            let fates = self.fates.entry((change.place.slot, blueprint)).or_default();
            fates.germinated += usize::from(change.to == SeedStage::Germinated);
            fates.fossilized += usize::from(change.to == SeedStage::Fossilized);
            fates.pruned += usize::from(change.to == SeedStage::Pruned);
        }
        self.changes.push(change);
    }
}
