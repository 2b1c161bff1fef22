//! The operators that we take, with the attributes that we honour. Anything else is refused by name.

use Allowed::{Any, OneOf, Words};
use esper_base::notes::excerpt;

use super::Result;
use super::proto::AttributeKind::{self, Float, Floats, Int, Ints, Tensor, Text};
use super::proto::Node;

/// Before it, operators broadcast by other rules.
pub(super) const FIRST_OPSET: i64 = 7;

/// What an attribute may hold.
#[derive(Clone, Copy)]
enum Allowed {
    Any(AttributeKind),
    OneOf(&'static [i64]),
    Words(&'static [&'static str]),
}

const FLAG: Allowed = OneOf(&[0, 1]);
const EPSILON: (&str, Allowed) = ("epsilon", Any(Float));
const AXIS: (&str, Allowed) = ("axis", Any(Int));
const AXES: (&str, Allowed) = ("axes", Any(Ints));
/// Statistics in float32 or in float64 differ only by rounding.
const STASH_TYPE: (&str, Allowed) = ("stash_type", OneOf(&[1, 11]));
const WINDOW: [(&str, Allowed); 5] = [
    ("auto_pad", Words(&["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"])),
    ("dilations", Any(Ints)),
    ("kernel_shape", Any(Ints)),
    ("pads", Any(Ints)),
    ("strides", Any(Ints)),
];

/// Each one's name, the most inputs that it has, and its attributes beside any of a window.
#[rustfmt::skip]
const OPERATORS: &[(&str, usize, &[(&str, Allowed)])] = &[
    ("Add", 2, &[]),
    ("AveragePool", 1, &[("ceil_mode", FLAG), ("count_include_pad", FLAG)]),
    // Momentum plays no part in what a file computes.
    ("BatchNormalization", 5, &[EPSILON, ("momentum", Any(Float)), ("spatial", OneOf(&[1])), ("training_mode", FLAG)]),
    ("Cast", 1, &[("to", Any(Int)), ("saturate", FLAG), ("round_mode", Any(Text))]),
    ("Clip", 3, &[("min", Any(Float)), ("max", Any(Float))]),
    ("Concat", usize::MAX, &[AXIS]),
    ("Constant", 0, &[
        ("value", Any(Tensor)), ("value_float", Any(Float)), ("value_floats", Any(Floats)), ("value_int", Any(Int)),
        ("value_ints", Any(Ints)),
    ]),
    ("Conv", 3, &[("group", Any(Int))]),
    ("Div", 2, &[]),
    ("Dropout", 3, &[("ratio", Any(Float)), ("seed", Any(Int))]),
    ("Erf", 1, &[]),
    ("Flatten", 1, &[AXIS]),
    ("Gather", 2, &[AXIS]),
    ("Gelu", 1, &[("approximate", Words(&["none", "tanh"]))]),
    ("Gemm", 3, &[("alpha", Any(Float)), ("beta", Any(Float)), ("transA", OneOf(&[0])), ("transB", FLAG)]),
    ("GlobalAveragePool", 1, &[]),
    ("GlobalMaxPool", 1, &[]),
    ("GroupNormalization", 3, &[EPSILON, ("num_groups", Any(Int)), STASH_TYPE]),
    ("HardSigmoid", 1, &[("alpha", Any(Float)), ("beta", Any(Float))]),
    ("HardSwish", 1, &[]),
    ("Identity", 1, &[]),
    ("InstanceNormalization", 3, &[EPSILON]),
    ("LayerNormalization", 3, &[AXIS, EPSILON, STASH_TYPE]),
    ("LeakyRelu", 1, &[("alpha", Any(Float))]),
    ("LogSoftmax", 1, &[AXIS]),
    ("MatMul", 2, &[]),
    // The order is that of the indices, which nothing may read.
    ("MaxPool", 1, &[("ceil_mode", FLAG), ("storage_order", FLAG)]),
    ("Mul", 2, &[]),
    ("Pad", 3, &[("mode", Words(&["constant"])), ("pads", Any(Ints)), ("value", Any(Float))]),
    ("Pow", 2, &[]),
    ("ReduceMean", 2, &[AXES, ("keepdims", FLAG), ("noop_with_empty_axes", FLAG)]),
    ("Relu", 1, &[]),
    ("Reshape", 2, &[("allowzero", FLAG)]),
    ("Shape", 1, &[("start", Any(Int)), ("end", Any(Int))]),
    ("Sigmoid", 1, &[]),
    ("Slice", 5, &[("starts", Any(Ints)), ("ends", Any(Ints)), AXES]),
    ("Softmax", 1, &[AXIS]),
    ("Sqrt", 1, &[]),
    ("Squeeze", 2, &[AXES]),
    ("Sub", 2, &[]),
    ("Tanh", 1, &[]),
    ("Transpose", 1, &[("perm", Any(Ints))]),
    ("Unsqueeze", 2, &[AXES]),
];

/// Those that we take only on shapes and single numbers, or within a norm.
const ON_CONSTANTS: [&str; 3] = ["Gather", "Slice", "Sqrt"];

pub(super) fn not_taken() -> String {
    let taken = OPERATORS.iter().map(|(name, ..)| *name).filter(|name| !ON_CONSTANTS.contains(name));
    let (taken, on_constants) = (taken.collect::<Vec<_>>().join(", "), ON_CONSTANTS.join(", "));
    format!("we do not take it. We take {taken}, and on shapes {on_constants}")
}

/// Fails if `node` says anything that reading it would miss.
pub(super) fn check(node: &Node) -> Result<()> {
    let found =
        OPERATORS.iter().find(|(name, ..)| *name == node.op && ["", "ai.onnx"].contains(&&node.domain[..]));
    let &(op, inputs, own) = found.ok_or_else(not_taken)?;
    if node.inputs.iter().skip(inputs).any(|name| !name.is_empty()) {
        return Err(format!("we take it with at most {inputs} inputs"));
    }
    let of_window = WINDOW.iter().filter(|_| ["Conv", "MaxPool", "AveragePool"].contains(&op));
    let mut unseen: Vec<_> = own.iter().chain(of_window).collect();
    for attribute in &node.attributes {
        let name = excerpt(&attribute.name);
        let place = unseen.iter().position(|(known, _)| *known == attribute.name);
        let place = place.ok_or_else(|| format!("we do not take its attribute `{name}`"))?;
        let is = |kind: AttributeKind| attribute.kind == kind as i32;
        let wanted = match unseen.swap_remove(place).1 {
            Any(kind) if !is(kind) => format!("of the type {kind:?}"),
            OneOf(values) if !is(Int) || !values.contains(&node.int(&name, 0)) => {
                format!("one of {values:?}")
            }
            Words(words)
                if !is(Text) || !words.iter().any(|word| Some(word.as_bytes()) == node.text(&name)) =>
            {
                format!("one of {words:?}")
            }
            _ => continue,
        };
        return Err(format!("its attribute `{name}` must be {wanted}"));
    }
    Ok(())
}
