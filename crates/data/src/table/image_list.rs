//! A table that lists image files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use esper_base::notes::{self, some_of};
use esper_base::{Error, Result};

use super::grid::Grid;
use crate::files::name_of;
use crate::images::{images_below, is_image};

/// The rows that tell whether a column names files.
const SAMPLE: usize = 50;

/// The images below a table's folder by their names, with and without their endings. A name that two have is `None`.
fn by_name(folder: &Path) -> HashMap<String, Option<PathBuf>> {
    let mut found = HashMap::new();
    for file in images_below(folder).unwrap_or_default() {
        for name in [name_of(&file), name_of(&file.with_extension(""))] {
            found.entry(name).and_modify(|only| *only = None).or_insert(Some(file.clone()));
        }
    }
    found
}

/// The one of `columns` that names image files, and each row's file. If it `is_all` there is to learn from, a column may
/// leave out their endings.
pub(super) fn find(
    grid: &Grid,
    columns: &[usize],
    path: &Path,
    is_all: bool,
) -> Result<Option<(usize, Vec<PathBuf>)>> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let sample = |column: usize| grid.cells(column).filter(|cell| !cell.is_empty()).take(SAMPLE);
    let mostly = |column: usize, holds: &dyn Fn(&str) -> bool| {
        2 * sample(column).filter(|cell| holds(cell)).count() > sample(column).count()
    };
    let names_image = |cell: &str| is_image(Path::new(cell)) && !cell.contains("://");
    let named: Vec<usize> =
        columns.iter().copied().filter(|&column| is_all || mostly(column, &names_image)).collect();
    let below = std::cell::LazyCell::new(|| by_name(folder));
    let locate = |cell: &str| {
        let file = PathBuf::from(cell.replace('\\', "/"));
        let mut places = [folder.join(&file), file.clone()].into_iter();
        places
            .find(|place| is_image(place) && place.is_file())
            .or_else(|| below.get(&name_of(&file))?.clone())
    };
    let found: Vec<usize> =
        named.iter().copied().filter(|&column| mostly(column, &|cell| locate(cell).is_some())).collect();
    let names =
        |columns: &[usize]| some_of(columns.iter().map(|&column| format!("`{}`", grid.names[column])));
    match found[..] {
        [] if named.is_empty() || is_all => Ok(None),
        [] => {
            let (path, names, folder) = (path.display(), names(&named), folder.display());
            notes::warn(format!(
                "{path}: the images that {names} names are not in {folder}, or not once each, so it is read as text"
            ));
            Ok(None)
        }
        [column] => Ok(Some((
            column,
            grid.cells(column).map(|cell| locate(cell).unwrap_or_else(|| folder.join(cell))).collect(),
        ))),
        _ => Err(Error::in_file(
            path,
            format!("{} each name images; list all but one in data.source.ignore", names(&found)),
        )),
    }
}
