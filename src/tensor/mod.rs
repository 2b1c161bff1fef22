//! What lies under every network: devices, stored tensors, vector arithmetic, and the bridge to libtorch.

mod device;
mod ffi;
#[cfg(feature = "libtorch")]
mod libtorch;
#[cfg(not(feature = "libtorch"))]
#[path = "without_libtorch.rs"]
mod libtorch;
mod store;
mod threads;
mod unit;
pub(crate) mod vector;

use std::fmt::Display;

pub use device::Devices;
#[cfg(target_arch = "x86_64")]
pub(crate) use ffi::amx::{Amx, Square};
#[cfg(target_arch = "x86_64")]
pub(crate) use ffi::avx512::{Avx512Bf16, Avx512F};
pub(crate) use ffi::keep_freed_memory;
#[cfg(all(feature = "internals", feature = "libtorch"))]
pub use ffi::shim::count_operations;
pub(crate) use libtorch::*;
pub(crate) use store::{Archive, Format, write_atomically};
#[cfg(feature = "python")]
pub(crate) use threads::thread_pool;
pub(crate) use threads::{one_on_each_thread, with_threads};
pub(crate) use unit::{AnyUnit, Portable, Unit, on_unit};

use crate::error::{Error, Result};

pub(crate) const HAS_LIBTORCH: bool = cfg!(feature = "libtorch");

/// In a build without libtorch, refuses `what`.
pub(crate) fn require_libtorch(what: impl Display) -> Result<()> {
    if HAS_LIBTORCH { Ok(()) } else { Err(lacks_libtorch(what)) }
}

pub(crate) fn lacks_libtorch(what: impl Display) -> Error {
    Error::Input(format!(
        "{what} needs libtorch, and this esper-sim was built without it. For a command that has it, run `pip install \
         torch==2.11.0`, and then in esper-sim's source `LIBTORCH_USE_PYTORCH=1 cargo install --locked --path .`"
    ))
}

pub(crate) fn squared_norm(values: &[f32]) -> f32 {
    // Eight separate sums vectorise; one would have to run in order.
    let (chunks, rest) = values.as_chunks::<8>();
    let sums = chunks
        .iter()
        .fold([0.0; 8], |sums: [f32; 8], chunk| std::array::from_fn(|i| sums[i] + chunk[i] * chunk[i]));
    sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>()
}
