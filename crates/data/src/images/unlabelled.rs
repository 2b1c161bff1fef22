//! Image files that are to be classified.

use std::path::{Path, PathBuf};

use esper_base::memory::Budget;
use esper_base::{Error, Result, Shape, Stop};

use super::decoded::DecodedImages;
use super::tree::Tree;
use super::{Preparation, make_grey};
use crate::{Origin, Unlabelled};

/// The images that `paths` are or hold, each with its name in the output.
pub fn gathered(paths: &[PathBuf]) -> Result<Vec<(PathBuf, String)>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let tree = Tree::scan(path)?;
        tree.note_passed_over(tree.images.len());
        if tree.images.is_empty() {
            return Err(Error::in_file(path, "there are no images here"));
        }
        files.extend(tree.images);
    }
    Ok(files.into_iter().map(|file| (file.clone(), file.display().to_string())).collect())
}

/// `files` in this `shape` of 1 or 3 channels. A network that learnt from arrays has no `preparation`, and gets a
/// folder's default.
pub fn pictures(
    files: Vec<(PathBuf, String)>,
    shape: Shape,
    preparation: Option<Preparation>,
    budget: Budget,
    stop: &Stop,
) -> Result<Unlabelled> {
    let preparation = preparation.unwrap_or(Preparation::usual(shape.width));
    let paths: Vec<&Path> = files.iter().map(|(path, _)| path.as_path()).collect();
    let decoded = DecodedImages::decode(&paths, preparation, shape.sides(), budget, stop)?;
    let mut read = Unlabelled::default();
    for (((_, shown), result), pixels) in
        files.iter().zip(&decoded.results).zip(decoded.pixels.chunks(3 * shape.pixels()))
    {
        match result {
            Ok(_) => {
                read.origins.push(Origin::File(shown.clone()));
                read.inputs.extend(pixels);
            }
            Err(cause) => read.unreadable.push(format!("{shown}: {cause}")),
        }
    }
    if shape.channels == 1 {
        make_grey(&mut read.inputs);
    }
    Ok(read)
}
