//! Networks in others' formats: ONNX in and out, and weights with a PyTorch loader out.

mod migration;
mod onnx;
mod pytorch;
mod reopening;

use std::path::Path;

use esper_base::archive::{Archive, Format};
use esper_base::{Error, Result};
use esper_data::{Column, Dataset};
use serde::Serialize;

pub use self::onnx::{OnnxFile, OnnxInput, RESTORED_NORM, encoding_activations};
pub use self::reopening::Exported;
use crate::{Catalog, Graft, Graph, Network, Node, Weights};

const FORMAT: u32 = 2;
const LOADER: &[u8] = include_bytes!("model.py");
const RUNNING: [&str; 2] = ["running_mean", "running_var"];
const WEIGHTS: Format = Format { kind: "model", migrations: &[] };

pub const FILES: [&str; 4] = ["model.safetensors", "architecture.json", "model.py", "model.onnx"];

/// What a network's logits are multiplied by, and then have added, so that their probabilities hold.
#[derive(Debug, Clone, Serialize)]
pub struct Calibration {
    pub scale: f32,
    /// By class.
    pub offsets: Vec<f32>,
}

impl Calibration {
    /// `logits` has a row for each example.
    pub fn apply(&self, mut logits: Vec<f32>) -> Vec<f32> {
        logits
            .iter_mut()
            .zip(self.offsets.iter().cycle())
            .for_each(|(logit, offset)| *logit = self.scale * *logit + offset);
        logits
    }
}

/// A grown network, to be written as files that need no esper-sim.
pub struct Export<'a> {
    pub catalog: &'a Catalog,
    pub data: &'a Dataset,
    pub network: &'a Network<Weights>,
    pub calibration: Option<&'a Calibration>,
    /// Whether the data's columns are a table's, which go by name.
    pub is_table: bool,
    /// What BatchNorm's statistics move by in further training.
    pub norm_momentum: f64,
}

/// The host or a seed, with the prefix of its tensors' names.
struct Module<'a> {
    prefix: String,
    graph: &'a Graph,
    weights: &'a Weights,
}

impl Module<'_> {
    /// The values of tensor number `index` of `node`.
    fn values(&self, node: &Node, index: usize) -> &[f32] {
        &self.weights.values[self.graph.tensor(node, index).range.clone()]
    }

    /// A BatchNorm's running means and variances.
    fn statistics(&self, node: &Node) -> [&[f32]; 2] {
        self.weights.statistics[node.statistics.clone()].split_at(node.shape.channels).into()
    }

    fn store(&self, archive: &mut Archive) {
        for tensor in &self.graph.tensors {
            archive.put(
                &format!("{}.{}", self.prefix, tensor.name),
                &tensor.shape,
                &self.weights.values[tensor.range.clone()],
            );
        }
        for node in self.graph.batch_norms() {
            for (values, what) in self.statistics(node).into_iter().zip(RUNNING) {
                archive.put(&format!("{}.{}.{what}", self.prefix, node.name), &[values.len()], values);
            }
        }
    }
}

/// The weights of `host` in an export's `model.safetensors`.
pub fn read_host(path: &Path, host: &Graph) -> Result<Weights> {
    let archive = Archive::read(path, WEIGHTS).map_err(|cause| Error::in_file(path, cause))?;
    let read = |name: &str, shape: &[usize]| archive.tensor::<f32>(&format!("host.{name}"), shape);
    let values = host.tensors.iter().map(|tensor| read(&tensor.name, &tensor.shape));
    let statistics = host
        .batch_norms()
        .flat_map(|node| RUNNING.map(|what| read(&format!("{}.{what}", node.name), &[node.shape.channels])));
    let [values, statistics] = [values.collect::<Result<Vec<_>, _>>(), statistics.collect()]
        .map(|parts| parts.map(|parts| parts.concat()).map_err(|cause| Error::in_file(path, cause)));
    Ok(Weights { values: values?, statistics: statistics?, ..Weights::default() })
}

impl Export<'_> {
    /// A table's columns, which go by name, and an array's, which go by place. One is empty.
    fn columns(&self) -> [&[Column]; 2] {
        let columns = &self.data.columns[..];
        if self.is_table { [columns, &[]] } else { [&[], columns] }
    }

    fn host(&self) -> Module<'_> {
        Module { prefix: "host".to_owned(), graph: &self.network.graph, weights: &self.network.host }
    }

    fn seeds(&self) -> impl Iterator<Item = (&Graft<Weights>, Module<'_>)> {
        self.network.seeds.iter().map(|seed| {
            (
                seed,
                Module {
                    prefix: format!("seeds.{}", seed.key.slot),
                    graph: &seed.graph,
                    weights: &seed.weights,
                },
            )
        })
    }

    pub fn describe(&self) -> Vec<String> {
        let seeds = self.seeds().map(|(Graft { key, alpha, .. }, module)| {
            let (slot, blueprint) = (&self.catalog.slots[key.slot], key.blueprint.name());
            format!(
                "  {slot}: {blueprint}, {:?} at alpha {alpha:.2}, {} parameters",
                key.blend,
                module.graph.parameters()
            )
        });
        let (start, now) = (self.catalog.host.parameters(), self.network.graph.parameters());
        let is_reshaped = !self.network.graph.is_like(&self.catalog.host);
        let host = match is_reshaped {
            true => format!("the host was reshaped from {start} parameters to {now}"),
            false => format!("the host has {now} parameters"),
        };
        let nothing = (self.network.seeds.is_empty() && !is_reshaped)
            .then(|| "  it grew nothing: the export is the host alone".to_owned());
        [host].into_iter().chain(seeds).chain(nothing).collect()
    }

    /// The contents of each of [`FILES`].
    pub fn files(&self) -> Result<[Vec<u8>; FILES.len()]> {
        let mut archive = Archive::default();
        self.host().store(&mut archive);
        self.seeds().for_each(|(_, module)| module.store(&mut archive));
        let architecture = format!("{:#}\n", pytorch::architecture(self));
        Ok([
            archive.encode(WEIGHTS).map_err(Error::Failure)?,
            architecture.into(),
            LOADER.into(),
            onnx::encode(self),
        ])
    }
}
