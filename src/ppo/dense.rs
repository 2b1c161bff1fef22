//! A linear layer for a few rows at a time, whose weights are packed once.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use fearless_simd_macros::simd;
use rayon::prelude::*;

/// Outputs that are computed together.
const BLOCK: usize = 16;
/// Fewer rows than this are done before another thread would wake.
const ROWS_PER_JOB: usize = 64;

/// `y = W x + b`. A row's result does not depend on the rows beside it.
pub(super) struct Dense {
    /// For each block of outputs, the biases and then each input's weights. Spare lanes are 0.
    packed: Vec<[f32; BLOCK]>,
    inputs: usize,
    outputs: usize,
}

impl Dense {
    /// `weight` is [outputs, inputs].
    pub fn new(weight: &[f32], bias: &[f32]) -> Self {
        let (inputs, outputs) = (weight.len() / bias.len(), bias.len());
        let mut packed = vec![[0.0; BLOCK]; outputs.div_ceil(BLOCK) * (inputs + 1)];
        for (output, (row, &bias)) in weight.chunks_exact(inputs).zip(bias).enumerate() {
            let (block, lane) = (&mut packed[output / BLOCK * (inputs + 1)..], output % BLOCK);
            block[0][lane] = bias;
            block[1..].iter_mut().zip(row).for_each(|(lanes, &weight)| lanes[lane] = weight);
        }
        Self { packed, inputs, outputs }
    }

    /// [rows, inputs] to [rows, outputs].
    pub fn apply(&self, x: &[f32]) -> Vec<f32> {
        let mut y = vec![0.0; x.len() / self.inputs * self.outputs];
        x.par_chunks(ROWS_PER_JOB * self.inputs)
            .zip(y.par_chunks_mut(ROWS_PER_JOB * self.outputs))
            .for_each(|(x, y)| dispatch!(Level::new(), cpu => multiply(cpu, self, x, y)));
        y
    }
}

#[simd]
fn multiply<S: Simd>(cpu: S, layer: &Dense, x: &[f32], y: &mut [f32]) {
    let (rows, inputs, outputs) = (x.len() / layer.inputs, layer.inputs, layer.outputs);
    for (first, block) in (0..outputs).step_by(BLOCK).zip(layer.packed.chunks_exact(inputs + 1)) {
        let (weights, width) = (&block[1..][..inputs], BLOCK.min(outputs - first));
        for top in (0..rows).step_by(4) {
            // Four sums in flight cost no more than one, so a short tile repeats its last row.
            let tile = [0, 1, 2, 3].map(|row| &x[(top + row).min(rows - 1) * inputs..][..inputs]);
            let mut sums = [f32x16::load_array_ref(cpu, &block[0]); 4];
            for (input, weights) in weights.iter().enumerate() {
                let weights = f32x16::load_array_ref(cpu, weights);
                for (sum, row) in sums.iter_mut().zip(tile) {
                    *sum = weights.mul_add(row[input], *sum);
                }
            }
            for (row, sum) in (top..rows).zip(sums) {
                y[row * outputs + first..][..width].copy_from_slice(&sum.to_array()[..width]);
            }
        }
    }
}
