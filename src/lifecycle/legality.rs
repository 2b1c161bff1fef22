//! What is legal. Masks and execution both come from [`Rules::masks`].

use esper_network::{Catalog, Layout, SeedKey};

use super::{Action, ActionSpace, Blend, BlueprintSet, Ceiling, GradientHealth, Head, Op, SeedStage, Style};
use crate::scene::{Blueprint, Caps, MAX_SLOTS, Scene};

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
    /// The parameters that it adds, with the gate's while the blend is Gate. For one that narrows, those that it takes away.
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
#[derive(Debug, Clone)]
pub(crate) struct Rules {
    max_seeds: usize,
    caps: Caps,
    pub ceiling: Option<Ceiling>,
    auto_advance: bool,
    /// Whether what can grow in an empty slot depends on the rest of the network.
    varies: bool,
    /// What would be open without a cap, before any op is.
    uncapped: Masks,
}

impl Rules {
    pub fn new(scene: &Scene, catalog: &Catalog) -> Self {
        let space = ActionSpace::of(scene);
        let mut blueprints = [BlueprintSet::default(); MAX_SLOTS];
        for (slot, fitting) in blueprints[..space.slots].iter_mut().enumerate() {
            *fitting = (0..space.blueprints.len())
                .filter(|&index| catalog.fits(slot, space.blueprints[index]))
                .collect();
        }
        Self {
            max_seeds: scene.max_seeds.unwrap_or(usize::MAX),
            caps: scene.caps(),
            ceiling: Ceiling::new(scene, catalog),
            auto_advance: scene.auto_advance,
            varies: scene.caps().are_set()
                || catalog.menu.offered.iter().any(|blueprint| blueprint.reshapes()),
            uncapped: Masks {
                space,
                slots: [0; _],
                blueprints,
                with_gate: blueprints,
                may_gain_gate: u64::MAX,
                reshaping: 0,
            },
        }
    }

    pub fn space(&self) -> ActionSpace {
        self.uncapped.space
    }

    /// The legal actions after `epoch` of a host with these slots and this layout.
    pub fn masks(&self, slots: &[SlotView], layout: &Layout, epoch: usize) -> Masks {
        let mut masks = self.uncapped;
        if self.varies {
            self.exclude_what_has_no_room(slots, layout, &mut masks);
        }
        for (index, slot) in slots.iter().enumerate() {
            for &op in Op::ALL {
                let has_choice = op != Op::Germinate || masks.blueprints[index].0 != 0;
                masks.slots[op as usize] |= u64::from(has_choice && slot.allows(op)) << index;
            }
        }
        if slots.iter().filter(|slot| slot.seed.is_some()).count() >= self.max_seeds {
            masks.slots[Op::Germinate as usize] = 0;
        }
        if self.auto_advance {
            masks.slots[Op::Advance as usize] = 0;
        }
        // Above a cap, nothing may undo or hold up a narrowing.
        if let Some(ceiling) = self.ceiling.as_ref().filter(|ceiling| ceiling.is_above_caps(layout)) {
            [Op::SetAlphaTarget, Op::Prune].into_iter().for_each(|op| masks.slots[op as usize] = 0);
            masks.slots[Op::Germinate as usize] *= u64::from(ceiling.has_time(layout, epoch));
        }
        masks
    }

    /// What is left of them once the slots in `acted_on`, a bit for each, have had their action, and led to `layout`.
    pub fn masks_after(&self, acted_on: u64, slots: &[SlotView], layout: &Layout, epoch: usize) -> Masks {
        let mut masks = self.masks(slots, layout, epoch).without(acted_on);
        masks.slots[Op::Germinate as usize] *= u64::from(self.seeds_to_spare(layout) > 0);
        masks
    }

    /// The units that the seed `key` would add or take, if it can grow and stays within the caps. They may be `wanted`.
    pub fn room_for(&self, layout: &Layout, key: SeedKey, wanted: Option<usize>) -> Option<usize> {
        let is_free = key.blueprint.narrows() || !self.caps.are_set();
        layout
            .units_for(key, wanted)
            .filter(|&units| is_free || self.caps.allow(layout.size_with(key, units)))
    }

    pub fn seeds_to_spare(&self, layout: &Layout) -> usize {
        self.max_seeds.saturating_sub(layout.seeds().count())
    }

    fn exclude_what_has_no_room(&self, slots: &[SlotView], layout: &Layout, masks: &mut Masks) {
        for (slot, view) in slots.iter().enumerate() {
            let has_room = |blueprint: Blueprint, blend: Blend| {
                (blend == Blend::Add || !blueprint.reshapes())
                    && self.room_for(layout, SeedKey::new(slot, blueprint, blend), None).is_some()
            };
            if view.allows(Op::Germinate) {
                for (open, blend) in
                    [(&mut masks.blueprints, Blend::Add), (&mut masks.with_gate, Blend::Gate)]
                {
                    open[slot] = open[slot]
                        .iter()
                        .filter(|&index| has_room(masks.space.blueprints[index], blend))
                        .collect();
                }
            } else if let Some(seed) = view.seed {
                masks.may_gain_gate &= !(u64::from(!has_room(seed.blueprint, Blend::Gate)) << slot);
                masks.reshaping |= u64::from(seed.blueprint.reshapes()) << slot;
            }
        }
    }
}

/// The legal actions of one host. Only the impossible is excluded, and Wait never is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Masks {
    space: ActionSpace,
    /// For each op, a bit for each slot that it is legal for.
    slots: [u64; Op::ALL.len()],
    /// By slot, what can germinate there, and what can do so with a gate.
    blueprints: [BlueprintSet; MAX_SLOTS],
    with_gate: [BlueprintSet; MAX_SLOTS],
    /// A bit for each slot whose seed has a gate, or room for one.
    may_gain_gate: u64,
    /// A bit for each slot whose seed reshapes, and so blends by Add alone.
    reshaping: u64,
}

impl Masks {
    /// Whether `op` is legal for `slot`.
    pub fn allows_op(&self, op: Op, slot: usize) -> bool {
        op == Op::Wait || (slot < MAX_SLOTS && self.slots[op as usize] >> slot & 1 == 1)
    }

    /// Whether `action` is legal. Under strict gates a legal action can still fail.
    pub fn allows(&self, action: Action) -> bool {
        self.allows_op(action.op(), action.slot().unwrap_or(0))
            && match action {
                Action::Germinate { slot, blueprint, style, .. } => {
                    let index = self.space.index_of(blueprint);
                    self.blueprints[slot].contains(index)
                        && self.styles(slot, Some(index)) >> style as u32 & 1 == 1
                }
                Action::SetAlphaTarget { slot, style, .. } => {
                    self.styles(slot, None) >> style as u32 & 1 == 1
                }
                _ => true,
            }
    }

    /// A bit for each style that a new seed of the `blueprint` with this index may take in `slot`, or else the seed that is there.
    fn styles(&self, slot: usize, blueprint: Option<usize>) -> u64 {
        let may_gate = blueprint
            .map_or(self.may_gain_gate >> slot & 1 == 1, |index| self.with_gate[slot].contains(index));
        let reshapes = blueprint.map_or(self.reshaping >> slot & 1 == 1, |index| {
            self.space.blueprints.get(index).is_some_and(|blueprint| blueprint.reshapes())
        });
        let is_open = |style: Style| match style.blend() {
            Blend::Add => true,
            Blend::Multiply => !reshapes,
            Blend::Gate => may_gate,
        };
        Style::ALL.iter().map(|&style| u64::from(is_open(style)) << style as u32).sum()
    }

    pub(crate) fn space(&self) -> ActionSpace {
        self.space
    }

    /// With nothing open in these `slots`, a bit for each.
    pub(crate) fn without(self, slots: u64) -> Self {
        Self { slots: self.slots.map(|open| open & !slots), ..self }
    }

    pub(crate) fn allows_only_waiting(&self) -> bool {
        self.slots.iter().all(|&open| open == 0)
    }

    /// A bit for each value that `head` may take after the `choices` of the heads before it; 0 if the op
    /// does not use the head.
    pub(crate) fn of_head(&self, head: Head, choices: &[u8]) -> u64 {
        let chosen = |head: Head| usize::from(choices[head as usize]);
        let every = || (1 << head.size(self.space)) - 1;
        if head == Head::Op {
            let is_open = |op: Op| op == Op::Wait || self.slots[op as usize] != 0;
            return Op::ALL.iter().map(|&op| u64::from(is_open(op)) << op as u32).sum();
        }
        let op = Op::ALL[chosen(Head::Op)];
        // A controller of the user's may name any slot.
        let slot = chosen(Head::Slot).min(MAX_SLOTS - 1);
        match head {
            _ if !op.uses(head) => 0,
            Head::Slot => self.slots[op as usize],
            Head::Blueprint => self.blueprints[slot].0.into(),
            Head::Style => self.styles(slot, (op == Op::Germinate).then(|| chosen(Head::Blueprint))),
            _ => every(),
        }
    }
}
