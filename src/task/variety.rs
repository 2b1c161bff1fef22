//! The tasks of a scene with `variety`, and the data that they share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use esper_base::random::Key;
use esper_base::{Result, refuse};
use esper_data::Dataset;
use sha2::{Digest, Sha256};

use super::{Options, Task, with_slots};
use crate::scene::{Scene, Variant};

/// Is the same for two scenes whose data must be.
pub(crate) fn data_settings(scene: &Scene) -> String {
    let imported = scene.host.has_weights().then_some(&scene.host);
    format!("{:?} {:?} {imported:?} {:?}", scene.data, scene.host.context(), scene.training.teacher)
}

/// A task that can run. Its graphs are built when they are needed, since there may be thousands of these.
#[derive(Clone)]
pub(crate) struct DrawnTask {
    pub variant: Variant,
    data: Arc<Dataset>,
}

impl DrawnTask {
    pub fn compile(&self, options: &Options) -> Result<Task> {
        let (scene, data) = (&self.variant.scene, self.data.clone());
        Task::sharing(
            scene,
            options.catalog(scene, &data)?,
            data,
            options.devices.clone(),
            options.stop.clone(),
        )
    }
}

/// Each data set that a task has asked for, or why it cannot be read.
#[derive(Default)]
struct DataCache(BTreeMap<String, Result<Arc<Dataset>>>);

impl DataCache {
    fn accept(&mut self, mut variant: Variant, options: &Options) -> Result<DrawnTask> {
        options.stop.check()?;
        variant.scene = with_slots(variant.scene)?;
        let scene = &variant.scene;
        let held: f64 = self.0.values().flatten().map(|data| data.outline().bytes()).sum();
        let read = || {
            let data = options.data(scene)?;
            options.budget().check(&[("the data of all tasks (variety)", held + data.outline().bytes())])?;
            Ok(Arc::new(data))
        };
        let data = self.0.entry(data_settings(scene)).or_insert_with(read).clone()?;
        options.catalog(scene, &data).map(|_| DrawnTask { variant, data })
    }
}

/// The first task of `scene` that no training round draws.
pub(crate) fn one_task(scene: &Scene, options: &Options) -> Result<Variant> {
    let mut cache = DataCache::default();
    let key = Key { unseen: true, round: 1, ..Key::of_run(scene.seed) };
    Ok(scene.draw(key, |variant| cache.accept(variant, options))?.variant)
}

pub(crate) struct Tasks {
    scene: Scene,
    pub options: Options,
    cache: DataCache,
    /// One that stands for all, where only a policy's shape or the hardware matters.
    pub example: DrawnTask,
    /// Whether all must have the example's slots and blueprints.
    is_for_flat: bool,
    /// Of all the data that the variety lists.
    pub data_hash: String,
}

impl Tasks {
    /// Refuses a variety that lists what no task can have, or whose tasks a `Flat` policy cannot all play.
    pub fn open(scene: &Scene, options: &Options, is_for_flat: bool) -> Result<Self> {
        let mut cache = DataCache::default();
        let surveyed = scene.survey(|variant| cache.accept(variant, options))?;
        let hashes: BTreeSet<String> = cache.0.values().flatten().map(|data| data.hash()).collect();
        let data_hash = hex::encode(Sha256::digest(hashes.into_iter().collect::<String>()));
        let (scene, options, example) = (scene.clone(), options.clone(), surveyed[0].clone());
        let tasks = Self { scene, options, cache, example, is_for_flat, data_hash };
        surveyed.iter().try_for_each(|task| tasks.check_shape(task)).map(|()| tasks)
    }

    fn check_shape(&self, task: &DrawnTask) -> Result<()> {
        let shape = |task: &DrawnTask| (task.variant.scene.slots.len(), task.variant.scene.menu().names());
        if self.is_for_flat && shape(task) != shape(&self.example) {
            refuse!(
                "variety: a Flat policy has one number of slots and one list of blueprints, and these tasks differ in those; train with ppo.policy=PerSlot"
            );
        }
        Ok(())
    }

    /// Task number `index` of a round. An `unseen` one shares no random stream with any training round.
    pub fn draw(&mut self, round: usize, index: usize, unseen: bool) -> Result<DrawnTask> {
        let key = Key { seed: self.scene.seed, unseen, round, env: index };
        let task = self.scene.draw(key, |variant| self.cache.accept(variant, &self.options))?;
        self.check_shape(&task).map(|()| task)
    }
}

impl Options {
    /// What tells the scene's data from any other.
    pub(crate) fn data_hash(&self, scene: &Scene) -> Result<String> {
        Ok(if scene.has_variety() {
            Tasks::open(scene, self, false)?.data_hash
        } else {
            self.data(scene)?.hash()
        })
    }
}
