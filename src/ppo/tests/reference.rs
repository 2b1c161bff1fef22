//! The policy in libtorch, which its own layers are held to.

use tch::Tensor;

use super::super::layers::NORM_EPSILON;
use super::super::network::patterns;
use super::super::policy::{Entry, Layout};
use super::Policy;

pub(super) struct Reference {
    /// In the order of the layout.
    pub tensors: Vec<Tensor>,
    layout: Layout,
    ops: i64,
    leading_heads: usize,
}

impl Reference {
    pub fn new(policy: &Policy) -> Self {
        let shaped = |(entry, values): (&Entry, &[f32])| {
            let shape: Vec<i64> = entry.shape.iter().map(|&size| size as i64).collect();
            Tensor::from_slice(values).view(&shape[..]).set_requires_grad(true)
        };
        Self {
            tensors: policy.split().map(shaped).collect(),
            layout: policy.layout.clone(),
            ops: policy.spec.ops() as i64,
            leading_heads: policy.spec.leading_heads,
        }
    }

    fn linear(&self, at: usize, x: &Tensor) -> Tensor {
        x.linear(&self.tensors[at], Some(&self.tensors[at + 1]))
    }

    fn norm(&self, at: usize, x: &Tensor) -> Tensor {
        x.layer_norm(
            self.tensors[at].size(),
            Some(&self.tensors[at]),
            Some(&self.tensors[at + 1]),
            f64::from(NORM_EPSILON),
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
