//! An export, read back to be used or handed on.

use std::fs;
use std::path::{Path, PathBuf};

use esper_base::json::read_json;
use esper_base::{Error, Result, Shape, refuse, write_atomically};
use esper_data::{Axes, Column, Form, InputFormat, Preparation};
use serde::Deserialize;
use serde_json::Value;

use super::onnx::with_batch;
use super::{FILES, FORMAT, LOADER, migration};

/// The types of the labels, which the Python package keeps beside a model.
const PYTHON_LABELS: &str = "python-labels.json";

/// What `architecture.json` says of the input.
#[derive(Deserialize)]
struct Architecture {
    input: Shape,
    classes: Vec<String>,
    form: Form,
    /// Only series have them.
    axes: Option<Axes>,
    columns: Vec<Column>,
    features: Vec<Column>,
    preparation: Option<Preparation>,
}

pub struct Exported {
    pub onnx: PathBuf,
    pub classes: Vec<String>,
    pub input_format: InputFormat,
    /// All of `architecture.json`, in today's format.
    plan: Value,
}

impl Exported {
    pub fn open(folder: &Path) -> Result<Self> {
        let [_, path, _, onnx] = FILES.map(|name| folder.join(name));
        if !path.is_file() || !onnx.is_file() {
            refuse!(
                "{} has no model.onnx and architecture.json; give the folder of a finished fit or grow",
                folder.display()
            );
        }
        let mut plan: Value = read_json(&path, FORMAT)?;
        if plan["format"] == 1 {
            plan = migration::architecture(plan, folder);
        }
        let Architecture { input: shape, classes, form, axes, columns, features, preparation } =
            Architecture::deserialize(&plan).map_err(|cause| {
                Error::in_file(&path, format!("damaged, or not written by esper-sim ({cause})"))
            })?;
        let (is_table, columns) = (!columns.is_empty(), [columns, features].concat());
        let fits = [shape.height, shape.width, shape.channels].iter().all(|size| (1..1 << 20).contains(size))
            && preparation.is_none_or(|preparation| shape.sides() == [preparation.size; 2])
            && if form == Form::Features {
                Shape::vector(Column::width(&columns)) == shape
            } else {
                columns.is_empty()
            }
            && columns.iter().all(Column::is_sound);
        if !fits {
            return Err(Error::in_file(&path, "damaged: its fields contradict each other"));
        }
        Ok(Self {
            onnx,
            classes,
            input_format: InputFormat {
                shape,
                form,
                axes: axes.unwrap_or(Axes::Image),
                columns,
                is_table,
                preparation,
            },
            plan,
        })
    }

    /// The model alone, without the examples, pictures and paths that the rest of its folder may hold.
    pub fn files(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let beside = |name: &str| self.onnx.with_file_name(name);
        let copy = |name| {
            Ok::<_, Error>((
                name,
                fs::read(beside(name)).map_err(|cause| Error::in_file(&beside(name), cause))?,
            ))
        };
        let [weights, architecture, loader, graph] = FILES;
        let mut files = vec![
            copy(weights)?,
            (architecture, format!("{:#}\n", self.plan).into_bytes()),
            (loader, LOADER.to_vec()),
            copy(graph)?,
        ];
        files.extend(beside(PYTHON_LABELS).exists().then(|| copy(PYTHON_LABELS)).transpose()?);
        Ok(files)
    }

    /// Writes its [`Exported::files`] into `out`, where none may replace another. The ONNX file may be for one size of `batch`.
    pub fn copy_to(&self, out: &Path, batch: Option<usize>) -> Result<()> {
        let mut files = self.files()?;
        for ((_, graph), size) in files.iter_mut().filter(|(name, _)| self.onnx.ends_with(name)).zip(batch) {
            *graph = with_batch(graph, size).ok_or_else(|| Error::in_file(&self.onnx, "it is damaged"))?;
        }
        let is_taken = |name: &str| out.join(name).symlink_metadata().is_ok();
        let differs = |(name, bytes): &&(&str, Vec<u8>)| {
            is_taken(name) && fs::read(out.join(name)).ok().as_ref() != Some(bytes)
        };
        if let Some((name, _)) = files.iter().find(differs) {
            refuse!("{} holds another {name}; choose another --out", out.display());
        }
        fs::create_dir_all(out).map_err(|cause| {
            Error::Input(format!("cannot write to {}: {cause}; choose another --out", out.display()))
        })?;
        files
            .iter()
            .filter(|(name, _)| !is_taken(name))
            .try_for_each(|(name, bytes)| write_atomically(&out.join(name), bytes))
    }
}
