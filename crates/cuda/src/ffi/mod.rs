//! Calls into NVIDIA's driver and compiler. This is the crate's only unsafe code.
#![allow(unsafe_code, reason = "no safe crate binds these")]

pub(crate) mod card;
pub(crate) mod driver;
#[cfg(feature = "testing")]
pub(crate) mod emulator;
pub mod nvrtc;
