//! Muon's step on one matrix, by the products that `esper_kernels::newton_schulz` takes.

use esper_base::Shape;
use esper_kernels::Window;
use esper_kernels::newton_schulz::{COEFFICIENTS, STEPS};
use esper_kernels::optimizer::Muon;

use crate::op::{Op, Place, WARP};
use crate::program::{Listing, Phase};

/// A matrix, with the steps between its rows and between its columns.
#[derive(Clone, Copy)]
struct Matrix {
    place: Place,
    shape: [usize; 2],
    steps: [usize; 2],
}

impl Matrix {
    fn new(place: Place, shape: [usize; 2]) -> Self {
        Self { place, shape, steps: [shape[1], 1] }
    }

    fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], steps: [self.steps[1], self.steps[0]], ..self }
    }

    /// The `numbers` and the other `places` are those of the kernel.
    fn times(self, other: Self, numbers: [f32; 4], places: &[Place]) -> Op {
        let ([height, count], width) = (self.shape, other.shape[1]);
        let window = Window { kernel: self.steps, stride: other.steps, ..Window::same(1) };
        let op = Op {
            warps: height * width.div_ceil(WARP),
            count,
            window,
            numbers,
            ..Op::over(1, Shape { height, width, channels: 1 })
        };
        op.call("matrix_product", &[&[self.place, other.place], places].concat())
    }
}

/// Moves `values` of this `shape` against their `nesterov` momentum made orthogonal, times any `mask`.
pub(super) fn step(listing: &mut Listing, [values, nesterov, mask]: [Place; 3], shape: [usize; 2], lr: f32) {
    let (x, side, [a, b, c]) = (Matrix::new(nesterov, shape), shape[0].min(shape[1]), COEFFICIENTS);
    let is_wide = side == shape[0];
    // A square in a new buffer. `raw` is the Gram matrix of the momentum as it came, which gives its norm.
    let mut product =
        |round: usize, [left, right]: [Matrix; 2], numbers: [f32; 4], [added, raw]: [Place; 2]| {
            let place = listing.buffer(side * side);
            listing.defer(Phase::NewtonSchulz(round), left.times(right, numbers, &[place, added, raw]));
            Matrix::new(place, [side; 2])
        };
    let (plain, none) = ([1.0, 0.0, 0.0, 0.0], Place::Absent);
    let raw = product(0, if is_wide { [x, x.transposed()] } else { [x.transposed(), x] }, plain, [none; 2]);
    let mut polynomial = product(1, [raw; 2], [c, b, a, 2.0], [raw.place; 2]);
    let (mut gram, mut all) = (raw, polynomial);
    for step in 1..STEPS {
        let norm = if step == 1 { raw.place } else { none };
        let half = product(3 * step - 1, [polynomial, gram], [1.0, 0.0, 0.0, 1.0], [none, norm]);
        gram = product(3 * step, [half, polynomial], plain, [none; 2]);
        polynomial = product(3 * step + 1, [gram; 2], [c, b, a, 0.0], [gram.place, none]);
        all = product(3 * step + 2, [polynomial, all], [1.0, 0.0, 0.0, 0.5], [none, norm]);
    }
    let [left, right] = if is_wide { [all, x] } else { [x, all] };
    let numbers = [-lr * Muon::gain(shape), 1.0, 0.0, 0.0];
    listing.defer(Phase::NewtonSchulz(3 * STEPS), left.times(right, numbers, &[values, values, none, mask]));
}
