//! The body of a `PerSlot` policy, which has no size that depends on the slots or on what can grow in them.
//!
//! An observation is a row for the host, one for each slot, and one for each candidate of each slot in turn.
//!
//! ```text
//! candidate, its slot, host       > MLP > c
//! slot, host, max of its c        > MLP > s
//! host, mean of s, max of s       > the encoder and the LSTM > state
//! ```
//!
//! `heads` has what follows from those.

mod heads;
mod pooling;

use super::spec::CANDIDATE;
use std::ops::Range;

use self::pooling::{maxima, share_maxima};
use super::body::{Acting, Body, Reading};
use super::layers::{Backward, Mlp, MlpTrace, add, relu, through_relu};
use super::normalizer::Normalizer;
use super::spec::{Openings, PerSlotSizes};
use super::{Observed, Policy, Spec};

/// A value that never varied in training may well do so on another host, and must not swamp the rest then.
pub(super) const VARIANCE_FLOOR: f64 = 0.04;
pub(super) struct PerSlot {
    sizes: PerSlotSizes,
    spec: Spec,
    normalizers: Vec<Normalizer>,
    of_candidates: Mlp,
    of_slots: Mlp,
    heads: Vec<Mlp>,
}

impl PerSlot {
    pub fn new(policy: &Policy, sizes: PerSlotSizes) -> Self {
        let (layout, packer) = (&policy.layout, policy.packer());
        Self {
            sizes,
            spec: policy.spec.clone(),
            normalizers: policy.normalizers.clone(),
            of_candidates: packer.mlp(&layout.readers[0]),
            of_slots: packer.mlp(&layout.readers[1]),
            heads: layout.heads.iter().map(|layers| packer.mlp(layers)).collect(),
        }
    }
}

/// One of the slots of all the rows.
struct Slot {
    row: usize,
    openings: Openings,
    /// Among the candidates of all the rows.
    candidates: Range<usize>,
}

/// Slots or candidates after their shared layers, and the loss's gradient in that.
struct Encoded {
    trace: MlpTrace,
    values: Vec<f32>,
    gradients: Vec<f32>,
}

impl Encoded {
    fn new(layers: &Mlp, inputs: Vec<f32>) -> Self {
        let mut trace = layers.apply(inputs);
        let values = relu(std::mem::take(&mut trace.output));
        Self { trace, gradients: vec![0.0; values.len()], values }
    }

    fn backward(&mut self, layers: &Mlp, pass: &mut Backward) -> Vec<f32> {
        layers.backward(&self.trace, through_relu(&self.values, std::mem::take(&mut self.gradients)), pass)
    }
}

/// By head: the logits of every row's ops, every slot's ops and every candidate, and the loss's gradient for each.
struct Scores {
    traces: [MlpTrace; 3],
    gradients: [Vec<f32>; 3],
}

struct PerSlotReading<'a> {
    body: &'a PerSlot,
    /// Each row's part of `slots`.
    rows: Vec<Range<usize>>,
    slots: Vec<Slot>,
    encoded_slots: Encoded,
    encoded_candidates: Encoded,
    inputs: Vec<f32>,
    /// Made when a head first needs them.
    scores: Option<Scores>,
    last_detail: MlpTrace,
}

/// The `index`th run of `length` values.
fn nth(length: usize, index: usize) -> Range<usize> {
    index * length..(index + 1) * length
}

/// The `indices`' runs of `length` values.
fn runs(length: usize, indices: &Range<usize>) -> Range<usize> {
    indices.start * length..indices.end * length
}

impl Body for PerSlot {
    fn read<'a>(&'a self, observed: &[Observed]) -> Box<dyn Reading + 'a> {
        let PerSlotSizes { features, embedding, .. } = self.sizes;
        let [of_hosts, of_slots, of_candidates] = [0, 1, 2].map(|part| {
            let rows: Vec<&[f32]> = observed.iter().flat_map(|&row| self.sizes.read(row, part)).collect();
            self.normalizers[part].apply(&rows.concat(), VARIANCE_FLOOR)
        });
        let (mut rows, mut slots) = (Vec::new(), Vec::<Slot>::new());
        for (row, (_, tokens)) in observed.iter().enumerate() {
            rows.push(slots.len()..slots.len() + tokens.len());
            for openings in tokens.iter().map(|&token| Openings::of_token(token)) {
                let first = slots.last().map_or(0, |slot| slot.candidates.end);
                slots.push(Slot { row, openings, candidates: first..first + openings.choices().count() });
            }
        }
        let host = |row: usize| &of_hosts[nth(features[0], row)];
        let in_context =
            |index: usize| of_slots[nth(features[1], index)].iter().chain(host(slots[index].row));

        let mut inputs = Vec::new();
        for (index, slot) in slots.iter().enumerate() {
            for candidate in slot.candidates.clone() {
                inputs.extend(of_candidates[nth(features[2], candidate)].iter().chain(in_context(index)));
            }
        }
        let encoded_candidates = Encoded::new(&self.of_candidates, inputs);

        let mut inputs = Vec::new();
        for (index, slot) in slots.iter().enumerate() {
            inputs.extend(in_context(index));
            inputs.extend(maxima(&encoded_candidates.values[runs(embedding, &slot.candidates)], embedding));
        }
        let encoded_slots = Encoded::new(&self.of_slots, inputs);

        let mut inputs = Vec::new();
        for (row, own) in rows.iter().enumerate() {
            let (encoded, mut sums) = (&encoded_slots.values[runs(embedding, own)], vec![0.0; embedding]);
            encoded.chunks_exact(embedding).for_each(|slot| add(&mut sums, slot));
            inputs.extend(host(row));
            inputs.extend(sums.iter().map(|sum| sum / own.len().max(1) as f32));
            inputs.extend(maxima(encoded, embedding));
        }
        let (scores, last_detail) = (None, MlpTrace::default());
        Box::new(PerSlotReading {
            body: self,
            rows,
            slots,
            encoded_slots,
            encoded_candidates,
            inputs,
            scores,
            last_detail,
        })
    }
}

impl Reading for PerSlotReading<'_> {
    fn inputs(&self) -> &[f32] {
        &self.inputs
    }

    fn logits(&mut self, head: usize, states: &[f32], rows: &[Acting]) -> Vec<f32> {
        if head > CANDIDATE {
            self.detail_logits(head, states, rows)
        } else {
            self.pointing_logits(head, states, rows)
        }
    }

    fn learn_logits(
        &mut self,
        head: usize,
        rows: &[Acting],
        gradients: Vec<f32>,
        of_states: &mut [f32],
        pass: &mut Backward,
    ) {
        if head > CANDIDATE {
            self.learn_details(head, rows, gradients, of_states, pass);
        } else {
            self.learn_pointing(head, rows, &gradients);
        }
    }

    fn finish_heads(&mut self, of_states: &mut [f32], pass: &mut Backward) {
        self.learn_scores(of_states, pass);
    }

    fn learn_inputs(&mut self, gradients: &[f32], pass: &mut Backward) {
        let PerSlotSizes { features: [host, slot, _], embedding, .. } = self.body.sizes;
        let Encoded { values, gradients: of_slots, .. } = &mut self.encoded_slots;
        for (own, gradients) in self.rows.iter().zip(gradients.chunks_exact(host + 2 * embedding)) {
            let ((of_means, of_maxima), place) =
                (gradients[host..].split_at(embedding), runs(embedding, own));
            for (sum, gradient) in of_slots[place.clone()].iter_mut().zip(of_means.iter().cycle()) {
                *sum += gradient / own.len() as f32;
            }
            share_maxima(&values[place.clone()], of_maxima, &mut of_slots[place]);
        }
        let sent = self.encoded_slots.backward(&self.body.of_slots, pass);
        let Encoded { values, gradients: of_candidates, .. } = &mut self.encoded_candidates;
        for (own, sent) in self.slots.iter().zip(sent.chunks_exact(slot + host + embedding)) {
            let place = runs(embedding, &own.candidates);
            share_maxima(&values[place.clone()], &sent[slot + host..], &mut of_candidates[place]);
        }
        self.encoded_candidates.backward(&self.body.of_candidates, pass);
    }
}
