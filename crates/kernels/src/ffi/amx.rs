//! Intel's matrix unit, which multiplies squares of bfloat16 pairs. Stable Rust has no intrinsics for it.
//!
//! A value of either type exists only if the CPU has the unit and Linux lets us use it. No register of the unit is
//! larger than a [`Square`], however it is configured, and the compiler keeps nothing in one.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;

use super::avx512::Avx512Bf16;
use crate::vector::{LANES, Lanes};

pub type Square = [Lanes; LANES];

#[derive(Debug, Clone, Copy)]
pub struct Amx(Avx512Bf16);

/// Eight registers, each of 16 rows of 64 bytes.
static CONFIGURATION: [u8; 64] = {
    let (mut bytes, mut register) = ([0; 64], 0);
    bytes[0] = 1;
    while register < 8 {
        bytes[16 + 2 * register] = size_of::<Lanes>() as u8;
        bytes[48 + register] = LANES as u8;
        register += 1;
    }
    bytes
};

impl Amx {
    pub fn detect() -> Option<Self> {
        const TILES_AND_BFLOAT16: u32 = 1 << 24 | 1 << 22;
        let vectors = Avx512Bf16::detect()?;
        let has_unit = __cpuid_count(7, 0).edx & TILES_AND_BFLOAT16 == TILES_AND_BFLOAT16;
        (has_unit && ask_permission()).then_some(Self(vectors))
    }

    pub fn vectors(self) -> Avx512Bf16 {
        self.0
    }

    /// This thread's sums, which hold anything. Another library may have configured the unit since the last call.
    pub fn sums(self) -> Sums {
        let mut current = [0_u8; 64];
        // SAFETY: `self` exists, and both instructions take 64 bytes.
        unsafe {
            asm!("sttilecfg [{}]", in(reg) current.as_mut_ptr(), options(nostack));
            if current != CONFIGURATION {
                asm!("ldtilecfg [{}]", in(reg) CONFIGURATION.as_ptr(), options(nostack, readonly));
            }
        }
        Sums(PhantomData)
    }
}

fn ask_permission() -> bool {
    std::cfg_select! {
        target_os = "linux" => {
            const REQUEST_PERMISSION: libc::c_long = 0x1023;
            const TILE_DATA: libc::c_long = 18;
            // SAFETY: the call takes plain integers.
            unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
        }
        _ => false,
    }
}

/// Two by two squares of float32 in one thread's registers. Square `2 * left + right` is for those two factors.
pub struct Sums(PhantomData<*mut ()>);

impl Sums {
    #[inline(always)]
    pub fn clear(&mut self) {
        // SAFETY: `self` exists.
        unsafe { asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack)) }
    }

    /// Adds each left square times each right one. A left's lanes meet a right's rows, and a missing square is zeros.
    #[inline(always)]
    pub fn add_products(&mut self, left: [Option<&Square>; 2], right: [Option<&Square>; 2]) {
        let upper = self.load::<4>(left[0]);
        let first = self.load::<6>(right[0]);
        self.multiply_if::<0, 4, 6>(upper && first);
        let second = self.load::<7>(right[1]);
        self.multiply_if::<1, 4, 7>(upper && second);
        let lower = self.load::<5>(left[1]);
        self.multiply_if::<2, 5, 6>(lower && first);
        self.multiply_if::<3, 5, 7>(lower && second);
    }

    #[inline(always)]
    pub fn set(&mut self, index: usize, square: &Square) {
        match index {
            0 => self.load::<0>(Some(square)),
            1 => self.load::<1>(Some(square)),
            2 => self.load::<2>(Some(square)),
            _ => self.load::<3>(Some(square)),
        };
    }

    /// Writes as many of a square's rows as there is room for.
    #[inline(always)]
    pub fn write(&self, index: usize, rows: &mut [Lanes]) {
        let store = |square: &mut Square| match index {
            0 => self.store::<0>(square),
            1 => self.store::<1>(square),
            2 => self.store::<2>(square),
            _ => self.store::<3>(square),
        };
        if let Some(square) = rows.first_chunk_mut() {
            return store(square);
        }
        let mut square = Square::default();
        store(&mut square);
        rows.copy_from_slice(&square[..rows.len()]);
    }

    /// Returns whether there was a square.
    #[inline(always)]
    fn load<const TO: u8>(&mut self, square: Option<&Square>) -> bool {
        let Some(square) = square else { return false };
        // SAFETY: `self` exists, and the square's rows are that far apart.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {}]", const TO, in(reg) square.as_ptr(), in(reg) size_of::<Lanes>(), options(nostack));
        }
        true
    }

    #[inline(always)]
    fn store<const FROM: u8>(&self, square: &mut Square) {
        // SAFETY: `self` exists, and the square's rows are that far apart.
        unsafe {
            asm!("tilestored [{} + {}], tmm{}", in(reg) square.as_mut_ptr(), in(reg) size_of::<Lanes>(), const FROM, options(nostack));
        }
    }

    #[inline(always)]
    fn multiply_if<const SUM: u8, const LEFT: u8, const RIGHT: u8>(&mut self, are_loaded: bool) {
        if are_loaded {
            // SAFETY: `self` exists.
            unsafe {
                asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUM, const LEFT, const RIGHT, options(nostack))
            }
        }
    }
}
