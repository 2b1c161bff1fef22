//! Choosing, at run time, the instructions that the kernels use.

use std::sync::Arc;

use super::Kernels;
use crate::backend::{Backend, Workload};

/// Proof that the CPU has a set of instructions that the kernels are compiled for.
#[derive(Debug, Clone, Copy)]
pub(in crate::backend) enum Cpu {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

impl Cpu {
    /// Those that this machine has, fastest first. AVX-512 and AVX2 give the same bits.
    pub fn available() -> impl Iterator<Item = Self> {
        let level = fearless_simd::Level::new();
        let found: [Option<Self>; _] = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(Self::Neon),
        ];
        found.into_iter().flatten()
    }

    /// The kernels' instance for these instructions. The crate's own dispatch would also compile ones without FMA.
    pub fn backend(self, workload: Workload) -> Arc<dyn Backend> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(cpu) => Arc::new(Kernels { cpu, name: "avx512", workload }),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(cpu) => Arc::new(Kernels { cpu, name: "avx2", workload }),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(cpu) => Arc::new(Kernels { cpu, name: "neon", workload }),
        }
    }
}
