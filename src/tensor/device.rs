//! Devices, and the per-thread state that libtorch needs on them.

use std::fmt;
use std::str::FromStr;

use tch::{Cuda, Device, TchError};

use super::ffi;
use crate::error::{Error, Result, refuse};

/// Where hosts train: the CPU, or one or more GPUs. Parsed from `auto`, `cpu` or `cuda:0,cuda:1`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Devices(Vec<Device>);

impl Devices {
    /// Every GPU that is visible, or the CPU if none is.
    pub fn auto() -> Self {
        match gpu_count() {
            0 => Self::cpu(),
            gpus => Self((0..gpus).map(Device::Cuda).collect()),
        }
    }

    /// The CPU alone.
    pub fn cpu() -> Self {
        Self(vec![Device::Cpu])
    }

    /// GPUs that need not exist.
    #[cfg(test)]
    pub(crate) fn imagined(gpus: usize) -> Self {
        Self((0..gpus).map(Device::Cuda).collect())
    }

    pub(crate) fn list(&self) -> &[Device] {
        &self.0
    }

    /// The index of each GPU.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|device| if let Device::Cuda(index) = *device { Some(index) } else { None })
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.0 == [Device::Cpu]
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let name = |device: &Device| match device {
            Device::Cuda(index) => format!("cuda:{index}"),
            _ => "cpu".to_owned(),
        };
        self.0.iter().map(name).collect()
    }

    /// One of the devices alone, taking them in turn.
    pub(crate) fn nth(&self, turn: usize) -> Self {
        Self(vec![self.0[turn % self.0.len()]])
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
        let mut devices = Vec::new();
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
                if let Some(cause) = super::unusable_gpu() {
                    refuse!("--devices: {cause}");
                }
                refuse!(
                    "--devices: there is no {name}, as libtorch sees {} GPUs; check nvidia-smi and \
                     CUDA_VISIBLE_DEVICES, or use --devices cpu",
                    gpu_count()
                );
            }
            if devices.contains(&Device::Cuda(index)) {
                refuse!("--devices: {name} is listed twice");
            }
            devices.push(Device::Cuda(index));
        }
        Ok(Self(devices))
    }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(","))
    }
}

pub(crate) fn gpu_count() -> usize {
    Cuda::device_count() as usize
}

/// Readies this thread for libtorch work on `device`: one compute thread, which keeps results
/// independent of the thread count, and on a GPU a stream of its own.
pub(super) fn enter(device: Device) -> Result<()> {
    enter_cpu();
    match device {
        Device::Cuda(gpu) => ffi::use_stream(gpu).map_err(|cause| TchError::Torch(cause).into()),
        _ => Ok(()),
    }
}

/// [`enter`] for the CPU, which cannot fail.
pub(crate) fn enter_cpu() {
    thread_local! {
        static READY: () = {
            // The first query applies libtorch's default, which must not come after our setting.
            tch::get_num_threads();
            tch::set_num_threads(1);
            ffi::esper_backward_on_this_thread();
        };
    }
    READY.with(|()| ());
}

/// Runs `work` in a rayon pool of its own.
pub(crate) fn with_threads<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // A worker that waits inside one episode may take up another, so stacks can run deep.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(32 << 20).build();
    pool.map_err(|cause| Error::Failure(format!("cannot start {threads} threads: {cause}; lower --threads")))?
        .install(work)
}

/// Runs `work`, under bf16 autocast if `enabled`.
pub(crate) fn autocast<T>(enabled: bool, work: impl FnOnce() -> T) -> T {
    ffi::esper_set_autocast(enabled);
    let result = work();
    ffi::esper_set_autocast(false);
    result
}

impl From<TchError> for Error {
    fn from(error: TchError) -> Self {
        let message = error.to_string();
        // The lines after the first are a C++ backtrace.
        let cause = message.lines().next().unwrap_or_default();
        let exhausted = ["out of memory", "ALLOC_FAILED", "can't allocate memory"];
        Self::Failure(if exhausted.iter().any(|sign| message.contains(sign)) {
            format!(
                "the device is out of memory; lower engine.cohort, --threads or training.batch_size ({cause})"
            )
        } else {
            format!("libtorch: {cause}")
        })
    }
}
