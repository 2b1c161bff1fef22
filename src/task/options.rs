//! Where a scene runs, as opposed to what it computes.

use std::path::PathBuf;

use esper_base::memory::Budget;
use esper_base::{Result, Stop, notes, refuse};
use esper_data::{Dataset, Encoding, Outline, Reader, Store};
use esper_network::Catalog;
use esper_network::exchange::encoding_activations;

use super::choice::is_faster_on_cpu;
use super::footprint::{Work, check_fit, check_round};
use super::host::{HostSource, with_slots};
use super::{Devices, Models, Task, check_backend};
use crate::scene::{Data, Scene};

const TOO_SMALL: &str = "this scene is too small to gain from a GPU, which would spend its time on launches";

/// The devices and the data folder of a simulation.
///
/// The default is [`Devices::auto`], and the folder and downloading that
/// `ESPER_DATA_DIR` and `ESPER_NO_DOWNLOAD` ask for.
#[derive(Debug, Clone)]
pub struct Options {
    pub(crate) devices: Devices,
    pub(crate) store: Store,
    pub(crate) stop: Stop,
    /// `None` is one run on the current rayon pool.
    pub(crate) budget: Option<Budget>,
    pub(crate) work: Work,
    /// Whether to say so if a scene would be faster on the CPU.
    pub(crate) advises: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            devices: Devices::auto(),
            store: Store::default(),
            stop: Stop::default(),
            budget: None,
            work: Work::Rounds,
            advises: true,
        }
    }
}

impl Options {
    /// Trains hosts on `devices`.
    pub fn devices(self, devices: Devices) -> Self {
        Self { devices, ..self }
    }

    /// Looks for CIFAR-10 and pretrained weights in `folder`, and downloads CIFAR-10 there.
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.store.folder = folder.into();
        self
    }

    /// Makes missing data or weights an error instead of a download.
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

    /// The scene's graphs, if they fit the data and the memory.
    fn fitted(
        &self,
        scene: &Scene,
        host: &HostSource,
        data: &Outline,
        classes: Option<&[String]>,
    ) -> Result<Catalog> {
        let weights = if classes.is_some() { host.weights(&self.store, &self.stop)? } else { None };
        let catalog = host.catalog(scene, data, classes, weights.as_deref())?;
        check_fit((scene, &catalog, data), self.work, &self.devices, self.budget()).map(|()| catalog)
    }

    /// Everything that can be checked without reading data. Returns the graphs, if they need none.
    pub(crate) fn check(&self, scene: &Scene) -> Result<Option<Catalog>> {
        scene.check()?;
        if !self.budget().is_elsewhere {
            check_backend(scene, &self.devices)?;
        }
        if scene.has_variety() {
            let envs = if matches!(self.work, Work::Rounds) { scene.envs } else { 1 };
            let tasks = scene.survey(|variant| {
                with_slots(variant.scene).and_then(|task| self.check(&task).map(|_| task))
            })?;
            return tasks.iter().try_for_each(|task| check_round(task, envs, self.budget())).map(|()| None);
        }
        let Models { host, .. } = Models::open(scene)?;
        match Outline::of_settings(&scene.data) {
            Some(outline) => self.fitted(scene, &host, &outline, None).map(Some),
            None => self.budget().check(&[]).map(|_| None),
        }
    }

    /// For a host that takes whatever the data gives.
    pub(crate) fn reader<'a>(&'a self, settings: &'a Data) -> Reader<'a> {
        let Self { store, stop, .. } = self;
        Reader {
            settings,
            context: None,
            encoding: Encoding::Fitted,
            expects_images: false,
            side_for: None,
            seen: &[],
            store,
            budget: self.budget(),
            stop,
        }
    }

    /// The data, as the scene's host gets it.
    pub(crate) fn data(&self, scene: &Scene) -> Result<Dataset> {
        // Weights that cannot be had are refused before the data is read.
        let models = Models::open(scene)?;
        models.host.weights(&self.store, &self.stop)?;
        let mut data =
            Reader { context: models.host.context(scene), ..models.reader(self.reader(&scene.data)) }
                .load()?;
        models.adapt(&mut data, scene).map(|()| data)
    }

    /// The scene's graphs for `data`.
    pub(crate) fn catalog(&self, scene: &Scene, data: &Dataset) -> Result<Catalog> {
        let mut catalog =
            self.fitted(scene, &HostSource::open(scene)?, &data.outline(), Some(&data.classes))?;
        catalog.encoding_activations = encoding_activations(&data.columns);
        match (scene.max_activations, catalog.encoding_activations) {
            (Some(cap), needed) if needed > cap => refuse!(
                "max_activations is {cap}, and turning a row into features takes {needed}; raise it, or give fewer columns"
            ),
            _ => Ok(catalog),
        }
    }

    pub(crate) fn task(&self, scene: &Scene) -> Result<Task> {
        if scene.has_variety() {
            refuse!("a Simulation plays one task, and this scene has a variety; set that to {{}}");
        }
        self.check(scene)?;
        let data = self.data(scene)?;
        let catalog = self.catalog(scene, &data)?;
        if self.advises && !self.devices.is_cpu() && is_faster_on_cpu(scene, &catalog.host) {
            notes::inform(match self.devices.is_automatic() {
                true => format!("{TOO_SMALL}, so it trains on the CPU; --devices cuda:0 insists"),
                false => format!("{TOO_SMALL}; --devices cpu should be faster"),
            });
        }
        Task::new(scene, catalog, data, self.devices.clone(), self.stop.clone())
    }
}
