//! The ops of sums, products and activations.

use esper_base::Shape;

use super::tape::{Tape, Value};
use crate::op::{Op, Place};
use crate::program::Phase;

/// The pixels that a warp takes of a channel.
pub(crate) const RUN: usize = 32;

/// What a line runs along. The numbers are modes in `kernels/lines.cu`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Axis {
    Pixels = 0,
    Channels = 2,
}

/// In the order of `kernels/pointwise.cu`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Activation {
    Relu,
    LeakyRelu,
    Clip,
    Gelu,
    Sigmoid,
    Tanh,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Factor {
    Fixed(f32),
    At(Place),
    /// The tanh of a parameter, and the place of that one's gradient.
    TanhOf(Place, Option<Place>),
}

impl Tape {
    /// An op with a warp for each line.
    pub(crate) fn along(&self, axis: Axis, shape: Shape) -> Op {
        let lines = match axis {
            Axis::Pixels => shape.channels,
            Axis::Channels => shape.pixels(),
        };
        Op { warps: self.blocks * lines, mode: axis as usize, ..self.op(shape) }
    }

    /// An op with a warp for each piece.
    pub(crate) fn in_pieces(&self, shape: Shape) -> Op {
        self.op(shape).by_pieces(shape, RUN)
    }

    /// `factor * x`, plus any `base`.
    pub(crate) fn scale(&mut self, x: Value, factor: Factor, base: Option<Value>) -> Value {
        let rows = self.op(x.shape).by_rows();
        let (op, stored, gradient) = match factor {
            Factor::Fixed(number) => (rows.with_number(number), Place::Absent, None),
            Factor::At(place) => (rows, place, None),
            Factor::TanhOf(place, gradient) => (Op { mode: 1, ..rows }, place, gradient),
        };
        let y = self.compute(x.shape, |y| {
            op.call("scale", &[x.place, y, base.map_or(Place::Absent, |base| base.place), stored])
        });
        self.record(
            y,
            x.learns() || base.is_some_and(Value::learns) || gradient.is_some(),
            move |tape, dy| {
                if let Some(base) = base {
                    tape.pass(base, dy);
                }
                if let Some(gradient) = gradient {
                    let as_one_channel = Shape { height: 1, width: x.shape.len(), channels: 1 };
                    tape.sum_channels(as_one_channel, [dy, x.place, stored], gradient);
                }
                if factor == Factor::Fixed(1.0) {
                    tape.pass(x, dy);
                } else {
                    tape.accumulate(x, |_, dx, prior| op.call("scale", &[dy, dx, prior, stored]));
                }
            },
        )
    }

    pub(crate) fn activate(&mut self, x: Value, activation: Activation, [first, second]: [f32; 2]) -> Value {
        let op = Op {
            mode: activation as usize,
            numbers: [first, second, 0.0, 0.0],
            ..self.op(x.shape).by_rows()
        };
        let y = self.compute(x.shape, |y| op.call("activate", &[x.place, y]));
        self.record(y, x.learns(), move |tape, dy| {
            tape.accumulate(x, |_, dx, prior| op.call("activate_backward", &[x.place, dx, prior, dy]));
        })
    }

    /// Scales and shifts each channel, by parameters or by `constants`.
    pub(crate) fn rescale(
        &mut self,
        x: Value,
        [scale, shift]: [Place; 2],
        constants: Vec<f32>,
        gradients: Option<(Place, Place)>,
    ) -> Value {
        let op = Op { constants, ..self.in_pieces(x.shape).with_number(1.0) };
        let y = self.compute(x.shape, |y| {
            op.call("multiply", &[x.place, y, Place::Absent, Place::Absent, scale, shift])
        });
        self.record(y, x.learns() || gradients.is_some(), move |tape, dy| {
            if let Some((of_scale, of_shift)) = gradients {
                tape.sum_channels(x.shape, [dy, x.place, Place::Absent], of_scale);
                tape.sum_channels(x.shape, [dy, Place::Absent, Place::Absent], of_shift);
            }
            tape.accumulate(x, |_, dx, prior| op.call("multiply", &[dy, dx, prior, Place::Absent, scale]));
        })
    }

    /// `factor` may have a single pixel or a single channel.
    pub(crate) fn multiply(&mut self, x: Value, factor: Value) -> Value {
        let op = Op { output: factor.shape, ..self.in_pieces(x.shape).with_number(1.0) };
        let y = self.compute(x.shape, |y| op.call("multiply", &[x.place, y, Place::Absent, factor.place]));
        self.record(y, x.learns() || factor.learns(), move |tape, dy| {
            tape.accumulate(x, |_, dx, prior| op.call("multiply", &[dy, dx, prior, factor.place]));
            tape.accumulate(factor, |tape, sum, prior| {
                let summed = |tape: &Tape, axis, shape, places: [Place; 4]| {
                    tape.along(axis, shape).with_number(1.0).call("line_sums", &places)
                };
                match (factor.shape.pixels() == x.shape.pixels(), factor.shape.channels == x.shape.channels) {
                    (true, true) => op.call("multiply", &[dy, sum, prior, x.place]),
                    (true, false) => summed(tape, Axis::Channels, x.shape, [dy, x.place, sum, prior]),
                    (false, true) => summed(tape, Axis::Pixels, x.shape, [dy, x.place, sum, prior]),
                    (false, false) => {
                        let (by_channel, vector) =
                            (tape.buffer(x.shape.channels), Shape::vector(x.shape.channels));
                        tape.run(summed(
                            tape,
                            Axis::Pixels,
                            x.shape,
                            [dy, x.place, by_channel, Place::Absent],
                        ));
                        summed(tape, Axis::Channels, vector, [by_channel, Place::Absent, sum, prior])
                    }
                }
            });
        })
    }

    pub(crate) fn mean(&mut self, x: Value) -> Value {
        let (output, share) = (Shape::vector(x.shape.channels), (x.shape.pixels() as f32).recip());
        let op = self.along(Axis::Pixels, x.shape).with_number(share);
        let y = self.compute(output, |y| op.call("line_sums", &[x.place, Place::Absent, y]));
        self.record(y, x.learns(), move |tape, dy| {
            let spread = Op { output, ..tape.in_pieces(x.shape).with_number(share) };
            tape.accumulate(x, |_, dx, prior| spread.call("multiply", &[Place::Absent, dx, prior, dy]));
        })
    }

    /// Makes `gradient` each channel's sum of `a * b`, times the derivative of tanh at `squashed`. Only `a` must be there.
    pub(crate) fn sum_channels(&mut self, shape: Shape, [a, b, squashed]: [Place; 3], gradient: Place) {
        let op = self.in_pieces(shape);
        let partial = self.partial_sums(gradient, op.pieces, shape.channels);
        self.listing.defer(Phase::PartialGradients, op.call("channel_sums", &[a, partial, b, squashed]));
    }
}
