//! One network's shape, and the seeds that are changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ChannelInit, Size, Unit};
use crate::{Blueprint, Catalog, SeedKey};

/// `Widen` adds at least so many channels, and `WidenSmall` half as many.
const FEWEST_ADDED: usize = 4;
/// The most blocks that one slot can insert.
const MAX_BLOCKS: usize = 4;

/// By slot, the alpha of its seed.
pub type Alphas = [f32];

/// A shape in numbers alone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// By group of the host.
    pub units: Vec<usize>,
    /// Each inserted block's slot, and how much wider than at the start the features there were.
    pub blocks: Vec<(usize, f32)>,
    #[serde(skip)]
    pub branches: Vec<SeedKey>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Block {
    /// It comes and goes as one.
    pub unit: Unit,
    pub slot: usize,
    pub scale: f32,
}

#[derive(Debug, Clone, Copy)]
struct Seed {
    key: SeedKey,
    /// Those that it adds or takes.
    units: usize,
    /// Whether it was told which to take.
    is_told: bool,
}

/// The channels of live seeds are in it from their germination, whatever their alpha.
#[derive(Debug, Clone)]
pub struct Layout {
    pub catalog: Arc<Catalog>,
    /// By group.
    pub(super) units: Vec<Vec<Unit>>,
    pub(super) blocks: Vec<Block>,
    /// By slot.
    seeds: Vec<Option<Seed>>,
    /// By slot, the fossils that have left it.
    pub departed: Vec<usize>,
    /// By the id of a unit that started as a copy, its original's.
    pub(super) originals: BTreeMap<u32, u32>,
    /// By id, how much the loss depended on each unit when that was last measured.
    usage: Vec<f32>,
    /// The last that was given.
    pub(super) last_id: u32,
    pub(super) is_edited: bool,
}

impl Layout {
    /// The host's own.
    pub fn new(catalog: Arc<Catalog>) -> Self {
        let (slots, mut last_id) = (catalog.slots.len(), 0);
        let mut next = |_| {
            last_id += 1;
            Unit { id: last_id, ..Unit::CONSTANT }
        };
        let units = catalog.template.groups.iter().map(|group| (0..group.units()).map(&mut next).collect());
        Self {
            units: units.collect(),
            blocks: Vec::new(),
            seeds: vec![None; slots],
            departed: vec![0; slots],
            originals: BTreeMap::new(),
            usage: Vec::new(),
            last_id,
            is_edited: false,
            catalog,
        }
    }

    /// With the channels and blocks of `extent`, all of them the host's.
    pub fn with_extent(mut self, extent: &Extent) -> Self {
        for (group, &count) in extent.units.iter().enumerate() {
            self.is_edited |= count != self.units[group].len();
            self.units[group].truncate(count);
            self.add_units(group, count - self.units[group].len(), None);
        }
        for &(slot, scale) in &extent.blocks {
            let unit = self.new_unit(None);
            self.blocks.push(Block { unit, slot, scale });
        }
        self
    }

    /// With at least so many more `channels` in each group that a slot can resize, all of them the host's.
    pub fn with_more(mut self, channels: usize) -> Self {
        let catalog = self.catalog.clone();
        for group in BTreeSet::from_iter((0..catalog.slots.len()).filter_map(|slot| catalog.group_at(slot))) {
            self.add_units(group, channels.div_ceil(catalog.template.groups[group].step()), None);
        }
        self
    }

    /// Those of `group`, in the order of its channels.
    pub fn units_of(&self, group: usize) -> &[Unit] {
        &self.units[group]
    }

    fn new_unit(&mut self, slot: Option<usize>) -> Unit {
        (self.last_id, self.is_edited) = (self.last_id + 1, true);
        Unit { id: self.last_id, grown_by: slot.map(|slot| slot as u8), cut_by: None }
    }

    fn add_units(&mut self, group: usize, count: usize, slot: Option<usize>) {
        for _ in 0..count {
            let unit = self.new_unit(slot);
            self.units[group].push(unit);
        }
    }

    /// Those of every group, and of every block.
    pub(super) fn all_units(&self) -> impl Iterator<Item = Unit> {
        self.units.iter().flatten().copied().chain(self.blocks.iter().map(|block| block.unit))
    }

    /// Whether both store the same numbers in the same places.
    pub fn stores_like(&self, other: &Self) -> bool {
        !self.is_edited || self.all_units().map(|unit| unit.id).eq(other.all_units().map(|unit| unit.id))
    }

    pub fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    pub fn seed(&self, slot: usize) -> Option<SeedKey> {
        Some(self.seeds[slot]?.key)
    }

    pub fn seeds(&self) -> impl Iterator<Item = SeedKey> {
        self.seeds.iter().flatten().map(|seed| seed.key)
    }

    /// The channels that the seed in `slot` adds to the features there, or takes from them.
    pub fn change_in(&self, slot: usize) -> isize {
        let Some((Seed { key, units, .. }, group)) = self.seeds[slot].zip(self.catalog.group_at(slot)) else {
            return 0;
        };
        let Catalog { template, .. } = &*self.catalog;
        let channels = self.catalog.features(slot).channels / template.groups[group].units() * units;
        channels as isize * (isize::from(key.blueprint.widens()) - isize::from(key.blueprint.narrows()))
    }

    /// With the units and blocks that `counts`, and no branch.
    pub fn extent_of(&self, counts: impl Fn(Unit) -> bool) -> Extent {
        let blocks = self.blocks.iter().filter(|block| counts(block.unit));
        Extent {
            units: self
                .units
                .iter()
                .map(|units| units.iter().filter(|&&unit| counts(unit)).count())
                .collect(),
            blocks: blocks.map(|block| (block.slot, block.scale)).collect(),
            branches: Vec::new(),
        }
    }

    /// With all that seeds add, and all that they have yet to cut away.
    pub fn extent(&self) -> Extent {
        Extent {
            units: self.units.iter().map(Vec::len).collect(),
            blocks: self.blocks.iter().map(|block| (block.slot, block.scale)).collect(),
            branches: self.seeds().filter(|key| !key.blueprint.reshapes()).collect(),
        }
    }

    /// As it will be if every live seed becomes a fossil.
    pub fn after_cuts(&self) -> Extent {
        Extent { branches: self.extent().branches, ..self.extent_of(|unit| unit.cut_by.is_none()) }
    }

    pub fn size(&self) -> Size {
        self.catalog.size(&self.extent())
    }

    /// By slot, the parameters that its seed adds or, if it narrows, is to cut. Weights between two seeds' channels
    /// count for the later slot.
    pub fn parameters_by_slot(&self) -> Vec<usize> {
        let (mut counted, mut parameters) = (0_u64, vec![0; self.seeds.len()]);
        let size = |counted: u64| {
            let is_in = |slot: u8| counted >> slot & 1 == 1;
            let mut extent =
                self.extent_of(|unit| unit.grown_by.is_none_or(is_in) && !unit.cut_by.is_some_and(is_in));
            extent
                .branches
                .extend(self.seeds().filter(|key| !key.blueprint.reshapes() && is_in(key.slot as u8)));
            self.catalog.size(&extent).parameters
        };
        let (narrowing, others): (Vec<_>, Vec<_>) = self.seeds().partition(|key| key.blueprint.narrows());
        let mut before = size(counted);
        for key in others.into_iter().chain(narrowing) {
            counted |= 1 << key.slot;
            let after = size(counted);
            (parameters[key.slot], before) = (after.abs_diff(before), after);
        }
        parameters
    }

    /// The units of `group` that no live seed has a claim on.
    fn settled(&self, group: usize) -> impl Iterator<Item = (usize, &Unit)> {
        self.units[group]
            .iter()
            .enumerate()
            .filter(|(_, unit)| unit.cut_by.is_none() && unit.grown_by.is_none())
    }

    /// The units that a seed would add or take: those `wanted`, or else its blueprint's share. `None` if it cannot grow.
    pub fn units_for(&self, key: SeedKey, wanted: Option<usize>) -> Option<usize> {
        let (catalog, SeedKey { slot, blueprint, .. }) = (&self.catalog, key);
        if !catalog.fits(slot, blueprint) {
            return None;
        }
        let Some(index) = catalog.group_at(slot).filter(|_| blueprint.widens() || blueprint.narrows()) else {
            let blocks = self.blocks.iter().filter(|block| block.slot == slot).count();
            return (blueprint != Blueprint::Deepen || blocks < MAX_BLOCKS).then_some(0);
        };
        let (group, settled) = (&catalog.template.groups[index], self.settled(index).count());
        let usual = match blueprint {
            Blueprint::Widen => settled.max(FEWEST_ADDED.div_ceil(group.step())),
            Blueprint::WidenSmall => (settled / 2).max((FEWEST_ADDED / 2).div_ceil(group.step())),
            Blueprint::Narrow => settled / 2,
            _ => settled / 4,
        };
        let most = match catalog.reshaping.widest {
            _ if blueprint.narrows() => settled - 1,
            Some(widest) => catalog.most_units(index, widest).saturating_sub(self.units[index].len()),
            None => usize::MAX,
        };
        Some(wanted.unwrap_or(usual)).filter(|units| (1..=most).contains(units))
    }

    /// Its size once the seed `key`, of so many `units`, is a fossil. Any branch in that slot gives way.
    pub fn size_with(&self, key: SeedKey, units: usize) -> Size {
        let mut extent = self.extent();
        extent.branches.retain(|held| held.slot != key.slot);
        match (key.blueprint, self.catalog.group_at(key.slot)) {
            (Blueprint::Deepen, _) => extent.blocks.push((key.slot, self.scale_at(key.slot))),
            (blueprint, Some(group)) if blueprint.widens() => extent.units[group] += units,
            (blueprint, Some(group)) if blueprint.narrows() => extent.units[group] -= units,
            _ => extent.branches.push(key),
        }
        self.catalog.size(&extent)
    }

    /// How much the seed `key` would change its size, either way. `None` if it cannot grow.
    pub fn change_by(&self, key: SeedKey) -> Option<Size> {
        let (now, then) = (self.size(), self.size_with(key, self.units_for(key, None)?));
        Some(Size {
            parameters: now.parameters.abs_diff(then.parameters),
            multiply_adds: now.multiply_adds.abs_diff(then.multiply_adds),
            activations: now.activations.abs_diff(then.activations),
        })
    }

    fn scale_at(&self, slot: usize) -> f32 {
        let settled: Vec<usize> = (0..self.units.len()).map(|group| self.settled(group).count()).collect();
        self.catalog.channels_at(slot, &settled) as f32 / self.catalog.features(slot).channels as f32
    }

    /// Puts in a seed, with the [`Layout::units_for`] it. Any branch in that slot gives way.
    pub fn germinate(&mut self, key: SeedKey, units: usize) {
        let SeedKey { slot, blueprint, .. } = key;
        self.seeds[slot] = Some(Seed { key, units, is_told: false });
        match self.catalog.group_at(slot) {
            _ if blueprint == Blueprint::Deepen => {
                let (scale, unit) = (self.scale_at(slot), self.new_unit(Some(slot)));
                self.blocks.push(Block { unit, slot, scale });
            }
            Some(group) if blueprint.widens() => {
                let (settled, first): (Vec<u32>, _) =
                    (self.settled(group).map(|(_, unit)| unit.id).collect(), self.last_id + 1);
                self.add_units(group, units, Some(slot));
                let new = first..=self.last_id;
                match self.catalog.reshaping.channel_init {
                    ChannelInit::Paired => {
                        self.originals.extend(new.skip(1).step_by(2).map(|id| (id, id - 1)))
                    }
                    ChannelInit::Net2Net => self.originals.extend(new.zip(settled)),
                    _ => {}
                }
            }
            _ if blueprint.narrows() => self.choose_the_least_used(slot),
            _ => {}
        }
    }

    /// Takes a new measure of each unit's `usage`, by id. The narrowing seeds in `slots`, a bit for each, choose again.
    pub fn rank(&mut self, usage: Vec<f32>, slots: u64) {
        self.usage = usage;
        (0..self.seeds.len())
            .filter(|slot| slots >> slot & 1 == 1)
            .for_each(|slot| self.choose_the_least_used(slot));
    }

    fn usage_of(&self, unit: &Unit) -> f32 {
        self.usage.get(unit.id as usize).copied().unwrap_or(0.0)
    }

    /// Of each unit that `group` could lose, from the least.
    pub fn spare_usage(&self, group: usize) -> Vec<f32> {
        let mut usage: Vec<f32> = self.settled(group).map(|(_, unit)| self.usage_of(unit)).collect();
        usage.sort_by(f32::total_cmp);
        usage.pop();
        usage
    }

    /// Has the narrowing seed in `slot` choose its units afresh.
    fn choose_the_least_used(&mut self, slot: usize) {
        let seed = self.seeds[slot].filter(|seed| !seed.is_told);
        let Some((seed, group)) = seed.zip(self.catalog.group_at(slot)) else { return };
        self.release(slot);
        let mut ranked: Vec<_> =
            self.settled(group).map(|(index, unit)| (self.usage_of(unit), index)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked[..seed.units]
            .iter()
            .for_each(|&(_, index)| self.units[group][index].cut_by = Some(slot as u8));
        self.is_edited = true;
    }

    /// Has the narrowing seed in `slot` take the units of `group` with these `ids`, and never choose again.
    pub(super) fn fix_cut(&mut self, slot: usize, group: usize, ids: &[u32]) {
        self.release(slot);
        let taken = self.units[group].iter_mut().filter(|unit| ids.contains(&unit.id));
        let units = taken.map(|unit| unit.cut_by = Some(slot as u8)).count();
        self.seeds[slot] = self.seeds[slot].map(|seed| Seed { units, is_told: true, ..seed });
    }

    /// Makes the host's all that the seed in `slot` has a claim on.
    fn release(&mut self, slot: usize) {
        for unit in self.units.iter_mut().flatten().chain(self.blocks.iter_mut().map(|block| &mut block.unit))
        {
            [&mut unit.grown_by, &mut unit.cut_by]
                .into_iter()
                .for_each(|claim| *claim = claim.filter(|&own| usize::from(own) != slot));
        }
    }

    fn retain(&mut self, keeps: impl Fn(Unit) -> bool) {
        self.units.iter_mut().for_each(|units| units.retain(|&unit| keeps(unit)));
        self.blocks.retain(|block| keeps(block.unit));
    }

    /// What the seed in `slot` added goes, and what it faded out comes back.
    pub fn prune(&mut self, slot: usize) {
        self.retain(|unit| unit.grown_by != Some(slot as u8));
        self.release(slot);
        self.seeds[slot] = None;
    }

    /// Cuts away what the seed in `slot` has faded out. Returns whether the seed leaves the slot.
    pub fn fossilize(&mut self, slot: usize) -> bool {
        self.retain(|unit| unit.cut_by != Some(slot as u8));
        let leaves = self.catalog.reshaping.reuses_slots
            && self.seed(slot).is_some_and(|key| key.blueprint.reshapes());
        if leaves {
            self.release(slot);
            self.seeds[slot] = None;
            self.departed[slot] += 1;
        }
        leaves
    }
}
