//! ONNX's Add, Sub, Mul and Div, as joins, biases, norms' scales and GELUs.

use std::f32::consts::SQRT_2;
use std::sync::Arc;

use esper_base::Shape;

use super::Result;
use super::constants::Constant;
use super::features::{Features, Order};
use super::layout::SERIES_AXES;
use super::proto::Node;
use super::read::{Reader, Value};
use crate::{DraftNode, Init, Layer, ValueId};

const ONLY_BY_CONSTANT: &str = "it may only divide by a constant";

/// Factors that differ by less than this are taken as equal, as float32's of one number may.
const ROUNDING: f32 = 1e-6;

impl Reader<'_> {
    pub fn arithmetic(&mut self, node: &Node) -> Result<Value> {
        let (op, first, second) = (&node.op[..], self.value(node.input(0))?, self.value(node.input(1))?);
        let constant_is_first = matches!(first, Value::Constant(_));
        let line = |value: f32| match (op, constant_is_first) {
            ("Add", _) => Ok((1.0, value)),
            ("Mul", _) => Ok((value, 0.0)),
            ("Sub", true) => Ok((-1.0, value)),
            ("Sub", false) => Ok((1.0, -value)),
            (_, false) => Ok((value.recip(), 0.0)),
            (_, true) => Err(ONLY_BY_CONSTANT.to_owned()),
        };
        let features = match (first, second) {
            (Value::Features(x), Value::Features(other)) => self.join(op, &x, &other)?,
            (Value::Features(mut x), Value::Constant(constant))
            | (Value::Constant(constant), Value::Features(mut x)) => {
                let values = self.spread(&constant, &mut x)?;
                let (scale, offset) = values.iter().map(|&value| line(value)).collect::<Result<_>>()?;
                self.rescale(x, scale, offset)?
            }
            (Value::Erf { mut x, scale, offset }, Value::Constant(constant))
            | (Value::Constant(constant), Value::Erf { mut x, scale, offset }) => {
                let [value] = self.spread(&constant, &mut x)?[..] else {
                    return Err("a GELU's constants are single numbers".to_owned());
                };
                let (factor, shift) = line(value)?;
                return Ok(Value::Erf { x, scale: factor * scale, offset: factor * offset + shift });
            }
            (Value::Features(factor), Value::Erf { x, scale, offset })
            | (Value::Erf { x, scale, offset }, Value::Features(factor))
                if op == "Mul" && (&factor.sizes, factor.order) == (&x.sizes, x.order) =>
            {
                self.gelu(&factor, x.id, scale, offset)?
            }
            _ => return Err("we take Erf only as a part of GELU".to_owned()),
        };
        Ok(Value::Features(features))
    }

    /// `constant` as it is broadcast over `x`, in one of [`Layer::Rescale`]'s forms. It may give `x` more axes.
    fn spread(&mut self, constant: &Constant, x: &mut Features) -> Result<Arc<[f32]>> {
        let unfit = format!(
            "its constant has the shape {:?}, which we cannot spread over {:?}",
            constant.shape, x.sizes
        );
        while x.sizes.len() < constant.shape.len() && self.file.is_for_one() {
            x.sizes.insert(0, 1);
        }
        let Some(missing) = x.sizes.len().checked_sub(constant.shape.len()) else { return Err(unfit) };
        let own = [&vec![1; missing], &constant.shape[..]].concat();
        let varying: Vec<usize> = (0..own.len()).filter(|&axis| own[axis] != 1).collect();
        let order =
            [Order::ChannelsFirst, Order::ChannelsLast].into_iter().find(|&order| self.is_image(x, order));
        match (&varying[..], order) {
            _ if varying.iter().any(|&axis| own[axis] != x.sizes[axis]) => Err(unfit),
            ([], _) => Ok(constant.values.clone()),
            (&[axis], _) if self.has_channels_at(x, axis) => Ok(x.in_our_order(&constant.values)),
            (_, Some(order)) => {
                let shape @ Shape { width, channels, .. } = self.shape(x);
                self.spend(2 * shape.len())?;
                let value = |at: usize| {
                    let (row, column, channel) =
                        (at / channels / width, at / channels % width, at % channels);
                    let place: &[usize] = match (order, own.len()) {
                        (Order::ChannelsLast, SERIES_AXES) => &[column, channel],
                        (Order::ChannelsLast, _) => &[row, column, channel],
                        (_, SERIES_AXES) => &[channel, column],
                        _ => &[channel, row, column],
                    };
                    constant.values
                        [place.iter().zip(&own[1..]).fold(0, |index, (at, size)| index * size + at % size)]
                };
                Ok((0..shape.len()).map(value).collect())
            }
            _ => Err(unfit),
        }
    }

    /// The value that `x` is a multiple of, and the factor.
    fn base_of(&self, mut x: ValueId) -> (ValueId, f32) {
        let mut factor = 1.0;
        while let Some(DraftNode { layer: Layer::Rescale { scale, offset }, inputs, .. }) = self.draft.node(x)
            && *offset == [0.0]
        {
            (x, factor) = (inputs[0], factor * scale[0]);
        }
        (x, factor)
    }

    /// `factor * (scale * erf(argument) + offset)`, where both are multiples of one value.
    fn gelu(&mut self, factor: &Features, argument: ValueId, scale: f32, offset: f32) -> Result<Features> {
        let ((x, outer), (base, inner)) = (self.base_of(factor.id), self.base_of(argument));
        if x != base {
            return Err("we take Erf only as a part of GELU".to_owned());
        }
        // With y = slope * x, gelu(y) is y / 2 * (1 + erf(inner * x)).
        let slope = if (SQRT_2 * inner - 1.0).abs() < ROUNDING { 1.0 } else { SQRT_2 * inner };
        let y = self.scaled(x, slope)?;
        let gelu = self.draft.then(y, Layer::Gelu)?;
        let mut sum = self.scaled(gelu, 2.0 * outer * scale / slope)?;
        if offset != scale {
            let rest = self.scaled(x, outer * (offset - scale))?;
            sum = self.draft.join(sum, Layer::Add, rest)?;
        }
        Ok(factor.like(sum))
    }

    fn scaled(&mut self, x: ValueId, factor: f32) -> Result<ValueId> {
        if factor == 1.0 { Ok(x) } else { self.draft.then(x, Layer::rescale(factor, 0.0)) }
    }

    fn join(&mut self, op: &str, x: &Features, other: &Features) -> Result<Features> {
        let is_swapped = self.shape(x).len() < self.shape(other).len();
        let (whole, part) = if is_swapped { (other, x) } else { (x, other) };
        let are_images = |order| {
            x.sizes.len() == other.sizes.len() && self.is_image(x, order) && self.is_image(other, order)
        };
        let are_alike = x.sizes == other.sizes
            && self.shape(x) == self.shape(other)
            && (self.is_in(x, other.order) && self.is_in(other, x.order));
        let is_one_number = self.shape(part).len() == 1 && x.sizes.len() == other.sizes.len();
        if !(are_alike
            || is_one_number
            || are_images(Order::ChannelsFirst)
            || are_images(Order::ChannelsLast))
        {
            return Err(format!(
                "we cannot lay its inputs of {:?} and {:?} over each other",
                x.sizes, other.sizes
            ));
        }
        let layer = match op {
            "Mul" => return self.draft.join(whole.id, Layer::Mul, part.id).map(|id| whole.like(id)),
            "Add" => Layer::Add,
            "Sub" => Layer::Sub,
            _ => return Err(ONLY_BY_CONSTANT.to_owned()),
        };
        // Only a product broadcasts.
        let mut spread = part.id;
        if self.shape(part) != self.shape(whole) {
            let ones = self.draft.then(whole.id, Layer::rescale(0.0, 1.0))?;
            spread = self.draft.join(ones, Layer::Mul, part.id)?;
        }
        let (first, second) = if is_swapped { (spread, whole.id) } else { (whole.id, spread) };
        self.draft.join(first, layer, second).map(|id| whole.like(id))
    }

    /// `scale * x + offset`. After a norm that is its learned scale and shift, and after a convolution its
    /// bias. Anywhere else the numbers stay fixed.
    fn rescale(&mut self, x: Features, scale: Vec<f32>, offset: Vec<f32>) -> Result<Features> {
        let (only_shifts, only_scales) =
            (scale.iter().all(|&scale| scale == 1.0), offset.iter().all(|&offset| offset == 0.0));
        let is_own = !x.is_shared && scale.len() == self.shape(&x).channels;
        let mut last = self.draft.node(x.id).cloned();
        let moved = |start: Option<&Init>, default: f32, offset: &[f32]| {
            let value = |channel: usize| {
                if let Some(Init::Given(values)) = start { values[channel] } else { default }
            };
            Init::Given(
                (0..scale.len()).map(|channel| value(channel) * scale[channel] + offset[channel]).collect(),
            )
        };
        let changed = match &mut last {
            Some(last @ DraftNode { layer: Layer::Conv { bias: false, .. }, .. })
                if is_own && only_shifts =>
            {
                if let Layer::Conv { bias, .. } = &mut last.layer {
                    *bias = true;
                }
                last.starts.push(moved(None, 0.0, &offset));
                last
            }
            _ if only_shifts && only_scales => return Ok(x),
            Some(last @ DraftNode { layer: Layer::GroupNorm { .. } | Layer::LayerNorm { .. }, .. })
                if is_own =>
            {
                last.starts = vec![
                    moved(last.starts.first(), 1.0, &vec![0.0; scale.len()]),
                    moved(last.starts.get(1), 0.0, &offset),
                ];
                last
            }
            // As when a GELU is doubled and then halved.
            Some(DraftNode { layer: Layer::Rescale { scale: earlier, offset: shift }, inputs, .. })
                if only_scales && *shift == [0.0] && scale == [earlier[0].recip()] =>
            {
                return Ok(Features { id: inputs[0], is_shared: true, ..x });
            }
            _ => return self.then(&x, Layer::Rescale { scale, offset }),
        };
        Ok(Features { id: self.draft.add(changed.clone())?, ..x })
    }
}
