//! The PPO update, from top to bottom.

use esper_base::archive::Archive;
use esper_base::random::Stream;
use esper_base::{Result, Stop};
use esper_kernels::squared_norm;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::adam::{Adam, Gradient};
use super::diagnostics::{AnomalyMonitor, Measures, Sample};
use super::network::PolicyNetwork;
use super::parameters::Entry;
use super::replay::{LogitGradients, Replay, even_parts, shards};
use super::rollout::{StepTarget, moments, observations, targets};
use super::{Anomaly, Episode, Policy, Report, Spec};
use crate::scene::Ppo;

/// An update stops once KL passes this many times its target.
pub(crate) const KL_STOP: f64 = 1.5;

/// A policy with everything that its training carries from round to round.
#[derive(Debug, Clone)]
pub(crate) struct Learner {
    pub policy: Policy,
    pub(super) adam: Adam,
    updates: usize,
    anomalies: AnomalyMonitor,
}

impl Learner {
    pub fn new(policy: Policy) -> Self {
        Self {
            adam: Adam::new(policy.spec.parameters()),
            policy,
            updates: 0,
            anomalies: AnomalyMonitor::default(),
        }
    }

    /// Whether a recent anomaly has turned on debug telemetry.
    pub fn is_debugging(&self) -> bool {
        self.anomalies.is_debugging()
    }

    /// Learns from one round, in which each run of `per_task` episodes played one task. An update that fails,
    /// is stopped or is not finite changes no parameter.
    pub fn update(
        &mut self,
        episodes: &[Episode],
        per_task: usize,
        settings: &Ppo,
        stream: Stream,
        stop: &Stop,
    ) -> Result<Report> {
        let mut next = self.clone();
        let mut report = next.optimise(episodes, per_task, settings, stream, stop)?;
        if !report.anomalies.contains(&Anomaly::NonFinite) {
            *self = next;
            // Only now, so that the update saw observations as the rollout did.
            if settings.normalize_observations {
                self.policy.learn_scales(observations(episodes));
            }
        }
        self.updates += 1;
        self.anomalies.review(&mut report);
        Ok(report)
    }

    /// The share that is left of an annealing over this many updates.
    fn share_left(&self, length: Option<usize>) -> f64 {
        length.map_or(1.0, |length| (1.0 - self.updates as f64 / length as f64).max(0.0))
    }

    pub(super) fn rate(&self, settings: &Ppo) -> f64 {
        settings.lr * (1.0 - 0.9 * (1.0 - self.share_left(settings.lr_anneal_updates)))
    }

    fn entropy_weight(&self, settings: &Ppo) -> f64 {
        let left = self.share_left(settings.entropy_anneal_updates);
        let floor = settings.entropy_floor.min(settings.entropy);
        floor + left * (settings.entropy - floor)
    }

    fn optimise(
        &mut self,
        episodes: &[Episode],
        per_task: usize,
        settings: &Ppo,
        mut stream: Stream,
        stop: &Stop,
    ) -> Result<Report> {
        let objective = Objective {
            episodes,
            targets: targets(episodes, per_task, settings),
            settings,
            entropy_weight: self.entropy_weight(settings),
            stop,
        };
        let rate = self.rate(settings);
        let mut order: Vec<usize> = (0..episodes.len()).collect();
        let mut measured = Vec::new();
        let mut steps = 0;
        let mut finite = true;
        let mut grad_norms = Default::default();
        'passes: for _ in 0..settings.passes {
            order.shuffle(&mut stream);
            for minibatch in even_parts(&order, settings.minibatches) {
                let (gradient, measures) = objective.differentiate(&self.policy, minibatch)?;
                finite = (measures.policy_loss + measures.value_loss + gradient.norm).is_finite();
                let too_far = f64::from(measures.kl()) > KL_STOP * settings.target_kl;
                measured.push(measures);
                if self.is_debugging() {
                    let norm = |entry: &Entry| {
                        (entry.name.clone(), squared_norm(&gradient.values()[entry.place.clone()]).sqrt())
                    };
                    grad_norms = self.policy.layout.entries.0.iter().map(norm).collect();
                }
                if !finite || too_far {
                    break 'passes;
                }
                self.adam.step(&mut self.policy, gradient, rate, settings.max_grad_norm);
                steps += 1;
            }
        }
        let mut report = Report {
            entropy_weight: objective.entropy_weight as f32,
            explained_variance: objective.explained_variance(),
            optimizer_steps: if finite { steps } else { 0 },
            grad_norms,
            ..Report::of(&measured, &self.policy.spec, settings.clip as f32)
        };
        report.anomalies.extend((!finite).then_some(Anomaly::NonFinite));
        Ok(report)
    }

    pub fn save(&self, archive: &mut Archive) {
        self.adam.save(archive);
        archive.put_field("updates", &self.updates);
        archive.put_field("watch", &self.anomalies);
        self.policy.save(archive);
    }

    pub fn load(spec: Spec, archive: &Archive) -> Result<Self, String> {
        let policy = Policy::load(spec, archive)?;
        Ok(Self {
            adam: Adam::load(policy.spec.parameters(), archive)?,
            policy,
            updates: archive.field("updates")?,
            anomalies: archive.field("watch")?,
        })
    }
}

/// The loss on one round's episodes.
pub(super) struct Objective<'a> {
    pub episodes: &'a [Episode],
    pub targets: Vec<Vec<StepTarget>>,
    pub settings: &'a Ppo,
    pub entropy_weight: f64,
    pub stop: &'a Stop,
}

impl Objective<'_> {
    pub fn differentiate(&self, policy: &Policy, minibatch: &[usize]) -> Result<(Gradient, Measures)> {
        let steps = || minibatch.iter().flat_map(|&episode| &self.episodes[episode].steps);
        let counts: Vec<usize> = (0..policy.spec.heads.len())
            .map(|head| steps().filter(|step| step.chose(head)).count())
            .collect();
        let mut measures = Measures { steps: steps().count(), ..Measures::default() };
        let (network, shards) =
            (PolicyNetwork::new(policy), shards(self.episodes, minibatch).into_par_iter());
        let parts = shards
            .map(|shard| self.on_shard(policy, &network, shard, &counts, measures.steps))
            .collect::<Result<Vec<_>>>()?;
        let mut gradients = Vec::new();
        for (gradient, part) in parts {
            gradients.push(gradient);
            measures.policy_loss += part.policy_loss;
            measures.value_loss += part.value_loss;
            measures.samples.extend(part.samples);
        }
        let gradient = Gradient::sum(gradients);
        measures.grad_norm = gradient.norm;
        Ok((gradient, measures))
    }

    /// A shard's share of a minibatch of `steps` steps, in which each head chose `counts` times.
    fn on_shard(
        &self,
        policy: &Policy,
        network: &PolicyNetwork,
        shard: &[usize],
        counts: &[usize],
        steps: usize,
    ) -> Result<(Vec<f32>, Measures)> {
        self.stop.check()?;
        let Ppo { clip, value_clip, value_weight, .. } = *self.settings;
        let (mut replay, mut measures) =
            (Replay::new(policy, network, self.episodes, shard), Measures::default());

        let (values, mut gradients) = (replay.values(false), Vec::new());
        for ((&value, step), &(episode, time)) in values.output.iter().zip(&replay.steps).zip(&replay.places)
        {
            let (target, before) = (self.targets[episode][time].value, step.estimate.value);
            let past_limit =
                value_clip.map(|limit| limit as f32).filter(|&limit| (value - before).abs() > limit);
            let clipped = past_limit.map(|limit| before + limit.copysign(value - before) - target);
            // The larger error counts, and a clipped one has no gradient.
            let clipped = clipped.filter(|clipped| clipped.abs() > (value - target).abs());
            measures.value_loss += 0.5 * clipped.unwrap_or(value - target).powi(2) / steps as f32;
            gradients.push(clipped.map_or(value - target, |_| 0.0) * value_weight as f32 / steps as f32);
        }
        replay.learn_values(&values, gradients);

        for (head, spec) in policy.spec.heads.iter().enumerate() {
            let share = (counts[head] as f32).recip();
            let entropy = -share * (spec.entropy_weight * self.entropy_weight) as f32;
            // With this the bonus is, but for a constant, the negated KL divergence from the prior.
            let prior = entropy * self.settings.prior_strength() as f32;
            replay.learn_choices(head, |step, place, choice| {
                let target = self.targets[place.0][place.1];
                let advantage = if head == 0 { target.op_advantage } else { target.advantage };
                let ratio = (choice.log_prob - step.estimate.log_probs[head]).exp();
                let plain = ratio * advantage;
                let clipped = ratio.clamp(1.0 - clip as f32, 1.0 + clip as f32) * advantage;
                measures.policy_loss -= share * plain.min(clipped);
                measures.samples.push(Sample { place, head, ratio, entropy: choice.entropy });
                LogitGradients {
                    log_prob: if clipped < plain { 0.0 } else { -share * plain },
                    entropy,
                    prior,
                }
            });
        }
        Ok((replay.gradient(), measures))
    }

    /// The share of the returns' variance that the rollout's values foresaw.
    fn explained_variance(&self) -> f32 {
        let returns = self.targets.iter().flatten().map(|target| target.value);
        let values = self.episodes.iter().flat_map(|episode| &episode.steps).map(|step| step.estimate.value);
        1.0 - moments(returns.clone().zip(values).map(|(actual, foreseen)| actual - foreseen)).1
            / moments(returns).1.max(1e-12)
    }
}
