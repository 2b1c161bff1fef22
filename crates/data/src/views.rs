//! A data set's examples, arranged or shown in another way.

use std::ops::Range;

use esper_base::Shape;

use crate::subset::scaled_images;
use crate::{Dataset, Examples, Part};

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
        self.without_examples().validating_on(Examples { inputs, labels: labels.clone() })
    }

    /// For a trial: its training and validation images, scaled to this `side`.
    pub fn scaled(&self, side: usize) -> Self {
        let shape = Shape { height: side, width: side, ..self.shape };
        let [train, validation] = [Part::Train, Part::Validation].map(|part| {
            let own = self.part(part);
            Examples {
                inputs: scaled_images(own, self.form, [self.shape, shape]),
                labels: own.labels.clone(),
            }
        });
        let mut data = Self { shape, ..self.without_examples() }.validating_on(validation);
        data.parts[Part::Train as usize] = train;
        data
    }

    /// A data set whose validation part is at most this many `examples`, from all over the training part.
    pub fn sample(&self, examples: usize) -> Self {
        let train = self.part(Part::Train);
        let chosen = || (0..train.len()).step_by(train.len().div_ceil(examples));
        let inputs = chosen().flat_map(|at| train.input(at)).copied().collect();
        self.without_examples()
            .validating_on(Examples { inputs, labels: chosen().map(|at| train.labels[at]).collect() })
    }

    fn without_examples(&self) -> Self {
        Self {
            shape: self.shape,
            form: self.form,
            classes: self.classes.clone(),
            mean: self.mean.clone(),
            deviation: self.deviation.clone(),
            columns: self.columns.clone(),
            ..Self::default()
        }
    }

    /// For a network that is only run on `examples`. Back ends need an example in every part.
    pub(crate) fn validating_on(self, examples: Examples) -> Self {
        let first = Examples { inputs: examples.input(0).to_vec(), labels: vec![examples.labels[0]] };
        Self { parts: [first.clone(), examples, first], ..self }
    }

    /// A test example's cell in each column.
    pub fn test_row(&self, index: usize) -> Vec<String> {
        let values = &self.test_cells[index * self.columns.len()..];
        self.columns.iter().zip(values).map(|(column, &value)| column.shown(value)).collect()
    }

    /// A test image's values, as a network gets them before they are standardised.
    pub fn test_values(&self, index: usize) -> Vec<f32> {
        let bytes = self.part(Part::Test).input(index);
        if self.form.has_floats() {
            bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect()
        } else {
            bytes.iter().map(|&byte| f32::from(byte)).collect()
        }
    }
}
