//! What an example is made of.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The height, width and channels of one example, or of what a layer makes of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub fn vector(channels: usize) -> Self {
        Self { height: 1, width: 1, channels }
    }

    /// Height, then width.
    pub fn sides(self) -> [usize; 2] {
        [self.height, self.width]
    }

    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    pub fn len(self) -> usize {
        self.pixels() * self.channels
    }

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

/// What an example's values are, and how they are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    /// Bytes that stand for 0 to 1.
    #[default]
    Pixels,
    FloatPixels,
    /// Floats, as a vector.
    Features,
    /// A row of bytes, each to be followed by the next.
    Tokens,
}

impl Form {
    pub fn has_floats(self) -> bool {
        matches!(self, Self::FloatPixels | Self::Features)
    }

    pub fn is_image(self) -> bool {
        matches!(self, Self::Pixels | Self::FloatPixels)
    }

    /// As a reader gives it, before rows become features.
    pub fn raw_bytes(self) -> usize {
        if self == Self::Features { 8 } else { self.value_bytes() }
    }

    pub fn value_bytes(self) -> usize {
        if self.has_floats() { 4 } else { 1 }
    }
}
