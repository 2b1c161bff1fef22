//! The part of ONNX's protobuf schema that exports and imports need.

use esper_base::notes::excerpt;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

pub(super) const FLOAT: i32 = 1;
pub(super) const INT32: i32 = 6;
pub(super) const INT64: i32 = 7;
pub(super) const BOOL: i32 = 9;
pub(super) const DOUBLE: i32 = 11;

#[derive(Message)]
pub(super) struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(string, tag = "3")]
    pub producer_version: String,
    #[prost(int64, tag = "5")]
    pub model_version: i64,
    #[prost(message, required, tag = "7")]
    pub graph: Graph,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "14")]
    pub metadata: Vec<Entry>,
}

/// The paths of tags that lead to messages.
#[rustfmt::skip]
const NESTED: [&[u32]; 15] = [
    &[7], &[7, 1], &[7, 1, 5], &[7, 1, 5, 5], &[7, 5],
    &[7, 11], &[7, 11, 2], &[7, 11, 2, 1], &[7, 11, 2, 1, 2], &[7, 11, 2, 1, 2, 1],
    &[7, 12], &[7, 12, 2], &[7, 12, 2, 1], &[7, 12, 2, 1, 2], &[7, 12, 2, 1, 2, 1],
];

impl Model {
    /// The most memory that decoding `bytes` can take, as an empty node is 2 bytes in a file and 150 here. `None` if
    /// they are no message.
    pub fn decoded_size(bytes: &[u8]) -> Option<f64> {
        decoded_size(bytes, &mut Vec::new())
    }
}

fn decoded_size(mut bytes: &[u8], path: &mut Vec<u32>) -> Option<f64> {
    // A list that grows may be half empty.
    let (mut size, of_field) = (0.0, 2.0 * size_of::<Attribute>() as f64);
    while !bytes.is_empty() {
        let (tag, kind) = decode_key(&mut bytes).ok()?;
        if kind != WireType::LengthDelimited {
            skip_field(kind, tag, &mut bytes, DecodeContext::default()).ok()?;
            size += 16.0;
            continue;
        }
        let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
        let field = bytes.split_off(..length)?;
        path.push(tag);
        size += of_field
            + match path[..] {
                _ if NESTED.contains(&&path[..]) => decoded_size(field, path)?,
                // Lists of whole numbers, each of which may be one byte.
                [7, 5, 1 | 5 | 7] | [7, 1, 5, 8] | [7, 1, 5, 5, 1 | 5 | 7] => 16.0 * length as f64,
                _ => 2.0 * length as f64,
            };
        path.pop();
    }
    Some(size)
}

#[derive(Message)]
pub(super) struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub(super) struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub(super) struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<Port>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<Port>,
}

#[derive(Message)]
pub(super) struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(message, repeated, tag = "9")]
    pub metadata: Vec<Entry>,
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn number(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.float.unwrap_or(0.0))
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.int.unwrap_or(0))
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        self.attribute(name).map(|attribute| &attribute.ints[..])
    }

    pub fn text(&self, name: &str) -> Option<&[u8]> {
        self.attribute(name).map(|attribute| &attribute.text[..])
    }

    /// The name of input number `index`; empty if it is left out.
    pub fn input(&self, index: usize) -> &str {
        self.inputs.get(index).map_or("", String::as_str)
    }

    pub fn output(&self) -> &str {
        self.outputs.first().map_or("", String::as_str)
    }

    /// What a viewer of the file would show it as.
    pub fn label(&self) -> String {
        let name = if self.name.is_empty() { self.output() } else { &self.name };
        format!("the {} node `{}`", excerpt(&self.op), excerpt(name))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum AttributeKind {
    Float = 1,
    Int = 2,
    Text = 3,
    Tensor = 4,
    Floats = 6,
    Ints = 7,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub int: Option<i64>,
    #[prost(bytes = "vec", tag = "4")]
    text: Vec<u8>,
    #[prost(message, optional, tag = "5")]
    pub tensor: Option<Tensor>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub ints: Vec<i64>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
}

impl Attribute {
    pub fn number(name: &str, value: f32) -> Self {
        Self {
            name: name.to_owned(),
            float: Some(value),
            kind: AttributeKind::Float as i32,
            ..Self::default()
        }
    }

    pub fn count(name: &str, value: usize) -> Self {
        Self {
            name: name.to_owned(),
            int: Some(value as i64),
            kind: AttributeKind::Int as i32,
            ..Self::default()
        }
    }

    pub fn ints(name: &str, values: &[usize]) -> Self {
        Self {
            name: name.to_owned(),
            ints: values.iter().map(|&value| value as i64).collect(),
            kind: AttributeKind::Ints as i32,
            ..Self::default()
        }
    }
}

#[derive(Message)]
pub(super) struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub element: i32,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub small_ints: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub ints: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", tag = "9")]
    pub bytes: Vec<u8>,
    #[prost(double, repeated, tag = "10")]
    pub doubles: Vec<f64>,
    /// Where its bytes lie, if in another file.
    #[prost(message, repeated, tag = "13")]
    pub external: Vec<Entry>,
}

/// An input or output of a graph.
#[derive(Message)]
pub(super) struct Port {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    kind: PortKind,
}

#[derive(Message)]
struct PortKind {
    #[prost(message, required, tag = "1")]
    tensor: TensorKind,
}

#[derive(Message)]
struct TensorKind {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(message, required, tag = "2")]
    shape: Axes,
}

#[derive(Message)]
struct Axes {
    #[prost(message, repeated, tag = "1")]
    axes: Vec<Axis>,
}

#[derive(Message)]
struct Axis {
    #[prost(int64, optional, tag = "1")]
    size: Option<i64>,
    #[prost(string, optional, tag = "2")]
    symbol: Option<String>,
}

impl Port {
    pub fn element(&self) -> i32 {
        self.kind.tensor.element
    }

    /// The size of each axis that has a fixed one.
    pub fn sizes(&self) -> Vec<Option<usize>> {
        self.kind
            .tensor
            .shape
            .axes
            .iter()
            .map(|axis| usize::try_from(axis.size?).ok().filter(|&size| size > 0))
            .collect()
    }

    pub fn fix_batch(&mut self, size: usize) {
        let first = self.kind.tensor.shape.axes.first_mut();
        first.into_iter().for_each(|axis| *axis = Axis { size: Some(size as i64), symbol: None });
    }

    /// A batch, of any size, of examples with these `sizes`.
    pub fn batch(name: &str, element: i32, sizes: &[usize]) -> Self {
        let fixed = sizes.iter().map(|&size| Axis { size: Some(size as i64), symbol: None });
        let axes = [Axis { size: None, symbol: Some("batch".to_owned()) }].into_iter().chain(fixed).collect();
        Self {
            name: name.to_owned(),
            kind: PortKind { tensor: TensorKind { element, shape: Axes { axes } } },
        }
    }
}
