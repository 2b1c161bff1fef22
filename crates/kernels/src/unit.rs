//! The few instructions that matrix products spend their time in, at the widest that the CPU has.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::{Add, Mul, Sub};

use fearless_simd::prelude::*;

#[cfg(target_arch = "x86_64")]
use crate::ffi::amx::Amx;
#[cfg(target_arch = "x86_64")]
use crate::ffi::avx512::{Avx512Bf16, Avx512F, Register};
use crate::vector::{HalfVector, LANES, Lanes, Vector};

/// A vector unit. All that work in float32 give the same bits.
pub trait Unit: Copy + Send + Sync {
    type Vector: Copy
        + Add<Output = Self::Vector>
        + Sub<Output = Self::Vector>
        + Mul<f32, Output = Self::Vector>;
    /// Whether its registers hold 32 vectors, and not 8.
    const IS_ROOMY: bool;
    /// Whether [`Self::accumulate`] takes a pair of bfloat16 in each lane and scalar.
    const TAKES_PAIRS: bool = false;

    /// Compiles `work` for the unit, if it is `#[inline(always)]`.
    fn run(self, work: impl FnOnce());
    fn load(self, from: &Lanes) -> Self::Vector;
    fn store(self, value: Self::Vector, to: &mut Lanes);
    fn mul_add(self, value: Self::Vector, factor: f32, addend: Self::Vector) -> Self::Vector;
    fn transpose(self, square: &mut [Lanes; LANES]);
    /// [`Self::mul_add`] with a factor for each lane.
    fn multiply_add(self, value: Self::Vector, factors: Self::Vector, addend: Self::Vector) -> Self::Vector;
    /// In each lane, the sum of the lanes of that one of `vectors`: those 8 apart first, then 4, 2 and 1.
    fn sums_of_lanes(self, vectors: [Self::Vector; LANES]) -> Self::Vector;

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.load(&Lanes::ZERO)
    }

    /// Each lane of `first` with the same one of `second`.
    fn pair(self, _first: Self::Vector, _second: Self::Vector) -> Self::Vector {
        unreachable!("the unit takes no pairs")
    }

    /// Each lane with the next: those of `first`, and then those of `second`.
    fn pair_lanes(self, _first: Self::Vector, _second: Self::Vector) -> Self::Vector {
        unreachable!("the unit takes no pairs")
    }

    /// One term of a matrix product.
    #[inline(always)]
    fn add_product(self, value: Self::Vector, factor: f32, sum: Self::Vector) -> Self::Vector {
        self.mul_add(value, factor, sum)
    }

    /// Adds to each sum its column's vector number `at`, times its row's `scalar`.
    #[inline(always)]
    fn accumulate<const ROWS: usize, const COLUMNS: usize>(
        self,
        sums: &mut [[Self::Vector; ROWS]; COLUMNS],
        columns: &[&[Lanes]; COLUMNS],
        at: usize,
        scalar: impl Fn(usize) -> f32,
    ) {
        let mut vectors = [self.zero(); COLUMNS];
        for column in 0..COLUMNS {
            vectors[column] = self.load(&columns[column][at]);
        }
        for row in 0..ROWS {
            for column in 0..COLUMNS {
                sums[column][row] = self.add_product(vectors[column], scalar(row), sums[column][row]);
            }
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum AnyUnit {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512F),
    #[cfg(target_arch = "x86_64")]
    Bfloat16(Avx512Bf16),
    /// As a [`Unit`] it works in float32: its CPUs are slow at vectors of pairs.
    #[cfg(target_arch = "x86_64")]
    Matrices(Amx),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

/// The units that multiply in float32.
pub(crate) enum Float32 {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512F),
    #[cfg(target_arch = "x86_64")]
    Portable(Portable<fearless_simd::Avx2>),
    #[cfg(target_arch = "aarch64")]
    Portable(Portable<fearless_simd::Neon>),
}

impl AnyUnit {
    #[inline(always)]
    pub(crate) fn in_float32(self) -> Float32 {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(unit) => Float32::Avx512(unit),
            #[cfg(target_arch = "x86_64")]
            Self::Bfloat16(unit) => Float32::Avx512(unit.base()),
            #[cfg(target_arch = "x86_64")]
            Self::Matrices(amx) => Float32::Avx512(amx.vectors().base()),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(cpu) => Float32::Portable(Portable(cpu)),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(cpu) => Float32::Portable(Portable(cpu)),
        }
    }
}

/// Evaluates `body` with the [`Unit`] that an [`AnyUnit`] holds.
macro_rules! on_unit {
    ($any:expr, |$unit:ident| $body:expr) => {
        match $any {
            #[cfg(target_arch = "x86_64")]
            AnyUnit::Avx512($unit) => $body,
            #[cfg(target_arch = "x86_64")]
            AnyUnit::Bfloat16($unit) => $body,
            #[cfg(target_arch = "x86_64")]
            AnyUnit::Matrices(amx) => {
                let $unit = amx.vectors().base();
                $body
            }
            #[cfg(target_arch = "x86_64")]
            AnyUnit::Avx2(cpu) => {
                let $unit = $crate::Portable(cpu);
                $body
            }
            #[cfg(target_arch = "aarch64")]
            AnyUnit::Neon(cpu) => {
                let $unit = $crate::Portable(cpu);
                $body
            }
        }
    };
}
pub(crate) use on_unit;

/// Runs `body` with the instructions of an [`AnyUnit`], which it knows as a [`Unit`] that multiplies in float32.
macro_rules! in_float32 {
    ($unit:ident, $body:expr) => {
        match $unit.in_float32() {
            #[cfg(target_arch = "x86_64")]
            $crate::Float32::Avx512($unit) => $unit.run(
                #[inline(always)]
                || $body,
            ),
            $crate::Float32::Portable($unit) => $unit.run(
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub(crate) use in_float32;

/// Likewise with the fastest unit for float32, on any CPU.
macro_rules! on_best_unit {
    (|$unit:ident| $body:expr) => {
        'done: {
            #[cfg(target_arch = "x86_64")]
            if let Some($unit) = $crate::Avx512F::detect() {
                let result = $body;
                break 'done result;
            }
            fearless_simd::dispatch!(fearless_simd::Level::new(), cpu => {
                let $unit = $crate::Portable(cpu);
                $body
            })
        }
    };
}
pub(crate) use on_best_unit;

/// Interleaving each row with the one half-way on, once for each bit of `N`, transposes a square.
#[inline(always)]
fn transposed<V: Copy, const N: usize>(mut rows: [V; N], interleave: impl Fn(V, V) -> (V, V)) -> [V; N] {
    for _ in 0..N.ilog2() {
        let before = rows;
        for row in 0..N / 2 {
            (rows[2 * row], rows[2 * row + 1]) = interleave(before[row], before[row + N / 2]);
        }
    }
    rows
}

/// Halves the number of `vectors` until one is left, which holds the sum of each one's lanes.
macro_rules! halved {
    ($vectors:ident, $($half:literal)*) => {{
        $(for index in 0..$half {
            let (low, high) = $vectors[index].interleave($vectors[index + $half]);
            $vectors[index] = low + high;
        })*
        $vectors[0]
    }};
}

#[derive(Clone, Copy)]
pub struct Portable<S>(pub S);

impl<S: Simd> Unit for Portable<S> {
    type Vector = Vector<S>;
    const IS_ROOMY: bool = false;

    #[inline(always)]
    fn run(self, work: impl FnOnce()) {
        self.0.vectorize(
            #[inline(always)]
            || {
                // This aligns the frame. The compiler would otherwise spill registers across cache lines.
                black_box(&mut MaybeUninit::<Lanes>::uninit());
                work();
            },
        );
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> Vector<S> {
        from.get(self.0)
    }

    #[inline(always)]
    fn store(self, value: Vector<S>, to: &mut Lanes) {
        to.set(value);
    }

    #[inline(always)]
    fn mul_add(self, value: Vector<S>, factor: f32, addend: Vector<S>) -> Vector<S> {
        value.mul_add(factor, addend)
    }

    #[inline(always)]
    fn multiply_add(self, value: Vector<S>, factors: Vector<S>, addend: Vector<S>) -> Vector<S> {
        value.mul_add(factors, addend)
    }

    /// A vector's halves are in registers of their own, so their sum needs no shuffle.
    #[inline(always)]
    fn sums_of_lanes(self, vectors: [Vector<S>; LANES]) -> Vector<S> {
        let [mut first, mut second] = [[HalfVector::splat(self.0, 0.0); LANES / 2]; 2];
        for index in 0..LANES / 2 {
            let (own, later) = (vectors[index].split(), vectors[index + LANES / 2].split());
            (first[index], second[index]) = (own.0 + own.1, later.0 + later.1);
        }
        halved!(first, 4 2 1).combine(halved!(second, 4 2 1))
    }

    /// By quarters, each of which fits the registers.
    #[inline(always)]
    fn transpose(self, square: &mut [Lanes; LANES]) {
        const SIDE: usize = LANES / 2;
        let source = *square;
        for (down, rows) in source.as_chunks::<SIDE>().0.iter().enumerate() {
            for across in 0..2 {
                let mut quarter = [HalfVector::splat(self.0, 0.0); SIDE];
                for row in 0..SIDE {
                    quarter[row] = rows[row].half(self.0, across);
                }
                let quarter = transposed(
                    quarter,
                    #[inline(always)]
                    |first, second| first.interleave(second),
                );
                for row in 0..SIDE {
                    quarter[row].store_slice(&mut square[across * SIDE + row].0[down * SIDE..][..SIDE]);
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Unit for Avx512F {
    type Vector = Register;
    const IS_ROOMY: bool = true;

    #[inline(always)]
    fn run(self, work: impl FnOnce()) {
        self.vectorize(work);
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> Register {
        self.read(&from.0)
    }

    #[inline(always)]
    fn store(self, value: Register, to: &mut Lanes) {
        value.write(&mut to.0);
    }

    #[inline(always)]
    fn mul_add(self, value: Register, factor: f32, addend: Register) -> Register {
        value.mul_add(factor, addend)
    }

    #[inline(always)]
    fn multiply_add(self, value: Register, factors: Register, addend: Register) -> Register {
        value.multiply_add(factors, addend)
    }

    #[inline(always)]
    fn sums_of_lanes(self, mut vectors: [Register; LANES]) -> Register {
        halved!(vectors, 8 4 2 1)
    }

    #[inline(always)]
    fn transpose(self, square: &mut [Lanes; LANES]) {
        let mut rows = [self.zero(); LANES];
        for row in 0..LANES {
            rows[row] = self.load(&square[row]);
        }
        let rows = transposed(
            rows,
            #[inline(always)]
            |first, second| first.interleave(second),
        );
        for row in 0..LANES {
            self.store(rows[row], &mut square[row]);
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Unit for Avx512Bf16 {
    type Vector = Register;
    const IS_ROOMY: bool = true;
    const TAKES_PAIRS: bool = true;

    #[inline(always)]
    fn run(self, work: impl FnOnce()) {
        self.vectorize(work);
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> Register {
        self.base().load(from)
    }

    #[inline(always)]
    fn store(self, value: Register, to: &mut Lanes) {
        self.base().store(value, to);
    }

    #[inline(always)]
    fn mul_add(self, value: Register, factor: f32, addend: Register) -> Register {
        value.mul_add(factor, addend)
    }

    #[inline(always)]
    fn multiply_add(self, value: Register, factors: Register, addend: Register) -> Register {
        value.multiply_add(factors, addend)
    }

    #[inline(always)]
    fn sums_of_lanes(self, vectors: [Register; LANES]) -> Register {
        self.base().sums_of_lanes(vectors)
    }

    #[inline(always)]
    fn transpose(self, square: &mut [Lanes; LANES]) {
        self.base().transpose(square);
    }

    #[inline(always)]
    fn pair(self, first: Register, second: Register) -> Register {
        self.round_in_turn(first, second)
    }

    #[inline(always)]
    fn pair_lanes(self, first: Register, second: Register) -> Register {
        self.round(first, second)
    }

    #[inline(always)]
    fn add_product(self, value: Register, factor: f32, sum: Register) -> Register {
        self.dot_add(value, factor, sum)
    }
}
