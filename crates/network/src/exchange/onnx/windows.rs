//! ONNX's convolutions, pools and padding, as our layers.

use esper_base::Shape;
use esper_kernels::Window;

use super::features::{Features, Order};
use super::proto::Node;
use super::read::Reader;
use super::{Result, sizes};
use crate::{Layer, ValueId};

/// The window that `node` gives for a `kernel`, before any `ceil_mode`.
fn window(node: &Node, kernel: &[i64], input: Shape) -> Result<Window> {
    let pair = |name: &str, sizes: &[i64]| {
        let pair = sizes::checked(sizes).ok().and_then(|sizes| <[usize; 2]>::try_from(sizes).ok());
        pair.ok_or_else(|| format!("its `{name}` must be two-dimensional, and not negative"))
    };
    if node.ints("kernel_shape").is_some_and(|given| given != kernel) {
        return Err("its `kernel_shape` is not that of its weight".to_owned());
    }
    if pair("dilations", node.ints("dilations").unwrap_or(&[1; 2]))? != [1; 2] {
        return Err("we take no dilations".to_owned());
    }
    let pads = node.ints("pads").unwrap_or(&[0; 4]);
    let (before, after) = pads.split_at(pads.len() / 2);
    let mut window = Window {
        kernel: pair("kernel_shape", kernel)?,
        stride: pair("strides", node.ints("strides").unwrap_or(&[1; 2]))?,
        before: pair("pads", before)?,
        after: pair("pads", after)?,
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
                "its input is {:?}, which is not [batch, channels, height, width] of {}",
                x.sizes,
                self.shape(x)
            ));
        }
        let whole = Window { kernel: self.shape(x).sides(), ..Window::same(1) };
        let id = match &node.op[..] {
            "GlobalAveragePool" => self.draft.then(x.id, Layer::Mean),
            "GlobalMaxPool" => self.draft.then(x.id, Layer::MaxPool { window: whole }),
            "Conv" => self.conv(node, x.id),
            _ => self.pool(node, x.id),
        }?;
        Ok(self.image(id, Order::ChannelsFirst))
    }

    /// `x` with the padding of `window`, as a layer of its own.
    fn padded(&mut self, x: ValueId, Window { before, after, .. }: Window) -> Result<ValueId> {
        if [before, after] == [[0; 2]; 2] { Ok(x) } else { self.draft.then(x, Layer::Pad { before, after }) }
    }

    fn conv(&mut self, node: &Node, mut x: ValueId) -> Result<ValueId> {
        let (weight, bias) = (self.constant(node.input(1))?, self.optional(node, 2)?);
        let [channels, _, rows, columns] = weight.shape[..] else {
            return Err("it must be two-dimensional".to_owned());
        };
        let mut window = window(node, &[rows as i64, columns as i64], self.draft.shape(x))?;
        if window.is_overpadded() {
            (x, window) = (self.padded(x, window)?, window.unpadded());
        }
        let layer =
            Layer::Conv { channels, window, groups: node.int("group", 1) as usize, bias: bias.is_some() };
        self.convolution(node, x, layer, [Some(weight), bias])
    }

    fn pool(&mut self, node: &Node, x: ValueId) -> Result<ValueId> {
        let input = self.draft.shape(x);
        let given = window(node, node.ints("kernel_shape").unwrap_or_default(), input)?;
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
            _ => return Err("its `pads` may only add to an image's height and width".to_owned()),
        };
        let id = self.padded(x.id, Window { before, after, ..Window::same(1) })?;
        Ok(Features { is_shared: x.is_shared && id == x.id, ..self.image(id, order) })
    }
}
