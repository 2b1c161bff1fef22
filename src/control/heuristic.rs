//! The rule-based controller: germinate on a plateau, and keep what contributes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use esper_base::Result;

use super::{Controller, Decision, Observations, Round, Situation};
use crate::lifecycle::{Action, Curve, Op, SeedStage, SeedView, Speed, Style, Target, Tempo};
use crate::scene::{Blueprint, Scene};

const MIN_PLATEAU: usize = 3;
const FIRST_EPOCH: usize = 5;
/// Epochs after a prune in which nothing germinates.
const PRUNE_REST: usize = 5;
/// A seed goes once its stage has lasted this many epochs and cost this many points.
const COSTLY_STAGE: (usize, f32) = (5, 2.0);
/// Contributions, in points, above which the host leans on a seed, and above which it is kept.
const LEANED_ON: f32 = 0.1;
const WORTH_KEEPING: f32 = 0.5;
const PRUNE_PENALTY: f32 = 2.0;
const PENALTY_HALF_LIFE: usize = 10;
const SKIPPED_FROM: f32 = 1.0;

pub(super) struct Heuristic {
    offered: Vec<Blueprint>,
    memories: Vec<Memory>,
}

/// What it remembers of one episode.
#[derive(Debug, Clone, Default)]
struct Memory {
    /// The next blueprint's place in the rotation.
    turn: usize,
    penalties: BTreeMap<Blueprint, f32>,
    last_prune: Option<usize>,
}

impl Heuristic {
    pub fn new(scene: &Scene) -> Self {
        Self { offered: scene.menu().offered, memories: Vec::new() }
    }
}

impl Controller for Heuristic {
    fn begin(&mut self, round: &Round) {
        self.memories = vec![Memory::default(); round.envs()];
    }

    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        Ok(observations
            .situations()
            .zip(&mut self.memories)
            .map(|(situation, memory)| memory.choose(situation, &self.offered))
            .collect())
    }
}

impl Memory {
    fn choose(&mut self, situation: Situation, offered: &[Blueprint]) -> Decision {
        let epoch = situation.signals.epoch;
        if epoch.is_multiple_of(PENALTY_HALF_LIFE) {
            self.penalties.values_mut().for_each(|penalty| *penalty /= 2.0);
        }
        // Read from the slots, so that the governor's prunes count too.
        if situation.slots.iter().any(|slot| slot.stage == SeedStage::Pruned) {
            self.last_prune = Some(epoch - 1);
        }
        let seeds = situation.slots.iter().enumerate().filter(|(_, slot)| slot.stage.is_live());
        let mut live: Vec<_> =
            seeds.filter_map(|(index, slot)| Some((index, slot.stage, slot.seed.as_ref()?))).collect();
        if live.is_empty() {
            return self.germinate(situation, offered);
        }
        live.sort_by_key(|&(_, stage, _)| Reverse(stage));
        for (slot, stage, seed) in live {
            if let Some(decision) =
                judge(slot, stage, seed).filter(|decision| situation.masks.allows(decision.action))
            {
                if decision.action.op() == Op::Prune {
                    *self.penalties.entry(seed.blueprint).or_default() += PRUNE_PENALTY;
                }
                return decision;
            }
        }
        Decision::new(Action::Wait, "a live seed needs more time")
    }

    fn germinate(&mut self, situation: Situation, offered: &[Blueprint]) -> Decision {
        let signals = situation.signals;
        if !signals.stabilised || signals.plateau_epochs < MIN_PLATEAU || signals.epoch < FIRST_EPOCH {
            return Decision::new(Action::Wait, "the host has not reached a plateau");
        }
        if self.last_prune.is_some_and(|epoch| signals.epoch < epoch + PRUNE_REST) {
            return Decision::new(Action::Wait, "the last prune is recent");
        }
        let Some(slot) =
            (0..situation.slots.len()).find(|&slot| situation.masks.allows_op(Op::Germinate, slot))
        else {
            return Decision::new(Action::Wait, "no slot is free");
        };
        let (style, tempo, target) = (Style::SigmoidAdd, Tempo::Medium, Target::Full);
        let at = |turn: usize| offered[turn % offered.len()];
        let action = |turn: usize| Action::Germinate { slot, blueprint: at(turn), style, tempo, target };
        let mut open =
            (self.turn..self.turn + offered.len()).filter(|&turn| situation.masks.allows(action(turn)));
        let is_clean =
            |&turn: &usize| self.penalties.get(&at(turn)).is_none_or(|&penalty| penalty < SKIPPED_FROM);
        let turn = open.clone().find(is_clean).or_else(|| open.next()).unwrap_or(self.turn);
        self.turn = turn + 1;
        Decision::new(action(turn), "the host is stable and on a plateau")
    }
}

/// What a live seed deserves, legal or not; `None` while a held seed awaits its contribution.
fn judge(slot: usize, stage: SeedStage, seed: &SeedView) -> Option<Decision> {
    let prune = Action::Prune { slot, speed: Speed::Instant, curve: Curve::Linear };
    let (action, reason) = if seed.epochs_in_stage >= COSTLY_STAGE.0 && seed.gain_in_stage <= -COSTLY_STAGE.1
    {
        (prune, "its stage has cost 2 points")
    } else if stage != SeedStage::Holding {
        (Action::Advance { slot }, "it is ready for its next stage")
    } else if seed.contribution_age.is_none() {
        return None;
    } else if seed.blueprint.narrows() && seed.contribution >= 0.0 {
        (Action::Fossilize { slot }, "the host does as well without those channels")
    } else if seed.contribution > LEANED_ON && seed.gain_since_germination < 0.0 {
        (prune, "the host leans on it, though accuracy has fallen")
    } else if seed.contribution > WORTH_KEEPING {
        (Action::Fossilize { slot }, "it contributes over half a point")
    } else {
        (prune, "it contributes too little")
    };
    Some(Decision::new(action, reason))
}
