//! Listing users' folders.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Far enough for any real layout, and an end to a loop of links.
const MAX_DEPTH: usize = 8;

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|found| known.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// The sorted contents of a folder, less what operating systems and notebooks leave in one.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut paths = list().map_err(|cause| Error::in_file(folder, cause))?;
    paths.retain(|path| !name_of(path).starts_with('.') && name_of(path) != "__MACOSX");
    paths.sort();
    Ok(paths)
}

/// The [`entries`] of a folder and of those below it that are not folders themselves.
pub(super) fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    collect(folder, 0, &mut files).map(|()| files)
}

fn collect(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if depth > MAX_DEPTH {
        let cause = format!("folders nest over {MAX_DEPTH} deep; is there a loop of links?");
        return Err(Error::in_file(folder, cause));
    }
    for path in entries(folder)? {
        if path.is_dir() {
            collect(&path, depth + 1, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}
