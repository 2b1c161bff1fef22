//! NVRTC, the compiler that comes with libtorch. It needs no GPU.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::OnceLock;

use cudarc::nvrtc::{result, sys};
use esper_base::{Error, Result};
use libloading::Library;
use walkdir::WalkDir;

/// Loads NVRTC and its built-ins for good. It opens those by name, which finds them only if they are loaded.
/// They are in `libtorch`'s folder in its archive, and in a package of their own in a wheel.
pub fn preload(libtorch: &Path) {
    static LOADED: OnceLock<Vec<Library>> = OnceLock::new();
    LOADED.get_or_init(|| {
        let is_wanted = |name: &str| name.starts_with("libnvrtc") && !name.contains(".alt.");
        [&libtorch.join("../../nvidia"), libtorch]
            .into_iter()
            .flat_map(|root| {
                WalkDir::new(root).max_depth(3).sort_by_file_name().into_iter().filter_map(Result::ok)
            })
            .filter(|entry| entry.file_name().to_str().is_some_and(is_wanted))
            // SAFETY: these are NVIDIA's libraries, which libtorch would load itself, and they are never unloaded.
            .filter_map(|entry| unsafe { Library::new(entry.path()) }.ok())
            .collect()
    });
}

/// Its major and minor version, if it is installed.
pub fn version() -> Option<(i32, i32)> {
    let mut version = (0, 0);
    // SAFETY: as in `preload`. The second call writes two integers.
    unsafe { sys::is_culib_present() && sys::nvrtcVersion(&mut version.0, &mut version.1).result().is_ok() }
        .then_some(version)
}

/// Device code for cards of this compute `capability`.
pub(crate) fn compile(source: &str, capability: (i32, i32)) -> Result<Vec<u8>> {
    let failure = |cause: &dyn std::fmt::Debug| {
        Error::Failure(format!(
            "cannot compile our kernels for this GPU ({cause:?}); `esper-sim doctor` checks the installation, \
             and --set engine.kernels=Libtorch or --devices cpu does without them"
        ))
    };
    version().ok_or_else(|| failure(&"NVRTC is not beside libtorch"))?;
    let source = CString::new(source).map_err(|cause| failure(&cause))?;
    let program = result::create_program(&source, Some(c"kernels.cu")).map_err(|cause| failure(&cause))?;
    let options = [&format!("-arch=sm_{}{}", capability.0, capability.1), "-default-device", "-std=c++17"];
    // SAFETY: `program` lives until the last line. NVRTC ends its log in NUL, and writes as many bytes of code
    // as it said that it has.
    unsafe {
        let compiled = result::compile_program(program, &options).and_then(|()| {
            let mut length = 0;
            sys::nvrtcGetCUBINSize(program, &mut length).result()?;
            let mut code = vec![0_u8; length];
            sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().map(|()| code)
        });
        let compiled = compiled.map_err(|cause| match result::get_program_log(program) {
            Ok(log) if log.len() > 1 => failure(&CStr::from_ptr(log.as_ptr()).to_string_lossy().trim()),
            _ => failure(&cause),
        });
        let _ = result::destroy_program(program);
        compiled
    }
}
