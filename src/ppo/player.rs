//! [`PolicyNetwork`](super::network::PolicyNetwork)'s forward pass for one step, without libtorch.
//!
//! A step is some hundred operations on a few rows, and libtorch's cost per call would be most of it.

use super::Policy;
use super::dense::Dense;
use super::network::{NORM_EPSILON, patterns};
use crate::error::Result;
use crate::tensor::read_back;

/// A copy of a policy's parameters, and the memory of each episode. Matrices are rows end to end.
pub(super) struct Player {
    embedding: Vec<Vec<f32>>,
    encoder: Dense,
    encoder_norm: Norm,
    /// Of the input, and of the hidden state.
    lstm: [Dense; 2],
    lstm_norm: Norm,
    heads: Vec<Vec<Dense>>,
    /// The first layer is over the states alone, since a one-hot op only adds its row of `op_columns`.
    critic: [Dense; 2],
    op_columns: Vec<Vec<f32>>,
    /// The LSTM's states, each [episodes, width].
    hidden: Vec<f32>,
    cell: Vec<f32>,
    width: usize,
    leading_heads: usize,
}

impl Player {
    pub fn new(policy: &Policy, episodes: usize) -> Result<Self> {
        let (spec, values) = (&policy.spec, read_back(&policy.values())?);
        let (layout, tensors): (_, Vec<&[f32]>) =
            (&policy.layout, policy.split(&values).map(|(_, values)| values).collect());
        let dense = |at: usize| Dense::new(tensors[at], tensors[at + 1]);
        let norm = |at: usize| Norm([tensors[at].to_vec(), tensors[at + 1].to_vec()]);
        let (weight, bias) = (tensors[layout.critic], tensors[layout.critic + 1]);
        let rows = || weight.chunks_exact(spec.width + spec.ops());
        let of_states: Vec<f32> = rows().flat_map(|row| &row[..spec.width]).copied().collect();
        Ok(Self {
            embedding: tensors[layout.embedding].chunks(spec.embedding).map(<[f32]>::to_vec).collect(),
            encoder: dense(layout.encoder),
            encoder_norm: norm(layout.encoder_norm),
            lstm: [layout.lstm, layout.lstm + 1].map(|at| Dense::new(tensors[at], tensors[at + 2])),
            lstm_norm: norm(layout.lstm_norm),
            heads: layout.heads.iter().map(|layers| layers.iter().copied().map(dense).collect()).collect(),
            critic: [Dense::new(&of_states, bias), dense(layout.critic + 2)],
            op_columns: (0..spec.ops()).map(|op| rows().map(|row| row[spec.width + op]).collect()).collect(),
            hidden: vec![0.0; episodes * spec.width],
            cell: vec![0.0; episodes * spec.width],
            width: spec.width,
            leading_heads: spec.leading_heads,
        })
    }

    /// One step of every episode: the states, [episodes, width].
    pub fn step(&mut self, observations: &[f32], tokens: &[i64]) -> Vec<f32> {
        let (width, episodes) = (self.width, self.cell.len() / self.width);
        let (mut inputs, per_episode) = (Vec::new(), tokens.len() / episodes);
        for (episode, observation) in observations.chunks_exact(observations.len() / episodes).enumerate() {
            inputs.extend_from_slice(observation);
            for token in &tokens[episode * per_episode..][..per_episode] {
                inputs.extend(&self.embedding[token.rem_euclid(self.embedding.len() as i64) as usize]);
            }
        }
        let encoded = relu(self.encoder_norm.apply(self.encoder.apply(&inputs)));
        let (mut gates, recurrent) =
            rayon::join(|| self.lstm[0].apply(&encoded), || self.lstm[1].apply(&self.hidden));
        gates.iter_mut().zip(recurrent).for_each(|(new, old)| *new += old);
        let memories = self.hidden.chunks_exact_mut(width).zip(self.cell.chunks_exact_mut(width));
        for ((hidden, cell), gates) in memories.zip(gates.chunks_exact(4 * width)) {
            for (unit, (hidden, cell)) in hidden.iter_mut().zip(cell).enumerate() {
                let [input, forget, candidate, output] = [0, 1, 2, 3].map(|gate| gates[gate * width + unit]);
                *cell = sigmoid(forget) * *cell + sigmoid(input) * tanh(candidate);
                *hidden = sigmoid(output) * tanh(*cell);
            }
        }
        self.lstm_norm.apply(self.hidden.clone())
    }

    /// [rows, choices], unmasked. Each row is an episode and its action, of which only earlier heads count.
    pub fn logits<'a>(
        &self,
        head: usize,
        states: &[f32],
        rows: impl Iterator<Item = (usize, &'a [u8])> + Clone,
    ) -> Vec<f32> {
        let choices = rows.clone().map(|(_, choices)| choices);
        let mut inputs = patterns(self.width, self.leading_heads, head, choices);
        for (input, (episode, _)) in inputs.chunks_exact_mut(self.width).zip(rows) {
            input.iter_mut().zip(&states[episode * self.width..]).for_each(|(input, state)| *input += state);
        }
        let layers = &self.heads[head];
        layers[1..].iter().fold(layers[0].apply(&inputs), |x, layer| layer.apply(&relu(x)))
    }

    /// Q(s, op) of every op: [episodes, ops].
    pub fn values(&self, states: &[f32]) -> Vec<f32> {
        let mut hidden = Vec::new();
        for of_state in self.critic[0].apply(states).chunks_exact(self.op_columns[0].len()) {
            for column in &self.op_columns {
                hidden.extend(of_state.iter().zip(column).map(|(state, op)| state + op));
            }
        }
        self.critic[1].apply(&relu(hidden))
    }
}

/// LayerNorm's scale and shift.
struct Norm([Vec<f32>; 2]);

impl Norm {
    fn apply(&self, mut rows: Vec<f32>) -> Vec<f32> {
        let [scale, shift] = &self.0;
        for row in rows.chunks_exact_mut(scale.len()) {
            let mean = row.iter().sum::<f32>() / row.len() as f32;
            let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / row.len() as f32;
            let inverse = (variance + NORM_EPSILON as f32).sqrt().recip();
            for ((value, scale), shift) in row.iter_mut().zip(scale).zip(shift) {
                *value = (*value - mean) * inverse * scale + shift;
            }
        }
        rows
    }
}

/// Keeps a NaN, so that a broken policy is noticed.
fn relu(values: Vec<f32>) -> Vec<f32> {
    values.into_iter().map(|value| if value < 0.0 { 0.0 } else { value }).collect()
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// Several times as fast as the library's, and right to 1e-7.
fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}
