//! The controllers that a scene can name. Those that need no judgement are defined here too.

use std::collections::BTreeSet;

use esper_base::Result;
use esper_base::random::Stream;
use esper_network::Layout;
use rand::seq::IteratorRandom;

use super::heuristic::Heuristic;
use super::rescale::Rescale;
use super::{
    Controller, Decision, Observations, Round, SharedLearner, Situation, Trainee, policy_spec,
    starting_policy,
};
use crate::lifecycle::{Action, HEADS, HeadIndices, SeedStage};
use crate::ppo::Learner;
use crate::scene::{ControllerKind, Planting, Scene};

/// The scene's own controller, before any learning.
pub(crate) fn controller_for(scene: &Scene) -> Result<Box<dyn Controller>> {
    Ok(match &scene.controller {
        ControllerKind::Static => Box::new(Static),
        ControllerKind::Random => Box::new(Random::default()),
        ControllerKind::Schedule(plantings) => Box::new(Schedule::new(plantings, scene)),
        ControllerKind::Heuristic => Box::new(Heuristic::new(scene)),
        &ControllerKind::Rescale { scale, .. } => Box::new(Rescale::new(scene, scale)),
        ControllerKind::Ppo => Box::new(Trainee::new(SharedLearner::new(Learner::new(starting_policy(
            scene,
            policy_spec(scene),
        )?)))),
    })
}

struct Static;

impl Controller for Static {
    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        Ok(observations.situations().map(|_| Decision::new(Action::Wait, "never acts")).collect())
    }
}

/// Uniform over the legal ops, then over each head.
#[derive(Default)]
struct Random(Vec<Stream>);

impl Controller for Random {
    fn begin(&mut self, round: &Round) {
        self.0 = round.streams();
    }

    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        let draw = |(situation, stream): (Situation, &mut Stream)| {
            let mut choices = HeadIndices::default();
            for head in HEADS {
                let mask = situation.masks.of_head(head, &choices);
                choices[head as usize] =
                    (0..u64::BITS as u8).filter(|choice| mask >> choice & 1 == 1).choose(stream).unwrap_or(0);
            }
            Decision::new(Action::from_choices(&choices, observations.space()), "drawn uniformly")
        };
        Ok(observations.situations().zip(&mut self.0).map(draw).collect())
    }
}

/// Takes each listed seed as far as its target lets it go, without waiting.
struct Schedule {
    listed: Vec<Listed>,
    /// Whether it acts in every slot that can move, and not only in one.
    is_at_once: bool,
}

/// A [`Planting`] with its names looked up.
struct Listed {
    slot: usize,
    germination: Action,
    from_epoch: usize,
    /// How many are listed before it in its slot.
    turn: usize,
}

impl Schedule {
    fn new(plantings: &[Planting], scene: &Scene) -> Self {
        let names = scene.slot_names();
        let located = |(index, planting): (usize, &Planting)| {
            let slot = names.iter().position(|name| *name == planting.slot)?;
            let &Planting { blueprint, style, tempo, target, from_epoch, .. } = planting;
            Some(Listed {
                slot,
                germination: Action::Germinate { slot, blueprint, style, tempo, target },
                from_epoch,
                turn: plantings[..index].iter().filter(|earlier| earlier.slot == planting.slot).count(),
            })
        };
        Self {
            listed: plantings.iter().enumerate().filter_map(located).collect(),
            is_at_once: scene.reuse_slots,
        }
    }

    fn choose(&self, situation: Situation, layout: &Layout) -> Decision {
        let next_step = |&Listed { slot, germination, from_epoch, turn }: &Listed| {
            let (rank, action, reason) = match situation.slots[slot].stage {
                SeedStage::Germinated | SeedStage::Training => {
                    (0, Action::Advance { slot }, "a listed seed is not blending yet")
                }
                SeedStage::Dormant
                    if situation.signals.epoch >= from_epoch && layout.departed[slot] == turn =>
                {
                    (1, germination, "a listed slot is empty")
                }
                SeedStage::Blending => (2, Action::Advance { slot }, "a listed seed is fully blended"),
                SeedStage::Holding => (3, Action::Fossilize { slot }, "a listed seed is holding"),
                _ => return None,
            };
            situation.masks.allows(action).then(|| (rank, Decision::new(action, reason)))
        };
        let mut steps = Vec::from_iter(self.listed.iter().filter_map(next_step));
        steps.sort_by_key(|(rank, _)| *rank);
        let mut slots = BTreeSet::new();
        steps.retain(|(_, step)| (self.is_at_once || slots.is_empty()) && slots.insert(step.action.slot()));
        let steps = steps.into_iter().map(|(_, step)| step);
        steps.reduce(Decision::and).unwrap_or_else(|| Decision::new(Action::Wait, "no listed slot can move"))
    }
}

impl Controller for Schedule {
    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        Ok(observations
            .situations()
            .enumerate()
            .map(|(env, situation)| self.choose(situation, observations.layout(env)))
            .collect())
    }
}
