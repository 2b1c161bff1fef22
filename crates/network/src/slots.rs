//! Slots, and where in a host each lies.

use std::cmp::Reverse;

use esper_base::spelling::unknown;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Graph, Layer, Template, ValueId};

/// A place in the host where a seed can grow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WrittenSlot")]
#[non_exhaustive]
pub struct Slot {
    /// The slot's name in schedules, events and reports.
    pub name: String,
    /// The block that it follows, from 0. `esper-sim check --layers` numbers them.
    pub block: usize,
    /// Puts the slot ahead of its block's pool, in a `Cnn`.
    pub before_pool: bool,
    /// Puts the slot on the channels that the layer of this name gives. Its `block` follows from that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename = "Slot")]
struct WrittenSlot {
    name: String,
    #[serde(default, deserialize_with = "given")]
    block: Option<usize>,
    #[serde(default)]
    before_pool: bool,
    layer: Option<String>,
}

fn given<'de, D: Deserializer<'de>>(block: D) -> Result<Option<usize>, D::Error> {
    usize::deserialize(block).map(Some)
}

impl TryFrom<WrittenSlot> for Slot {
    type Error = String;

    fn try_from(WrittenSlot { name, block, before_pool, layer }: WrittenSlot) -> Result<Self, String> {
        let block = block.or(layer.as_ref().map(|_| 0));
        let block = block.ok_or_else(|| format!("the slot `{name}` needs a `block` or a `layer`"))?;
        Ok(Self { name, block, before_pool, layer })
    }
}

impl Slot {
    /// A slot after block `block`.
    pub fn new(name: impl Into<String>, block: usize) -> Self {
        Self { name: name.into(), block, before_pool: false, layer: None }
    }
}

/// A host without slots, in which they can be placed.
pub struct Places(Template);

impl Places {
    pub fn new(host: Graph) -> Self {
        Self(Template::of_host(host, [].into_iter()))
    }

    pub(crate) fn template(&self) -> &Template {
        &self.0
    }

    /// The last value that holds just the channels of `group`, before they lose their pixels or are normalised for a reader.
    fn end_of(&self, group: usize) -> Option<ValueId> {
        let Template { graph, groups, .. } = &self.0;
        let (origin, channels) = (graph.shape(groups[group].origin), groups[group].channels);
        let holds = |&value: &ValueId| {
            self.0.group_of(value) == Some(group) && graph.shape(value).channels == channels
        };
        let placed = graph.places.iter().map(|place| place.after).filter(holds).max();
        placed.or_else(|| {
            (1..=graph.output()).filter(holds).rfind(|&value| {
                (graph.shape(value).pixels() > 1 || origin.pixels() == 1)
                    && !matches!(
                        graph.nodes[value - 1].layer,
                        Layer::LayerNorm { .. } | Layer::Dropout { .. }
                    )
            })
        })
    }

    /// The value that `slot` follows.
    pub(crate) fn value_of(&self, slot: &Slot) -> Result<ValueId, String> {
        let graph = &self.0.graph;
        let Some(layer) = &slot.layer else {
            let place = graph
                .places
                .iter()
                .find(|own| (own.block, own.before_pool) == (slot.block, slot.before_pool));
            return place
                .map(|place| place.after)
                .ok_or_else(|| format!("there is no place for `{}`", slot.name));
        };
        let names = graph.nodes.iter().map(|node| &node.name[..]).filter(|name| !name.is_empty());
        let index = graph.nodes.iter().position(|node| node.name == *layer && !layer.is_empty());
        let value = 1 + index.ok_or_else(|| unknown("layer", layer, names))?;
        let group = self.0.groups.iter().position(|group| group.origin == value).or(self.0.group_of(value));
        Ok(group.and_then(|group| self.end_of(group)).unwrap_or(value))
    }

    /// Gives each of `slots` that names a layer its block, and puts those last, as the forward pass meets them.
    pub fn locate(&self, slots: &mut [Slot]) -> Result<(), String> {
        for slot in slots.iter_mut().filter(|slot| slot.layer.is_some()) {
            let (value, places) = (self.value_of(slot)?, self.0.graph.places.iter());
            slot.block = places.filter(|place| !place.before_pool && place.after < value).count();
        }
        slots.sort_by_cached_key(|slot| slot.layer.as_ref().map(|_| self.value_of(slot)));
        Ok(())
    }

    /// A slot on each group that can change or, of more than `limit`, on the widest.
    pub fn everywhere(&self, limit: usize) -> Vec<Slot> {
        let Template { graph, groups, .. } = &self.0;
        let mut open: Vec<_> = groups.iter().enumerate().filter(|(_, group)| group.fixed.is_none()).collect();
        open.sort_by_key(|(_, group)| Reverse(group.channels));
        let slot = |(index, group): (usize, &crate::Group)| {
            let (layer, end) = (graph.node(group.origin)?.name.clone(), self.end_of(index)?);
            let named =
                graph.places.iter().filter(|place| place.after == end).find_map(|place| place.name.clone());
            Some(Slot { layer: Some(layer.clone()), ..Slot::new(named.unwrap_or(layer), 0) })
        };
        open.into_iter().filter_map(slot).take(limit).collect()
    }
}
