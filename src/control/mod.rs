//! Controllers, what they observe, and what they are paid.

mod built_in;
mod description;
mod explanation;
mod heuristic;
mod learned;
mod observation;
#[cfg(test)]
mod pins;
mod policy_file;
mod policy_shape;
mod ragged_recording;
mod recording;
mod rescale;
mod reward;
mod signals;
mod situation;
#[cfg(test)]
mod tests;
mod turn;

use std::any::Any;
use std::borrow::Cow;

use esper_base::Result;
use esper_base::random::{Key, Purpose, Stream};
use rand::RngExt;

pub(crate) use self::built_in::controller_for;
pub(crate) use self::description::{Describer, Probes, ROW_SIZES};
pub(crate) use self::explanation::labelled_probabilities;
pub(crate) use self::learned::{Learned, SharedLearner, Trainee};
pub use self::observation::Observations;
pub use self::observation::observation_size;
pub(crate) use self::policy_file::{
    TrainingCost, is_general, is_same_policy, load_policy, policy_file, policy_kind, save_policy,
    starting_policy, stored_training,
};
pub(crate) use self::policy_shape::policy_spec;
pub(crate) use self::recording::{Recording, save_recording};
pub(crate) use self::rescale::forced;
pub(crate) use self::reward::{ROLLBACK_PENALTY, RewardModel, Standing};
pub use self::signals::{ActionFeedback, Signals};
pub use self::situation::Situation;
pub(crate) use self::turn::step_of;
use crate::lifecycle::Action;
use crate::ppo::{Draw, Step};
pub(crate) use crate::scene::POLICY;

/// Chooses what to do with every host after every epoch but the last.
pub trait Controller: Any + Send + Sync {
    /// Called when a round starts, to forget the last one.
    fn begin(&mut self, _round: &Round) {}

    /// Returns a decision for each environment, in order. An action that the masks do not allow is
    /// refused and changes nothing. An error ends the run.
    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>>;
}

/// The round that is starting.
#[derive(Debug, Clone, Copy)]
pub struct Round {
    pub(crate) key: Key,
    pub(crate) envs: usize,
}

impl Round {
    /// The number of environments.
    pub fn envs(&self) -> usize {
        self.envs
    }

    /// A seed for a controller's random choices in `env`, fixed by the scene's seed and the round.
    pub fn seed(&self, env: usize) -> u64 {
        self.stream(env).random()
    }

    fn stream(&self, env: usize) -> Stream {
        Key { env, ..self.key }.stream(Purpose::Actions)
    }

    fn streams(&self) -> Vec<Stream> {
        (0..self.envs).map(|env| self.stream(env)).collect()
    }
}

/// An action, and why it was chosen. [`Decision::and`] adds actions on other slots.
#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub(crate) action: Action,
    pub(crate) reason: Reason,
    /// Those that a widening or a narrowing adds or takes, if not its blueprint's share.
    pub(crate) units: Option<usize>,
    pub(crate) others: Vec<Self>,
    /// What a policy saw and drew for it and for the others. Empty for a rule, which is recorded by its first action.
    pub(crate) steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reason {
    Rule(Cow<'static, str>),
    Policy(Box<Draw>),
}

impl Decision {
    /// `reason` goes into the decision's event.
    pub fn new(action: Action, reason: impl Into<Cow<'static, str>>) -> Self {
        Self::for_reason(action, Reason::Rule(reason.into()))
    }

    fn for_reason(action: Action, reason: Reason) -> Self {
        Self { action, reason, units: None, others: Vec::new(), steps: Vec::new() }
    }

    /// Takes `other` too, after this. A slot takes one action in an epoch, and each must fit the caps beside those before it.
    pub fn and(mut self, other: Self) -> Self {
        self.others.extend(other.each());
        self
    }

    /// Each of its actions by itself.
    pub(crate) fn each(mut self) -> impl Iterator<Item = Self> {
        let others = std::mem::take(&mut self.others);
        [self].into_iter().chain(others)
    }
}
