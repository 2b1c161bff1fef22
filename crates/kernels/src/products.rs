//! How many products the kernels really take, and how many the cores could.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::unit::on_best_unit;
use crate::vector::{LANES, Lanes};
use crate::{Unit, conv::Geometry};

/// A layer's multiply-adds on one example: forward, to its input's gradient, and to its weights'. They count the
/// padding that fills a tile, and not the transforms of Winograd's method.
pub type Products = [usize; 3];

impl Geometry {
    /// Along `axis`, the pairs of an output and a tap that meet a pixel.
    pub(crate) fn taps_inside(self, axis: usize) -> usize {
        (0..self.output.sides()[axis])
            .map(|at| self.window.taps(axis, at, self.input.sides()[axis]).0.len())
            .sum()
    }
}

/// The most multiply-adds that this thread does in a second, in a loop that does nothing else.
pub fn peak_rate() -> f64 {
    const ROUNDS: usize = 1 << 20;
    fn rate<U: Unit, const SUMS: usize>(unit: U) -> f64 {
        let (began, mut results) = (Instant::now(), [Lanes::ZERO; SUMS]);
        unit.run(
            #[inline(always)]
            || {
                let (value, factor) = (unit.load(black_box(&Lanes::ZERO)), black_box(1.0));
                let mut sums = [value; SUMS];
                for (sum, start) in sums.iter_mut().zip(black_box(&results)) {
                    *sum = unit.load(start);
                }
                for _ in 0..ROUNDS {
                    for sum in &mut sums {
                        *sum = unit.mul_add(value, factor, *sum);
                    }
                }
                for (sum, result) in sums.into_iter().zip(&mut results) {
                    unit.store(sum, result);
                }
            },
        );
        black_box(results);
        (ROUNDS * SUMS * LANES) as f64 / began.elapsed().as_secs_f64()
    }
    // Enough sums to hide the latency, on registers of either width.
    let best = || on_best_unit!(|unit| rate::<_, 16>(unit).max(rate::<_, 6>(unit)));
    let end = Instant::now() + Duration::from_secs(2);
    std::iter::from_fn(|| (Instant::now() < end).then(best)).fold(0.0, f64::max)
}
