//! Sixteen floats at a time, and functions of them.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, i32x16};

use crate::{Portable, Unit};

pub const LANES: usize = 16;

pub type Vector<S> = f32x16<S>;
pub type HalfVector<S> = f32x8<S>;

/// A cache line.
#[derive(Debug, Clone, Copy, Default)]
#[repr(align(64))]
pub struct Lanes(pub [f32; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    /// At most sixteen `values`, and then zeros.
    #[inline(always)]
    pub fn padded(values: &[f32]) -> Self {
        match values.first_chunk() {
            Some(&whole) => Self(whole),
            None => Self(std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0))),
        }
    }

    /// As many of its lanes as there is room for.
    #[inline(always)]
    pub fn write(&self, values: &mut [f32]) {
        match values.first_chunk_mut() {
            Some(whole) => *whole = self.0,
            None => values.copy_from_slice(&self.0[..values.len()]),
        }
    }

    #[inline(always)]
    pub fn get<S: Simd>(&self, cpu: S) -> Vector<S> {
        Vector::load_array_ref(cpu, &self.0)
    }

    #[inline(always)]
    pub fn half<S: Simd>(&self, cpu: S, half: usize) -> HalfVector<S> {
        HalfVector::from_slice(cpu, &self.0[half * LANES / 2..][..LANES / 2])
    }

    #[inline(always)]
    pub fn set(&mut self, value: Vector<impl Simd>) {
        value.store_array(&mut self.0);
    }

    #[inline(always)]
    pub fn add<S: Simd>(&mut self, cpu: S, value: Vector<S>) {
        self.set(self.get(cpu) + value);
    }
}

#[inline(always)]
pub fn splat<S: Simd>(cpu: S, value: f32) -> Vector<S> {
    Vector::splat(cpu, value)
}

/// Keeps a NaN, so that divergence reaches the loss.
#[inline(always)]
pub fn relu<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
    x.simd_lt(0.0).select(splat(cpu, 0.0), x)
}

/// `gradient` where a ReLU's `output` is positive, else 0.
#[inline(always)]
pub fn through_relu<S: Simd>(cpu: S, output: Vector<S>, gradient: Vector<S>) -> Vector<S> {
    output.simd_le(0.0).select(splat(cpu, 0.0), gradient)
}

/// e^x to 2e-7 relative error, saturating near float32's ends: 2^n times a Taylor series of the rest.
#[inline(always)]
pub fn exp<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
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
pub fn sigmoid<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
    splat(cpu, 1.0) / (exp(cpu, -x) + 1.0)
}

#[inline(always)]
pub fn tanh<S: Simd>(cpu: S, x: Vector<S>) -> Vector<S> {
    sigmoid(cpu, x + x).mul_add(2.0, -1.0)
}

/// The standard normal's distribution function, to 1e-7 (Abramowitz and Stegun, 26.2.17), and its density.
#[inline(always)]
pub fn normal<S: Simd>(cpu: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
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

#[inline(always)]
pub fn transpose<S: Simd>(cpu: S, square: &mut [Lanes; LANES]) {
    Portable(cpu).transpose(square);
}

pub fn squared_norm(values: &[f32]) -> f32 {
    // Eight separate sums vectorise; one would have to run in order.
    let (chunks, rest) = values.as_chunks::<8>();
    let sums = chunks
        .iter()
        .fold([0.0; 8], |sums: [f32; 8], chunk| std::array::from_fn(|i| sums[i] + chunk[i] * chunk[i]));
    sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>()
}
