//! The policy in libtorch, which its own layers are held to.

use esper_torch::tch::Tensor;

use super::{BodySpec, Policy, Step};
use crate::ppo::flat::patterns;
use crate::ppo::layers::NORM_EPSILON;
use crate::ppo::normalizer::VARIANCE_FLOOR;
use crate::ppo::parameters::Entry;
use crate::ppo::policy::TensorLayout;

pub(super) struct Reference {
    /// In the order of the layout.
    pub tensors: Vec<Tensor>,
    layout: TensorLayout,
    ops: i64,
    leading_heads: usize,
}

impl Reference {
    pub fn new(policy: &Policy) -> Self {
        esper_torch::enter_cpu();
        let shaped = |(entry, values): (&Entry, &[f32])| {
            let shape: Vec<i64> = entry.shape.iter().map(|&size| size as i64).collect();
            Tensor::from_slice(values).view(&shape[..]).set_requires_grad(true)
        };
        Self {
            tensors: policy.split().map(shaped).collect(),
            layout: policy.layout.clone(),
            ops: policy.spec.ops() as i64,
            leading_heads: if let BodySpec::Flat(sizes) = policy.spec.body { sizes.leading_heads } else { 0 },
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

    /// On `parts` side by side.
    pub fn mlp(&self, layers: &[usize], parts: &[&Tensor]) -> Tensor {
        layers[1..]
            .iter()
            .fold(self.linear(layers[0], &Tensor::cat(parts, -1)), |x, &at| self.linear(at, &x.relu()))
    }

    /// An episode's states, and each head's logits.
    pub fn replay_flat(&self, policy: &Policy, steps: &[Step]) -> (Tensor, Vec<Tensor>) {
        let observations: Vec<f32> = steps.iter().flat_map(|step| step.observation.clone()).collect();
        let tokens: Vec<i64> = steps.iter().flat_map(|step| step.tokens.clone()).collect();
        let (observations, shape) =
            (policy.normalizers[0].apply(&observations, VARIANCE_FLOOR), [steps.len() as i64, 1, -1]);
        let states = self
            .unroll(&Tensor::from_slice(&observations).view(shape), &Tensor::from_slice(&tokens).view(shape));
        let logits = |head| self.logits(head, &states, steps.iter().map(|step| &step.choices[..]));
        (states.shallow_clone(), (0..policy.spec.heads.len()).map(logits).collect())
    }

    /// Of a flat policy. Token -1 takes the embedding's last row.
    pub fn unroll(&self, observations: &Tensor, tokens: &Tensor) -> Tensor {
        let table = &self.tensors[self.layout.readers[0][0]];
        let embedded =
            Tensor::embedding(table, &tokens.remainder(table.size()[0]), -1, false, false).flatten(-2, -1);
        self.unroll_inputs(&Tensor::cat(&[observations, &embedded], -1))
    }

    /// Whole episodes from zeroed memory: [steps, episodes, ..] to the states, [steps x episodes, width].
    pub fn unroll_inputs(&self, inputs: &Tensor) -> Tensor {
        let x = self.norm(self.layout.encoder_norm, &self.linear(self.layout.encoder, inputs)).relu();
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
        self.mlp(&self.layout.heads[head], &[&(states + Tensor::from_slice(&patterns).view_as(states))])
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
        let at = self.layout.critic[0];
        let parts = self.tensors[at].split_with_sizes([states.size()[1], self.ops], 1);
        let hidden = show_ops(states.linear(&parts[0], Some(&self.tensors[at + 1])), &parts[1]);
        self.linear(at + 2, &hidden.relu()).squeeze_dim(-1)
    }
}
