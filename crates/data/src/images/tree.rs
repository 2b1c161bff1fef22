//! A folder's images and subfolders, to be asked about without going back to the disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use esper_base::notes::{self, some_of};
use esper_base::{Error, Result};

use crate::files::{Contents, has_extension, name_of};

/// HEIC and AVIF cannot be decoded, and are listed so that they are refused with a remedy.
const EXTENSIONS: &[&str] =
    &["jpg", "jpeg", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "heic", "avif", "ppm", "pgm"];

/// Each class's images, as indices into [`Tree::images`], by class name.
pub(super) type Listing = BTreeMap<String, Vec<usize>>;

/// Which images are for what. Without `testing`, a share of `training` is held out.
#[derive(Debug, Default)]
pub(super) struct Splits {
    pub training: Listing,
    pub testing: Option<Listing>,
}

/// Every list is sorted, so what lies under a folder is one run of it.
pub(super) struct Tree {
    pub root: PathBuf,
    pub images: Vec<PathBuf>,
    pub other_files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

pub fn is_image(path: &Path) -> bool {
    has_extension(path, EXTENSIONS)
}

pub fn images_below(folder: &Path) -> Result<Vec<PathBuf>> {
    Tree::scan(folder).map(|tree| tree.images)
}

fn run_under(sorted: &[PathBuf], folder: &Path) -> std::ops::Range<usize> {
    let start = sorted.partition_point(|path| path.as_path() <= folder);
    start..start + sorted[start..].partition_point(|path| path.starts_with(folder))
}

impl Tree {
    pub fn scan(root: &Path) -> Result<Self> {
        let Contents { folders, files } = Contents::of(root)?;
        let (images, other_files) = files.into_iter().partition(|path| is_image(path));
        Ok(Self { root: root.to_owned(), images, other_files, folders })
    }

    pub fn images_under(&self, folder: &Path) -> std::ops::Range<usize> {
        run_under(&self.images, folder)
    }

    /// Whether no file of any kind lies under `folder`.
    pub fn is_bare(&self, folder: &Path) -> bool {
        self.images_under(folder).is_empty() && run_under(&self.other_files, folder).is_empty()
    }

    pub fn children(&self, folder: &Path) -> Vec<&Path> {
        let below = self.folders[run_under(&self.folders, folder)].iter();
        below.map(PathBuf::as_path).filter(|path| path.parent() == Some(folder)).collect()
    }

    /// The children that hold images.
    pub fn filled(&self, folder: &Path) -> Vec<&Path> {
        self.children(folder).into_iter().filter(|child| !self.images_under(child).is_empty()).collect()
    }

    pub fn listing(&self, classes: &[&Path]) -> Listing {
        classes.iter().map(|class| (name_of(class), self.images_under(class).collect())).collect()
    }

    /// Each child of `folder` as a class.
    pub fn classes_in(&self, folder: &Path) -> Result<Listing> {
        if self.filled(folder).is_empty() {
            let cause = "there are no class folders with images; lay them out as CLASS/image.jpg, name them as CLASS.1.jpg, or give a table that lists them";
            return Err(Error::in_file(folder, cause));
        }
        Ok(self.listing(&self.children(folder)))
    }

    /// Tells of all files but the `used` images.
    pub fn note_passed_over(&self, used: usize) {
        let mut counts = BTreeMap::<String, usize>::new();
        for file in &self.other_files {
            let kind = file.extension().map_or("without an extension".to_owned(), |ending| {
                format!(".{}", ending.to_string_lossy().to_lowercase())
            });
            *counts.entry(kind).or_default() += 1;
        }
        if used < self.images.len() {
            counts.insert("images outside the classes that are read".to_owned(), self.images.len() - used);
        }
        if !counts.is_empty() {
            let (total, kinds) = (
                counts.values().sum::<usize>(),
                counts.iter().map(|(kind, count)| format!("{count} {kind}")),
            );
            notes::warn(format!("{}: passing over {total} files: {}", self.root.display(), some_of(kinds)));
        }
    }

    /// `path` as users know it, from the root.
    pub fn shown(&self, path: &Path) -> String {
        match path.strip_prefix(&self.root) {
            Ok(rest) if !rest.as_os_str().is_empty() => rest.display().to_string(),
            _ => path.display().to_string(),
        }
    }
}
