//! Which channels and numbers are whose, for those who change them by hand.

use super::built::axis;
use super::{Alphas, Built, Layout, Unit};

/// How the features at a slot are tied to the host's tensors.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ties {
    /// The tensors that have the slot's group of channels on their first axis, and the weights that read it on their second.
    pub writers: Vec<usize>,
    pub readers: Vec<usize>,
    /// The channels that the slot's seed adds, or takes.
    pub claimed: Vec<usize>,
}

impl Layout {
    /// The unit of each channel that is stored at `slot`.
    fn units_at(&self, slot: usize) -> Vec<Unit> {
        axis(&self.catalog.template, self.catalog.slot_values[slot], &self.group_axes(|_| true)).to_vec()
    }

    /// `host` has all of this layout's units.
    pub fn ties(&self, slot: usize, host: &Built) -> Ties {
        let group = self.catalog.group_at(slot).map_or(&[][..], |group| self.units_of(group));
        let holds = |axis: &[Unit]| group.first().is_some_and(|unit| axis.contains(unit));
        let claimed = (0..).zip(self.units_at(slot)).filter(|(_, unit)| unit.claims() >> slot & 1 == 1);
        Ties {
            writers: host.tensors().filter(|own| holds(&own.rows)).filter_map(|own| own.tensor).collect(),
            readers: host
                .tensors()
                .filter(|own| own.reads && holds(&own.columns))
                .filter_map(|own| own.tensor)
                .collect(),
            claimed: claimed.map(|(channel, _)| channel).collect(),
        }
    }

    /// Has the narrowing seed in `slot` take these `channels` of the features there, however little others are used.
    pub fn choose_channels(&mut self, slot: usize, channels: &[usize]) -> Result<(), String> {
        let narrows = self.seed(slot).is_some_and(|key| key.blueprint.narrows());
        let group = self.catalog.group_at(slot).filter(|_| narrows).ok_or("it holds no seed that narrows")?;
        let (units, mut ids) = (self.units_at(slot), Vec::new());
        let is_free = |unit: &Unit| unit.claims() & !(1 << slot) == 0;
        for &channel in channels {
            let unit = units
                .get(channel)
                .ok_or(format!("it has {} channels, and no channel {channel}", units.len()))?;
            if !self.units[group].contains(unit) || !is_free(unit) {
                return Err(format!("channel {channel} belongs to another slot's group or seed"));
            }
            if let Some(other) =
                (0..units.len()).find(|other| units[*other] == *unit && !channels.contains(other))
            {
                return Err(format!("channel {channel} can only go together with channel {other}"));
            }
            ids.push(unit.id);
        }
        let (taken, left): (Vec<&Unit>, Vec<_>) =
            self.units[group].iter().filter(|unit| is_free(unit)).partition(|unit| ids.contains(&unit.id));
        if taken.is_empty() || left.is_empty() {
            return Err("a narrowing must take a channel, and leave one".to_owned());
        }
        self.fix_cut(slot, group, &ids);
        Ok(())
    }
}

impl Built {
    /// By parameter, whether a seed has added it and is still at 0 in `alphas`.
    pub fn unseen(&self, alphas: &Alphas) -> Vec<bool> {
        let is_unseen = |unit: &Unit| unit.grown_by.is_some_and(|slot| alphas[usize::from(slot)] == 0.0);
        self.rates(|units| f32::from(units.iter().any(is_unseen)))
            .into_iter()
            .map(|flag| flag > 0.0)
            .collect()
    }
}
