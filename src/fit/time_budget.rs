//! The seconds that a fit has taken, in earlier processes too.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

pub(super) struct TimeBudget {
    began: Instant,
    earlier: Mutex<f64>,
    /// The seconds that the fit may take.
    pub total: f64,
}

impl TimeBudget {
    pub fn new(began: Instant, total: f64) -> Self {
        Self { began, earlier: Mutex::new(0.0), total }
    }

    /// Counts `seconds` that an earlier process spent.
    pub fn charge(&self, seconds: f64) {
        *self.earlier.lock().unwrap_or_else(PoisonError::into_inner) += seconds;
    }

    pub fn now(&self) -> f64 {
        *self.earlier.lock().unwrap_or_else(PoisonError::into_inner) + self.began.elapsed().as_secs_f64()
    }

    pub fn left(&self) -> f64 {
        (self.total - self.now()).max(0.0)
    }
}
