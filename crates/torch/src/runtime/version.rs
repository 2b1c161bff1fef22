//! Which libtorch this process has loaded, and whether it is the one that the binary was built for.

use std::fmt;
use std::path::PathBuf;

use esper_base::{Error, Result};

use crate::ffi::shim;

/// The major and minor version of the headers. libtorch's C++ interface changes with either.
const BUILT_FOR: &str = env!("ESPER_LIBTORCH_VERSION");
const LIBRARY_PATH: &str = if cfg!(target_os = "macos") { "DYLD_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

pub struct Libtorch {
    pub version: String,
    file: Option<PathBuf>,
}

impl Libtorch {
    pub fn loaded() -> Self {
        let Some((packed, file)) = shim::loaded_libtorch() else {
            return Self { version: "of an unknown version".to_owned(), file: None };
        };
        let [major, minor, patch, ..] = packed.to_be_bytes();
        Self { version: format!("{major}.{minor}.{patch}"), file: Some(file) }
    }

    /// Refuses another version, such as an upgrade of PyTorch leaves, before it can crash a run.
    pub fn check(&self) -> Result<()> {
        if self.version.rsplit_once('.').is_some_and(|(series, _)| series == BUILT_FOR) {
            return Ok(());
        }
        Err(Error::Failure(format!(
            "this esper-sim needs libtorch {BUILT_FOR}, but has loaded {self}; put that version back \
             (pip install 'torch=={BUILT_FOR}.*'), or set {LIBRARY_PATH} to its lib folder"
        )))
    }
}

impl fmt::Display for Libtorch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "libtorch {}", self.version)?;
        self.file.as_ref().map_or(Ok(()), |file| write!(f, " ({})", file.display()))
    }
}
