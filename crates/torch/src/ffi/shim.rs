//! What tch does not bind: libtorch's version, streams, bf16 autocast and operator counts.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::path::PathBuf;

// SAFETY: the signatures match shim.cpp, whose functions are `noexcept`. Those marked `safe` take
// and return plain values, and touch only thread-local state, or flags that `workers` sets
// while no GPU work reads them.
unsafe extern "C" {
    safe fn esper_use_stream(gpu: c_int) -> *const c_char;
    pub safe fn esper_backward_on_this_thread();
    pub safe fn esper_set_autocast(enabled: bool);
    pub safe fn esper_set_arithmetic(deterministic: bool, tf32: bool);
    pub safe fn esper_count_operations(only_waits: bool) -> u64;
}

/// The packed version and the file of the libtorch in this process, unless it is too old to say.
pub fn loaded_libtorch() -> Option<(u64, PathBuf)> {
    // SAFETY: the name ends in NUL. libtorch's stable C interface fixes the function's signature.
    // dladdr fills `place` if it succeeds, with a name that lasts as long as the library is loaded.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"aoti_torch_abi_version".as_ptr());
        let mut place = MaybeUninit::<libc::Dl_info>::uninit();
        if symbol.is_null() || libc::dladdr(symbol, place.as_mut_ptr()) == 0 {
            return None;
        }
        let version = std::mem::transmute::<*mut c_void, extern "C" fn() -> u64>(symbol);
        let file = CStr::from_ptr(place.assume_init().dli_fname).to_string_lossy().into_owned();
        Some((version(), file.into()))
    }
}

/// Sends this thread's later work on `gpu` to the thread's own stream.
pub fn use_stream(gpu: usize) -> Result<(), String> {
    let error = esper_use_stream(gpu as c_int);
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the pointer is to a thread-local string, which lasts until this thread's next call.
    Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned())
}
