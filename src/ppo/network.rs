//! A policy's layers, packed for play and for learning.
//!
//! ```text
//! observation > body > Linear > LayerNorm > ReLU > LSTM > LayerNorm > the body's heads, and the critic
//! ```

use super::body::Body;
use super::flat::Flat;
use super::layers::{Linear, Mlp, Norm};
use super::lstm::Lstm;
use super::per_slot::PerSlot;
use super::{BodySpec, Policy};

pub(super) struct PolicyNetwork {
    pub body: Box<dyn Body>,
    pub encoder: Linear,
    pub encoder_norm: Norm,
    pub lstm: Lstm,
    pub lstm_norm: Norm,
    /// Of a state and a one-hot op.
    pub critic: Mlp,
    pub width: usize,
    pub ops: usize,
}

impl PolicyNetwork {
    pub fn new(policy: &Policy) -> Self {
        let (Policy { spec, layout, .. }, packer) = (policy, policy.packer());
        let body = || -> Box<dyn Body> {
            match spec.body {
                BodySpec::Flat(sizes) => Box::new(Flat::new(policy, sizes)),
                BodySpec::PerSlot(sizes) => Box::new(PerSlot::new(policy, sizes)),
            }
        };
        let (of_input, (of_hidden, body)) = rayon::join(
            || packer.linear(layout.lstm, layout.lstm + 2),
            || rayon::join(|| packer.linear(layout.lstm + 1, layout.lstm + 3), body),
        );
        Self {
            body,
            encoder: packer.linear(layout.encoder, layout.encoder + 1),
            encoder_norm: packer.norm(layout.encoder_norm),
            lstm: Lstm { of_input, of_hidden, width: spec.width },
            lstm_norm: packer.norm(layout.lstm_norm),
            critic: packer.mlp(&layout.critic),
            width: spec.width,
            ops: spec.ops(),
        }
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
