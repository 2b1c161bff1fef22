//! The part of a policy that differs between its architectures.

use super::layers::Backward;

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

    /// Takes the loss's gradient for the logits that it gave last. It may do so once for each head.
    fn learn_logits(
        &mut self,
        head: usize,
        rows: &[Acting],
        gradients: Vec<f32>,
        of_states: &mut [f32],
        pass: &mut Backward,
    );

    /// Sends on whatever several heads had to add up first.
    fn finish_heads(&mut self, _of_states: &mut [f32], _pass: &mut Backward) {}

    /// Takes the loss's gradient for the encoder's input, last of all.
    fn learn_inputs(&mut self, gradients: &[f32], pass: &mut Backward);
}
