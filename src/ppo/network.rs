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
        Self { tensors, starts, ops: spec.ops() as i64 }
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
        let [input, recurrent, input_bias, recurrent_bias] =
            [0, 1, 2, 3].map(|offset| &self.tensors[LSTM + offset]);
        let x = self.encode(observations, tokens);
        let (hidden, cell) =
            x.lstm_cell(&[&memory.0, &memory.1], input, recurrent, Some(input_bias), Some(recurrent_bias));
        *memory = Memory(hidden, cell);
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

    /// [rows, choices], unmasked.
    pub fn logits(&self, head: usize, states: &Tensor) -> Tensor {
        let (first, last) = (self.starts[head], self.starts[head + 1] - 2);
        let hidden =
            (first..last).step_by(2).fold(states.shallow_clone(), |x, at| self.linear(at, &x).relu());
        self.linear(last, &hidden)
    }

    /// Q(s, op) of every op: [rows, ops]. A one-hot op only adds a column of the first layer, so
    /// the states' part is computed once.
    pub fn values(&self, states: &Tensor) -> Tensor {
        let at = self.starts[self.starts.len() - 1];
        let parts = self.tensors[at].split_with_sizes([states.size()[1], self.ops], 1);
        let hidden = states.linear(&parts[0], Some(&self.tensors[at + 1])).unsqueeze(1) + parts[1].tr();
        self.linear(at + 2, &hidden.relu()).squeeze_dim(-1)
    }
}
