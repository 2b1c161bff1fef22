//! A matrix that is packed once, to multiply rows by.

use rayon::prelude::*;

use crate::Unit;
use crate::unit::on_best_unit;
use crate::vector::{LANES, Lanes};

/// Fewer rows than this are done before another thread would wake.
const ROWS_PER_JOB: usize = 64;

/// `y = W x + b`. A row's result does not depend on the rows beside it.
pub struct Dense {
    /// For each block of sixteen outputs, the biases and then each input's weights. Spare lanes are 0.
    packed: Vec<Lanes>,
    pub inputs: usize,
    pub outputs: usize,
}

impl Dense {
    /// `weight` is [outputs, inputs].
    pub fn new(weight: &[f32], bias: &[f32]) -> Self {
        let (inputs, outputs) = (weight.len() / bias.len(), bias.len());
        let mut packed = vec![Lanes::ZERO; outputs.div_ceil(LANES) * (inputs + 1)];
        for (output, (row, &bias)) in weight.chunks_exact(inputs).zip(bias).enumerate() {
            let (block, lane) = (&mut packed[output / LANES * (inputs + 1)..], output % LANES);
            block[0].0[lane] = bias;
            block[1..].iter_mut().zip(row).for_each(|(lanes, &weight)| lanes.0[lane] = weight);
        }
        Self { packed, inputs, outputs }
    }

    /// `weight` is [inputs, outputs], and there is no bias.
    pub fn transposed(weight: &[f32], outputs: usize) -> Self {
        let inputs = weight.len() / outputs;
        let mut packed = Vec::with_capacity(outputs.div_ceil(LANES) * (inputs + 1));
        for first in (0..outputs).step_by(LANES) {
            packed.push(Lanes::ZERO);
            packed.extend(weight.chunks_exact(outputs).map(|row| Lanes::padded(&row[first..])));
        }
        Self { packed, inputs, outputs }
    }

    /// [rows, inputs] to [rows, outputs].
    pub fn apply(&self, x: &[f32]) -> Vec<f32> {
        let mut y = vec![0.0; x.len() / self.inputs * self.outputs];
        self.apply_into(x, &mut y);
        y
    }

    pub fn apply_into(&self, x: &[f32], y: &mut [f32]) {
        let jobs =
            x.par_chunks(ROWS_PER_JOB * self.inputs).zip(y.par_chunks_mut(ROWS_PER_JOB * self.outputs));
        jobs.for_each(|(x, y)| on_best_unit!(|unit| self.multiply_rows(unit, x, y)));
    }

    fn multiply_rows<U: Unit>(&self, unit: U, x: &[f32], y: &mut [f32]) {
        if const { !U::IS_ROOMY } {
            self.multiply::<_, 4, 1>(unit, x, y);
        } else if x.len() <= 4 * self.inputs {
            self.multiply::<_, 4, 2>(unit, x, y);
        } else {
            self.multiply::<_, 8, 2>(unit, x, y);
        }
    }

    fn multiply<U: Unit, const ROWS: usize, const BLOCKS: usize>(&self, unit: U, x: &[f32], y: &mut [f32]) {
        unit.run(
            #[inline(always)]
            || {
                for block in (0..self.outputs.div_ceil(LANES)).step_by(BLOCKS) {
                    for top in (0..x.len() / self.inputs).step_by(ROWS) {
                        let (x, y) = (&x[top * self.inputs..], &mut y[top * self.outputs..]);
                        self.multiply_tile::<U, ROWS, BLOCKS>(unit, block, x, y);
                    }
                }
            },
        );
    }

    /// A full tile costs little more than a short one, so a short one repeats its last row or block.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    fn multiply_tile<U: Unit, const ROWS: usize, const BLOCKS: usize>(
        &self,
        unit: U,
        first_block: usize,
        x: &[f32],
        y: &mut [f32],
    ) {
        let Self { ref packed, inputs, outputs } = *self;
        let (mut rows, mut blocks, mut sums) =
            ([x; ROWS], [&packed[..]; BLOCKS], [[unit.zero(); ROWS]; BLOCKS]);
        for row in 0..ROWS {
            rows[row] = &x[(row * inputs).min(x.len() - inputs)..][..inputs];
        }
        for block in 0..BLOCKS {
            let start = ((first_block + block) * (inputs + 1)).min(packed.len() - inputs - 1);
            (sums[block], blocks[block]) =
                ([unit.load(&packed[start]); ROWS], &packed[start + 1..][..inputs]);
        }
        for input in 0..inputs {
            unit.accumulate(&mut sums, &blocks, input, |row| rows[row][input]);
        }
        for row in 0..ROWS {
            let Some(y) = y.get_mut(row * outputs..(row + 1) * outputs) else { break };
            for block in 0..BLOCKS {
                let (y, mut sum) = (&mut y[outputs.min((first_block + block) * LANES)..], Lanes::ZERO);
                unit.store(sums[block][row], &mut sum);
                sum.write(y);
            }
        }
    }
}
