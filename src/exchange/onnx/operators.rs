//! Each ONNX operator that we take, as our layers.

use std::f32::consts::FRAC_1_SQRT_2;
use std::sync::Arc;

use super::constants::{self, Constant};
use super::proto::Node;
use super::read::{Axes, Features, Reader, Result, Value};
use crate::network::{DraftNode, Init, Layer, NORM_EPSILON, Window};

const TAKEN: &str = "Add, AveragePool, BatchNormalization, Clip, Constant, Conv, Div, Dropout, Erf, Flatten, Gelu, Gemm, \
    GlobalAveragePool, GlobalMaxPool, GroupNormalization, HardSigmoid, HardSwish, Identity, InstanceNormalization, \
    LayerNormalization, LeakyRelu, MatMul, MaxPool, Mul, ReduceMean, Relu, Reshape, Shape, Sigmoid, Squeeze, Sub, Tanh, \
    Transpose, Unsqueeze, a final Softmax or LogSoftmax, and on shapes Cast, Concat, Gather and Slice";

fn require_axes(x: Features, allowed: &[Axes]) -> Result<()> {
    allowed
        .contains(&x.axes)
        .then_some(())
        .ok_or_else(|| format!("its input is laid out as {:?}, not as one of {allowed:?}", x.axes))
}

impl Reader<'_> {
    pub(super) fn operator(&mut self, node: &Node) -> Result<Value> {
        let unsupported = || format!("we do not take it. We take {TAKEN}");
        if !["", "ai.onnx"].contains(&&node.domain[..]) {
            return Err(unsupported());
        }
        if ["Add", "Sub", "Mul", "Div"].contains(&&node.op[..]) {
            return self.arithmetic(node);
        }
        let x = self.features(node.input(0)).map_err(|_| unsupported())?;
        let (shape, epsilon) = (self.draft.shape(x.id), node.number("epsilon", NORM_EPSILON));
        let is_pointwise = |op| ["Relu", "LeakyRelu", "Clip", "Gelu", "Sigmoid", "Tanh"].contains(&op);
        let layer = match &node.op[..] {
            "Identity" | "Dropout" => return Ok(Value::Features(x)),
            "Shape" => {
                let sizes: Vec<f32> = [f32::NAN]
                    .into_iter()
                    .chain(self.sizes(x)[1..].iter().map(|&size| size as f32))
                    .collect();
                let [start, end] = [("start", 0), ("end", i64::MAX)]
                    .map(|(name, default)| constants::position(node.int(name, default), sizes.len()));
                return Ok(Value::Constant(Constant::list(sizes[start..end.max(start)].iter().copied())));
            }
            "Erf" => return self.erf(x),
            "Relu" => Layer::Relu,
            "LeakyRelu" => Layer::LeakyRelu { slope: node.number("alpha", 0.01) },
            "Clip" => {
                let bound = |index, name, default: f32| {
                    Ok::<_, String>(
                        self.optional(node, index)?
                            .and_then(|bound| bound.scalar())
                            .unwrap_or(node.number(name, default))
                            .clamp(f32::MIN, f32::MAX),
                    )
                };
                Layer::Clip { low: bound(1, "min", f32::MIN)?, high: bound(2, "max", f32::MAX)? }
            }
            "Gelu" if node.text("approximate").is_some_and(|how| how != b"none") => {
                return Err("we take the exact GELU, not its tanh approximation".to_owned());
            }
            "Gelu" => Layer::Gelu,
            "Sigmoid" => Layer::Sigmoid,
            "Tanh" => Layer::Tanh,
            "MaxPool" => Layer::MaxPool {
                window: self.window(node, x, node.ints("kernel_shape").unwrap_or_default())?,
            },
            "GlobalMaxPool" => Layer::MaxPool { window: Window { kernel: shape.sides(), ..Window::same(1) } },
            "GlobalAveragePool" => Layer::Mean,
            "AveragePool" => self.average_pool(node, x)?,
            op => {
                let features = match op {
                    "Conv" => self.conv(node, x),
                    "Gemm" | "MatMul" => self.linear(node, x),
                    "BatchNormalization" => self.batch_norm(node, x, epsilon),
                    "GroupNormalization" | "InstanceNormalization" | "LayerNormalization" => {
                        self.norm(node, x, epsilon)
                    }
                    "HardSigmoid" => {
                        let line = self.add(
                            x,
                            Layer::rescale(node.number("alpha", 0.2), node.number("beta", 0.5)),
                            Vec::new(),
                        )?;
                        self.add(line, Layer::Clip { low: 0.0, high: 1.0 }, Vec::new())
                    }
                    "HardSwish" => self.draft.hard_swish(x.id).map(|id| Features { id, ..x }),
                    "ReduceMean" => self.mean(node, x),
                    "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze" => self.reshape(node, x),
                    "Transpose" => match (x.axes, node.ints("perm")) {
                        (Axes::ChannelsFirst, Some([0, 2, 3, 1])) => {
                            Ok(Features { axes: Axes::ChannelsLast, ..x })
                        }
                        (Axes::ChannelsLast, Some([0, 3, 1, 2])) => {
                            Ok(Features { axes: Axes::ChannelsFirst, ..x })
                        }
                        _ => Err("it may only move an image's channels to the end, or back".to_owned()),
                    },
                    _ => Err(unsupported()),
                };
                return features.map(Value::Features);
            }
        };
        if !is_pointwise(&node.op) {
            require_axes(x, &[Axes::ChannelsFirst])?;
        }
        self.add(x, layer, Vec::new()).map(Value::Features)
    }

    fn window(&self, node: &Node, x: Features, kernel: &[i64]) -> Result<Window> {
        let pair = |sizes: &[i64]| {
            <[i64; 2]>::try_from(sizes)
                .map(|pair| pair.map(|size| size as usize))
                .map_err(|_| "it must be two-dimensional".to_owned())
        };
        if node.ints("dilations").unwrap_or_default().iter().any(|&dilation| dilation != 1) {
            return Err("we take no dilation".to_owned());
        }
        let (pads, input) = (node.ints("pads").unwrap_or(&[0; 4]), self.draft.shape(x.id));
        let (before, after) = pads.split_at(pads.len() / 2);
        let mut window = Window {
            kernel: pair(kernel)?,
            stride: pair(node.ints("strides").unwrap_or(&[1, 1]))?,
            before: pair(before)?,
            after: pair(after)?,
        };
        window.check()?;
        if let Some(how @ (b"SAME_UPPER" | b"SAME_LOWER")) = node.text("auto_pad") {
            for (axis, side) in input.sides().into_iter().enumerate() {
                let total = ((side - 1) / window.stride[axis] * window.stride[axis] + window.kernel[axis])
                    .saturating_sub(side);
                window.before[axis] = if how == b"SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
                window.after[axis] = total - window.before[axis];
            }
        }
        if node.op == "MaxPool" && node.int("ceil_mode", 0) == 1 {
            window.rounded_up(input)
        } else {
            Ok(window)
        }
    }

    fn average_pool(&self, node: &Node, x: Features) -> Result<Layer> {
        let given = self.window(node, x, node.ints("kernel_shape").unwrap_or_default())?;
        let window =
            if node.int("ceil_mode", 0) == 1 { given.rounded_up(self.draft.shape(x.id))? } else { given };
        // What ceil mode adds is never counted.
        let count_padding =
            node.int("count_include_pad", 0) == 1 && [given.before, given.after] != [[0; 2]; 2];
        if count_padding && window != given {
            return Err("we take ceil_mode or counted padding, but not both".to_owned());
        }
        Ok(Layer::AvgPool { window, count_padding })
    }

    fn conv(&mut self, node: &Node, x: Features) -> Result<Features> {
        require_axes(x, &[Axes::ChannelsFirst])?;
        let (weight, bias) = (self.constant(node.input(1))?, self.optional(node, 2)?);
        let [channels, _, rows, columns] = weight.shape[..] else {
            return Err("it must be two-dimensional".to_owned());
        };
        let window = self.window(node, x, &[rows as i64, columns as i64])?;
        let layer =
            Layer::Conv { channels, window, groups: node.int("group", 1) as usize, bias: bias.is_some() };
        let starts =
            [weight].into_iter().chain(bias).map(|tensor| self.weight(tensor)).collect::<Result<_>>()?;
        self.add(x, layer, starts)
    }

    fn linear(&mut self, node: &Node, x: Features) -> Result<Features> {
        require_axes(x, &[Axes::Vector, Axes::ChannelsLast])?;
        if node.int("transA", 0) != 0 || [node.number("alpha", 1.0), node.number("beta", 1.0)] != [1.0; 2] {
            return Err("we take it with alpha and beta of 1, and without transA".to_owned());
        }
        let (turned, bias) = (self.constant(node.input(1))?.transposed()?, self.optional(node, 2)?);
        let weight = if node.int("transB", 0) == 1 { self.constant(node.input(1))? } else { turned };
        let layer = Layer::linear(weight.shape[0], bias.is_some());
        let starts =
            [weight].into_iter().chain(bias).map(|tensor| self.weight(tensor)).collect::<Result<_>>()?;
        self.add(x, layer, starts)
    }

    fn batch_norm(&mut self, node: &Node, x: Features, epsilon: f32) -> Result<Features> {
        require_axes(x, &[Axes::ChannelsFirst, Axes::Vector])?;
        let starts = [1, 2]
            .into_iter()
            .map(|index| self.weight(self.constant(node.input(index))?))
            .collect::<Result<_>>()?;
        let statistics = Some(
            [self.constant(node.input(3))?.values, self.constant(node.input(4))?.values].concat().into(),
        );
        let id = self.draft.add(DraftNode {
            starts,
            statistics,
            ..DraftNode::new("", Layer::BatchNorm { epsilon }, &[x.id])
        })?;
        Ok(Features { id, axes: x.axes, is_shared: false })
    }

    fn norm(&mut self, node: &Node, x: Features, epsilon: f32) -> Result<Features> {
        let (channels, rank) = (self.draft.shape(x.id).channels, self.sizes(x).len());
        let layer = match (&node.op[..], x.axes) {
            ("LayerNormalization", Axes::Vector | Axes::ChannelsLast)
                if constants::position(node.int("axis", -1), rank) == rank - 1 =>
            {
                Layer::LayerNorm { epsilon }
            }
            ("GroupNormalization", Axes::ChannelsFirst | Axes::Vector) => {
                Layer::GroupNorm { groups: node.int("num_groups", 1) as usize, epsilon }
            }
            ("InstanceNormalization", Axes::ChannelsFirst) => Layer::GroupNorm { groups: channels, epsilon },
            ("InstanceNormalization", Axes::Groups(groups)) => Layer::GroupNorm { groups, epsilon },
            _ => return Err("it must normalise each pixel's channels, or groups of an example's".to_owned()),
        };
        let mut starts = Vec::new();
        for mut tensor in [self.constant(node.input(1))?].into_iter().chain(self.optional(node, 2)?) {
            // A number for each group becomes one for each channel.
            let repeats = channels / tensor.values.len().max(1);
            tensor.values =
                tensor.values.iter().flat_map(|&value| std::iter::repeat_n(value, repeats)).collect();
            starts.push(self.weight(tensor)?);
        }
        self.add(x, layer, starts)
    }

    fn mean(&mut self, node: &Node, x: Features) -> Result<Features> {
        if !matches!(
            (x.axes, &self.reduced_axes(node, x)?[..]),
            (Axes::ChannelsFirst, [2, 3]) | (Axes::ChannelsLast, [1, 2])
        ) {
            return Err("it must be a mean over height and width".to_owned());
        }
        let axes = if node.int("keepdims", 1) == 1 { x.axes } else { Axes::Vector };
        self.add(Features { axes, ..x }, Layer::Mean, Vec::new())
    }

    fn reshape(&mut self, node: &Node, x: Features) -> Result<Features> {
        let mut second = self.optional(node, 1)?.map(|second| second.ints());
        // Whatever batch the model was exported with, ours keep their size.
        second.iter_mut().filter(|_| node.op == "Reshape").flatten().take(1).for_each(|batch| *batch = 1);
        let (sizes, shape) = (self.sizes(x), self.draft.shape(x.id));
        let wanted = constants::reshaped(node, &sizes, second)?;
        let (id, axes) = match wanted[..] {
            _ if wanted == sizes => return Ok(x),
            _ if x.axes == Axes::ChannelsLast && shape.pixels() > 1 => {
                return Err("it reshapes an image whose channels are last".to_owned());
            }
            [1, _] => (self.flattened(x.id)?, Axes::Vector),
            [1, _, 1, 1] => (self.flattened(x.id)?, Axes::ChannelsFirst),
            [1, channels, height, _] if (channels, height) == (shape.channels, shape.height) => {
                (x.id, Axes::ChannelsFirst)
            }
            [1, groups, _] if shape.channels.is_multiple_of(groups) => (x.id, Axes::Groups(groups)),
            _ => {
                return Err(format!(
                    "it turns {sizes:?} into {wanted:?}; we take flattening, and PyTorch's GroupNorm"
                ));
            }
        };
        Ok(Features { id, axes, ..x })
    }

    fn erf(&self, x: Features) -> Result<Value> {
        match self.draft.node(x.id) {
            Some(DraftNode { layer: Layer::Rescale { scale, offset }, inputs, .. })
                if *offset == [0.0] && (scale[0] - FRAC_1_SQRT_2).abs() < 1e-6 =>
            {
                Ok(Value::Erf { x: inputs[0], scale: 1.0, offset: 0.0 })
            }
            _ => Err("we take it only as a part of GELU".to_owned()),
        }
    }

    fn arithmetic(&mut self, node: &Node) -> Result<Value> {
        let (op, first, second) = (&node.op[..], self.value(node.input(0))?, self.value(node.input(1))?);
        let constant_is_first = matches!(first, Value::Constant(_));
        let line = |value: f32| match (op, constant_is_first) {
            ("Add", _) => Ok((1.0, value)),
            ("Mul", _) => Ok((value, 0.0)),
            ("Sub", true) => Ok((-1.0, value)),
            ("Sub", false) => Ok((1.0, -value)),
            (_, false) => Ok((value.recip(), 0.0)),
            (_, true) => Err("it may only divide by a constant".to_owned()),
        };
        let features = match (first, second) {
            (Value::Features(x), Value::Features(other)) => self.join(op, x, other)?,
            (Value::Features(x), Value::Constant(constant))
            | (Value::Constant(constant), Value::Features(x)) => {
                let channel_axis_from_end = if x.axes == Axes::ChannelsFirst { 2 } else { 0 };
                let is_by_channel = !matches!(x.axes, Axes::Groups(_))
                    && constant.shape.iter().rev().nth(channel_axis_from_end) == Some(&constant.values.len());
                if constant.scalar().is_none() && !is_by_channel {
                    return Err(format!(
                        "its constant has the shape {:?}; it must be one number, or one for each channel",
                        constant.shape
                    ));
                }
                let (scale, offset) =
                    constant.values.iter().map(|&value| line(value)).collect::<Result<_>>()?;
                self.rescale(x, scale, offset)?
            }
            (Value::Erf { x, scale, offset }, Value::Constant(constant))
            | (Value::Constant(constant), Value::Erf { x, scale, offset }) => {
                let (factor, shift) =
                    line(constant.scalar().ok_or("a GELU's constants are single numbers")?)?;
                return Ok(Value::Erf { x, scale: factor * scale, offset: factor * offset + shift });
            }
            (Value::Features(x), Value::Erf { x: inner, scale, offset })
            | (Value::Erf { x: inner, scale, offset }, Value::Features(x))
                if op == "Mul" && x.id == inner && scale == offset =>
            {
                let gelu = self.add(x, Layer::Gelu, Vec::new())?;
                self.rescale(gelu, vec![2.0 * scale], vec![0.0])?
            }
            _ => return Err("we take Erf only as a part of GELU".to_owned()),
        };
        Ok(Value::Features(features))
    }

    fn join(&mut self, op: &str, x: Features, other: Features) -> Result<Features> {
        require_axes(other, &[x.axes])?;
        let (first, layer, second) = match op {
            "Add" => (x, Layer::Add, other),
            "Sub" => (x, Layer::Sub, other),
            "Mul" if self.draft.shape(x.id).len() < self.draft.shape(other.id).len() => {
                (other, Layer::Mul, x)
            }
            "Mul" => (x, Layer::Mul, other),
            _ => return Err("it may only divide by a constant".to_owned()),
        };
        Ok(Features { id: self.draft.join(first.id, layer, second.id)?, axes: x.axes, is_shared: false })
    }

    /// `scale * x + offset`. After a norm that is its learned scale and shift, and after a convolution its
    /// bias. Anywhere else the numbers stay fixed.
    fn rescale(&mut self, x: Features, scale: Vec<f32>, offset: Vec<f32>) -> Result<Features> {
        let (only_shifts, only_scales) =
            (scale.iter().all(|&scale| scale == 1.0), offset.iter().all(|&offset| offset == 0.0));
        let is_own = !x.is_shared && scale.len() == self.draft.shape(x.id).channels;
        let Some(mut last) = self.draft.node(x.id).cloned() else {
            return if only_shifts && only_scales {
                Ok(x)
            } else {
                self.add(x, Layer::Rescale { scale, offset }, Vec::new())
            };
        };
        let moved = |start: Option<&Init>, default: f32, offset: &[f32]| {
            let value = |channel: usize| {
                if let Some(Init::Given(values)) = start { values[channel] } else { default }
            };
            Init::Given(
                (0..scale.len())
                    .map(|channel| value(channel) * scale[channel] + offset[channel])
                    .collect::<Arc<_>>(),
            )
        };
        match &mut last.layer {
            Layer::Conv { bias: bias @ false, .. } if is_own && only_shifts => {
                *bias = true;
                last.starts.push(moved(None, 0.0, &offset));
            }
            _ if only_shifts && only_scales => return Ok(x),
            Layer::GroupNorm { .. } | Layer::LayerNorm { .. } if is_own => {
                last.starts = vec![
                    moved(last.starts.first(), 1.0, &vec![0.0; scale.len()]),
                    moved(last.starts.get(1), 0.0, &offset),
                ];
            }
            // As when a GELU is doubled and then halved.
            Layer::Rescale { scale: earlier, offset: shift }
                if only_scales && *shift == [0.0] && scale == [earlier[0].recip()] =>
            {
                return Ok(Features { id: last.inputs[0], is_shared: true, ..x });
            }
            _ => return self.add(x, Layer::Rescale { scale, offset }, Vec::new()),
        }
        Ok(Features { id: self.draft.add(last)?, ..x })
    }
}
