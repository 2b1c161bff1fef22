//! Asking long work to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result};

/// Holds the number of the signal that asked for a stop, or 0. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stop(pub Arc<AtomicUsize>);

impl Stop {
    pub fn signal(&self) -> Option<i32> {
        Some(self.0.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
    }

    /// Called between batches, so that a stop never waits for an epoch.
    pub fn check(&self) -> Result<()> {
        self.signal().map_or(Ok(()), |_| Err(Error::Interrupted))
    }
}
