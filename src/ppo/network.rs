//! The policy's forward pass.
//!
//! ```text
//! observation + embedded tokens > Linear > LayerNorm > ReLU > LSTM > LayerNorm > heads, critic
//! ```

use tch::{Device, Kind, Tensor};

use super::Spec;

/// The LSTM's hidden and cell state, each [episodes, width].
#[derive(Debug)]
pub(super) struct Memory(Tensor, Tensor);

impl Memory {
    pub fn zeroed(episodes: usize, width: usize) -> Self {
        let zeros = || Tensor::zeros([episodes as i64, width as i64], (Kind::Float, Device::Cpu));
        Self(zeros(), zeros())
    }
}

pub(super) struct Network {
    /// In the order of [`Spec::layout`].
    pub tensors: Vec<Tensor>,
    /// Where each head's tensors start, then the critic's.
    starts: Vec<usize>,
    ops: i64,
    leading_heads: usize,
}

const EMBEDDING: usize = 0;
const ENCODER: usize = 1;
const ENCODER_NORM: usize = 3;
const LSTM: usize = 5;
const LSTM_NORM: usize = 9;
const FIRST_HEAD: usize = 11;

impl Network {
    pub fn new(spec: &Spec, tensors: Vec<Tensor>) -> Self {
        let mut starts = vec![FIRST_HEAD];
        for head in &spec.heads {
            starts.push(starts[starts.len() - 1] + 2 * (head.hidden.len() + 1));
        }
        Self { tensors, starts, ops: spec.ops() as i64, leading_heads: spec.leading_heads }
    }

    /// Makes each tensor a leaf of its own, so that threads can differentiate side by side.
    pub fn differentiable(self) -> Self {
        Self {
            tensors: self.tensors.iter().map(|tensor| tensor.detach().set_requires_grad(true)).collect(),
            ..self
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
            1e-5,
            false,
        )
    }

    /// [.., observation] and [.., tokens] to [.., width]. Token -1 takes the embedding's last row.
    fn encode(&self, observations: &Tensor, tokens: &Tensor) -> Tensor {
        let table = &self.tensors[EMBEDDING];
        let embedded =
            Tensor::embedding(table, &tokens.remainder(table.size()[0]), -1, false, false).flatten(-2, -1);
        self.norm(ENCODER_NORM, &self.linear(ENCODER, &Tensor::cat(&[observations, &embedded], -1))).relu()
    }

    /// One step of every episode: the state, [episodes, width].
    pub fn step(&self, observations: &Tensor, tokens: &Tensor, memory: &mut Memory) -> Tensor {
        // The two products are most of a step, so each goes to a worker.
        let product = |x: Tensor, at: usize| {
            let (weight, bias) = (self.tensors[at].shallow_clone(), self.tensors[at + 2].shallow_clone());
            move || {
                crate::tensor::enter_cpu();
                x.linear(&weight, Some(&bias))
            }
        };
        let (new, old) = rayon::join(
            product(self.encode(observations, tokens), LSTM),
            product(memory.0.shallow_clone(), LSTM + 1),
        );
        // Input, forget, cell and output, as PyTorch orders them.
        let gates = (new + old).chunk(4, 1);
        let cell = gates[1].sigmoid() * &memory.1 + gates[0].sigmoid() * gates[2].tanh();
        *memory = Memory(gates[3].sigmoid() * cell.tanh(), cell);
        self.norm(LSTM_NORM, &memory.0)
    }

    /// Whole episodes from zeroed memory: [steps, episodes, ..] to the states, [steps x episodes, width].
    pub fn unroll(&self, observations: &Tensor, tokens: &Tensor) -> Tensor {
        let x = self.encode(observations, tokens);
        let start = x.narrow(0, 0, 1).zeros_like();
        let weights: Vec<&Tensor> = self.tensors[LSTM..LSTM_NORM].iter().collect();
        let (hidden, _, _) = x.lstm(&[&start, &start], &weights, true, 1, 0.0, true, false, false);
        self.norm(LSTM_NORM, &hidden.flatten(0, 1))
    }

    /// [rows, choices], unmasked. `choices` has each row's action, of which only earlier heads count.
    ///
    /// A leading head's choice is added to the state as a fixed pattern of signs, orthogonal to that
    /// of every other choice. The head's first layer learns what to make of it, with no new parameter.
    pub fn logits<'a>(
        &self,
        head: usize,
        states: &Tensor,
        choices: impl Iterator<Item = &'a [u8]>,
    ) -> Tensor {
        let (width, shown) = (states.size()[1] as usize, head.min(self.leading_heads));
        let mut patterns = vec![0.0_f32; states.numel()];
        for (row, choices) in patterns.chunks_exact_mut(width).zip(choices) {
            for (leader, &choice) in choices[..shown].iter().enumerate() {
                let walsh_row = 1 + leader + self.leading_heads * usize::from(choice);
                for (unit, value) in row.iter_mut().enumerate() {
                    *value += if (walsh_row & unit).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
                }
            }
        }
        let inputs = states + Tensor::from_slice(&patterns).view_as(states);
        let (first, last) = (self.starts[head], self.starts[head + 1] - 2);
        self.linear(last, &(first..last).step_by(2).fold(inputs, |x, at| self.linear(at, &x).relu()))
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
        let at = self.starts[self.starts.len() - 1];
        let parts = self.tensors[at].split_with_sizes([states.size()[1], self.ops], 1);
        let hidden = show_ops(states.linear(&parts[0], Some(&self.tensors[at + 1])), &parts[1]);
        self.linear(at + 2, &hidden.relu()).squeeze_dim(-1)
    }
}
