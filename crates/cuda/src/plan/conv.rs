//! The ops of a convolution.

use esper_kernels::Window;
use esper_network::Node;

use super::module::Module;
use super::tape::{Tape, Value};
use crate::op::{Op, Place, WARP};
use crate::program::Phase;

/// The channels that a warp computes together, unless a group has only one.
const TILE: usize = 8;
/// The matrix units multiply 8 channels by 8, and gain nothing on fewer than this.
const FEWEST_FOR_TF32: usize = 3;
/// A weight's gradient is summed in enough pieces to make this many warps, within the next two bounds.
const ENOUGH_WARPS: usize = 256;
const MOST_PIECES: usize = 128;
const FEWEST_PIXELS: usize = 32;

fn is_3x3(op: &Op) -> bool {
    (op.window.kernel, op.window.stride) == ([3, 3], [1, 1]) && op.output.pixels() > 1
}

impl Tape {
    pub(crate) fn convolution(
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
                tape.weight_gradient(&op, x.place, dy, gradient);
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

    /// A vector's layers stay in float32, as in PyTorch.
    fn uses_tf32(&self, op: &Op) -> bool {
        let channels = [op.input, op.output].map(|shape| shape.channels / op.groups);
        self.tf32 && op.output.pixels() > 1 && channels.iter().all(|&channels| channels >= FEWEST_FOR_TF32)
    }

    /// The op that convolves. The weights are arranged for it at the start of each batch.
    fn convolve(&mut self, op: &Op, [x, y, weights, bias, prior]: [Place; 5]) -> Op {
        let (output, [inputs, outputs]) =
            (op.output, [op.input, op.output].map(|shape| shape.channels / op.groups));
        let (squares, pixels) = (output.height.div_ceil(2) * output.width.div_ceil(4), output.pixels());
        let (kernel, tile, spots) = match (self.uses_tf32(op), is_3x3(op), outputs) {
            (true, true, ..64) => ("convolve_3x3_tf32", TILE, squares),
            (true, true, _) => ("convolve_3x3_tf32_wide", 2 * TILE, squares),
            (true, false, ..32) => ("convolve_tf32", 2 * TILE, pixels.div_ceil(2)),
            (true, false, _) => ("convolve_tf32_wide", 4 * TILE, pixels.div_ceil(2)),
            (false, true, 1) => ("convolve_3x3_thin", 1, squares),
            (false, true, _) => ("convolve_3x3", TILE, squares),
            (false, false, _) if pixels == 1 => ("convolve_pixel", TILE, 1),
            (false, false, 1) => ("convolve_thin", 1, pixels.div_ceil(4)),
            (false, false, _) => ("convolve", TILE, pixels.div_ceil(4)),
        };
        let (tiles, run) = (outputs.div_ceil(tile), if self.uses_tf32(op) { TILE } else { 1 });
        let words = op.groups * tiles * tile * inputs.next_multiple_of(run) * op.window.area();
        let arranged = self.listing.buffer(words);
        let arrange = Op {
            warps: words.div_ceil(WARP),
            count: tile,
            pieces: run,
            ..op.call("arrange", &[weights, arranged])
        };
        self.listing.first.push(arrange);
        Op { warps: op.blocks * op.groups * spots * tiles, ..op.call(kernel, &[x, y, arranged, bias, prior]) }
    }

    fn weight_gradient(&mut self, op: &Op, x: Place, dy: Place, gradient: Place) {
        let (output, taps) = (op.output, op.window.area());
        let [inputs, outputs] = [op.input, output].map(|shape| shape.channels / op.groups);
        let (kernel, tile) = match (self.uses_tf32(op), is_3x3(op), inputs, outputs) {
            (true, true, ..) => ("weight_gradient_3x3_tf32", [TILE, 2 * TILE]),
            (true, false, ..) => ("weight_gradient_tf32", [4 * TILE; 2]),
            (false, true, _, 1) => ("weight_gradient_3x3_thin", [1, 1]),
            (false, true, ..) => ("weight_gradient_3x3", [1, TILE]),
            (false, false, 1, 1) => ("weight_gradient_thin", [1, 1]),
            (false, false, ..) => ("weight_gradient", [TILE; 2]),
        };
        let (pixels_a_step, tap_warps) = if is_3x3(op) { (4, 1) } else { (1, taps) };
        let warps = op.groups * tap_warps * inputs.div_ceil(tile[0]) * outputs.div_ceil(tile[1]);
        let steps = op.blocks * output.height * output.width.div_ceil(pixels_a_step);
        let wanted = ENOUGH_WARPS.div_ceil(warps).min(MOST_PIECES);
        let count = steps.div_ceil(wanted).max(FEWEST_PIXELS / pixels_a_step);
        let pieces = steps.div_ceil(count);
        let partial = self.partial_sums(gradient, pieces, output.channels * inputs * taps);
        self.listing.defer(
            Phase::PartialGradients,
            Op { warps: pieces * warps, count, ..op.call(kernel, &[x, dy, partial]) },
        );
    }
}
