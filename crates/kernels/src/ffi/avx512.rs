//! The first AVX-512 instructions, which Skylake and Cascade Lake have. `fearless_simd` asks for Ice Lake's.
//! Also those for bfloat16, which Cooper Lake, Sapphire Rapids and Zen 4 have.
//!
//! A value of any of these types exists only if the CPU has the instructions, which makes each call below sound.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, Mul, Sub};

#[derive(Debug, Clone, Copy)]
pub struct Avx512F(());

#[derive(Debug, Clone, Copy)]
pub struct Avx512Bf16(Avx512F);

/// Sixteen floats, or sixteen pairs of bfloat16.
#[derive(Debug, Clone, Copy)]
pub struct Register(__m512);

impl Avx512F {
    pub fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx512f").then_some(Self(()))
    }

    /// Compiles `work` for these instructions, if it is `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorize(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx512f")]
        fn enabled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` exists.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    pub fn read(self, values: &[f32; 16]) -> Register {
        // SAFETY: `self` exists, and the array is as long as the register.
        Register(unsafe { _mm512_loadu_ps(values.as_ptr()) })
    }
}

impl Avx512Bf16 {
    pub fn detect() -> Option<Self> {
        let has_them = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512bf16");
        Avx512F::detect().filter(|_| has_them).map(Self)
    }

    pub fn base(self) -> Avx512F {
        self.0
    }

    /// Compiles `work` for these instructions, if it is `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorize(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
        fn enabled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` exists.
        unsafe { enabled(work) }
    }

    /// The values of `first` and then those of `second`, rounded.
    #[inline(always)]
    pub fn round(self, first: Register, second: Register) -> Register {
        // SAFETY: `self` exists, and any 512 bits are a value of either type.
        Register(unsafe { transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(second.0, first.0)) })
    }

    /// A value of each in turn, rounded.
    #[inline(always)]
    pub fn round_in_turn(self, first: Register, second: Register) -> Register {
        // SAFETY: `self` exists.
        unsafe {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            let partners = _mm512_slli_epi32::<16>(_mm512_add_epi32(lanes, _mm512_set1_epi32(16)));
            let rounded = _mm512_castps_si512(self.round(first, second).0);
            Register(_mm512_castsi512_ps(_mm512_permutexvar_epi16(_mm512_or_si512(lanes, partners), rounded)))
        }
    }

    /// Adds to each of `sums` the dot product of its lane's pair with the one in the bits of `factors`.
    #[inline(always)]
    pub fn dot_add(self, pairs: Register, factors: f32, sums: Register) -> Register {
        // SAFETY: `self` exists, and any 512 bits are a value of either type.
        unsafe {
            let pairs = transmute::<__m512, __m512bh>(pairs.0);
            Register(_mm512_dpbf16_ps(sums.0, pairs, transmute::<__m512, __m512bh>(_mm512_set1_ps(factors))))
        }
    }
}

impl Register {
    #[inline(always)]
    pub fn write(self, values: &mut [f32; 16]) {
        // SAFETY: `self` exists, and the array is as long as the register.
        unsafe { _mm512_storeu_ps(values.as_mut_ptr(), self.0) }
    }

    #[inline(always)]
    pub fn mul_add(self, factor: f32, addend: Self) -> Self {
        // SAFETY: `self` exists.
        Self(unsafe { _mm512_fmadd_ps(self.0, _mm512_set1_ps(factor), addend.0) })
    }

    #[inline(always)]
    pub fn multiply_add(self, factors: Self, addend: Self) -> Self {
        // SAFETY: `self` exists.
        Self(unsafe { _mm512_fmadd_ps(self.0, factors.0, addend.0) })
    }

    /// A value of each in turn: the first sixteen, and the rest.
    #[inline(always)]
    pub fn interleave(self, other: Self) -> (Self, Self) {
        // SAFETY: `self` exists.
        unsafe {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            (
                Self(_mm512_permutex2var_ps(self.0, low, other.0)),
                Self(_mm512_permutex2var_ps(self.0, high, other.0)),
            )
        }
    }
}

impl Add for Register {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        // SAFETY: `self` exists.
        Self(unsafe { _mm512_add_ps(self.0, other.0) })
    }
}

impl Sub for Register {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        // SAFETY: `self` exists.
        Self(unsafe { _mm512_sub_ps(self.0, other.0) })
    }
}

impl Mul<f32> for Register {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        // SAFETY: `self` exists.
        Self(unsafe { _mm512_mul_ps(self.0, _mm512_set1_ps(factor)) })
    }
}
