//! A grown network as files that need no esper-sim: ONNX, and weights with a PyTorch loader.

mod onnx;
mod proto;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde_json::{Value, json};

use crate::error::Result;
use crate::host::{Graft, Network, Plan, Trainer, Weights};
use crate::run::write_json;
use crate::scene::Scene;
use crate::tensor::{Archive, Format, write_atomically};

const FORMAT: u32 = 1;
const WEIGHTS: Format = Format { kind: "model", migrations: &[] };

/// Each file of an export, and what it holds that another program's would not.
pub(super) const FILES: [(&str, &str); 4] = [
    ("model.safetensors", "{\"esper-sim\":"),
    ("architecture.json", "\"host_parameters\""),
    ("model.py", "\"\"\"The network that esper-sim grew"),
    ("model.onnx", "\u{12}\u{9}esper-sim"),
];

pub(super) struct Model<'a> {
    pub scene: &'a Scene,
    pub trainer: &'a Trainer,
    pub network: &'a Network<Weights>,
}

/// The host or a seed, with the prefix of its tensors' names.
struct Part<'a> {
    prefix: String,
    plan: &'a Plan,
    weights: &'a Weights,
}

impl Part<'_> {
    fn name(&self, tensor: usize) -> String {
        format!("{}.{}", self.prefix, self.plan.tensors[tensor].name)
    }

    fn values(&self, tensor: usize) -> &[f32] {
        &self.weights.values[self.plan.range(tensor)]
    }

    fn store(&self, archive: &mut Archive) {
        for (index, tensor) in self.plan.tensors.iter().enumerate() {
            archive.put(&self.name(index), &tensor.shape, self.values(index));
        }
        for (name, range) in &self.plan.statistics {
            let halves = self.weights.statistics[range.clone()].chunks(range.len() / 2);
            for (values, what) in halves.zip(["running_mean", "running_var"]) {
                archive.put(&format!("{}.{name}.{what}", self.prefix), &[values.len()], values);
            }
        }
    }

    /// Each segment's layers, with tensors given by name.
    fn segments(&self) -> Vec<Vec<Value>> {
        let describe = |node: &crate::host::Node| {
            let mut layer = json!(node.layer);
            layer["input"] = json!(node.input);
            for field in ["weight", "bias", "scale", "shift", "table", "positions"] {
                if let Some(tensor) = layer[field].as_u64() {
                    layer[field] = json!(self.name(tensor as usize));
                }
            }
            layer
        };
        self.plan.segments.iter().map(|segment| segment.nodes.iter().map(describe).collect()).collect()
    }
}

impl Model<'_> {
    fn host(&self) -> Part<'_> {
        Part { prefix: "host".to_owned(), plan: &self.trainer.catalog.host, weights: &self.network.host }
    }

    fn seeds(&self) -> impl Iterator<Item = (&Graft<Weights>, Part<'_>)> {
        self.network.seeds.iter().map(|seed| {
            (
                seed,
                Part {
                    prefix: format!("seeds.{}", seed.design.slot),
                    plan: self.trainer.catalog.seed(seed.design),
                    weights: &seed.weights,
                },
            )
        })
    }

    pub fn describe(&self) -> Vec<String> {
        let slots = self.scene.slot_names();
        let seeds = self.seeds().map(|(Graft { design, alpha, .. }, part)| {
            format!(
                "  {}: {:?}, {:?} at alpha {alpha:.2}, {} parameters",
                slots[design.slot],
                design.blueprint,
                design.blend,
                part.plan.parameters()
            )
        });
        let host = format!("the host has {} parameters", self.host().plan.parameters());
        [host].into_iter().chain(seeds).collect()
    }

    fn architecture(&self) -> Value {
        let (data, slots) = (&self.trainer.data, self.scene.slot_names());
        let seed = |(Graft { design, alpha, .. }, part): (&Graft<Weights>, Part)| {
            json!({
                "slot": design.slot,
                "slot_name": slots[design.slot],
                "blueprint": design.blueprint,
                "blend": design.blend,
                "alpha": alpha,
                "parameters": part.plan.parameters(),
                "layers": part.segments()[0],
            })
        };
        json!({
            "format": FORMAT,
            "input": data.shape,
            "tokens": data.tokens,
            "mean": (!data.tokens).then_some(&data.mean),
            "deviation": (!data.tokens).then_some(&data.deviation),
            "classes": data.classes,
            "preparation": data.preparation,
            "host": self.scene.host,
            "host_parameters": self.host().plan.parameters(),
            "norm_momentum": self.scene.training.norm_momentum,
            "seeds": self.seeds().map(seed).collect::<Vec<_>>(),
            "segments": self.host().segments(),
        })
    }

    pub fn write(&self, out: &Path) -> Result<()> {
        let mut archive = Archive::default();
        self.host().store(&mut archive);
        self.seeds().for_each(|(_, part)| part.store(&mut archive));
        let [weights, architecture, loader, graph] = FILES.map(|(name, _)| out.join(name));
        archive.write(&weights, WEIGHTS)?;
        write_json(&architecture, &self.architecture())?;
        write_atomically(&loader, include_bytes!("model.py"))?;
        write_atomically(&graph, &onnx::encode(self))
    }
}
