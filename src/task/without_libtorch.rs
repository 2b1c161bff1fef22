//! What a build without libtorch has to say of it, and of GPUs.

use super::devices::REMEDY;
use std::fmt;
use std::process::Command;

use esper_base::Result;

pub(crate) fn gpu_count() -> usize {
    0
}

/// One line, if NVIDIA's driver is installed and shows this process a card.
pub(crate) fn unusable_gpu() -> Option<String> {
    let is_hidden = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| ["", "-1"].contains(&list.trim()));
    let listed = (!is_hidden).then(|| Command::new("nvidia-smi").arg("-L").output())?.ok()?;
    listed.stdout.starts_with(b"GPU ").then(|| {
        format!("this machine has a GPU, which an esper-sim without libtorch cannot use. {REMEDY}; or give --devices cpu")
    })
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
