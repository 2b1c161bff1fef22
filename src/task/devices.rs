//! Where hosts train.

use std::fmt;
use std::fmt::Display;
use std::str::FromStr;

use esper_base::{Error, Result, refuse};

use super::{gpu_count, unusable_gpu};

/// Where hosts train: the CPU, or one or more GPUs. Parsed from `auto`, `cpu` or `cuda:0,cuda:1`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Devices {
    /// None for the CPU.
    gpus: Vec<usize>,
    /// Whether a scene that is too small for the GPUs may take the CPU.
    is_automatic: bool,
}

impl Devices {
    /// Every GPU that is visible. It is the CPU if there is none, or for a scene that is too small to gain from one.
    pub fn auto() -> Self {
        Self { gpus: (0..gpu_count()).collect(), is_automatic: gpu_count() > 0 }
    }

    /// The CPU alone.
    pub fn cpu() -> Self {
        Self { gpus: Vec::new(), is_automatic: false }
    }

    /// [`Devices::auto`] with GPUs that need not exist.
    #[cfg(all(test, feature = "libtorch"))]
    pub(crate) fn imagined(gpus: usize) -> Self {
        Self { gpus: (0..gpus).collect(), is_automatic: true }
    }

    /// The same devices, whatever the scene.
    pub(crate) fn fixed(self) -> Self {
        Self { is_automatic: false, ..self }
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.is_automatic
    }

    pub(crate) fn count(&self) -> usize {
        self.gpus.len().max(1)
    }

    /// The index of each GPU.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = usize> {
        self.gpus.iter().copied()
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.gpus.is_empty()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        if self.is_cpu() {
            vec!["cpu".to_owned()]
        } else {
            self.gpus().map(|index| format!("cuda:{index}")).collect()
        }
    }

    /// One of the devices alone, taking them in turn.
    pub(crate) fn nth(&self, turn: usize) -> Self {
        Self { gpus: self.gpus().nth(turn % self.count()).into_iter().collect(), ..*self }
    }
}

impl FromStr for Devices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "auto" => return Ok(Self::auto()),
            "cpu" => return Ok(Self::cpu()),
            _ => {}
        }
        let mut gpus = Vec::new();
        for name in text.split(',').map(str::trim) {
            let index = if name == "cuda" {
                Some(0)
            } else {
                name.strip_prefix("cuda:").and_then(|n| n.parse().ok())
            };
            let Some(index) = index else {
                refuse!("--devices: `{name}` is not a GPU; give auto, cpu, or a list such as cuda:0,cuda:1");
            };
            if index >= gpu_count() {
                require_libtorch(format_args!("--devices {name}"))?;
                if let Some(cause) = unusable_gpu() {
                    refuse!("--devices: {cause}");
                }
                refuse!(
                    "--devices: there is no {name}, as libtorch sees {} GPUs; check nvidia-smi and \
                     CUDA_VISIBLE_DEVICES, or use --devices cpu",
                    gpu_count()
                );
            }
            if gpus.contains(&index) {
                refuse!("--devices: {name} is listed twice");
            }
            gpus.push(index);
        }
        Ok(Self { gpus, is_automatic: false })
    }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(","))
    }
}

pub(super) const REMEDY: &str = "For a command that has it, run `pip install torch==2.11.0`, and then in esper-sim's source \
    `LIBTORCH_USE_PYTORCH=1 cargo install --locked --path .`";

pub(crate) const HAS_LIBTORCH: bool = cfg!(feature = "libtorch");

/// In a build without libtorch, refuses `what`.
pub(crate) fn require_libtorch(what: impl Display) -> Result<()> {
    if HAS_LIBTORCH { Ok(()) } else { Err(lacks_libtorch(what)) }
}

const LACKS_LIBTORCH: &str = " needs libtorch, and this esper-sim was built without it. ";

pub(crate) fn lacks_libtorch(what: impl Display) -> Error {
    Error::Input(format!("{what}{LACKS_LIBTORCH}{REMEDY}"))
}

/// What needs libtorch, if the lack of it is this `error`.
pub(crate) fn what_needs_libtorch(error: &Error) -> Option<String> {
    Some(error.to_string().split_once(LACKS_LIBTORCH)?.0.to_owned())
}
