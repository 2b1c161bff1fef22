//! The values that a scene may hold.

use std::ops::RangeInclusive;

use super::data::READER;
use super::spelling::unknown;
use super::{Blueprint, ControllerKind, FORMAT, Host, SEED_HEADS, Scene, Source};
use crate::error::{Result, refuse};

/// Slot masks are 64-bit words.
const MAX_SLOTS: usize = 64;
const MAX_ENVS: usize = 65_536;
const MAX_EPOCHS: usize = 100_000;
const MAX_COUNT: usize = 1_000_000_000;
/// The least that a setting which must be positive may be.
const TINY: f64 = 1e-12;

fn within(field: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    if !range.contains(&value) {
        refuse!("{field} is {value}; it must be from {} to {}", range.start(), range.end());
    }
    Ok(())
}

impl Scene {
    /// Refuses any value that is impossible whatever the data, naming the field and what it allows.
    pub fn check(&self) -> Result<()> {
        let (training, ppo) = (&self.training, &self.ppo);
        let counts = [
            ("format", Some(self.format as usize), 1..=FORMAT as usize),
            ("rounds", Some(self.rounds), 1..=MAX_COUNT),
            ("envs", Some(self.envs), 1..=MAX_ENVS),
            ("epochs", Some(self.epochs), 2..=MAX_EPOCHS),
            ("the number of slots", Some(self.slots.len()), 0..=MAX_SLOTS),
            ("counterfactual_every", Some(self.counterfactual_every), 1..=MAX_EPOCHS),
            ("data.validation", self.data.validation, 1..=MAX_COUNT),
            ("data.reader", Some(self.data.reader as usize), 1..=READER as usize),
            // BatchNorm has no variance to learn from in a batch of one.
            ("training.batch_size", Some(training.batch_size), 2..=65_536),
            ("training.batches_per_epoch", training.batches_per_epoch, 1..=1_000_000),
            ("ppo.passes", Some(ppo.passes), 1..=1_000),
            ("ppo.minibatches", Some(ppo.minibatches), 1..=MAX_ENVS),
            ("ppo.entropy_anneal_updates", ppo.entropy_anneal_updates, 1..=MAX_COUNT),
            ("engine.cohort", self.engine.cohort, 1..=MAX_ENVS),
        ];
        for (field, value, range) in counts {
            value.map_or(Ok(()), |value| within(field, value, range))?;
        }
        self.check_reals(|value, range| range.contains(&value))?;
        self.check_data()?;
        self.check_host()?;
        self.check_slots()?;
        self.check_schedule()
    }

    /// JSON cannot hold these, so they are refused before a scene passes through it.
    pub(super) fn check_finite(&self) -> Result<()> {
        self.check_reals(|value, _| value.is_finite())
    }

    fn check_reals(&self, allowed: impl Fn(f64, &RangeInclusive<f64>) -> bool) -> Result<()> {
        let (training, reward, ppo) = (&self.training, &self.reward, &self.ppo);
        let reals = [
            ("training.lr", training.lr, TINY..=1e30),
            ("training.momentum", training.momentum, 0.0..=0.9999),
            ("training.weight_decay", training.weight_decay, 0.0..=1.0),
            ("training.max_grad_norm", training.max_grad_norm, TINY..=1e30),
            ("training.norm_momentum", training.norm_momentum, TINY..=1.0),
            ("reward.rent", reward.rent, 0.0..=1e4),
            ("reward.contribution_weight", reward.contribution_weight, 0.0..=100.0),
            ("reward.stage_weight", reward.stage_weight, 0.0..=100.0),
            ("ppo.lr", ppo.lr, TINY..=1.0),
            ("ppo.gamma", ppo.gamma, 0.0..=1.0),
            ("ppo.lambda", ppo.lambda, 0.0..=1.0),
            ("ppo.clip", ppo.clip, TINY..=1.0),
            ("ppo.entropy", ppo.entropy, 0.0..=100.0),
            ("ppo.entropy_floor", ppo.entropy_floor, 0.0..=100.0),
            ("ppo.value_weight", ppo.value_weight, 0.0..=100.0),
            ("ppo.value_clip", ppo.value_clip.unwrap_or(1.0), TINY..=1e6),
            ("ppo.max_grad_norm", ppo.max_grad_norm, TINY..=1e30),
            ("ppo.target_kl", ppo.target_kl, TINY..=1e6),
        ];
        match reals.iter().find(|(_, value, range)| !allowed(*value, range)) {
            Some((field, value, range)) => {
                refuse!("{field} is {value:?}; it must be from {:?} to {:?}", range.start(), range.end())
            }
            None => Ok(()),
        }
    }

    fn check_data(&self) -> Result<()> {
        let data = &self.data;
        if let Source::ImageFolder { size, .. } = data.source {
            within("data.source.size", size, 1..=1_024)?;
        }
        if data.reader != READER && !data.source.has_readers() {
            refuse!("data.reader is only for ImageFolder and Idx; leave it out");
        }
        match data.changed_folder_setting() {
            Some(name) if !data.takes_folder_settings() => {
                refuse!("data.{name} needs a data.source that is an ImageFolder, and data.reader={READER}")
            }
            _ => Ok(()),
        }
    }

    fn check_host(&self) -> Result<()> {
        let text = matches!(self.data.source, Source::Text { .. });
        match &self.host {
            Host::Cnn { .. } if text => refuse!("data.source is Text, so host must be a Transformer"),
            Host::Cnn { widths, kernel } => {
                within("the length of host.widths", widths.len(), 1..=64)?;
                widths.iter().try_for_each(|&width| within("a width in host.widths", width, 1..=8_192))?;
                if kernel % 2 == 0 || *kernel > 15 {
                    refuse!("host.kernel is {kernel}; it must be odd, from 1 to 15");
                }
            }
            Host::Transformer { .. } if !text => {
                refuse!("host is a Transformer, so data.source must be Text")
            }
            &Host::Transformer { dim, layers, heads, context } => {
                within("host.dim", dim, SEED_HEADS..=8_192)?;
                within("host.layers", layers, 1..=64)?;
                within("host.context", context, 2..=8_192)?;
                within("host.heads", heads, 1..=dim)?;
                if dim % heads != 0 {
                    let divisors: Vec<_> = (1..=dim).filter(|heads| dim % heads == 0).collect();
                    refuse!("host.heads is {heads}; it must divide host.dim ({dim}), as {divisors:?} do");
                }
                if dim % SEED_HEADS != 0 {
                    refuse!("host.dim is {dim}; it must be a multiple of {SEED_HEADS}, the heads of a seed");
                }
                if let Some(slot) = self.slots.iter().find(|slot| slot.before_pool) {
                    refuse!("slots: before_pool of `{}` must be false; a Transformer has no pool", slot.name);
                }
                if self.data.augment {
                    refuse!("data.augment must be false for Text; it shifts and flips images");
                }
            }
        }
        Ok(())
    }

    fn check_slots(&self) -> Result<()> {
        for (index, slot) in self.slots.iter().enumerate() {
            within("the length of a name in slots", slot.name.chars().count(), 1..=200)?;
            let last = self.host.blocks() - 1;
            if slot.block > last {
                refuse!(
                    "slots: the block of `{}` is {}; it must be from 0 to {last}, the host's last. Give the host more \
                     blocks, or set slots that fit it, such as --set 'slots=[(name: \"last\", block: {last})]'",
                    slot.name,
                    slot.block
                );
            }
            if self.slots[..index].iter().any(|earlier| earlier.name == slot.name) {
                refuse!("slots: two are named `{}`; each name must be different", slot.name);
            }
        }
        Ok(())
    }

    fn check_schedule(&self) -> Result<()> {
        if let Some((_, cause)) = self.misspelt_slot() {
            refuse!("{cause}");
        }
        let ControllerKind::Schedule(plantings) = &self.controller else { return Ok(()) };
        let kind = self.host.kind();
        for (index, planting) in plantings.iter().enumerate() {
            within("controller: from_epoch", planting.from_epoch, 1..=self.epochs - 1)?;
            if !planting.blueprint.fits(kind) {
                let offered: Vec<_> = Blueprint::offered(kind).collect();
                refuse!(
                    "controller: blueprint {:?} does not fit a {kind:?} host, which takes {offered:?}",
                    planting.blueprint
                );
            }
            if plantings[..index].iter().any(|earlier| earlier.slot == planting.slot) {
                refuse!(
                    "controller: slot `{}` is listed twice; a fossil never leaves its slot",
                    planting.slot
                );
            }
        }
        Ok(())
    }

    /// A slot that the schedule names and the scene lacks, with the complaint.
    pub(super) fn misspelt_slot(&self) -> Option<(&str, String)> {
        let ControllerKind::Schedule(plantings) = &self.controller else { return None };
        let names = || self.slots.iter().take(MAX_SLOTS + 1).map(|slot| slot.name.as_str());
        let missing = plantings.iter().find(|planting| names().all(|name| name != planting.slot))?;
        Some((&missing.slot, format!("controller: {}", unknown("slot", &missing.slot, names()))))
    }
}
