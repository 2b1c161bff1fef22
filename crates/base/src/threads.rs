//! Pools of threads, and long jobs on them.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

pub fn thread_pool(threads: usize) -> Result<ThreadPool> {
    // A worker that waits inside one episode may take up another, so stacks can run deep.
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(32 << 20).build();
    pool.map_err(|cause| Error::Failure(format!("cannot start {threads} threads: {cause}; lower --threads")))
}

/// Runs `work` in a rayon pool of its own.
pub fn with_threads<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread_pool(threads)?.install(work)
}

/// The results of `work` on each index below `count`, in order. After an error no more is begun.
///
/// A thread has one job at a time. With a parallel iterator, a thread that waits would start another.
pub fn one_on_each_thread<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let shares = rayon::broadcast(|_| {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let result_of =
            |index| Ok((index, work(index).inspect_err(|_| next.store(count, Ordering::Relaxed))?));
        indices.take_while(|&index| index < count).map(result_of).collect::<Result<Vec<_>>>()
    });
    let mut results: Vec<_> = shares.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    results.sort_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
