//! Networks in others' formats: ONNX in and out, and weights with a PyTorch loader out.

mod migration;
mod onnx;
mod pytorch;
mod reopening;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::Serialize;

pub(crate) use self::onnx::{OnnxFile, OnnxInput, RESTORED_NORM};
pub(crate) use self::reopening::Exported;
use crate::data::{Column, Dataset};
use crate::error::{Error, Result};
use crate::network::{Catalog, Graft, Graph, Network, Node, Weights};
use crate::scene::{Scene, Source};
use crate::tensor::{Archive, Format, write_atomically};

const FORMAT: u32 = 2;
const LOADER: &[u8] = include_bytes!("model.py");
const RUNNING: [&str; 2] = ["running_mean", "running_var"];
const WEIGHTS: Format = Format { kind: "model", migrations: &[] };

/// Each file of an export, and what it holds that another program's would not.
pub(crate) const FILES: [(&str, &str); 4] = [
    ("model.safetensors", "{\"esper-sim\":"),
    ("architecture.json", "\"host_parameters\""),
    ("model.py", "\"\"\"The network that esper-sim grew"),
    ("model.onnx", "\u{12}\u{9}esper-sim"),
];

/// What a network's logits are multiplied by, and then have added, so that their probabilities hold.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Calibration {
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
pub(crate) struct Export<'a> {
    pub scene: &'a Scene,
    pub catalog: &'a Catalog,
    pub data: &'a Dataset,
    pub network: &'a Network<Weights>,
    pub calibration: Option<&'a Calibration>,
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
pub(crate) fn read_host(path: &Path, host: &Graph) -> Result<Weights> {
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
        if matches!(self.scene.data.source, Source::Table { .. }) { [columns, &[]] } else { [&[], columns] }
    }

    fn host(&self) -> Module<'_> {
        Module { prefix: "host".to_owned(), graph: &self.catalog.host, weights: &self.network.host }
    }

    fn seeds(&self) -> impl Iterator<Item = (&Graft<Weights>, Module<'_>)> {
        self.network.seeds.iter().map(|seed| {
            (
                seed,
                Module {
                    prefix: format!("seeds.{}", seed.key.slot),
                    graph: self.catalog.seed(seed.key),
                    weights: &seed.weights,
                },
            )
        })
    }

    pub fn describe(&self) -> Vec<String> {
        let seeds = self.seeds().map(|(Graft { key, alpha, .. }, module)| {
            let (slot, blueprint) = (&self.catalog.slots[key.slot], self.catalog.menu.name(key.blueprint));
            format!(
                "  {slot}: {blueprint}, {:?} at alpha {alpha:.2}, {} parameters",
                key.blend,
                module.graph.parameters()
            )
        });
        let nothing = "  it grew nothing: the export is the host alone".to_owned();
        [format!("the host has {} parameters", self.catalog.host.parameters())]
            .into_iter()
            .chain(seeds)
            .chain(self.network.seeds.is_empty().then_some(nothing))
            .collect()
    }

    pub fn write(&self, out: &Path) -> Result<()> {
        let mut archive = Archive::default();
        self.host().store(&mut archive);
        self.seeds().for_each(|(_, module)| module.store(&mut archive));
        let [weights, architecture, loader, graph] = FILES.map(|(name, _)| out.join(name));
        archive.write(&weights, WEIGHTS)?;
        let text = serde_json::to_string_pretty(&pytorch::architecture(self))
            .map_err(|cause| Error::writing(&architecture, cause))?;
        write_atomically(&architecture, (text + "\n").as_bytes())?;
        write_atomically(&loader, LOADER)?;
        write_atomically(&graph, &onnx::encode(self))
    }
}
