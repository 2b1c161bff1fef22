//! Whole episodes as tensors, and the policy's view of the choices made in them.

use tch::{Kind, Tensor};

use super::network::PolicyNetwork;
use super::{Episode, Policy, Step};
use crate::error::Result;
use crate::tensor::read_back;

/// The logit of a choice that is not open.
const MASKED: f64 = -1e4;

/// Steps that one worker differentiates at once. Fixed, so that sums do not depend on the thread count.
const SHARD_STEPS: usize = 96;
const MAX_SHARDS: usize = 16;

/// Cuts a minibatch, given as indices into `episodes`, into shards for the workers.
pub(super) fn shards<'a>(episodes: &[Episode], minibatch: &'a [usize]) -> Vec<&'a [usize]> {
    let steps: usize = minibatch.iter().map(|&episode| episodes[episode].steps.len()).sum();
    even_parts(minibatch, (steps / SHARD_STEPS).clamp(1, MAX_SHARDS))
}

/// At most `parts` runs of `items`, none empty, that differ in length by at most 1.
pub(super) fn even_parts(items: &[usize], parts: usize) -> Vec<&[usize]> {
    let parts = parts.min(items.len());
    (0..parts).map(|part| &items[part * items.len() / parts..(part + 1) * items.len() / parts]).collect()
}

/// The policy run over some episodes. Padding never leaves the LSTM, so it has no weight and no mask.
pub(super) struct Replay<'a> {
    policy: &'a Policy,
    pub network: PolicyNetwork,
    /// Each row's episode and its position there.
    pub places: Vec<(usize, usize)>,
    pub steps: Vec<&'a Step>,
    /// [rows, width]
    pub states: Tensor,
}

/// One head on the rows where it had a real choice.
pub(super) struct HeadIndices {
    pub rows: Vec<usize>,
    /// Log-probabilities: [rows, choices].
    pub logs: Tensor,
    /// Of the choice that was made: [rows].
    pub log_probs: Tensor,
    /// Over the open choices, as a share of the most it could be: [rows].
    pub entropy: Tensor,
    /// The entropy of equal chances for the open choices: [rows].
    pub most_entropy: Tensor,
}

pub(super) fn column(values: impl Iterator<Item = f32>) -> Tensor {
    Tensor::from_slice(&values.collect::<Vec<_>>())
}

fn indices(values: impl Iterator<Item = usize>) -> Tensor {
    Tensor::from_slice(&values.map(|value| value as i64).collect::<Vec<_>>())
}

impl<'a> Replay<'a> {
    pub fn new(policy: &'a Policy, episodes: &'a [Episode], chosen: &[usize]) -> Self {
        let (spec, network) = (&policy.spec, policy.network());
        let longest = chosen.iter().map(|&episode| episodes[episode].steps.len()).max().unwrap_or(0);
        let mut observations = vec![0.0; longest * chosen.len() * spec.observation];
        let mut tokens = vec![-1; longest * chosen.len() * spec.tokens];
        let (mut places, mut steps, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        for (lane, &episode) in chosen.iter().enumerate() {
            for (time, step) in episodes[episode].steps.iter().enumerate() {
                let cell = time * chosen.len() + lane;
                observations[cell * spec.observation..][..spec.observation]
                    .copy_from_slice(&step.observation);
                tokens[cell * spec.tokens..][..spec.tokens].copy_from_slice(&step.tokens);
                places.push((episode, time));
                steps.push(step);
                cells.push(cell);
            }
        }
        let shape = |last: usize| [longest as i64, chosen.len() as i64, last as i64];
        let observations =
            Tensor::from_slice(&policy.normalizer.apply(&observations)).view(shape(spec.observation));
        let padded = network.unroll(&observations, &Tensor::from_slice(&tokens).view(shape(spec.tokens)));
        Self { policy, network, places, steps, states: padded.index_select(0, &indices(cells.into_iter())) }
    }

    /// `None` if the head never had a choice; it is then not run, and gets no gradient.
    pub fn choices(&self, head: usize) -> Option<HeadIndices> {
        let rows: Vec<usize> = (0..self.steps.len()).filter(|&row| self.steps[row].chose(head)).collect();
        if rows.is_empty() {
            return None;
        }
        let (size, steps) =
            (self.policy.spec.heads[head].choices, || rows.iter().map(|&row| self.steps[row]));
        let closed: Vec<bool> = steps()
            .flat_map(|step| (0..size).map(move |choice| step.masks[head] >> choice & 1 == 0))
            .collect();
        let states = self.states.index_select(0, &indices(rows.iter().copied()));
        let logits = self.network.logits(head, &states, steps().map(|step| &step.choices[..]));
        let logs = logits
            .masked_fill(&Tensor::from_slice(&closed).view_as(&logits), MASKED)
            .log_softmax(1, Kind::Float);
        let made = indices(steps().map(|step| usize::from(step.choices[head]))).unsqueeze(1);
        let most_entropy = column(steps().map(|step| (step.masks[head].count_ones() as f32).ln()));
        let entropy = (logs.exp() * &logs).sum_dim_intlist(1, false, None) / -&most_entropy;
        let log_probs = logs.gather(1, &made, false).squeeze_dim(1);
        Some(HeadIndices { rows, logs, log_probs, entropy, most_entropy })
    }

    /// Q(s, op) of the op that was taken: [rows].
    pub fn values(&self) -> Tensor {
        let ops = indices(self.steps.iter().map(|step| usize::from(step.choices[0])));
        self.network.values(&self.states).gather(1, &ops.unsqueeze(1), false).squeeze_dim(1)
    }

    /// The gradient of `loss`, flat.
    pub fn gradient(&self, loss: &Tensor) -> Result<Vec<f32>> {
        loss.f_backward()?;
        let mut flat = vec![0.0; self.policy.layout.entries.iter().map(super::policy::Entry::len).sum()];
        let mut rest = &mut flat[..];
        for tensor in &self.network.tensors {
            let (part, gradient) = (rest.split_off_mut(..tensor.numel()).unwrap_or_default(), tensor.grad());
            if gradient.defined() {
                gradient.f_copy_data(part, part.len())?;
            }
        }
        Ok(flat)
    }
}

pub(super) fn numbers(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(read_back(&tensor.detach())?)
}
