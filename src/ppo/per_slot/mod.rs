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

use std::f64::consts::SQRT_2;
use std::ops::Range;

use self::heads::Scores;
use self::pooling::{maxima, share_maxima};
use super::layers::{Backward, Mlp, MlpTrace, add, relu, through_relu};
use super::network::{Acting, Body, Reading};
use super::normalizer::Normalizer;
use super::parameters::Entries;
use super::{Observed, Policy, Spec};

/// A value that never varied in training may well do so on another host, and must not swamp the rest then.
pub(super) const VARIANCE_FLOOR: f64 = 0.04;
/// The heads that choose the op, point at a slot, and pick one of its candidates. Any others give details.
const OP: usize = 0;
const SLOT: usize = 1;
const CANDIDATE: usize = 2;

/// What is open in a slot. A slot's token is this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Openings {
    /// A bit for each op.
    pub ops: u8,
    /// A bit for each choice of the candidates' head. Each has a row, in this order.
    pub candidates: u32,
}

impl Openings {
    pub fn token(self) -> i64 {
        i64::from(self.candidates) << u8::BITS | i64::from(self.ops)
    }

    pub fn of_token(token: i64) -> Self {
        Self { ops: token as u8, candidates: (token >> u8::BITS) as u32 }
    }

    fn choices(self) -> impl Iterator<Item = usize> {
        (0..u32::BITS as usize).filter(move |choice| self.candidates >> choice & 1 == 1)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PerSlotSizes {
    /// The lengths of the host's row, a slot's and a candidate's.
    pub features: [usize; 3],
    /// Of an encoded slot or candidate.
    pub embedding: usize,
    /// The op that takes a candidate.
    pub growing_op: usize,
}

impl PerSlotSizes {
    /// Returns the layers that read candidates and slots, and the size of the encoder's input.
    pub(super) fn lay_out(self, entries: &mut Entries, width: usize) -> (Vec<Vec<usize>>, usize) {
        let ([host, slot, candidate], embedding) = (self.features, self.embedding);
        let readers = vec![
            entries.mlp("candidates", &[candidate + slot + host, width, embedding], SQRT_2),
            entries.mlp("slots", &[slot + host + embedding, width, embedding], SQRT_2),
        ];
        (readers, host + 2 * embedding)
    }

    /// The inputs and the outputs of a head's layers.
    pub(super) fn of_head(self, spec: &Spec, head: usize) -> (usize, usize) {
        match head {
            OP => (spec.width, spec.ops()),
            SLOT => (spec.width + self.embedding, spec.ops()),
            CANDIDATE => (spec.width + self.embedding, 1),
            _ => (spec.width + 2 * self.embedding + spec.ops(), spec.heads[head].choices),
        }
    }

    /// The length of an observation with these tokens.
    pub fn observation(self, tokens: &[i64]) -> usize {
        let candidates = tokens.iter().map(|&token| Openings::of_token(token).choices().count());
        self.features[0] + self.features[1] * tokens.len() + self.features[2] * candidates.sum::<usize>()
    }

    /// The host's row, the slots' and the candidates'.
    pub(super) fn parts<'a>(self, (observation, tokens): Observed<'a>) -> [&'a [f32]; 3] {
        let (host, rest) = observation.split_at(self.features[0]);
        let (slots, candidates) = rest.split_at(self.features[1] * tokens.len());
        [host, slots, candidates]
    }
}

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

/// Slots or candidates after their shared layers, and the loss's slope in that.
struct Encoded {
    trace: MlpTrace,
    values: Vec<f32>,
    slopes: Vec<f32>,
}

impl Encoded {
    fn new(layers: &Mlp, inputs: Vec<f32>) -> Self {
        let mut trace = layers.apply(inputs);
        let values = relu(std::mem::take(&mut trace.output));
        Self { trace, slopes: vec![0.0; values.len()], values }
    }

    fn backward(&mut self, layers: &Mlp, pass: &mut Backward) -> Vec<f32> {
        layers.backward(&self.trace, through_relu(&self.values, std::mem::take(&mut self.slopes)), pass)
    }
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
            let rows: Vec<f32> =
                observed.iter().flat_map(|&row| self.sizes.parts(row)[part]).copied().collect();
            self.normalizers[part].apply(&rows, VARIANCE_FLOOR)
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
        slopes: Vec<f32>,
        of_states: &mut [f32],
        pass: &mut Backward,
    ) {
        if head > CANDIDATE {
            self.learn_details(head, rows, slopes, of_states, pass);
        } else {
            self.learn_pointing(head, rows, &slopes);
        }
    }

    fn finish_heads(&mut self, of_states: &mut [f32], pass: &mut Backward) {
        self.learn_scores(of_states, pass);
    }

    fn learn_inputs(&mut self, slopes: &[f32], pass: &mut Backward) {
        let PerSlotSizes { features: [host, slot, _], embedding, .. } = self.body.sizes;
        let Encoded { values, slopes: of_slots, .. } = &mut self.encoded_slots;
        for (own, slopes) in self.rows.iter().zip(slopes.chunks_exact(host + 2 * embedding)) {
            let ((of_means, of_maxima), place) = (slopes[host..].split_at(embedding), runs(embedding, own));
            for (sum, slope) in of_slots[place.clone()].iter_mut().zip(of_means.iter().cycle()) {
                *sum += slope / own.len() as f32;
            }
            share_maxima(&values[place.clone()], of_maxima, &mut of_slots[place]);
        }
        let sent = self.encoded_slots.backward(&self.body.of_slots, pass);
        let Encoded { values, slopes: of_candidates, .. } = &mut self.encoded_candidates;
        for (own, sent) in self.slots.iter().zip(sent.chunks_exact(slot + host + embedding)) {
            let place = runs(embedding, &own.candidates);
            share_maxima(&values[place.clone()], &sent[slot + host..], &mut of_candidates[place]);
        }
        self.encoded_candidates.backward(&self.body.of_candidates, pass);
    }
}
