//! A policy's sizes, and the layout of its observations.

use std::f64::consts::SQRT_2;
use std::slice::ChunksExact;

use super::body::Observed;
use super::parameters::Entries;

#[derive(Debug, Clone, Copy)]
pub(crate) struct FlatSizes {
    pub observation: usize,
    /// Indices that come with each observation and are embedded; -1 is none.
    pub tokens: usize,
    pub vocabulary: usize,
    pub embedding: usize,
    /// How many of the first heads have their choices shown to the heads after them.
    pub leading_heads: usize,
}

impl FlatSizes {
    /// Returns the embedding, and the size of the encoder's input.
    pub(super) fn lay_out(self, entries: &mut Entries) -> (Vec<Vec<usize>>, usize) {
        let table = entries.embedding(self.vocabulary + 1, self.embedding);
        (vec![vec![table]], self.observation + self.tokens * self.embedding)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct HeadSpec {
    pub name: String,
    /// At most 64.
    pub choices: usize,
    pub hidden: Vec<usize>,
    pub entropy_weight: f64,
    /// Each choice's logit before any learning, for each unit of `ppo.prior`. Empty if they are equal.
    pub prior: Vec<f32>,
}

/// How a policy reads its observations, and what its heads are shown.
#[derive(Debug, Clone, Copy)]
pub(crate) enum BodySpec {
    Flat(FlatSizes),
    PerSlot(PerSlotSizes),
}

/// The sizes of a policy.
#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub body: BodySpec,
    /// Of the encoder and the LSTM.
    pub width: usize,
    pub critic_hidden: usize,
    /// The op's first.
    pub heads: Vec<HeadSpec>,
}

/// The heads that choose the op, point at a slot, and pick one of its candidates. Any others give details.
pub(super) const OP: usize = 0;
pub(super) const SLOT: usize = 1;
pub(super) const CANDIDATE: usize = 2;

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

    pub(super) fn choices(self) -> impl Iterator<Item = usize> {
        (0..u32::BITS as usize).filter(move |choice| self.candidates >> choice & 1 == 1)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PerSlotSizes {
    /// The lengths of the host's row, a slot's and a candidate's.
    pub rows: [usize; 3],
    /// How many of the first values of each it reads. Rows only ever grow at their ends.
    pub features: [usize; 3],
    /// Whether it is asked only once in an epoch, and not until it waits.
    pub acts_once: bool,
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

    /// The stored `lengths` of the start of each row, if its rows are that long.
    pub fn checked(self, lengths: [usize; 3]) -> Result<[usize; 3], String> {
        let fits = lengths.iter().zip(self.rows).all(|(length, most)| (1..=most).contains(length));
        fits.then_some(lengths)
            .ok_or(format!("its rows have {lengths:?} values, where this release has {:?}", self.rows))
    }

    /// The length of an observation with these tokens.
    pub fn observation(self, tokens: &[i64]) -> usize {
        let candidates = tokens.iter().map(|&token| Openings::of_token(token).choices().count());
        self.rows[0] + self.rows[1] * tokens.len() + self.rows[2] * candidates.sum::<usize>()
    }

    /// The host's row, the slots' and the candidates'.
    pub fn parts<'a>(self, (observation, tokens): Observed<'a>) -> [ChunksExact<'a, f32>; 3] {
        let (host, rest) = observation.split_at(self.rows[0]);
        let (slots, candidates) = rest.split_at(self.rows[1] * tokens.len());
        [0, 1, 2].map(|part| [host, slots, candidates][part].chunks_exact(self.rows[part]))
    }

    /// What it reads of each row in one of those parts.
    pub(super) fn read<'a>(self, observed: Observed<'a>, part: usize) -> impl Iterator<Item = &'a [f32]> {
        self.parts(observed)[part].clone().map(move |row| &row[..self.features[part]])
    }
}
