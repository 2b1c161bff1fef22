//! What work would cost on a GPU, counted on any device.

use std::cell::Cell;

use crate::ffi::shim;

thread_local!(static COPIES: Cell<u64> = const { Cell::new(0) });

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    /// Calls of libtorch. Most launch a kernel.
    pub operations: u64,
    /// Copies to or from the device, and operations whose result the CPU must wait for.
    pub waits: u64,
}

pub(crate) fn count_copy() {
    COPIES.set(COPIES.get() + 1);
}

impl Counts {
    /// Runs `work` on a thread of its own, which also does all of its parallel work.
    pub fn of(work: impl FnOnce() + Send) -> Self {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(32 << 20).build();
        pool.expect("a thread can be started").install(|| {
            shim::esper_count_operations(false);
            work();
            let [operations, waits] =
                [false, true].map(|only_waits| shim::esper_count_operations(only_waits));
            Self { operations, waits: waits + COPIES.get() }
        })
    }
}
