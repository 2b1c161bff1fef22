//! How an ONNX tensor lies over one of our values.

use std::sync::Arc;

use esper_base::Shape;

use crate::ValueId;

/// The order in which ONNX has a value's numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Order {
    ChannelsFirst,
    ChannelsLast,
    /// Pixel by pixel, where our value is an image of this shape that has been flattened channel by channel.
    FlattenedLast(Shape),
}

#[derive(Debug, Clone)]
pub(super) struct Features {
    pub id: ValueId,
    /// ONNX's, for a batch of one. That is the first axis, which only a file for single examples may lose.
    pub sizes: Vec<usize>,
    pub order: Order,
    /// Whether several nodes read it.
    pub is_shared: bool,
    /// Whether ONNX has their softmax, or its logarithm.
    pub is_normalised: bool,
}

impl Features {
    /// The value `id`, laid out as this one.
    pub fn like(&self, id: ValueId) -> Self {
        Self { id, is_shared: false, ..self.clone() }
    }

    /// Rows of numbers, one for each of its channels, from ONNX's order into ours.
    pub fn in_our_order(&self, values: &Arc<[f32]>) -> Arc<[f32]> {
        match self.order {
            Order::FlattenedLast(image) if values.len().is_multiple_of(image.len()) => {
                let (pixels, channels) = (image.pixels(), image.channels);
                let row = |row: &[f32]| {
                    (0..row.len()).map(|at| row[at % pixels * channels + at / pixels]).collect::<Vec<_>>()
                };
                values.chunks(image.len()).flat_map(row).collect()
            }
            _ => values.clone(),
        }
    }
}
