//! `training.teacher`: a trained network whose probabilities are mixed into the labels.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use esper_base::random::{Key, Purpose};
use esper_base::{Error, Result, Stop, refuse};
use esper_data::{Dataset, Part, Pick};
use esper_network::exchange::OnnxFile;
use esper_network::{Draft, DraftNode, INPUT, Layer, Network, Weights};

use super::host::{fitted_shape, places_in};
use super::{Devices, Task, catalog_of};
use crate::scene::{Host, Scene};

/// What its logits are divided by. A fine-tuned teacher is sure of its training examples, which would teach nothing.
const TEMPERATURE: f32 = 3.0;
/// Its share of a target; the label has the rest.
const SHARE: f32 = 0.9;

/// The ONNX file that `source` is, or that it holds.
fn model_in(source: &Path) -> PathBuf {
    if source.is_dir() { source.join("model.onnx") } else { source.to_owned() }
}

pub(super) fn open(scene: &Scene) -> Result<Option<OnnxFile>> {
    let open = |source: &PathBuf| {
        OnnxFile::open(&model_in(source)).map_err(|cause| Error::Input(format!("training.teacher: {cause}")))
    };
    scene.training.teacher.as_ref().map(open).transpose()
}

pub(crate) struct Teacher {
    task: Task,
    weights: Weights,
    /// For each of the data's classes, its place among the teacher's.
    places: Vec<Option<usize>>,
    /// Its logits on the training part, once they have been needed.
    plain_logits: OnceLock<Vec<f32>>,
}

impl Teacher {
    pub(super) fn new(
        file: &OnnxFile,
        scene: &Scene,
        data: Arc<Dataset>,
        devices: Devices,
        stop: Stop,
    ) -> Result<Self> {
        let path = file.path.display();
        if file.columns.as_ref().is_some_and(|columns| *columns != data.columns) {
            refuse!("training.teacher: {path} learnt from other columns than the host gets");
        }
        let is_host = matches!(&scene.host, Host::Onnx { path, .. } if *path == file.path);
        let draft = on_standardised(file, &data, is_host)?;
        let outputs = draft.shape(draft.nodes().len());
        let Some(places) = places_in(file, outputs.len(), &data.classes).filter(|_| outputs.pixels() == 1)
        else {
            refuse!("training.teacher: {path} has {} classes, and they are not the data's", outputs.len());
        };
        let mut own = Scene::default().without_growth(scene.host.clone());
        (own.engine, own.envs) = (scene.engine.clone(), 1);
        let task = Task::as_it_is(&own, catalog_of(&own, draft, &data.outline())?, data, devices, stop)?;
        let weights = Weights::new(&task.catalog.host, Key::default().stream(Purpose::HostWeights));
        Ok(Self { task, weights, places, plain_logits: OnceLock::new() })
    }

    /// The probabilities to learn for each of `picks`. An example of a class that it does not know keeps its label.
    pub fn targets(&self, picks: &[Pick]) -> Result<Vec<f32>> {
        let (logits, labels) = (self.logits(picks)?, &self.task.data.part(Part::Train).labels);
        let mut targets = Vec::with_capacity(picks.len() * self.places.len());
        for (pick, logits) in picks.iter().zip(logits.chunks(logits.len() / picks.len())) {
            let label = labels[pick.index as usize] as usize;
            let greatest = self.places.iter().flatten().map(|&place| logits[place]).fold(f32::MIN, f32::max);
            let odds = self
                .places
                .iter()
                .map(|place| place.map_or(0.0, |at| ((logits[at] - greatest) / TEMPERATURE).exp()));
            let total: f32 = odds.clone().sum();
            if total.is_nan() {
                refuse!("training.teacher: its logits on some training examples are not finite");
            }
            let share = if self.places[label].is_some() { SHARE } else { 0.0 };
            targets.extend(
                odds.enumerate()
                    .map(|(class, odds)| share * odds / total + (1.0 - share) * f32::from(class == label)),
            );
        }
        Ok(targets)
    }

    /// It sees each example as the host does, augmented too.
    fn logits(&self, picks: &[Pick]) -> Result<Vec<f32>> {
        let Task { catalog, trainer, data, .. } = &self.task;
        let network = || Network::alone(0, catalog.host.clone(), &self.weights);
        if !picks.iter().all(|pick| pick.is_plain()) {
            return trainer.backend.logits(network(), Part::Train, picks);
        }
        let all = match self.plain_logits.get() {
            Some(all) => all,
            None => {
                trainer.logits_on(network(), Part::Train).map(|all| self.plain_logits.get_or_init(|| all))?
            }
        };
        let outputs = all.len() / data.part(Part::Train).len();
        Ok(picks.iter().flat_map(|pick| &all[pick.index as usize * outputs..][..outputs]).copied().collect())
    }
}

/// The model in `file`, behind layers that undo the standardisation of `data`, unless it `is_host` and so expects that.
fn on_standardised(file: &OnnxFile, data: &Dataset, is_host: bool) -> Result<Draft> {
    let shape = fitted_shape(file, &data.outline())?;
    let build = || {
        let (model, mut draft, mut input) =
            (file.host(shape, None, Some(false))?, Draft::new(data.shape), INPUT);
        if !is_host {
            input = draft
                .then(input, Layer::Rescale { scale: data.deviation.clone(), offset: data.mean.clone() })?;
        }
        let grey = input;
        while draft.shape(input).channels < shape.channels {
            input = draft.join(input, Layer::Concat, grey)?;
        }
        let mut values = vec![input];
        for node in model.nodes() {
            let node = DraftNode {
                inputs: node.inputs.iter().map(|&value| values[value]).collect(),
                ..node.clone()
            };
            values.push(if let Layer::Slot { .. } = node.layer {
                node.inputs[0]
            } else {
                draft.add(node)?
            });
        }
        Ok(draft)
    };
    build()
        .map_err(|cause: String| Error::Input(format!("training.teacher: {}: {cause}", file.path.display())))
}
