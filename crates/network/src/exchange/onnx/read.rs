//! Following an ONNX graph's nodes, and keeping track of what each value is.
//!
//! A node that cannot be read only spoils its value. A later node may yet find it to be a part of one of our
//! layers; if not, the failure reaches the output.

use std::collections::{HashMap, HashSet};

use esper_base::Shape;
use esper_base::notes::{self, excerpt};

use super::constants::{self, Constant};
use super::features::{Features, Order};
use super::layout::SERIES_AXES;
use super::proto::Node;
use super::{OnnxFile, OnnxInput, Result, schema};
use crate::{Draft, INPUT, Init, Layer, ValueId};

/// How often each of a file's numbers may be copied, as weights that are shared or rearranged are.
const COPIES: usize = 8;

#[derive(Debug, Clone)]
pub(super) enum Value {
    Constant(Constant),
    Features(Features),
    /// `scale * erf(x) + offset`, on its way to a GELU.
    Erf {
        x: Features,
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
    /// The numbers that nodes may still read or make.
    allowance: usize,
}

/// The file's layers on an input of this `shape`, and the value that holds the logits.
pub(super) fn read(file: &OnnxFile, shape: Shape) -> Result<(Draft, ValueId)> {
    let constants =
        file.constants.iter().map(|(name, constant)| (&name[..], constant.clone().map(Value::Constant)));
    let numbers: usize = file.constants.values().flatten().map(|constant| constant.values.len()).sum();
    let mut reader = Reader {
        file,
        draft: Draft::new(shape),
        values: constants.collect(),
        producers: HashMap::new(),
        trained: HashSet::new(),
        allowance: COPIES * numbers + (1 << 25),
    };
    let input = reader.input().map(|input| Value::Features(Features { is_shared: true, ..input }));
    reader.values.insert(&file.ends[0], input);
    let mut readers: HashMap<&str, usize> = HashMap::from([(&file.ends[1][..], 1)]);
    for input in file.nodes.iter().filter(|node| node.op != "Shape").flat_map(|node| &node.inputs) {
        *readers.entry(input).or_default() += 1;
    }
    for node in file.nodes.iter().filter(|node| node.op != "Constant" && node.output() != file.ends[0]) {
        let blame = |cause: String| format!("{}: {cause}", node.label());
        if reader.values.contains_key(node.output()) {
            return Err(blame("an earlier node gives a value of the same name".to_owned()));
        }
        let checked = schema::check(node).map_err(blame);
        // Our own attention has nodes that we take nowhere else.
        let is_known = checked.is_ok() || file.is_ours;
        let mut value = checked.and_then(|()| reader.node(node));
        match (&mut value, readers.get(node.output())) {
            (Ok(Value::Features(_)), None) => {
                return Err(blame("its result never reaches the output; remove it".to_owned()));
            }
            (Ok(Value::Features(features)), Some(2..)) => features.is_shared = true,
            _ => {}
        }
        reader.values.insert(node.output(), value);
        reader.producers.extend(is_known.then_some((node.output(), node)));
    }
    let logits = reader.logits()?;
    Ok((reader.draft, logits))
}

impl<'a> Reader<'a> {
    fn input(&mut self) -> Result<Features> {
        let shape = self.draft.shape(INPUT);
        match self.file.input {
            OnnxInput::Images { .. } if self.file.has_grey_planes => Ok(Features {
                sizes: vec![1, shape.height, shape.width],
                ..self.image(INPUT, self.file.order)
            }),
            OnnxInput::Images { .. } => Ok(self.image(INPUT, self.file.order)),
            OnnxInput::Series { .. } => Ok(self.laid_out(INPUT, self.file.order, SERIES_AXES)),
            OnnxInput::Features(_) => {
                self.viewed(self.image(INPUT, Order::ChannelsFirst), vec![1, shape.len()])
            }
            OnnxInput::Tokens(_) => Err("only an embedding may read tokens".to_owned()),
        }
    }

    /// The output, less what turns logits into probabilities or lays tokens out.
    fn logits(&self) -> Result<ValueId> {
        let mut name = &self.file.ends[1][..];
        if matches!(self.file.input, OnnxInput::Tokens(_)) {
            for op in ["Identity", "Transpose", "Reshape"] {
                name = self.made_by(name, op).map_or(name, |node| node.input(0));
            }
        }
        let output = self.features(name)?;
        if matches!(output.order, Order::FlattenedLast(_)) {
            return Err("its output is an image, and not a logit for each class".to_owned());
        }
        let (id, left_out) = match self.draft.node(output.id) {
            _ if output.is_normalised => (output.id, "Softmax"),
            // In ours, it is a layer of the host that was trained.
            Some(last) if last.layer == Layer::Sigmoid && !self.file.is_ours => (last.inputs[0], "Sigmoid"),
            _ => return Ok(output.id),
        };
        notes::inform(format!(
            "{}: leaving out its last {left_out}, as a host gives logits",
            self.file.path.display()
        ));
        Ok(id)
    }

    fn node(&mut self, node: &'a Node) -> Result<Value> {
        let blame = |cause: String| format!("{}: {cause}", node.label());
        let given = node.inputs.iter().map(|name| (!name.is_empty()).then(|| self.value(name)));
        let inputs: Vec<Option<Result<Value>>> = given.collect();
        for input in inputs.iter().flatten().flatten() {
            match input {
                Value::Constant(constant) => self.spend(constant.values.len()).map_err(blame)?,
                Value::Features(x) if x.is_normalised && !keeps_values(node) => {
                    return Err(blame("it reads a Softmax, which we take only at the end".to_owned()));
                }
                _ => {}
            }
        }
        if let Some(found) = self.pattern(node) {
            return found.map(Value::Features).map_err(blame);
        }
        let inputs = inputs.into_iter().map(Option::transpose).collect::<Result<Vec<_>>>()?;
        let as_constant = |input: Option<Value>| match input {
            None => Some(None),
            Some(Value::Constant(constant)) => Some(Some(constant)),
            Some(_) => None,
        };
        match inputs.into_iter().map(as_constant).collect::<Option<Vec<_>>>().as_deref() {
            Some([Some(x), rest @ ..]) => constants::fold(node, x, rest).map(Value::Constant),
            _ => self.operator(node),
        }
        .map_err(blame)
    }

    /// Keeps a small file from taking all the memory.
    pub fn spend(&mut self, numbers: usize) -> Result<()> {
        let left = self.allowance.checked_sub(numbers);
        self.allowance = left
            .ok_or("its constants are used so often, or spread so far, that they would not fit in memory")?;
        Ok(())
    }

    pub fn value(&self, name: &str) -> Result<Value> {
        let missing =
            || Err(format!("no node that we take gives the value `{}` before it is read", excerpt(name)));
        self.values.get(name).cloned().unwrap_or_else(missing)
    }

    pub fn features(&self, name: &str) -> Result<Features> {
        match self.value(name)? {
            Value::Features(features) => Ok(features),
            Value::Erf { .. } => Err("we take Erf only as a part of GELU".to_owned()),
            Value::Constant(_) => Err(format!("`{}` must depend on the input", excerpt(name))),
        }
    }

    pub fn constant(&self, name: &str) -> Result<Constant> {
        match self.value(name)? {
            Value::Constant(constant) => Ok(constant),
            _ => Err(format!("`{}` must be a constant", excerpt(name))),
        }
    }

    /// Input number `index` of `node`, unless it is left out.
    pub fn optional(&self, node: &Node, index: usize) -> Result<Option<Constant>> {
        Some(node.input(index)).filter(|name| !name.is_empty()).map(|name| self.constant(name)).transpose()
    }

    /// That input or, in an older opset, the attribute `name`.
    pub fn whole_numbers(&self, node: &Node, index: usize, name: &str) -> Result<Option<Vec<i64>>> {
        constants::whole_numbers(node, self.optional(node, index)?.as_ref(), name)
    }

    /// Likewise for one number.
    pub fn number(&self, node: &Node, index: usize, name: &str, default: f32) -> Result<f32> {
        match self.optional(node, index)? {
            Some(given) => given.scalar().ok_or_else(|| format!("its `{name}` must be one number")),
            None => Ok(node.number(name, default)),
        }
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
                excerpt(&constant.origin)
            ));
        }
        Ok(Init::Given(constant.values))
    }

    /// Adds a layer that keeps the shape of `x`.
    pub fn then(&mut self, x: &Features, layer: Layer) -> Result<Features> {
        self.draft.then(x.id, layer).map(|id| x.like(id))
    }
}

fn keeps_values(node: &Node) -> bool {
    ["Identity", "Cast", "Dropout", "Shape", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"]
        .contains(&&node.op[..])
}
