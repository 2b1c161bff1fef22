//! The process's cards, each with the data that is in use on it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use esper_base::Result;
use esper_data::{Dataset, Part};

use crate::batches::stored;
use crate::device::Device;
use crate::ffi::driver::Gpu;

pub(crate) struct Resident<D: Device> {
    pub(crate) device: D,
    kept: Mutex<Vec<(Weak<Dataset>, Part, Arc<D::Data>)>>,
}

impl<D: Device> Resident<D> {
    pub fn new(device: D) -> Arc<Self> {
        Arc::new(Self { device, kept: Mutex::default() })
    }

    /// Uploads it on first use. Tasks on the same data share it.
    pub(crate) fn examples(&self, data: &Arc<Dataset>, part: Part) -> Result<Arc<D::Data>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|(source, ..)| source.strong_count() > 0);
        let held =
            kept.iter().find(|(source, held, _)| source.as_ptr() == Arc::as_ptr(data) && *held == part);
        if let Some((.., examples)) = held {
            return Ok(examples.clone());
        }
        let examples = Arc::new(self.device.keep(&stored(data, part))?);
        kept.push((Arc::downgrade(data), part, examples.clone()));
        Ok(examples)
    }
}

/// Compiles the kernels on first use.
pub(crate) fn gpu(index: usize) -> Result<Arc<Resident<Gpu>>> {
    static OPEN: Mutex<BTreeMap<usize, Arc<Resident<Gpu>>>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = open.get(&index) {
        return Ok(gpu.clone());
    }
    let gpu = Resident::new(Gpu::open(index)?);
    open.insert(index, gpu.clone());
    Ok(gpu)
}
