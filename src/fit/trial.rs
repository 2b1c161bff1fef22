//! Training one candidate once.

use std::sync::Arc;
use std::time::Instant;

use esper_base::Result;
use esper_data::{Dataset, Part};
use esper_network::backend::cost;
use esper_network::{Network, Size, Weights};
use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::pace::Pace;
use super::validation::{MirrorTest, ValidationMetrics, Validator};
use crate::episode::Decider;
use crate::run::episode_checkpoint::listed_epochs;
use crate::scene::{Host, Scene};
use crate::sim::{EpochSet, Simulation};
use crate::task::{Models, Options, Task};

/// A trial copies the data to validate on another fold, so larger data has one.
const MAX_FOLDED_BYTES: f64 = 64e6;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Trial {
    /// The seconds that it was allowed, and those that it took.
    pub slice: f64,
    pub seconds: f64,
    /// Those of them that its batches took.
    pub training_seconds: f64,
    pub passes: f64,
    /// Whether the time ran out before its recipe's passes.
    pub is_cut: bool,
    #[serde(rename = "marks")]
    pub metrics: ValidationMetrics,
    /// The length of each epoch, in a candidate's first trial.
    pub batches: Vec<usize>,
    pub mirror: Option<MirrorTest>,
    /// That which its network ended with.
    #[serde(default)]
    pub size: Option<Size>,
}

/// What all trials share.
pub(super) struct TrialRunner<'a> {
    /// What every candidate's scene starts from.
    pub scene: Scene,
    pub data: Arc<Dataset>,
    pub validator: Validator,
    pub options: &'a Options,
    /// Is called before every epoch.
    pub tick: &'a (dyn Fn() + Sync),
}

/// The conditions of a trial.
#[derive(Debug, Clone, Copy)]
pub(super) struct TrialSettings {
    /// Each has a seed of its own, and the next fold.
    pub repeat: usize,
    pub slice: f64,
    /// The cost that this thread is expected to train through in a second.
    pub rate: f64,
    pub tests_flips: bool,
}

/// The episode that `scene` plays, by its own rule.
pub(super) fn episode(scene: &Scene, task: &Task) -> Result<Simulation> {
    Decider::Rule(scene.controller.clone()).episode(scene, task, 1)
}

impl<'a> TrialRunner<'a> {
    pub fn new(scene: Scene, data: Dataset, options: &'a Options, tick: &'a (dyn Fn() + Sync)) -> Self {
        Self {
            validator: Validator::new(&data, scene.data.balance),
            scene,
            data: Arc::new(data),
            options,
            tick,
        }
    }

    /// `network`'s probabilities for `task`'s validation part.
    pub fn answers(&self, network: &Network<Weights>, task: &Task) -> Result<Vec<f32>> {
        Ok(self.validator.probabilities(task.trainer.logits_on(network.borrowed(), Part::Validation)?))
    }

    pub fn folds(&self) -> usize {
        // An imported host may have learnt from the other folds.
        let is_imported = matches!(self.scene.host, Host::Onnx { .. });
        if is_imported || self.data.outline().bytes() > MAX_FOLDED_BYTES {
            1
        } else {
            1 + self.data.folds.len()
        }
    }

    /// Whether it is for the race to say if images are flipped.
    pub fn may_flip(&self) -> bool {
        self.scene.data.augment && self.scene.data.flip.is_none() && self.data.form.is_image()
    }

    pub fn examples(&self, part: Part) -> usize {
        self.data.part(part).len()
    }

    pub fn task(&self, scene: &Scene) -> Result<Task> {
        self.task_on(scene, self.data.clone())
    }

    /// [`TrialRunner::task`], with the data's checksum as `grow` would have it.
    pub fn task_to_export(&self, scene: &Scene) -> Result<Task> {
        if scene.training.teacher.is_none() {
            return self.task(scene);
        }
        let mut data = Dataset::clone(&self.data);
        Models::open(scene)?.adapt(&mut data, scene)?;
        self.task_on(scene, Arc::new(data))
    }

    pub fn task_on(&self, scene: &Scene, data: Arc<Dataset>) -> Result<Task> {
        let (catalog, Options { devices, stop, .. }) =
            (self.options.catalog(scene, &self.data)?, self.options);
        Task::sharing(scene, catalog, data, devices.clone(), stop.clone())
    }

    /// The batches that these `passes` make in `scene`.
    pub fn batches(&self, scene: &Scene, passes: f64) -> usize {
        (passes * self.examples(Part::Train) as f64 / scene.training.batch_size as f64).ceil() as usize
    }

    pub fn run(&self, candidate: &Candidate, settings: TrialSettings) -> Result<Trial> {
        self.play(candidate.scene(&self.scene)?, candidate.recipe.passes, settings).map(|(trial, _)| trial)
    }

    pub fn play(
        &self,
        mut scene: Scene,
        passes: f64,
        settings: TrialSettings,
    ) -> Result<(Trial, Simulation)> {
        let began = Instant::now();
        scene.seed = scene.seed.wrapping_add(settings.repeat as u64);
        let data = match settings.repeat % self.folds() {
            0 => self.data.clone(),
            fold => Arc::new(self.data.fold(self.data.folds[fold - 1].clone())),
        };
        let task = self.task_on(&scene, data)?;
        let mut simulation = episode(&scene, &task)?;
        let (wanted, batch) = (self.batches(&scene, passes), scene.training.batch_size as f64);
        let closing = (2 + usize::from(settings.tests_flips)) * self.examples(Part::Validation);
        let left = settings.slice - began.elapsed().as_secs_f64();
        let mut pace = Pace::new(left, wanted, closing, batch * cost(&task.catalog.host) / settings.rate);
        for _ in 0..scene.epochs {
            (self.tick)();
            pace.before_epoch(&mut simulation);
            simulation.run_epoch()?;
        }
        let network = simulation.networks()?.remove(0);
        let plain = self.answers(&network, &task)?;
        let (labels, mut mirror) = (&task.data.part(Part::Validation).labels, None);
        if settings.tests_flips {
            let mirrored = task.on_other_data(&scene, Arc::new(task.data.mirrored()))?;
            mirror = Some(MirrorTest::new(&plain, &self.answers(&network, &mirrored)?, labels));
        }
        let done: usize = listed_epochs(&simulation).iter().sum();
        let trial = Trial {
            slice: settings.slice,
            seconds: began.elapsed().as_secs_f64(),
            training_seconds: simulation.seconds_in(EpochSet::Train),
            passes: done as f64 * batch / self.examples(Part::Train) as f64,
            is_cut: done < wanted,
            metrics: self.validator.metrics(&plain, labels),
            batches: if settings.repeat == 0 { listed_epochs(&simulation).to_vec() } else { Vec::new() },
            mirror,
            size: Some(task.catalog.exported(network.size())),
        };
        Ok((trial, simulation))
    }
}
