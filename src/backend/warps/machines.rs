//! The process's cards, each with our kernels and the data that is in use on it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::batches::stored;
use crate::data::{Dataset, Part};
use crate::error::Result;
use crate::tensor::{Gpu, Machine};

/// The kernels' source, after a definition of a warp.
macro_rules! source {
    ($warp:literal) => {
        source!($warp, "task.cu", "examples.cu", "conv.cu", "conv_gradient.cu", "batch_norm.cu", "lines.cu",
            "pointwise.cu", "pools.cu", "tokens.cu", "optimizer.cu")
    };
    ($($file:literal),+) => {
        concat!($("#line 1 \"", $file, "\"\n", include_str!(concat!("kernels/", $file))),+)
    };
}

pub(super) const SOURCE: &str = source!("warp.cu");

pub(in crate::backend) struct Loaded<M: Machine> {
    pub(super) machine: M,
    kept: Mutex<Vec<(Weak<Dataset>, Part, Arc<M::Data>)>>,
}

impl<M: Machine> Loaded<M> {
    fn new(machine: M) -> Arc<Self> {
        Arc::new(Self { machine, kept: Mutex::default() })
    }

    /// Uploads it on first use. Tasks on the same data share it.
    pub(super) fn examples(&self, data: &Arc<Dataset>, part: Part) -> Result<Arc<M::Data>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|(source, ..)| source.strong_count() > 0);
        let held =
            kept.iter().find(|(source, held, _)| source.as_ptr() == Arc::as_ptr(data) && *held == part);
        if let Some((.., examples)) = held {
            return Ok(examples.clone());
        }
        let examples = Arc::new(self.machine.keep(&stored(data, part))?);
        kept.push((Arc::downgrade(data), part, examples.clone()));
        Ok(examples)
    }
}

/// Compiles the kernels on first use.
pub(in crate::backend) fn gpu(index: usize) -> Result<Arc<Loaded<Gpu>>> {
    static OPEN: Mutex<BTreeMap<usize, Arc<Loaded<Gpu>>>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = open.get(&index) {
        return Ok(gpu.clone());
    }
    let gpu = Loaded::new(Gpu::open(index, SOURCE)?);
    open.insert(index, gpu.clone());
    Ok(gpu)
}

#[cfg(test)]
pub(in crate::backend) fn emulator() -> Arc<Loaded<crate::tensor::Emulator>> {
    use crate::tensor::Emulator;
    static LOADED: std::sync::OnceLock<Arc<Loaded<Emulator>>> = std::sync::OnceLock::new();
    LOADED.get_or_init(|| Loaded::new(Emulator::new(source!("emulated_warp.cpp")))).clone()
}
