//! The policy run over whole episodes, and the gradient of a loss on what it gives.

use super::body::{Acting, Reading};
use super::layers::{Backward, MlpTrace, add, relu, through_relu};
use super::lstm::Unrolled;
use super::network::PolicyNetwork;
use super::{Episode, Policy, Step};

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

/// A row for each step of some episodes, at least one. The critic and each head may learn from it once.
pub(super) struct Replay<'a> {
    policy: &'a Policy,
    network: &'a PolicyNetwork,
    /// Each row's episode and its position there.
    pub places: Vec<(usize, usize)>,
    pub steps: Vec<&'a Step>,
    reading: Box<dyn Reading + 'a>,
    /// The encoder's output, before its norm and after its ReLU.
    encoded: [Vec<f32>; 2],
    unrolled: Unrolled,
    states: Vec<f32>,
    of_states: Vec<f32>,
    pass: Backward<'a>,
}

/// One head at a step where it had a real choice.
pub(super) struct Choice {
    pub row: usize,
    /// Of the choice that was made.
    pub log_prob: f32,
    /// Over the open choices, as a share of the most it could be.
    pub entropy: f32,
    pub likeliest: usize,
}

/// The loss's gradient for each measure of a [`Choice`].
#[derive(Default)]
pub(super) struct LogitGradients {
    pub log_prob: f32,
    pub entropy: f32,
    /// In the mean of the head's prior under the policy, in the entropy's unit.
    pub prior: f32,
}

impl<'a> Replay<'a> {
    pub fn new(
        policy: &'a Policy,
        network: &'a PolicyNetwork,
        episodes: &'a [Episode],
        chosen: &[usize],
    ) -> Self {
        let (mut places, mut spans) = (Vec::new(), Vec::new());
        for &episode in chosen {
            spans.push(places.len()..places.len() + episodes[episode].steps.len());
            places.extend((0..episodes[episode].steps.len()).map(|time| (episode, time)));
        }
        let steps: Vec<&Step> =
            places.iter().map(|&(episode, time)| &episodes[episode].steps[time]).collect();
        let reading = network.body.read(&steps.iter().map(|step| step.observed()).collect::<Vec<_>>());
        let linear = network.encoder.apply(reading.inputs());
        let rectified = relu(network.encoder_norm.apply(&linear));
        let unrolled = network.lstm.unroll(&rectified, spans);
        Self {
            policy,
            network,
            places,
            steps,
            reading,
            encoded: [linear, rectified],
            states: network.lstm_norm.apply(&unrolled.hidden),
            of_states: vec![0.0; unrolled.hidden.len()],
            unrolled,
            pass: Backward { parameters: &policy.values, gradient: vec![0.0; policy.values.len()] },
        }
    }

    /// Gives each row's Q(s, op) of the op that was taken and then, `with_states`, each row's V(s), which is the
    /// critic shown no op.
    pub fn values(&self, with_states: bool) -> MlpTrace {
        let taken = self.steps.iter().map(|step| Some(step.choices[0])).enumerate();
        let none = (0..self.steps.len()).map(|row| (row, None)).filter(|_| with_states);
        self.network.critic.apply(self.network.critic_inputs(&self.states, taken.chain(none)))
    }

    /// Takes the loss's gradient for each of the `values`.
    pub fn learn_values(&mut self, values: &MlpTrace, gradients: Vec<f32>) {
        let (width, sent) =
            (self.network.width, self.network.critic.backward(values, gradients, &mut self.pass));
        for (row, sent) in (0..self.steps.len()).cycle().zip(sent.chunks_exact(width + self.network.ops)) {
            add(&mut self.of_states[row * width..][..width], sent);
        }
    }

    /// Asks `loss` about each real choice of `head`. A head that had none is not run, and gets no gradient.
    pub fn learn_choices(
        &mut self,
        head: usize,
        mut loss: impl FnMut(&Step, (usize, usize), Choice) -> LogitGradients,
    ) {
        let rows: Vec<usize> = (0..self.steps.len()).filter(|&row| self.steps[row].chose(head)).collect();
        if rows.is_empty() {
            return;
        }
        let acting: Vec<Acting> = rows.iter().map(|&row| (row, &self.steps[row].choices[..])).collect();
        let (spec, logits) =
            (&self.policy.spec.heads[head], self.reading.logits(head, &self.states, &acting));
        let (mut of_logits, priors) = (vec![0.0; logits.len()], self.policy.spec.prior(head));
        let pairs = logits.chunks_exact(spec.choices).zip(of_logits.chunks_exact_mut(spec.choices));
        for (&row, (logits, of_logits)) in rows.iter().zip(pairs) {
            let (step, made) = (self.steps[row], usize::from(self.steps[row].choices[head]));
            let open = || (0..spec.choices).filter(|choice| step.masks[head] >> choice & 1 == 1);
            let likeliest = open()
                .reduce(|best, next| if logits[next] > logits[best] { next } else { best })
                .unwrap_or(made);
            let log_total = open().map(|choice| (logits[choice] - logits[likeliest]).exp()).sum::<f32>().ln();
            let log = |choice: usize| logits[choice] - logits[likeliest] - log_total;
            let prior = |choice: usize| priors.get(choice).copied().unwrap_or(0.0);
            let mean =
                |of: &dyn Fn(usize) -> f32| open().map(|choice| log(choice).exp() * of(choice)).sum::<f32>();
            let (entropy, mean_prior, most) = (-mean(&log), mean(&prior), (open().count() as f32).ln());
            let gradients = loss(
                step,
                self.places[row],
                Choice { row, log_prob: log(made), entropy: entropy / most, likeliest },
            );
            for choice in open() {
                let bonus = gradients.prior * (prior(choice) - mean_prior)
                    - gradients.entropy * (log(choice) + entropy);
                of_logits[choice] = log(choice).exp() * (bonus / most - gradients.log_prob);
            }
            of_logits[made] += gradients.log_prob;
        }
        self.reading.learn_logits(head, &acting, of_logits, &mut self.of_states, &mut self.pass);
    }

    /// Of all that has been learnt from, flat.
    pub fn gradient(self) -> Vec<f32> {
        let Self { network, mut reading, encoded: [linear, rectified], mut of_states, mut pass, .. } = self;
        reading.finish_heads(&mut of_states, &mut pass);
        let of_hidden = network.lstm_norm.backward(&self.unrolled.hidden, of_states, &mut pass);
        let of_rectified = network.lstm.backward(&rectified, self.unrolled, of_hidden, &mut pass);
        let of_linear =
            network.encoder_norm.backward(&linear, through_relu(&rectified, of_rectified), &mut pass);
        let of_inputs = network.encoder.backward(reading.inputs(), &of_linear, &mut pass);
        reading.learn_inputs(&of_inputs, &mut pass);
        pass.gradient
    }
}
