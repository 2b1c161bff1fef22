//! Which examples each batch holds. This depends on the key and the data alone.

use esper_base::random::{Key, Purpose, Stream};
use rand::RngExt;
use rand::seq::{SliceRandom, index};

use crate::examples::by_class;
use crate::{Data, Form, MAX_SHIFT};

/// Shuffling this many examples takes milliseconds. Of more, a short episode draws only those that it reads.
const ALWAYS_SHUFFLED: usize = 1 << 20;

/// The most that a zoom changes an image's proportions by.
const MOST_STRETCH: f64 = 4.0 / 3.0;

/// One example of a batch, and how it is augmented.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pick {
    pub index: u32,
    /// How far down and to the right each pixel is read from. Past its edge an image is black, and a series keeps
    /// its last value.
    pub shift: [i16; 2],
    pub flip: bool,
    /// The 256ths that are cut from the top and the bottom, and from the left and the right. What remains is
    /// stretched over the image before any shift or flip.
    pub margins: [[u8; 2]; 2],
    /// The most 256ths by which a series' channels are [jittered](crate::Dataset::jitter), and a key that draws each one's.
    pub jitter: (u8, u32),
}

impl Pick {
    #[inline]
    pub fn plain(index: usize) -> Self {
        Self { index: index as u32, shift: [0; 2], flip: false, margins: [[0; 2]; 2], jitter: (0, 0) }
    }

    #[inline]
    pub fn is_zoomed(self) -> bool {
        self.margins != [[0; 2]; 2]
    }

    #[inline]
    pub fn is_jittered(self) -> bool {
        self.jitter.0 > 0
    }

    #[inline]
    pub fn is_plain(self) -> bool {
        self == Self::plain(self.index as usize)
    }
}

/// A round's endless run of shuffled passes over the training part.
#[derive(Debug)]
pub struct Batches {
    stream: Stream,
    order: Vec<u32>,
    used: usize,
    /// The most pixels that an example is shifted by along each axis, and whether it may be flipped.
    augmentation: Option<([i16; 2], bool)>,
    /// The most that it is enlarged by.
    zoom: f64,
    /// As in [`Pick`].
    jitter: u8,
    /// If flips alternate, whether each example was flipped when it was last drawn.
    flipped: Vec<Option<bool>>,
}

impl Batches {
    /// `labels` are those of the training part. The episode `reads` this many examples, if that is known.
    pub fn new(key: Key, (labels, form): (&[u32], Form), data: &Data, reads: Option<usize>) -> Self {
        let (mut stream, examples) = (key.stream(Purpose::Batches), labels.len());
        let order: Vec<u32> = match (data.balance, reads) {
            (Some(share), _) => balanced(labels, share),
            (_, Some(reads)) if examples > ALWAYS_SHUFFLED && reads <= examples / 4 => {
                index::sample(&mut stream, examples, reads).into_iter().map(|index| index as u32).collect()
            }
            _ => (0..examples as u32).collect(),
        };
        let (shift, is_image) = (data.shift.unwrap_or(MAX_SHIFT) as i16, form != Form::Series);
        let augmentation =
            data.augment.then(|| ([shift * i16::from(is_image), shift], data.flip.unwrap_or(is_image)));
        let zoom = data.zoom.unwrap_or(1.0);
        let jitter = (256.0 * data.jitter.unwrap_or(0.0)).ceil() as u8;
        Self { stream, used: order.len(), order, augmentation, zoom, jitter, flipped: Vec::new() }
    }

    /// Flips each of this many `examples` every other time, so that two passes show it both ways.
    pub fn with_alternating_flips(self, examples: usize) -> Self {
        let flips = self.augmentation.is_some_and(|(_, flips)| flips);
        Self { flipped: vec![None; if flips { examples } else { 0 }], ..self }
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
            pick.shift = shift.map(|most| self.stream.random_range(-most..=most));
            pick.flip = flips && self.stream.random();
            if let Some(last) = self.flipped.get_mut(pick.index as usize) {
                pick.flip = *last.insert(last.map_or(pick.flip, |last| !last));
            }
        }
        if self.zoom > 1.0 {
            pick.margins = self.margins();
        }
        if self.jitter > 0 {
            pick.jitter = (self.jitter, self.stream.random());
        }
        pick
    }

    /// Every area down to the least is as likely, and so is every place.
    fn margins(&mut self) -> [[u8; 2]; 2] {
        let side = self.stream.random_range(self.zoom.powi(-2)..=1.0_f64).sqrt();
        let stretch = MOST_STRETCH.powf(self.stream.random_range(-0.5..=0.5));
        [side * stretch, side / stretch].map(|kept| {
            let cut = (256.0 * (1.0 - kept.clamp(self.zoom.recip(), 1.0))) as u8;
            let before = self.stream.random_range(0..=cut);
            [before, cut - before]
        })
    }
}

/// The examples that `data.balance` brings a rare class up to.
pub fn least_of_a_class(balance: f64, examples: usize, classes: usize) -> usize {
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
        let mut batches = Batches::new(
            Key::of_run(1),
            (&vec![0; 6_000_000], Form::Pixels),
            &Data::default(),
            Some(12 * 16),
        );
        let mut read: Vec<u32> = (0..12).flat_map(|_| batches.take(16)).map(|pick| pick.index).collect();
        assert_eq!((batches.order.len(), read.is_sorted()), (12 * 16, false));
        read.sort_unstable();
        read.dedup();
        assert!(read.len() == 12 * 16 && read[0] < 300_000 && read[191] > 5_700_000, "{read:?}");
    }

    #[test]
    fn shifts_and_flips_go_as_far_as_they_are_told() {
        let crops = |shift, flip| {
            let data = Data { augment: true, shift: Some(shift), flip, ..Data::default() };
            let picks = Batches::new(Key::of_run(1), (&[0; 9], Form::Pixels), &data, None).take(500);
            let mut crops: Vec<_> = picks.iter().map(|pick| (pick.shift, pick.flip)).collect();
            crops.sort_unstable();
            crops.dedup();
            crops
        };
        assert_eq!(crops(0, None), [([0, 0], false), ([0, 0], true)]);
        let unflipped = crops(1, Some(false));
        assert_eq!((unflipped.len(), unflipped[0], unflipped[8]), (9, ([-1, -1], false), ([1, 1], false)));
    }

    #[test]
    fn a_series_is_shifted_in_time_alone_and_never_reversed_by_default() {
        let data = Data { augment: true, shift: Some(20), ..Data::default() };
        let picks = Batches::new(Key::of_run(1), (&[0; 9], Form::Series), &data, None).take(2_000);
        let seen = std::collections::BTreeSet::from_iter(picks.iter().map(|pick| (pick.shift, pick.flip)));
        assert!(seen.into_iter().eq((-20..=20).map(|steps| ([0, steps], false))));
    }

    #[test]
    fn alternating_flips_show_each_example_both_ways_in_two_passes() {
        let data = Data { augment: true, ..Data::default() };
        let mut batches =
            Batches::new(Key::of_run(1), (&[0; 50], Form::Pixels), &data, None).with_alternating_flips(50);
        let [first, second] = [(); 2].map(|()| {
            let mut pass = batches.take(50);
            pass.sort_by_key(|pick| pick.index);
            pass.iter().map(|pick| pick.flip).collect::<Vec<_>>()
        });
        assert!(first.contains(&true) && first.contains(&false));
        assert!(first.iter().zip(second).all(|(&first, second)| first != second));
    }

    #[test]
    fn zooms_go_as_far_as_they_are_told_and_reach_every_edge() {
        let data = Data { augment: true, zoom: Some(2.0), ..Data::default() };
        let picks = Batches::new(Key::of_run(1), (&[0; 9], Form::Pixels), &data, None).take(2_000);
        let cuts = || picks.iter().flat_map(|pick| pick.margins);
        assert_eq!(cuts().map(|[before, after]| before + after).max(), Some(128));
        assert!((0..2).all(|side| cuts().any(|cut| cut[side] == 0 && cut[1 - side] > 100)));
    }

    #[test]
    fn only_a_rare_class_is_repeated() {
        let labels = [&[0; 200][..], &[1; 95], &[2; 5]].concat();
        let mut batches = Batches::new(
            Key::of_run(1),
            (&labels, Form::Pixels),
            &Data { balance: Some(0.5), ..Data::default() },
            None,
        );
        let mut draws = vec![0; 300];
        batches.take(345).iter().for_each(|pick| draws[pick.index as usize] += 1);
        assert_eq!(draws, [&[1; 295][..], &[10; 5]].concat());
    }
}
