//! The ops of a convolution.

use super::module::Module;
use super::op::{Op, Place, WARP};
use super::tape::{Tape, Value};
use crate::network::{Node, Window};

/// The channels that a warp computes together, unless a group has only one.
const TILE: usize = 8;
/// A weight's gradient is summed in at most this many pieces, each of at least this many pixels.
const MOST_PIECES: usize = 64;
const FEWEST_PIXELS: usize = 64;

fn has_squares(op: &Op) -> bool {
    (op.window.kernel, op.window.stride) == ([3, 3], [1, 1]) && op.output.pixels() > 1
}

impl Tape {
    pub(super) fn convolution(
        &mut self,
        module: &Module,
        node: &Node,
        x: Value,
        (window, groups, has_bias): (Window, usize, bool),
    ) -> Value {
        let op = Op { output: node.shape, window, groups, ..self.op(x.shape) };
        let (weights, of_weights) = (module.values(node, 0), module.gradient(node, 0));
        let bias = if has_bias { module.values(node, 1) } else { Place::Absent };
        let of_bias = has_bias.then(|| module.gradient(node, 1)).flatten();
        let y = self.buffer(node.shape.len());
        let forward = self.convolve(&op, [x.place, y, weights, bias, Place::Absent]);
        self.run(forward);
        self.record(Value::constant(y, node.shape), x.learns() || of_weights.is_some(), move |tape, dy| {
            if let Some(gradient) = of_weights {
                tape.correlate(&op, x.place, dy, gradient);
            }
            if let Some(gradient) = of_bias {
                tape.sum_channels(op.output, [dy, Place::Absent, Place::Absent], gradient);
            }
            let before = [0, 1].map(|axis| window.kernel[axis] - 1 - window.before[axis]);
            let turned =
                Op { input: op.output, output: op.input, window: Window { before, ..window }, mode: 1, ..op };
            tape.accumulate(x, |tape, dx, prior| {
                tape.convolve(&turned, [dy, dx, weights, Place::Absent, prior])
            });
        })
    }

    /// The op that convolves. The weights are arranged for it at the start of each batch.
    fn convolve(&mut self, op: &Op, [x, y, weights, bias, prior]: [Place; 5]) -> Op {
        let (output, outputs) = (op.output, op.output.channels / op.groups);
        let squares = output.height.div_ceil(2) * output.width.div_ceil(4);
        let (kernel, tile, spots) = match (has_squares(op), outputs) {
            (true, 1) => ("convolve_3x3_thin", 1, squares),
            (true, _) => ("convolve_3x3", TILE, squares),
            (false, _) if output.pixels() == 1 => ("convolve_pixel", TILE, 1),
            (false, 1) => ("convolve_thin", 1, output.pixels().div_ceil(4)),
            (false, _) => ("convolve", TILE, output.pixels().div_ceil(4)),
        };
        let tiles = outputs.div_ceil(tile);
        let words = tiles * tile * op.input.channels * op.window.area();
        let arranged = self.listing.buffer(words);
        let arrange =
            Op { warps: words.div_ceil(WARP), count: tile, ..op.call("arrange", &[weights, arranged]) };
        self.listing.first.push(arrange);
        Op { warps: op.blocks * op.groups * spots * tiles, ..op.call(kernel, &[x, y, arranged, bias, prior]) }
    }

    fn correlate(&mut self, op: &Op, x: Place, dy: Place, gradient: Place) {
        let (output, taps) = (op.output, op.window.area());
        let [inputs, outputs] = [op.input, output].map(|shape| shape.channels / op.groups);
        let (kernel, warps) = match (has_squares(op), inputs, outputs) {
            (true, _, 1) => ("correlate_3x3_thin", inputs),
            (true, ..) => ("correlate_3x3", inputs * outputs.div_ceil(TILE)),
            (false, 1, 1) => ("correlate_thin", taps),
            (false, ..) => ("correlate", taps * inputs.div_ceil(TILE) * outputs.div_ceil(TILE)),
        };
        let pixels_a_step = if has_squares(op) { 4 } else { 1 };
        let steps = op.blocks * output.height * output.width.div_ceil(pixels_a_step);
        let count = steps.div_ceil(MOST_PIECES).max(FEWEST_PIXELS / pixels_a_step);
        let pieces = steps.div_ceil(count);
        let partial = self.partial_sums(gradient, pieces, output.channels * inputs * taps);
        self.run(Op { warps: pieces * op.groups * warps, count, ..op.call(kernel, &[x, dy, partial]) });
    }
}
