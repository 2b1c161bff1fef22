//! New examples for a trained network, prepared as its training examples were.

use std::path::{Path, PathBuf};

use super::files::has_extension;
use super::{Column, Dataset, Examples, Form, Origin, Preparation, Raw, Shape, images, npz, subset, table};
use crate::error::{Error, Result, refuse};
use crate::memory::Budget;
use crate::notes::some_of;
use crate::stop::Stop;

/// What a trained network takes.
pub(crate) struct InputFormat {
    pub shape: Shape,
    pub form: Form,
    pub columns: Vec<Column>,
    pub preparation: Option<Preparation>,
}

#[derive(Debug, Default)]
pub(crate) struct Unlabelled {
    pub origins: Vec<Origin>,
    /// As in [`Examples`].
    pub inputs: Vec<u8>,
    /// Each file that is left out, with the cause.
    pub unreadable: Vec<String>,
}

impl InputFormat {
    /// Reads any images and folders of them, or one table, or one `.npz`.
    pub fn read(&self, paths: &[PathBuf], budget: Budget, stop: &Stop) -> Result<Unlabelled> {
        let holds_rows = |path: &Path| has_extension(path, &["npz", "csv", "tsv", "gz"]);
        let takes_files = self.form == Form::Pixels && [1, 3].contains(&self.shape.channels);
        let inputs = match paths {
            _ if self.form == Form::Tokens => {
                refuse!("this network continues text, and has no classes to give")
            }
            _ if takes_files && !paths.iter().any(|path| holds_rows(path)) => {
                return images::pictures(paths, self.shape, self.preparation, budget, stop);
            }
            [path] if self.columns.is_empty() && has_extension(path, &["npz"]) => {
                self.arrays(path, budget)?
            }
            [path] if !self.columns.is_empty() && !path.is_dir() && !images::is_image(path) => {
                Examples::of_floats(table::features(path, &self.columns, budget)?, Vec::new()).inputs
            }
            _ if takes_files => {
                refuse!("this network reads images; give image files and folders, or one .npz")
            }
            _ if self.columns.is_empty() => {
                refuse!("this network learnt from arrays of {}; give one .npz of those", self.shape)
            }
            _ => {
                let names = some_of(self.columns.iter().map(|column| &column.name));
                refuse!("this network reads a table; give one CSV file with the columns {names}")
            }
        };
        let rows = inputs.len() / (self.shape.len() * self.form.value_bytes());
        Ok(Unlabelled { origins: (0..rows).map(Origin::row).collect(), inputs, unreadable: Vec::new() })
    }

    fn arrays(&self, path: &Path, budget: Budget) -> Result<Vec<u8>> {
        let (shape, form, inputs) = npz::read_inputs(path, budget)?;
        let labels = vec![0; inputs.len() / (shape.len() * form.value_bytes())];
        let mut raw = Raw { shape, form, test: Examples { inputs, labels }, ..Raw::default() };
        if let Some(Preparation { size, reader, .. }) = self.preparation
            && form.is_image()
            && shape.sides() != [size; 2]
        {
            subset::scale(&mut raw, size, reader, budget)?;
        }
        if (raw.shape, form) != (self.shape, self.form) {
            let cause = format!(
                "it holds {form:?} of {shape}, and the network learnt from {:?} of {}",
                self.form, self.shape
            );
            return Err(Error::in_file(path, cause));
        }
        Ok(raw.test.inputs)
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
