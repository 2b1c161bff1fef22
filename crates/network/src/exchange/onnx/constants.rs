//! Weights and shapes in an ONNX file, and the nodes that only compute on those.

use std::path::Path;
use std::sync::Arc;

use esper_base::notes::excerpt;

use super::proto::{BOOL, DOUBLE, FLOAT, INT32, INT64, Node, Tensor};
use super::{Result, external, sizes};

/// The most numbers in a list that is computed. A shape has a few.
const MAX_LIST: usize = 1 << 12;

/// Values that do not depend on the input. In a shape, NaN stands for the size of the batch.
#[derive(Debug, Clone)]
pub(super) struct Constant {
    /// The tensor that they came from.
    pub origin: String,
    /// Their type in the file.
    element: i32,
    pub shape: Vec<usize>,
    pub values: Arc<[f32]>,
}

/// The numbers in `tensor`, by its shape.
pub(super) fn count(tensor: &Tensor) -> f64 {
    tensor.shape.iter().fold(1.0, |count, &size| (count * size.max(0) as f64).min(u64::MAX as f64))
}

impl Constant {
    fn list(element: i32, values: impl IntoIterator<Item = f32>) -> Self {
        let values: Arc<[f32]> = values.into_iter().collect();
        Self { origin: String::new(), element, shape: vec![values.len()], values }
    }

    pub fn of_ints(values: impl IntoIterator<Item = f32>) -> Self {
        Self::list(INT64, values)
    }

    /// `model` is the file that holds it, or says where its bytes lie.
    pub fn of_tensor(tensor: &Tensor, origin: &str, model: &Path) -> Result<Self> {
        fn decoded<const SIZE: usize>(
            (tensor, model): (&Tensor, &Path),
            listed: impl Iterator<Item = f32>,
            value: fn([u8; SIZE]) -> f32,
        ) -> Result<Arc<[f32]>> {
            let external = external::bytes_of(tensor, (count(tensor) * SIZE as f64) as u64, model)?;
            let bytes = external.as_deref().unwrap_or(&tensor.bytes);
            Ok(bytes.as_chunks().0.iter().map(|&bytes| value(bytes)).chain(listed).collect())
        }
        let (from, name) = ((tensor, model), excerpt(origin));
        let small_ints = tensor.small_ints.iter().map(|&value| value as f32);
        let values = match tensor.element {
            FLOAT => decoded(from, tensor.floats.iter().copied(), f32::from_le_bytes),
            DOUBLE => decoded(from, tensor.doubles.iter().map(|&value| value as f32), |bytes| {
                f64::from_le_bytes(bytes) as f32
            }),
            INT64 => decoded(from, tensor.ints.iter().map(|&value| value as f32), |bytes| {
                i64::from_le_bytes(bytes) as f32
            }),
            INT32 => decoded(from, small_ints, |bytes| i32::from_le_bytes(bytes) as f32),
            BOOL => decoded(from, small_ints, |[byte]| f32::from(byte)),
            other => Err(format!("the tensor `{name}` has ONNX's type {other}; export the model in float32")),
        }?;
        let shape = sizes::checked(&tensor.shape).map_err(|cause| format!("the tensor `{name}`: {cause}"))?;
        if count(tensor) != values.len() as f64 {
            return Err(format!("the tensor `{name}` has {} values for the shape {shape:?}", values.len()));
        }
        Ok(Self { origin: origin.to_owned(), element: tensor.element, shape, values })
    }

    /// What a Constant node holds.
    pub fn of_node(node: &Node, model: &Path) -> Result<Self> {
        let [attribute] = &node.attributes[..] else { return Err("it must have one value".to_owned()) };
        let single = |element, value| Self { shape: Vec::new(), ..Self::list(element, [value]) };
        let constant = match (&attribute.name[..], &attribute.tensor) {
            ("value", Some(tensor)) => Self::of_tensor(tensor, node.output(), model)?,
            ("value_float", _) => single(FLOAT, node.number("value_float", 0.0)),
            ("value_int", _) => single(INT64, node.int("value_int", 0) as f32),
            ("value_floats", _) => Self::list(FLOAT, attribute.floats.iter().copied()),
            ("value_ints", _) => Self::of_ints(attribute.ints.iter().map(|&value| value as f32)),
            _ => return Err("it has no value".to_owned()),
        };
        Ok(Self { origin: node.output().to_owned(), ..constant })
    }

    pub fn scalar(&self) -> Option<f32> {
        if let [value] = self.values[..] { Some(value) } else { None }
    }

    /// Fails if one of them is the size of the batch.
    pub fn ints(&self) -> Result<Vec<i64>> {
        if self.values.len() > MAX_LIST || self.values.iter().any(|value| value.fract() != 0.0) {
            return Err("it needs a few fixed whole numbers".to_owned());
        }
        Ok(self.values.iter().map(|&value| value as i64).collect())
    }

    pub fn map(&self, function: impl Fn(f32) -> f32) -> Self {
        Self { values: self.values.iter().map(|&value| function(value)).collect(), ..self.clone() }
    }

    pub fn transposed(&self) -> Result<Self> {
        let [rows, columns] = self.shape[..] else {
            return Err(format!("a weight of {:?} is not a matrix", self.shape));
        };
        let values = (0..self.values.len()).map(|at| self.values[at % rows * columns + at / rows]).collect();
        Ok(Self { shape: vec![columns, rows], values, ..self.clone() })
    }

    fn cast(&self, to: i64) -> Result<Self> {
        let fits = |limit: f32| {
            self.values.iter().all(|value| value.abs() < limit || value.is_nan() && self.element != FLOAT)
        };
        let (element, is_whole) = (i32::try_from(to).unwrap_or(0), ![FLOAT, DOUBLE].contains(&self.element));
        let cast = match element {
            FLOAT | DOUBLE => self.clone(),
            INT64 if is_whole => self.clone(),
            // A float64 has been rounded already, perhaps up to a whole number.
            INT32 | INT64 if self.element != DOUBLE && fits(i32::MAX as f32) => self.map(f32::trunc),
            BOOL if self.element != DOUBLE => self.map(|value| f32::from(value != 0.0)),
            _ => return Err(format!("we do not take a cast of these numbers to ONNX's type {to}")),
        };
        Ok(Self { element, ..cast })
    }
}

/// The whole numbers that `node` has as its input `given` or, in an older opset, as the attribute `name`.
pub(super) fn whole_numbers(node: &Node, given: Option<&Constant>, name: &str) -> Result<Option<Vec<i64>>> {
    match (given, node.ints(name)) {
        (Some(_), Some(_)) => Err(format!("it has its `{name}` twice")),
        (_, Some(listed)) if listed.len() > MAX_LIST => Err(format!("it has too many `{name}`")),
        (Some(given), _) => given.ints().map(Some),
        (_, listed) => Ok(listed.map(<[i64]>::to_vec)),
    }
}

/// What `node` makes of its first input `x` and the `rest`, in which one that is left out is `None`.
pub(super) fn fold(node: &Node, x: &Constant, rest: &[Option<Constant>]) -> Result<Constant> {
    let (input, op) = (|index: usize| rest.get(index - 1).and_then(Option::as_ref), &node.op[..]);
    let all = || [x].into_iter().chain(rest.iter().flatten());
    let is_few = all().map(|input| input.values.len()).sum::<usize>() <= MAX_LIST;
    let are_lists = is_few && all().all(|input| input.shape.len() == 1);
    let is_on_first_axis = [0, -1].contains(&node.int("axis", 0));
    match (op, input(1)) {
        ("Identity", _) => Ok(x.clone()),
        ("Cast", _) => x.cast(node.int("to", 0)),
        ("Transpose", _) if node.ints("perm").is_none_or(|order| order == [1, 0]) => x.transposed(),
        ("Reshape", Some(wanted)) => {
            Ok(Constant { shape: sizes::reshaped(node, &x.shape, &wanted.ints()?)?, ..x.clone() })
        }
        ("Squeeze" | "Unsqueeze", axes) => Ok(Constant {
            shape: sizes::with_axes(op, &x.shape, whole_numbers(node, axes, "axes")?)?,
            ..x.clone()
        }),
        ("Concat", _) if are_lists && is_on_first_axis => {
            Ok(Constant::list(x.element, all().flat_map(|input| input.values.iter().copied())))
        }
        ("Gather", Some(indices)) if x.shape.len() == 1 && is_on_first_axis => {
            let value = |index| Ok(x.values[sizes::axis(index, x.values.len())?]);
            let values = indices.ints()?.into_iter().map(value).collect::<Result<_>>()?;
            Ok(Constant { shape: indices.shape.clone(), values, ..Constant::list(x.element, []) })
        }
        ("Slice", _) if are_lists => {
            let [start, end, axis, step] = [(1, "starts"), (2, "ends"), (3, "axes"), (4, "steps")]
                .map(|(index, name)| whole_numbers(node, input(index), name));
            match [start?, end?, axis?, step?].each_ref().map(Option::as_deref) {
                [Some(&[start]), Some(&[end]), None | Some([0 | -1]), None | Some([1])] => {
                    Ok(Constant::list(
                        x.element,
                        x.values[sizes::range(start, end, x.values.len())].iter().copied(),
                    ))
                }
                _ => Err("we take it only along a list, with `steps` of 1".to_owned()),
            }
        }
        ("Sqrt", _) if x.scalar().is_some() => Ok(x.map(f32::sqrt)),
        ("Add" | "Sub" | "Mul" | "Div", Some(other))
            if let (Some(a), Some(b)) = (x.scalar(), other.scalar()) =>
        {
            let value = match op {
                "Add" => a + b,
                "Sub" => a - b,
                "Mul" => a * b,
                _ if [FLOAT, DOUBLE].contains(&x.element) => a / b,
                _ => (a / b).trunc(),
            };
            if !value.is_finite() {
                return Err("it computes on the size of the batch, or its result is not finite".to_owned());
            }
            let shape = vec![1; x.shape.len().max(other.shape.len())];
            Ok(Constant { shape, ..Constant::list(x.element, [value]) })
        }
        _ => Err("it computes on weights; export the model with constant folding".to_owned()),
    }
}
