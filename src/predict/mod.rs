//! `predict`: new examples through an exported network.

pub(crate) mod predictions;
pub(crate) mod quality;

use std::path::{Path, PathBuf};

use esper_base::random::{Key, Purpose};
use esper_base::{Error, Result};
use esper_data::{Part, Unlabelled};
use esper_network::exchange::{Exported, OnnxFile};
use esper_network::{Network, Weights};

pub use self::predictions::Predictions;
use self::predictions::probabilities;
pub(crate) use self::quality::{Bin, Quality, TwoClasses};
use crate::scene::{Host, Scene};
use crate::task::{Devices, Options, Task};

/// The probabilities that are held at once.
const AT_ONCE: usize = 1 << 20;

/// Classifies `files` with the network in `run`. `sink` gets the examples in order, some at a time and at least once,
/// until it wants no more. Returns each example that has no class, with the cause.
pub fn predict(
    run: &Path,
    files: &[PathBuf],
    options: &Options,
    sink: &mut (dyn FnMut(&Predictions) -> Result<bool> + Send),
) -> Result<Vec<String>> {
    let Exported { onnx, classes, input_format, .. } = Exported::open(run)?;
    let model = OnnxFile::open(&onnx)?;
    let Unlabelled { origins, inputs, mut unreadable } =
        input_format.read(files, options.budget(), &options.stop)?;
    let mut some = Predictions { classes, origins: Vec::new(), probabilities: Vec::new() };
    if origins.is_empty() {
        return sink(&some).map(|_| unreadable);
    }
    let (classes, bytes) = (some.classes.len(), inputs.len() / origins.len());
    let host =
        model.host(input_format.shape, None, Some(false)).map_err(|cause| Error::in_file(&onnx, cause))?;
    let outline = input_format.dataset(inputs[..bytes].to_vec(), some.classes.clone()).outline();
    if host.shape(host.nodes().len()) != outline.logits() {
        return Err(Error::in_file(&onnx, "it does not belong with architecture.json"));
    }
    let imported = Host::Onnx { path: onnx, mean: None, deviation: None, restore_norms: None };
    let scene = Scene::default().without_growth(imported);
    let catalog = crate::task::catalog_of(&scene, host, &outline)?;
    let weights = Weights::new(&catalog.host, Key::default().stream(Purpose::HostWeights));
    let count = (AT_ONCE / classes.max(input_format.shape.len())).max(256);
    for (origins, inputs) in origins.chunks(count).zip(inputs.chunks(count * bytes)) {
        let data = input_format.dataset(inputs.to_vec(), some.classes.clone());
        let task = Task::new(&scene, catalog.clone(), data, Devices::cpu(), options.stop.clone())?;
        let network = Network::alone(0, catalog.host.clone(), &weights);
        let all = probabilities(task.trainer.logits_on(network, Part::Validation)?, classes);
        some.origins.clear();
        some.probabilities.clear();
        for (origin, row) in origins.iter().zip(all.chunks(classes)) {
            if row[0].is_nan() {
                let (kind, name) = origin.cells();
                unreadable
                    .push(format!("{kind} {name}: the network's logits are not finite; check its values"));
            } else {
                some.origins.push(origin.clone());
                some.probabilities.extend(row);
            }
        }
        if !sink(&some)? {
            break;
        }
    }
    Ok(unreadable)
}
