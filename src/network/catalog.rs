//! The graphs of a scene: its host, and every seed that can grow in it.

use std::collections::BTreeMap;

use super::written::written_blueprint;
use super::{Draft, Graph, Network, blueprints};
use crate::data::Outline;
use crate::error::{Error, Result};
use crate::lifecycle::Blend;
use crate::scene::{Blueprint, Menu, Scene};

/// Names the graph of a seed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SeedKey {
    pub slot: usize,
    pub blueprint: Blueprint,
    pub blend: Blend,
}

#[derive(Debug)]
pub(crate) struct Catalog {
    pub host: Graph,
    pub menu: Menu,
    /// In the order that slot indices refer to.
    pub slots: Vec<String>,
    seeds: BTreeMap<SeedKey, Graph>,
}

impl Catalog {
    /// Puts the scene's slots into `host`, and builds each of its blueprints for each.
    pub fn new(scene: &Scene, host: Draft, data: &Outline) -> Result<Self> {
        scene.check_blocks(host.blocks())?;
        let places: Vec<_> =
            scene.ordered_slots().iter().map(|slot| (slot.block, slot.before_pool)).collect();
        let host = host.finish(&places).map_err(|cause| Error::Input(format!("host: {cause}")))?;
        let (menu, slots, kind) = (scene.menu(), scene.slot_names(), scene.host_kind());
        let mut seeds = BTreeMap::new();
        for (slot, node) in host.slots().enumerate() {
            for &blueprint in &menu.offered {
                let mut build = || {
                    let mut bare = Draft::new(node.shape);
                    let f = match scene.custom_blueprints().find(|(custom, ..)| *custom == blueprint) {
                        Some((.., layers)) => written_blueprint(&mut bare, layers, data)?,
                        None => blueprints::built_in(&mut bare, blueprint, kind)?,
                    };
                    Blend::ALL.iter().try_for_each(|&blend| {
                        let mut draft = bare.clone();
                        blueprints::blended(&mut draft, f, blend, kind)?;
                        seeds.insert(SeedKey { slot, blueprint, blend }, draft.finish(&[])?);
                        Ok(())
                    })
                };
                build().map_err(|cause: String| {
                    Error::Input(format!(
                        "blueprints: `{}` cannot grow in slot `{}`: {cause}",
                        menu.name(blueprint),
                        slots[slot]
                    ))
                })?;
            }
        }
        Ok(Self { host, menu, slots, seeds })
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
}
