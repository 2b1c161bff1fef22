//! NVIDIA's driver: what it says of its cards, and our kernels on one of them.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DriverError, LaunchConfig, PushKernelArg,
    result,
};
use cudarc::nvrtc::Ptx;

use super::nvrtc;
use crate::error::{Error, Result};
use crate::stop::Stop;
use crate::tensor::{Job, Machine};

/// The jobs that a card runs at once, each with a stream and a share of its memory.
pub(crate) const QUEUES: usize = 8;
/// As `warp.cu` says.
const WARPS_IN_A_BLOCK: usize = 4;
/// Building a graph pays if it is replayed this often.
const FEWEST_REPLAYS: usize = 8;
/// The most batches that are queued, and so run after a stop was asked for.
const BATCHES_AHEAD: usize = 64;

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Failure(match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                "the GPU is out of memory; lower --threads, engine.cohort or training.batch_size".to_owned()
            }
            code => format!("the GPU's driver reports {code:?}; `esper-sim doctor` checks the installation"),
        })
    }
}

/// A GPU, as the driver describes it.
#[derive(Debug, Clone)]
pub(crate) struct Card {
    pub name: String,
    pub capability: (i32, i32),
    pub bytes: usize,
}

impl Card {
    /// The newest CUDA that the driver runs, as major and minor, if there is a driver.
    pub fn driver_version() -> Option<(i32, i32)> {
        let mut packed = 0;
        // SAFETY: the first call loads NVIDIA's driver, as libtorch does. The second writes one integer.
        unsafe { sys::is_culib_present() && sys::cuDriverGetVersion(&mut packed).result().is_ok() }
            .then_some((packed / 1000, packed % 1000 / 10))
    }

    /// Those that this process may use, whether or not libtorch can.
    pub fn visible() -> Vec<Self> {
        let count = Self::driver_version().and_then(|_| CudaContext::device_count().ok()).unwrap_or(0);
        (0..count).map_while(|index| Self::describe(index).ok()).collect()
    }

    fn describe(index: i32) -> Result<Self, DriverError> {
        let device = result::device::get(index)?;
        // SAFETY: `device` came from the driver.
        unsafe {
            let attribute = |attribute| result::device::get_attribute(device, attribute);
            Ok(Self {
                name: result::device::get_name(device)?,
                capability: (
                    attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                    attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                ),
                bytes: result::device::total_mem(device)?,
            })
        }
    }
}

/// A card with our kernels loaded.
pub(crate) struct Gpu {
    idle: Mutex<Vec<Queue>>,
    returned: Condvar,
    budget: usize,
}

struct Queue {
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    kernels: HashMap<&'static str, CudaFunction>,
    /// As long as its longest job.
    memory: Option<CudaSlice<f32>>,
}

impl Gpu {
    /// Compiles `source` for a card that libtorch sees.
    pub fn open(index: usize, source: &str) -> Result<Self> {
        let context = CudaContext::new(index)?;
        // SAFETY: a queue's memory is used by its stream alone. Data is complete before any other stream
        // reads it, and is borrowed until they have finished.
        unsafe { context.disable_event_tracking() };
        let code = nvrtc::compile(source, context.compute_capability()?)?;
        let module = context.load_module(Ptx::from_binary(code))?;
        let queue = |_| {
            Ok(Queue {
                stream: context.new_stream()?,
                module: module.clone(),
                kernels: HashMap::new(),
                memory: None,
            })
        };
        let (free_bytes, _) = context.mem_get_info()?;
        Ok(Self {
            idle: Mutex::new((0..QUEUES).map(queue).collect::<Result<_>>()?),
            returned: Condvar::new(),
            // A quarter is left for data, and for others.
            budget: free_bytes / 4 * 3 / QUEUES / size_of::<f32>(),
        })
    }

    /// Waits for an idle queue. It is idle again, with nothing under way, when `work` has ended.
    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> Result<T>) -> Result<T> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut queue = loop {
            match idle.pop() {
                Some(queue) => break queue,
                None => idle = self.returned.wait(idle).unwrap_or_else(PoisonError::into_inner),
            }
        };
        drop(idle);
        let result = work(&mut queue);
        let finished = queue.stream.synchronize();
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(queue);
        self.returned.notify_one();
        result.and_then(|value| Ok(finished.map(|()| value)?))
    }
}

impl Machine for Gpu {
    type Data = CudaSlice<u8>;

    fn budget(&self) -> usize {
        self.budget
    }

    fn keep(&self, bytes: &[u8]) -> Result<Self::Data> {
        // Freed on the default stream, which no graph is being captured from.
        self.with_queue(|queue| {
            let stream = queue.stream.context().default_stream();
            let data = stream.clone_htod(bytes)?;
            stream.synchronize()?;
            Ok(data)
        })
    }

    fn run(&self, job: &Job, data: &Self::Data, stop: &Stop) -> Result<Vec<f32>> {
        self.with_queue(|queue| queue.run(job, data, stop))
    }
}

impl Queue {
    fn run(&mut self, job: &Job, data: &CudaSlice<u8>, stop: &Stop) -> Result<Vec<f32>> {
        let Self { stream, module, kernels, memory } = self;
        for launch in job.launches {
            if let Entry::Vacant(place) = kernels.entry(launch.kernel) {
                place.insert(module.load_function(launch.kernel)?);
            }
        }
        let memory = match memory.take().filter(|held| held.len() >= job.words) {
            Some(held) => memory.insert(held),
            // Networks grow from epoch to epoch.
            None => memory.insert(stream.alloc_zeros(job.words + job.words / 4)?),
        };
        let end = job.start + job.upload.len();
        stream.memcpy_htod(job.upload, &mut memory.slice_mut(job.start..end))?;
        stream.memset_zeros(&mut memory.slice_mut(end..end + job.cleared))?;
        let launch_batch = || {
            job.launches.iter().try_for_each(|launch| {
                let config = LaunchConfig {
                    grid_dim: (launch.warps.div_ceil(WARPS_IN_A_BLOCK) as u32, launch.items as u32, 1),
                    block_dim: (32 * WARPS_IN_A_BLOCK as u32, 1, 1),
                    shared_mem_bytes: 0,
                };
                let (clock, first_item) = (job.start as u64, launch.first_item as u64);
                let mut call = stream.launch_builder(&kernels[launch.kernel]);
                // SAFETY: every kernel has these parameters, and reaches only the card's memory.
                unsafe { call.arg(&*memory).arg(data).arg(&clock).arg(&first_item).launch(config) }.map(drop)
            })
        };
        let mut graph = None;
        if job.batches >= FEWEST_REPLAYS {
            stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            let captured = launch_batch();
            graph = stream.end_capture(sys::CUgraphInstantiate_flags(0))?;
            captured?;
        }
        for batch in 1..=job.batches {
            stop.check()?;
            graph.as_ref().map_or_else(launch_batch, |graph| graph.launch())?;
            if batch.is_multiple_of(BATCHES_AHEAD) {
                stream.synchronize()?;
            }
        }
        // A copy that waits for the kernels would hold up other threads' copies.
        stream.synchronize()?;
        Ok(stream.clone_dtoh(&memory.slice(job.download.clone()))?)
    }
}
