//! Finding what an imported start expects of its input, and whether it knows the classes.

use std::sync::Arc;

use esper_base::random::{Key, Purpose};
use esper_base::{Result, notes};
use esper_data::{Dataset, Form, Part};
use esper_network::{Backbone, Network, Weights};

use super::start::uncapped;
use super::validation::{ValidationMetrics, Validator};
use crate::scene::{Host, Scene};
use crate::task::{Models, Options, Task, places_in};

/// The training examples that it is tried on.
const EXAMPLES: usize = 64;

/// A mean and a deviation.
type Standardisation = [Option<Vec<f64>>; 2];

/// Gives `scene`'s host, if that is an ONNX file, the standardisation under which it answers best. If it then knows the
/// classes, it becomes the teacher too.
pub(super) fn examine(scene: &mut Scene, data: &Dataset, options: &Options) -> Result<()> {
    let (models, Host::Onnx { path, mean, deviation, .. }) = (Models::open(scene)?, scene.host.clone())
    else {
        return Ok(());
    };
    let Some(file) = models.host.file() else { return Ok(()) };
    let is_known = file.is_ours || mean.is_some() || deviation.is_some();
    let ways = if is_known { vec![[mean, deviation]] } else { usual_standardisations(data) };
    let mut tried = Vec::new();
    for [mean, deviation] in ways {
        let mut own = uncapped(scene);
        own.host = Host::Onnx { path: path.clone(), mean, deviation, restore_norms: Some(false) };
        tried.push((answers(&own, &models, data.sample(EXAMPLES), options)?, own.host));
    }
    let loss = |metrics: &Option<ValidationMetrics>| metrics.map_or(0.0, |metrics| metrics.loss);
    let chance = 100.0 / data.classes.len() as f64;
    let knows = |metrics: &Option<ValidationMetrics>| {
        metrics.is_some_and(|own| own.accuracy > chance + (100.0 - chance) / 3.0)
    };
    let best =
        tried.iter().filter(|(metrics, _)| knows(metrics)).min_by(|a, b| loss(&a.0).total_cmp(&loss(&b.0)));
    if let (Host::Onnx { mean, deviation, .. }, Host::Onnx { mean: found, deviation: spread, .. }) =
        (&mut scene.host, &best.unwrap_or(&tried[0]).1)
    {
        (*mean, *deviation) = (found.clone(), spread.clone());
        if let (false, Some(mean), Some(deviation)) = (is_known, found, spread) {
            let why = if best.is_some() { "it answers best" } else { "it is taken to have been trained" };
            notes::inform(format!(
                "{}: {why} with host.mean={mean:.3?} and host.deviation={deviation:.3?}; --set can give others",
                path.display()
            ));
        }
    }
    scene.training.teacher = best.map(|_| path);
    Ok(())
}

/// The likeliest first.
fn usual_standardisations(data: &Dataset) -> Vec<Standardisation> {
    let of = |numbers: [&[f32]; 2]| numbers.map(|own| Some(own.iter().copied().map(f64::from).collect()));
    let (own, plain) = (of([&data.mean, &data.deviation]), of([&[0.0], &[1.0]]));
    if data.form != Form::Pixels {
        return vec![plain, own];
    }
    let imagenet = (data.shape.channels == 3).then(|| of([&Backbone::MEAN, &Backbone::DEVIATION]));
    imagenet.into_iter().chain([plain, of([&[0.5], &[0.5]]), own, of([&[0.0], &[1.0 / 255.0]])]).collect()
}

/// How the host does on the validation part of `sample`, before any training. `None` if it has none of the classes.
fn answers(
    scene: &Scene,
    models: &Models,
    mut sample: Dataset,
    options: &Options,
) -> Result<Option<ValidationMetrics>> {
    models.adapt(&mut sample, scene)?;
    let Some(file) = models.host.file() else { return Ok(None) };
    let outputs =
        file.host(sample.shape, None, None).map_or(0, |draft| draft.shape(draft.nodes().len()).len());
    if places_in(file, outputs, &sample.classes).is_none() {
        return Ok(None);
    }
    let (catalog, Options { devices, stop, .. }) = (options.catalog(scene, &sample)?, options);
    let Task { catalog, trainer, data, .. } =
        Task::sharing(scene, catalog, Arc::new(sample), devices.clone(), stop.clone())?;
    let weights = Weights::new(&catalog.host, Key::default().stream(Purpose::HostWeights));
    let logits = trainer.logits_on(Network::alone(0, catalog.host.clone(), &weights), Part::Validation)?;
    let validator = Validator::new(&data, None);
    Ok(Some(validator.metrics(&validator.probabilities(logits), &data.part(Part::Validation).labels)))
}
