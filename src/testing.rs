//! What the unit tests share.

use std::sync::Arc;

use esper_base::Stop;
use esper_cuda::CudaBackend;
use esper_data::Dataset;
use esper_network::Catalog;
use esper_network::backend::Workload;

use crate::lifecycle::{Blend, GradientHealth, SeedStage, SeedView, SlotView};
use crate::scene::{Blueprint, Kernels, Scene};
use crate::task::{Devices, Task};

/// A small scene on the built-in data, with `KEY=VALUE` settings on top.
pub fn scene(settings: &[&str]) -> Scene {
    let mut scene = Scene::built_in("quick").unwrap();
    let small = [
        "envs=2",
        "epochs=12",
        "data.validation=40",
        "training.batch_size=16",
        "training.batches_per_epoch=1",
        "controller=Static",
    ];
    for setting in small.iter().chain(settings).flat_map(|settings| settings.split(" & ")) {
        let (key, value) = setting.split_once('=').unwrap();
        scene.set(key, value).unwrap();
    }
    crate::task::with_slots(scene).unwrap()
}

/// Settings that turn [`scene`] into a small transformer's, which reads this project's licence.
pub const TEXT: [&str; 2] = [
    r#"data=(source: Text("LICENSE"), validation: 21)"#,
    "host=Transformer(dim: 12, layers: 3, heads: 2, context: 8)",
];

/// What makes [`scene`] one of each kind of host.
pub const HOSTS: [&[&str]; 2] = [&[], &TEXT];

pub fn data(scene: &Scene) -> Dataset {
    crate::Options::default().no_download().data(scene).unwrap()
}

/// Of a scene whose data is built in.
pub fn catalog(scene: &Scene) -> Arc<Catalog> {
    crate::Options::default().check(scene).unwrap().unwrap().into()
}

pub fn task(scene: &Scene) -> Task {
    task_on(scene, data(scene), Devices::cpu())
}

pub fn task_on(scene: &Scene, data: Dataset, devices: Devices) -> Task {
    task_with(scene, crate::Options::default().catalog(scene, &data).unwrap(), data, devices)
}

/// libtorch on a card, in full float32.
pub const LIBTORCH_ON_GPU: &str = "engine.kernels=Libtorch & engine.tf32=false";

/// Our GPU kernels in full float32: on a card if there is one, and else as the CPU imitates them.
pub const GPU_KERNELS: &str = "engine.kernels=Own & engine.tf32=false";
/// The same, with convolutions in TF32.
pub const MATRIX_UNITS: &str = "engine.kernels=Own";

/// A scene with one of those three leaves the CPU.
pub fn task_with(scene: &Scene, catalog: Catalog, data: Dataset, mut devices: Devices) -> Task {
    let has_gpu_kernels = scene.engine.kernels == Kernels::Own;
    if devices.is_cpu() && (has_gpu_kernels || !scene.engine.tf32) {
        devices = Devices::auto().nth(0).fixed();
    }
    let mut task = Task::new(scene, catalog, data, devices, Stop::default()).unwrap();
    if has_gpu_kernels && task.trainer.devices.is_cpu() {
        let emulated = CudaBackend::emulated(workload(scene, &task), scene.engine.tf32);
        task.trainer = task.trainer.on(Arc::new(emulated));
    }
    task
}

pub fn workload(scene: &Scene, task: &Task) -> Workload {
    let Task { catalog, data, stop, .. } = task.clone();
    Workload { catalog, data, stop, batch_size: scene.training.batch_size }
}

pub const EMPTY: SlotView = SlotView { stage: SeedStage::Dormant, seed: None };

/// A slot with a settled, healthy seed, after `change`.
pub fn seed(stage: SeedStage, change: impl FnOnce(&mut SeedView)) -> SlotView {
    let mut seed = SeedView {
        blueprint: Blueprint::ConvLight,
        blend: Blend::Add,
        parameters: 500,
        alpha: 1.0,
        alpha_target: 1.0,
        alpha_change: 0.0,
        ramp_epochs_left: 0,
        age: 9,
        epochs_in_stage: 3,
        gain_in_stage: 0.0,
        gain_since_germination: 1.0,
        contribution: 2.0,
        velocity: 0.0,
        contribution_age: Some(0),
        interaction_sum: 0.0,
        interaction_max: 0.0,
        gradients: GradientHealth::default(),
        previous_health: 1.0,
    };
    change(&mut seed);
    SlotView { stage, seed: Some(seed) }
}
