//! Data sets: one reader for each format, the three-way split, and the order of batches.

#[cfg(test)]
mod array_tests;
mod arrays;
mod axes;
mod batches;
mod cifar;
mod demo;
mod download;
mod examples;
mod files;
mod form;
mod hub;
mod idx;
mod images;
mod jitter;
mod npz;
mod pickle;
mod reader;
mod recognition;
mod settings;
mod split;
mod subset;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod transposition;
mod unlabelled;
mod unsplit;
mod views;
mod zoom;

use std::ops::Range;
use std::path::PathBuf;

use esper_base::{Result, Shape, notes, refuse};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::axes::Axes;
pub use self::batches::{Batches, Pick, least_of_a_class};
use self::examples::fixed_order;
pub use self::examples::{Examples, commonest};
pub use self::form::Form;
pub use self::hub::{Attribution, Hub, HubFile, WEIGHTS_FILE};
pub use self::images::{Preparation, Survey};
pub use self::reader::{Encoding, Reader};
pub use self::recognition::source_at;
pub use self::settings::{DATA_FOLDER, Data, FolderLayout, GENERAL, MAX_SHIFT, Resize, Source};
pub use self::table::{
    BLANK_NUMBERS, BLANKS, Column, Feature, Kind, MAX_CATEGORIES, TRUTHS, giveaway_warning,
};
pub use self::unlabelled::{InputFormat, Unlabelled};

/// The version of the rules by which users' files are read and split. Runs record it.
pub const RULES: u32 = 2;
/// The most bytes that a data set may take once decoded.
const MAX_BYTES: usize = 16 << 30;

/// What a reader returns: validation has yet to be held out of `train`.
#[derive(Debug, Default, PartialEq)]
struct Raw {
    shape: Shape,
    form: Form,
    axes: Axes,
    classes: Vec<String>,
    train: Examples,
    test: Examples,
    /// Of each test example; none if they are in the order of their file.
    origins: Vec<Origin>,
    preparation: Option<Preparation>,
    /// Rows have a float64 for each of these, which has yet to become features.
    columns: Vec<Column>,
    /// Each training and each test example's group; none if each is by itself.
    groups: [Vec<u32>; 2],
    /// The fingerprint of each training example, if the reader has made the split.
    fingerprints: Vec<u64>,
}

/// Where an example came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    File(String),
    /// From 1, in an array or below a table's header.
    Row(usize),
}

impl Origin {
    fn row(index: usize) -> Self {
        Self::Row(index + 1)
    }

    /// What it is, and which.
    pub fn cells(&self) -> (&'static str, String) {
        match self {
            Self::File(path) => ("file", path.clone()),
            Self::Row(number) => ("row", number.to_string()),
        }
    }
}

/// One of the three disjoint parts of a data set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Train,
    /// Drives observations, gates and rewards.
    Validation,
    /// Is only ever reported.
    Test,
}

/// What must be known of a data set to check a scene against it.
#[derive(Debug, Clone, Copy)]
pub struct Outline {
    pub shape: Shape,
    pub form: Form,
    pub classes: usize,
    /// Training and validation examples together.
    pub examples: usize,
}

impl Outline {
    /// The outline of a standard data set, which needs no reading.
    pub fn of_settings(settings: &Data) -> Option<Self> {
        let outline = match settings.source {
            _ if settings.classes.is_some() => return None,
            Source::Demo => demo::OUTLINE,
            Source::Cifar10 => cifar::OUTLINE,
            _ => return None,
        };
        let shape =
            settings.size.map_or(outline.shape, |size| Shape { height: size, width: size, ..outline.shape });
        Some(Self { shape, ..outline })
    }

    /// The shape of what a network must give for one example.
    pub fn logits(&self) -> Shape {
        Shape {
            height: 1,
            width: if self.form == Form::Tokens { self.shape.width } else { 1 },
            channels: self.classes,
        }
    }

    /// With a share for the test part, and for the copy that splitting makes.
    pub fn bytes(&self) -> f64 {
        1.4 * self.examples as f64 * (self.shape.len() * self.form.value_bytes() + 4) as f64
    }

    /// The number of validation examples.
    pub fn held_out(&self, settings: &Data) -> Result<usize> {
        let held = settings.validation.unwrap_or((self.examples / 10).max(1));
        if held >= self.examples {
            refuse!(
                "data.validation is {held}; it must be from 1 to {}, below the training set's size",
                self.examples.saturating_sub(1)
            );
        }
        Ok(held)
    }
}

/// Where standard data sets and pretrained weights are kept, and whether they may be fetched.
#[derive(Debug, Clone)]
pub struct Store {
    pub folder: PathBuf,
    pub download: bool,
    pub hub: Hub,
}

impl Default for Store {
    /// As `ESPER_DATA_DIR` and `ESPER_NO_DOWNLOAD` say, or else the user's cache.
    fn default() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let cache = || {
            let home = || std::env::home_dir().unwrap_or_default().join(".cache");
            variable("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("esper-sim/data")
        };
        Self {
            folder: variable("ESPER_DATA_DIR").map_or_else(cache, PathBuf::from),
            download: variable("ESPER_NO_DOWNLOAD").is_none_or(|value| value == "0" || value == "false"),
            hub: Hub::default(),
        }
    }
}

/// A data set in memory.
#[derive(Debug, Clone, Default)]
pub struct Dataset {
    pub shape: Shape,
    pub classes: Vec<String>,
    pub form: Form,
    /// Those that its arrays had, if it came as arrays.
    pub axes: Axes,
    /// Indexed by [`Part`].
    pub parts: [Examples; 3],
    /// The runs of the training part that could each be the validation part.
    pub folds: Vec<Range<usize>>,
    /// The groups in the validation part, in which an example that is by itself is one.
    pub validation_groups: usize,
    /// Of each test example.
    pub origins: Vec<Origin>,
    /// Each test example's group, whose examples are not independent; none if each is by itself.
    pub test_groups: Vec<u32>,
    /// The test rows' values, one row after another.
    pub test_cells: Vec<f64>,
    /// The columns that alone give the label away.
    pub giveaways: Vec<String>,
    /// What standardises each channel: the training part's, unless the host expects others. Bytes count as 0 to 1.
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
    /// The training part's mean and deviation of each channel, whatever the host expects. Rows have none.
    pub own_moments: Vec<(f32, f32)>,
    /// What was done to image files, which whoever deploys a network must do too.
    pub preparation: Option<Preparation>,
    /// The columns of a table or an array that the features were made from.
    pub columns: Vec<Column>,
    /// Of a host that comes from a file, and of a teacher. A run depends on that as on its examples.
    pub host_checksum: Option<String>,
    /// Of the weights that such a host started from, if they are a published network's.
    pub pretrained: Option<Attribution>,
    /// The fingerprints of the training and validation examples, and those of [`Reader::seen`], in order.
    pub seen: Vec<u64>,
}

impl Dataset {
    pub fn describe(&self) -> String {
        let ([train, validation, test], shape) = (self.parts.each_ref().map(Examples::len), self.shape);
        let counts = format!("{train} training, {validation} validation and {test} test");
        let examples = self.form.describe(shape);
        if self.form == Form::Tokens {
            return format!("{counts} {examples}");
        }
        format!("{} classes ({}); {counts} {examples}", self.classes.len(), notes::some_of(&self.classes))
    }

    /// The mean and deviation of a channel in the training part. A constant one is only centred.
    fn moments(&self, channel: usize) -> (f32, f32) {
        let (train, stride) = (self.part(Part::Train), self.shape.channels);
        if self.form.has_floats() {
            float_moments(train.floats().skip(channel).step_by(stride))
        } else {
            byte_moments(&train.inputs[channel..], stride)
        }
    }

    /// Turns grey images into ones with this many equal channels.
    pub fn repeat_channel(&mut self, channels: usize) {
        for Examples { inputs, .. } in &mut self.parts {
            let values = inputs.chunks_exact(self.form.value_bytes());
            *inputs =
                values.flat_map(|value| std::iter::repeat_n(value, channels)).flatten().copied().collect();
        }
        self.shape.channels = channels;
    }

    #[inline]
    pub fn part(&self, part: Part) -> &Examples {
        &self.parts[part as usize]
    }

    pub fn outline(&self) -> Outline {
        let examples = self.part(Part::Train).len() + self.part(Part::Validation).len();
        Outline { shape: self.shape, form: self.form, classes: self.classes.len(), examples }
    }

    /// The shape of an example's [`Dataset::targets`].
    pub fn target_shape(&self) -> Shape {
        self.outline().logits().with_channels(1)
    }

    /// What a network should answer for an example: its label, or the byte after each of its tokens.
    #[inline]
    pub fn targets(&self, part: Part, index: usize) -> impl Iterator<Item = u32> {
        let examples = self.part(part);
        let earlier = if self.form == Form::Tokens {
            &examples.inputs[index * self.shape.width..][1..self.shape.width]
        } else {
            &[]
        };
        earlier.iter().map(|&byte| u32::from(byte)).chain([examples.labels[index]])
    }

    /// For each channel, the `(a, b)` for which `a * byte + b` is standardised. Tokens stay as they are.
    pub fn standardisation(&self) -> Vec<(f32, f32)> {
        if self.form == Form::Tokens {
            return vec![(1.0, 0.0)];
        }
        self.mean
            .iter()
            .zip(&self.deviation)
            .map(|(mean, deviation)| (1.0 / (255.0 * deviation), -mean / deviation))
            .collect()
    }

    /// SHA-256 of every example and label, whatever format they came in, and of any imported host.
    pub fn hash(&self) -> String {
        let mut hash = Sha256::new();
        for part in &self.parts {
            hash.update(&part.inputs);
            hash.update(part.labels.iter().flat_map(|label| label.to_le_bytes()).collect::<Vec<u8>>());
        }
        self.host_checksum.iter().for_each(|checksum| hash.update(checksum));
        hex::encode(hash.finalize())
    }
}

/// The mean and deviation of every `stride`th byte, on a scale of 0 to 1.
fn byte_moments(bytes: &[u8], stride: usize) -> (f32, f32) {
    let values = bytes.iter().step_by(stride).map(|&byte| u64::from(byte));
    let count = values.len() as f64;
    let (sum, squares) = values.fold((0, 0), |(sum, squares), value| (sum + value, squares + value * value));
    let mean = sum as f64 / count;
    let deviation = (squares as f64 / count - mean * mean).sqrt();

    ((mean / 255.0) as f32, if deviation > 1e-3 { (deviation / 255.0) as f32 } else { 1.0 })
}

fn float_moments(values: impl Iterator<Item = f32> + Clone) -> (f32, f32) {
    let count = values.clone().count() as f64;
    let mean = values.clone().map(f64::from).sum::<f64>() / count;
    let deviation =
        (values.map(|value| (f64::from(value) - mean).powi(2)).sum::<f64>() / count).sqrt() as f32;
    (mean as f32, if deviation.is_normal() { deviation } else { 1.0 })
}

/// A bar on standard error, hidden unless that is a terminal.
fn progress(message: &'static str, counts: &str, length: usize) -> indicatif::ProgressBar {
    let style =
        indicatif::ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}, {{eta}} left"));
    let bar = indicatif::ProgressBar::new(length as u64)
        .with_message(message)
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_bar()))
}
