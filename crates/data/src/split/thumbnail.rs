//! The little of an image that is needed to know its copies.

use std::f32::consts::TAU;
use std::sync::LazyLock;

use image::RgbImage;
use image::imageops::{self, FilterType};

use super::neighbours::{DIMENSIONS, Point};

pub(super) const SIDE: usize = 24;
pub(super) const CENTRE: f32 = (SIDE as f32 - 1.0) / 2.0;
/// Colour is kept at this side.
const COLOUR_SIDE: usize = 6;
/// The samples on a ring.
pub(super) const ANGLES: usize = 32;

pub(super) static CIRCLE: LazyLock<[(f32, f32); ANGLES]> =
    LazyLock::new(|| std::array::from_fn(|step| (TAU * step as f32 / ANGLES as f32).sin_cos()));

/// One channel of a thumbnail, by rows.
#[derive(Clone)]
pub(super) struct Plane<const N: usize = SIDE>(pub [[f32; N]; N]);

impl<const N: usize> Plane<N> {
    pub fn from_fn(value: impl Fn(usize, usize) -> f32) -> Self {
        Self(std::array::from_fn(|y| std::array::from_fn(|x| value(x, y))))
    }

    /// Bilinear, at an offset from the centre. The edges go on for ever.
    pub fn at(&self, x: f32, y: f32) -> f32 {
        let [x, y] = [x, y].map(|offset| (offset + (N - 1) as f32 / 2.0).clamp(0.0, (N - 1) as f32 - 1e-3));
        let (left, top) = ((x as usize).min(N - 2), (y as usize).min(N - 2));
        let [upper, lower] = [&self.0[top], &self.0[top + 1]]
            .map(|row| row[left] + (x - left as f32) * (row[left + 1] - row[left]));
        upper + (y - top as f32) * (lower - upper)
    }

    /// By the weights 1, 2, 1 along each axis.
    pub fn blurred(&self) -> Self {
        let down = |plane: &Self| {
            Self::from_fn(|x, y| {
                (plane.0[x.saturating_sub(1)][y] + 2.0 * plane.0[x][y] + plane.0[(x + 1).min(N - 1)][y]) / 4.0
            })
        };
        down(&down(self))
    }

    pub fn ring(&self, radius: f32) -> [f32; ANGLES] {
        CIRCLE.map(|(sin, cos)| self.at(radius * cos, radius * sin))
    }
}

/// Subtracts their mean, divides by their deviation, and returns those two.
pub(super) fn standardise(values: &mut [f32]) -> (f32, f32) {
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    let deviation = (values.iter().map(|value| (value - mean) * (value - mean)).sum::<f32>()
        / values.len() as f32)
        .sqrt();
    values.iter_mut().for_each(|value| *value = (*value - mean) / (deviation + 1e-3));
    (mean, deviation)
}

/// The mean of a ring, and the sizes of its first waves, which turning or mirroring it leaves as they are.
fn waves<const COUNT: usize>(ring: &[f32]) -> [f32; COUNT] {
    std::array::from_fn(|wave| {
        let turns = (0..ANGLES).map(|step| CIRCLE[step * wave % ANGLES]);
        let (sines, cosines) = ring
            .iter()
            .zip(turns)
            .fold((0.0, 0.0), |sums, (value, (sin, cos))| (sums.0 + value * sin, sums.1 + value * cos));
        (if wave == 0 { cosines } else { (2.0_f32 * (sines * sines + cosines * cosines)).sqrt() })
            / ANGLES as f32
    })
}

#[derive(Clone)]
pub struct Thumbnail {
    /// A hash of the whole image.
    pub content: u64,
    /// The image's shorter side.
    pub(super) side: usize,
    brightness: [[u8; SIDE]; SIDE],
    /// Half of red and half of blue, each less half of the brightness.
    colours: [[[i8; COLOUR_SIDE]; COLOUR_SIDE]; 2],
}

impl Thumbnail {
    /// With what the search for copies holds of it.
    pub const BYTES: usize = 2 * size_of::<Self>();

    pub fn new(image: &RgbImage, content: u64) -> Self {
        let (side, own) = (image.width().min(image.height()) as usize, SIDE as u32);
        // Averaging boxes is much faster than a filter, and as good from far larger images.
        let boxed = (side >= 8 * SIDE).then(|| imageops::thumbnail(image, 4 * own, 4 * own));
        let small = imageops::resize(boxed.as_ref().unwrap_or(image), own, own, FilterType::Triangle);
        let pixel = |x: usize, y: usize| small.as_chunks::<3>().0[y * SIDE + x].map(f32::from);
        let grey = Plane::<SIDE>::from_fn(|x, y| {
            0.299 * pixel(x, y)[0] + 0.587 * pixel(x, y)[1] + 0.114 * pixel(x, y)[2]
        });
        let block = SIDE / COLOUR_SIDE;
        let colour = |channel: usize| {
            Plane::<COLOUR_SIDE>::from_fn(|left, top| {
                let pixels =
                    (0..block * block).map(|at| (block * left + at % block, block * top + at / block));
                pixels.map(|(x, y)| pixel(x, y)[channel] - grey.0[y][x]).sum::<f32>()
                    / (2 * block * block) as f32
            })
        };
        Self {
            content,
            side,
            brightness: grey.0.map(|row| row.map(|value| value.round() as u8)),
            colours: [0, 2].map(|channel| colour(channel).0.map(|row| row.map(|value| value.round() as i8))),
        }
    }

    pub(super) fn brightness(&self) -> Plane {
        Plane(self.brightness.map(|row| row.map(f32::from)))
    }

    pub(super) fn colours(&self) -> [Plane<COLOUR_SIDE>; 2] {
        self.colours.map(|plane| Plane(plane.map(|row| row.map(f32::from))))
    }

    /// Whether it is of one shade.
    pub(super) fn is_blank(&self) -> bool {
        self.brightness.as_flattened().iter().all(|&value| value == self.brightness[0][0])
    }

    /// Nearly its darkest shade, and nearly its lightest.
    pub(super) fn range(&self) -> [f32; 2] {
        let mut sorted = self.brightness;
        let (sorted, skipped) = (sorted.as_flattened_mut(), SIDE * SIDE / 50);
        sorted.sort_unstable();
        [sorted[skipped], sorted[sorted.len() - 1 - skipped]].map(f32::from)
    }

    /// Numbers that change little if the image is turned, mirrored, brightened or moved a little.
    pub(super) fn descriptor(&self) -> Point {
        let blurred = self.brightness().blurred();
        let mut rings = [2.5, 5.0, 7.5, 10.0].map(|radius| blurred.ring(radius));
        let (mean, deviation) = standardise(rings.as_flattened_mut());
        let mut values: Vec<f32> = rings.iter().flat_map(|ring| waves::<5>(ring)).collect();
        let sorted = rings.as_flattened_mut();
        sorted.sort_unstable_by(f32::total_cmp);
        values.extend((0..7).map(|eighth| sorted[(2 * eighth + 1) * sorted.len() / 14]));
        values.push(2.0 * deviation / (mean + 20.0));
        for (plane, radius) in self.colours().iter().flat_map(|plane| [(plane, 1.0), (plane, 2.2)]) {
            values.extend(waves::<3>(&plane.ring(radius)).map(|size| 12.0 * size / (mean + 20.0)));
        }
        std::array::from_fn::<_, DIMENSIONS, _>(|at| values[at])
    }
}
