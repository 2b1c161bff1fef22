//! Calls into `shim.cpp` and the C library. This is the crate's only unsafe code.
#![expect(unsafe_code, reason = "tch binds no streams, bf16 autocast or operator counts")]

use std::ffi::{CStr, c_char, c_int};

// SAFETY: the signatures match shim.cpp, whose functions are `noexcept`. Those marked `safe` take
// and return plain values, and touch only thread-local or atomic state.
unsafe extern "C" {
    safe fn esper_libtorch_version() -> *const c_char;
    safe fn esper_use_stream(gpu: c_int) -> *const c_char;
    pub(super) safe fn esper_backward_on_this_thread();
    pub(super) safe fn esper_set_autocast(enabled: bool);
    #[cfg(feature = "internals")]
    safe fn esper_count_operations() -> u64;
}

/// The version of the libtorch that the binary was built against.
pub(crate) fn libtorch_version() -> String {
    // SAFETY: the shim returns a string literal.
    unsafe { CStr::from_ptr(esper_libtorch_version()) }.to_string_lossy().into_owned()
}

/// Sends this thread's later work on `gpu` to the thread's own stream.
pub(super) fn use_stream(gpu: usize) -> Result<(), String> {
    let error = esper_use_stream(gpu as c_int);
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the pointer is to a thread-local string, which lasts until this thread's next call.
    Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned())
}

/// The libtorch operators called on any thread since the first call of this function.
#[cfg(feature = "internals")]
pub fn count_operations() -> u64 {
    esper_count_operations()
}

/// Stops glibc from handing freed tensors back to the kernel, only to fault them in again.
pub(crate) fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: mallopt takes plain integers and locks the allocator while it sets them.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, c_int::MAX);
        libc::mallopt(libc::M_TOP_PAD, 16 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}
