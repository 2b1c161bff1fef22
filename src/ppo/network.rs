//! The policy's forward pass in libtorch, for learning.
//!
//! ```text
//! observation + embedded tokens > Linear > LayerNorm > ReLU > LSTM > LayerNorm > heads, critic
//! ```

use tch::Tensor;

use super::Spec;
use super::policy::Layout;

pub(super) const NORM_EPSILON: f64 = 1e-5;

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
    /// In the order of the layout.
    pub tensors: Vec<Tensor>,
    layout: Layout,
    ops: i64,
    leading_heads: usize,
}

impl PolicyNetwork {
    pub fn new(spec: &Spec, layout: Layout, tensors: Vec<Tensor>) -> Self {
        Self { tensors, layout, ops: spec.ops() as i64, leading_heads: spec.leading_heads }
    }

    fn linear(&self, at: usize, x: &Tensor) -> Tensor {
        x.linear(&self.tensors[at], Some(&self.tensors[at + 1]))
    }

    fn norm(&self, at: usize, x: &Tensor) -> Tensor {
        x.layer_norm(
            self.tensors[at].size(),
            Some(&self.tensors[at]),
            Some(&self.tensors[at + 1]),
            NORM_EPSILON,
            false,
        )
    }

    /// [.., observation] and [.., tokens] to [.., width]. Token -1 takes the embedding's last row.
    fn encode(&self, observations: &Tensor, tokens: &Tensor) -> Tensor {
        let table = &self.tensors[self.layout.embedding];
        let embedded =
            Tensor::embedding(table, &tokens.remainder(table.size()[0]), -1, false, false).flatten(-2, -1);
        self.norm(
            self.layout.encoder_norm,
            &self.linear(self.layout.encoder, &Tensor::cat(&[observations, &embedded], -1)),
        )
        .relu()
    }

    /// Whole episodes from zeroed memory: [steps, episodes, ..] to the states, [steps x episodes, width].
    pub fn unroll(&self, observations: &Tensor, tokens: &Tensor) -> Tensor {
        let x = self.encode(observations, tokens);
        let start = x.narrow(0, 0, 1).zeros_like();
        let weights: Vec<&Tensor> = self.tensors[self.layout.lstm..][..4].iter().collect();
        let (hidden, _, _) = x.lstm(&[&start, &start], &weights, true, 1, 0.0, true, false, false);
        self.norm(self.layout.lstm_norm, &hidden.flatten(0, 1))
    }

    /// [rows, choices], unmasked. `choices` has each row's action, of which only earlier heads count.
    pub fn logits<'a>(
        &self,
        head: usize,
        states: &Tensor,
        choices: impl Iterator<Item = &'a [u8]>,
    ) -> Tensor {
        let patterns = patterns(states.size()[1] as usize, self.leading_heads, head, choices);
        let inputs = states + Tensor::from_slice(&patterns).view_as(states);
        let layers = &self.layout.heads[head];
        layers[1..].iter().fold(self.linear(layers[0], &inputs), |x, &at| self.linear(at, &x.relu()))
    }

    /// Q(s, op) of every op: [rows, ops]. A one-hot op only adds a column of the first layer, so
    /// the states' part is computed once.
    pub fn values(&self, states: &Tensor) -> Tensor {
        self.critic(states, |hidden, columns| hidden.unsqueeze(1) + columns.tr())
    }

    /// V(s), which is the critic shown no op: [rows]. Only learning from recordings trains it.
    pub fn state_values(&self, states: &Tensor) -> Tensor {
        self.critic(states, |hidden, _| hidden)
    }

    fn critic(&self, states: &Tensor, show_ops: impl Fn(Tensor, &Tensor) -> Tensor) -> Tensor {
        let at = self.layout.critic;
        let parts = self.tensors[at].split_with_sizes([states.size()[1], self.ops], 1);
        let hidden = show_ops(states.linear(&parts[0], Some(&self.tensors[at + 1])), &parts[1]);
        self.linear(at + 2, &hidden.relu()).squeeze_dim(-1)
    }
}
