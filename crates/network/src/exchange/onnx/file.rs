//! An ONNX file in memory, and what it says of its input and its classes.

use esper_data::Attribution;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use esper_base::memory::Budget;
use esper_base::{Error, Result};
use esper_data::Column;
use prost::Message;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::constants::{self, Constant};
use super::features::Order;
use super::folding::Note;
use super::proto::{self, DOUBLE, FLOAT, INT64};
use super::schema::{self, FIRST_OPSET};
use super::{FEATURES, FOLDED, PRODUCER};
use crate::exchange::migration;

/// The most that protobuf allows. Weights in other files may have as much again.
const MAX_BYTES: u64 = 2 << 30;
const MAX_NODES: usize = 20_000;
/// What is held for each of a file's numbers while it is read: its bytes, and a few copies as float32.
const BYTES_PER_NUMBER: f64 = 24.0;
const DAMAGED: &str = "this is no ONNX model, or it is cut short; write one with torch.onnx.export";

/// What a model reads. A size is `None` where the file leaves it open.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnnxInput {
    Images {
        channels: usize,
        sides: [Option<usize>; 2],
    },
    Series {
        channels: usize,
        steps: Option<usize>,
    },
    Features(usize),
    /// This many bytes of text.
    Tokens(usize),
}

pub struct OnnxFile {
    pub path: PathBuf,
    pub input: OnnxInput,
    /// The classes and the columns of a table or an array, which our own exports give.
    pub classes: Option<Vec<String>>,
    pub columns: Option<Vec<Column>>,
    /// Whose weights it started from, if it is our export of a published network.
    pub pretrained: Option<Attribution>,
    /// Of its nodes and weights.
    pub checksum: String,
    pub(super) nodes: Vec<proto::Node>,
    /// The names of the value that our layers start from, and of the output.
    pub(super) ends: [String; 2],
    /// Those of its initializers and its Constant nodes.
    pub(super) constants: HashMap<String, Result<Constant, String>>,
    pub(super) opset: i64,
    /// The size of the input's batch, if that is fixed.
    pub(super) batch: Option<usize>,
    /// Those of our own export, by the output of each convolution.
    pub(super) notes: HashMap<String, Note>,
    /// Where an input of images or series has its channels, unless it `has_grey_planes` with no axis for those.
    pub(super) order: Order,
    pub(super) has_grey_planes: bool,
    pub is_ours: bool,
}

impl OnnxFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path).map_err(|cause| Error::in_file(path, cause))
    }

    /// Whether its batch is always one example, so that no axis need stand for it.
    pub(super) fn is_for_one(&self) -> bool {
        self.batch == Some(1)
    }

    fn read(path: &Path) -> Result<Self, String> {
        let file = fs::metadata(path).map_err(|cause| cause.to_string())?;
        if !file.is_file() || file.len() > MAX_BYTES {
            return Err("host must name an ONNX file of at most 2 GiB".to_owned());
        }
        let require_memory = |bytes: f64| match Budget::default().check(&[("", bytes)]) {
            Ok(_) => Ok(()),
            Err(_) => Err(format!(
                "reading it would take {:.1} GB of memory, which is more than there is",
                bytes / 1e9
            )),
        };
        require_memory(file.len() as f64)?;
        let bytes = fs::read(path).map_err(|cause| cause.to_string())?;
        let decoded = proto::Model::decoded_size(&bytes).ok_or(DAMAGED)?;
        require_memory(bytes.len() as f64 + decoded)?;
        let model = proto::Model::decode(&bytes[..])
            .ok()
            .filter(|model| !model.graph.nodes.is_empty())
            .ok_or(DAMAGED)?;
        let (graph, mut hash) = (&model.graph, Sha256::new_with_prefix(bytes));
        if graph.nodes.len() > MAX_NODES {
            return Err(format!("it has {} nodes; a host may have at most {MAX_NODES}", graph.nodes.len()));
        }
        let opset = model.opsets.iter().find(|opset| ["", "ai.onnx"].contains(&&opset.domain[..]));
        let Some(opset) = opset.map(|opset| opset.version).filter(|&opset| opset >= FIRST_OPSET) else {
            return Err(format!("its opset must be {FIRST_OPSET} or later; export it again"));
        };
        let held = || graph.nodes.iter().filter(|node| node.op == "Constant");
        let in_nodes = held().flat_map(|node| &node.attributes).flat_map(|attribute| &attribute.tensor);
        let numbers: f64 = graph.initializers.iter().chain(in_nodes).map(constants::count).sum();
        if 4.0 * numbers > MAX_BYTES as f64 {
            return Err(format!("its tensors have {numbers:.2e} numbers; a host may have 2 GiB of them"));
        }
        require_memory(BYTES_PER_NUMBER * numbers)?;
        let mut constants = HashMap::new();
        for tensor in &graph.initializers {
            let constant = Constant::of_tensor(tensor, &tensor.name, path);
            for constant in constant.iter().filter(|_| !tensor.external.is_empty()) {
                hash.update(
                    constant.values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>(),
                );
            }
            constants.insert(tensor.name.clone(), constant);
        }
        for node in held() {
            let constant = schema::check(node).and_then(|()| Constant::of_node(node, path));
            constants.insert(
                node.output().to_owned(),
                constant.map_err(|cause| format!("{}: {cause}", node.label())),
            );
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
        let (sizes, of_series) = (port.sizes(), order_of_series(port, &graph.nodes, &constants, is_ours));
        let order = of_series.unwrap_or_else(|| order_of(port, &graph.nodes));
        let input = match (port.element(), &sizes[..], &columns) {
            (.., Some(columns)) => OnnxInput::Features(Column::width(columns)),
            (FLOAT | DOUBLE, &[_, height, width, Some(channels)], _) if order == Order::ChannelsLast => {
                OnnxInput::Images { channels, sides: [height, width] }
            }
            (FLOAT | DOUBLE, &[_, Some(channels), height, width], _) if order == Order::ChannelsFirst => {
                OnnxInput::Images { channels, sides: [height, width] }
            }
            (FLOAT | DOUBLE, &[_, steps, Some(channels)], _) if of_series == Some(Order::ChannelsLast) => {
                OnnxInput::Series { channels, steps }
            }
            (FLOAT | DOUBLE, &[_, Some(channels), steps], _) if of_series == Some(Order::ChannelsFirst) => {
                OnnxInput::Series { channels, steps }
            }
            (FLOAT | DOUBLE, &[_, height, width], _) if of_series.is_none() => {
                OnnxInput::Images { channels: 1, sides: [height, width] }
            }
            (FLOAT | DOUBLE, &[_, Some(features)], _) => OnnxInput::Features(features),
            (INT64, &[_, Some(context @ 2..=8_192)], _) if is_ours => OnnxInput::Tokens(context),
            (element, sizes, _) => {
                return Err(format!(
                    "its input has ONNX's type {element} and {} axes; it must be floats of [batch, features], or a batch of images or series with a fixed number of channels",
                    sizes.len()
                ));
            }
        };
        Ok(Self {
            path: path.to_owned(),
            input,
            classes: metadata(&model, "classes"),
            pretrained: metadata(&model, "pretrained"),
            checksum: hex::encode(hash.finalize()),
            ends: [if columns.is_some() { FEATURES } else { &port.name }.to_owned(), output.name.clone()],
            columns,
            constants,
            opset,
            batch: sizes.first().copied().flatten(),
            order,
            notes: metadata(&model, FOLDED)
                .filter(|notes| is_ours && are_whole(notes, &graph.nodes))
                .unwrap_or_default(),
            has_grey_planes: sizes.len() == 3,
            is_ours,
            nodes: model.graph.nodes,
        })
    }
}

/// Where the input `port` has its channels, if it has three axes and its first convolution takes it for series.
fn order_of_series(
    port: &proto::Port,
    nodes: &[proto::Node],
    constants: &HashMap<String, Result<Constant, String>>,
    is_ours: bool,
) -> Option<Order> {
    let ([_, first, last], conv) =
        (<[_; 3]>::try_from(port.sizes()).ok()?, nodes.iter().position(|node| node.op == "Conv")?);
    let weight = &constants.get(nodes[conv].input(1))?.as_ref().ok()?.shape;
    let channels = Some(weight.get(1)?.saturating_mul(nodes[conv].int("group", 1) as usize));
    let is_turned = nodes[..conv].iter().any(|node| node.op == "Transpose");
    let is_last = !is_ours && last == channels && (is_turned || first != channels);
    match weight[..] {
        [_, _, _] => Some(if is_last { Order::ChannelsLast } else { Order::ChannelsFirst }),
        // Keras convolves a series as an image of one row.
        [_, _, 1, _] if is_last => Some(Order::ChannelsLast),
        _ => None,
    }
}

/// Where the images of the input `port` have their channels, by what is first done to them and by their sizes.
fn order_of(port: &proto::Port, nodes: &[proto::Node]) -> Order {
    let [_, first, _, last] = port.sizes()[..] else { return Order::ChannelsFirst };
    let are_few = |size: Option<usize>| size.is_some_and(|size| size <= 4);
    if are_few(first) && !are_few(last) {
        return Order::ChannelsFirst;
    }
    let mut names = vec![&port.name[..]];
    for node in nodes.iter().filter(|node| node.op != "Shape") {
        match (&node.op[..], node.ints("perm")) {
            _ if !node.inputs.iter().any(|input| names.contains(&&input[..])) => {}
            ("Add" | "Sub" | "Mul" | "Div" | "Cast" | "Identity" | "Clip" | "Pad", _) => {
                names.push(node.output())
            }
            ("Transpose", Some([0, 3, 1, 2])) => return Order::ChannelsLast,
            ("Reshape" | "Flatten" | "Squeeze" | "MatMul" | "ReduceMean", _)
                if are_few(last) && !are_few(first) =>
            {
                return Order::ChannelsLast;
            }
            _ => break,
        }
    }
    Order::ChannelsFirst
}

/// Whether each of `notes` still has its convolution. Another program may have rewritten the graph, and they hold only together.
fn are_whole(notes: &HashMap<String, Note>, nodes: &[proto::Node]) -> bool {
    nodes.iter().filter(|node| node.op == "Conv" && notes.contains_key(node.output())).count() == notes.len()
}

fn metadata<T: DeserializeOwned>(model: &proto::Model, key: &str) -> Option<T> {
    serde_json::from_str(&model.metadata.iter().find(|entry| entry.key == key)?.value).ok()
}
