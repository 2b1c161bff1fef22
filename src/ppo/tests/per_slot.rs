//! A policy over sets, on made-up slots and candidates.

use esper_base::archive::Archive;
use esper_base::testing::assert_close;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::*;
use crate::ppo::player::Player;

pub(super) const SIZES: PerSlotSizes =
    PerSlotSizes { rows: [5, 3, 2], acts_once: false, features: [5, 3, 2], embedding: 11, growing_op: 1 };
pub(super) const CHOICES: [usize; 4] = [3, 64, 32, 4];

fn per_slot_spec() -> Spec {
    let mut spec = Spec { body: BodySpec::PerSlot(SIZES), width: 21, ..spec(0, &CHOICES) };
    spec.heads[3].prior = vec![1.0, 0.0, -0.5, 0.0];
    spec
}

/// With weights and normalisers far from their starting values.
fn random_policy(stream: &mut Stream) -> Policy {
    let mut policy = learner(per_slot_spec(), 1).policy;
    policy.values.iter_mut().for_each(|value| *value = stream.random_range(-0.4..0.4));
    policy.learn_scales([Host::random(9, stream).step().observed()].into_iter());
    policy
}

#[derive(Clone)]
struct Host {
    row: Vec<f32>,
    slots: Vec<Slot>,
}

#[derive(Clone)]
struct Slot {
    row: Vec<f32>,
    ops: u8,
    /// Each one's choice, in order, and its row.
    candidates: Vec<(usize, Vec<f32>)>,
}

impl Host {
    fn random(slots: usize, stream: &mut Stream) -> Self {
        let row = |part: usize, stream: &mut Stream| {
            (0..SIZES.features[part]).map(|_| stream.random_range(-1.0..1.0)).collect()
        };
        let mut slot = || {
            let (ops, open): (u8, u32) = (
                stream.random_range(0..4) << 1,
                stream.random::<u32>() & stream.random::<u32>() & 0x8000_001f | 4,
            );
            let choices = (0..32).filter(|choice| ops & 2 != 0 && open >> choice & 1 == 1);
            Slot {
                ops,
                candidates: choices.map(|choice| (choice, row(2, stream))).collect(),
                row: row(1, stream),
            }
        };
        Self { slots: (0..slots).map(|_| slot()).collect(), row: row(0, stream) }
    }

    /// With nothing chosen yet.
    fn step(&self) -> Step {
        let candidates = self.slots.iter().flat_map(|slot| &slot.candidates).map(|(_, row)| row);
        let rows = [&self.row].into_iter().chain(self.slots.iter().map(|slot| &slot.row)).chain(candidates);
        let token = |slot: &Slot| {
            Openings {
                ops: slot.ops,
                candidates: slot.candidates.iter().map(|(choice, _)| 1 << choice).sum(),
            }
            .token()
        };
        Step {
            observation: rows.flatten().copied().collect(),
            tokens: self.slots.iter().map(token).collect(),
            ..Step::default()
        }
    }

    fn mask(&self, head: usize, choices: &[u8]) -> Option<u64> {
        let open_to = |op: u8| {
            (0..).zip(&self.slots).map(|(index, slot)| u64::from(slot.ops >> op & 1) << index).sum::<u64>()
        };
        match (head, choices[0]) {
            (0, _) => Some(1 | u64::from(open_to(1) != 0) << 1 | u64::from(open_to(2) != 0) << 2),
            (_, 0) | (2, 2) => None,
            (1, op) => Some(open_to(op)),
            (2, _) => Some(
                self.slots[usize::from(choices[1])].candidates.iter().map(|(choice, _)| 1 << choice).sum(),
            ),
            _ => Some(0b1111),
        }
    }
}

/// One step of each of `hosts`.
fn act(actor: &mut Actor, policy: &Policy, hosts: &[Host]) -> Vec<Step> {
    let steps: Vec<Step> = hosts.iter().map(Host::step).collect();
    let observed: Vec<_> = steps.iter().map(Step::observed).collect();
    let draws = actor.act(
        policy,
        &Inputs {
            episodes: &Vec::from_iter(0..hosts.len()),
            observed: &observed,
            mask: &|env, head, choices| hosts[env].mask(head, choices),
        },
    );
    let decided = |(step, Draw { choices, masks, estimate, .. }): (&Step, Draw)| Step {
        choices,
        masks,
        estimate,
        ..step.clone()
    };
    steps.iter().zip(draws.unwrap()).map(decided).collect()
}

fn actor(count: usize, round: usize, greedy: bool) -> Actor {
    Actor::new(
        (0..count).map(|env| Key { env, round, ..Key::default() }.stream(Purpose::Actions)).collect(),
        greedy,
    )
}

/// Episodes of several lengths and numbers of slots, none among them, in which a new policy has tried everything.
#[cfg(feature = "libtorch")]
pub(super) fn random_round() -> (Policy, Vec<Episode>) {
    let (stream, explorer) =
        (&mut Key::of_run(3).stream(Purpose::Batches), learner(per_slot_spec(), 2).policy);
    let mut episode = |(length, slots): (usize, usize)| {
        let (mut actor, mut steps) = (actor(1, length, false), Vec::new());
        for _ in 0..length {
            steps.extend(act(&mut actor, &explorer, &[Host::random(slots, stream)]));
        }
        steps.iter_mut().for_each(|step| step.reward = stream.random());
        Episode { steps, bootstrap: 0.0 }
    };
    let episodes =
        [(1, 2), (9, 0), (40, 1), (3, 16), (17, 5), (60, 3), (2, 1), (70, 2)].map(&mut episode).into();
    (random_policy(stream), episodes)
}

/// At each step of `episode`, the probabilities of every op, and then of growing each candidate with each detail.
/// `others` share its batch.
fn probabilities(
    policy: &Policy,
    episode: &[Host],
    others: &[Host],
) -> Vec<(Vec<f32>, Vec<(Vec<f32>, f32)>)> {
    let mut player = Player::new(policy, others.len() + 1);
    let of_step = |host: &Host| {
        let steps: Vec<Step> = others.iter().chain([host]).map(Host::step).collect();
        let mut turn = player
            .step(&Vec::from_iter(0..steps.len()), &steps.iter().map(Step::observed).collect::<Vec<_>>());
        let mut chances = |head: usize, choices: [u8; 3]| {
            let (mask, logits) =
                (host.mask(head, &choices).unwrap(), turn.logits(head, &[(others.len(), &choices)]));
            let weights: Vec<f32> =
                (0..).zip(logits).map(|(choice, logit)| (mask >> choice & 1) as f32 * logit.exp()).collect();
            weights.iter().map(|weight| weight / weights.iter().sum::<f32>()).collect::<Vec<_>>()
        };
        let mut growths = Vec::new();
        for (index, slot) in (0..).zip(&host.slots) {
            for (choice, row) in &slot.candidates {
                let action = [1, index, *choice as u8];
                growths.push((
                    row.clone(),
                    chances(1, action)[usize::from(index)]
                        * chances(2, action)[*choice]
                        * chances(3, action)[0],
                ));
            }
        }
        growths.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
        (chances(0, [0; 3]), growths)
    };
    episode.iter().map(of_step).collect()
}

#[test]
fn probabilities_depend_neither_on_the_order_of_slots_and_candidates_nor_on_the_rest_of_the_batch() {
    let stream = &mut Key::of_run(4).stream(Purpose::Batches);
    let (policy, episode) = (random_policy(stream), [(); 6].map(|()| Host::random(7, stream)));
    let mut shuffled = episode.clone();
    for host in &mut shuffled {
        host.slots.shuffle(stream);
        for slot in &mut host.slots {
            slot.candidates.reverse();
            slot.candidates.iter_mut().for_each(|(choice, _)| *choice = 31 - *choice);
        }
    }
    let flat = |episode: &[Host], others: &[Host]| -> Vec<f32> {
        let steps = probabilities(&policy, episode, others).into_iter();
        steps
            .flat_map(|(ops, growths)| ops.into_iter().chain(growths.into_iter().map(|growth| growth.1)))
            .map(f32::ln)
            .filter(|log| log.is_finite())
            .collect()
    };
    let plain = flat(&episode, &[]);
    assert!(plain.len() > 50 && episode[0].step() != shuffled[0].step());
    assert_close(&flat(&shuffled, &[]), &plain, 1e-5, "another order");
    assert_eq!(flat(&episode, &[16, 0, 1].map(|slots| Host::random(slots, stream))), plain);
}

/// Growing pays a candidate's first value, less the host's.
fn pay(host: &Host, step: &Step) -> f32 {
    let candidates =
        host.slots.iter().skip(usize::from(step.choices[1])).take(1).flat_map(|slot| &slot.candidates);
    let chosen =
        candidates.filter(|(choice, _)| step.choices[0] == 1 && *choice == usize::from(step.choices[2]));
    chosen.map(|(_, row)| row[0] - 2.0 * host.row[0]).sum()
}

#[test]
fn what_it_learns_on_a_few_slots_holds_on_sixteen_and_survives_saving() {
    let (stream, mut learner) = (&mut Key::of_run(5).stream(Purpose::Batches), learner(per_slot_spec(), 1));
    for round in 0..300 {
        let hosts: Vec<Host> = (0..16).flat_map(|task| vec![Host::random(1 + task % 6, stream); 4]).collect();
        let steps = act(&mut actor(hosts.len(), round, false), &learner.policy, &hosts);
        let episode = |(host, step): (&Host, Step)| Episode {
            steps: vec![Step { reward: pay(host, &step), ..step }],
            bootstrap: 0.0,
        };
        let episodes: Vec<Episode> = hosts.iter().zip(steps).map(episode).collect();
        learner
            .update(
                &episodes,
                4,
                &Ppo { entropy: 0.1, ..settings() },
                Key::default().stream(Purpose::Minibatches),
                &Stop::default(),
            )
            .unwrap();
    }
    let (mut archive, hosts) = (Archive::default(), [(); 100].map(|()| Host::random(16, stream)));
    learner.policy.save(&mut archive);
    let [steps, again] = [&learner.policy, &Policy::load(per_slot_spec(), &archive).unwrap()]
        .map(|policy| act(&mut actor(hosts.len(), 0, true), policy, &hosts));
    assert_eq!(steps, again);
    let best = |host: &Host| {
        host.slots
            .iter()
            .flat_map(|slot| &slot.candidates)
            .map(|(_, row)| row[0] - 2.0 * host.row[0])
            .fold(0.0, f32::max)
    };
    let (earned, most) = (
        hosts.iter().zip(&steps).map(|(host, step)| pay(host, step)).sum::<f32>(),
        hosts.iter().map(best).sum::<f32>(),
    );
    assert!(earned > 0.9 * most, "{earned} of {most}");
}
