//! What is legal. Masks and execution both come from [`Rules::masks`].

use super::{Action, ActionSpace, Blend, GradientHealth, Head, Op, SeedStage};
use crate::scene::{Blueprint, Scene};

/// Epochs that a seed must have existed before it can be pruned.
const MIN_PRUNE_AGE: usize = 3;

/// A seed as controllers see it. Accuracies are in points.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct SeedView {
    /// What it was built from.
    pub blueprint: Blueprint,
    /// How it joins the host.
    pub blend: Blend,
    /// Its parameter count, with the gate's while the blend is Gate.
    pub parameters: usize,
    /// Its weight in the network.
    pub alpha: f32,
    /// The alpha that it is at or heading for.
    pub alpha_target: f32,
    /// How much alpha changed before this epoch.
    pub alpha_change: f32,
    /// The epochs until its ramp ends; 0 if it is not ramping.
    pub ramp_epochs_left: usize,
    /// Epochs since it germinated.
    pub age: usize,
    /// Epochs in its stage.
    pub epochs_in_stage: usize,
    /// The host's rise in accuracy since the stage began.
    pub gain_in_stage: f32,
    /// The host's rise in accuracy since the seed germinated.
    pub gain_since_germination: f32,
    /// The accuracy lost by switching it off; 0 until that is measured.
    pub contribution: f32,
    /// The smoothed change in its contribution.
    pub velocity: f32,
    /// Epochs since its contribution was measured, if it ever was.
    pub contribution_age: Option<usize>,
    /// The sum of its interactions with other seeds.
    pub interaction_sum: f32,
    /// The largest of them.
    pub interaction_max: f32,
    /// Its gradients in this epoch.
    pub gradients: GradientHealth,
    /// Its gradient health an epoch ago.
    pub previous_health: f32,
}

/// A slot as controllers see it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct SlotView {
    /// The seed's stage or, without a seed, the slot's.
    pub stage: SeedStage,
    /// The seed, from Germinated to Fossilized.
    pub seed: Option<SeedView>,
}

impl SlotView {
    /// Whether the slot's own state allows `op`.
    pub(crate) fn allows(&self, op: Op) -> bool {
        let Some(seed) = &self.seed else {
            return op == Op::Germinate && self.stage == SeedStage::Dormant;
        };
        let settled = seed.ramp_epochs_left == 0;
        match (op, self.stage) {
            (Op::SetAlphaTarget, SeedStage::Blending | SeedStage::Holding) => settled,
            (Op::Prune, stage) => stage.is_live() && settled && seed.age >= MIN_PRUNE_AGE,
            (Op::Fossilize, SeedStage::Holding) | (Op::Advance, SeedStage::Germinated) => true,
            (Op::Advance, SeedStage::Training) => seed.epochs_in_stage >= 1,
            (Op::Advance, SeedStage::Blending) => settled && seed.alpha == 1.0,
            _ => false,
        }
    }
}

/// The part of a scene that bears on legality.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    max_seeds: usize,
    auto_advance: bool,
    blueprints: u64,
}

impl Rules {
    pub fn of(scene: &Scene) -> Self {
        let offered = scene.menu().offered.into_iter();
        Self {
            max_seeds: scene.max_seeds.unwrap_or(usize::MAX),
            auto_advance: scene.auto_advance,
            blueprints: offered.map(|blueprint| 1 << blueprint as u32).sum(),
        }
    }

    /// The legal actions of a host with these slots.
    pub fn masks(&self, slots: &[SlotView]) -> Masks {
        let mut masks = Masks { slots: [0; _], blueprints: self.blueprints };
        for (index, slot) in slots.iter().enumerate() {
            for &op in Op::ALL {
                masks.slots[op as usize] |= u64::from(slot.allows(op)) << index;
            }
        }
        if slots.iter().filter(|slot| slot.seed.is_some()).count() >= self.max_seeds {
            masks.slots[Op::Germinate as usize] = 0;
        }
        if self.auto_advance {
            masks.slots[Op::Advance as usize] = 0;
        }
        masks
    }
}

/// The legal actions of one host. Only the impossible is excluded, and Wait never is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Masks {
    /// For each op, a bit for each slot that it is legal for.
    slots: [u64; Op::ALL.len()],
    blueprints: u64,
}

impl Masks {
    /// Whether `op` is legal for `slot`.
    pub fn allows_op(&self, op: Op, slot: usize) -> bool {
        op == Op::Wait || (slot < u64::BITS as usize && self.slots[op as usize] >> slot & 1 == 1)
    }

    /// Whether `action` is legal. Under strict gates a legal action can still fail.
    pub fn allows(&self, action: Action) -> bool {
        let offered = match action {
            Action::Germinate { blueprint, .. } => self.blueprints >> blueprint as u32 & 1 == 1,
            _ => true,
        };
        offered && self.allows_op(action.op(), action.slot().unwrap_or(0))
    }

    /// A bit for each value that `head` may take beside `op`; 0 if the op does not use the head.
    pub(crate) fn of_head(&self, head: Head, op: Op) -> u64 {
        match head {
            _ if !op.uses(head) => 0,
            Head::Op => Op::ALL
                .iter()
                .map(|&op| u64::from(op == Op::Wait || self.slots[op as usize] != 0) << op as u32)
                .sum(),
            Head::Slot => self.slots[op as usize],
            Head::Blueprint => self.blueprints,
            _ => (1 << head.size(ActionSpace::default())) - 1,
        }
    }
}
