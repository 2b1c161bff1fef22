//! Asking long work to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use crate::{Error, Result};

/// Holds the number of the signal that asked for a stop, or 0, which clones share, and any deadline.
#[derive(Debug, Clone, Default)]
pub struct Stop(pub Arc<AtomicUsize>, Option<Instant>);

impl Stop {
    /// One that also stops the work at `deadline`.
    pub fn at(&self, deadline: Instant) -> Self {
        Self(self.0.clone(), Some(deadline))
    }

    pub fn signal(&self) -> Option<i32> {
        Some(self.0.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
    }

    /// Called between batches, so that a stop never waits for an epoch.
    pub fn check(&self) -> Result<()> {
        let is_late = self.1.is_some_and(|deadline| Instant::now() > deadline);
        if is_late || self.signal().is_some() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
