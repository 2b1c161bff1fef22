//! A policy's layers, packed for play and for learning.
//!
//! ```text
//! observation + embedded tokens > Linear > LayerNorm > ReLU > LSTM > LayerNorm > heads, critic
//! ```

use std::ops::Range;

use super::Policy;
use super::layers::{Linear, Mlp, MlpTrace, Norm, add};
use super::lstm::Lstm;

/// What is added to each row's state to show `head` the choices of the leading heads before it.
///
/// Each choice is a fixed pattern of signs, orthogonal to that of every other choice. The head's first
/// layer learns what to make of it, with no new parameter.
pub(super) fn patterns<'a>(
    width: usize,
    leading_heads: usize,
    head: usize,
    choices: impl Iterator<Item = &'a [u8]>,
) -> Vec<f32> {
    let mut patterns = Vec::new();
    for (row, choices) in choices.enumerate() {
        patterns.resize((row + 1) * width, 0.0);
        for (leader, &choice) in choices[..head.min(leading_heads)].iter().enumerate() {
            let walsh_row = 1 + leader + leading_heads * usize::from(choice);
            for (unit, value) in patterns[row * width..].iter_mut().enumerate() {
                *value += if (walsh_row & unit).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
            }
        }
    }
    patterns
}

pub(super) struct PolicyNetwork {
    /// Each token's place among the parameters, and its values. The last is for no token.
    embedding: Vec<(Range<usize>, Vec<f32>)>,
    pub encoder: Linear,
    pub encoder_norm: Norm,
    pub lstm: Lstm,
    pub lstm_norm: Norm,
    pub heads: Vec<Mlp>,
    /// Of a state and a one-hot op.
    pub critic: Mlp,
    pub width: usize,
    pub ops: usize,
    leading_heads: usize,
}

impl PolicyNetwork {
    pub fn new(Policy { spec, layout, values, .. }: &Policy) -> Self {
        let places = layout.places();
        let linear =
            |weight: usize, bias: usize| Linear::new(values, places[weight].clone(), places[bias].clone());
        let mlp = |layers: &[usize]| Mlp(layers.iter().map(|&at| linear(at, at + 1)).collect());
        let norm = |at: usize| Norm::new(values, places[at].start..places[at + 1].end);
        let token =
            |start: usize| (start..start + spec.embedding, values[start..][..spec.embedding].to_vec());
        let (of_input, (of_hidden, heads)) = rayon::join(
            || linear(layout.lstm, layout.lstm + 2),
            || {
                rayon::join(
                    || linear(layout.lstm + 1, layout.lstm + 3),
                    || layout.heads.iter().map(|layers| mlp(layers)).collect(),
                )
            },
        );
        Self {
            embedding: places[layout.embedding].clone().step_by(spec.embedding).map(token).collect(),
            encoder: linear(layout.encoder, layout.encoder + 1),
            encoder_norm: norm(layout.encoder_norm),
            lstm: Lstm { of_input, of_hidden, width: spec.width },
            lstm_norm: norm(layout.lstm_norm),
            heads,
            critic: mlp(&[layout.critic, layout.critic + 2]),
            width: spec.width,
            ops: spec.ops(),
            leading_heads: spec.leading_heads,
        }
    }

    pub fn embedded(&self, token: i64) -> &(Range<usize>, Vec<f32>) {
        &self.embedding[token.rem_euclid(self.embedding.len() as i64) as usize]
    }

    /// The encoder's input, for each row's normalised observation and its tokens.
    pub fn inputs<'a>(&self, rows: impl Iterator<Item = (&'a [f32], &'a [i64])>) -> Vec<f32> {
        let mut inputs = Vec::new();
        for (observation, tokens) in rows {
            inputs.extend_from_slice(observation);
            inputs.extend(tokens.iter().flat_map(|&token| &self.embedded(token).1));
        }
        inputs
    }

    /// Gives [rows, choices], unmasked. Each row is an index into `states` and an action, of which only earlier
    /// heads count.
    pub fn logits<'a>(
        &self,
        head: usize,
        states: &[f32],
        rows: impl Iterator<Item = (usize, &'a [u8])> + Clone,
    ) -> MlpTrace {
        let mut inputs =
            patterns(self.width, self.leading_heads, head, rows.clone().map(|(_, choices)| choices));
        for (input, (row, _)) in inputs.chunks_exact_mut(self.width).zip(rows) {
            add(input, &states[row * self.width..]);
        }
        self.heads[head].apply(inputs)
    }

    /// The critic's input for each index into `states`, with an op or with none.
    pub fn critic_inputs(&self, states: &[f32], rows: impl Iterator<Item = (usize, Option<u8>)>) -> Vec<f32> {
        let mut inputs = Vec::new();
        for (row, shown) in rows {
            inputs.extend_from_slice(&states[row * self.width..][..self.width]);
            inputs.extend((0..self.ops).map(|op| f32::from(shown == Some(op as u8))));
        }
        inputs
    }
}
