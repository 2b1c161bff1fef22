//! Each ONNX operator that we take, as our layers.

use std::f32::consts::FRAC_2_PI;
use std::sync::Arc;

use super::constants::Constant;
use super::features::{Features, Order};
use super::layout::SERIES_AXES;
use super::proto::{DOUBLE, FLOAT, Node};
use super::read::{Reader, Value};
use super::{EQUALIZER, Result, folded_norms, schema, sizes};
use crate::{DraftNode, Init, Layer, NORM_EPSILON, ValueId};

const IN_TRAINING: &str = "it is in `training_mode`; call model.eval() before the export";
/// The first in which Softmax takes one axis, and not all from one on.
const SOFTMAX_OF_ONE_AXIS: i64 = 13;

/// `constant` with a number for each of `channels`, where it has one for each of some groups of them.
fn by_channel(mut constant: Constant, channels: usize) -> Constant {
    let repeats = channels / constant.values.len().max(1);
    constant.values = constant.values.iter().flat_map(|&value| std::iter::repeat_n(value, repeats)).collect();
    constant
}

/// Whether `constant` is one number, or `length` of them along its last axis.
fn is_row(constant: &Constant, length: usize) -> bool {
    constant.values.len() == 1 || constant.values.len() == length && constant.shape.last() == Some(&length)
}

impl Reader<'_> {
    pub(super) fn operator(&mut self, node: &Node) -> Result<Value> {
        let op = &node.op[..];
        if !self.file.notes.is_empty() && node.name.starts_with(EQUALIZER) {
            return self.value(node.input(0));
        } else if ["Add", "Sub", "Mul", "Div"].contains(&op) {
            return self.arithmetic(node);
        }
        let x = self.features(node.input(0))?;
        let features = match op {
            "Shape" => return Ok(Value::Constant(self.shape_of(node, &x))),
            "Erf" => return Ok(Value::Erf { x, scale: 1.0, offset: 0.0 }),
            "Identity" => Ok(x),
            "Cast" if [FLOAT, DOUBLE].map(i64::from).contains(&node.int("to", 0)) => Ok(x),
            "Cast" => {
                Err("its `to` must be float32 or float64, as any other type would change the values"
                    .to_owned())
            }
            "Dropout" if self.number(node, 2, "training_mode", 0.0)? != 0.0 => Err(IN_TRAINING.to_owned()),
            "Dropout" => Ok(x),
            "Relu" => self.then(&x, Layer::Relu),
            "LeakyRelu" => self.then(&x, Layer::LeakyRelu { slope: node.number("alpha", 0.01) }),
            "Sigmoid" => self.then(&x, Layer::Sigmoid),
            "Tanh" => self.then(&x, Layer::Tanh),
            "Gelu" if node.text("approximate") == Some(b"tanh") => self.tanh_gelu(&x),
            "Gelu" => self.then(&x, Layer::Gelu),
            "Clip" => {
                let bound = |index, name, default| {
                    self.number(node, index, name, default).map(|bound| bound.clamp(f32::MIN, f32::MAX))
                };
                let (low, high) = (bound(1, "min", f32::MIN)?, bound(2, "max", f32::MAX)?);
                self.then(&x, Layer::Clip { low, high })
            }
            "HardSigmoid" => {
                let line =
                    self.then(&x, Layer::rescale(node.number("alpha", 0.2), node.number("beta", 0.5)))?;
                self.then(&line, Layer::Clip { low: 0.0, high: 1.0 })
            }
            "HardSwish" => self.draft.hard_swish(x.id).map(|id| x.like(id)),
            "Pow" => self.power(node, &x),
            "Softmax" | "LogSoftmax" => self.softmax(node, x),
            "Gemm" | "MatMul" => self.linear(node, &x),
            "BatchNormalization" => self.batch_norm(node, &x),
            "GroupNormalization" | "InstanceNormalization" | "LayerNormalization" => self.norm(node, &x),
            "Conv" | "MaxPool" | "AveragePool" | "GlobalMaxPool" | "GlobalAveragePool" => {
                self.windowed(node, &x)
            }
            "Concat" => self.concatenate(node, &x),
            "Pad" => self.pad(node, &x),
            "ReduceMean" => self.mean(node, &x),
            "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze" => self.reshape(node, x),
            "Transpose" => self.transpose(node, x),
            _ => Err(schema::not_taken()),
        };
        features.map(Value::Features)
    }

    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))`.
    fn tanh_gelu(&mut self, x: &Features) -> Result<Features> {
        let (draft, root) = (&mut self.draft, FRAC_2_PI.sqrt());
        let square = draft.join(x.id, Layer::Mul, x.id)?;
        let factor = draft.then(square, Layer::rescale(0.044_715 * root, root))?;
        let mut y = draft.join(x.id, Layer::Mul, factor)?;
        for layer in [Layer::Tanh, Layer::rescale(0.5, 0.5)] {
            y = draft.then(y, layer)?;
        }
        draft.join(x.id, Layer::Mul, y).map(|id| x.like(id))
    }

    fn power(&mut self, node: &Node, x: &Features) -> Result<Features> {
        let exponent = self.constant(node.input(1))?;
        match exponent.ints().as_deref() {
            Ok(&[power @ 2..=4]) if exponent.shape.len() <= x.sizes.len() => {
                (1..power).try_fold(x.id, |y, _| self.draft.join(y, Layer::Mul, x.id)).map(|id| x.like(id))
            }
            _ => Err("its exponent must be 2, 3 or 4".to_owned()),
        }
    }

    fn softmax(&self, node: &Node, x: Features) -> Result<Features> {
        let has_one_axis = self.file.opset >= SOFTMAX_OF_ONE_AXIS;
        let axis = sizes::axis(node.int("axis", if has_one_axis { -1 } else { 1 }), x.sizes.len())?;
        let covered: usize =
            x.sizes[axis..if has_one_axis { axis + 1 } else { x.sizes.len() }].iter().product();
        if covered < self.shape(&x).len().max(2) || axis == 0 && !self.file.is_for_one() {
            return Err("its `axis` must be that of two or more classes".to_owned());
        }
        Ok(Features { is_normalised: true, ..x })
    }

    fn linear(&mut self, node: &Node, x: &Features) -> Result<Features> {
        if !self.has_channels_last(x) || node.op == "Gemm" && x.sizes.len() > 2 {
            return Err(format!(
                "it must read a vector, or each pixel's channels; its input is {:?}",
                x.sizes
            ));
        }
        let given = self.constant(node.input(1))?;
        let mut weight =
            if node.flag("transB", false) && given.shape.len() == 2 { given } else { given.transposed()? };
        let (alpha, beta, channels) = (node.number("alpha", 1.0), node.number("beta", 1.0), weight.shape[0]);
        if weight.shape[1] != self.shape(x).channels {
            return Err(format!(
                "its weight reads {} values, and its input is {}",
                weight.shape[1],
                self.shape(x)
            ));
        }
        weight.values = x.in_our_order(&weight.values);
        let bias = self.optional(node, 2)?;
        if bias.as_ref().is_some_and(|bias| !is_row(bias, channels)) {
            return Err("its bias must have a number for each output".to_owned());
        }
        let bias = bias.map(|bias| by_channel(bias, channels).map(|value| beta * value));
        let layer = Layer::linear(channels, bias.is_some());
        let id = self.convolution(node, x.id, layer, [Some(weight.map(|value| alpha * value)), bias])?;
        let sizes = x.sizes[..x.sizes.len() - 1].iter().copied().chain([channels]).collect();
        Ok(Features { sizes, order: Order::ChannelsLast, ..x.like(id) })
    }

    /// Adds `node`'s `layer`, with a weight and perhaps a bias.
    pub fn convolution(
        &mut self,
        node: &Node,
        x: ValueId,
        layer: Layer,
        tensors: [Option<Constant>; 2],
    ) -> Result<ValueId> {
        let starts =
            tensors.into_iter().flatten().map(|tensor| self.weight(tensor)).collect::<Result<_>>()?;
        let name = if self.file.notes.contains_key(node.output()) {
            node.output()
        } else {
            folded_norms::mark(node)
        };
        self.draft.add(DraftNode { starts, ..DraftNode::new(name, layer, &[x]) })
    }

    fn batch_norm(&mut self, node: &Node, x: &Features) -> Result<Features> {
        // Before there was such an attribute, further outputs meant the same.
        if node.flag("training_mode", false) || node.outputs.iter().skip(1).any(|name| !name.is_empty()) {
            return Err(IN_TRAINING.to_owned());
        }
        let (channels, epsilon) = (self.shape(x).channels, node.number("epsilon", NORM_EPSILON));
        let tensor = |index| match self.constant(node.input(index))? {
            mut tensor if self.has_channels_at(x, 1) && tensor.values.len() == channels => {
                tensor.values = x.in_our_order(&tensor.values);
                Ok(tensor)
            }
            _ => Err(format!("it must have a number for each channel; its input is {:?}", x.sizes)),
        };
        let (scale, shift, mean, variance) = (tensor(1)?, tensor(2)?, tensor(3)?, tensor(4)?);
        if variance.values.iter().any(|&variance| variance + epsilon <= 0.0) {
            return Err("a variance is negative".to_owned());
        }
        let starts = vec![self.weight(scale)?, self.weight(shift)?];
        let statistics = Some(Arc::from([mean.values, variance.values].concat()));
        let layer = DraftNode::new("", Layer::BatchNorm { epsilon }, &[x.id]);
        Ok(x.like(self.draft.add(DraftNode { starts, statistics, ..layer })?))
    }

    fn norm(&mut self, node: &Node, x: &Features) -> Result<Features> {
        let (channels, epsilon) = (self.shape(x).channels, node.number("epsilon", NORM_EPSILON));
        let is_grouped = self.is_in(x, Order::ChannelsFirst) && x.sizes.first() == Some(&1);
        // The layer, and the lengths that its tensors may have.
        let (layer, lengths) = match (&node.op[..], &x.sizes[..]) {
            ("LayerNormalization", all)
                if self.has_channels_last(x)
                    && sizes::axis(node.int("axis", -1), all.len())? == all.len() - 1 =>
            {
                (Layer::LayerNorm { epsilon }, [1, channels])
            }
            ("GroupNormalization", _) if is_grouped && self.has_channels_at(x, 1) => {
                let groups = node.int("num_groups", 0) as usize;
                (Layer::GroupNorm { groups, epsilon }, [groups, channels])
            }
            ("InstanceNormalization", &[_, groups, _, ..]) if is_grouped => {
                (Layer::GroupNorm { groups, epsilon }, [groups; 2])
            }
            _ => {
                return Err(
                    "its `axis` and input must give each pixel's channels, or groups of an example's"
                        .to_owned(),
                );
            }
        };
        let mut starts: Vec<Init> = Vec::new();
        for mut tensor in [self.constant(node.input(1))?].into_iter().chain(self.optional(node, 2)?) {
            if !lengths.contains(&tensor.values.len()) || !is_row(&tensor, tensor.values.len()) {
                return Err(format!(
                    "a scale or shift of {:?} does not fit {channels} channels",
                    tensor.shape
                ));
            }
            tensor.values = x.in_our_order(&tensor.values);
            self.spend(channels)?;
            starts.push(self.weight(by_channel(tensor, channels))?);
        }
        Ok(x.like(self.draft.add(DraftNode { starts, ..DraftNode::new("", layer, &[x.id]) })?))
    }

    /// The axes that a reduction of `x` names, in order.
    pub fn reduced_axes(&self, node: &Node, x: &Features) -> Result<Vec<usize>> {
        sizes::axes(&self.whole_numbers(node, 1, "axes")?.unwrap_or_default(), x.sizes.len())
    }

    fn mean(&mut self, node: &Node, x: &Features) -> Result<Features> {
        let order = match (&self.reduced_axes(node, x)?[..], x.sizes.len()) {
            ([2, 3], _) | ([2], SERIES_AXES) if self.is_image(x, Order::ChannelsFirst) => {
                Order::ChannelsFirst
            }
            ([1, 2], 4) | ([1], SERIES_AXES) if self.is_image(x, Order::ChannelsLast) => Order::ChannelsLast,
            _ => return Err("its `axes` must be the height and the width, or time".to_owned()),
        };
        let id = self.draft.then(x.id, Layer::Mean)?;
        let (mean, vector) = (self.laid_out(id, order, x.sizes.len()), vec![1, self.shape(x).channels]);
        Ok(if node.flag("keepdims", true) { mean } else { Features { sizes: vector, ..mean } })
    }
}
