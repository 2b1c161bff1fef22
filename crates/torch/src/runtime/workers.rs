//! The threads that do libtorch's work on a GPU.
//!
//! libtorch keeps memory for each stream, and cuDNN keeps plans for each thread, so a few fixed threads
//! need less of both than a pool that moves work about.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use esper_base::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tch::Device;

use super::{enter, load_nvrtc};
use crate::error::{TorchError, catch_scalar_errors};
use crate::ffi::shim;

pub const WORKERS_PER_GPU: usize = 4;

/// How libtorch computes on a GPU. It has one setting for the whole process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arithmetic {
    pub deterministic: bool,
    pub tf32: bool,
}

/// The arithmetic that is set, and how many jobs count on it.
static IN_FORCE: Mutex<(Option<Arithmetic>, usize)> = Mutex::new((None, 0));
static UNUSED: Condvar = Condvar::new();

/// Keeps an arithmetic in force. A job that wants another waits.
struct Hold;

impl Hold {
    fn on(wanted: Arithmetic) -> Self {
        let held = IN_FORCE.lock().unwrap_or_else(PoisonError::into_inner);
        let is_taken = |(set, jobs): &mut (Option<Arithmetic>, usize)| *jobs > 0 && *set != Some(wanted);
        let mut held = UNUSED.wait_while(held, is_taken).unwrap_or_else(PoisonError::into_inner);
        if held.0.replace(wanted) != Some(wanted) {
            shim::esper_set_arithmetic(wanted.deterministic, wanted.tf32);
        }
        held.1 += 1;
        Self
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        IN_FORCE.lock().unwrap_or_else(PoisonError::into_inner).1 -= 1;
        UNUSED.notify_all();
    }
}

static POOLS: Mutex<BTreeMap<usize, Arc<ThreadPool>>> = Mutex::new(BTreeMap::new());

fn workers(gpu: usize) -> Result<Arc<ThreadPool>> {
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(pool) = pools.get(&gpu) {
        return Ok(pool.clone());
    }
    load_nvrtc();
    let pool = ThreadPoolBuilder::new().num_threads(WORKERS_PER_GPU).stack_size(32 << 20).build();
    let pool =
        pool.map_err(|cause| Error::Failure(format!("cannot start threads for cuda:{gpu}: {cause}")))?;
    Ok(pools.entry(gpu).or_insert(Arc::new(pool)).clone())
}

/// Runs libtorch `work`: for the CPU on this thread, and for a GPU on one of its workers.
pub fn work_on<T: Send>(
    device: Device,
    arithmetic: Arithmetic,
    work: impl FnOnce() -> Result<T, TorchError> + Send,
) -> Result<T> {
    let run = || enter(device).and_then(|()| catch_scalar_errors(work)).map_err(|TorchError(error)| error);
    let Device::Cuda(gpu) = device else { return run() };
    workers(gpu)?.install(|| {
        let _hold = Hold::on(arithmetic);
        run()
    })
}
