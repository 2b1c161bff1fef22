//! Choosing, at run time, the instructions that the kernels use.

use crate::AnyUnit;
#[cfg(target_arch = "x86_64")]
use crate::{Amx, Avx512Bf16, Avx512F};

/// Convolutions run on `unit`, and all else on `cpu`.
#[derive(Debug, Clone, Copy)]
pub struct Instructions<S> {
    pub cpu: S,
    pub unit: AnyUnit,
}

/// Proof that the CPU has a set of instructions that the kernels are compiled for.
#[derive(Debug, Clone, Copy)]
pub enum Cpu {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512, Avx512F),
    /// AVX-512 in convolutions alone, for CPUs older than Ice Lake.
    #[cfg(target_arch = "x86_64")]
    EarlyAvx512(fearless_simd::Avx2, Avx512F),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// AVX-512, with the products of convolutions in bfloat16.
    #[cfg(target_arch = "x86_64")]
    Bfloat16(fearless_simd::Avx512, Avx512Bf16),
    /// The same, on a matrix unit.
    #[cfg(target_arch = "x86_64")]
    Matrices(fearless_simd::Avx512, Amx),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

impl Cpu {
    /// Those that this machine has for float32, fastest first. AVX-512 and AVX2 give the same bits.
    pub fn available() -> impl Iterator<Item = Self> {
        let level = fearless_simd::Level::new();
        let found: [Option<Self>; _] = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().zip(Avx512F::detect()).map(|(cpu, unit)| Self::Avx512(cpu, unit)),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().zip(Avx512F::detect()).map(|(cpu, unit)| Self::EarlyAvx512(cpu, unit)),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(Self::Neon),
        ];
        found.into_iter().flatten()
    }

    /// Those that it has for bfloat16, fastest first.
    pub fn bfloat16() -> impl Iterator<Item = Self> {
        let found: [Option<Self>; _] = std::cfg_select! {
            target_arch = "x86_64" => {{
                let cpu = fearless_simd::Level::new().as_avx512();
                [
                    cpu.zip(Amx::detect()).map(|(cpu, unit)| Self::Matrices(cpu, unit)),
                    cpu.zip(Avx512Bf16::detect()).map(|(cpu, unit)| Self::Bfloat16(cpu, unit)),
                ]
            }}
            _ => [],
        };
        found.into_iter().flatten()
    }

    pub fn unit(self) -> AnyUnit {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Bfloat16(_, unit) => AnyUnit::Bfloat16(unit),
            #[cfg(target_arch = "x86_64")]
            Self::Matrices(_, unit) => AnyUnit::Matrices(unit),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_, unit) | Self::EarlyAvx512(_, unit) => AnyUnit::Avx512(unit),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(cpu) => AnyUnit::Avx2(cpu),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(cpu) => AnyUnit::Neon(cpu),
        }
    }
}
