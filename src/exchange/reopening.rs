//! An export, read back to be used.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{FILES, FORMAT};
use crate::data::{Column, Form, Preparation, Reception, Shape};
use crate::error::{Error, Result, refuse};

/// What `architecture.json` says of the input. The first release wrote no form, columns or preparation.
#[derive(Deserialize)]
struct Architecture {
    format: u32,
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
    pub reception: Reception,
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
        let bytes = fs::read(&path).map_err(|cause| Error::in_file(&path, cause))?;
        let damaged =
            |cause: String| Error::in_file(&path, format!("damaged, or not written by esper-sim ({cause})"));
        let Architecture { format, input: shape, tokens, classes, form, columns, preparation } =
            serde_json::from_slice(&bytes).map_err(|cause| damaged(cause.to_string()))?;
        if format > FORMAT {
            return Err(Error::in_file(
                &path,
                format!("format {format} is unknown; this esper-sim reads up to {FORMAT}"),
            ));
        }
        let fills_in =
            |column: &Column| column.categories.as_ref().is_none_or(|all| (column.fill as usize) < all.len());
        let features: usize = columns.iter().map(Column::features).sum();
        let fits = [shape.height, shape.width, shape.channels].iter().all(|size| (1..1 << 20).contains(size))
            && preparation.is_none_or(|preparation| shape.sides() == [preparation.size; 2])
            && (columns.is_empty() || (Shape::vector(features), form) == (shape, Form::Features))
            && columns.iter().all(fills_in);
        if !fits {
            return Err(damaged("its fields contradict each other".to_owned()));
        }
        let form = if tokens { Form::Tokens } else { form };
        Ok(Self { onnx, classes, reception: Reception { shape, form, columns, preparation } })
    }
}
