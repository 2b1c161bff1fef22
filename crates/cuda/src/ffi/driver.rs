//! Our kernels on a card, through NVIDIA's driver.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DriverError, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use esper_base::{Error, Result, Stop};

use crate::device::{Device, Job};
use crate::source::compile_kernels;

/// The jobs that a card runs at once, each with a stream and a share of its memory.
pub(crate) const QUEUES: usize = 8;
/// As `warp.cu` says.
const WARPS_IN_A_BLOCK: usize = 4;
/// Building a graph pays if it is replayed this often.
const FEWEST_REPLAYS: usize = 4;
/// The most batches that are queued, and so run after a stop was asked for.
const BATCHES_AHEAD: usize = 64;

/// An [`Error`] that `?` can make of the driver's.
struct GpuError(Error);

impl From<Error> for GpuError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<GpuError> for Error {
    fn from(GpuError(error): GpuError) -> Self {
        error
    }
}

impl From<DriverError> for GpuError {
    fn from(error: DriverError) -> Self {
        Self(Error::Failure(match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                "the GPU is out of memory; lower --threads, engine.cohort or training.batch_size".to_owned()
            }
            code => format!("the GPU's driver reports {code:?}; `esper-sim doctor` checks the installation"),
        }))
    }
}

/// A card with our kernels loaded.
pub struct Gpu {
    idle: Mutex<Vec<Queue>>,
    returned: Condvar,
    budget: usize,
    pub(crate) has_tf32: bool,
}

struct Queue {
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    kernels: HashMap<&'static str, CudaFunction>,
    /// As long as its longest job.
    memory: Option<CudaSlice<f32>>,
}

impl Gpu {
    /// Compiles the kernels for it.
    pub fn open(index: usize) -> Result<Self> {
        Ok(Self::on(CudaContext::new(index).map_err(GpuError::from)?)?)
    }

    fn on(context: Arc<CudaContext>) -> Result<Self, GpuError> {
        // SAFETY: a queue's memory is used by its stream alone. Data is complete before any other stream
        // reads it, and is borrowed until they have finished.
        unsafe { context.disable_event_tracking() };
        let capability = context.compute_capability()?;
        let code = compile_kernels(capability)?;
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
            idle: Mutex::new((0..QUEUES).map(queue).collect::<Result<_, GpuError>>()?),
            returned: Condvar::new(),
            has_tf32: capability >= (8, 0),
            // Half is left for data, for growth, and for others.
            budget: free_bytes / 2 / QUEUES / size_of::<f32>(),
        })
    }

    /// Waits for an idle queue. It is idle again, with nothing under way, when `work` has ended.
    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> Result<T, GpuError>) -> Result<T> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut queue = loop {
            match idle.pop() {
                Some(queue) => break queue,
                None => idle = self.returned.wait(idle).unwrap_or_else(PoisonError::into_inner),
            }
        };
        drop(idle);
        let bound = queue.stream.context().bind_to_thread();
        let result = bound.map_err(GpuError::from).and_then(|()| work(&mut queue));
        let finished = queue.stream.synchronize();
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(queue);
        self.returned.notify_one();
        Ok(result.and_then(|value| Ok(finished.map(|()| value)?))?)
    }
}

/// Examples on a card, which any thread may drop.
pub struct Examples(CudaSlice<u8>);

impl Drop for Examples {
    /// The driver frees memory in the thread's context, which may be none or another card's.
    fn drop(&mut self) {
        let context = self.0.context();
        context.record_err(context.bind_to_thread());
    }
}

impl Device for Gpu {
    type Data = Examples;

    fn budget(&self) -> usize {
        self.budget
    }

    fn keep(&self, bytes: &[u8]) -> Result<Self::Data> {
        // Freed on the default stream, which no graph is being captured from.
        self.with_queue(|queue| {
            let stream = queue.stream.context().default_stream();
            let data = stream.clone_htod(bytes)?;
            stream.synchronize()?;
            Ok(Examples(data))
        })
    }

    fn run(&self, job: &Job, data: &Self::Data, stop: &Stop) -> Result<Vec<f32>> {
        self.with_queue(|queue| queue.run(job, &data.0, stop))
    }
}

impl Queue {
    fn run(&mut self, job: &Job, data: &CudaSlice<u8>, stop: &Stop) -> Result<Vec<f32>, GpuError> {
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
