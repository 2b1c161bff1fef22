//! ONNX's convolutions, pools and padding, as our layers.

use esper_base::Shape;
use esper_kernels::Window;

use super::features::{Features, Order};
use super::proto::Node;
use super::read::Reader;
use super::{Result, sizes};
use crate::{Layer, ValueId};

/// The window that `node` gives for a `kernel`, before any `ceil_mode`. Its `input` has this many `sides`.
fn window(node: &Node, kernel: &[i64], input: Shape, sides: usize) -> Result<Window> {
    // A series is a single row, over which a window has what it has `by_default`.
    let pair = |name: &str, sizes: Option<&[i64]>, by_default: usize| match sizes.map(sizes::checked) {
        None => Ok([by_default; 2]),
        Some(Ok(sizes)) if sizes.len() == sides => {
            Ok([if sides == 2 { sizes[0] } else { by_default }, sizes[sides - 1]])
        }
        _ => Err(format!("its `{name}` must have a size for each side of its input, and none below 0")),
    };
    if node.ints("kernel_shape").is_some_and(|given| given != kernel) {
        return Err("its `kernel_shape` is not that of its weight".to_owned());
    }
    if pair("dilations", node.ints("dilations"), 1)? != [1; 2] {
        return Err("we take no dilations".to_owned());
    }
    let (before, after) = node.ints("pads").map(|pads| pads.split_at(pads.len() / 2)).unzip();
    let mut window = Window {
        kernel: pair("kernel_shape", Some(kernel), 1)?,
        stride: pair("strides", node.ints("strides"), 1)?,
        before: pair("pads", before, 0)?,
        after: pair("pads", after, 0)?,
    };
    window.unpadded().check()?;
    let how = node.text("auto_pad").unwrap_or(b"NOTSET");
    if how != b"NOTSET" && window != window.unpadded() {
        return Err("it has both `auto_pad` and `pads`".to_owned());
    }
    for (axis, side) in input.sides().into_iter().enumerate().filter(|_| how.starts_with(b"SAME")) {
        let covered = (side - 1) / window.stride[axis] * window.stride[axis] + window.kernel[axis];
        // One pixel too many is left out at the end. Runtimes differ on more.
        if covered + 1 < side {
            return Err("its `auto_pad` would be negative, as its strides exceed its kernel".to_owned());
        }
        let total = covered.saturating_sub(side);
        window.before[axis] = if how == b"SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
        window.after[axis] = total - window.before[axis];
    }
    Ok(window)
}

impl Reader<'_> {
    pub fn windowed(&mut self, node: &Node, x: &Features) -> Result<Features> {
        if !self.is_image(x, Order::ChannelsFirst) {
            return Err(format!(
                "its input is {:?}, which is not [batch, channels, height, width] or [batch, channels, time] of {}",
                x.sizes,
                self.shape(x)
            ));
        }
        let whole = Window { kernel: self.shape(x).sides(), ..Window::same(1) };
        let sides = x.sizes.len() - 2;
        let id = match &node.op[..] {
            "GlobalAveragePool" => self.draft.then(x.id, Layer::Mean),
            "GlobalMaxPool" => self.draft.then(x.id, Layer::MaxPool { window: whole }),
            "Conv" => self.conv(node, x.id, sides),
            _ => self.pool(node, x.id, sides),
        }?;
        Ok(self.laid_out(id, Order::ChannelsFirst, x.sizes.len()))
    }

    /// `x` with the padding of `window`, as a layer of its own.
    fn padded(&mut self, x: ValueId, Window { before, after, .. }: Window) -> Result<ValueId> {
        if [before, after] == [[0; 2]; 2] { Ok(x) } else { self.draft.then(x, Layer::Pad { before, after }) }
    }

    fn conv(&mut self, node: &Node, mut x: ValueId, sides: usize) -> Result<ValueId> {
        let (weight, bias) = (self.constant(node.input(1))?, self.optional(node, 2)?);
        let [channels, _, ref kernel @ ..] = weight.shape[..] else {
            return Err("its weight has too few axes".to_owned());
        };
        let kernel = Vec::from_iter(kernel.iter().map(|&side| side as i64));
        let mut window = window(node, &kernel, self.draft.shape(x), sides)?;
        if window.is_overpadded() {
            (x, window) = (self.padded(x, window)?, window.unpadded());
        }
        let layer =
            Layer::Conv { channels, window, groups: node.int("group", 1) as usize, bias: bias.is_some() };
        self.convolution(node, x, layer, [Some(weight), bias])
    }

    fn pool(&mut self, node: &Node, x: ValueId, sides: usize) -> Result<ValueId> {
        let input = self.draft.shape(x);
        let given = window(node, node.ints("kernel_shape").unwrap_or_default(), input, sides)?;
        let window = if node.flag("ceil_mode", false) { given.rounded_up(input)? } else { given };
        if window != given && node.text("auto_pad").is_some_and(|how| how != b"NOTSET") {
            return Err("it has both `auto_pad` and `ceil_mode`, on which runtimes differ".to_owned());
        }
        if node.op == "MaxPool" {
            return self.draft.then(x, Layer::MaxPool { window });
        }
        let count_padding = node.flag("count_include_pad", false) && given != given.unpadded();
        if !count_padding || window == given {
            return self.draft.then(x, Layer::AvgPool { window, count_padding });
        }
        // What ceil mode adds is never counted, so the rest is padded first.
        let after = [0, 1].map(|axis| window.after[axis] - given.after[axis]);
        let x = self.padded(x, given)?;
        self.draft
            .then(x, Layer::AvgPool { window: Window { after, ..given.unpadded() }, count_padding: false })
    }

    pub fn pad(&mut self, node: &Node, x: &Features) -> Result<Features> {
        if self.number(node, 2, "value", 0.0)? != 0.0 {
            return Err("its `value` must be 0".to_owned());
        }
        let pads = self.whole_numbers(node, 1, "pads")?.unwrap_or_default();
        let (order, before, after) = match sizes::checked(&pads).unwrap_or_default()[..] {
            [0, 0, top, left, 0, 0, bottom, right] if self.is_image(x, Order::ChannelsFirst) => {
                (Order::ChannelsFirst, [top, left], [bottom, right])
            }
            [0, top, left, 0, 0, bottom, right, 0] if self.is_image(x, Order::ChannelsLast) => {
                (Order::ChannelsLast, [top, left], [bottom, right])
            }
            [0, 0, left, 0, 0, right] if self.is_image(x, Order::ChannelsFirst) => {
                (Order::ChannelsFirst, [0, left], [0, right])
            }
            [0, left, 0, 0, right, 0] if self.is_image(x, Order::ChannelsLast) => {
                (Order::ChannelsLast, [0, left], [0, right])
            }
            _ => return Err("its `pads` may only add to an image's height and width, or to time".to_owned()),
        };
        if pads.len() != 2 * x.sizes.len() {
            return Err("its `pads` do not fit its input".to_owned());
        }
        let id = self.padded(x.id, Window { before, after, ..Window::same(1) })?;
        Ok(Features { is_shared: x.is_shared && id == x.id, ..self.laid_out(id, order, x.sizes.len()) })
    }
}
