//! The small runs that the doctor makes.

use std::time::Instant;
use std::{fmt, fs};

use esper_base::{Error, Result};
use tempfile::TempDir;

use crate::run::{self, EVENTS};
use crate::scene::{Kernels, Scene, Source};
use crate::sim::Simulation;
use crate::task::{Devices, Options, check_backend};

/// The share by which a loss may differ from the CPU's: by the order of sums, and in bfloat16.
const FLOAT32_GAP: f32 = 2e-3;
const BFLOAT16_GAP: f32 = 5e-2;

/// Rounding grows as training goes on, so these runs end once seeds of many kinds have blended.
const SHORT: &str =
    "rounds: 1, envs: 8, epochs: 6, controller: Random, auto_advance: true, engine: (tf32: false)";
/// Each kind of work, with its settings. Odd widths put tensors at odd addresses, which some of cuDNN's kernels cannot read.
const KINDS: [(&str, &str); 4] = [
    (
        "images",
        "data: (source: Demo, validation: 64, augment: true), host: Cnn(widths: [5, 8, 14], kernel: 3), \
        blueprints: [ConvLight, ConvHeavy, Attention, Depthwise, Bottleneck, Norm, Widen, WidenSmall], \
        training: (batch_size: 32, batches_per_epoch: 2, lr: 0.02)",
    ),
    (
        "text",
        r#"data: (source: Text("text"), validation: 16), host: Transformer(dim: 16, layers: 3, heads: 2, context: 8),
        training: (batch_size: 16, batches_per_epoch: 2, optimizer: Muon, lr: 0.001)"#,
    ),
    (
        "reshaping",
        "data: (source: Demo, validation: 64), host: ResNet(widths: [5, 7], blocks: 1), slots: Everywhere, \
        blueprints: [Widen, WidenSmall, Narrow, NarrowSmall, Deepen], reuse_slots: true, \
        training: (batch_size: 32, batches_per_epoch: 2, optimizer: Muon, lr: 0.002)",
    ),
    // The layers of a pretrained MobileNet, of which the first are frozen.
    (
        "fine-tuning",
        r#"data: (source: Demo, validation: 64, augment: true, zoom: 2), blueprints: [Widen, Deepen, Depthwise],
        host: Layers([Conv(5, stride: 2), BatchNorm, HardSwish, Residual([Conv(14, 1), Relu6, Depthwise(5), BatchNorm,
            Slot("inner"), Gated([Mean, Linear(3), Relu, Linear(14), Sigmoid]), Conv(5, 1)]), Slot("outer"),
            Mean, Dropout(0.1), Linear("classes")]),
        training: (batch_size: 32, batches_per_epoch: 2, optimizer: Muon, lr: 0.002, host_lr_scale: 0, label_smoothing: 0.1)"#,
    ),
];
const TIMED: &str = "(envs: 32, epochs: 2, controller: Static, data: (source: Demo, validation: 256), \
    host: Cnn(widths: [16, 32, 64], kernel: 3), training: (batch_size: 128, batches_per_epoch: 8))";

/// One of the [`KINDS`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Kind(usize);

impl Kind {
    pub const IMAGES: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..KINDS.len()).map(Self)
    }

    /// Whether it ranks channels, of which coarse rounding would choose others.
    pub fn narrows(self) -> bool {
        KINDS[self.0].1.contains("Narrow")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS[self.0].0)
    }
}

pub(super) struct Checks {
    options: Options,
    folder: TempDir,
    /// By kind: its scene, and the losses that our CPU kernels give it.
    references: Vec<(Scene, Vec<f32>)>,
}

pub(super) fn has_amp(device: &Devices) -> bool {
    let mut scene = Scene::default();
    scene.engine.amp = true;
    check_backend(&scene, device).is_ok()
}

/// Says how far `losses` are from `expected`, and fails past `limit`.
fn compared(losses: &[f32], expected: &[f32], limit: f32) -> Result<String> {
    let gaps = losses.iter().zip(expected).map(|(loss, expected)| ((loss - expected) / expected).abs());
    let gap = gaps.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    let found = format!("losses differ from our CPU kernels' by {gap:.0e} (limit {limit:.0e})");
    if gap <= limit { Ok(found) } else { Err(Error::Failure(found)) }
}

impl Checks {
    pub fn new(options: &Options) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
        let text = folder.path().join("text");
        fs::write(&text, include_str!("../../LICENSE")).map_err(|cause| Error::writing(&text, cause))?;
        let mut checks = Self { options: options.clone(), folder, references: Vec::new() };
        for (_, settings) in KINDS {
            let mut scene = Scene::parse(&format!("({SHORT}, {settings})"), "doctor")?;
            if let Source::Text { path, .. } = &mut scene.data.source {
                path.clone_from(&text);
            }
            let losses = checks.losses(&scene, &Devices::cpu())?;
            checks.references.push((scene, losses));
        }
        Ok(checks)
    }

    fn on(&self, devices: &Devices) -> Options {
        Options { advises: false, ..self.options.clone() }.devices(devices.clone().fixed())
    }

    /// Each host's validation loss after each epoch, which a rollback cannot hide.
    fn losses(&self, scene: &Scene, devices: &Devices) -> Result<Vec<f32>> {
        let (mut simulation, mut losses) = (Simulation::new(scene, &self.on(devices))?, Vec::new());
        for _ in 0..scene.epochs {
            simulation.run_epoch()?;
            losses.extend(simulation.outcomes()?.iter().map(|outcome| outcome.loss));
        }
        Ok(losses)
    }

    pub fn agreement(&self, kind: Kind, devices: &Devices, kernels: Kernels) -> Result<String> {
        let (mut scene, expected) = self.references[kind.0].clone();
        scene.engine.kernels = kernels;
        compared(&self.losses(&scene, devices)?, &expected, FLOAT32_GAP)
    }

    pub fn amp(&self, kind: Kind, device: &Devices) -> Result<String> {
        let (mut scene, expected) = self.references[kind.0].clone();
        scene.engine.amp = true;
        if !device.is_cpu() {
            scene.engine.kernels = Kernels::Libtorch;
        }
        compared(&self.losses(&scene, device)?, &expected, BFLOAT16_GAP)
    }

    /// Whether a run that stops after a round and is resumed logs what one that does not stop logs.
    pub fn resume(&self, device: &Devices, kernels: Kernels) -> Result<String> {
        let mut scene = self.references[Kind::IMAGES.0].0.clone();
        (scene.engine.kernels, scene.engine.tf32, scene.envs) = (kernels, true, 4);
        let mut events_after = |stops: &[usize]| {
            let out = self.folder.path().join(format!("{device}-{kernels:?}-{}", stops.len()));
            for &rounds in stops {
                scene.rounds = rounds;
                run::train(&scene, &self.on(device), &out, &mut ())?;
            }
            fs::read(out.join(EVENTS)).map_err(|cause| Error::in_file(&out, cause))
        };
        if events_after(&[2])? == events_after(&[1, 2])? {
            Ok("the same, bit for bit".to_owned())
        } else {
            Err(Error::Failure("it differs from a run that did not stop".to_owned()))
        }
    }

    /// Env-steps a second, after an epoch to warm up. A CPU is at full speed with two hosts for each thread.
    pub fn speed(&self, device: &Devices) -> Result<f64> {
        let mut scene = Scene::parse(TIMED, "doctor")?;
        if device.is_cpu() {
            scene.envs = 2 * rayon::current_num_threads();
        }
        let mut simulation = Simulation::new(&scene, &self.on(device))?;
        simulation.run_epoch()?;
        let began = Instant::now();
        simulation.run_epoch()?;
        Ok(scene.envs as f64 / began.elapsed().as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_that_is_off_or_not_finite_fails() {
        assert!(compared(&[1.0, 2.001], &[1.0, 2.0], 1e-3).is_ok());
        for wrong in [2.01, 1.99, f32::NAN, -f32::NAN, f32::INFINITY] {
            assert!(compared(&[1.0, wrong, 1.0], &[1.0, 2.0, 1.0], 1e-3).is_err(), "{wrong}");
        }
    }
}
