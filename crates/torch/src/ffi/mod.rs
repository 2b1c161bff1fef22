//! Calls into `shim.cpp`. This is the crate's only unsafe code.
#![allow(unsafe_code, reason = "no safe crate binds these")]

pub(crate) mod shim;
