//! The heads of a `PerSlot` policy.
//!
//! A candidate's logit is its own score. A slot's, for each op, is its own plus the soft maximum of its
//! candidates', and an op's is its own plus that of the slots where it is open. So what is learnt about
//! a candidate also moves the choice of whether to grow at all.

use super::pooling::{share_soft_maximum, soft_maximum};
use super::{PerSlotReading, Scores, nth};
use crate::ppo::body::Acting;
use crate::ppo::layers::{Backward, add};
use crate::ppo::spec::{CANDIDATE, OP, SLOT};

impl PerSlotReading<'_> {
    /// Where, among the slots' logits, those of a row's slots that are open to `op` are.
    fn open_to(&self, row: usize, op: usize) -> impl Iterator<Item = usize> + Clone {
        let is_open = move |&slot: &usize| self.slots[slot].openings.ops >> op & 1 == 1;
        self.rows[row].clone().filter(is_open).map(move |slot| slot * self.body.spec.ops() + op)
    }

    fn score(&self, states: &[f32]) -> Scores {
        let (sizes, width, ops) = (self.body.sizes, self.body.spec.width, self.body.spec.ops());
        let mut inputs = [states.to_vec(), Vec::new(), Vec::new()];
        for (index, slot) in self.slots.iter().enumerate() {
            let state = &states[nth(width, slot.row)];
            inputs[SLOT].extend(state.iter().chain(&self.encoded_slots.values[nth(sizes.embedding, index)]));
            for candidate in slot.candidates.clone() {
                let encoded = &self.encoded_candidates.values[nth(sizes.embedding, candidate)];
                inputs[CANDIDATE].extend(state.iter().chain(encoded));
            }
        }
        let mut traces =
            [OP, SLOT, CANDIDATE].map(|head| self.body.heads[head].apply(std::mem::take(&mut inputs[head])));
        let [of_ops, of_slots, of_candidates] = traces.each_mut().map(|trace| &mut trace.output);
        for (index, slot) in self.slots.iter().enumerate() {
            of_slots[index * ops + sizes.growing_op] += soft_maximum(of_candidates, slot.candidates.clone());
        }
        for (at, logit) in of_ops.iter_mut().enumerate() {
            *logit += soft_maximum(of_slots, self.open_to(at / ops, at % ops));
        }
        Scores { gradients: traces.each_ref().map(|trace| vec![0.0; trace.output.len()]), traces }
    }

    /// The slot that an action points at.
    fn slot_of(&self, (row, choices): Acting) -> Option<usize> {
        self.rows[row].clone().nth(usize::from(choices[SLOT]))
    }

    /// Each choice that one of the first three heads has, and where its logit is among that head's scores.
    fn places(&self, head: usize, acting: Acting) -> Vec<(usize, usize)> {
        let ((row, choices), ops) = (acting, self.body.spec.ops());
        match head {
            OP => nth(ops, row).enumerate().collect(),
            SLOT => {
                self.rows[row].clone().map(|slot| slot * ops + usize::from(choices[OP])).enumerate().collect()
            }
            _ => {
                let slot = self.slot_of(acting).map(|slot| &self.slots[slot]);
                slot.into_iter()
                    .flat_map(|slot| slot.openings.choices().zip(slot.candidates.clone()))
                    .collect()
            }
        }
    }

    pub(super) fn pointing_logits(&mut self, head: usize, states: &[f32], rows: &[Acting]) -> Vec<f32> {
        let (scores, choices) =
            (self.scores.take().unwrap_or_else(|| self.score(states)), self.body.spec.heads[head].choices);
        let mut logits = vec![0.0; rows.len() * choices];
        for (logits, &acting) in logits.chunks_exact_mut(choices).zip(rows) {
            self.places(head, acting)
                .into_iter()
                .for_each(|(choice, at)| logits[choice] = scores.traces[head].output[at]);
        }
        self.scores = Some(scores);
        logits
    }

    pub(super) fn learn_pointing(&mut self, head: usize, rows: &[Acting], gradients: &[f32]) {
        let Some(mut scores) = self.scores.take() else { return };
        for (gradients, &acting) in gradients.chunks_exact(self.body.spec.heads[head].choices).zip(rows) {
            self.places(head, acting)
                .into_iter()
                .for_each(|(choice, at)| scores.gradients[head][at] += gradients[choice]);
        }
        self.scores = Some(scores);
    }

    pub(super) fn learn_scores(&mut self, of_states: &mut [f32], pass: &mut Backward) {
        let Some(Scores { traces, mut gradients }) = self.scores.take() else { return };
        let (sizes, width, ops) = (self.body.sizes, self.body.spec.width, self.body.spec.ops());
        let [of_ops, of_slots, of_candidates] = &mut gradients;
        for (at, &gradient) in of_ops.iter().enumerate() {
            share_soft_maximum(&traces[SLOT].output, self.open_to(at / ops, at % ops), gradient, of_slots);
        }
        for (index, slot) in self.slots.iter().enumerate() {
            let gradient = of_slots[index * ops + sizes.growing_op];
            share_soft_maximum(&traces[CANDIDATE].output, slot.candidates.clone(), gradient, of_candidates);
        }
        let sent = [OP, SLOT, CANDIDATE].map(|head| {
            self.body.heads[head].backward(&traces[head], std::mem::take(&mut gradients[head]), pass)
        });
        add(of_states, &sent[OP]);
        for (index, slot) in self.slots.iter().enumerate() {
            let mut take = |head: usize, index: usize, of_encoded: &mut [f32]| {
                let (to_state, to_encoded) = sent[head][nth(width + sizes.embedding, index)].split_at(width);
                add(&mut of_states[nth(width, slot.row)], to_state);
                add(&mut of_encoded[nth(sizes.embedding, index)], to_encoded);
            };
            take(SLOT, index, &mut self.encoded_slots.gradients);
            slot.candidates
                .clone()
                .for_each(|index| take(CANDIDATE, index, &mut self.encoded_candidates.gradients));
        }
    }

    /// The slot and the candidate that an action has chosen, if it has.
    fn subjects(&self, acting: Acting) -> [Option<usize>; 2] {
        let grows = usize::from(acting.1[OP]) == self.body.sizes.growing_op;
        let is_chosen = |&(choice, _): &(usize, usize)| grows && choice == usize::from(acting.1[CANDIDATE]);
        [self.slot_of(acting), self.places(CANDIDATE, acting).into_iter().find(is_chosen).map(|(_, at)| at)]
    }

    /// Such a head is shown the state, the chosen slot and candidate, and the op.
    pub(super) fn detail_logits(&mut self, head: usize, states: &[f32], rows: &[Acting]) -> Vec<f32> {
        let (spec, embedding, mut inputs) = (&self.body.spec, self.body.sizes.embedding, Vec::new());
        for &acting in rows {
            inputs.extend(&states[nth(spec.width, acting.0)]);
            for (subject, encoded) in
                self.subjects(acting).into_iter().zip([&self.encoded_slots, &self.encoded_candidates])
            {
                match subject {
                    Some(index) => inputs.extend(&encoded.values[nth(embedding, index)]),
                    None => inputs.resize(inputs.len() + embedding, 0.0),
                }
            }
            inputs.extend((0..spec.ops()).map(|op| f32::from(op == usize::from(acting.1[OP]))));
        }
        self.last_detail = self.body.heads[head].apply(inputs);
        std::mem::take(&mut self.last_detail.output)
    }

    pub(super) fn learn_details(
        &mut self,
        head: usize,
        rows: &[Acting],
        gradients: Vec<f32>,
        of_states: &mut [f32],
        pass: &mut Backward,
    ) {
        let (width, embedding) = (self.body.spec.width, self.body.sizes.embedding);
        let sent = self.body.heads[head].backward(&self.last_detail, gradients, pass);
        for (&acting, sent) in rows.iter().zip(sent.chunks_exact(sent.len() / rows.len())) {
            add(&mut of_states[nth(width, acting.0)], sent);
            let subjects = self
                .subjects(acting)
                .into_iter()
                .zip([&mut self.encoded_slots, &mut self.encoded_candidates]);
            for ((subject, encoded), sent) in subjects.zip(sent[width..].chunks_exact(embedding)) {
                subject
                    .into_iter()
                    .for_each(|index| add(&mut encoded.gradients[nth(embedding, index)], sent));
            }
        }
    }
}
