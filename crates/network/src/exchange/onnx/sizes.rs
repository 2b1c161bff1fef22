//! ONNX's rules for axes and shapes.

use std::ops::Range;

use super::Result;
use super::proto::Node;

const MAX_AXES: usize = 8;

/// The shape that has these `sizes`.
pub(super) fn checked(sizes: &[i64]) -> Result<Vec<usize>> {
    let shape = sizes.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<Vec<_>>>();
    let shape = shape.filter(|shape| shape.len() <= MAX_AXES);
    shape.ok_or_else(|| format!("a shape has at most {MAX_AXES} sizes, and none below 0"))
}

/// One of `count` places, which may count from the end.
pub(super) fn axis(index: i64, count: usize) -> Result<usize> {
    let place = usize::try_from(if index < 0 { index + count as i64 } else { index }).ok();
    place.filter(|&place| place < count).ok_or_else(|| format!("{index} is out of range among {count}"))
}

/// Different ones among `count`, in order.
pub(super) fn axes(indices: &[i64], count: usize) -> Result<Vec<usize>> {
    let mut places = indices.iter().map(|&index| axis(index, count)).collect::<Result<Vec<_>>>()?;
    places.sort_unstable();
    if places.is_sorted_by(|a, b| a < b) { Ok(places) } else { Err("it names an axis twice".to_owned()) }
}

/// A slice's part of `length`. Its ends may count from the end, and may lie outside.
pub(super) fn range(start: i64, end: i64, length: usize) -> Range<usize> {
    let [start, end] = [start, end].map(|index| {
        (if index < 0 { index + length as i64 } else { index }).clamp(0, length as i64) as usize
    });
    start..end.max(start)
}

fn product(sizes: &[usize]) -> usize {
    sizes.iter().copied().fold(1, usize::saturating_mul)
}

/// What a Reshape to `wanted` makes of these `sizes`.
pub(super) fn reshaped(node: &Node, sizes: &[usize], wanted: &[i64]) -> Result<Vec<usize>> {
    let open = wanted.iter().position(|&size| size == -1);
    let size = |(axis, &size): (usize, &i64)| match size {
        0 if !node.flag("allowzero", false) => sizes.get(axis).map_or(-1, |&kept| kept as i64),
        _ if Some(axis) == open => 1,
        size => size,
    };
    let mut result = checked(&wanted.iter().enumerate().map(size).collect::<Vec<_>>())?;
    if let Some(open) = open {
        result[open] = product(sizes) / product(&result).max(1);
    }
    if product(&result) == product(sizes) {
        Ok(result)
    } else {
        Err(format!("{sizes:?} cannot become {wanted:?}"))
    }
}

/// What a Squeeze or an Unsqueeze of the `given` axes makes of these `sizes`.
pub(super) fn with_axes(op: &str, sizes: &[usize], given: Option<Vec<i64>>) -> Result<Vec<usize>> {
    let mut result = sizes.to_vec();
    match (op, given) {
        ("Squeeze", None) => result.retain(|&size| size != 1),
        // Runtimes differ on what an empty list means.
        (_, Some(given)) if given.is_empty() => return Err("its `axes` are empty".to_owned()),
        ("Squeeze", Some(given)) => {
            if axes(&given, sizes.len())?.into_iter().rev().any(|axis| result.remove(axis) != 1) {
                return Err(format!("one of its `axes` in {sizes:?} is not 1"));
            }
        }
        (_, Some(given)) if sizes.len() + given.len() <= MAX_AXES => {
            axes(&given, sizes.len() + given.len())?.into_iter().for_each(|axis| result.insert(axis, 1));
        }
        _ => return Err(format!("it must be given `axes`, up to {MAX_AXES} in all")),
    }
    Ok(result)
}
