//! What an example is made of.

use esper_base::Shape;
use serde::{Deserialize, Serialize};

/// What an example's values are, and how they are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// Bytes that stand for 0 to 1.
    #[default]
    Pixels,
    FloatPixels,
    /// Floats, as a vector.
    Features,
    /// Floats, as a row with a pixel for each step in time.
    Series,
    /// A row of bytes, each to be followed by the next.
    Tokens,
}

impl Form {
    pub fn has_floats(self) -> bool {
        matches!(self, Self::FloatPixels | Self::Features | Self::Series)
    }

    pub fn is_image(self) -> bool {
        matches!(self, Self::Pixels | Self::FloatPixels)
    }

    /// What examples of this `shape` are, for people.
    pub fn describe(self, Shape { height, width, channels }: Shape) -> String {
        match self {
            Self::Pixels => format!("images of {width}x{height}x{channels}"),
            Self::FloatPixels => format!("images of {width}x{height}x{channels} floats"),
            Self::Features => format!("rows of {channels} features"),
            Self::Series if channels == 1 => format!("series of {width} steps"),
            Self::Series => format!("series of {width} steps in {channels} channels"),
            Self::Tokens => format!("windows of {width} bytes"),
        }
    }

    /// As a reader gives it, before rows become features.
    pub fn raw_bytes(self) -> usize {
        if self == Self::Features { 8 } else { self.value_bytes() }
    }

    pub fn value_bytes(self) -> usize {
        if self.has_floats() { 4 } else { 1 }
    }
}
