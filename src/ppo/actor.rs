//! Playing a policy: one batched query for each step of a round.

use esper_base::random::Stream;
use esper_base::{Error, Result};
use rand::RngExt;
use smallvec::smallvec;

use super::player::Player;
use super::{Estimate, Observed, PerHead, Policy};

/// What some episodes see at one step.
pub(crate) struct Inputs<'a> {
    /// Each row's episode.
    pub episodes: &'a [usize],
    pub observed: &'a [Observed<'a>],
    /// Of (row, head, the choices of the heads before it): a bit for each open choice, or `None` if the
    /// op does not use the head.
    pub mask: &'a dyn Fn(usize, usize, &[u8]) -> Option<u64>,
}

/// One episode's action.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Draw {
    pub choices: PerHead<u8>,
    pub masks: PerHead<u64>,
    pub estimate: Estimate,
    /// Of each choice of each head; empty for a head that the op does not use.
    pub probabilities: Vec<Vec<f32>>,
}

/// The memory and the random stream of each episode of a round.
pub(crate) struct Actor {
    /// Made at the first step.
    player: Option<Player>,
    streams: Vec<Stream>,
    /// Takes each head's likeliest choice instead of drawing.
    greedy: bool,
}

impl Actor {
    pub fn new(streams: Vec<Stream>, greedy: bool) -> Self {
        Self { player: None, streams, greedy }
    }

    /// Draws the op, then each head that it uses from the mask that the choices so far leave, so every action is legal.
    pub fn act(&mut self, policy: &Policy, inputs: &Inputs) -> Result<Vec<Draw>> {
        let (spec, episodes) = (&policy.spec, inputs.episodes);
        let player = self.player.get_or_insert_with(|| Player::new(policy, self.streams.len()));
        let mut turn = player.step(episodes, inputs.observed);
        let heads = spec.heads.len();
        let estimate = Estimate { log_probs: smallvec![0.0; heads], ..Estimate::default() };
        let blank = Draw {
            choices: smallvec![0; heads],
            masks: smallvec![0; heads],
            estimate,
            probabilities: vec![Vec::new(); heads],
        };
        let mut draws = vec![blank; episodes.len()];
        for (head, head_spec) in spec.heads.iter().enumerate() {
            let mask = |row: usize| Some((row, (inputs.mask)(row, head, &draws[row].choices)?));
            let users: Vec<(usize, u64)> = (0..episodes.len()).filter_map(mask).collect();
            let rows: Vec<_> = users.iter().map(|&(row, _)| (row, &draws[row].choices[..])).collect();
            let logits = turn.logits(head, &rows);
            for (&(row, mask), logits) in users.iter().zip(logits.chunks_exact(head_spec.choices)) {
                let fault =
                    |cause: &str| Error::Failure(format!("the policy's {} head {cause}", head_spec.name));
                let probabilities = masked_softmax(logits, mask).map_err(fault)?;
                let choice = if self.greedy {
                    likeliest(&probabilities)
                } else {
                    sample(&probabilities, self.streams[episodes[row]].random())
                };
                let draw = &mut draws[row];
                (draw.choices[head], draw.masks[head]) = (choice as u8, mask);
                draw.estimate.log_probs[head] = probabilities[choice].ln();
                draw.probabilities[head] = probabilities;
            }
        }
        let values = turn.values();
        for (draw, values) in draws.iter_mut().zip(values.chunks_exact(spec.ops())) {
            draw.estimate.value = values[usize::from(draw.choices[0])];
            draw.estimate.expected_value = values
                .iter()
                .zip(&draw.probabilities[0])
                .map(|(value, probability)| value * probability)
                .sum();
        }
        Ok(draws)
    }
}

fn masked_softmax(logits: &[f32], mask: u64) -> Result<Vec<f32>, &'static str> {
    let open =
        || logits.iter().enumerate().map(|(choice, &logit)| (mask >> choice & 1 == 1).then_some(logit));
    let largest = open().flatten().reduce(f32::max).ok_or("has no legal choice")?;
    let weights: Vec<f32> = open().map(|logit| logit.map_or(0.0, |logit| (logit - largest).exp())).collect();
    let total: f32 = weights.iter().sum();
    if !total.is_finite() {
        return Err("is not finite");
    }
    Ok(weights.iter().map(|weight| weight / total).collect())
}

fn likeliest(probabilities: &[f32]) -> usize {
    (0..probabilities.len())
        .fold(0, |best, choice| if probabilities[choice] > probabilities[best] { choice } else { best })
}

/// `uniform` is in [0, 1). Rounding can leave it past the total, which falls to the likeliest choice.
fn sample(probabilities: &[f32], uniform: f32) -> usize {
    let mut total = 0.0;
    let reached = |probability: &f32| {
        total += probability;
        uniform < total
    };
    probabilities.iter().position(reached).unwrap_or_else(|| likeliest(probabilities))
}
