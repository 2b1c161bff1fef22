//! The size of an example, or of a layer's output.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The height, width and channels of one example, or of what a layer makes of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

#[expect(clippy::len_without_is_empty, reason = "no shape is empty")]
impl Shape {
    #[inline]
    pub fn vector(channels: usize) -> Self {
        Self { height: 1, width: 1, channels }
    }

    /// Height, then width.
    #[inline]
    pub fn sides(self) -> [usize; 2] {
        [self.height, self.width]
    }

    #[inline]
    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    #[inline]
    pub fn len(self) -> usize {
        self.pixels() * self.channels
    }

    #[inline]
    pub fn with_channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }
}

/// Height x width x channels; for a vector, its length.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pixels() > 1 {
            write!(f, "{}x{}x", self.height, self.width)?;
        }
        write!(f, "{}", self.channels)
    }
}
