//! The bridge to libtorch: the state that a thread needs for it, its GPUs, and its errors.

mod drivers;
mod version;
mod workers;

use tch::{Cuda, Device, TchError, Tensor};

pub(crate) use self::drivers::unusable_gpu;
pub(crate) use self::version::Libtorch;
pub(crate) use self::workers::{Arithmetic, WORKERS_PER_GPU, work_on};
use super::Devices;
pub(crate) use super::ffi::cuda::Card;
pub(crate) use super::ffi::nvrtc;
use super::ffi::shim;
use crate::error::{Error, Result};

impl Devices {
    pub(crate) fn in_libtorch(&self) -> Vec<Device> {
        if self.is_cpu() { vec![Device::Cpu] } else { self.gpus().map(Device::Cuda).collect() }
    }
}

pub(crate) fn gpu_count() -> usize {
    Cuda::device_count() as usize
}

/// Readies this thread for libtorch work on `device`: one compute thread, which keeps results
/// independent of the thread count, and on a GPU a stream of its own.
fn enter(device: Device) -> Result<()> {
    enter_cpu();
    match device {
        Device::Cuda(gpu) => shim::use_stream(gpu).map_err(|cause| TchError::Torch(cause).into()),
        _ => Ok(()),
    }
}

/// [`enter`] for the CPU, which cannot fail.
pub(crate) fn enter_cpu() {
    thread_local! {
        static READY: () = {
            // The first query applies libtorch's default, which must not come after our setting.
            tch::get_num_threads();
            tch::set_num_threads(1);
            shim::esper_backward_on_this_thread();
        };
    }
    READY.with(|()| ());
}

/// Runs `work`, under bf16 autocast if `enabled`.
pub(crate) fn autocast<T>(enabled: bool, work: impl FnOnce() -> T) -> T {
    shim::esper_set_autocast(enabled);
    let result = work();
    shim::esper_set_autocast(false);
    result
}

/// Copies a float32 tensor of any shape, on any device, into a vector.
pub(crate) fn read_back(tensor: &Tensor) -> Result<Vec<f32>, TchError> {
    let mut values = vec![0.0; tensor.numel()];
    tensor.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}

impl From<TchError> for Error {
    fn from(error: TchError) -> Self {
        let message = error.to_string();
        // The lines after the first are a C++ backtrace.
        let cause = message.lines().next().unwrap_or_default();
        let exhausted = ["out of memory", "ALLOC_FAILED", "can't allocate memory"];
        Self::Failure(if exhausted.iter().any(|sign| message.contains(sign)) {
            format!(
                "the device is out of memory; lower engine.cohort, --threads or training.batch_size ({cause})"
            )
        } else {
            format!("libtorch: {cause}")
        })
    }
}
