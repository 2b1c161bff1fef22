//! What a round of play leaves to learn from, and its returns and advantages.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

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
}

impl Step {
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

/// What one step is learnt from.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct StepTarget {
    /// The lambda-return G.
    pub value: f32,
    pub op_advantage: f32,
    /// Of the other heads.
    pub advantage: f32,
}

/// The targets of each step of each episode, with advantages standardised over all of them.
pub(super) fn targets(episodes: &[Episode], settings: &Ppo) -> Vec<Vec<StepTarget>> {
    let mut targets: Vec<_> = episodes.iter().map(|episode| raw_targets(episode, settings)).collect();
    if settings.peer_baseline {
        subtract_peers(&mut targets);
    }
    let (mean, variance) = moments(targets.iter().flatten().map(|target| target.op_advantage));
    for target in targets.iter_mut().flatten() {
        for advantage in [&mut target.op_advantage, &mut target.advantage] {
            *advantage = (*advantage - mean) / (variance.sqrt() + 1e-8);
        }
    }
    targets
}

/// Leaves each episode out of its own baseline, which keeps the gradient unbiased.
fn subtract_peers(targets: &mut [Vec<StepTarget>]) {
    for step in 0..targets.iter().map(Vec::len).max().unwrap_or(0) {
        let mut peers: Vec<&mut StepTarget> =
            targets.iter_mut().filter_map(|episode| episode.get_mut(step)).collect();
        let (total, others) =
            (peers.iter().map(|target| target.advantage).sum::<f32>(), (peers.len() - 1).max(1) as f32);
        for target in &mut peers {
            let luck = (total - target.advantage) / others;
            target.advantage -= luck;
            target.op_advantage -= luck;
        }
    }
}

pub(super) fn raw_targets(episode: &Episode, settings: &Ppo) -> Vec<StepTarget> {
    let (gamma, lambda) = (settings.gamma as f32, settings.lambda as f32);
    let mut targets = vec![StepTarget::default(); episode.steps.len()];
    let mut ahead = episode.bootstrap;
    for (target, Step { estimate, reward, .. }) in targets.iter_mut().zip(&episode.steps).rev() {
        let value = reward + gamma * ahead;
        let baseline = match settings.op_baseline {
            OpBaseline::Expected => estimate.expected_value,
            OpBaseline::Sampled => estimate.value,
        };
        *target = StepTarget { value, op_advantage: value - baseline, advantage: value - estimate.value };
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
