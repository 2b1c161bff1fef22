//! The first environment's learning curve.

use bevy_ecs::prelude::*;
use esper_data::Part;
use serde::{Deserialize, Serialize};

use super::events::Journal;
use super::resources::{ActiveTask, Clock, Settings};
use crate::control::Observations;

/// Where training stands after an epoch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct CurvePoint {
    pub steps: usize,
    /// Of all the round's environments.
    pub training_multiply_adds: f64,
    pub val_accuracy: f32,
}

pub(super) fn extend_curve(
    (scene, clock, task): (Res<Settings>, Res<Clock>, Res<ActiveTask>),
    observations: Res<Observations>,
    journal: ResMut<Journal>,
) {
    let Journal { curve, training_multiply_adds, .. } = journal.into_inner();
    let steps = scene.training.batches(clock.epoch, task.data.part(Part::Train).len());
    curve.push(CurvePoint {
        steps: curve.last().map_or(0, |point| point.steps) + steps,
        training_multiply_adds: *training_multiply_adds,
        val_accuracy: observations.situation(0).signals.accuracy,
    });
}
