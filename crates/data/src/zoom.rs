//! Enlarging a part of an image.

use crate::{Dataset, Form, Part, Pick};

/// For each of `length` pixels along an axis, the two that it lies between, and the second's share.
fn neighbours(length: usize, [before, after]: [u8; 2]) -> impl Iterator<Item = ([usize; 2], f32)> {
    let [before, after] = [before, after].map(|margin| f32::from(margin) / 256.0);
    (0..length).map(move |index| {
        let place = length as f32 * before + (index as f32 + 0.5) * (1.0 - before - after) - 0.5;
        let place = place.clamp(0.0, (length - 1) as f32);
        ([place as usize, (place as usize + 1).min(length - 1)], place.fract())
    })
}

impl Dataset {
    /// The bytes of an image, with what lies within the `pick`'s margins stretched over it bilinearly.
    pub fn zoomed(&self, part: Part, pick: Pick) -> Vec<u8> {
        let image = self.part(part).input(pick.index as usize);
        if self.form == Form::Pixels {
            // Adding 2^23 rounds to the nearest even number, which is then the lowest byte.
            let byte = |value: f32| (value + 8_388_608.0).to_bits() as u8;
            self.resampled(image, pick, f32::from, byte)
        } else {
            self.resampled(image.as_chunks().0, pick, f32::from_le_bytes, f32::to_le_bytes).into_flattened()
        }
    }

    fn resampled<T: Copy>(
        &self,
        image: &[T],
        pick: Pick,
        read: impl Fn(T) -> f32,
        write: impl Fn(f32) -> T,
    ) -> Vec<T> {
        let ([height, width], channels) = (self.shape.sides(), self.shape.channels);
        let by_channel = |(pair, share): ([usize; 2], f32)| {
            (0..channels).map(move |channel| (pair.map(|pixel| pixel * channels + channel), share))
        };
        let columns: Vec<_> = neighbours(width, pick.margins[1]).flat_map(by_channel).collect();
        let (mut line, mut zoomed) = (Vec::new(), Vec::with_capacity(image.len()));
        for (pair, share) in neighbours(height, pick.margins[0]) {
            let [upper, lower] = pair.map(|row| &image[row * columns.len()..][..columns.len()]);
            line.clear();
            line.extend(upper.iter().zip(lower).map(|(&a, &b)| read(a) + share * (read(b) - read(a))));
            zoomed
                .extend(columns.iter().map(|&([a, b], share)| write(line[a] + share * (line[b] - line[a]))));
        }
        zoomed
    }
}

#[cfg(test)]
mod tests {
    use esper_base::Shape;

    use super::*;
    use crate::Examples;

    #[test]
    fn the_part_within_the_margins_fills_the_image() {
        let image =
            Examples { inputs: (0..16).map(|at| 40 * (at / 4) + 8 * (at % 4)).collect(), labels: vec![0] };
        let shape = Shape { height: 4, width: 4, channels: 1 };
        let data = Dataset { shape, form: Form::Pixels, ..Dataset::default() }.validating_on(image);
        let bottom_left = Pick { margins: [[128, 0], [0, 128]], ..Pick::plain(0) };
        let expected = [70, 90, 110, 120].map(|row| [0, 2, 6, 10].map(|column| row + column));
        assert_eq!(data.zoomed(Part::Train, bottom_left), expected.as_flattened());
    }
}
