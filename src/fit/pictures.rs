//! Pictures of the test images that a fit got wrong.

use std::io::Cursor;

use esper_base::Shape;
use esper_data::Dataset;
use image::{ImageFormat, RgbImage};

/// A test image as a network gets it, as a PNG file. Floats are stretched from black to white.
pub(super) fn test_picture(data: &Dataset, index: usize) -> Option<Vec<u8>> {
    let (Shape { height, width, channels }, values) = (data.shape, data.test_values(index));
    let range =
        values.iter().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
    let (black, white) = if data.form.has_floats() { range } else { (0.0, 255.0) };
    let shade = |value: f32| (255.0 * (value - black) / (white - black)).round() as u8;
    let colours = if channels < 3 { [0; 3] } else { [0, 1, 2] };
    let pixels = values.chunks(channels).flat_map(|pixel| colours.map(|channel| shade(pixel[channel])));
    let (image, mut file) = (RgbImage::from_raw(width as u32, height as u32, pixels.collect())?, Vec::new());
    image.write_to(&mut Cursor::new(&mut file), ImageFormat::Png).ok().map(|()| file)
}
