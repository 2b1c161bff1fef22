//! A scene compiled: its host and seeds as graphs, its data, its prices, and a back end to run them.

mod backbone;
mod catalog;
mod choice;
mod devices;
mod footprint;
mod host;
mod models;
mod options;
mod pretrained;
pub(crate) mod seen;
mod teacher;
#[cfg(test)]
pub(crate) mod tests;
mod trainer;
mod variety;
#[cfg(not(feature = "libtorch"))]
mod without_libtorch;

use std::sync::Arc;

use esper_base::{Result, Stop};
use esper_data::{Dataset, Part, Pick};
use esper_network::backend::Workload;
use esper_network::exchange::{Calibration, Export};
use esper_network::{Catalog, Network, Weights};
#[cfg(feature = "libtorch")]
pub(crate) use esper_torch::{Libtorch, gpu_count, unusable_gpu};

pub(crate) use self::catalog::catalog_of;
pub(crate) use self::choice::check_backend;
pub use self::devices::Devices;
pub(crate) use self::devices::{HAS_LIBTORCH, require_libtorch, what_needs_libtorch};
pub(crate) use self::footprint::{check_replay, check_rollout};
pub(crate) use self::host::{HostSource, places_in, with_defaults, with_slots};
pub(crate) use self::models::Models;
pub use self::options::Options;
use self::teacher::Teacher;
pub(crate) use self::trainer::Trainer;
pub(crate) use self::variety::{DrawnTask, Tasks, data_settings, one_task};
#[cfg(not(feature = "libtorch"))]
pub(crate) use self::without_libtorch::{Libtorch, gpu_count, unusable_gpu};
use crate::scene::{Scene, Source};

/// Rent treats smaller hosts as this size, or any seed at all would ruin them.
const SMALLEST_HOST: usize = 200;

/// All that systems need to know of what is being trained. Clones share the graphs and the data.
#[derive(Clone)]
pub(crate) struct Task {
    pub catalog: Arc<Catalog>,
    pub data: Arc<Dataset>,
    pub prices: Prices,
    pub trainer: Trainer,
    pub teacher: Option<Arc<Teacher>>,
    pub stop: Stop,
}

/// What growth costs, and what a loss is measured against.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Prices {
    rent: f32,
    host_parameters: usize,
    /// The loss of a guess.
    pub chance_loss: f32,
}

impl Prices {
    pub fn new(rent: f64, host_parameters: usize, classes: usize) -> Self {
        Self {
            rent: rent as f32,
            host_parameters: host_parameters.max(SMALLEST_HOST),
            chance_loss: (classes as f32).ln(),
        }
    }

    /// `parameters` as a share of the host's, as rent sees them.
    pub fn share_of_host(self, parameters: f32) -> f32 {
        parameters / self.host_parameters as f32
    }

    /// The points that this many added parameters cost. Taking some away earns points.
    pub fn rent_on(self, parameters: f32) -> f32 {
        self.rent * self.share_of_host(parameters.max(1.0 - self.host_parameters as f32)).ln_1p()
    }
}

impl Task {
    pub fn new(scene: &Scene, catalog: Catalog, data: Dataset, devices: Devices, stop: Stop) -> Result<Self> {
        Self::sharing(scene, catalog, Arc::new(data), devices, stop)
    }

    pub fn export<'a>(
        &'a self,
        scene: &Scene,
        network: &'a Network<Weights>,
        calibration: Option<&'a Calibration>,
    ) -> Export<'a> {
        let (is_table, norm_momentum) =
            (matches!(scene.data.source, Source::Table { .. }), scene.training.norm_momentum);
        Export { catalog: &self.catalog, data: &self.data, network, calibration, is_table, norm_momentum }
    }

    /// The task of another `scene` on the same data.
    pub fn with_catalog(&self, scene: &Scene, catalog: Catalog) -> Result<Self> {
        Self::sharing(scene, catalog, self.data.clone(), self.trainer.devices.clone(), self.stop.clone())
    }

    /// For running its networks on other `data`.
    pub fn on_other_data(&self, scene: &Scene, data: Arc<Dataset>) -> Result<Self> {
        Self::as_it_is(
            scene,
            Catalog::clone(&self.catalog),
            data,
            self.trainer.devices.clone(),
            self.stop.clone(),
        )
    }

    pub fn sharing(
        scene: &Scene,
        catalog: Catalog,
        data: Arc<Dataset>,
        devices: Devices,
        stop: Stop,
    ) -> Result<Self> {
        let mut task = Self::as_it_is(scene, catalog, data, devices, stop)?;
        let devices = task.trainer.devices.clone();
        if let Some(host) = pretrained::with_fitted_norms(&task)? {
            let Self { catalog, data, trainer, stop, .. } = task;
            drop(trainer);
            task = Self::as_it_is(scene, catalog.with_host(host), data, devices.clone(), stop)?;
        }
        if let Some(file) = teacher::open(scene)? {
            task.teacher =
                Some(Teacher::new(&file, scene, task.data.clone(), devices, task.stop.clone())?.into());
        }
        Ok(task)
    }

    /// The probabilities to learn for each of `picks`; empty if the labels are learnt as they are.
    pub fn targets(&self, picks: &[Pick], label_smoothing: f32) -> Result<Vec<f32>> {
        let (classes, labels) = (self.data.classes.len(), &self.data.part(Part::Train).labels);
        let one_hot = |pick: &Pick| {
            let label = labels[pick.index as usize] as usize;
            (0..classes).map(move |class| f32::from(class == label))
        };
        let mut targets = match &self.teacher {
            Some(teacher) => teacher.targets(picks)?,
            None if label_smoothing > 0.0 => picks.iter().flat_map(one_hot).collect(),
            None => Vec::new(),
        };
        targets.iter_mut().for_each(|share| *share += label_smoothing * (1.0 / classes as f32 - *share));
        Ok(targets)
    }

    fn as_it_is(
        scene: &Scene,
        catalog: Catalog,
        data: Arc<Dataset>,
        devices: Devices,
        stop: Stop,
    ) -> Result<Self> {
        let prices = Prices::new(scene.reward.rent, catalog.host.parameters(), data.classes.len());
        let workload =
            Workload { catalog: Arc::new(catalog), data, batch_size: scene.training.batch_size, stop };
        let trainer = Trainer::new(scene, workload.clone(), devices)?;
        let Workload { catalog, data, stop, .. } = workload;
        Ok(Self { catalog, data, prices, trainer, teacher: None, stop })
    }
}
