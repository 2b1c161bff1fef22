//! Compiling the back end once for each set of instructions.

use std::sync::Arc;

use esper_kernels::{Cpu, Instructions};
use fearless_simd::Simd;

use super::CpuBackend;
use crate::backend::{Backend, Workload};

/// The back end on these instructions. `fearless_simd`'s own dispatch would also compile ones without FMA.
pub fn backend(found: Cpu, workload: Workload) -> Arc<dyn Backend> {
    let unit = found.unit();
    match found {
        #[cfg(target_arch = "x86_64")]
        Cpu::Avx512(cpu, _) => on(Instructions { cpu, unit }, "avx512", workload),
        #[cfg(target_arch = "x86_64")]
        Cpu::Bfloat16(cpu, _) => on(Instructions { cpu, unit }, "avx512bf16", workload),
        #[cfg(target_arch = "x86_64")]
        Cpu::Matrices(cpu, _) => on(Instructions { cpu, unit }, "amx", workload),
        #[cfg(target_arch = "x86_64")]
        Cpu::EarlyAvx512(cpu, _) => on(Instructions { cpu, unit }, "avx512f", workload),
        #[cfg(target_arch = "x86_64")]
        Cpu::Avx2(cpu) => on(Instructions { cpu, unit }, "avx2", workload),
        #[cfg(target_arch = "aarch64")]
        Cpu::Neon(cpu) => on(Instructions { cpu, unit }, "neon", workload),
    }
}

fn on(instructions: Instructions<impl Simd>, name: &'static str, workload: Workload) -> Arc<dyn Backend> {
    Arc::new(CpuBackend {
        instructions,
        name,
        workload,
        pairing: Default::default(),
        frozen: Default::default(),
    })
}
