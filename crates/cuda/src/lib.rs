//! esper-sim's own GPU back end, in which the examples of a batch are the lanes of a warp.
//!
//! Each network becomes a program of small ops, and a launch runs one kernel for all that wait for it, so
//! hosts need have nothing in common. A call uploads once, replays its launches for each batch, and downloads
//! once. Results depend on neither the cohort size nor the thread count.

mod backend;
mod batches;
mod device;
mod ffi;
mod op;
mod plan;
mod program;
mod resident;
mod source;
mod table;

pub use backend::CudaBackend;
pub use ffi::card::Card;
#[cfg(feature = "testing")]
pub use ffi::emulator::Emulator;
pub use ffi::nvrtc;
pub use source::compile_kernels;
