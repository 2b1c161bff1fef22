//! esper-sim's libtorch back end, which serves GPUs, autocast, and CPUs that our own kernels do not.

mod backend;
mod error;
mod ffi;
mod runtime;

pub use backend::{
    Settings, TorchBackend, cohort_on_gpus, gpus_that_trained, kept_bytes, resident_bytes, thread_bytes,
};
pub use error::{TorchError, catch_scalar_errors};
pub use runtime::{
    Counts, Libtorch, WORKERS_PER_GPU, enter_cpu, explain_unusable, gpu_count, load_nvrtc, read_back,
    unusable_gpu,
};
/// For tests that hold other code to libtorch's results.
pub use tch;
