//! An export, read back to be used.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{FILES, FORMAT};
use crate::data::{Column, Form, InputFormat, Preparation, Shape};
use crate::error::{Error, Result, refuse};
use crate::json::read_json;

/// What `architecture.json` says of the input. The first release wrote no form, columns or preparation.
#[derive(Deserialize)]
struct Architecture {
    input: Shape,
    tokens: bool,
    classes: Vec<String>,
    #[serde(default)]
    form: Form,
    #[serde(default)]
    columns: Vec<Column>,
    #[serde(default)]
    preparation: Option<Preparation>,
}

pub(crate) struct Exported {
    pub onnx: PathBuf,
    pub classes: Vec<String>,
    pub input_format: InputFormat,
}

impl Exported {
    pub fn open(folder: &Path) -> Result<Self> {
        let [_, path, _, onnx] = FILES.map(|(name, _)| folder.join(name));
        if !path.is_file() || !onnx.is_file() {
            refuse!(
                "{} has no model.onnx and architecture.json; give the folder of a finished fit or grow",
                folder.display()
            );
        }
        let Architecture { input: shape, tokens, classes, form, columns, preparation } =
            read_json(&path, FORMAT)?;
        let fills_in =
            |column: &Column| column.categories.as_ref().is_none_or(|all| (column.fill as usize) < all.len());
        let features: usize = columns.iter().map(Column::features).sum();
        let fits = [shape.height, shape.width, shape.channels].iter().all(|size| (1..1 << 20).contains(size))
            && preparation.is_none_or(|preparation| shape.sides() == [preparation.size; 2])
            && (columns.is_empty() || (Shape::vector(features), form) == (shape, Form::Features))
            && columns.iter().all(fills_in);
        if !fits {
            return Err(Error::in_file(&path, "damaged: its fields contradict each other"));
        }
        let form = if tokens { Form::Tokens } else { form };
        Ok(Self { onnx, classes, input_format: InputFormat { shape, form, columns, preparation } })
    }
}
