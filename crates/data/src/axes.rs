//! What the axes of an array of inputs stand for.

use esper_base::Shape;
use serde::{Deserialize, Serialize};

use crate::Form;

/// An axis no longer than this may be an image's channels.
const MAX_CHANNELS: usize = 4;
/// `Auto` takes an axis for a series' channels if it is no longer than this, and time is this many times longer.
const FEW_SENSORS: (usize, usize) = (12, 4);
/// With more channels, time must be this many times longer.
const MANY_SENSORS_RATIO: usize = 16;
/// A side from which an array may be an image of any usual proportions.
const PICTURE_SIDE: usize = 16;

/// What the axes of an `Npz`'s inputs stand for, after that of the examples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Axes {
    /// Their lengths tell. If those are ambiguous, the data is refused.
    #[default]
    Auto,
    /// Height and width.
    Image,
    /// Time, then channels.
    TimeFirst,
    /// Channels, then time.
    ChannelsFirst,
}

/// How an array becomes examples.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reading {
    pub shape: Shape,
    pub form: Form,
    /// What `Auto` has turned out to be.
    pub axes: Axes,
    /// The array's axes, in the order that examples are stored in.
    pub order: &'static [usize],
}

impl Axes {
    #[doc(hidden)]
    pub fn are_of_series(self) -> bool {
        matches!(self, Self::TimeFirst | Self::ChannelsFirst)
    }

    /// Those of examples with two axes of these lengths, if only one reading is likely.
    fn likeliest([first, second]: [usize; 2], has_bytes: bool) -> Option<Self> {
        let (short, long) = (first.min(second), first.max(second));
        let is_image = match (short >= PICTURE_SIDE, has_bytes) {
            (true, true) => true,
            (false, false) => 2 * long <= 3 * short,
            _ => long <= 2 * short,
        };
        let ratio = if short <= FEW_SENSORS.0 { FEW_SENSORS.1 } else { MANY_SENSORS_RATIO };
        let series = if first > second { Self::TimeFirst } else { Self::ChannelsFirst };
        if is_image { Some(Self::Image) } else { (long >= ratio * short).then_some(series) }
    }

    /// How to read an array of these `sizes`, whose values may be bytes.
    pub(crate) fn reading(self, sizes: &[usize], has_bytes: bool) -> Result<Reading, String> {
        let axes = match (self, sizes) {
            (Self::Auto, &[_, first, second]) => Self::likeliest([first, second], has_bytes).ok_or_else(|| {
                format!(
                    "its shape {sizes:?} could be that of grey images or of series; set data.axes to Image, to TimeFirst \
                    for [count, time, channels], or to ChannelsFirst for [count, channels, time]"
                )
            })?,
            (Self::Auto, _) => Self::Image,
            _ => self,
        };
        let series = |width, channels| (Shape { height: 1, width, channels }, Form::Series);
        let image = |height, width, channels| {
            (Shape { height, width, channels }, if has_bytes { Form::Pixels } else { Form::FloatPixels })
        };
        let ((shape, form), order): (_, &[usize]) = match (axes, sizes) {
            (Self::Image, &[_, features]) => ((Shape::vector(features), Form::Features), &[0, 1]),
            (Self::Image, &[_, height, width]) => (image(height, width, 1), &[0, 1, 2]),
            (Self::Image, &[_, height, width, channels @ ..=MAX_CHANNELS]) => {
                (image(height, width, channels), &[0, 1, 2, 3])
            }
            (Self::Image, &[_, channels @ ..=MAX_CHANNELS, height, width]) => {
                (image(height, width, channels), &[0, 2, 3, 1])
            }
            (Self::Image, _) => {
                return Err(format!(
                    "its shape {sizes:?} is not that of rows of features, of series, or of images of up to {MAX_CHANNELS} channels"
                ));
            }
            (_, &[_, time]) => (series(time, 1), &[0, 1]),
            (Self::TimeFirst, &[_, time, channels]) => (series(time, channels), &[0, 1, 2]),
            (_, &[_, channels, time]) => (series(time, channels), &[0, 2, 1]),
            _ => return Err(format!("its shape {sizes:?} is not that of series, which have 2 or 3 axes")),
        };
        Ok(Reading { shape, form, axes, order })
    }
}

#[cfg(test)]
mod tests {
    use super::Axes::{ChannelsFirst, Image, TimeFirst};
    use super::*;

    #[test]
    fn grey_images_stay_images_and_shapes_between_are_ambiguous() {
        let of_floats = [
            ([28, 28], Some(Image)),
            ([8, 8], Some(Image)),
            ([7, 5], Some(Image)),
            ([62, 47], Some(Image)),
            ([64, 32], Some(Image)),
            ([128, 6], Some(TimeFirst)),
            ([251, 1], Some(TimeFirst)),
            ([1, 24], Some(ChannelsFirst)),
            ([12, 5_000], Some(ChannelsFirst)),
            ([22, 1_000], Some(ChannelsFirst)),
            ([10, 6], None),
            ([40, 12], None),
            ([128, 32], None),
        ];
        let of_bytes =
            [([32, 128], Some(Image)), ([16, 8], Some(Image)), ([200, 3], Some(TimeFirst)), ([30, 10], None)];
        for (cases, has_bytes) in [(&of_floats[..], false), (&of_bytes, true)] {
            for &(sides, expected) in cases {
                assert_eq!(Axes::likeliest(sides, has_bytes), expected, "{sides:?}");
            }
        }
    }
}
