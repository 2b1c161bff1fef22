//! Where a scene's examples come from, and how they are read.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Axes;

/// What a data source's path may start with, to lie in the data folder.
pub const DATA_FOLDER: &str = "$DATA";
/// The name of the built-in policy, and of the folder with the data that it was trained on.
pub const GENERAL: &str = "general";
/// The most pixels that augmentation can shift an image by.
pub const MAX_SHIFT: usize = 4;

/// The data set and its handling.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Data {
    /// Where the examples come from.
    pub source: Source,
    /// Examples held out of the training set for validation; `None` is a tenth.
    pub validation: Option<usize>,
    /// A random shift and a random flip of each training image, or a shift in time of each series.
    pub augment: bool,
    /// How an `ImageFolder`'s images become square.
    pub resize: Resize,
    /// What the folders of an `ImageFolder` stand for.
    pub layout: FolderLayout,
    /// Leaves out an `ImageFolder`'s unreadable images, instead of refusing the data.
    pub skip_unreadable: bool,
    /// The side, in pixels, that the images of any source are scaled to.
    pub size: Option<usize>,
    /// The classes to keep, in the order of the network's outputs; `None` is all.
    pub classes: Option<Vec<String>>,
    /// The most pixels that `augment` shifts an image by, or steps for a series; `None` is 4.
    pub shift: Option<usize>,
    /// Whether `augment` flips images, or reverses series; `None` is true for images alone.
    pub flip: Option<bool>,
    /// The most that `augment` enlarges a random part of an image or a series by; `None` is 1.
    pub zoom: Option<f64>,
    /// The most that `augment` changes the gain of a series' channel by, and its offset, in deviations; `None` is 0.
    pub jitter: Option<f64>,
    /// Gives each class the same share of validation as of training.
    pub stratify: bool,
    /// Repeats a rare class's training examples until it has this much of an even share.
    pub balance: Option<f64>,
    /// What names the groups that must each stay in one part: a column, an array, or a pattern on files' names.
    pub group: Option<String>,
    /// The most features that a column of numbers gets for the places where its classes change; `None` is 0.
    pub steps: Option<usize>,
    /// Whether an `Npz`'s arrays are images or series, and where a series has its channels.
    pub axes: Axes,
}

impl Default for Data {
    fn default() -> Self {
        Self {
            source: Source::Demo,
            validation: None,
            augment: false,
            resize: Resize::Crop,
            layout: FolderLayout::Auto,
            skip_unreadable: false,
            size: None,
            classes: None,
            shift: None,
            flip: None,
            zoom: None,
            jitter: None,
            stratify: false,
            balance: None,
            group: None,
            steps: None,
            axes: Axes::Auto,
        }
    }
}

impl Data {
    /// The first of the settings for image folders that is not at its default.
    #[doc(hidden)]
    pub fn changed_folder_setting(&self) -> Option<&'static str> {
        let changed = [
            ("resize", self.resize != Resize::Crop),
            ("layout", self.layout != FolderLayout::Auto),
            ("skip_unreadable", self.skip_unreadable),
        ];
        changed.into_iter().find_map(|(name, changed)| changed.then_some(name))
    }

    /// Shifts training images by up to `shift` pixels, flips them if `flip`, enlarges them by up to `zoom`, and gives
    /// series this `jitter`.
    #[doc(hidden)]
    pub fn augment_by(&mut self, shift: usize, flip: bool, zoom: f64, jitter: f64) {
        self.jitter = (jitter > 0.0).then_some(jitter);
        self.zoom = (zoom > 1.0).then_some(zoom);
        self.augment = shift > 0 || flip || zoom > 1.0 || jitter > 0.0;
        (self.shift, self.flip) = self.augment.then_some((shift, flip)).unzip();
    }

    /// Unless `axes` says otherwise.
    #[doc(hidden)]
    pub fn read_arrays_as_images(&mut self) {
        if self.axes == Axes::Auto && matches!(self.source, Source::Npz { .. }) {
            self.axes = Axes::Image;
        }
    }

    #[doc(hidden)]
    pub fn takes_folder_settings(&self) -> bool {
        matches!(self.source, Source::ImageFolder { .. })
    }
}

/// How an image becomes square.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Resize {
    /// Keeps the centre square.
    Crop,
    /// Keeps all of it, between black bars.
    Pad,
    /// Keeps all of it, out of proportion.
    Stretch,
}

/// What the folders of an `ImageFolder` stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FolderLayout {
    /// Wrappers, splits and classes are told apart by their structure and names.
    Auto,
    /// Each folder in the path is a class, whatever its name and whatever lies below it.
    Classes,
}

/// Where the examples come from. Paths in a scene file are relative to that file, or to the data folder
/// if they start with `$DATA`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub enum Source {
    /// 6,000 Fashion-MNIST images of 14x14 pixels, built into the binary.
    Demo,
    /// CIFAR-10, from the data folder; downloaded if it is missing.
    Cifar10,
    /// MNIST's four IDX files, gzipped or not.
    #[non_exhaustive]
    Idx {
        /// The folder that holds them.
        path: PathBuf,
    },
    /// A folder of images for each class.
    #[non_exhaustive]
    ImageFolder {
        /// The folder that holds the class folders, or `train` and `test` folders of them.
        path: PathBuf,
        /// The side, in pixels, that every image is scaled to.
        #[serde(default = "default_image_size")]
        size: usize,
    },
    /// Text, for a transformer.
    #[non_exhaustive]
    Text {
        /// A text file, gzipped or not, or a folder of them.
        path: PathBuf,
    },
    /// A table with a header and a row for each example.
    #[non_exhaustive]
    Table {
        /// A CSV file, gzipped or not, a workbook or a Parquet file.
        path: PathBuf,
        /// The column that holds the classes.
        #[serde(default)]
        label: String,
        /// Columns that are categories, whatever they look like.
        #[serde(default)]
        categories: Vec<String>,
        /// Columns to leave out.
        #[serde(default)]
        ignore: Vec<String>,
        /// Texts that stand for a missing value, beside the usual ones.
        #[serde(default)]
        blanks: Vec<String>,
        /// Lists of labels that are each one class, which the first names.
        #[serde(default)]
        spellings: Vec<Vec<String>>,
        /// Whether 01/02/2024 is in February; `None` lets the dates show it.
        #[serde(default)]
        day_first: Option<bool>,
    },
    /// NumPy arrays of images, series or features, under Keras's or MedMNIST's names.
    #[non_exhaustive]
    Npz {
        /// The `.npz` file.
        path: PathBuf,
    },
    /// A copy of CIFAR-10 outside the data folder.
    #[non_exhaustive]
    Cifar10At {
        /// Its folder, that folder's parent, or its archive.
        path: PathBuf,
    },
}

/// A source's path, by whichever kind of reference the source is given.
macro_rules! path_of {
    ($source:expr) => {
        match $source {
            Source::Demo | Source::Cifar10 => None,
            Source::Idx { path }
            | Source::ImageFolder { path, .. }
            | Source::Text { path }
            | Source::Table { path, .. }
            | Source::Npz { path }
            | Source::Cifar10At { path } => Some(path),
        }
    };
}

impl Source {
    /// IDX files in the folder `path`.
    pub fn idx(path: impl Into<PathBuf>) -> Self {
        Self::Idx { path: path.into() }
    }

    /// Class folders under `path`, whose images become `size` pixels square.
    pub fn image_folder(path: impl Into<PathBuf>, size: usize) -> Self {
        Self::ImageFolder { path: path.into(), size }
    }

    /// The text in the file or folder `path`.
    pub fn text(path: impl Into<PathBuf>) -> Self {
        Self::Text { path: path.into() }
    }

    /// The table at `path`, whose classes are in the column `label`.
    #[doc(hidden)]
    pub fn table(path: PathBuf, label: &str) -> Self {
        let (categories, ignore, blanks, spellings) = Default::default();
        Self::Table { path, label: label.to_owned(), categories, ignore, blanks, spellings, day_first: None }
    }

    /// The side that image files are scaled to, unless `data.size` says.
    #[doc(hidden)]
    pub fn image_size(&self) -> usize {
        if let Self::ImageFolder { size, .. } = *self { size } else { default_image_size() }
    }

    #[doc(hidden)]
    pub fn path(&self) -> Option<&Path> {
        path_of!(self).map(PathBuf::as_path)
    }

    #[doc(hidden)]
    pub fn path_mut(&mut self) -> Option<&mut PathBuf> {
        path_of!(self)
    }
}

fn default_image_size() -> usize {
    32
}
