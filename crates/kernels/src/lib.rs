//! esper-sim's CPU kernels: vector arithmetic, convolutions, norms, pools and attention, each with its gradient.
//!
//! Sixteen examples are the lanes of a vector, so any channel count fills it. Nothing here knows a graph or a
//! scene. `ffi` has the only unsafe code on the CPU.

pub mod activations;
pub mod batch_norm;
pub mod conv;
mod cpu;
mod dense;
pub mod depthwise;
pub mod dropout;
pub mod faded_norm;
mod ffi;
pub mod group_norm;
pub mod loss;
pub mod max_pool_2x2;
pub mod newton_schulz;
mod norm;
pub mod optimizer;
pub mod parallel;
pub mod per_channel;
pub mod pointwise;
pub mod products;
pub mod tokens;
mod unit;
pub mod vector;
pub mod window;

pub use activations::{Activations, Moments};
pub use cpu::{Cpu, Instructions};
pub use dense::Dense;
#[cfg(target_arch = "x86_64")]
use ffi::amx::{Amx, Square};
#[cfg(target_arch = "x86_64")]
use ffi::avx512::{Avx512Bf16, Avx512F};
pub use ffi::keep_freed_memory;
pub use loss::Evaluation;
pub use norm::{Activation, Norm};
use unit::{AnyUnit, Float32, Portable, Unit, in_float32, on_unit};
pub use vector::squared_norm;
pub use window::Window;
