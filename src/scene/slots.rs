//! Slots, and those that a scene gets if it names none.

use esper_base::{Error, Result};
use esper_network::{Places, Slot};

use super::{Host, MAX_SLOTS, Scene};

/// The most slots that a scene gets without naming them or their places.
const MAX_AUTOMATIC: usize = 8;

pub(super) fn default_slots() -> Vec<Slot> {
    vec![Slot::new("early", 0), Slot::new("mid", 1), Slot::new("late", 2)]
}

/// What stands for `Everywhere` until the host is known.
fn everywhere() -> [Slot; 1] {
    [Slot::new("Everywhere", usize::MAX)]
}

pub(super) mod or_everywhere {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Slot, everywhere};
    use crate::scene::list_or::ListOr;

    #[derive(Serialize, Deserialize)]
    enum Everywhere {
        Everywhere,
    }

    pub fn serialize<S: Serializer>(slots: &[Slot], serializer: S) -> Result<S::Ok, S::Error> {
        if slots == everywhere() {
            ListOr::<_, Slot>::Word(Everywhere::Everywhere).serialize(serializer)
        } else {
            slots.serialize(serializer)
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Slot>, D::Error> {
        ListOr::deserialize(deserializer).map(|slots| match slots {
            ListOr::List(slots) => slots,
            ListOr::Word(Everywhere::Everywhere) => everywhere().into(),
        })
    }
}

/// Whether a scene's slots were written down. Scenes that differ only in this are equal.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SlotsWritten(pub(super) bool);

impl PartialEq for SlotsWritten {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Scene {
    /// The slots as the forward pass meets them. Every slot index anywhere refers to this order.
    pub fn ordered_slots(&self) -> Vec<&Slot> {
        let mut slots: Vec<_> = self.slots.iter().collect();
        slots
            .sort_by_key(|&slot| (slot.block, !slot.before_pool, slot.layer.is_none().then_some(&slot.name)));
        slots
    }

    pub(crate) fn slot_names(&self) -> Vec<String> {
        self.ordered_slots().iter().map(|slot| slot.name.clone()).collect()
    }

    /// Whether the scene names no slots, and the default three are not for its host.
    pub(crate) fn lacks_slots(&self) -> bool {
        let keeps_default = match &self.host {
            Host::Cnn { widths, .. } => widths.len() >= 3,
            Host::Transformer { layers, .. } => *layers >= 3,
            _ => false,
        };
        !self.slots_written.0 && self.slots == default_slots() && !keeps_default
    }

    /// Whether it has yet to get a slot on each group of channels.
    pub(crate) fn wants_slots_everywhere(&self) -> bool {
        self.slots == everywhere() || self.rescales() && self.slots.iter().all(|slot| slot.layer.is_none())
    }

    /// Gives it those slots if it wants them, and finds the blocks of those that name a layer.
    pub(crate) fn locate_slots(&mut self, host: &Places) -> Result<()> {
        if self.wants_slots_everywhere() {
            (self.slots, self.slots_written) = (host.everywhere(MAX_SLOTS), SlotsWritten(true));
        }
        host.locate(&mut self.slots).map_err(|cause| Error::Input(format!("slots: {cause}")))
    }

    /// Puts a slot at each of the host's named `blocks`, or else spreads slots over them, the last included.
    pub(crate) fn place_slots(&mut self, blocks: Vec<Option<String>>) {
        let count = blocks.len().min(MAX_AUTOMATIC);
        let spread = (1..=count).map(|slot| slot * blocks.len() / count - 1);
        self.slots = if blocks.iter().any(Option::is_some) {
            blocks
                .iter()
                .enumerate()
                .filter_map(|(block, name)| Some(Slot::new(name.as_ref()?, block)))
                .collect()
        } else if count == 3 {
            default_slots()
        } else {
            spread.map(|block| Slot::new(format!("block{block}"), block)).collect()
        };
        self.slots_written = SlotsWritten(true);
    }
}
