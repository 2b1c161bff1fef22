//! The policy as a controller: learning in a run, or frozen and greedy after one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Controller, Decision, Observations, Reason, Round, observation_size};
use crate::error::{Error, Result, refuse};
use crate::lifecycle::{Action, HEADS, Head, Op};
use crate::ppo::{Actor, Draw, HeadSpec, Inputs, Learner, Policy, Spec};
use crate::random::{Key, Purpose};
use crate::scene::{Blueprint, Scene};
use crate::tensor::{Archive, Format};

pub(crate) const POLICY: &str = "policy.safetensors";
const FORMAT: Format = Format { kind: "policy", migrations: &[] };

pub(crate) fn policy_spec(slots: usize) -> Spec {
    let head = |head: Head| HeadSpec {
        name: head.name(),
        choices: head.size(slots),
        hidden: if head == Head::Blueprint { vec![256, 128] } else { vec![128] },
        entropy_weight: match head {
            Head::Op | Head::Slot => 1.0,
            Head::Style | Head::Target => 1.2,
            Head::Speed | Head::Curve => 1.3,
            Head::Blueprint | Head::Tempo => 1.5,
        },
    };
    let (observation, vocabulary) = (observation_size(slots), Blueprint::ALL.len());
    Spec {
        observation,
        tokens: slots,
        vocabulary,
        embedding: 4,
        width: 256,
        critic_hidden: 128,
        // The op and the slot: what suits one slot need not suit another.
        leading_heads: 2,
        heads: HEADS.map(head).into(),
    }
}

pub(crate) fn save_policy(policy: &Policy, path: &Path) -> Result<()> {
    let mut archive = Archive::default();
    archive.put_field("slots", &policy.spec.tokens);
    policy.save(&mut archive)?;
    archive.write(path, FORMAT)
}

/// The policy file that `source` names: itself, or the one in that folder.
pub(crate) fn policy_file(source: &Path) -> Result<PathBuf> {
    let file = if source.is_dir() { source.join(POLICY) } else { source.to_owned() };
    if !file.exists() {
        refuse!(
            "there is no policy at {}; --policy and --init-policy take a Ppo run that has finished a round, pretrain's output, or a policy file",
            file.display()
        );
    }
    Ok(file)
}

/// Whether `now` names the policy that `then` did: the same file's bytes or, if `then` is gone, as after a
/// move, the same name.
pub(crate) fn is_same_policy(then: &Path, now: &Path) -> bool {
    let bytes = |source: &Path| std::fs::read(policy_file(source).ok()?).ok();
    then == now || bytes(then).map_or(then.file_name() == now.file_name(), |then| Some(then) == bytes(now))
}

/// The policy that learning starts from: `ppo.init_policy`, or else random weights.
pub(crate) fn starting_policy(scene: &Scene) -> Result<Policy> {
    let slots = scene.slots.len();
    match &scene.ppo.init_policy {
        Some(source) => load_policy(source, slots),
        None => Policy::new(policy_spec(slots), Key::of_run(scene.seed).stream(Purpose::PolicyWeights)),
    }
}

/// Reads the policy that `source` names, for a scene of `slots` slots.
pub(crate) fn load_policy(source: &Path, slots: usize) -> Result<Policy> {
    let path = &policy_file(source)?;
    let load = || {
        let archive = Archive::read(path, FORMAT)?;
        let trained: usize = archive.field("slots")?;
        if trained != slots {
            return Err(format!("this policy was trained for {trained} slots, but the scene has {slots}"));
        }
        Policy::load(policy_spec(slots), &archive)
    };
    load().map_err(|cause| Error::in_file(path, cause))
}

fn query(actor: &mut Option<Actor>, policy: &Policy, observations: &Observations) -> Result<Vec<Draw>> {
    let mask = |env: usize, head: usize, op: usize| {
        let (head, op) = (HEADS[head], Op::ALL[op]);
        op.uses(head).then(|| observations.situation(env).masks.of_head(head, op))
    };
    let actor = actor
        .as_mut()
        .ok_or_else(|| Error::Failure("the policy was asked to decide before its round began".to_owned()))?;
    actor.act(
        policy,
        &Inputs { observations: observations.features(), tokens: observations.blueprints(), mask: &mask },
    )
}

fn decisions(draws: Vec<Draw>) -> Vec<Decision> {
    draws
        .into_iter()
        .map(|draw| Decision {
            action: Action::from_choices(&draw.choices),
            reason: Reason::Policy(Box::new(draw)),
        })
        .collect()
}

/// The probability of each choice that was made.
pub(super) fn explain(draw: &Draw) -> String {
    let used = HEADS
        .iter()
        .zip(&draw.probabilities)
        .zip(&draw.choices)
        .filter(|((_, probabilities), _)| !probabilities.is_empty());
    let parts = used.map(|((head, probabilities), &choice)| {
        format!("p({})={:.2}", head.name(), probabilities[usize::from(choice)])
    });
    parts.collect::<Vec<_>>().join(" ")
}

/// A policy in training, which draws its actions.
pub(crate) struct Trainee {
    pub learner: Learner,
    actor: Option<Actor>,
}

impl Trainee {
    pub fn new(learner: Learner) -> Self {
        Self { learner, actor: None }
    }

    /// For each environment, Q of its final observation and of an op drawn there.
    pub fn bootstrap(&mut self, observations: &Observations) -> Result<Vec<f32>> {
        Ok(query(&mut self.actor, &self.learner.policy, observations)?
            .iter()
            .map(|draw| draw.estimate.value)
            .collect())
    }
}

impl Controller for Trainee {
    fn begin(&mut self, round: &Round) {
        self.actor = Some(Actor::new(round.streams(), false));
    }

    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        query(&mut self.actor, &self.learner.policy, observations).map(decisions)
    }
}

/// A trained policy, frozen with its normaliser, which takes its likeliest actions.
pub(crate) struct Learned {
    policy: Arc<Policy>,
    actor: Option<Actor>,
}

impl Learned {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, actor: None }
    }
}

impl Controller for Learned {
    fn begin(&mut self, round: &Round) {
        self.actor = Some(Actor::new(round.streams(), true));
    }

    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        query(&mut self.actor, &self.policy, observations).map(decisions)
    }
}
