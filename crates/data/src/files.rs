//! Listing and opening users' files.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use esper_base::{Error, Result};
use flate2::bufread::MultiGzDecoder;
use walkdir::WalkDir;

pub(crate) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|found| known.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// The contents of `file`, gzipped or not.
pub(crate) fn unzipped<'a>(mut file: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let zipped = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    Ok(if zipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

/// Everything below a folder, sorted by path, less what operating systems and notebooks leave there.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub folders: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
}

impl Contents {
    pub fn of(root: &Path) -> Result<Self> {
        let wanted = |path: &Path| !name_of(path).starts_with('.') && name_of(path) != "__MACOSX";
        let mut contents = Self::default();
        let walk = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| wanted(entry.path())) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => contents.folders.push(entry.into_path()),
                Ok(entry) => contents.files.push(entry.into_path()),
                Err(error) => match (error.path().unwrap_or(root), error.io_error()) {
                    (path, _) if path != root && !wanted(path) => {}
                    // A broken link, which whoever reads it will name.
                    (path, _) if path != root && !path.exists() => contents.files.push(path.to_owned()),
                    (path, Some(cause)) => return Err(Error::in_file(path, cause)),
                    (path, None) => return Err(Error::in_file(path, "this link makes a loop; remove it")),
                },
            }
        }
        Ok(contents)
    }
}
