//! What a round of play leaves to learn from, and its returns and advantages.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Observed;
use crate::scene::{OpBaseline, Ppo};

pub(crate) type PerHead<T> = SmallVec<[T; 8]>;

/// What the policy thought of an action when it drew it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Estimate {
    /// Of each head's choice; 0 for a head that the op does not use.
    pub log_probs: PerHead<f32>,
    /// Q(s, op) of the op that was drawn.
    pub value: f32,
    /// The policy's mean of Q(s, op).
    pub expected_value: f32,
}

/// One decision and what it earned.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    /// Not normalised.
    pub observation: Vec<f32>,
    pub tokens: SmallVec<[i64; 4]>,
    pub choices: PerHead<u8>,
    /// A bit for each choice that was open; 0 for a head that the op does not use.
    pub masks: PerHead<u64>,
    pub estimate: Estimate,
    pub reward: f32,
    /// Whether the next step is in the same epoch. No time passes between them, and the last earns the reward.
    #[serde(default)]
    pub continues: bool,
}

impl Step {
    pub fn observed(&self) -> Observed<'_> {
        (&self.observation, &self.tokens)
    }

    /// What is left after it of something that decays to this share in each epoch.
    pub(super) fn discount(&self, per_epoch: f32) -> f32 {
        if self.continues { 1.0 } else { per_epoch }
    }

    /// Whether `head` had a real choice. Only then does the step carry weight for it.
    pub(super) fn chose(&self, head: usize) -> bool {
        self.masks[head].count_ones() > 1
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Episode {
    pub steps: Vec<Step>,
    /// The value of what follows the last step: 0 unless the episode was cut short.
    pub bootstrap: f32,
}

impl Episode {
    /// The steps of each epoch.
    pub fn epochs(&self) -> impl Iterator<Item = &[Step]> {
        self.steps.chunk_by(|step, _| step.continues)
    }
}

/// What one step is learnt from.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct StepTarget {
    /// The lambda-return G.
    pub value: f32,
    pub op_advantage: f32,
    /// Of the other heads.
    pub advantage: f32,
}

pub(super) fn observations(episodes: &[Episode]) -> impl Iterator<Item = Observed<'_>> {
    episodes.iter().flat_map(|episode| &episode.steps).map(Step::observed)
}

/// The targets of each step of each episode. Each run of `per_task` episodes played one task, and has its
/// own baselines and its own scale of advantages.
pub(super) fn targets(episodes: &[Episode], per_task: usize, settings: &Ppo) -> Vec<Vec<StepTarget>> {
    let mut tasks: Vec<_> =
        episodes.chunks(per_task).map(|peers| unscaled_targets(peers, settings)).collect();
    let spreads: Vec<_> =
        tasks.iter().map(|task| moments(task.iter().flatten().map(|target| target.op_advantage))).collect();
    // A task in which nothing makes a difference would otherwise have its noise blown up.
    let typical = typical_variance(spreads.iter().map(|&(_, variance)| variance).collect());
    for (task, (mean, variance)) in tasks.iter_mut().zip(spreads) {
        let deviation = if variance < typical { typical } else { variance }.sqrt();
        for target in task.iter_mut().flatten() {
            for advantage in [&mut target.op_advantage, &mut target.advantage] {
                *advantage = (*advantage - mean) / (deviation + 1e-8);
            }
        }
    }
    tasks.concat()
}

/// The median. That is 0 once a policy is sure enough to play most tasks' episodes all alike, so a share of
/// the mean bounds it.
fn typical_variance(mut variances: Vec<f32>) -> f32 {
    const LEAST_SHARE_OF_MEAN: f32 = 0.01;
    variances.sort_by(f32::total_cmp);
    let median = variances.get(variances.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
    median.max(LEAST_SHARE_OF_MEAN * moments(variances.into_iter()).0)
}

fn unscaled_targets(peers: &[Episode], settings: &Ppo) -> Vec<Vec<StepTarget>> {
    let total = |episode: &Episode| episode.steps.iter().map(|step| step.reward).sum::<f32>();
    let mean = moments(peers.iter().map(total)).0;
    let of_episode = |episode: &Episode| {
        let reward = |time: usize| match settings.relative_returns {
            false => episode.steps[time].reward,
            true if time + 1 == episode.steps.len() => total(episode) - mean,
            true => 0.0,
        };
        raw_targets(episode, reward, settings)
    };
    let mut targets: Vec<_> = peers.iter().map(of_episode).collect();
    if settings.peer_baseline {
        subtract_peers(peers, &mut targets);
    }
    targets
}

/// Subtracts the advantage that the others had at the start of the same epoch. Leaving each episode out of its own
/// baseline keeps the gradient unbiased.
fn subtract_peers(episodes: &[Episode], targets: &mut [Vec<StepTarget>]) {
    let mut by_epoch: Vec<Vec<&mut [StepTarget]>> = Vec::new();
    for (episode, targets) in episodes.iter().zip(targets) {
        let mut rest = &mut targets[..];
        for (epoch, steps) in episode.epochs().enumerate() {
            by_epoch.resize_with(by_epoch.len().max(epoch + 1), Vec::new);
            by_epoch[epoch].extend(rest.split_off_mut(..steps.len()));
        }
    }
    for peers in by_epoch {
        let (total, others) =
            (peers.iter().map(|own| own[0].advantage).sum::<f32>(), (peers.len() - 1).max(1) as f32);
        for own in peers {
            let luck = (total - own[0].advantage) / others;
            for target in own {
                target.advantage -= luck;
                target.op_advantage -= luck;
            }
        }
    }
}

/// `reward` gives each step's.
pub(super) fn raw_targets(
    episode: &Episode,
    reward: impl Fn(usize) -> f32,
    settings: &Ppo,
) -> Vec<StepTarget> {
    let (gamma, lambda) = (settings.gamma as f32, settings.lambda as f32);
    let mut targets = vec![StepTarget::default(); episode.steps.len()];
    let mut ahead = episode.bootstrap;
    for (time, (target, step)) in targets.iter_mut().zip(&episode.steps).enumerate().rev() {
        let (estimate, value) = (&step.estimate, reward(time) + step.discount(gamma) * ahead);
        let baseline = match settings.op_baseline {
            OpBaseline::Expected => estimate.expected_value,
            OpBaseline::Sampled => estimate.value,
        };
        *target = StepTarget { value, op_advantage: value - baseline, advantage: value - estimate.value };
        let lambda = time.checked_sub(1).map_or(lambda, |before| episode.steps[before].discount(lambda));
        ahead = (1.0 - lambda) * estimate.value + lambda * value;
    }
    targets
}

/// The mean and the variance.
pub(super) fn moments(values: impl Iterator<Item = f32> + Clone) -> (f32, f32) {
    let count = values.clone().count().max(1) as f64;
    let mean = values.clone().map(f64::from).sum::<f64>() / count;
    let variance = values.map(|value| (f64::from(value) - mean).powi(2)).sum::<f64>() / count;
    (mean as f32, variance as f32)
}
