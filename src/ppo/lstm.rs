//! The LSTM: one step of many episodes, or whole episodes forward and backward.

use std::ops::Range;

use esper_kernels::vector::{LANES, Lanes, sigmoid};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use fearless_simd_macros::simd;

use super::layers::{Backward, Linear, add};

/// Its gates are the input's, the forget gate, the candidate and the output's, each of `width`.
pub(super) struct Lstm {
    pub of_input: Linear,
    pub of_hidden: Linear,
    pub width: usize,
}

/// Whole episodes, with a row for each step.
pub(super) struct Unrolled {
    /// The rows of each episode.
    episodes: Vec<Range<usize>>,
    /// After their activations.
    gates: Vec<f32>,
    cells: Vec<f32>,
    pub hidden: Vec<f32>,
}

impl Unrolled {
    /// The row of each episode that lasts until `time`.
    fn rows_at(&self, time: usize) -> Vec<usize> {
        self.episodes.iter().filter_map(|rows| rows.clone().nth(time)).collect()
    }

    fn longest(&self) -> usize {
        self.episodes.iter().map(Range::len).max().unwrap_or(0)
    }
}

impl Lstm {
    /// Moves each row of `hidden` and `cells` on by a step.
    pub fn step(&self, x: &[f32], hidden: &mut [f32], cells: &mut [f32]) {
        let (mut gates, recurrent) = rayon::join(|| self.of_input.apply(x), || self.of_hidden.apply(hidden));
        add(&mut gates, &recurrent);
        let memories = hidden.chunks_exact_mut(self.width).zip(cells.chunks_exact_mut(self.width));
        for ((hidden, cell), gates) in memories.zip(gates.chunks_exact_mut(4 * self.width)) {
            advance(gates, cell, hidden);
        }
    }

    /// Runs each of the `episodes`, which are ranges of rows, from zeroed memory.
    pub fn unroll(&self, x: &[f32], episodes: Vec<Range<usize>>) -> Unrolled {
        let (width, zeros) = (self.width, vec![0.0; x.len()]);
        let mut all =
            Unrolled { episodes, gates: self.of_input.apply(x), cells: zeros.clone(), hidden: zeros };
        for time in 0..all.longest() {
            let rows = all.rows_at(time);
            let mut before = vec![0.0; rows.len() * width];
            for (before, &row) in before.chunks_exact_mut(width).zip(&rows).filter(|_| time > 0) {
                before.copy_from_slice(&all.hidden[span(row - 1, width)]);
                all.cells.copy_within(span(row - 1, width), row * width);
            }
            for (recurrent, &row) in self.of_hidden.apply(&before).chunks_exact(4 * width).zip(&rows) {
                let gates = &mut all.gates[span(row, 4 * width)];
                add(gates, recurrent);
                advance(gates, &mut all.cells[span(row, width)], &mut all.hidden[span(row, width)]);
            }
        }
        all
    }

    /// Takes the gradient of the hidden states to that of `x`.
    pub fn backward(
        &self,
        x: &[f32],
        mut all: Unrolled,
        mut of_hidden: Vec<f32>,
        pass: &mut Backward,
    ) -> Vec<f32> {
        let (width, zeros) = (self.width, vec![0.0; self.width]);
        let (mut of_cells, mut hidden_before) = (vec![0.0; x.len()], vec![0.0; x.len()]);
        for time in (0..all.longest()).rev() {
            let (rows, mut of_gates) = (all.rows_at(time), Vec::new());
            for &row in &rows {
                let before = if time > 0 { &all.cells[span(row - 1, width)] } else { &zeros };
                let (gates, own) = (&mut all.gates[span(row, 4 * width)], span(row, width));
                retreat(
                    gates,
                    [before, &all.cells[own.clone()]],
                    &of_hidden[own.clone()],
                    &mut of_cells[own],
                );
                of_gates.extend_from_slice(gates);
            }
            if time == 0 {
                break;
            }
            for (sent, &row) in self.of_hidden.input_gradient(&of_gates, pass).chunks_exact(width).zip(&rows)
            {
                add(&mut of_hidden[span(row - 1, width)], sent);
                of_cells.copy_within(span(row, width), (row - 1) * width);
                hidden_before[span(row, width)].copy_from_slice(&all.hidden[span(row - 1, width)]);
            }
        }
        self.of_hidden.parameter_gradient(&hidden_before, &all.gates, pass);
        self.of_input.backward(x, &all.gates, pass)
    }
}

fn span(row: usize, width: usize) -> Range<usize> {
    row * width..(row + 1) * width
}

/// Activates one row's `gates`, moves its `cell` on, and writes its `hidden` state.
fn advance(gates: &mut [f32], cell: &mut [f32], hidden: &mut [f32]) {
    let width = cell.len();
    let (first, last) = gates.split_at_mut(2 * width);
    let (candidate, output) = last.split_at_mut(width);
    squash(first, 1.0);
    squash(candidate, TANH);
    squash(output, 1.0);
    let (input, forget) = first.split_at(width);
    for ((cell, forget), (input, candidate)) in cell.iter_mut().zip(forget).zip(input.iter().zip(candidate)) {
        *cell = forget * *cell + input * *candidate;
    }
    hidden.copy_from_slice(cell);
    squash(hidden, TANH);
    hidden.iter_mut().zip(output).for_each(|(hidden, output)| *hidden *= *output);
}

/// Turns one row's activated `gates` into their gradient before activation, and the gradient of its cell into
/// that of the cell before.
fn retreat(gates: &mut [f32], [before, cell]: [&[f32]; 2], of_hidden: &[f32], of_cell: &mut [f32]) {
    let (width, mut squashed) = (cell.len(), cell.to_vec());
    squash(&mut squashed, TANH);
    for (unit, of_cell) in of_cell.iter_mut().enumerate() {
        let [input, forget, candidate, output] = [0, 1, 2, 3].map(|gate| gates[gate * width + unit]);
        let total = *of_cell + of_hidden[unit] * output * (1.0 - squashed[unit] * squashed[unit]);
        gates[unit] = total * candidate * input * (1.0 - input);
        gates[width + unit] = total * before[unit] * forget * (1.0 - forget);
        gates[2 * width + unit] = total * input * (1.0 - candidate * candidate);
        gates[3 * width + unit] = of_hidden[unit] * squashed[unit] * output * (1.0 - output);
        *of_cell = total * forget;
    }
}

/// The stretch that makes a sigmoid the hyperbolic tangent.
const TANH: f32 = 2.0;

/// Replaces each value by its sigmoid, stretched about the point (0, 1).
fn squash(values: &mut [f32], stretch: f32) {
    dispatch!(Level::new(), cpu => squash_on(cpu, values, stretch));
}

#[simd]
fn squash_on<S: Simd>(cpu: S, values: &mut [f32], stretch: f32) {
    let (whole, rest) = values.as_chunks_mut::<LANES>();
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    for values in whole.iter_mut().chain([&mut last]) {
        sigmoid(cpu, Lanes(*values).get(cpu) * stretch).mul_add(stretch, 1.0 - stretch).store_array(values);
    }
    rest.copy_from_slice(&last[..rest.len()]);
}
