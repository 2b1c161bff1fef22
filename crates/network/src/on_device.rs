//! Numbers that a back end has left on its device.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use esper_base::Result;

/// One of the vectors of [`Weights`](super::Weights).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Array {
    Values,
    Statistics,
    Momentum,
    Variance,
}

/// Numbers on a device, which never change. Many networks may have theirs in one.
pub trait DeviceMemory: Any + Debug + Send + Sync {
    /// Those in `ranges`, end to end.
    fn read(&self, ranges: &[Range<usize>]) -> Result<Vec<f32>>;
}

/// A `range` of an array, and where it starts in a [`DeviceMemory`].
#[derive(Debug, Clone, PartialEq)]
pub struct Piece {
    pub array: Array,
    pub range: Range<usize>,
    pub start: usize,
}

/// Where one host's or seed's latest numbers are. A clone copies none of them.
#[derive(Debug, Clone)]
pub struct OnDevice {
    pub memory: Arc<dyn DeviceMemory>,
    /// Sorted by array, and then by range.
    pub pieces: Vec<Piece>,
    /// Whether all the values and statistics among them are.
    pub is_finite: bool,
}

impl PartialEq for OnDevice {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory) && self.pieces == other.pieces
    }
}
