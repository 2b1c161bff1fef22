//! A batch's values, with sixteen examples side by side in each vector.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::{Deref, DerefMut, Range};

use esper_base::Shape;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use smallvec::SmallVec;

use crate::parallel;
use crate::vector::{LANES, Lanes};

/// Runs `body` with the CPU's features, which a closure on another thread would lack.
macro_rules! vectorized {
    ($cpu:expr, $body:expr) => {
        $cpu.vectorize(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorized;

/// A loop over `blocks`, which cost about this many `cycles` in all, on any threads that are free.
macro_rules! for_blocks {
    ($cpu:expr, $cycles:expr, $block:pat in $blocks:expr => $body:expr) => {{
        let cycles = $cycles;
        $crate::parallel::each($blocks, cycles, |$block| $crate::activations::vectorized!($cpu, $body))
    }};
}
pub(crate) use for_blocks;

/// The mean of some values, and that of their squares.
pub type Moments = [f64; 2];

thread_local! {
    /// Buffers to reuse, newest last: it is the likeliest to be in the cache, and needs no zeroing.
    static SPARE: RefCell<Vec<Vec<Lanes>>> = const { RefCell::new(Vec::new()) };
}

/// More than one training step of a deep host leaves behind.
const MAX_SPARE: usize = 256;

/// A batch's values at one layer: [blocks of 16 examples, height, width, channels].
///
/// The last block may have spare lanes. They hold finite values, and every gradient in them is 0.
#[derive(Debug, Default)]
pub struct Activations {
    values: Vec<Lanes>,
    pub shape: Shape,
    pub examples: usize,
}

impl Activations {
    /// The contents are left over from an earlier use, and must all be written.
    pub fn scratch(shape: Shape, examples: usize) -> Self {
        let length = examples.div_ceil(LANES) * shape.len();
        let spare = SPARE.with_borrow_mut(|spare| {
            Some(spare.remove(spare.iter().rposition(|values| values.len() == length)?))
        });
        Self { values: spare.unwrap_or_else(|| vec![Lanes::default(); length]), shape, examples }
    }

    /// Scratch of this many vectors.
    pub fn buffer(length: usize) -> Self {
        Self::scratch(Shape::vector(length), 1)
    }

    /// A pixel of zeros, to read as padding, and then one to write to in vain.
    pub(crate) fn margin(channels: usize) -> Self {
        let mut margin = Self::buffer(2 * channels);
        margin[..channels].fill(Lanes::ZERO);
        margin
    }

    /// Scratch for the same examples in another shape.
    #[inline]
    pub fn reshaped(&self, shape: Shape) -> Self {
        Self::scratch(shape, self.examples)
    }

    pub fn zeroed(mut self) -> Self {
        self.for_runs(|_, run| run.fill(Lanes::ZERO));
        self
    }

    #[inline]
    pub fn block(&self, block: usize) -> &[Lanes] {
        &self.values[block * self.shape.len()..][..self.shape.len()]
    }

    #[inline]
    pub fn blocks(&self) -> std::slice::ChunksExact<'_, Lanes> {
        self.values.chunks_exact(self.shape.len())
    }

    #[inline]
    pub fn blocks_mut(&mut self) -> std::slice::ChunksExactMut<'_, Lanes> {
        self.values.chunks_exact_mut(self.shape.len())
    }

    /// Each run of this many `rows`, after its block and its first row.
    pub(crate) fn strips(&mut self, rows: usize) -> impl Iterator<Item = (usize, usize, &mut [Lanes])> {
        let length = rows * self.shape.width * self.shape.channels;
        self.blocks_mut().enumerate().flat_map(move |(block, values)| {
            values.chunks_mut(length).enumerate().map(move |(index, strip)| (block, index * rows, strip))
        })
    }

    /// One of `groups` equal runs of its channels.
    pub fn group(&self, group: usize, groups: usize) -> Cow<'_, Self> {
        if groups == 1 {
            return Cow::Borrowed(self);
        }
        let width = self.shape.channels / groups;
        Cow::Owned(self.channels(group * width..(group + 1) * width))
    }

    /// Some of its channels.
    pub fn channels(&self, range: Range<usize>) -> Self {
        let mut part = self.reshaped(self.shape.with_channels(range.len()));
        for (part, pixel) in part.chunks_exact_mut(range.len()).zip(self.chunks_exact(self.shape.channels)) {
            part.copy_from_slice(&pixel[range.clone()]);
        }
        part
    }

    /// Its channels, and then those of `other`.
    pub fn concatenated(&self, other: &Self) -> Self {
        let (own, all) = (self.shape.channels, self.shape.channels + other.shape.channels);
        let (mut whole, parts) = (
            self.reshaped(self.shape.with_channels(all)),
            self.chunks_exact(own).zip(other.chunks_exact(all - own)),
        );
        for (pixel, (first, second)) in whole.chunks_exact_mut(all).zip(parts) {
            pixel[..own].copy_from_slice(first);
            pixel[own..].copy_from_slice(second);
        }
        whole
    }

    /// The channels of each group, one after another.
    pub fn by_groups(groups: usize, mut of_group: impl FnMut(usize) -> Self) -> Self {
        let first = of_group(0);
        if groups == 1 {
            return first;
        }
        let width = first.shape.channels;
        let mut whole = first.reshaped(first.shape.with_channels(groups * width));
        for (group, part) in [first].into_iter().chain((1..groups).map(of_group)).enumerate() {
            for (pixel, part) in whole.chunks_exact_mut(groups * width).zip(part.chunks_exact(width)) {
                pixel[group * width..][..width].copy_from_slice(part);
            }
        }
        whole
    }

    /// Takes each example for a matrix of `columns`, and gives its transpose this `shape`.
    pub fn transposed(&self, columns: usize, shape: Shape) -> Self {
        let (mut turned, rows) = (self.reshaped(shape), shape.len() / columns);
        parallel::each(turned.blocks_mut().zip(self.blocks()), self.cycles(), |(turned, block)| {
            for (column, run) in turned.chunks_exact_mut(rows).enumerate() {
                run.iter_mut()
                    .zip(block[column..].iter().step_by(columns))
                    .for_each(|(to, from)| *to = *from);
            }
        });
        turned
    }

    /// The share of its channels that are 0 for every example and pixel.
    pub fn dead_share(&self) -> f32 {
        let channels = self.shape.channels;
        let is_dead = |&channel: &usize| {
            self.blocks().enumerate().all(|(block, values)| {
                let used = (self.examples - block * LANES).min(LANES);
                values[channel..]
                    .iter()
                    .step_by(channels)
                    .all(|lanes| lanes.0[..used].iter().all(|&value| value == 0.0))
            })
        };
        (0..channels).filter(is_dead).count() as f32 / channels as f32
    }

    /// Of each channel.
    pub fn moments(&self) -> Vec<Moments> {
        let (mut moments, count) =
            (vec![[0.0; 2]; self.shape.channels], (self.examples * self.shape.pixels()) as f64);
        for (block, values) in self.blocks().enumerate() {
            let used = (self.examples - block * LANES).min(LANES);
            for pixel in values.chunks(self.shape.channels) {
                for (lanes, [mean, square]) in pixel.iter().zip(&mut moments) {
                    let values = lanes.0[..used].iter().map(|&value| f64::from(value));
                    *mean += values.clone().sum::<f64>() / count;
                    *square += values.map(|value| value * value).sum::<f64>() / count;
                }
            }
        }
        moments
    }

    /// About the cycles that one pass over it takes.
    #[inline]
    pub fn cycles(&self) -> usize {
        8 * self.len()
    }

    /// Calls `work` on each of `blocks`, which are as large as its own, with `length` sums to add to. Returns the
    /// total of each sum over blocks and lanes.
    pub fn sum_blocks<S: Simd, T: Send>(
        &self,
        cpu: S,
        mut blocks: impl Iterator<Item = T>,
        length: usize,
        work: impl Fn(T, &mut [Lanes]) + Sync,
    ) -> Vec<f32> {
        let per_piece = parallel::per_piece(self.cycles() / self.blocks().len());
        let mut sums = Self::buffer(self.blocks().len().div_ceil(per_piece) * length);
        let pieces = sums.chunks_mut(length).map(|sums| (blocks.by_ref().take(per_piece).collect(), sums));
        parallel::each(pieces, self.cycles(), |(blocks, sums): (SmallVec<[T; 2]>, _)| {
            sums.fill(Lanes::ZERO);
            blocks.into_iter().for_each(|block| work(block, sums));
        });
        totals(cpu, &sums, length)
    }

    /// Calls `work` on each run of its values, with where that starts. A run is whole pixels.
    pub fn for_runs(&mut self, work: impl Fn(usize, &mut [Lanes]) + Sync) {
        self.for_runs_of(self.shape.channels, work);
    }

    /// Likewise with runs that are a multiple of `period`.
    pub fn for_runs_of(&mut self, period: usize, work: impl Fn(usize, &mut [Lanes]) + Sync) {
        let (length, cycles) = (RUN.next_multiple_of(period), self.cycles());
        parallel::each((0..).step_by(length).zip(self.chunks_mut(length)), cycles, |(start, run)| {
            work(start, run)
        });
    }
}

/// The vectors that a thread takes at once in an elementwise layer.
const RUN: usize = 1 << 12;

/// Adds up the copies of `length` sums, and then their lanes.
#[simd]
fn totals<S: Simd>(cpu: S, sums: &[Lanes], length: usize) -> Vec<f32> {
    let mut totals = vec![0.0; length];
    for (index, total) in totals.iter_mut().enumerate() {
        let (mut sum, mut at) = (sums[index].get(cpu), index + length);
        while at < sums.len() {
            sum += sums[at].get(cpu);
            at += length;
        }
        *total = sum.reduce_sum();
    }
    totals
}

/// 1 in each lane of `block` that holds one of this many `examples`, else 0.
#[inline]
pub fn occupied(examples: usize, block: usize) -> Lanes {
    Lanes(std::array::from_fn(|lane| f32::from(block * LANES + lane < examples)))
}

impl Clone for Activations {
    fn clone(&self) -> Self {
        let mut copy = self.reshaped(self.shape);
        copy.for_runs(|start, run| run.copy_from_slice(&self[start..][..run.len()]));
        copy
    }
}

impl Deref for Activations {
    type Target = [Lanes];

    #[inline]
    fn deref(&self) -> &[Lanes] {
        &self.values
    }
}

impl DerefMut for Activations {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Lanes] {
        &mut self.values
    }
}

impl Drop for Activations {
    fn drop(&mut self) {
        let values = std::mem::take(&mut self.values);
        if !values.is_empty() {
            SPARE.with_borrow_mut(|spare| {
                if spare.len() == MAX_SPARE {
                    spare.remove(0);
                }
                spare.push(values);
            });
        }
    }
}
