//! A policy's layers, packed for play and for learning.
//!
//! ```text
//! observation > body > Linear > LayerNorm > ReLU > LSTM > LayerNorm > the body's heads, and the critic
//! ```

use super::flat::Flat;
use super::layers::{Backward, Linear, Mlp, Norm};
use super::lstm::Lstm;
use super::per_slot::PerSlot;
use super::{BodySpec, Policy};

/// One step's observation, not normalised, and its tokens. Their meaning is the body's.
pub(crate) type Observed<'a> = (&'a [f32], &'a [i64]);

/// The index of a row, and its action, of which only the heads before the one in question count.
pub(super) type Acting<'a> = (usize, &'a [u8]);

/// What differs between architectures: the layers before the encoder, and the heads.
pub(super) trait Body: Send + Sync {
    fn read<'a>(&'a self, rows: &[Observed]) -> Box<dyn Reading + 'a>;
}

/// What a body has made of some rows. `states` has the LSTM's output for each.
pub(super) trait Reading {
    /// The encoder's input.
    fn inputs(&self) -> &[f32];

    /// [rows, the head's choices], unmasked.
    fn logits(&mut self, head: usize, states: &[f32], rows: &[Acting]) -> Vec<f32>;

    /// Takes the loss's slope in the logits that it gave last. It may do so once for each head.
    fn learn_logits(
        &mut self,
        head: usize,
        rows: &[Acting],
        slopes: Vec<f32>,
        of_states: &mut [f32],
        pass: &mut Backward,
    );

    /// Sends on whatever several heads had to add up first.
    fn finish_heads(&mut self, _of_states: &mut [f32], _pass: &mut Backward) {}

    /// Takes the loss's slope in the encoder's input, last of all.
    fn learn_inputs(&mut self, slopes: &[f32], pass: &mut Backward);
}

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
