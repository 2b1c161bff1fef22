//! Operands for a unit that multiplies bfloat16 numbers two at a time.
//!
//! A pair takes the room of one float32, and lies along the axis that a product sums over. So the same kernels run on
//! pairs, with that axis half as long.

use super::runs::Runs;
use crate::vector::{LANES, Lanes};
use crate::{Activations, Unit, parallel};

/// Each vector with the next, lane by lane. An odd one out gets zeros, as do any pairs that are left.
#[inline(always)]
fn neighbours<U: Unit>(unit: U, values: &[Lanes], pairs: &mut [Lanes]) {
    let (twos, rest) = values.as_chunks();
    for (pair, [first, second]) in pairs.iter_mut().zip(twos) {
        unit.store(unit.pair(unit.load(first), unit.load(second)), pair);
    }
    if let [last] = rest {
        unit.store(unit.pair(unit.load(last), unit.zero()), &mut pairs[twos.len()]);
    }
    for pair in &mut pairs[values.len().div_ceil(2)..] {
        unit.store(unit.zero(), pair);
    }
}

/// Pairs within each of `count` runs of this `length`. The pairs' runs start a `step` apart.
pub(super) fn within<U: Unit>(unit: U, runs: Runs, count: usize, length: usize, step: usize) -> Activations {
    const AT_ONCE: usize = 64;
    let mut pairs = Activations::buffer(count * step);
    parallel::each(pairs.chunks_mut(AT_ONCE * step).enumerate(), 4 * count * length, |(piece, pairs)| {
        unit.run(
            #[inline(always)]
            || {
                for (run, pairs) in (piece * AT_ONCE..).zip(pairs.chunks_exact_mut(step)) {
                    neighbours(unit, runs.part(run, 0, length), pairs);
                }
            },
        );
    });
    pairs
}

/// Pairs each of `count` runs of this `length` with the next.
pub(super) fn across<U: Unit>(unit: U, runs: Runs, count: usize, length: usize) -> Activations {
    by_twos(unit, runs, count, length, U::pair)
}

/// Takes weights in runs of this `length`, one for each sixteen inputs, and pairs each input with the next.
pub(super) fn of_inputs<U: Unit>(unit: U, weights: &[Lanes], length: usize) -> Activations {
    by_twos(unit, Runs { values: weights, step: length }, weights.len() / length, length, U::pair_lanes)
}

#[inline(always)]
fn by_twos<U: Unit>(
    unit: U,
    runs: Runs,
    count: usize,
    length: usize,
    join: impl Fn(U, U::Vector, U::Vector) -> U::Vector + Sync,
) -> Activations {
    let mut pairs = Activations::buffer(count.div_ceil(2) * length);
    parallel::each(pairs.chunks_mut(length).enumerate(), 4 * count * length, |(two, pairs)| {
        unit.run(
            #[inline(always)]
            || {
                let firsts = runs.part(2 * two, 0, length);
                let seconds = if 2 * two + 1 < count { runs.part(2 * two + 1, 0, length) } else { &[] };
                for at in 0..length {
                    let second = unit.load(seconds.get(at).unwrap_or(&Lanes::ZERO));
                    unit.store(join(unit, unit.load(&firsts[at]), second), &mut pairs[at]);
                }
            },
        );
    });
    pairs
}

/// Pairs each of some scalar weights with the next. They are an even number.
pub(super) fn of_scalars<U: Unit>(unit: U, weights: &[f32]) -> Vec<f32> {
    let mut vectors = Activations::buffer(weights.len().div_ceil(LANES));
    for (vector, weights) in vectors.iter_mut().zip(weights.chunks(LANES)) {
        vector.0[..weights.len()].copy_from_slice(weights);
    }
    of_inputs(unit, &vectors, 1).iter().flat_map(|pairs| pairs.0).take(weights.len() / 2).collect()
}
