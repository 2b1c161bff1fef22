//! Pictures of the test images and series that a fit got wrong.

use std::io::Cursor;

use esper_base::Shape;
use esper_data::{Dataset, Form};
use image::{ImageFormat, Rgb, RgbImage};

/// The side of a series' plot, and the colours of its first channels.
const PLOT_SIDE: usize = 128;
const COLOURS: [[u8; 3]; 6] =
    [[0, 114, 178], [213, 94, 0], [0, 158, 115], [204, 121, 167], [230, 159, 0], [86, 180, 233]];

/// A test example as a PNG file, if it is an image or a series.
pub(super) fn test_picture(data: &Dataset, index: usize) -> Option<Vec<u8>> {
    let picture = match data.form {
        Form::Series => plot(data.shape, &data.test_values(index)),
        form if form.is_image() => image(data, &data.test_values(index))?,
        _ => return None,
    };
    let mut file = Vec::new();
    picture.write_to(&mut Cursor::new(&mut file), ImageFormat::Png).ok().map(|()| file)
}

fn range(values: impl Iterator<Item = f32>) -> (f32, f32) {
    values.fold((f32::MAX, f32::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

/// As a network gets it. Floats are stretched from black to white.
fn image(data: &Dataset, values: &[f32]) -> Option<RgbImage> {
    let Shape { height, width, channels } = data.shape;
    let (black, white) = if data.form.has_floats() { range(values.iter().copied()) } else { (0.0, 255.0) };
    let shade = |value: f32| (255.0 * (value - black) / (white - black)).round() as u8;
    let colours = if channels < 3 { [0; 3] } else { [0, 1, 2] };
    let pixels = values.chunks(channels).flat_map(|pixel| colours.map(|channel| shade(pixel[channel])));
    RgbImage::from_raw(width as u32, height as u32, pixels.collect())
}

/// Each of the first channels fills a band of its own.
fn plot(Shape { width, channels, .. }: Shape, values: &[f32]) -> RgbImage {
    let mut plot = RgbImage::from_pixel(PLOT_SIDE as u32, PLOT_SIDE as u32, Rgb([255; 3]));
    let band = PLOT_SIDE / channels.min(COLOURS.len());
    for (channel, colour) in COLOURS.into_iter().enumerate().take(channels) {
        let at = |step: usize| values[step.min(width - 1) * channels + channel];
        let (low, high) = range((0..width).map(at));
        let row =
            |value: f32| channel * band + 1 + ((high - value) / (high - low) * (band - 3) as f32) as usize;
        for x in 0..PLOT_SIDE {
            let (least, most) = range((x * width / PLOT_SIDE..=(x + 1) * width / PLOT_SIDE).map(at));
            (row(most)..=row(least)).for_each(|y| plot.put_pixel(x as u32, y as u32, Rgb(colour)));
        }
    }
    plot
}
