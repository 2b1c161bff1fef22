//! The gradients that we work out by hand, against libtorch's of the same losses.

use esper_base::testing::assert_close;
use esper_torch::read_back;
use esper_torch::tch::{Kind, Tensor};
use rand::RngExt;

use super::reference::Reference;
use super::*;
use crate::ppo::rollout::StepTarget;
use crate::ppo::update::Objective;

/// A policy with no size that fills a block, and episodes of several lengths in which anything may happen.
fn random_round() -> (Policy, Vec<Episode>) {
    let mut spec = odd_spec();
    spec.heads[1].prior = vec![1.0, 0.0, -0.5];
    spec.heads[1].entropy_weight = 0.4;
    let (mut policy, mut stream) = (learner(spec, 1).policy, Key::of_run(3).stream(Purpose::Batches));
    policy.values.iter_mut().for_each(|value| *value = stream.random_range(-0.4..0.4));
    let mut step = || {
        let mut step = Step { reward: stream.random(), ..Step::default() };
        step.observation = (0..7).map(|_| stream.random_range(-1.0..1.0)).collect();
        step.tokens = (0..2).map(|_| stream.random_range(-1..5)).collect();
        step.estimate.value = stream.random_range(-2.0..2.0);
        for choices in [6, 3, 19] {
            let choice = stream.random_range(0..choices);
            step.choices.push(choice);
            step.masks.push(stream.random_range(0..1 << choices) | 1 << choice);
            step.estimate.log_probs.push(stream.random_range(-2.0..-0.5));
        }
        step
    };
    // Enough steps for two shards.
    let episode = |length| Episode { steps: (0..length).map(|_| step()).collect(), bootstrap: 0.0 };
    (policy, [1, 9, 40, 3, 17, 60, 2, 70].map(episode).into())
}

/// The episodes' steps in libtorch, end to end.
struct Replayed<'a> {
    network: Reference,
    steps: Vec<&'a Step>,
    states: Tensor,
    /// By head.
    logits: Vec<Tensor>,
}

impl<'a> Replayed<'a> {
    fn new(policy: &Policy, episodes: &'a [Episode]) -> Self {
        let network = Reference::new(policy);
        let replay = |Episode { steps, .. }: &Episode| match policy.spec.body {
            BodySpec::Flat(_) => network.replay_flat(policy, steps),
            BodySpec::PerSlot(_) => network.replay_per_slot(policy, steps),
        };
        let (states, logits): (Vec<_>, Vec<_>) = episodes.iter().map(replay).unzip();
        let of_head = |head: usize| Tensor::cat(&logits.iter().map(|all| &all[head]).collect::<Vec<_>>(), 0);
        Self {
            steps: episodes.iter().flat_map(|episode| &episode.steps).collect(),
            states: Tensor::cat(&states, 0),
            logits: (0..policy.spec.heads.len()).map(of_head).collect(),
            network,
        }
    }

    fn column(&self, of: impl Fn(&Step) -> f32) -> Tensor {
        Tensor::from_slice(&self.steps.iter().map(|step| of(step)).collect::<Vec<_>>())
    }

    /// Of each row, the entry that `head` chose.
    fn chosen(&self, head: usize, entries: &Tensor) -> Tensor {
        let choices = self.column(|step| f32::from(step.choices[head])).to_kind(Kind::Int64);
        entries.gather(1, &choices.unsqueeze(1), false).squeeze_dim(1)
    }

    /// Each row's log-probabilities, and 1 for each row that had a real choice.
    fn logs(&self, head: usize) -> (Tensor, Tensor) {
        let logits = &self.logits[head];
        let closed = |step: &&Step| {
            (0..logits.size()[1]).map(|choice| step.masks[head] >> choice & 1 == 0).collect::<Vec<_>>()
        };
        let closed =
            Tensor::from_slice(&self.steps.iter().flat_map(closed).collect::<Vec<_>>()).view_as(logits);
        (
            logits.masked_fill(&closed, -1e4).log_softmax(1, Kind::Float),
            self.column(|step| f32::from(step.chose(head))),
        )
    }

    fn assert_gradient(&self, loss: &Tensor, policy: &Policy, ours: &[f32]) {
        loss.backward();
        for (tensor, entry) in self.network.tensors.iter().zip(&policy.layout.entries.0) {
            assert_close(&ours[entry.place.clone()], &read_back(&tensor.grad()).unwrap(), 1e-4, &entry.name);
        }
    }
}

#[test]
fn ppos_gradient_matches_libtorchs() {
    [random_round(), per_slot::random_round()].into_iter().for_each(check_ppo);
}

fn check_ppo((policy, episodes): (Policy, Vec<Episode>)) {
    let settings = Ppo { value_clip: Some(0.5), prior: Some(2.0), ..settings() };
    let target = |step: &Step| {
        let [value, op_advantage, advantage, ..] = step.observation[..] else { unreachable!() };
        StepTarget { value, op_advantage, advantage }
    };
    let targets = episodes.iter().map(|episode| episode.steps.iter().map(target).collect()).collect();
    let objective = Objective {
        episodes: &episodes,
        targets,
        settings: &settings,
        entropy_weight: 0.3,
        stop: &Stop::default(),
    };
    let (ours, _) = objective.differentiate(&policy, &(0..episodes.len()).collect::<Vec<_>>()).unwrap();

    let all = Replayed::new(&policy, &episodes);
    let values = all.chosen(0, &all.network.values(&all.states));
    let (returns, before) = (all.column(|step| target(step).value), all.column(|step| step.estimate.value));
    let clipped = (&values - &before).clamp(-0.5, 0.5) + before;
    let errors = (values - &returns).square().maximum(&(clipped - returns).square());
    let mut loss = errors.mean(None) * 0.5 * settings.value_weight;
    for (head, spec) in policy.spec.heads.iter().enumerate() {
        let (logs, counts) = all.logs(head);
        let advantages = all.column(|step| step.observation[1 + head.min(1)]);
        let ratios = (all.chosen(head, &logs) - all.column(|step| step.estimate.log_probs[head])).exp();
        let gains = (&ratios * &advantages).minimum(&(ratios.clamp(0.8, 1.2) * advantages));
        let prior =
            if spec.prior.is_empty() { logs.zeros_like() } else { Tensor::from_slice(&spec.prior) * 2.0 };
        let most = all.column(|step| (step.masks[head].count_ones().max(2) as f32).ln());
        let bonus = (logs.exp() * (prior - &logs)).sum_dim_intlist(1, false, None) / most;
        loss -= ((gains + bonus * 0.3 * spec.entropy_weight) * &counts).sum(None) / counts.sum(None);
    }
    all.assert_gradient(&loss, &policy, ours.values());
}

#[test]
fn implicit_q_learnings_gradient_matches_libtorchs() {
    [random_round(), per_slot::random_round()].into_iter().for_each(check_implicit_q_learning);
}

fn check_implicit_q_learning((policy, episodes): (Policy, Vec<Episode>)) {
    let settings = settings();
    let training = OfflineTraining {
        episodes: &episodes,
        method: Method::Iql,
        updates: 1,
        settings: &settings,
        stop: &Stop::default(),
    };
    let (ours, _) = training.differentiate(&policy, &(0..episodes.len()).collect::<Vec<_>>()).unwrap();

    let all = Replayed::new(&policy, &episodes);
    let (q, v) = (all.chosen(0, &all.network.values(&all.states)), all.network.state_values(&all.states));
    let goes_on =
        episodes.iter().flat_map(|episode| (1..=episode.steps.len()).map(|next| next < episode.steps.len()));
    let next = v.detach().roll(-1, 0) * Tensor::from_slice(&goes_on.map(f32::from).collect::<Vec<_>>());
    let (backups, gaps) = (all.column(|step| step.reward) + next * settings.gamma, q.detach() - &v);
    let errors =
        (&q - &backups).square() * 0.5 + gaps.square() * (gaps.gt(0.0).to_kind(Kind::Float) * 0.4 + 0.3);
    let mut loss = errors.mean(None) * settings.value_weight;
    for head in 0..policy.spec.heads.len() {
        let (logs, counts) = all.logs(head);
        let weights = ((if head == 0 { &q } else { &backups } - &v).detach() * 3.0).exp().clamp_max(100.0);
        loss -= (all.chosen(head, &logs) * weights * counts).mean(None);
    }
    all.assert_gradient(&loss, &policy, ours.values());
}
