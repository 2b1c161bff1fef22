//! Weights and shapes in an ONNX file, and the nodes that only rearrange them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};
use std::sync::Arc;

use super::proto::{self, BOOL, DOUBLE, FLOAT, INT32, INT64};

type Result<T> = std::result::Result<T, String>;

/// Values that do not depend on the input. In a shape, NaN stands for the size of the batch.
#[derive(Debug, Clone)]
pub(super) struct Constant {
    /// The tensor that they came from.
    pub origin: String,
    pub shape: Vec<usize>,
    pub values: Arc<[f32]>,
}

impl Constant {
    pub fn list(values: impl IntoIterator<Item = f32>) -> Self {
        let values: Arc<[f32]> = values.into_iter().collect();
        Self { origin: String::new(), shape: vec![values.len()], values }
    }

    /// `folder` holds the file, and any other that its bytes lie in.
    pub fn of_tensor(tensor: &proto::Tensor, origin: &str, folder: &Path) -> Result<Self> {
        let external = external_bytes(tensor, folder)?;
        let bytes = external.as_deref().unwrap_or(&tensor.bytes);
        fn decoded<const SIZE: usize>(
            bytes: &[u8],
            listed: impl Iterator<Item = f32>,
            value: fn([u8; SIZE]) -> f32,
        ) -> Arc<[f32]> {
            bytes.as_chunks().0.iter().map(|&bytes| value(bytes)).chain(listed).collect()
        }
        let small_ints = tensor.small_ints.iter().map(|&value| value as f32);
        let values = match tensor.element {
            FLOAT => decoded(bytes, tensor.floats.iter().copied(), f32::from_le_bytes),
            DOUBLE => decoded(bytes, tensor.doubles.iter().map(|&value| value as f32), |bytes| {
                f64::from_le_bytes(bytes) as f32
            }),
            INT64 => decoded(bytes, tensor.ints.iter().map(|&value| value as f32), |bytes| {
                i64::from_le_bytes(bytes) as f32
            }),
            INT32 => decoded(bytes, small_ints, |bytes| i32::from_le_bytes(bytes) as f32),
            BOOL => decoded(bytes, small_ints, |[byte]| f32::from(byte)),
            other => {
                return Err(format!(
                    "the tensor `{origin}` has ONNX's type {other}; export the model in float32"
                ));
            }
        };
        if tensor.shape.iter().any(|&size| size < 0)
            || tensor.shape.iter().map(|&size| size as f64).product::<f64>() != values.len() as f64
        {
            return Err(format!(
                "the tensor `{origin}` has {} values for the shape {:?}",
                values.len(),
                tensor.shape
            ));
        }
        Ok(Self {
            origin: origin.to_owned(),
            shape: tensor.shape.iter().map(|&size| size as usize).collect(),
            values,
        })
    }

    /// What a Constant node holds.
    pub fn of_node(node: &proto::Node, folder: &Path) -> Result<Self> {
        let Some(attribute) = node.attributes.first() else { return Err("it has no value".to_owned()) };
        match (&attribute.tensor, attribute.float.or(attribute.int.map(|value| value as f32))) {
            (Some(tensor), _) => Self::of_tensor(tensor, node.output(), folder),
            (None, Some(value)) => Ok(Self { shape: Vec::new(), ..Self::list([value]) }),
            (None, None) => Ok(Self::list(attribute.ints.iter().map(|&value| value as f32))),
        }
    }

    pub fn scalar(&self) -> Option<f32> {
        if let [value] = self.values[..] { Some(value) } else { None }
    }

    pub fn ints(&self) -> Vec<i64> {
        self.values.iter().map(|&value| value as i64).collect()
    }

    pub fn transposed(&self) -> Result<Self> {
        let [rows, columns] = self.shape[..] else {
            return Err(format!("a weight of {:?} is not a matrix", self.shape));
        };
        let values = (0..self.values.len()).map(|at| self.values[at % rows * columns + at / rows]).collect();
        Ok(Self { origin: self.origin.clone(), shape: vec![columns, rows], values })
    }
}

/// The bytes of a tensor that lie in a file beside the model, as PyTorch's newer exporter puts them.
fn external_bytes(tensor: &proto::Tensor, folder: &Path) -> Result<Option<Vec<u8>>> {
    let entry = |key: &str| tensor.external.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let Some(location) = entry("location") else { return Ok(None) };
    if !Path::new(location).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir))
    {
        return Err(format!("its weights are in `{location}`, which is outside its folder"));
    }
    let number = |key: &str| entry(key).and_then(|text| text.parse::<u64>().ok());
    let read = || {
        let (mut file, mut bytes) = (File::open(folder.join(location))?, Vec::new());
        let (length, start) = (file.metadata()?.len(), number("offset").unwrap_or(0));
        file.seek(SeekFrom::Start(start))?;
        file.take(number("length").unwrap_or(length).min(length)).read_to_end(&mut bytes).map(|_| Some(bytes))
    };
    read().map_err(|cause| format!("its weights are in `{location}`, which must lie beside it: {cause}"))
}

/// A position among `length`, which may count from the end.
pub(super) fn position(index: i64, length: usize) -> usize {
    (if index < 0 { index.saturating_add(length as i64) } else { index }).clamp(0, length as i64) as usize
}

/// The shape that Reshape, Flatten, Squeeze or Unsqueeze gives a tensor of these `sizes`. `second` is its
/// second input.
pub(super) fn reshaped(node: &proto::Node, sizes: &[usize], second: Option<Vec<i64>>) -> Result<Vec<usize>> {
    let (given, length) =
        (second.or(node.ints("axes").map(<[i64]>::to_vec)), sizes.iter().product::<usize>());
    let result: Vec<usize> = match (&node.op[..], given) {
        ("Flatten", _) => {
            let (first, rest) = sizes.split_at(position(node.int("axis", 1), sizes.len()));
            vec![first.iter().product(), rest.iter().product()]
        }
        ("Squeeze", Some(axes)) => (0..sizes.len())
            .filter(|&axis| axes.iter().all(|&gone| position(gone, sizes.len()) != axis))
            .map(|axis| sizes[axis])
            .collect(),
        ("Unsqueeze", Some(axes)) => {
            let (rank, mut old) = (sizes.len() + axes.len(), sizes.iter().copied());
            (0..rank)
                .filter_map(|axis| {
                    if axes.iter().any(|&new| position(new, rank) == axis) { Some(1) } else { old.next() }
                })
                .collect()
        }
        ("Reshape", Some(wanted)) => {
            let known = |axis: usize| {
                if wanted[axis] == 0 { sizes.get(axis).copied() } else { usize::try_from(wanted[axis]).ok() }
            };
            let product = (0..wanted.len()).filter_map(known).fold(1, usize::saturating_mul).max(1);
            (0..wanted.len()).map(|axis| known(axis).unwrap_or(length / product)).collect()
        }
        _ => return Err("it must be given its axes".to_owned()),
    };
    if result.iter().copied().fold(1, usize::saturating_mul) != length {
        return Err(format!("{sizes:?} cannot become {result:?}"));
    }
    Ok(result)
}

/// What `node` makes of constant `inputs`, of which there is at least one.
pub(super) fn fold(node: &proto::Node, inputs: &[Constant]) -> Result<Constant> {
    let (x, is_list) = (&inputs[0], inputs[0].shape.len() <= 1);
    match (&node.op[..], &inputs[1..]) {
        ("Identity" | "Cast", []) => Ok(x.clone()),
        ("Transpose", []) if node.ints("perm").is_none_or(|order| order == [1, 0]) => x.transposed(),
        ("Reshape" | "Squeeze" | "Unsqueeze", rest) => {
            Ok(Constant { shape: reshaped(node, &x.shape, rest.first().map(Constant::ints))?, ..x.clone() })
        }
        ("Concat", _) if is_list => {
            Ok(Constant::list(inputs.iter().flat_map(|input| input.values.iter().copied())))
        }
        ("Gather", [indices]) if is_list => {
            let values = indices
                .ints()
                .into_iter()
                .map(|index| x.values.get(position(index, x.values.len())).copied());
            let values = values.collect::<Option<_>>().ok_or("an index is out of range")?;
            Ok(Constant { values, ..indices.clone() })
        }
        ("Slice", [start, end, rest @ ..])
            if is_list && rest.get(1).is_none_or(|step| step.scalar() == Some(1.0)) =>
        {
            let [start, end] =
                [start, end].map(|bound| position(bound.scalar().unwrap_or(0.0) as i64, x.values.len()));
            Ok(Constant::list(x.values[start..end.max(start)].iter().copied()))
        }
        _ => Err("it computes on weights; export the model with constant folding".to_owned()),
    }
}
