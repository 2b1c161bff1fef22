//! The two steps from a source to a data set: reading it, and holding out validation examples.

use esper_base::{Result, notes, refuse};

use crate::reader::Reader;
use crate::split::{HeldOut, fingerprint, hold_out_validation};
use crate::{
    DATA_FOLDER, Dataset, Form, GENERAL, Origin, Outline, Raw, Source, cifar, demo, idx, images, npz, subset,
    table, text,
};

/// Examples that have been read. `data.size`, `data.stratify`, `data.validation` and `data.steps` have yet to apply.
pub struct Unsplit(Raw);

impl Reader<'_> {
    pub fn load(&self) -> Result<Dataset> {
        self.read()?.split(self)
    }

    pub fn read(&self) -> Result<Unsplit> {
        let Self { settings, store, budget, stop, .. } = *self;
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
            Source::Idx { path } => idx::read(path, budget)?,
            Source::ImageFolder { path, .. } => images::read(path, self)?,
            Source::Text { path } => text::read(path, self.context.unwrap_or(1), budget, stop)?,
            Source::Table { path, .. } => table::read(path, self)?,
            Source::Npz { path } => npz::read(path, self)?,
        };
        if raw.origins.is_empty() {
            raw.origins = (0..raw.test.len()).map(Origin::row).collect();
        }
        if raw.fingerprints.is_empty() && raw.form.is_image() {
            raw.fingerprints = (0..raw.train.len()).map(|at| fingerprint(raw.train.input(at))).collect();
        }
        settings.classes.as_ref().map_or(Ok(()), |names| subset::keep_classes(&mut raw, names))?;
        if raw.classes.len() < 2 {
            refuse!("data.source has {} class; at least 2 are needed", raw.classes.len());
        }
        Ok(Unsplit(raw))
    }
}

impl Unsplit {
    /// The shape of rows still counts their columns, and not their features.
    pub fn outline(&self) -> Outline {
        let Raw { shape, form, ref classes, ref train, .. } = self.0;
        Outline { shape, form, classes: classes.len(), examples: train.len() }
    }

    pub fn split(mut self, reader: &Reader) -> Result<Dataset> {
        let settings = reader.settings;
        subset::apply_size(&mut self.0, settings, reader.budget)?;
        let held_out = self.outline().held_out(settings)?;
        let Raw {
            shape,
            form,
            axes,
            classes,
            mut train,
            test,
            origins,
            preparation,
            columns,
            groups,
            fingerprints,
        } = self.0;
        let mut seen = [&fingerprints, reader.seen].concat();
        seen.sort_unstable();
        seen.dedup();
        let [groups, test_groups] = groups;
        let HeldOut { examples: validation, groups: validation_groups, folds } =
            hold_out_validation(&mut train, &groups, held_out, settings.stratify)?;
        let parts = [train, validation, test];
        let mut data = Dataset {
            shape,
            classes,
            form,
            axes,
            parts,
            folds,
            validation_groups,
            origins,
            test_groups,
            preparation,
            columns,
            seen,
            ..Dataset::default()
        };
        if form == Form::Features {
            table::encode(&mut data, reader)?;
        } else {
            data.own_moments = (0..shape.channels).map(|channel| data.moments(channel)).collect();
            (data.mean, data.deviation) = data.own_moments.iter().copied().unzip();
        }
        if let Some(path) = settings.source.path() {
            notes::inform(format!("{}: {}", path.display(), data.describe()));
        }
        Ok(data)
    }
}
