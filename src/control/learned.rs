//! The policy as a controller: learning in a run, or frozen and greedy after one.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use esper_base::random::{Key, Purpose};
use esper_base::{Error, Result, Stop};

use super::turn::Turn;
use super::{Controller, Decision, Observations, Round};
use crate::lifecycle::{HEADS, Op};
use crate::ppo::{Actor, Draw, Episode, Inputs, Learner, Policy, Report};
use crate::scene::Scene;

/// One action for each of the `turns`.
fn query(actor: &mut Option<Actor>, policy: &Policy, turns: &[&mut Turn]) -> Result<Vec<Draw>> {
    let mask = |row: usize, head: usize, choices: &[u8]| {
        let (head, op) = (HEADS[head], Op::ALL[usize::from(choices[0])]);
        op.uses(head).then(|| turns[row].masks().of_head(head, choices))
    };
    let actor = actor
        .as_mut()
        .ok_or_else(|| Error::Failure("the policy was asked to decide before its round began".to_owned()))?;
    let (episodes, observed): (Vec<_>, Vec<_>) = turns.iter().map(|turn| (turn.env, turn.observed())).unzip();
    actor.act(policy, &Inputs { episodes: &episodes, observed: &observed, mask: &mask })
}

/// Asks the policy again and again for each environment, until it waits there or nothing else is open.
fn decisions(
    actor: &mut Option<Actor>,
    policy: &Policy,
    observations: &Observations,
) -> Result<Vec<Decision>> {
    let mut turns = Turn::all(observations);
    let mut open: Vec<&mut Turn> = turns.iter_mut().collect();
    while !open.is_empty() {
        let mut draws = query(actor, policy, &open)?.into_iter();
        open.retain_mut(|turn| draws.next().is_some_and(|draw| turn.take(draw, policy.spec.acts_once())));
    }
    Ok(turns.into_iter().filter_map(Turn::decision).collect())
}

/// A learner that belongs to no world. Each world that plays its policy has a handle on it.
#[derive(Clone)]
pub(crate) struct SharedLearner(Arc<RwLock<Learner>>);

impl SharedLearner {
    pub fn new(learner: Learner) -> Self {
        Self(Arc::new(RwLock::new(learner)))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Learner> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The update at the end of `round`, whose `episodes` come in groups that shared a task.
    pub fn update(&self, scene: &Scene, round: Key, episodes: &[Episode], stop: &Stop) -> Result<Report> {
        self.write().update(
            episodes,
            scene.group_size(),
            &scene.ppo,
            round.stream(Purpose::Minibatches),
            stop,
        )
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Learner> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A policy in training, which draws its actions.
pub(crate) struct Trainee {
    pub learner: SharedLearner,
    /// Whether its world's episodes are all that an update learns from, so that the world makes it.
    pub is_alone: bool,
    actor: Option<Actor>,
}

impl Trainee {
    pub fn new(learner: SharedLearner) -> Self {
        Self { learner, is_alone: true, actor: None }
    }

    /// In one of several worlds, whose episodes are gathered for one update.
    pub fn among_others(learner: SharedLearner) -> Self {
        Self { is_alone: false, ..Self::new(learner) }
    }

    /// For each environment, Q of its final observation and of an op drawn there.
    pub fn bootstrap(&mut self, observations: &Observations) -> Result<Vec<f32>> {
        let mut turns = Turn::all(observations);
        Ok(query(&mut self.actor, &self.learner.read().policy, &Vec::from_iter(&mut turns))?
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
        decisions(&mut self.actor, &self.learner.read().policy, observations)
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
        decisions(&mut self.actor, &self.policy, observations)
    }
}
