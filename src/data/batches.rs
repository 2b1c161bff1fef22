//! Which examples each batch holds. This depends on the key and the data alone.

use rand::RngExt;
use rand::seq::{SliceRandom, index};

use crate::random::{Key, Purpose, Stream};
use crate::scene::Scene;

/// Augmentation pads each side with this many black pixels, then crops.
pub(crate) const PAD: usize = 4;
/// Shuffling this many examples takes milliseconds. Of more, a short episode draws only those that it reads.
const ALWAYS_SHUFFLED: usize = 1 << 20;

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
        let (size, mut stream) = (scene.training.batch_size, key.stream(Purpose::Batches));
        let per_epoch = size * scene.training.batches_per_epoch.unwrap_or(examples / size);
        let reads = per_epoch * scene.epochs;
        let order: Vec<u32> = if examples > ALWAYS_SHUFFLED && reads <= examples / 4 {
            index::sample(&mut stream, examples, reads).into_iter().map(|index| index as u32).collect()
        } else {
            (0..examples as u32).collect()
        };
        Self { stream, used: order.len(), order, per_epoch, augment: scene.data.augment }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_episode_on_a_large_corpus_orders_only_what_it_reads() {
        let (scene, examples) = (crate::testing::scene(&[]), 6_000_000);
        let mut batches = Batches::new(Key::of_run(1), examples, &scene);
        let mut read: Vec<u32> =
            (0..scene.epochs).flat_map(|_| batches.next_epoch()).map(|pick| pick.index).collect();
        assert_eq!((batches.order.len(), read.is_sorted()), (12 * 16, false));
        read.sort_unstable();
        read.dedup();
        assert!(read.len() == 12 * 16 && read[0] < 300_000 && read[191] > 5_700_000, "{read:?}");
    }
}
