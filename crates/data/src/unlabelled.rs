//! New examples for a trained network, prepared as its training examples were.

use std::path::{Path, PathBuf};

use esper_base::memory::Budget;
use esper_base::notes::some_of;
use esper_base::{Error, Result, Shape, Stop, refuse};

use crate::axes::Reading;
use crate::files::has_extension;
use crate::transposition::columns_of;
use crate::{Axes, Column, Dataset, Examples, Form, Origin, Preparation, Raw, images, npz, subset, table};

/// What a trained network takes.
pub struct InputFormat {
    pub shape: Shape,
    pub form: Form,
    /// Those of the arrays that it learnt from.
    pub axes: Axes,
    /// Of a table or of an array.
    pub columns: Vec<Column>,
    pub is_table: bool,
    pub preparation: Option<Preparation>,
}

#[derive(Debug, Default)]
pub struct Unlabelled {
    pub origins: Vec<Origin>,
    /// As in [`Examples`].
    pub inputs: Vec<u8>,
    /// Each file that is left out, with the cause.
    pub unreadable: Vec<String>,
}

impl InputFormat {
    /// Reads any images and folders of them, or one table, or one `.npz`.
    pub fn read(&self, paths: &[PathBuf], budget: Budget, stop: &Stop) -> Result<Unlabelled> {
        let holds_rows = |path: &Path| {
            has_extension(path, &["npz", "csv", "tsv", "txt", "gz", "xlsx", "xls", "ods", "parquet"])
        };
        let takes_files = self.form == Form::Pixels && [1, 3].contains(&self.shape.channels);
        let inputs = match paths {
            _ if self.form == Form::Tokens => {
                refuse!("this network continues text, and has no classes to give")
            }
            _ if takes_files && !paths.iter().any(|path| holds_rows(path)) => {
                return images::pictures(
                    images::gathered(paths)?,
                    self.shape,
                    self.preparation,
                    budget,
                    stop,
                );
            }
            [path] if !self.is_table && has_extension(path, &["npz"]) => self.arrays(path, budget, stop)?,
            [path] if self.is_table && !path.is_dir() && !images::is_image(path) => {
                return table::rows(path, &self.columns, budget, stop);
            }
            [path] if takes_files && path.exists() => {
                let listed = table::listed_images(path, budget, stop)?;
                return images::pictures(listed, self.shape, self.preparation, budget, stop);
            }
            _ if takes_files => {
                refuse!(
                    "this network reads images; give image files and folders, one table that lists them, or one .npz"
                )
            }
            _ if !self.is_table => {
                refuse!("this network learnt from arrays; give one .npz of those")
            }
            _ => {
                let names = some_of(self.columns.iter().map(|column| &column.name));
                refuse!("this network reads a table; give one with the columns {names}")
            }
        };
        let rows = inputs.len() / (self.shape.len() * self.form.value_bytes());
        Ok(Unlabelled { origins: (0..rows).map(Origin::row).collect(), inputs, unreadable: Vec::new() })
    }

    fn arrays(&self, path: &Path, budget: Budget, stop: &Stop) -> Result<Vec<u8>> {
        let (Reading { shape, form, .. }, inputs) = npz::read_inputs(path, self.axes, budget)?;
        let labels = vec![0; inputs.len() / (shape.len() * form.raw_bytes())];
        let mut raw = Raw { shape, form, test: Examples { inputs, labels }, ..Raw::default() };
        if let Some(Preparation { size, .. }) = self.preparation
            && form.is_image()
            && shape.sides() != [size; 2]
        {
            subset::scale(&mut raw, size, budget)?;
        }
        let wanted = if self.form == Form::Features { Shape::vector(self.columns.len()) } else { self.shape };
        if (raw.shape, form) != (wanted, self.form) {
            let order = match self.axes {
                Axes::TimeFirst => ", as [count, time, channels]",
                Axes::ChannelsFirst => ", as [count, channels, time]",
                _ => "",
            };
            let [held, wanted] = [form.describe(shape), self.form.describe(wanted)];
            let cause = format!("it holds {held}, and the network learnt from {wanted}{order}");
            return Err(Error::in_file(path, cause));
        }
        if form != Form::Features {
            return Ok(raw.test.inputs);
        }
        table::features(
            &self.columns,
            &columns_of(&[&raw.test.inputs], shape.channels, 8),
            0..raw.test.len(),
            stop,
        )
    }

    /// `inputs` as the validation part of a data set that is not standardised, since an export does that.
    pub fn dataset(&self, inputs: Vec<u8>, classes: Vec<String>) -> Dataset {
        let Self { shape, form, .. } = *self;
        let labels = vec![0; inputs.len() / (shape.len() * form.value_bytes())];
        let (mean, deviation) = (vec![0.0; shape.channels], vec![1.0; shape.channels]);
        Dataset { shape, form, classes, mean, deviation, ..Dataset::default() }
            .validating_on(Examples { inputs, labels })
    }
}
