//! The NVRTC that comes with libtorch, with which it and cuDNN compile some kernels as they run. It needs no GPU.

use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::sync::LazyLock;

use cudarc::nvrtc::{result, sys};
use esper_base::{Error, Result};
use libloading::Library;

/// NVRTC's files: beside libtorch in its archive, and in a package of their own in a wheel.
fn files() -> Vec<PathBuf> {
    let Some(folder) = super::shim::loaded_libtorch().and_then(|(_, file)| Some(file.parent()?.to_owned()))
    else {
        return Vec::new();
    };
    let found = [folder.join("../../nvidia"), folder].into_iter().flat_map(|root| {
        walkdir::WalkDir::new(root).max_depth(3).sort_by_file_name().into_iter().filter_map(Result::ok)
    });
    let is_wanted = |name: &str| name.starts_with("libnvrtc") && !name.contains(".alt.");
    found
        .filter(|entry| entry.file_name().to_str().is_some_and(is_wanted))
        .map(|entry| entry.into_path())
        .collect()
}

/// Loads NVRTC and its built-ins for good. It opens those by name, which finds them only if they are loaded.
pub fn preload() {
    static LOADED: LazyLock<Vec<Library>> = LazyLock::new(|| {
        // SAFETY: these are NVIDIA's libraries, which libtorch would load itself, and they are never unloaded.
        files().iter().filter_map(|file| unsafe { Library::new(file) }.ok()).collect()
    });
    LazyLock::force(&LOADED);
}

/// Its major and minor version, if it is installed.
pub fn version() -> Option<(i32, i32)> {
    preload();
    let mut version = (0, 0);
    // SAFETY: as in `preload`. The second call writes two integers.
    unsafe { sys::is_culib_present() && sys::nvrtcVersion(&mut version.0, &mut version.1).result().is_ok() }
        .then_some(version)
}

/// Machine code for cards of this compute `capability`.
pub fn compile(source: &str, capability: (i32, i32)) -> Result<Vec<u8>> {
    let failure = |cause: &dyn std::fmt::Debug| Error::Failure(format!("NVRTC cannot compile: {cause:?}"));
    version().ok_or_else(|| failure(&"it is not beside libtorch"))?;
    let source = CString::new(source).map_err(|cause| failure(&cause))?;
    let program = result::create_program(&source, Some(c"kernels.cu")).map_err(|cause| failure(&cause))?;
    let options = [format!("-arch=sm_{}{}", capability.0, capability.1)];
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
