//! What runs our GPU kernels: a card or, in tests, an imitation of one.

use std::ops::Range;

use esper_base::{Result, Stop};

/// One kernel, on a run of items. Places here and in a [`Job`] count 32-bit words from the start of its memory.
#[derive(Debug, Clone, Copy)]
pub struct Launch {
    pub kernel: &'static str,
    pub first_item: usize,
    pub items: usize,
    /// The warps that work on each item at once.
    pub warps: usize,
}

/// One upload, some launches many times over, and one download.
#[derive(Debug)]
pub struct Job<'a> {
    /// The length of its memory.
    pub words: usize,
    /// Where the upload goes. It starts with the clock.
    pub start: usize,
    pub upload: &'a [f32],
    /// The words after the upload that start as 0.
    pub cleared: usize,
    pub launches: &'a [Launch],
    pub batches: usize,
    pub download: Range<usize>,
}

pub trait Device: Send + Sync + 'static {
    /// Examples that are kept on it.
    type Data: Send + Sync;

    /// The words that a job should stay within.
    fn budget(&self) -> usize;

    fn keep(&self, bytes: &[u8]) -> Result<Self::Data>;

    fn run(&self, job: &Job, data: &Self::Data, stop: &Stop) -> Result<Vec<f32>>;
}
