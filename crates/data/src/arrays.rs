//! Examples that came as arrays, on their way into parts.

use std::path::Path;

use esper_base::{Error, Result, Shape, Stop};
use image::RgbImage;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::split::{Division, Groups, Thumbnail, combined, hash_of_number};
use crate::transposition::columns_of;
use crate::{Axes, Column, Encoding, Examples, Form, Origin, Raw, Reader, float_moments};

/// Smaller images have too few pixels for a thumbnail to tell their copies.
const LEAST_SIDE: usize = 6;

pub(crate) struct Gathered {
    pub shape: Shape,
    pub form: Form,
    pub axes: Axes,
    pub classes: Vec<String>,
    pub all: Examples,
    /// The hash of each example's group.
    pub groups: Vec<Option<u64>>,
    /// Where the user's own test set begins.
    pub first_tested: Option<usize>,
}

impl Gathered {
    pub fn divide(self, path: &Path, reader: &Reader) -> Result<Raw> {
        let Self { shape, form, axes, first_tested, .. } = self;
        let mut groups = if shape.height.min(shape.width) >= LEAST_SIDE {
            reader.budget.check(&[(
                "the arrays",
                (self.all.inputs.len() + self.all.len() * Thumbnail::BYTES) as f64,
            )])?;
            Groups::of_pictures(&self.thumbnails(reader.stop)?, &self.all.labels, reader.stop)?
        } else {
            self.groups_of_rows(reader.stop)?
        };
        if form == Form::Series && self.groups.iter().all(Option::is_none) {
            groups.join_overlaps(path, (&self.all, shape), first_tested, reader.stop)?;
        }
        groups.name(self.groups);
        let division =
            Division::new(path, groups, (&self.all.labels, &self.classes), first_tested, reader.seen)?;
        let columns = match reader.encoding {
            _ if form != Form::Features => Vec::new(),
            Encoding::Stored(columns) if columns.len() == shape.channels => columns.to_vec(),
            Encoding::Stored(columns) => {
                let cause = format!("it has {shape} columns, and the host was grown on {}", columns.len());
                return Err(Error::in_file(path, cause));
            }
            _ => Column::of_array(shape.channels),
        };
        let raw = Raw { shape, form, axes, classes: self.classes, columns, ..Raw::default() };
        Ok(division.apply(self.all, |index| Origin::row(index - first_tested.unwrap_or(0)), raw))
    }

    fn groups_of_rows(&self, stop: &Stop) -> Result<Groups> {
        let (columns, mut contents) = (
            columns_of(&[&self.all.inputs], self.shape.len(), self.form.raw_bytes()),
            vec![0; self.all.len()],
        );
        for column in &columns {
            // As float32, so that an array keeps its parts when it is saved as either.
            let hash =
                |value: f64| hash_of_number(if value.abs() < 1e6 { (value as f32).into() } else { value });
            contents
                .iter_mut()
                .zip(column)
                .for_each(|(content, &value)| *content = combined(*content, hash(value)));
        }
        Groups::of_rows(
            &Vec::from_iter(columns.iter().map(|column| (&column[..], true))),
            contents,
            &self.all.labels,
            stop,
        )
    }

    /// Floats from three deviations below their mean to three above become black to white.
    fn thumbnails(&self, stop: &Stop) -> Result<Vec<Thumbnail>> {
        let (Shape { height, width, channels }, has_floats) = (self.shape, self.form.has_floats());
        let (mean, deviation) = if has_floats { float_moments(self.all.floats()) } else { (0.0, 1.0) };
        let thumbnail = |index: usize| {
            let image = self.all.input(index);
            let shade = |at: usize| match image.as_chunks().0.get(at).filter(|_| has_floats) {
                Some(&float) => (128.0 + 42.0 * (f32::from_le_bytes(float) - mean) / deviation) as u8,
                None => image[at],
            };
            let pixel = |x: u32, y: u32| {
                let first = (y as usize * width + x as usize) * channels;
                image::Rgb([0, 1, 2].map(|channel| shade(first + channel.min(channels - 1))))
            };
            stop.check().map(|()| {
                Thumbnail::new(&RgbImage::from_fn(width as u32, height as u32, pixel), xxh3_64(image))
            })
        };
        (0..self.all.len()).into_par_iter().map(thumbnail).collect()
    }
}
