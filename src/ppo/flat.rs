//! The body of a `Flat` policy: an observation of one size with embedded tokens, and a logit for each choice.

use std::ops::Range;

use super::body::{Acting, Body, Reading};
use super::layers::{Backward, Mlp, MlpTrace, add};
use super::normalizer::{Normalizer, VARIANCE_FLOOR};
use super::spec::FlatSizes;
use super::{Observed, Policy};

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

pub(super) struct Flat {
    sizes: FlatSizes,
    width: usize,
    normalizer: Normalizer,
    /// Each token's place among the parameters, and its values. The last is for no token.
    embedding: Vec<(Range<usize>, Vec<f32>)>,
    heads: Vec<Mlp>,
}

impl Flat {
    pub fn new(policy: &Policy, sizes: FlatSizes) -> Self {
        let (layout, length) = (&policy.layout, sizes.embedding);
        let token = |start: usize| (start..start + length, policy.values[start..][..length].to_vec());
        Self {
            sizes,
            width: policy.spec.width,
            normalizer: policy.normalizers[0].clone(),
            embedding: layout.entries.0[layout.readers[0][0]]
                .place
                .clone()
                .step_by(length)
                .map(token)
                .collect(),
            heads: layout.heads.iter().map(|layers| policy.packer().mlp(layers)).collect(),
        }
    }

    fn embedded(&self, token: i64) -> &(Range<usize>, Vec<f32>) {
        &self.embedding[token.rem_euclid(self.embedding.len() as i64) as usize]
    }
}

impl Body for Flat {
    fn read<'a>(&'a self, rows: &[Observed]) -> Box<dyn Reading + 'a> {
        let observations: Vec<f32> = rows.iter().flat_map(|row| row.0).copied().collect();
        let (observations, mut inputs) = (self.normalizer.apply(&observations, VARIANCE_FLOOR), Vec::new());
        for (observation, (_, tokens)) in observations.chunks_exact(self.sizes.observation).zip(rows) {
            inputs.extend_from_slice(observation);
            inputs.extend(tokens.iter().flat_map(|&token| &self.embedded(token).1));
        }
        let tokens = rows.iter().flat_map(|row| row.1).copied().collect();
        Box::new(FlatReading { body: self, inputs, tokens, last_head: MlpTrace::default() })
    }
}

struct FlatReading<'a> {
    body: &'a Flat,
    inputs: Vec<f32>,
    tokens: Vec<i64>,
    last_head: MlpTrace,
}

impl Reading for FlatReading<'_> {
    fn inputs(&self) -> &[f32] {
        &self.inputs
    }

    fn logits(&mut self, head: usize, states: &[f32], rows: &[Acting]) -> Vec<f32> {
        let Flat { sizes, width, ref heads, .. } = *self.body;
        let mut inputs = patterns(width, sizes.leading_heads, head, rows.iter().map(|&(_, choices)| choices));
        for (input, (row, _)) in inputs.chunks_exact_mut(width).zip(rows) {
            add(input, &states[row * width..]);
        }
        self.last_head = heads[head].apply(inputs);
        std::mem::take(&mut self.last_head.output)
    }

    fn learn_logits(
        &mut self,
        head: usize,
        rows: &[Acting],
        gradients: Vec<f32>,
        of_states: &mut [f32],
        pass: &mut Backward,
    ) {
        let (width, sent) =
            (self.body.width, self.body.heads[head].backward(&self.last_head, gradients, pass));
        for ((row, _), sent) in rows.iter().zip(sent.chunks_exact(width)) {
            add(&mut of_states[row * width..][..width], sent);
        }
    }

    fn learn_inputs(&mut self, gradients: &[f32], pass: &mut Backward) {
        let FlatSizes { observation, tokens, embedding, .. } = self.body.sizes;
        let rows = gradients.chunks_exact(observation + tokens * embedding);
        for (&token, sent) in
            self.tokens.iter().zip(rows.flat_map(|row| row[observation..].chunks_exact(embedding)))
        {
            add(&mut pass.gradient[self.body.embedded(token).0.clone()], sent);
        }
    }
}
