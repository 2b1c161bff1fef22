//! Which examples each batch holds. This depends on the key and the data alone.

use rand::RngExt;
use rand::seq::{SliceRandom, index};

use super::examples::by_class;
use crate::random::{Key, Purpose, Stream};
use crate::scene::{MAX_SHIFT, Scene};

/// Augmentation pads each side with this many black pixels, then crops.
pub(crate) const PAD: usize = MAX_SHIFT;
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
    /// The most pixels that an image is shifted by, and whether it may be flipped.
    augmentation: Option<(u8, bool)>,
}

impl Batches {
    /// `labels` are those of the training part.
    pub fn new(key: Key, labels: &[u32], scene: &Scene) -> Self {
        let (data, training, examples) = (&scene.data, &scene.training, labels.len());
        let mut stream = key.stream(Purpose::Batches);
        let reads = training.batch_size * training.batches(1, examples) * scene.epochs;
        let is_short = training.batches_by_epoch.is_none() && reads <= examples / 4;
        let order: Vec<u32> = match data.balance {
            Some(share) => balanced(labels, share),
            None if examples > ALWAYS_SHUFFLED && is_short => {
                index::sample(&mut stream, examples, reads).into_iter().map(|index| index as u32).collect()
            }
            None => (0..examples as u32).collect(),
        };
        let augmentation = data.augment.then(|| (data.shift.unwrap_or(PAD) as u8, data.flip.unwrap_or(true)));
        Self { stream, used: order.len(), order, augmentation }
    }

    /// The next `examples`, which are some batches end to end.
    pub fn take(&mut self, examples: usize) -> Vec<Pick> {
        (0..examples).map(|_| self.next_pick()).collect()
    }

    fn next_pick(&mut self) -> Pick {
        if self.used == self.order.len() {
            self.order.shuffle(&mut self.stream);
            self.used = 0;
        }
        let mut pick = Pick::plain(self.order[self.used] as usize);
        self.used += 1;
        if let Some((shift, flips)) = self.augmentation {
            let corners = PAD as u8 - shift..=PAD as u8 + shift;
            pick.top = self.stream.random_range(corners.clone());
            pick.left = self.stream.random_range(corners);
            pick.flip = flips && self.stream.random();
        }
        pick
    }
}

/// The examples that `data.balance` brings a rare class up to.
pub(crate) fn least_of_a_class(balance: f64, examples: usize, classes: usize) -> usize {
    (balance * examples as f64 / classes as f64) as usize
}

/// Every example, and a rare class's again and again until it has `share` of an even part.
fn balanced(labels: &[u32], share: f64) -> Vec<u32> {
    let classes = by_class(labels);
    let least = least_of_a_class(share, labels.len(), classes.len());
    let repeated = classes.iter().flat_map(|class| class.iter().cycle().take(class.len().max(least)));
    repeated.map(|&index| index as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_episode_on_a_large_corpus_orders_only_what_it_reads() {
        let (scene, examples) = (crate::testing::scene(&[]), 6_000_000);
        let mut batches = Batches::new(Key::of_run(1), &vec![0; examples], &scene);
        let mut read: Vec<u32> =
            (0..scene.epochs).flat_map(|_| batches.take(16)).map(|pick| pick.index).collect();
        assert_eq!((batches.order.len(), read.is_sorted()), (12 * 16, false));
        read.sort_unstable();
        read.dedup();
        assert!(read.len() == 12 * 16 && read[0] < 300_000 && read[191] > 5_700_000, "{read:?}");
    }

    #[test]
    fn shifts_and_flips_go_as_far_as_they_are_told() {
        let crops = |settings: &[&str]| {
            let scene = crate::testing::scene(&[&["data.augment=true"], settings].concat());
            let picks = Batches::new(Key::of_run(1), &[0; 9], &scene).take(500);
            let mut crops: Vec<_> = picks.iter().map(|pick| (pick.top, pick.left, pick.flip)).collect();
            crops.sort_unstable();
            crops.dedup();
            crops
        };
        assert_eq!(crops(&["data.shift=0"]), [(4, 4, false), (4, 4, true)]);
        let unflipped = crops(&["data.shift=1", "data.flip=false"]);
        assert_eq!((unflipped.len(), unflipped[0], unflipped[8]), (9, (3, 3, false), (5, 5, false)));
    }

    #[test]
    fn only_a_rare_class_is_repeated() {
        let labels = [&[0; 200][..], &[1; 95], &[2; 5]].concat();
        let mut batches =
            Batches::new(Key::of_run(1), &labels, &crate::testing::scene(&["data.balance=0.5"]));
        let mut draws = vec![0; 300];
        batches.take(345).iter().for_each(|pick| draws[pick.index as usize] += 1);
        assert_eq!(draws, [&[1; 295][..], &[10; 5]].concat());
    }
}
