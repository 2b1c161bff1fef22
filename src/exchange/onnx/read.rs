//! Following an ONNX graph's nodes, and keeping track of what each value is.
//!
//! A node that cannot be read only spoils its value. A later node may yet find it to be a part of one of our
//! layers; if not, the failure reaches the output.

use std::collections::{HashMap, HashSet};

use super::constants::{self, Constant};
use super::proto::Node;
use super::{OnnxFile, OnnxInput};
use crate::data::Shape;
use crate::network::{Draft, DraftNode, INPUT, Init, Layer, ValueId};
use crate::notes;

pub(super) type Result<T> = std::result::Result<T, String>;

/// How ONNX lays out one of our values, after the batch's axis.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Axes {
    ChannelsFirst,
    ChannelsLast,
    Vector,
    /// This many runs of channels, each with all its pixels, as PyTorch's GroupNorm passes through.
    Groups(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Features {
    pub id: ValueId,
    pub axes: Axes,
    /// Whether several nodes read it.
    pub is_shared: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Value {
    Constant(Constant),
    Features(Features),
    /// `scale * erf(x / sqrt 2) + offset`, on its way to a GELU.
    Erf {
        x: ValueId,
        scale: f32,
        offset: f32,
    },
}

pub(super) struct Reader<'a> {
    pub file: &'a OnnxFile,
    /// It may hold layers that a later node made needless.
    pub draft: Draft,
    values: HashMap<&'a str, Result<Value>>,
    producers: HashMap<&'a str, &'a Node>,
    /// The tensors that some layer trains.
    trained: HashSet<String>,
}

/// The file's layers on an input of this `shape`, and the value that holds the logits.
pub(super) fn read(file: &OnnxFile, shape: Shape) -> Result<(Draft, ValueId)> {
    let constants =
        file.constants.iter().map(|(name, constant)| (&name[..], constant.clone().map(Value::Constant)));
    let mut reader = Reader {
        file,
        draft: Draft::new(shape),
        values: constants.collect(),
        producers: HashMap::new(),
        trained: HashSet::new(),
    };
    let input = match file.input {
        OnnxInput::Images { .. } => Ok((INPUT, Axes::ChannelsFirst)),
        OnnxInput::Features(_) => Ok((reader.flattened(INPUT)?, Axes::Vector)),
        OnnxInput::Tokens(_) => Err("only an embedding may read tokens".to_owned()),
    };
    reader.values.insert(
        &file.ends[0],
        input.map(|(id, axes)| Value::Features(Features { id, axes, is_shared: true })),
    );
    let mut readers: HashMap<&str, usize> = HashMap::from([(&file.ends[1][..], 1)]);
    for input in file.nodes.iter().filter(|node| node.op != "Shape").flat_map(|node| &node.inputs) {
        *readers.entry(input).or_default() += 1;
    }
    for node in &file.nodes {
        if reader.values.contains_key(node.output()) {
            continue;
        }
        let (mut value, readers) = (reader.node(node), readers.get(node.output()).copied().unwrap_or(0));
        match &mut value {
            Ok(Value::Features(_)) if readers == 0 => {
                return Err(format!("{}: its result never reaches the output; remove it", node.label()));
            }
            Ok(Value::Features(features)) => features.is_shared |= readers > 1,
            _ => {}
        }
        reader.values.insert(node.output(), value);
        reader.producers.insert(node.output(), node);
    }
    let logits = reader.features(reader.logits())?;
    Ok((reader.draft, logits.id))
}

impl<'a> Reader<'a> {
    /// The output, less what turns logits into probabilities or lays tokens out.
    fn logits(&self) -> &'a str {
        let mut name = &self.file.ends[1][..];
        let has_tokens = matches!(self.file.input, OnnxInput::Tokens(_));
        // Each step leads to an earlier node.
        for _ in &self.file.nodes {
            let Some(node) = self.producers.get(name) else { break };
            match &node.op[..] {
                "Softmax" | "LogSoftmax" => notes::inform(format!(
                    "{}: leaving out {}, as a host gives logits",
                    self.file.path.display(),
                    node.label()
                )),
                "Identity" => {}
                "Transpose" | "Reshape" if has_tokens => {}
                _ => break,
            }
            name = node.input(0);
        }
        name
    }

    fn node(&mut self, node: &'a Node) -> Result<Value> {
        let blame = |cause: String| format!("{}: {cause}", node.label());
        if let Some(found) = self.pattern(node) {
            return found.map(Value::Features).map_err(blame);
        }
        let inputs = node
            .inputs
            .iter()
            .filter(|name| !name.is_empty())
            .map(|name| self.value(name))
            .collect::<Result<Vec<_>>>()?;
        let as_constant =
            |input: &Value| if let Value::Constant(constant) = input { Some(constant.clone()) } else { None };
        match inputs.iter().map(as_constant).collect::<Option<Vec<_>>>() {
            Some(constants) if !constants.is_empty() => {
                constants::fold(node, &constants).map(Value::Constant)
            }
            _ => self.operator(node),
        }
        .map_err(blame)
    }

    pub fn value(&self, name: &str) -> Result<Value> {
        self.values
            .get(name)
            .cloned()
            .unwrap_or_else(|| Err(format!("nothing before it gives the value `{name}`")))
    }

    pub fn features(&self, name: &str) -> Result<Features> {
        match self.value(name)? {
            Value::Features(features) => Ok(features),
            _ => Err(format!("`{name}` must be features that one of our layers gives")),
        }
    }

    pub fn constant(&self, name: &str) -> Result<Constant> {
        match self.value(name)? {
            Value::Constant(constant) => Ok(constant),
            _ => Err(format!("`{name}` must be a constant")),
        }
    }

    /// Input number `index` of `node`, unless it is left out.
    pub fn optional(&self, node: &Node, index: usize) -> Result<Option<Constant>> {
        Some(node.input(index)).filter(|name| !name.is_empty()).map(|name| self.constant(name)).transpose()
    }

    /// The node that gives `name`, if it is an `op`.
    pub fn made_by(&self, name: &str, op: &str) -> Option<&'a Node> {
        self.producers.get(name).copied().filter(|node| node.op == op)
    }

    /// A constant as the start of a tensor that learns. Exporters merge tensors that are all one number;
    /// those part again.
    pub fn weight(&mut self, constant: Constant) -> Result<Init> {
        let is_uniform = constant.values.windows(2).all(|pair| pair[0] == pair[1]);
        if !is_uniform && !constant.origin.is_empty() && !self.trained.insert(constant.origin.clone()) {
            return Err(format!(
                "the weight `{}` is tied to another layer's, and we cannot train it so; give each layer its own",
                constant.origin
            ));
        }
        Ok(Init::Given(constant.values))
    }

    /// Adds a layer on `x`, whose tensors start as `starts`.
    pub fn add(&mut self, x: Features, layer: Layer, starts: Vec<Init>) -> Result<Features> {
        let id = self.draft.add(DraftNode { starts, ..DraftNode::new("", layer, &[x.id]) })?;
        Ok(Features { id, axes: x.axes, is_shared: false })
    }

    pub fn flattened(&mut self, x: ValueId) -> Result<ValueId> {
        if self.draft.shape(x).pixels() == 1 { Ok(x) } else { self.draft.then(x, Layer::Flatten) }
    }

    /// The sizes of one example as ONNX has them, after a batch of 1.
    pub fn sizes(&self, x: Features) -> Vec<usize> {
        let shape @ Shape { height, width, channels } = self.draft.shape(x.id);
        match x.axes {
            Axes::ChannelsFirst => vec![1, channels, height, width],
            Axes::ChannelsLast => vec![1, height, width, channels],
            Axes::Vector => vec![1, channels],
            Axes::Groups(groups) => vec![1, groups, shape.len() / groups],
        }
    }

    /// The axes that a reduction of `x` names, in order.
    pub fn reduced_axes(&self, node: &Node, x: Features) -> Result<Vec<usize>> {
        let given =
            self.optional(node, 1)?.map(|axes| axes.ints()).or(node.ints("axes").map(<[i64]>::to_vec));
        let mut axes: Vec<usize> = given
            .unwrap_or_default()
            .into_iter()
            .map(|axis| constants::position(axis, self.sizes(x).len()))
            .collect();
        axes.sort_unstable();
        Ok(axes)
    }
}
