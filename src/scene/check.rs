//! The values that a scene may hold.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use esper_base::spelling::unknown;
use esper_base::{Result, refuse};
use esper_data::MAX_SHIFT;
use esper_network::{Blend, Entry, Offer, SEED_HEADS};

use super::{
    Blueprint, ControllerKind, EpisodeEnd, FORMAT, FolderLayout, Host, LrSchedule, Planting, Scene, Source,
};

/// Slot masks are 64-bit words.
pub(crate) const MAX_SLOTS: usize = 64;
/// A set of blueprints is a 32-bit word.
const MAX_INDEXED: usize = 32;
const MAX_CUSTOM: usize = 16;
const MAX_ENVS: usize = 65_536;
pub(crate) const MAX_EPOCHS: usize = 100_000;
/// In an epoch.
pub(crate) const MAX_BATCHES: usize = 1_000_000;
const MAX_COUNT: usize = 1_000_000_000;
/// The least that a setting which must be positive may be.
const TINY: f64 = 1e-12;

fn within(field: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    if !range.contains(&value) {
        refuse!("{field} is {value}; it must be from {} to {}", range.start(), range.end());
    }
    Ok(())
}

fn repeated<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().find(|item| !seen.insert(item.clone()))
}

fn check_widths(widths: &[usize]) -> Result<()> {
    within("the length of host.widths", widths.len(), 1..=64)?;
    widths.iter().try_for_each(|&width| within("a width in host.widths", width, 1..=8_192))
}

impl Scene {
    /// Refuses any value that is impossible whatever the data, naming the field and what it allows.
    pub fn check(&self) -> Result<()> {
        let (training, ppo) = (&self.training, &self.ppo);
        let listed = training.batches_by_epoch.as_ref();
        let may_hold_series = matches!(self.data.source, Source::Npz { .. });
        let counts = [
            ("format", Some(self.format as usize), 1..=FORMAT as usize),
            ("rounds", Some(self.rounds), 1..=MAX_COUNT),
            ("envs", Some(self.envs), 1..=MAX_ENVS),
            ("epochs", Some(self.epochs), 2..=MAX_EPOCHS),
            ("the number of slots", Some(self.slots.len()), 0..=MAX_SLOTS),
            ("max_parameters", self.max_parameters, 1..=usize::MAX),
            ("max_multiply_adds", self.max_multiply_adds, 1..=usize::MAX),
            ("max_activations", self.max_activations, 1..=usize::MAX),
            ("counterfactual_every", Some(self.counterfactual_every), 1..=MAX_EPOCHS),
            ("interim_validation", self.interim_validation, 1..=MAX_COUNT),
            ("ppo.lr_anneal_updates", ppo.lr_anneal_updates, 1..=MAX_COUNT),
            ("data.validation", self.data.validation, 1..=MAX_COUNT),
            ("data.size", self.data.size, 1..=1_024),
            ("the length of data.classes", self.data.classes.as_ref().map(Vec::len), 2..=MAX_COUNT),
            ("data.shift", self.data.shift, 0..=if may_hold_series { i16::MAX as usize } else { MAX_SHIFT }),
            // BatchNorm has no variance to learn from in a batch of one.
            ("training.batch_size", Some(training.batch_size), 2..=65_536),
            ("training.batches_per_epoch", training.batches_per_epoch, 1..=MAX_BATCHES),
            ("the length of training.batches_by_epoch", listed.map(Vec::len), 0..=self.epochs),
            ("ppo.passes", Some(ppo.passes), 1..=1_000),
            ("ppo.minibatches", Some(ppo.minibatches), 1..=MAX_ENVS),
            ("ppo.entropy_anneal_updates", ppo.entropy_anneal_updates, 1..=MAX_COUNT),
            ("engine.cohort", self.engine.cohort, 1..=MAX_ENVS),
            ("telemetry.every", Some(self.telemetry.every), 1..=MAX_COUNT),
        ];
        for (field, value, range) in counts {
            value.map_or(Ok(()), |value| within(field, value, range))?;
        }
        for &batches in listed.into_iter().flatten() {
            within("a count in training.batches_by_epoch", batches, 1..=MAX_BATCHES)?;
        }
        self.check_reals(|value, range| range.contains(&value))?;
        if training.lr_drops.is_some() && training.lr_schedule != LrSchedule::Step {
            refuse!("training.lr_drops needs training.lr_schedule=Step; set that, or training.lr_drops=None");
        }
        if ppo.init_temperature.is_some() && ppo.init_policy.is_none() {
            refuse!("ppo.init_temperature needs a policy to start from; give --init-policy, or leave it out");
        }
        if ppo.relative_returns && (self.group_size() < 2 || ppo.episode_end != EpisodeEnd::Terminal) {
            refuse!(
                "ppo.relative_returns needs ppo.episode_end=Terminal, and 2 environments or more for each task"
            );
        }
        self.check_variety()?;
        if self.has_variety() {
            // Each task is checked when it is drawn.
            return Ok(());
        }
        self.check_data()?;
        self.check_host()?;
        self.check_slots()?;
        self.check_blueprints()?;
        self.check_rescale()?;
        self.check_schedule()
    }

    /// JSON cannot hold these, so they are refused before a scene passes through it.
    pub(super) fn check_finite(&self) -> Result<()> {
        self.check_reals(|value, _| value.is_finite())
    }

    fn check_reals(&self, allowed: impl Fn(f64, &RangeInclusive<f64>) -> bool) -> Result<()> {
        let (training, reward, ppo) = (&self.training, &self.reward, &self.ppo);
        let mut reals = vec![
            ("data.balance", self.data.balance.unwrap_or(1.0), TINY..=1.0),
            ("data.zoom", self.data.zoom.unwrap_or(1.0), 1.0..=8.0),
            ("data.jitter", self.data.jitter.unwrap_or(0.0), 0.0..=0.99),
            ("training.host_lr_scale", training.host_lr_scale, 0.0..=100.0),
            ("training.label_smoothing", training.label_smoothing, 0.0..=0.9),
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
            ("ppo.prior", ppo.prior_strength(), 0.0..=20.0),
            ("ppo.init_temperature", ppo.init_temperature.unwrap_or(1.0), 1.0..=1e3),
            ("ppo.value_weight", ppo.value_weight, 0.0..=100.0),
            ("ppo.value_clip", ppo.value_clip.unwrap_or(1.0), TINY..=1e6),
            ("ppo.max_grad_norm", ppo.max_grad_norm, TINY..=1e30),
            ("ppo.target_kl", ppo.target_kl, TINY..=1e6),
        ];
        let mut each = |field, values: &Option<Vec<f64>>, range: RangeInclusive<f64>| {
            reals.extend(values.iter().flatten().map(|&value| (field, value, range.clone())));
        };
        each("a share in training.lr_drops", &training.lr_drops, TINY..=1.0);
        if let Host::Onnx { mean, deviation, .. } = &self.host {
            each("a value in host.mean", mean, -1e30..=1e30);
            each("a value in host.deviation", deviation, TINY..=1e30);
        }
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
        if matches!(&data.source, Source::Table { label, .. } if label.trim().is_empty()) {
            refuse!(
                r#"data.source: a table needs the name of its column of classes, as in Table("file.csv", "species")"#
            );
        }
        let has_images = !matches!(data.source, Source::Text { .. });
        if data.augment && !has_images {
            refuse!("data.augment must be false for Text; it shifts and flips images");
        }
        if (data.shift.is_some() || data.flip.is_some() || data.zoom.or(data.jitter).is_some())
            && !data.augment
        {
            refuse!(
                "data.shift, data.flip, data.zoom and data.jitter need data.augment=true; set that, or leave them out"
            );
        }
        if (self.training.teacher.is_some() || self.training.label_smoothing > 0.0) && !has_images {
            refuse!("training.teacher and training.label_smoothing are for classes, and not for Text");
        }
        if (data.stratify || data.balance.is_some()) && matches!(data.source, Source::Text { .. }) {
            refuse!("data.stratify and data.balance are not for Text, whose examples have no one class");
        }
        if data.size.is_some() && !has_images {
            refuse!("data.size is only for images; leave it out");
        }
        if data.classes.is_some() && matches!(data.source, Source::Text { .. }) {
            refuse!("data.classes is not for Text, whose classes are the 256 bytes");
        }
        if let Some(twice) = repeated(data.classes.iter().flatten()) {
            refuse!("data.classes lists `{twice}` twice");
        }
        let has_columns = matches!(data.source, Source::Table { .. } | Source::Npz { .. });
        if data.group.is_some() && !has_columns && !data.takes_folder_settings() {
            refuse!(
                "data.group is for a Table, an Npz or an ImageFolder; other sources keep their published splits"
            );
        }
        if data.steps.is_some() && !has_columns {
            refuse!("data.steps is for the columns of a Table or an Npz; leave it out");
        }
        if data.axes.are_of_series() && !matches!(data.source, Source::Npz { .. }) {
            refuse!("data.axes is {:?}, and only an Npz holds series; leave it out", data.axes);
        }
        within("data.steps", data.steps.unwrap_or(0), 0..=256)?;
        // A table may list images.
        let may_hold_files = matches!(data.source, Source::Table { .. }) && data.layout == FolderLayout::Auto;
        match data.changed_folder_setting() {
            Some(name) if !data.takes_folder_settings() && !may_hold_files => {
                refuse!("data.{name} needs a data.source that is an ImageFolder")
            }
            _ => Ok(()),
        }
    }

    fn check_host(&self) -> Result<()> {
        match &self.host {
            Host::Cnn { widths, kernel } => {
                check_widths(widths)?;
                if kernel % 2 == 0 || *kernel > 15 {
                    refuse!("host.kernel is {kernel}; it must be odd, from 1 to 15");
                }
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
            }
            Host::ResNet { widths, blocks } => {
                check_widths(widths)?;
                within("host.blocks", *blocks, 1..=64)?;
            }
            Host::Mlp { widths } => check_widths(widths)?,

            // Only its file tells what it reads.
            Host::Onnx { .. } | Host::Pretrained { .. } => return Ok(()),
            // Building the graph checks each layer.
            _ => {}
        }
        match (&self.data.source, self.host.context()) {
            (Source::Text { .. }, Some(context)) => within("the host's context", context, 2..=8_192),
            (Source::Text { .. }, None) => refuse!(
                "data.source is Text, so host must be a Transformer, or Layers that start with an Embedding"
            ),
            (_, Some(_)) => refuse!("host reads tokens, so data.source must be Text"),
            (Source::Table { .. }, _) if matches!(self.host, Host::Cnn { .. } | Host::ResNet { .. }) => {
                refuse!("data.source is a Table, which has no pixels to convolve; set host=Mlp()")
            }
            _ => Ok(()),
        }
    }

    fn check_slots(&self) -> Result<()> {
        for slot in &self.slots {
            within("the length of a name in slots", slot.name.chars().count(), 1..=200)?;
            if slot.before_pool && (slot.layer.is_some() || !matches!(self.host, Host::Cnn { .. })) {
                refuse!(
                    "slots: before_pool of `{}` must be false; only the blocks of a Cnn have such places",
                    slot.name
                );
            }
        }
        if let Some(twice) = repeated(self.slots.iter().map(|slot| &slot.name)) {
            refuse!("slots: two are named `{twice}`; each name must be different");
        }
        self.host
            .blocks()
            .filter(|_| !self.lacks_slots() && !self.wants_slots_everywhere())
            .map_or(Ok(()), |blocks| self.check_blocks(blocks.len()))
    }

    /// Refuses a slot that a host of this many blocks has no place for.
    pub(crate) fn check_blocks(&self, blocks: usize) -> Result<()> {
        let Some(slot) = self.slots.iter().find(|slot| slot.layer.is_none() && slot.block >= blocks) else {
            return Ok(());
        };
        let Some(last) = blocks.checked_sub(1) else {
            refuse!(
                "slots: the host has no place for `{}`; give it a hidden layer, or set slots=[]",
                slot.name
            )
        };
        refuse!(
            "slots: the block of `{}` is {}; it must be from 0 to {last}, the host's last. Give the host more \
             blocks, or set slots that fit it, such as --set 'slots=[(name: \"last\", block: {last})]'",
            slot.name,
            slot.block
        )
    }

    fn check_blueprints(&self) -> Result<()> {
        let Some(offers) = self.listed_blueprints() else { return Ok(()) };
        if offers.is_empty() {
            refuse!("blueprints is empty; list at least one, or set controller=Static to grow nothing");
        }
        let (kind, menu) = (self.host_kind(), self.menu());
        within(
            "the number of Custom blueprints",
            menu.custom.len(),
            0..=MAX_CUSTOM.min((MAX_INDEXED + menu.custom.len()).saturating_sub(menu.indexed.len())),
        )?;
        let built_in = || Blueprint::BUILT_IN.iter();
        if let Some(misfit) =
            built_in().find(|blueprint| menu.offered.contains(blueprint) && !blueprint.fits(kind))
        {
            let fitting: Vec<_> = built_in().filter(|blueprint| blueprint.fits(kind)).collect();
            refuse!("blueprints: {misfit:?} does not fit a {kind:?} host, which takes {fitting:?}");
        }
        for Offer { blueprint, layers } in &menu.custom {
            let name = blueprint.name();
            within("the number of layers in a Custom blueprint", Entry::all_in(layers).len(), 1..=256)?;
            within("the length of a name in blueprints", name.chars().count(), 1..=64)?;
            if name.contains(char::is_control) || built_in().any(|taken| taken.name() == name) {
                refuse!("blueprints: {name:?} cannot be a name; it is built in, or holds a control code");
            }
        }
        match repeated(menu.offered.iter().map(|&blueprint| blueprint.name())) {
            Some(twice) => refuse!("blueprints lists `{twice}` twice"),
            None => Ok(()),
        }
    }

    fn check_schedule(&self) -> Result<()> {
        if let Some((_, cause)) = self.misspelt_slot() {
            refuse!("{cause}");
        }
        let ControllerKind::Schedule(plantings) = &self.controller else { return Ok(()) };
        let (kind, menu) = (self.host_kind(), self.menu());
        let offered = || menu.offered.iter().map(|&blueprint| blueprint.name());
        for planting in plantings {
            within("controller: from_epoch", planting.from_epoch, 1..=self.epochs - 1)?;
            let (blueprint, listed) = (planting.blueprint, offered().collect::<Vec<_>>().join(", "));
            if blueprint.reshapes() && planting.style.blend() != Blend::Add {
                refuse!(
                    "controller: {blueprint:?} blends by Add alone, so its style must be LinearAdd or SigmoidAdd, not {:?}",
                    planting.style
                );
            }
            match blueprint {
                _ if menu.offered.contains(&blueprint) => {}
                Blueprint::Custom(name) => refuse!("controller: {}", unknown("blueprint", &name, offered())),
                _ if self.listed_blueprints().is_some() => refuse!(
                    "controller: blueprint {blueprint:?} is not among the scene's blueprints, [{listed}]"
                ),
                _ => refuse!(
                    "controller: blueprint {blueprint:?} does not fit a {kind:?} host, which takes [{listed}] unless the scene lists its blueprints"
                ),
            }
        }
        let stays = |planting: &Planting| !(self.reuse_slots && planting.blueprint.reshapes());
        let is_followed = |&(index, planting): &(usize, &Planting)| {
            plantings[index + 1..].iter().any(|later| later.slot == planting.slot)
        };
        match plantings.iter().enumerate().filter(|(_, planting)| stays(planting)).find(is_followed) {
            Some((_, Planting { slot, .. })) => {
                refuse!(
                    "controller: slot `{slot}` is listed twice; only a reshaping fossil leaves its slot, with reuse_slots=true"
                )
            }
            None => Ok(()),
        }
    }

    /// A slot that the schedule names and the scene lacks, with the complaint.
    pub(super) fn misspelt_slot(&self) -> Option<(&str, String)> {
        let ControllerKind::Schedule(plantings) = &self.controller else { return None };
        let names = || self.slots.iter().take(MAX_SLOTS + 1).map(|slot| slot.name.as_str());
        let mut checked = plantings
            .iter()
            .filter(|_| !self.lacks_slots() && !self.wants_slots_everywhere() && !self.has_variety());
        let missing = checked.find(|planting| names().all(|name| name != planting.slot))?;
        Some((&missing.slot, format!("controller: {}", unknown("slot", &missing.slot, names()))))
    }
}
