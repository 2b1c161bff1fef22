//! What a build without libtorch has to say of it, and of GPUs.

use std::fmt;

use crate::error::Result;

pub(crate) fn gpu_count() -> usize {
    0
}

/// It looks for none.
pub(crate) fn unusable_gpu() -> Option<String> {
    None
}

pub(crate) struct Libtorch {
    pub version: String,
}

impl Libtorch {
    pub fn loaded() -> Self {
        Self { version: "none".to_owned() }
    }

    pub fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl fmt::Display for Libtorch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("built without libtorch, so hosts train on the CPU")
    }
}
