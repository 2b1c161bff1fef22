//! A network and the way to train it.

use serde::{Deserialize, Serialize};

use super::design::HostDesign;
use crate::scene::{LrSchedule, Optimizer, Scene, Training};

/// The steps of a trial's cosine.
const EPOCHS: usize = 16;
/// Only the governor reads the epochs before the last.
const INTERIM_VALIDATION: usize = 32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Recipe {
    /// A fit that an earlier release began had only AdamW.
    #[serde(default = "adamw")]
    pub optimizer: Optimizer,
    pub batch_size: usize,
    pub lr: f64,
    pub weight_decay: f64,
    /// Over the training part, if the time allows.
    pub passes: f64,
    pub shift: usize,
    pub flips: bool,
}

fn adamw() -> Optimizer {
    Optimizer::AdamW
}

impl Recipe {
    pub fn describe(&self) -> String {
        let Self { optimizer, batch_size, lr, weight_decay, shift, flips, .. } = self;
        let shifts = if *shift > 0 { format!(", shifts of {shift}") } else { String::new() };
        format!(
            "{optimizer:?}, batches of {batch_size}, rate {lr}, decay {weight_decay}{shifts}{}",
            if *flips { ", flips" } else { "" }
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Candidate {
    pub design: HostDesign,
    pub recipe: Recipe,
}

impl Candidate {
    /// `base`, made to train it. The epochs have yet to be given their lengths.
    pub fn scene(&self, base: &Scene) -> Scene {
        let Recipe { optimizer, batch_size, lr, weight_decay, shift, flips, .. } = self.recipe;
        let mut scene = base.clone().without_growth(self.design.host());
        scene.data.augment_by(shift, flips);
        (scene.epochs, scene.interim_validation) = (EPOCHS, Some(INTERIM_VALIDATION));
        scene.training = Training {
            batch_size,
            lr,
            weight_decay,
            optimizer,
            lr_schedule: LrSchedule::Cosine,
            batches_by_epoch: Some(Vec::new()),
            ..Training::default()
        };
        scene
    }
}
