//! Learning a policy from recorded episodes: implicit Q-learning, and cloning as its plain case.
//!
//! Q(s, op) learns r + gamma V(s'), and V(s) an upper expectile of Q, so no action outside the data is
//! ever valued. Each head imitates the data, weighted by exp(beta x advantage). Q sees only the op, so
//! the other heads' advantage is r + gamma V(s') - V(s).

use esper_base::random::Stream;
use esper_base::{Error, Result, Stop};
use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::adam::Gradient;
use super::network::PolicyNetwork;
use super::replay::{LogitGradients, Replay, shards};
use super::rollout::observations;
use super::{Episode, Learner, Policy};
use crate::scene::Ppo;

pub(crate) const MINIBATCH_EPISODES: usize = 16;
/// Keeps one lucky step from outweighing a whole minibatch.
const MAX_WEIGHT: f32 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Method {
    /// Implicit Q-learning: favours the recorded actions that paid
    Iql,
    /// Behaviour cloning: imitates every recorded action
    Clone,
}

impl Method {
    /// The expectile and the inverse temperature. A clone's critic values the recorded behaviour.
    fn constants(self) -> (f32, f32) {
        match self {
            Self::Iql => (0.7, 3.0),
            Self::Clone => (0.5, 0.0),
        }
    }
}

/// Of one update.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Losses {
    pub policy_loss: f32,
    pub value_loss: f32,
}

/// What to learn from, and how.
pub(crate) struct OfflineTraining<'a> {
    /// At least one. Each one's end is terminal.
    pub episodes: &'a [Episode],
    pub method: Method,
    pub updates: usize,
    pub settings: &'a Ppo,
    pub stop: &'a Stop,
}

impl OfflineTraining<'_> {
    /// Trains at a rate that falls linearly to 0, from the update after those that `losses` has, and adds
    /// to those. An update is all or nothing, and `watch` hears of each.
    pub fn teach(
        &self,
        learner: &mut Learner,
        losses: &mut Vec<Losses>,
        mut stream: Stream,
        watch: &mut dyn FnMut(&Learner, &[Losses]) -> Result<()>,
    ) -> Result<()> {
        if self.settings.normalize_observations && losses.is_empty() {
            learner.policy.learn_scales(observations(self.episodes));
        }
        let (size, mut queue) = (MINIBATCH_EPISODES.min(self.episodes.len()), Vec::new());
        for update in 0..self.updates {
            if queue.len() < size {
                queue = (0..self.episodes.len()).collect();
                queue.shuffle(&mut stream);
            }
            let minibatch = queue.split_off(queue.len() - size);
            if update < losses.len() {
                continue;
            }
            let (gradient, last) = self.differentiate(&learner.policy, &minibatch)?;
            if !gradient.norm.is_finite() {
                return Err(Error::Failure(format!("update {} is not finite; lower ppo.lr", update + 1)));
            }
            let rate = self.settings.lr * (1.0 - update as f64 / self.updates as f64);
            learner.adam.step(&mut learner.policy, gradient, rate, self.settings.max_grad_norm);
            losses.push(last);
            watch(learner, losses)?;
        }
        Ok(())
    }

    pub(super) fn differentiate(&self, policy: &Policy, minibatch: &[usize]) -> Result<(Gradient, Losses)> {
        let steps = minibatch.iter().map(|&episode| self.episodes[episode].steps.len()).sum();
        let (network, shards) =
            (PolicyNetwork::new(policy), shards(self.episodes, minibatch).into_par_iter());
        let (gradients, parts): (Vec<_>, Vec<Losses>) =
            shards.map(|shard| self.on_shard(policy, &network, shard, steps)).collect::<Result<_>>()?;
        let losses = Losses {
            policy_loss: parts.iter().map(|part| part.policy_loss).sum(),
            value_loss: parts.iter().map(|part| part.value_loss).sum(),
        };
        Ok((Gradient::sum(gradients), losses))
    }

    /// A shard's share of a minibatch of `steps` steps.
    fn on_shard(
        &self,
        policy: &Policy,
        network: &PolicyNetwork,
        shard: &[usize],
        steps: usize,
    ) -> Result<(Vec<f32>, Losses)> {
        self.stop.check()?;
        let ((expectile, beta), gamma) = (self.method.constants(), self.settings.gamma as f32);
        let (mut replay, share) =
            (Replay::new(policy, network, self.episodes, shard), (steps as f32).recip());
        let (values, rows) = (replay.values(true), replay.steps.len());
        let (q, v) = values.output.split_at(rows);
        let backup = |row: usize| {
            let goes_on = replay.places.get(row + 1).is_some_and(|&(_, time)| time > 0);
            replay.steps[row].reward
                + if goes_on { replay.steps[row].discount(gamma) * v[row + 1] } else { 0.0 }
        };
        let backups: Vec<f32> = (0..rows).map(backup).collect();
        let (mut losses, mut gradients) = (Losses::default(), vec![0.0; 2 * rows]);
        let weight = share * self.settings.value_weight as f32;
        for row in 0..rows {
            let (error, gap) = (q[row] - backups[row], v[row] - q[row]);
            let side = if gap < 0.0 { expectile } else { 1.0 - expectile };
            losses.value_loss += share * (0.5 * error * error + side * gap * gap);
            (gradients[row], gradients[rows + row]) = (weight * error, weight * 2.0 * side * gap);
        }
        replay.learn_values(&values, gradients);

        for head in 0..policy.spec.heads.len() {
            replay.learn_choices(head, |_, _, choice| {
                let advantage = if head == 0 { q[choice.row] } else { backups[choice.row] } - v[choice.row];
                let weight = share * (beta * advantage).exp().min(MAX_WEIGHT);
                losses.policy_loss -= weight * choice.log_prob;
                LogitGradients { log_prob: -weight, ..LogitGradients::default() }
            });
        }
        Ok((replay.gradient(), losses))
    }
}

/// How often the policy's likeliest op is the recorded one.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct Agreement {
    pub steps: usize,
    pub agreed: usize,
}

/// By recorded op, over the steps that offered a choice.
pub(crate) fn agreement(policy: &Policy, episodes: &[Episode], stop: &Stop) -> Result<Vec<Agreement>> {
    let (all, mut by_op): (Vec<usize>, _) =
        ((0..episodes.len()).collect(), vec![Agreement::default(); policy.spec.ops()]);
    let network = PolicyNetwork::new(policy);
    for chosen in all.chunks(MINIBATCH_EPISODES) {
        stop.check()?;
        Replay::new(policy, &network, episodes, chosen).learn_choices(0, |step, _, choice| {
            let op = usize::from(step.choices[0]);
            by_op[op].steps += 1;
            by_op[op].agreed += usize::from(choice.likeliest == op);
            LogitGradients::default()
        });
    }
    Ok(by_op)
}
