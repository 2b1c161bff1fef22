//! Random orthogonal matrices, with the same bits on any CPU.

use esper_kernels::vector::{LANES, Lanes, splat};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

/// A matrix whose `rows` or `columns`, whichever are fewer, are orthogonal and of length `gain`. It is the Q
/// of `draws` as a tall matrix, and so uniform if those are normal.
pub(super) fn orthogonal(draws: &[f32], rows: usize, columns: usize, gain: f32) -> Vec<f32> {
    let (length, count) = (rows.max(columns), rows.min(columns));
    let stride = length.div_ceil(LANES);
    let mut vectors = vec![Lanes::ZERO; count * stride];
    for (index, &draw) in draws.iter().enumerate() {
        let (vector, at) = (index % count, index / count);
        vectors[vector * stride + at / LANES].0[at % LANES] = draw;
    }
    dispatch!(Level::new(), cpu => gram_schmidt(cpu, &mut vectors, stride));
    let value = |index: usize| {
        let (row, column) = (index / columns, index % columns);
        let (vector, at) = if rows < columns { (row, column) } else { (column, row) };
        gain * vectors[vector * stride + at / LANES].0[at % LANES]
    };
    (0..draws.len()).map(value).collect()
}

#[inline(always)]
fn gram_schmidt<S: Simd>(cpu: S, vectors: &mut [Lanes], stride: usize) {
    for start in (0..vectors.len()).step_by(stride) {
        let (done, rest) = vectors.split_at_mut(start);
        let vector = &mut rest[..stride];
        for earlier in done.chunks_exact(stride) {
            let overlap = dot(cpu, earlier, vector);
            for (own, other) in vector.iter_mut().zip(earlier) {
                own.add(cpu, other.get(cpu) * -overlap);
            }
        }
        let scale = dot(cpu, vector, vector).sqrt().recip();
        for own in vector {
            own.set(own.get(cpu) * scale);
        }
    }
}

#[inline(always)]
fn dot<S: Simd>(cpu: S, first: &[Lanes], second: &[Lanes]) -> f32 {
    let (mut sums, mut stored) = (splat(cpu, 0.0), Lanes::ZERO);
    for (first, second) in first.iter().zip(second) {
        sums += first.get(cpu) * second.get(cpu);
    }
    stored.set(sums);
    stored.0.iter().sum()
}

#[cfg(all(test, feature = "libtorch"))]
mod tests {
    use esper_torch::tch::Tensor;
    use rand::RngExt;

    use esper_base::random::Key;
    use esper_base::random::Purpose;
    use esper_torch::enter_cpu;
    use esper_torch::read_back;

    #[test]
    fn it_is_libtorchs_q_with_a_positive_diagonal_in_r() {
        enter_cpu();
        let mut stream = Key::of_run(1).stream(Purpose::PolicyWeights);
        for (rows, columns) in [(1, 128), (13, 1), (19, 35), (1024, 256), (256, 256)] {
            let draws: Vec<f32> =
                (0..rows * columns).map(|_| stream.sample(rand_distr::StandardNormal)).collect();
            let tall = Tensor::from_slice(&draws).view([rows.max(columns) as i64, -1]);
            let (q, r) = Tensor::linalg_qr(&tall, "reduced");
            let q = q * r.diagonal(0, 0, 1).sign() * 1.5;
            let expected = read_back(&if rows < columns { q.tr() } else { q }).unwrap();
            let ours = super::orthogonal(&draws, rows, columns, 1.5);
            esper_base::testing::assert_close(&ours, &expected, 1e-3, (rows, columns));
        }
    }
}
