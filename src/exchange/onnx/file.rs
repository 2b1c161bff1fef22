//! An ONNX file in memory, and what it says of its input and its classes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use prost::Message;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::constants::Constant;
use super::proto::{self, DOUBLE, FLOAT, INT64};
use super::{FEATURES, PRODUCER};
use crate::data::Column;
use crate::error::{Error, Result};
use crate::exchange::migration;

/// The most that protobuf allows.
const MAX_BYTES: u64 = 2 << 30;
const MAX_NODES: usize = 20_000;

/// What a model reads. A size is `None` where the file leaves it open.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum OnnxInput {
    Images {
        channels: usize,
        sides: [Option<usize>; 2],
    },
    Features(usize),
    /// This many bytes of text.
    Tokens(usize),
}

pub(crate) struct OnnxFile {
    pub path: PathBuf,
    pub input: OnnxInput,
    /// The classes and the columns of a table or an array, which our own exports give.
    pub classes: Option<Vec<String>>,
    pub columns: Option<Vec<Column>>,
    /// Of its nodes and weights.
    pub checksum: String,
    pub(super) nodes: Vec<proto::Node>,
    /// The names of the value that our layers start from, and of the output.
    pub(super) ends: [String; 2],
    /// Those of its initializers and its Constant nodes.
    pub(super) constants: HashMap<String, Result<Constant, String>>,
    pub is_ours: bool,
}

impl OnnxFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path).map_err(|cause| Error::in_file(path, cause))
    }

    fn read(path: &Path) -> Result<Self, String> {
        let file = fs::metadata(path).map_err(|cause| cause.to_string())?;
        if !file.is_file() || file.len() > MAX_BYTES {
            return Err("host must name an ONNX file of at most 2 GiB".to_owned());
        }
        let bytes = fs::read(path).map_err(|cause| cause.to_string())?;
        let model = proto::Model::decode(&bytes[..]).ok().filter(|model| !model.graph.nodes.is_empty());
        let model =
            model.ok_or("this is no ONNX model, or it is cut short; write one with torch.onnx.export")?;
        let (graph, folder) = (&model.graph, path.parent().unwrap_or(Path::new("")));
        if graph.nodes.len() > MAX_NODES {
            return Err(format!("it has {} nodes; a host may have at most {MAX_NODES}", graph.nodes.len()));
        }
        let tensors = graph
            .initializers
            .iter()
            .map(|tensor| (tensor.name.clone(), Constant::of_tensor(tensor, &tensor.name, folder)));
        let held = graph
            .nodes
            .iter()
            .filter(|node| node.op == "Constant")
            .map(|node| (node.output().to_owned(), Constant::of_node(node, folder)));
        let constants: HashMap<_, _> = tensors.chain(held).collect();
        let mut hash = Sha256::new_with_prefix(&bytes);
        for tensor in graph.initializers.iter().filter(|tensor| !tensor.external.is_empty()) {
            let values = constants[&tensor.name].iter().flat_map(|constant| constant.values.iter());
            hash.update(values.flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>());
        }

        let inputs: Vec<_> = graph.inputs.iter().filter(|port| !constants.contains_key(&port.name)).collect();
        let ([port], [output]) = (&inputs[..], &graph.outputs[..]) else {
            return Err(format!(
                "it has {} inputs and {} outputs; a classifier has one of each",
                inputs.len(),
                graph.outputs.len()
            ));
        };
        let is_ours = model.producer_name == PRODUCER;
        let columns: Option<Vec<Column>> = match model.model_version {
            _ if !is_ours => None,
            1 => metadata(&model, "columns").and_then(|stored| migration::columns(&stored)),
            _ => metadata(&model, "columns").or_else(|| metadata(&model, "features")),
        };
        if !columns.iter().flatten().all(Column::is_sound) {
            return Err("the columns in its metadata are damaged".to_owned());
        }
        let input = match (port.element(), &port.sizes()[..], &columns) {
            (.., Some(columns)) => OnnxInput::Features(Column::width(columns)),
            (FLOAT | DOUBLE, &[_, Some(channels), height, width], _) => {
                OnnxInput::Images { channels, sides: [height, width] }
            }
            (FLOAT | DOUBLE, &[_, Some(features)], _) => OnnxInput::Features(features),
            (INT64, &[_, Some(context @ 2..=8_192)], _) if is_ours => OnnxInput::Tokens(context),
            (element, sizes, _) => {
                return Err(format!(
                    "its input has ONNX's type {element} and {} axes; it must be floats of [batch, channels, height, width] or [batch, features]",
                    sizes.len()
                ));
            }
        };
        Ok(Self {
            path: path.to_owned(),
            input,
            classes: metadata(&model, "classes"),
            checksum: hex::encode(hash.finalize()),
            ends: [if columns.is_some() { FEATURES } else { &port.name }.to_owned(), output.name.clone()],
            columns,
            constants,
            is_ours,
            nodes: model.graph.nodes,
        })
    }
}

fn metadata<T: DeserializeOwned>(model: &proto::Model, key: &str) -> Option<T> {
    serde_json::from_str(&model.metadata.iter().find(|entry| entry.key == key)?.value).ok()
}
