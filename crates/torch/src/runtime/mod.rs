//! The bridge to libtorch: the state that a thread needs for it, its GPUs, and its errors.

mod counts;
mod drivers;
mod version;
mod workers;

use tch::{Cuda, Device, TchError, Tensor};

pub use self::counts::Counts;
pub(crate) use self::counts::count_copy;
pub use self::drivers::{explain_unusable, unusable_gpu};
pub use self::version::Libtorch;
pub use self::workers::{Arithmetic, WORKERS_PER_GPU, work_on};
use crate::error::Result;
use crate::ffi::shim;

pub fn gpu_count() -> usize {
    Cuda::device_count() as usize
}

/// Loads the NVRTC that came with libtorch. Our kernels need it, and so does cuDNN.
pub fn load_nvrtc() {
    if let Some(folder) = shim::loaded_libtorch().as_ref().and_then(|(_, file)| file.parent()) {
        esper_cuda::nvrtc::preload(folder);
    }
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
pub fn enter_cpu() {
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
pub fn autocast<T>(enabled: bool, work: impl FnOnce() -> T) -> T {
    shim::esper_set_autocast(enabled);
    let result = work();
    shim::esper_set_autocast(false);
    result
}

/// Copies a float32 tensor of any shape, on any device, into a vector.
pub fn read_back(tensor: &Tensor) -> Result<Vec<f32>, TchError> {
    count_copy();
    let mut values = vec![0.0; tensor.numel()];
    tensor.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}
