//! `predict`: new examples through an exported network.

use std::path::{Path, PathBuf};

use super::predictions::{Predictions, probabilities};
use crate::data::{Part, Unlabelled};
use crate::error::{Error, Result};
use crate::exchange::{Exported, OnnxFile};
use crate::network::{Catalog, Network, Weights};
use crate::random::{Key, Purpose};
use crate::scene::{Host, Scene};
use crate::task::{Options, Task};
use crate::tensor::Devices;

/// Classifies `files` with the network in `run`. Also returns each file that cannot be read, with the cause.
pub(crate) fn predict(
    run: &Path,
    files: &[PathBuf],
    options: &Options,
) -> Result<(Predictions, Vec<String>)> {
    let Exported { onnx, classes, input_format, .. } = Exported::open(run)?;
    let model = OnnxFile::open(&onnx)?;
    let Unlabelled { origins, inputs, unreadable } =
        input_format.read(files, options.budget(), &options.stop)?;
    let mut logits = Vec::new();
    if !origins.is_empty() {
        let host = model.host(input_format.shape, None).map_err(|cause| Error::in_file(&onnx, cause))?;
        let data = input_format.dataset(inputs, classes.clone());
        if host.shape(host.nodes().len()) != data.outline().logits() {
            return Err(Error::in_file(&onnx, "it does not belong with architecture.json"));
        }
        let scene = Scene::default().without_growth(Host::Onnx { path: onnx, mean: None, deviation: None });
        let catalog = Catalog::new(&scene, host, &data.outline())?;
        let weights = Weights::new(&catalog.host, Key::default().stream(Purpose::HostWeights));
        let task = Task::new(&scene, catalog, data, Devices::cpu(), options.stop.clone())?;
        let network = Network { env: 0, host: &weights, seeds: Default::default() };
        logits = task.trainer.logits_on(network, Part::Validation)?;
    }
    let probabilities = probabilities(logits, classes.len());
    Ok((Predictions { classes, origins, probabilities }, unreadable))
}
