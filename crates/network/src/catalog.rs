//! The graphs of a scene: its host, and every seed that can grow in it.

use std::collections::BTreeMap;

use esper_base::{Error, Result};
use esper_data::Outline;

use crate::widening::{self, MAX_PER_LAYER, Site};
use crate::written::written_blueprint;
use crate::{Blend, Blueprint, Draft, Graph, Junction, Menu, Network, Slot, ValueId, built_in};

/// For each slot that can widen the input of a widening seed, the blueprint that does so.
pub type Sources = [Option<Blueprint>; MAX_PER_LAYER];

/// The seed in a slot, as far as it decides a network's size.
pub type Holding = Option<(Blueprint, Blend)>;

/// Names the graph of a seed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeedKey {
    pub slot: usize,
    pub blueprint: Blueprint,
    pub blend: Blend,
    pub sources: Sources,
}

impl SeedKey {
    /// Of a seed that reads no other.
    pub fn new(slot: usize, blueprint: Blueprint, blend: Blend) -> Self {
        Self { slot, blueprint, blend, sources: Sources::default() }
    }

    pub fn junction(self) -> Junction {
        Junction { slot: self.slot, widens: self.blueprint.widens() }
    }
}

#[derive(Debug, Clone)]
pub struct Catalog {
    pub host: Graph,
    pub menu: Menu,
    /// In the order that slot indices refer to.
    pub slots: Vec<String>,
    /// By slot, those that can widen the input of the layer that it can widen.
    feeders: Vec<Vec<usize>>,
    seeds: BTreeMap<SeedKey, Graph>,
}

impl Catalog {
    /// Puts `slots`, which are in order, into `host`, and builds each blueprint for each slot that it fits.
    pub fn new(host: Draft, slots: &[&Slot], menu: Menu, data: &Outline) -> Result<Self> {
        let places: Vec<_> = slots.iter().map(|slot| (slot.block, slot.before_pool)).collect();
        let host = host.finish(&places).map_err(|cause| Error::Input(format!("host: {cause}")))?;
        let slots: Vec<_> = slots.iter().map(|slot| slot.name.clone()).collect();
        let is_widened = menu.offered.iter().any(|blueprint| blueprint.widens());
        let sites = if is_widened { widening::sites(&host) } else { vec![None; slots.len()] };
        let feeders = |site: &Option<Site>| {
            let feeds = |other: &Site| site.as_ref().is_some_and(|site| site.widened == other.reader);
            (0..sites.len()).filter(|&slot| sites[slot].as_ref().is_some_and(feeds)).collect()
        };
        let feeders = sites.iter().map(feeders).collect();
        let mut catalog = Self { host, menu, slots, feeders, seeds: BTreeMap::new() };
        for (slot, site) in sites.iter().enumerate() {
            for blueprint in catalog.menu.offered.clone() {
                let key = SeedKey::new(slot, blueprint, Blend::Add);
                let added = match site {
                    _ if !blueprint.widens() => catalog.add_residual(key, data),
                    Some(site) => catalog.add_widening(key, site),
                    None => Ok(()),
                };
                added.map_err(|cause| {
                    let (name, slot) = (blueprint.name(), &catalog.slots[slot]);
                    Error::Input(format!("blueprints: `{name}` cannot grow in slot `{slot}`: {cause}"))
                })?;
            }
        }
        catalog.host = widening::with_merges(catalog.host, &sites);
        Ok(catalog)
    }

    /// With a `host` that differs only in how its numbers start.
    pub fn with_host(&self, host: Graph) -> Self {
        Self { host, ..self.clone() }
    }

    fn add_residual(&mut self, key: SeedKey, data: &Outline) -> Result<(), String> {
        let mut bare = Draft::new(self.host.slots().nth(key.slot).map_or(self.host.input, |node| node.shape));
        let f = match self.menu.custom.iter().find(|offer| offer.blueprint == key.blueprint) {
            Some(offer) => written_blueprint(&mut bare, &offer.layers, data)?,
            None => built_in::residual(&mut bare, key.blueprint, self.menu.kind)?,
        };
        self.add_blends(key, (&bare, f, None))
    }

    /// Adds its graphs for every choice of sources, whose own must be there.
    fn add_widening(&mut self, key: SeedKey, site: &Site) -> Result<(), String> {
        let mut keys = vec![key];
        for feeder in 0..self.feeders[key.slot].len() {
            for mut key in keys.clone() {
                for &blueprint in self.menu.offered.iter().filter(|blueprint| blueprint.widens()) {
                    key.sources[feeder] = Some(blueprint);
                    keys.push(key);
                }
            }
        }
        for key in keys {
            let new_channels = |(slot, blueprint)| {
                let source = self.seed(SeedKey::new(slot, blueprint, Blend::Add));
                Some((slot, source.shape(source.new_channels?)))
            };
            let sources: Vec<_> = self.sources(key).filter_map(new_channels).collect();
            let (bare, f, new_channels) = widening::seed(&self.host, site, key.blueprint, &sources)?;
            self.add_blends(key, (&bare, f, Some(new_channels)))?;
        }
        Ok(())
    }

    fn add_blends(
        &mut self,
        key: SeedKey,
        (bare, f, new_channels): (&Draft, ValueId, Option<ValueId>),
    ) -> Result<(), String> {
        for &blend in Blend::ALL {
            let mut draft = bare.clone();
            built_in::blended(&mut draft, f, blend, self.menu.kind)?;
            self.seeds.insert(SeedKey { blend, ..key }, Graph { new_channels, ..draft.finish(&[])? });
        }
        Ok(())
    }

    /// The slot and the blueprint of each seed that `key`'s reads, in the order of its ports.
    pub fn sources(&self, key: SeedKey) -> impl Iterator<Item = (usize, Blueprint)> {
        self.feeders[key.slot].iter().zip(key.sources).filter_map(|(&slot, source)| Some((slot, source?)))
    }

    /// Whether any seed can read another's channels.
    pub fn has_links(&self) -> bool {
        self.feeders.iter().any(|feeders| !feeders.is_empty())
    }

    /// `key` with the sources that it has in a host, whose blueprint in each slot `held` gives.
    pub fn linked(&self, key: SeedKey, held: impl Fn(usize) -> Option<Blueprint>) -> SeedKey {
        let mut sources = Sources::default();
        for (source, &slot) in sources.iter_mut().zip(&self.feeders[key.slot]) {
            *source = held(slot).filter(|source| source.widens() && key.blueprint.widens());
        }
        SeedKey { sources, ..key }
    }

    pub fn seed(&self, key: SeedKey) -> &Graph {
        &self.seeds[&key]
    }

    /// `measure` of the host, plus that of each of `network`'s seeds.
    pub fn total<W>(&self, network: &Network<W>, measure: impl Fn(&Graph) -> usize) -> usize {
        measure(&self.host) + network.seeds.iter().map(|seed| measure(self.seed(seed.key))).sum::<usize>()
    }

    /// `measure` of the host, plus that of the largest seed in every slot.
    pub fn fully_grown(&self, measure: impl Fn(&Graph) -> usize) -> f64 {
        let mut largest = vec![0; self.slots.len()];
        for (key, graph) in &self.seeds {
            largest[key.slot] = measure(graph).max(largest[key.slot]);
        }
        largest.into_iter().chain([measure(&self.host)]).map(|size| size as f64).sum()
    }

    /// Whether `blueprint` is on offer, and can grow in `slot`.
    pub fn fits(&self, slot: usize, blueprint: Blueprint) -> bool {
        self.seeds.contains_key(&SeedKey::new(slot, blueprint, Blend::Add))
    }

    /// Of the host with these seeds, by slot.
    pub fn parameters(&self, seeds: &[Holding]) -> usize {
        let of_seed = |(slot, seed): (usize, &Holding)| {
            let (blueprint, blend) = (*seed)?;
            let key = self.linked(SeedKey::new(slot, blueprint, blend), |slot| Some(seeds[slot]?.0));
            Some(self.seed(key).parameters())
        };
        self.host.parameters() + seeds.iter().enumerate().filter_map(of_seed).sum::<usize>()
    }
}
