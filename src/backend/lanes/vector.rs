//! The unit of work, sixteen examples side by side, and buffers of it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, i32x16};

use crate::data::Shape;

pub(super) const LANES: usize = 16;

pub(super) type Vector<S> = f32x16<S>;
pub(super) type HalfVector<S> = f32x8<S>;

/// One value of each of sixteen examples: a cache line.
#[derive(Debug, Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Lanes(pub [f32; LANES]);

impl Lanes {
    #[inline(always)]
    pub(super) fn get<S: Simd>(&self, cpu: S) -> Vector<S> {
        Vector::load_array_ref(cpu, &self.0)
    }

    #[inline(always)]
    pub(super) fn half<S: Simd>(&self, cpu: S, half: usize) -> HalfVector<S> {
        HalfVector::from_slice(cpu, &self.0[half * LANES / 2..][..LANES / 2])
    }

    #[inline(always)]
    pub(super) fn set(&mut self, value: Vector<impl Simd>) {
        value.store_array(&mut self.0);
    }

    #[inline(always)]
    pub(super) fn add<S: Simd>(&mut self, cpu: S, value: Vector<S>) {
        self.set(self.get(cpu) + value);
    }
}

#[inline(always)]
pub(super) fn splat<S: Simd>(cpu: S, value: f32) -> Vector<S> {
    Vector::splat(cpu, value)
}

/// Keeps a NaN, so that divergence reaches the loss.
#[inline(always)]
pub(super) fn relu<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
    x.simd_lt(0.0).select(splat(cpu, 0.0), x)
}

/// `gradient` where a ReLU's `output` is positive, else 0.
#[inline(always)]
pub(super) fn through_relu<S: Simd>(cpu: S, output: Vector<S>, gradient: Vector<S>) -> Vector<S> {
    output.simd_le(0.0).select(splat(cpu, 0.0), gradient)
}

/// e^x to 2e-7 relative error, saturating near float32's ends: 2^n times a Taylor series of the rest.
#[inline(always)]
pub(super) fn exp<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
    let x = x.simd_lt(-80.0).select(splat(cpu, -80.0), x.simd_gt(80.0).select(splat(cpu, 80.0), x));
    let n = (x * std::f32::consts::LOG2_E).round_ties_even();
    let rest = n.mul_add(-std::f32::consts::LN_2, x);
    let mut series = splat(cpu, 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let power: Vector<S> = ((n.to_int::<i32x16<S>>() + 127) << 23).bitcast();
    series * power
}

#[inline(always)]
pub(super) fn sigmoid<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
    splat(cpu, 1.0) / (exp(cpu, -x) + 1.0)
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
    sigmoid(cpu, x + x).mul_add(2.0, -1.0)
}

/// The standard normal's distribution function, to 1e-7 (Abramowitz and Stegun, 26.2.17), and its density.
#[inline(always)]
pub(super) fn normal<S: Simd>(cpu: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    // Past 8 deviations the density would only make subnormal products, which are slow.
    let density = x.abs().simd_gt(8.0).select(splat(cpu, 0.0), exp(cpu, x * x * -0.5) * 0.398_942_3);
    let t = splat(cpu, 1.0) / x.abs().mul_add(0.231_641_9, 1.0);
    let mut series = splat(cpu, 1.330_274_5);
    for coefficient in [-1.821_256, 1.781_477_9, -0.356_563_78, 0.319_381_53] {
        series = series.mul_add(t, coefficient);
    }
    let tail = density * series * t;
    (x.simd_lt(0.0).select(tail, splat(cpu, 1.0) - tail), density)
}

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
pub(super) struct Activations {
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

    /// Scratch for the same examples in another shape.
    pub fn reshaped(&self, shape: Shape) -> Self {
        Self::scratch(shape, self.examples)
    }

    pub fn zeroed(mut self) -> Self {
        self.values.fill(Lanes::default());
        self
    }

    pub fn blocks(&self) -> std::slice::ChunksExact<'_, Lanes> {
        self.values.chunks_exact(self.shape.len())
    }

    pub fn blocks_mut(&mut self) -> std::slice::ChunksExactMut<'_, Lanes> {
        self.values.chunks_exact_mut(self.shape.len())
    }

    /// One of `groups` equal runs of its channels.
    pub fn group(&self, group: usize, groups: usize) -> Cow<'_, Self> {
        if groups == 1 {
            return Cow::Borrowed(self);
        }
        let width = self.shape.channels / groups;
        let mut part = self.reshaped(self.shape.with_channels(width));
        for (part, pixel) in part.chunks_exact_mut(width).zip(self.chunks_exact(self.shape.channels)) {
            part.copy_from_slice(&pixel[group * width..][..width]);
        }
        Cow::Owned(part)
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
        for (turned, block) in turned.blocks_mut().zip(self.blocks()) {
            for (column, run) in turned.chunks_exact_mut(rows).enumerate() {
                run.iter_mut()
                    .zip(block[column..].iter().step_by(columns))
                    .for_each(|(to, from)| *to = *from);
            }
        }
        turned
    }

    /// 1 in each lane of `block` that holds an example, else 0.
    pub fn occupied(&self, block: usize) -> Lanes {
        Lanes(std::array::from_fn(|lane| f32::from(block * LANES + lane < self.examples)))
    }
}

impl Clone for Activations {
    fn clone(&self) -> Self {
        let mut copy = self.reshaped(self.shape);
        copy.copy_from_slice(self);
        copy
    }
}

impl Deref for Activations {
    type Target = [Lanes];

    fn deref(&self) -> &[Lanes] {
        &self.values
    }
}

impl DerefMut for Activations {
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
