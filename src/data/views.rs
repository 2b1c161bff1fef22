//! A data set's examples, arranged or shown in another way.

use std::io::Cursor;
use std::ops::Range;

use image::{ImageFormat, RgbImage};

use super::{Dataset, Examples, Part, Shape};

impl Dataset {
    /// How many of `parts`' examples each class has.
    pub fn class_counts(&self, parts: &[Part]) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        parts.iter().flat_map(|&part| &self.part(part).labels).for_each(|&label| counts[label as usize] += 1);
        counts
    }

    /// With the validation part and one of its `folds` exchanged.
    pub fn fold(&self, fold: Range<usize>) -> Self {
        let (mut data, size) = (self.clone(), self.shape.len() * self.form.value_bytes());
        let [train, Examples { inputs, labels }, _] = &mut data.parts;
        *inputs = train.inputs.splice(fold.start * size..fold.end * size, std::mem::take(inputs)).collect();
        *labels = train.labels.splice(fold, std::mem::take(labels)).collect();
        data
    }

    /// A data set whose validation part is this one's, flipped from left to right.
    pub fn mirrored(&self) -> Self {
        let Examples { inputs, labels } = self.part(Part::Validation);
        let pixel = self.shape.channels * self.form.value_bytes();
        let rows = inputs.chunks(self.shape.width * pixel);
        let inputs = rows.flat_map(|row| row.rchunks(pixel)).flatten().copied().collect();
        Self {
            shape: self.shape,
            form: self.form,
            classes: self.classes.clone(),
            mean: self.mean.clone(),
            deviation: self.deviation.clone(),
            ..Self::default()
        }
        .validating_on(Examples { inputs, labels: labels.clone() })
    }

    /// For a network that is only run on `examples`. Back ends need an example in every part.
    pub(super) fn validating_on(self, examples: Examples) -> Self {
        let first = Examples { inputs: examples.input(0).to_vec(), labels: vec![examples.labels[0]] };
        Self { parts: [first.clone(), examples, first], ..self }
    }

    /// A test example's cell in each column.
    pub fn test_row(&self, index: usize) -> Vec<String> {
        let values = &self.test_cells[index * self.columns.len()..];
        self.columns.iter().zip(values).map(|(column, &value)| column.shown(value)).collect()
    }

    /// A test image as a network gets it, as a PNG file. Floats are stretched from black to white.
    pub fn test_picture(&self, index: usize) -> Option<Vec<u8>> {
        let (Shape { height, width, channels }, values) = (self.shape, self.test_values(index));
        let range =
            values.iter().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        let (black, white) = if self.form.has_floats() { range } else { (0.0, 255.0) };
        let shade = |value: f32| (255.0 * (value - black) / (white - black)).round() as u8;
        let colours = if channels < 3 { [0; 3] } else { [0, 1, 2] };
        let pixels = values.chunks(channels).flat_map(|pixel| colours.map(|channel| shade(pixel[channel])));
        let (image, mut file) =
            (RgbImage::from_raw(width as u32, height as u32, pixels.collect())?, Vec::new());
        image.write_to(&mut Cursor::new(&mut file), ImageFormat::Png).ok().map(|()| file)
    }

    fn test_values(&self, index: usize) -> Vec<f32> {
        let bytes = self.part(Part::Test).input(index);
        if self.form.has_floats() {
            bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect()
        } else {
            bytes.iter().map(|&byte| f32::from(byte)).collect()
        }
    }
}
