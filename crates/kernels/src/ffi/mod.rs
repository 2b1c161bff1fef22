//! Calls into the C library and the CPU, and loops without bounds checks. This is the crate's only unsafe code.
#![allow(unsafe_code, reason = "each file gives its reason")]

#[cfg(target_arch = "x86_64")]
pub mod amx;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod pixels;

/// Stops glibc from handing freed tensors back to the kernel, only to fault them in again.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: mallopt takes plain integers and locks the allocator while it sets them.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, libc::c_int::MAX);
        libc::mallopt(libc::M_TOP_PAD, 16 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}
