//! A network and the way to train it.

use std::path::PathBuf;

use esper_base::Result;
use serde::{Deserialize, Serialize};

use super::design::HostDesign;
use super::start::name_of;
use crate::scene::{Host, LrSchedule, MAX_EPOCHS, Optimizer, Scene, Training};
use crate::task::with_slots;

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
    #[serde(default = "one")]
    pub zoom: f64,
    #[serde(default)]
    pub jitter: f64,
    #[serde(default = "one")]
    pub host_lr_scale: f64,
    #[serde(default)]
    pub label_smoothing: f64,
}

fn one() -> f64 {
    1.0
}

fn adamw() -> Optimizer {
    Optimizer::AdamW
}

impl Recipe {
    pub fn describe(&self) -> String {
        let Self { optimizer, batch_size, lr, weight_decay, shift, flips, zoom, host_lr_scale, .. } = *self;
        let words = [
            Some(format!("{optimizer:?}, batches of {batch_size}, rate {lr}")),
            (host_lr_scale != 1.0).then(|| format!("{host_lr_scale} of that for what it came with")),
            Some(format!("decay {weight_decay}")),
            (self.label_smoothing > 0.0).then(|| format!("labels smoothed by {}", self.label_smoothing)),
            (shift > 0).then(|| format!("shifts of {shift}")),
            (zoom > 1.0).then(|| format!("zooms up to {zoom}")),
            (self.jitter > 0.0).then(|| format!("jitter of {}", self.jitter)),
            flips.then(|| "flips".to_owned()),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(", ")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Design {
    Fresh(HostDesign),
    /// A host that comes with weights. If it is above the cap, it is narrowed while it trains.
    Trained {
        host: Host,
        narrows: bool,
        teacher: Option<PathBuf>,
    },
}

impl Design {
    pub fn is_trained(&self) -> bool {
        matches!(self, Self::Trained { .. })
    }

    pub fn describe(&self) -> String {
        let (host, narrows, teacher) = match self {
            Self::Fresh(design) => return design.describe(),
            Self::Trained { host, narrows, teacher } => (host, narrows, teacher),
        };
        let name = match host {
            Host::Pretrained { blocks: Some(blocks), .. } => format!("{blocks} blocks of {}", name_of(host)),
            _ => name_of(host),
        };
        format!(
            "{name}{}{}",
            if *narrows { ", narrowed" } else { "" },
            if teacher.is_some() { ", taught" } else { "" }
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Candidate {
    pub design: Design,
    pub recipe: Recipe,
}

impl Candidate {
    /// `base`, made to train it. The epochs have yet to be given their lengths.
    pub fn scene(&self, base: &Scene) -> Result<Scene> {
        let Recipe { optimizer, batch_size, lr, weight_decay, shift, flips, zoom, host_lr_scale, .. } =
            self.recipe;
        let (host, narrows, teacher) = match &self.design {
            Design::Fresh(design) => (design.host(), false, None),
            Design::Trained { host, narrows, teacher } => (host.clone(), *narrows, teacher.clone()),
        };
        let mut scene = base.clone().without_growth(host);
        scene.data.augment_by(shift, flips, zoom, self.recipe.jitter);
        (scene.epochs, scene.interim_validation) = (EPOCHS, Some(INTERIM_VALIDATION));
        scene.training = Training {
            batch_size,
            lr,
            host_lr_scale,
            label_smoothing: self.recipe.label_smoothing,
            teacher,
            weight_decay,
            optimizer,
            lr_schedule: LrSchedule::Cosine,
            batches_by_epoch: Some(Vec::new()),
            ..Training::default()
        };
        if !narrows {
            return Ok(scene);
        }
        // The rule does not read what each seed contributes, which would take a pass for each.
        scene.counterfactual_every = MAX_EPOCHS;
        scene.set_all(&[("controller", "Rescale()"), ("blueprints", "[Narrow]")])?;
        with_slots(scene)
    }
}
