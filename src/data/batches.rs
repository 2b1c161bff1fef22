//! Which examples each batch holds. This depends on the key and the data alone.

use rand::RngExt;
use rand::seq::SliceRandom;

use crate::random::{Key, Purpose, Stream};
use crate::scene::Scene;

/// Augmentation pads each side with this many black pixels, then crops.
pub(crate) const PAD: usize = 4;

/// One example of a batch, and how it is augmented.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pick {
    pub index: u32,
    /// The crop's corner in the padded image; [`PAD`] is no shift.
    pub top: u8,
    pub left: u8,
    pub flip: bool,
}

impl Pick {
    pub fn plain(index: usize) -> Self {
        Self { index: index as u32, top: PAD as u8, left: PAD as u8, flip: false }
    }

    pub fn is_plain(self) -> bool {
        self == Self::plain(self.index as usize)
    }
}

/// A round's endless run of shuffled passes over the training part.
#[derive(Debug)]
pub(crate) struct Batches {
    stream: Stream,
    order: Vec<u32>,
    used: usize,
    per_epoch: usize,
    augment: bool,
}

impl Batches {
    pub fn new(key: Key, examples: usize, scene: &Scene) -> Self {
        let size = scene.training.batch_size;
        Self {
            stream: key.stream(Purpose::Batches),
            order: (0..examples as u32).collect(),
            used: examples,
            per_epoch: size * scene.training.batches_per_epoch.unwrap_or(examples / size),
            augment: scene.data.augment,
        }
    }

    /// The next epoch's batches, end to end.
    pub fn next_epoch(&mut self) -> Vec<Pick> {
        (0..self.per_epoch).map(|_| self.next_pick()).collect()
    }

    fn next_pick(&mut self) -> Pick {
        if self.used == self.order.len() {
            self.order.shuffle(&mut self.stream);
            self.used = 0;
        }
        let mut pick = Pick::plain(self.order[self.used] as usize);
        self.used += 1;
        if self.augment {
            pick.top = self.stream.random_range(0..=2 * PAD as u8);
            pick.left = self.stream.random_range(0..=2 * PAD as u8);
            pick.flip = self.stream.random();
        }
        pick
    }
}
