//! What the unit tests share.

use std::sync::Arc;

use crate::data::{Dataset, Store};
use crate::host::Trainer;
use crate::scene::Scene;
use crate::stop::Stop;
use crate::tensor::Devices;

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
    for setting in small.iter().chain(settings) {
        let (key, value) = setting.split_once('=').unwrap();
        scene.set(key, value).unwrap();
    }
    scene.check().unwrap();
    scene
}

pub fn data(scene: &Scene) -> Dataset {
    Dataset::load(&scene.data, &Store { download: false, ..Store::default() }, &Stop::default()).unwrap()
}

pub fn trainer(scene: &Scene) -> Trainer {
    trainer_on(scene, data(scene), Devices::cpu())
}

pub fn trainer_on(scene: &Scene, data: Dataset, devices: Devices) -> Trainer {
    Trainer::new(scene, Arc::new(data), devices, Stop::default()).unwrap()
}

/// Within `tolerance`, as a share of the largest expected magnitude.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len(), "{what:?}");
    let limit = tolerance * expected.iter().fold(1e-3_f32, |largest, value| largest.max(value.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= limit, "{what:?}: value {index} is {actual}, not {expected}");
    }
}

#[path = "../tests/cli/outside.rs"]
pub mod outside;
