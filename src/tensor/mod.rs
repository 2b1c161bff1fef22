//! What lies under every network: devices, stored tensors, vector arithmetic, and the bridge to libtorch.

mod device;
mod drivers;
mod ffi;
mod libtorch;
mod store;
mod threads;
mod unit;
pub(crate) mod vector;
mod workers;

pub use device::Devices;
pub(crate) use device::{autocast, enter_cpu, gpu_count, with_threads};
pub(crate) use drivers::unusable_gpu;
#[cfg(target_arch = "x86_64")]
pub(crate) use ffi::amx::{Amx, Square};
#[cfg(target_arch = "x86_64")]
pub(crate) use ffi::avx512::{Avx512Bf16, Avx512F};
#[cfg(feature = "internals")]
pub use ffi::count_operations;
pub(crate) use ffi::cuda::Card;
pub(crate) use ffi::keep_freed_memory;
pub(crate) use ffi::nvrtc;
pub(crate) use libtorch::Libtorch;
pub(crate) use store::{Archive, Format, write_atomically};
pub(crate) use threads::one_on_each_thread;
pub(crate) use unit::{AnyUnit, Portable, Unit, on_unit};
pub(crate) use workers::{Arithmetic, WORKERS_PER_GPU, work_on};

use tch::{TchError, Tensor};

/// Copies a float32 tensor of any shape, on any device, into a vector.
pub(crate) fn read_back(tensor: &Tensor) -> Result<Vec<f32>, TchError> {
    let mut values = vec![0.0; tensor.numel()];
    tensor.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}

pub(crate) fn squared_norm(values: &[f32]) -> f32 {
    // Eight separate sums vectorise; one would have to run in order.
    let (chunks, rest) = values.as_chunks::<8>();
    let sums = chunks
        .iter()
        .fold([0.0; 8], |sums: [f32; 8], chunk| std::array::from_fn(|i| sums[i] + chunk[i] * chunk[i]));
    sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>()
}
