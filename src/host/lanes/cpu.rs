//! Choosing, at run time, the instructions that the kernels use.

use super::Batch;
use crate::data::{Dataset, Part, Pick};
use crate::error::Result;
use crate::host::{Network, Pass, StepRule, Tally, Trained, Trainer, Weights};

/// Proof that the CPU has a set of instructions that the kernels are compiled for.
#[derive(Debug, Clone, Copy)]
pub(in crate::host) enum Cpu {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

/// Calls `kernel`'s instance for `cpu`. The crate's own dispatch would also compile ones without FMA.
macro_rules! on {
    ($cpu:expr, $kernel:path, $($argument:expr),*) => {
        match $cpu {
            #[cfg(target_arch = "x86_64")]
            Cpu::Avx512(simd) => $kernel(simd, $($argument),*),
            #[cfg(target_arch = "x86_64")]
            Cpu::Avx2(simd) => $kernel(simd, $($argument),*),
            #[cfg(target_arch = "aarch64")]
            Cpu::Neon(simd) => $kernel(simd, $($argument),*),
        }
    };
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

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
        }
    }

    pub fn lay_out(self, data: &Dataset, part: Part, picks: &[Pick], size: usize) -> Vec<Batch> {
        on!(self, super::lay_out, data, part, picks, size)
    }

    pub fn train(
        self,
        trainer: &Trainer,
        network: &mut Network<&mut Weights>,
        batches: &[Batch],
        rule: &StepRule,
        report: &mut Trained,
    ) -> Result<()> {
        on!(self, super::train, trainer, network, batches, rule, report)
    }

    pub fn evaluate(
        self,
        trainer: &Trainer,
        network: &Network<&Weights>,
        batches: &[Batch],
        tallies: &mut [(Pass, Tally)],
    ) -> Result<()> {
        on!(self, super::evaluate, trainer, network, batches, tallies)
    }
}
