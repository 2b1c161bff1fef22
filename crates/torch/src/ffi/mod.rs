//! Calls into `shim.cpp` and CUDA. This is the crate's only unsafe code.
#![allow(unsafe_code, reason = "no safe crate binds these")]

pub(crate) mod cuda;
pub mod nvrtc;
pub(crate) mod shim;
