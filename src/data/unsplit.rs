//! The two steps from a source to a data set: reading it, and holding out validation examples.

use super::{Dataset, Origin, Outline, Raw, Store, cifar, demo, idx, images, npz, subset, table, text};
use crate::error::{Result, refuse};
use crate::memory::Budget;
use crate::notes;
use crate::scene::{DATA_FOLDER, Data, GENERAL, Source};
use crate::stop::Stop;

/// Examples that have been read. `data.size`, `data.stratify` and `data.validation` have yet to apply.
pub(crate) struct Unsplit(Raw);

impl Unsplit {
    pub fn read(
        settings: &Data,
        context: Option<usize>,
        store: &Store,
        budget: Budget,
        stop: &Stop,
    ) -> Result<Self> {
        if settings.reader == 1 {
            notes::warn("data.reader is 1, which can misread split folders, transparent, 16-bit or cut images, and EMNIST; a new run can set data.reader=2".to_owned());
        }
        let mut source = settings.source.clone();
        if let Some(path) = source.path_mut()
            && let Ok(rest) = path.strip_prefix(DATA_FOLDER)
        {
            let found = store.folder.join(rest);
            if rest.starts_with(GENERAL) && !found.exists() {
                let (found, folder) = (found.display(), store.folder.display());
                refuse!("{found} is missing; `tools/make-general-data {folder}` prepares it");
            }
            *path = found;
        }
        let mut raw = match &source {
            Source::Demo => demo::read()?,
            Source::Cifar10 => cifar::read(store, stop)?,
            Source::Cifar10At { path } => cifar::read_copy(path, stop)?,
            Source::Idx { path } => idx::read(path, settings, budget)?,
            Source::ImageFolder { path, size } => {
                images::read(path, settings.size.unwrap_or(*size), settings, budget, stop)?
            }
            Source::Text { path } => text::read(path, context.unwrap_or(1), budget, stop)?,
            Source::Table { path, label, categories, ignore } => {
                table::read(path, label, categories, ignore, budget)?
            }
            Source::Npz { path } => npz::read(path, budget)?,
        };
        if raw.origins.is_empty() {
            raw.origins = (0..raw.test.len()).map(Origin::row).collect();
        }
        settings.classes.as_ref().map_or(Ok(()), |names| subset::keep_classes(&mut raw, names))?;
        if raw.classes.len() < 2 {
            refuse!("data.source has {} class; at least 2 are needed", raw.classes.len());
        }
        Ok(Self(raw))
    }

    /// A table's shape still counts its columns, and not their features.
    pub fn outline(&self) -> Outline {
        let Raw { shape, form, ref classes, ref train, .. } = self.0;
        Outline { shape, form, classes: classes.len(), examples: train.len() }
    }

    pub fn split(mut self, settings: &Data, budget: Budget) -> Result<Dataset> {
        subset::apply_size(&mut self.0, settings, budget)?;
        let held_out = self.outline().held_out(settings)?;
        let Raw { shape, form, classes, train: mut validation, test, origins, preparation, columns } = self.0;
        if settings.stratify {
            validation.stratify();
        }
        let parts = [validation.split_off(held_out), validation, test];
        let mut data =
            Dataset { shape, classes, form, parts, origins, preparation, columns, ..Dataset::default() };
        if data.columns.is_empty() {
            (data.mean, data.deviation) = (0..shape.channels).map(|channel| data.moments(channel)).unzip();
        } else {
            table::encode(&mut data, budget)?;
        }
        if let Some(path) = settings.source.path() {
            notes::inform(format!("{}: {}", path.display(), data.describe()));
        }
        Ok(data)
    }
}
