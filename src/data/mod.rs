//! Data sets: one reader for each format, the three-way split, and the order of batches.

mod batches;
mod cifar;
mod demo;
mod download;
mod files;
mod idx;
mod images;
mod pickle;
#[cfg(test)]
pub(crate) mod tests;
mod text;

use std::path::PathBuf;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) use batches::{Batches, PAD, Pick};

use self::images::Preparation;
use crate::error::{Result, refuse};
use crate::memory::Budget;
use crate::notes;
use crate::random::{Key, Purpose};
use crate::scene::{Data, Scene, Source};
use crate::stop::Stop;

/// The most bytes that a data set may take once decoded.
const MAX_BYTES: usize = 16 << 30;

/// The height, width and channels of one example, or of what a layer makes of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    pub fn len(self) -> usize {
        self.pixels() * self.channels
    }

    pub fn with_channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }
}

/// Labelled examples.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Examples {
    /// [examples, height, width, channels]
    pub inputs: Vec<u8>,
    pub labels: Vec<u32>,
}

impl Examples {
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// Keeps the first `at` examples and returns the rest. Only the smaller part is copied.
    fn split_off(&mut self, at: usize) -> Self {
        let bytes = at * (self.inputs.len() / self.len().max(1));
        let mut rest = if 2 * at < self.len() {
            let first = self.inputs.drain(..bytes).collect();
            std::mem::replace(&mut self.inputs, first)
        } else {
            self.inputs.split_off(bytes)
        };
        self.inputs.shrink_to_fit();
        rest.shrink_to_fit();
        Self { inputs: rest, labels: self.labels.split_off(at) }
    }

    /// Keeps the examples that `order` lists once each, in that order, without a second copy.
    fn rearrange(&mut self, order: &[usize]) {
        let size = self.inputs.len() / self.len().max(1);
        // Where each example now is, and which is at each place.
        let mut place_of: Vec<usize> = (0..self.len()).collect();
        let mut example_at = place_of.clone();
        for (place, &example) in order.iter().enumerate() {
            let from = place_of[example];
            if from != place {
                let (before, after) = self.inputs.split_at_mut(from * size);
                before[place * size..][..size].swap_with_slice(&mut after[..size]);
                example_at[from] = example_at[place];
                place_of[example_at[from]] = from;
            }
        }
        self.inputs.truncate(order.len() * size);
        self.labels = order.iter().map(|&example| self.labels[example]).collect();
    }
}

/// An order that is the same for every seed. Validation is the first examples, and users' files are
/// often sorted by class.
fn fixed_order(len: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..len).collect();
    order.shuffle(&mut Key::default().stream(Purpose::DataOrder));
    order
}

/// What a reader returns: validation has yet to be held out of `train`.
#[derive(Debug, PartialEq)]
struct Raw {
    shape: Shape,
    classes: Vec<String>,
    train: Examples,
    test: Examples,
    preparation: Option<Preparation>,
}

/// One of the three disjoint parts of a data set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Train,
    /// Drives observations, gates and rewards.
    Validation,
    /// Is only ever reported.
    Test,
}

/// What must be known of a data set to check a scene against it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outline {
    pub shape: Shape,
    pub classes: usize,
    /// Training and validation examples together.
    pub examples: usize,
}

impl Outline {
    /// The outline of a standard data set, which needs no reading.
    pub fn of_source(source: &Source) -> Option<Self> {
        match source {
            Source::Demo => Some(demo::OUTLINE),
            Source::Cifar10 => Some(cifar::OUTLINE),
            _ => None,
        }
    }

    /// With a share for the test part, and for the copy that splitting makes.
    pub fn bytes(&self) -> f64 {
        1.4 * self.examples as f64 * (self.shape.len() + 4) as f64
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

/// Where standard data sets are kept, and whether they may be fetched.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub folder: PathBuf,
    pub download: bool,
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
        }
    }
}

/// A data set in memory, as bytes.
#[derive(Debug, Clone)]
pub(crate) struct Dataset {
    pub shape: Shape,
    pub classes: Vec<String>,
    /// Whether inputs are a row of tokens, each to be followed by the next, instead of pixels.
    pub tokens: bool,
    /// Indexed by [`Part`].
    pub parts: [Examples; 3],
    /// The training part's mean and deviation for each channel, on a scale of 0 to 1.
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
    /// What was done to image files, which whoever deploys a network must do too.
    pub preparation: Option<Preparation>,
}

impl Dataset {
    /// `scene` has passed its check.
    pub fn load(scene: &Scene, store: &Store, budget: Budget, stop: &Stop) -> Result<Self> {
        let (settings, context) = (&scene.data, scene.host.context());
        if settings.reader == 1 {
            notes::warn("data.reader is 1, which can misread split folders, transparent, 16-bit or cut images, and EMNIST; a new run can set data.reader=2".to_owned());
        }
        let raw = match &settings.source {
            Source::Demo => demo::read()?,
            Source::Cifar10 => cifar::read(store, stop)?,
            Source::Idx { path } => idx::read(path, settings, budget)?,
            Source::ImageFolder { path, size } => images::read(path, *size, settings, budget, stop)?,
            Source::Text { path } => text::read(path, context.unwrap_or(1), budget, stop)?,
        };
        let Raw { shape, classes, train: mut validation, test, preparation } = raw;
        if classes.len() < 2 {
            refuse!("data.source has {} class; at least 2 are needed", classes.len());
        }
        let outline = Outline { shape, classes: classes.len(), examples: validation.len() };
        let train = validation.split_off(outline.held_out(settings)?);
        let (mean, deviation) =
            (0..shape.channels).map(|channel| moments(&train.inputs[channel..], shape.channels)).unzip();
        let data = Self {
            shape,
            classes,
            tokens: context.is_some(),
            parts: [train, validation, test],
            mean,
            deviation,
            preparation,
        };
        if let Some(path) = settings.source.path() {
            notes::inform(format!("{}: {}", path.display(), data.describe()));
        }
        Ok(data)
    }

    fn describe(&self) -> String {
        let ([train, validation, test], Shape { height, width, channels }) =
            (self.parts.each_ref().map(Examples::len), self.shape);
        let counts = format!("{train} training, {validation} validation and {test} test");
        if self.tokens {
            return format!("{counts} windows of {width} bytes");
        }
        format!(
            "{} classes ({}); {counts} images of {width}x{height}x{channels}",
            self.classes.len(),
            notes::some_of(&self.classes)
        )
    }

    pub fn part(&self, part: Part) -> &Examples {
        &self.parts[part as usize]
    }

    pub fn outline(&self) -> Outline {
        let examples = self.part(Part::Train).len() + self.part(Part::Validation).len();
        Outline { shape: self.shape, classes: self.classes.len(), examples }
    }

    /// The shape of an example's [`Dataset::targets`].
    pub fn target_shape(&self) -> Shape {
        Shape { height: 1, width: if self.tokens { self.shape.width } else { 1 }, channels: 1 }
    }

    /// What a network should answer for an example: its label, or the byte after each of its tokens.
    pub fn targets(&self, part: Part, index: usize) -> impl Iterator<Item = u32> {
        let examples = self.part(part);
        let earlier = &examples.inputs[index * self.shape.len()..][1..self.target_shape().width];
        earlier.iter().map(|&byte| u32::from(byte)).chain([examples.labels[index]])
    }

    /// For each channel, the `(a, b)` for which `a * byte + b` is standardised. Tokens stay as they are.
    pub fn standardisation(&self) -> Vec<(f32, f32)> {
        if self.tokens {
            return vec![(1.0, 0.0)];
        }
        self.mean
            .iter()
            .zip(&self.deviation)
            .map(|(mean, deviation)| (1.0 / (255.0 * deviation), -mean / deviation))
            .collect()
    }

    /// SHA-256 of every example and label, whatever format they came in.
    pub fn hash(&self) -> String {
        let mut hash = Sha256::new();
        for part in &self.parts {
            hash.update(&part.inputs);
            hash.update(part.labels.iter().flat_map(|label| label.to_le_bytes()).collect::<Vec<u8>>());
        }
        hex::encode(hash.finalize())
    }
}

/// The mean and deviation of every `stride`th byte, on a scale of 0 to 1.
fn moments(bytes: &[u8], stride: usize) -> (f32, f32) {
    let values = bytes.iter().step_by(stride).map(|&byte| u64::from(byte));
    let count = values.len() as f64;
    let (sum, squares) = values.fold((0, 0), |(sum, squares), value| (sum + value, squares + value * value));
    let mean = sum as f64 / count;
    let deviation = (squares as f64 / count - mean * mean).sqrt();
    // A constant channel is only centred.
    ((mean / 255.0) as f32, if deviation > 1e-3 { (deviation / 255.0) as f32 } else { 1.0 })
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
