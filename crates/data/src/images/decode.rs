//! One image file as 8-bit RGB of a network's size.

use std::io::Cursor;

use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ImageError, RgbImage};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::split::Thumbnail;
use crate::{Data, Resize};

/// The `image` crate's limit on one decoded image.
pub(super) const MAX_IMAGE_BYTES: usize = 512 << 20;
pub(super) const TOO_LARGE: &str = "past the limit of 512 MiB once decoded; scale it down";

/// The values of a 16-bit image that become black and white.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Levels {
    /// 0 and 65,535.
    Full,
    Between(u16, u16),
    /// Each image's own least and greatest.
    Own,
}

/// What is done to an image before a network sees it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    pub size: usize,
    pub resize: Resize,
    pub levels: Levels,
    /// Whether a transparent pixel shows its own colour, and not the canvas.
    pub ignores_alpha: bool,
}

impl Preparation {
    /// That of a folder with no settings.
    pub fn usual(size: usize) -> Self {
        Self::new(size, Data::default().resize)
    }

    pub fn new(size: usize, resize: Resize) -> Self {
        Self { size, resize, levels: Levels::Full, ignores_alpha: false }
    }
}

/// What decoding showed of an image.
#[derive(Clone)]
pub(super) struct Traits {
    /// The least and the greatest value of a 16-bit image.
    pub deep_range: Option<(u16, u16)>,
    /// Whether one side is at least twice the other.
    pub is_long: bool,
    /// It does not depend on the preparation.
    pub thumbnail: Thumbnail,
}

/// Fails with a cause and its remedy. Only a network of arrays asks for sides that are not `how.size`.
pub(super) fn decode(
    file: &[u8],
    how: Preparation,
    [height, width]: [usize; 2],
) -> Result<(Vec<u8>, Traits), &'static str> {
    if file.is_empty() {
        return Err("empty; restore or remove it");
    }
    if is_cut_jpeg(file) {
        return Err("truncated; restore or remove it");
    }
    let mut image = image::load_from_memory(file).map_err(|error| match error {
        ImageError::Unsupported(_) => {
            "in a form that cannot be decoded, such as HEIC or palette TIFF; convert it to PNG or JPEG"
        }
        ImageError::Limits(_) => TOO_LARGE,
        _ => "truncated or damaged; restore or remove it",
    })?;
    image.apply_orientation(orientation(file).unwrap_or(Orientation::NoTransforms));
    let (short, long) = (image.width().min(image.height()), image.width().max(image.height()));
    if short == 0 {
        return Err("without a pixel; remove it");
    }
    let flattened = |image: DynamicImage| {
        if image.color().has_alpha() && !how.ignores_alpha { on_canvas(image) } else { image.into_rgb8() }
    };
    let deep_range = deep_range(&image);
    let of_deep = deep_range.map(|(black, white)| {
        Thumbnail::new(&flattened(stretched(image.clone(), black, white)), xxh3_64(image.as_bytes()))
    });
    if let (Levels::Between(black, white), Some(_)) | (Levels::Own, Some((black, white))) =
        (how.levels, deep_range)
    {
        image = stretched(image, black, white);
    }
    let flat = flattened(image);
    let thumbnail = of_deep.unwrap_or_else(|| Thumbnail::new(&flat, xxh3_64(&flat)));
    let traits = Traits { deep_range, is_long: long >= 2 * short, thumbnail };
    let sized = if height == width {
        squared(flat, how.size as u32, how.resize)
    } else {
        imageops::resize(&flat, width as u32, height as u32, FilterType::Triangle)
    };
    Ok((sized.into_raw(), traits))
}

/// The decoder fills in the missing part without complaint, so the segments are followed to the end marker.
fn is_cut_jpeg(file: &[u8]) -> bool {
    let Some(mut rest) = file.strip_prefix(&[0xff, 0xd8]) else { return false };
    loop {
        rest = match *rest {
            [] => return true,
            [0xff, 0xd9, ..] => return false,
            // A segment with a length, which may hold a whole thumbnail.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => &rest[1..],
        };
    }
}

/// `image` gives it only through generic decoders, which double this crate's build time.
fn orientation(file: &[u8]) -> Option<Orientation> {
    let mut reader = exif::Reader::new();
    let tags = reader.continue_on_error(true).read_from_container(&mut Cursor::new(file)).or_else(|error| {
        // Some libraries put JPEG's prefix in the chunk of a WebP or a PNG too.
        let is_prefixed = |start: &[u8]| [b"Exif\0\0II", b"Exif\0\0MM"].iter().any(|known| start == *known);
        let start =
            matches!(error, exif::Error::InvalidFormat(_)).then(|| file.windows(8).position(is_prefixed));
        start.flatten().map_or(Err(error), |start| reader.read_raw(file[start + 6..].to_vec()))
    });
    let tags = tags.or_else(|error| error.distill_partial_result(drop)).ok()?;
    let turn = tags.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)?;
    Orientation::from_exif(u8::try_from(turn).ok()?)
}

fn deep_range(image: &DynamicImage) -> Option<(u16, u16)> {
    let (channels, colours) =
        (usize::from(image.color().channel_count()), if image.color().has_color() { 3 } else { 1 });
    let values =
        image.as_flat_samples_u16()?.samples.chunks_exact(channels).flat_map(|pixel| &pixel[..colours]);
    Some(values.fold((u16::MAX, 0), |(least, greatest), &value| (least.min(value), greatest.max(value))))
}

fn stretched(image: DynamicImage, black: u16, white: u16) -> DynamicImage {
    let (mut image, gain) = (image.into_rgba16(), f32::from(u16::MAX) / f32::from((white - black).max(1)));
    for value in image.as_chunks_mut::<4>().0.iter_mut().flat_map(|pixel| &mut pixel[..3]) {
        *value = (f32::from(value.saturating_sub(black)) * gain) as u16;
    }
    image.into()
}

/// On white, as viewers show it; on black if the drawing is white itself.
fn on_canvas(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    let pixels = image.as_chunks::<4>().0;
    let mut drawn = pixels.iter().filter(|pixel| pixel[3] > 0).peekable();
    let is_white = drawn.peek().is_some() && drawn.all(|pixel| pixel[..3].iter().all(|&value| value >= 224));
    let (canvas, mut flat) = (if is_white { 0 } else { 255 }, RgbImage::new(image.width(), image.height()));
    for (shown, &[red, green, blue, alpha]) in flat.as_chunks_mut::<3>().0.iter_mut().zip(pixels) {
        let alpha = u32::from(alpha);
        *shown = [red, green, blue]
            .map(|value| ((u32::from(value) * alpha + canvas * (255 - alpha) + 127) / 255) as u8);
    }
    flat
}

fn squared(image: RgbImage, size: u32, resize: Resize) -> RgbImage {
    let (width, height) = image.dimensions();
    let scaled =
        |image: &RgbImage, width, height| imageops::resize(image, width, height, FilterType::Triangle);
    match resize {
        Resize::Crop => {
            let side = width.min(height);
            let centre = imageops::crop_imm(&image, (width - side) / 2, (height - side) / 2, side, side);
            scaled(&centre.to_image(), size, size)
        }
        Resize::Stretch => scaled(&image, size, size),
        Resize::Pad => {
            let share = f64::from(size) / f64::from(width.max(height));
            let [width, height] =
                [width, height].map(|side| ((f64::from(side) * share).round() as u32).max(1));
            let mut square = RgbImage::new(size, size);
            let [left, top] = [width, height].map(|side| i64::from(size - side) / 2);
            imageops::replace(&mut square, &scaled(&image, width, height), left, top);
            square
        }
    }
}
