//! A policy over sets in libtorch, which its own layers are held to.

use esper_base::testing::assert_close;
use esper_torch::read_back;
use esper_torch::tch::Tensor;

use super::per_slot::{CHOICES, SIZES, random_round};
use super::reference::Reference;
use super::*;
use crate::ppo::per_slot::VARIANCE_FLOOR;
use crate::ppo::player::Player;

impl Reference {
    /// An episode's states, and each head's logits, written a step and a slot at a time.
    pub fn replay_per_slot(&self, policy: &Policy, steps: &[Step]) -> (Tensor, Vec<Tensor>) {
        let zeros = |length: usize| Tensor::from_slice(&vec![0.0_f32; length]);
        let pooled = |rows: &[Tensor], pool: fn(Tensor) -> Tensor, length| {
            if rows.is_empty() { zeros(length) } else { pool(Tensor::stack(rows, 0)) }
        };
        let soft_maximum = |logits: &[Tensor]| pooled(logits, |all| all.exp().mean(None).log(), 1).view([]);
        let (layout, embedding) = (&policy.layout, SIZES.embedding);
        let (mut inputs, mut encoded) = (Vec::new(), Vec::new());
        for step in steps {
            let [mut hosts, slots, mut candidates] = [0, 1, 2].map(|part| {
                let rows = policy.normalizers[part]
                    .apply(&Vec::from_iter(SIZES.read(step.observed(), part)).concat(), VARIANCE_FLOOR);
                rows.chunks(SIZES.features[part]).map(Tensor::from_slice).collect::<Vec<_>>().into_iter()
            });
            let (host, mut of_slots, mut of_candidates) = (hosts.next().unwrap(), Vec::new(), Vec::new());
            for (slot, &token) in slots.zip(&step.tokens) {
                let own =
                    candidates.by_ref().take(Openings::of_token(token).candidates.count_ones() as usize);
                let own: Vec<_> =
                    own.map(|row| self.mlp(&layout.readers[0], &[&row, &slot, &host]).relu()).collect();
                let best = pooled(&own, |all| all.amax(0, false), embedding);
                of_slots.push(self.mlp(&layout.readers[1], &[&slot, &host, &best]).relu());
                of_candidates.push(own);
            }
            let [mean, best] = [|all: Tensor| all.mean_dim(0, false, None), |all: Tensor| all.amax(0, false)]
                .map(|pool| pooled(&of_slots, pool, embedding));
            inputs.push(Tensor::cat(&[host, mean, best], 0));
            encoded.push((of_slots, of_candidates));
        }
        let states = self.unroll_inputs(&Tensor::stack(&inputs, 0).unsqueeze(1));
        let mut logits: [Vec<Tensor>; 4] = Default::default();
        for ((time, step), (of_slots, of_candidates)) in (0..).zip(steps).zip(&encoded) {
            let (state, [op, slot, candidate]) =
                (states.get(time), [0, 1, 2].map(|head| usize::from(step.choices[head])));
            let openings = |slot: usize| {
                step.tokens.get(slot).map_or(Openings::of_token(0), |&token| Openings::of_token(token))
            };
            let scores = |slot: usize| -> Vec<Tensor> {
                of_candidates[slot]
                    .iter()
                    .map(|own| self.mlp(&layout.heads[2], &[&state, own]).get(0))
                    .collect()
            };
            let of_slot = |op: usize, slot: usize| {
                self.mlp(&layout.heads[1], &[&state, &of_slots[slot]]).get(op as i64)
                    + soft_maximum(&scores(slot)) * f64::from(op == 1)
            };
            let of_op = |op: usize| {
                let open = (0..of_slots.len()).filter(|&slot| openings(slot).ops >> op & 1 == 1);
                soft_maximum(&open.map(|slot| of_slot(op, slot)).collect::<Vec<_>>())
            };
            let rank = |choice: usize| {
                let open = openings(slot).candidates;
                (open >> choice & 1 == 1).then(|| (open & ((1 << choice) - 1)).count_ones() as usize)
            };
            let filled = |head: usize, logit: &dyn Fn(usize) -> Option<Tensor>| {
                Tensor::stack(
                    &(0..CHOICES[head])
                        .map(|choice| logit(choice).unwrap_or(zeros(1).get(0)))
                        .collect::<Vec<_>>(),
                    0,
                )
            };
            logits[0].push(self.mlp(&layout.heads[0], &[&state]) + filled(0, &|op| Some(of_op(op))));
            logits[1].push(filled(1, &|slot| (slot < of_slots.len()).then(|| of_slot(op, slot))));
            logits[2].push(filled(2, &|choice| rank(choice).map(|rank| scores(slot).swap_remove(rank))));
            let (none, one_hot) =
                (zeros(embedding), Tensor::from_slice(&[0, 1, 2].map(|each| f32::from(each == op))));
            let chosen = rank(candidate).filter(|_| op == 1).map_or(&none, |rank| &of_candidates[slot][rank]);
            logits[3].push(
                self.mlp(&layout.heads[3], &[&state, of_slots.get(slot).unwrap_or(&none), chosen, &one_hot]),
            );
        }
        (states, logits.iter().map(|rows| Tensor::stack(rows, 0)).collect())
    }
}

#[test]
fn playing_step_by_step_matches_libtorch_on_whole_episodes() {
    let (policy, episodes) = random_round();
    for Episode { steps, .. } in episodes {
        let (mut player, mut played) = (Player::new(&policy, 1), vec![Vec::new(); 4]);
        for step in &steps {
            let mut turn = player.step(&[0], &[step.observed()]);
            played
                .iter_mut()
                .enumerate()
                .for_each(|(head, played)| played.extend(turn.logits(head, &[(0, &step.choices)])));
        }
        for (head, expected) in Reference::new(&policy).replay_per_slot(&policy, &steps).1.iter().enumerate()
        {
            assert_close(&played[head], &read_back(expected).unwrap(), 1e-4, (steps.len(), head));
        }
    }
}
