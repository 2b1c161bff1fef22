//! Writing a forward pass, and from it the backward pass.

use esper_base::Shape;

use crate::op::{Op, Place, WARP};
use crate::program::{Listing, Phase};

/// A batch's features.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Value {
    pub place: Place,
    pub shape: Shape,
    /// Which gradient is its own, if it needs one.
    gradient: Option<usize>,
}

impl Value {
    pub fn constant(place: Place, shape: Shape) -> Self {
        Self { place, shape, gradient: None }
    }

    pub fn detached(self) -> Self {
        Self::constant(self.place, self.shape)
    }

    pub fn reshaped(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    pub fn learns(self) -> bool {
        self.gradient.is_some()
    }
}

/// Adds a layer's backward ops, given the gradient of its output.
type Backward = Box<dyn FnOnce(&mut Tape, Place)>;

/// No op changes a buffer that another has written, so values and gradients can share them.
pub(crate) struct Tape {
    pub listing: Listing,
    pub blocks: usize,
    /// Whether convolutions may use the matrix units.
    pub tf32: bool,
    /// That of the next op. The backward pass mirrors the forward one's.
    pub stage: usize,
    /// By gradient: at which stage and how to pass it on, and the sum of what it has been given.
    backward: Vec<(usize, Backward)>,
    gradients: Vec<Option<Place>>,
}

impl Tape {
    pub fn new(listing: Listing, blocks: usize, tf32: bool) -> Self {
        Self { listing, blocks, tf32, stage: 1, backward: Vec::new(), gradients: Vec::new() }
    }

    pub fn op(&self, shape: Shape) -> Op {
        Op::over(self.blocks, shape)
    }

    pub fn run(&mut self, op: Op) {
        self.listing.ops.push((self.stage, op));
    }

    /// A buffer for this many values of each example.
    pub fn buffer(&mut self, values: usize) -> Place {
        self.listing.buffer(self.blocks * values * WARP)
    }

    /// Runs the op that `fill` gives for a new tensor's place.
    pub fn compute(&mut self, shape: Shape, fill: impl FnOnce(Place) -> Op) -> Value {
        let place = self.buffer(shape.len());
        self.run(fill(place));
        Value::constant(place, shape)
    }

    /// `output`, with a gradient if anything before it `learns`.
    pub fn record(
        &mut self,
        output: Value,
        learns: bool,
        backward: impl FnOnce(&mut Tape, Place) + 'static,
    ) -> Value {
        if !learns {
            return output.detached();
        }
        self.backward.push((usize::MAX / 2 - self.stage, Box::new(backward)));
        self.gradients.push(None);
        Value { gradient: Some(self.backward.len() - 1), ..output }
    }

    /// Adds to the gradient of `value`. `add` gets the place for the new sum, and that of the prior one.
    pub fn accumulate(&mut self, value: Value, add: impl FnOnce(&mut Tape, Place, Place) -> Op) {
        if let Some(index) = value.gradient {
            let sum = self.buffer(value.shape.len());
            let op = add(self, sum, self.gradients[index].unwrap_or(Place::Absent));
            self.run(op);
            self.gradients[index] = Some(sum);
        }
    }

    /// Adds `given` to the gradient of `value`.
    pub fn pass(&mut self, value: Value, given: Place) {
        match value.gradient {
            Some(index) if self.gradients[index].is_none() => self.gradients[index] = Some(given),
            _ => self.accumulate(value, |tape, sum, prior| {
                tape.op(value.shape).by_rows().with_number(1.0).call("scale", &[given, sum, prior])
            }),
        }
    }

    /// A place for `pieces` partial sums of `count` numbers, which are added into `gradient` at the end.
    pub fn partial_sums(&mut self, gradient: Place, pieces: usize, count: usize) -> Place {
        if pieces == 1 {
            return gradient;
        }
        let partial = self.listing.buffer(pieces * count);
        let op = Op { warps: count.div_ceil(WARP), pieces, count, ..self.op(Shape::default()) };
        self.listing.defer(Phase::Gradients, op.call("total", &[partial, gradient]));
        partial
    }

    /// Adds the backward pass of all that was recorded.
    pub fn unwind(&mut self) {
        while let (Some((stage, backward)), Some(gradient)) = (self.backward.pop(), self.gradients.pop()) {
            if let Some(gradient) = gradient {
                self.stage = stage;
                backward(self, gradient);
            }
        }
    }
}
