//! What all of a scene's networks start from: its host, its slots, and the layers of each blueprint in each slot.

use std::collections::BTreeMap;
use std::sync::Arc;

use esper_base::{Error, Result, Shape};
use esper_data::Outline;

use crate::reshape::{added, block_for};
use crate::written::written_blueprint;
use crate::{
    Blend, Blueprint, ChannelInit, Draft, Extent, Graph, Menu, Places, Size, Slot, Template, ValueId,
    built_in,
};

/// Names a seed's design.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeedKey {
    pub slot: usize,
    pub blueprint: Blueprint,
    pub blend: Blend,
}

impl SeedKey {
    pub fn new(slot: usize, blueprint: Blueprint, blend: Blend) -> Self {
        Self { slot, blueprint, blend }
    }
}

/// How a scene's networks change shape.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reshaping {
    pub channel_init: ChannelInit,
    /// Whether a reshaping fossil leaves its slot.
    pub reuses_slots: bool,
    /// How many times its starting width a group may reach, if its slots alone do not limit that.
    pub widest: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct Catalog {
    /// As it starts.
    pub host: Arc<Graph>,
    /// The same, with its groups.
    pub template: Template,
    /// Whether the host came with weights, but not with those of its last layer.
    pub has_new_head: bool,
    /// The most values that an export holds at once while it turns a table's row into features.
    pub encoding_activations: usize,
    pub menu: Menu,
    /// In the order that slot indices refer to.
    pub slots: Vec<String>,
    /// The value that each gives.
    pub slot_values: Vec<ValueId>,
    pub reshaping: Reshaping,
    /// Branches, and the blocks that `Deepen` inserts.
    residuals: BTreeMap<SeedKey, Template>,
    /// Bounds on any network's parameters, and on the values of its forward pass on one example.
    pub most_parameters: f64,
    pub most_saved_values: f64,
}

impl Catalog {
    /// Puts `slots`, which are in order, into `host`. Call [`Catalog::bound`] next.
    pub fn new(host: Draft, slots: &[&Slot], menu: Menu, data: &Outline) -> Result<Self> {
        let blame = |field: &'static str| move |cause| Error::Input(format!("{field}: {cause}"));
        let places = Places::new(host.finish().map_err(blame("host"))?);
        let values: Vec<_> = slots
            .iter()
            .map(|slot| places.value_of(slot))
            .collect::<Result<_, _>>()
            .map_err(blame("slots"))?;
        let mut residuals = BTreeMap::new();
        for ((slot, &value), &blueprint) in values
            .iter()
            .enumerate()
            .flat_map(|slot| menu.offered.iter().map(move |blueprint| (slot, blueprint)))
        {
            let key = |blend| SeedKey::new(slot, blueprint, blend);
            if blueprint == Blueprint::Deepen {
                residuals.extend(block_for(places.template(), value).map(|block| (key(Blend::Add), block)));
            } else if !blueprint.reshapes() {
                let blends = branches(places.template().graph.shape(value), blueprint, &menu, data).map_err(
                    |cause| {
                        let (name, slot) = (blueprint.name(), &slots[slot].name);
                        Error::Input(format!("blueprints: `{name}` cannot grow in slot `{slot}`: {cause}"))
                    },
                )?;
                residuals.extend(Blend::ALL.iter().copied().map(key).zip(blends));
            }
        }
        let (host, slot_values) = places.template().graph.with_slots(&values).map_err(blame("host"))?;
        let template =
            Template::of_host(host, residuals.iter().map(|(key, own)| (slot_values[key.slot], own)));
        Ok(Self {
            host: template.graph.clone(),
            template,
            has_new_head: false,
            encoding_activations: 0,
            menu,
            slots: slots.iter().map(|slot| slot.name.clone()).collect(),
            slot_values,
            reshaping: Reshaping::default(),
            residuals,
            most_parameters: 0.0,
            most_saved_values: 0.0,
        })
    }

    /// Says how its networks change shape. None passes the size that `fits`, unless it starts so.
    pub fn bound(mut self, reshaping: Reshaping, fits: impl Fn(Size) -> bool) -> Self {
        let (mut extent, slots) = (self.start(), 0..self.slots.len());
        let widens = |slot: usize| self.menu.offered.iter().any(|&own| own.widens() && self.fits(slot, own));
        for group in slots.clone().filter(|&slot| widens(slot)).filter_map(|slot| self.group_at(slot)) {
            let start = self.template.groups[group].units();
            extent.units[group] = match reshaping.widest {
                Some(widest) => self.most_units(group, widest),
                None => extent.units[group] + start.max(4),
            };
        }
        let growth = |extent: &Extent| {
            let ratios = extent
                .units
                .iter()
                .zip(&self.template.groups)
                .map(|(&units, own)| units as f64 / own.units() as f64);
            ratios.fold(1.0, f64::max)
        };
        // A cap holds all groups together.
        while reshaping.widest.is_some() && !fits(self.size(&extent)) && growth(&extent) > 1.0 {
            extent
                .units
                .iter_mut()
                .zip(self.start().units)
                .for_each(|(units, start)| *units = start.max(*units * 9 / 10));
        }
        let (mut parameters, mut activations) =
            (self.size(&extent).parameters as f64, self.host.saved_values() as f64);
        for slot in slots {
            let (residuals, channels) = (
                self.residuals.iter().filter(|(key, _)| key.slot == slot),
                self.channels_at(slot, &extent.units),
            );
            let largest =
                |measure: &dyn Fn(&Template) -> usize| residuals.clone().map(|(_, own)| measure(own)).max();
            parameters +=
                largest(&|own| own.totals(&own.residual_widths(channels, 1.0))[0]).unwrap_or(0) as f64;
            activations += largest(&|own| own.graph.saved_values()).unwrap_or(0) as f64;
        }
        (self.most_parameters, self.most_saved_values) = (parameters, activations * growth(&extent));
        Self { reshaping, ..self }
    }

    /// With a `host` that differs only in how its numbers start.
    pub fn with_host(&self, host: Graph) -> Self {
        let mut catalog = Self { host: host.into(), ..self.clone() };
        catalog.template.graph = catalog.host.clone();
        catalog
    }

    pub(crate) fn residual(&self, key: SeedKey) -> &Template {
        &self.residuals[&key]
    }

    /// The graph of a branch, or of `Deepen`'s block, at the host's starting widths.
    pub fn branch(&self, key: SeedKey) -> &Arc<Graph> {
        &self.residual(key).graph
    }

    /// Those that pass through `slot`, at the start.
    pub fn features(&self, slot: usize) -> Shape {
        self.host.shape(self.slot_values[slot])
    }

    /// The group that a seed in `slot` can resize.
    pub fn group_at(&self, slot: usize) -> Option<usize> {
        self.template
            .group_of(self.slot_values[slot])
            .filter(|&group| self.template.groups[group].fixed.is_none())
    }

    /// Why there is none.
    pub fn why_fixed(&self, slot: usize) -> Option<&'static str> {
        let group = self.template.group_of(self.slot_values[slot]);
        group.map_or(Some("they are of several groups"), |group| self.template.groups[group].fixed)
    }

    /// Whether `blueprint` is on offer, and `slot` is a place for it.
    pub fn fits(&self, slot: usize, blueprint: Blueprint) -> bool {
        if blueprint.widens() || blueprint.narrows() {
            self.menu.offered.contains(&blueprint) && self.group_at(slot).is_some()
        } else {
            self.residuals.contains_key(&SeedKey::new(slot, blueprint, Blend::Add))
        }
    }

    /// The host's own.
    pub fn start(&self) -> Extent {
        Extent {
            units: self.template.groups.iter().map(|group| group.units()).collect(),
            ..Extent::default()
        }
    }

    /// Those of `group` at this many times its starting width.
    pub fn most_units(&self, group: usize, widest: f64) -> usize {
        (self.template.groups[group].units() as f64 * widest).round() as usize
    }

    /// Of the features in `slot`, if each group has these `units`.
    pub fn channels_at(&self, slot: usize, units: &[usize]) -> usize {
        self.template
            .channels(self.slot_values[slot], &|group| units[group] * self.template.groups[group].step())
    }

    /// The residuals in `extent` in the order that they run, each with its slot and the widths of its groups.
    fn residuals_in(
        &self,
        extent: &Extent,
    ) -> impl Iterator<Item = (usize, &Template, impl Fn(usize) -> usize)> {
        let blocks = extent
            .blocks
            .iter()
            .map(|&(slot, scale)| (SeedKey::new(slot, Blueprint::Deepen, Blend::Add), scale));
        blocks.chain(extent.branches.iter().map(|&key| (key, 1.0))).map(|(key, scale)| {
            let residual = self.residual(key);
            (key.slot, residual, residual.residual_widths(self.channels_at(key.slot, &extent.units), scale))
        })
    }

    fn widths(&self, extent: &Extent) -> impl Fn(usize) -> usize {
        |group| extent.units[group] * self.template.groups[group].step()
    }

    /// The values that are alive at each operator of a network's export.
    pub fn activations(&self, extent: &Extent) -> Vec<usize> {
        let peaks: Vec<(usize, usize)> = self
            .residuals_in(extent)
            .map(|(slot, own, widths)| (slot, own.graph.branch_peak(&|value| own.shape(value, &widths))))
            .collect();
        let in_slot = |slot| peaks.iter().filter(|own| own.0 == slot).map(|own| own.1).collect();
        let widths = self.widths(extent);
        self.host.host_activations(&|value| self.template.shape(value, &widths), &in_slot)
    }

    /// The size of a network as its export has it, with what comes before its first layer.
    pub fn exported(&self, size: Size) -> Size {
        Size { activations: size.activations.max(self.encoding_activations), ..size }
    }

    pub fn size(&self, extent: &Extent) -> Size {
        let residuals = self.residuals_in(extent).map(|(_, own, widths)| own.totals(&widths));
        let [parameters, multiply_adds] = residuals.fold(self.template.totals(&self.widths(extent)), added);
        Size {
            parameters,
            multiply_adds,
            activations: self.activations(extent).into_iter().fold(0, usize::max),
        }
    }
}

/// A blueprint's branch on these `features`, in each blend.
fn branches(
    features: Shape,
    blueprint: Blueprint,
    menu: &Menu,
    data: &Outline,
) -> Result<Vec<Template>, String> {
    let mut bare = Draft::new(features);
    let f = match menu.custom.iter().find(|offer| offer.blueprint == blueprint) {
        Some(offer) => written_blueprint(&mut bare, &offer.layers, data)?,
        None => built_in::residual(&mut bare, blueprint, menu.kind, data.form)?,
    };
    let blended = |&blend: &Blend| {
        let mut draft = bare.clone();
        built_in::blended(&mut draft, f, blend, menu.kind)?;
        draft.finish().map(Template::of_residual)
    };
    Blend::ALL.iter().map(blended).collect()
}
