//! Where a scene runs, as opposed to what it computes.

use std::path::PathBuf;
use std::sync::Arc;

use crate::data::{Dataset, Outline, Store};
use crate::error::Result;
use crate::host::{Trainer, Work, check_fit};
use crate::memory::Budget;
use crate::scene::Scene;
use crate::stop::Stop;
use crate::tensor::Devices;

/// The devices and the data folder of a simulation.
///
/// The default is every visible GPU or else the CPU, and the folder and downloading that
/// `ESPER_DATA_DIR` and `ESPER_NO_DOWNLOAD` ask for.
#[derive(Debug, Clone)]
pub struct Options {
    pub(crate) devices: Devices,
    pub(crate) store: Store,
    pub(crate) stop: Stop,
    /// `None` is one run on the current rayon pool.
    pub(crate) budget: Option<Budget>,
    pub(crate) work: Work,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            devices: Devices::auto(),
            store: Store::default(),
            stop: Stop::default(),
            budget: None,
            work: Work::Rounds,
        }
    }
}

impl Options {
    /// Trains hosts on `devices`.
    pub fn devices(self, devices: Devices) -> Self {
        Self { devices, ..self }
    }

    /// Looks for CIFAR-10 in `folder`, and downloads it there.
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.store.folder = folder.into();
        self
    }

    /// Makes missing data an error instead of a download.
    pub fn no_download(mut self) -> Self {
        self.store.download = false;
        self
    }

    /// For `count` single episodes instead of rounds.
    pub(crate) fn for_episodes(self, count: usize) -> Self {
        Self { work: Work::Episodes(count), ..self }
    }

    pub(crate) fn budget(&self) -> Budget {
        self.budget.unwrap_or_default()
    }

    fn check_fit(&self, scene: &Scene, data: &Outline) -> Result<()> {
        check_fit(scene, data, self.work, &self.devices, self.budget())
    }

    /// Everything that can be checked without reading data.
    pub(crate) fn check(&self, scene: &Scene) -> Result<()> {
        scene.check()?;
        match Outline::of_source(&scene.data.source) {
            Some(outline) => self.check_fit(scene, &outline),
            None => self.budget().check(&[]).map(drop),
        }
    }

    pub(crate) fn data(&self, scene: &Scene) -> Result<Dataset> {
        Dataset::load(scene, &self.store, self.budget(), &self.stop)
    }

    pub(crate) fn trainer(&self, scene: &Scene) -> Result<Trainer> {
        self.check(scene)?;
        let data = self.data(scene)?;
        self.check_fit(scene, &data.outline())?;
        Trainer::new(scene, Arc::new(data), self.devices.clone(), self.stop.clone())
    }
}
