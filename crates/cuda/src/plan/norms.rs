//! The ops of BatchNorm, GroupNorm and LayerNorm.

use esper_base::Shape;
use esper_kernels::faded_norm::Fade;
use esper_network::{Node, Step};

use super::module::Module;
use super::pointwise::{Axis, Factor};
use super::tape::{Tape, Value};
use crate::op::{Op, Place};

impl Tape {
    pub(crate) fn batch_norm(&mut self, module: &Module, step: &Step, x: Value, epsilon: f32) -> Value {
        let (node, output) = (&module.graph.nodes[step.node], module.graph.shape(step.output));
        let (values, gradient, channels) =
            (module.values(node, 0), module.gradient(node, 0), output.channels);
        let ([forward, gradients, backward], fewest) = match step.pool {
            true => (["batch_norm_pool", "batch_norm_pool_sums", "batch_norm_pool_backward"], 16),
            false => (["batch_norm", "batch_norm_sums", "batch_norm_backward"], 32),
        };
        let numbers = [epsilon, module.training.unwrap_or(0.0), 0.0, 0.0];
        let op = Op { output, mode: step.relu.into(), numbers, ..self.op(x.shape) }.by_pieces(output, fewest);
        let [mut sums, mut saved] = [Place::Absent; 2];
        if module.training.is_some() {
            [sums, saved] = [op.pieces, 1].map(|pairs| self.listing.buffer(2 * channels * pairs));
            self.run(op.call("batch_moments", &[x.place, values, sums]));
        }
        let y = self.compute(output, |y| {
            op.call(forward, &[x.place, values, sums, saved, y, module.statistics(node)])
        });
        self.record(y, x.learns() || gradient.is_some(), move |tape, dy| {
            let sums = tape.listing.buffer(2 * channels * op.pieces);
            let dx = if x.learns() { tape.buffer(x.shape.len()) } else { Place::Absent };
            let places = [x.place, values, sums, saved, dy, dx, gradient.unwrap_or(Place::Absent)];
            tape.run(op.call(gradients, &places[..5]));
            tape.run(op.call(backward, &places));
            tape.pass(x, dx);
        })
    }

    pub(crate) fn group_norm(
        &mut self,
        module: &Module,
        step: &Step,
        x: Value,
        groups: usize,
        epsilon: f32,
    ) -> Value {
        let (node, lines) = (&module.graph.nodes[step.node], self.along(Axis::Pixels, x.shape));
        let op = Op { groups, mode: lines.mode | usize::from(step.relu), ..lines.with_number(epsilon) };
        self.line_norm(op, x, module.values(node, 0), module.gradient(node, 0))
    }

    pub(crate) fn layer_norm(&mut self, module: &Module, node: &Node, x: Value, epsilon: f32) -> Value {
        let op = Op { groups: x.shape.pixels(), ..self.along(Axis::Channels, x.shape).with_number(epsilon) };
        let standardised = self.line_norm(op, x, Place::Absent, None);
        self.affine(module, node, standardised)
    }

    fn affine(&mut self, module: &Module, node: &Node, standardised: Value) -> Value {
        let gradients = module.gradient(node, 0).zip(module.gradient(node, 1));
        self.rescale(standardised, [0, 1].map(|tensor| module.values(node, tensor)), Vec::new(), gradients)
    }

    /// Once the weighted mean is taken off and each channel is scaled by its alpha, a plain norm finds the weighted variance.
    pub(crate) fn faded_norm(
        &mut self,
        module: &Module,
        node: &Node,
        x: Value,
        fade: Fade,
        epsilon: f32,
    ) -> Value {
        let (shape, shares) = (x.shape, fade.shares(x.shape.pixels()));
        let count = fade.groups.map_or(shape.channels, |groups| shape.len() / groups);
        let times = |tape: &mut Self, x: Value, factor: &dyn Fn([f32; 2]) -> f32| {
            let constants = shares.iter().map(|own| factor(own.map(|share| share * count as f32))).collect();
            tape.rescale(x, [Place::Constants(0), Place::Absent], constants, None)
        };
        let weighted = times(self, x, &|[share, _]| share);
        let sets = fade.groups.map_or(shape, |channels| Shape { height: 1, width: count, channels });
        let mean = if fade.groups.is_some() {
            self.mean(weighted.reshaped(sets))
        } else {
            self.mean_of_channels(weighted)
        };
        // An absent factor is 1.
        let spread = self.multiply(Value::constant(Place::Absent, sets), mean).reshaped(shape);
        let centred = self.scale(spread, Factor::Fixed(-1.0), Some(x));
        let faded = times(self, centred, &|[_, share]| share.sqrt());
        let (axis, groups) =
            fade.groups.map_or((Axis::Channels, shape.pixels()), |groups| (Axis::Pixels, groups));
        let op = Op { groups, ..self.along(axis, shape).with_number(epsilon) };
        let normalised = self.line_norm(op, faded, Place::Absent, None);
        let standardised = times(self, normalised, &|[_, share]| share.sqrt().recip());
        self.affine(module, node, standardised)
    }

    fn line_norm(&mut self, op: Op, x: Value, values: Place, gradient: Option<Place>) -> Value {
        let lines = op.warps / op.blocks;
        let [sums, saved] = [lines, op.groups].map(|pairs| self.buffer(2 * pairs));
        self.run(op.call("line_moments", &[x.place, values, sums, saved]));
        let y = self.compute(x.shape, |y| op.call("line_norm", &[x.place, values, sums, saved, y]));
        self.record(y, x.learns() || gradient.is_some(), move |tape, dy| {
            let sums = tape.buffer(2 * lines);
            let partial =
                gradient.map_or(Place::Absent, |gradient| tape.partial_sums(gradient, op.blocks, 2 * lines));
            tape.run(op.call("line_norm_sums", &[x.place, values, sums, saved, dy, partial]));
            tape.accumulate(x, |_, dx, prior| {
                op.call("line_norm_backward", &[x.place, values, sums, saved, dy, dx, prior])
            });
        })
    }
}
