//! A view of values as runs of equal length.

use crate::vector::Lanes;

/// Runs of values that start `step` apart.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a> {
    pub values: &'a [Lanes],
    pub step: usize,
}

impl<'a> Runs<'a> {
    #[inline(always)]
    pub fn part(self, run: usize, start: usize, length: usize) -> &'a [Lanes] {
        &self.values[run * self.step + start..][..length]
    }
}
