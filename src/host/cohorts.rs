//! Dividing a round's networks into cohorts, and those among workers and devices.

use std::sync::Arc;

use rayon::prelude::*;

use super::footprint::working_bytes;
use super::lanes::{self, Cpu};
use super::stacked::{self, Resident};
use super::{Catalog, Network, Pass, StepRule, Tally, Trained, Weights};
use crate::data::{Dataset, Part, Pick};
use crate::error::Result;
use crate::scene::{Kernels, Scene};
use crate::stop::Stop;
use crate::tensor::Devices;

/// What an automatic cohort may hold at once in libtorch: on a CPU, about its last-level cache's
/// worth of live values; on a GPU, a share of a small card.
pub(super) const CPU_COHORT_BYTES: f64 = 64e6;
const GPU_COHORT_BYTES: f64 = 4e9;
/// Batches are laid out for the CPU kernels this many bytes at a time, and shared by all cohorts.
pub(super) const WINDOW_BYTES: usize = 32 << 20;

/// The CPU, if the scene trains there in our own kernels.
pub(super) fn own_kernels(scene: &Scene, devices: &Devices) -> Option<Cpu> {
    let wanted = devices.is_cpu() && scene.engine.kernels == Kernels::Auto && !scene.engine.amp;
    Cpu::available().next().filter(|_| wanted)
}

enum Backend {
    Lanes(Cpu),
    /// The data on each device.
    Stacked(Vec<Resident>),
}

/// Trains and evaluates the networks of a scene. Clones share the data.
#[derive(Clone)]
pub(crate) struct Trainer {
    pub catalog: Arc<Catalog>,
    pub data: Arc<Dataset>,
    pub devices: Devices,
    pub cohort: usize,
    pub stop: Stop,
    /// The first cohort's turn among the devices, which spreads single episodes over them.
    pub first_turn: usize,
    pub(super) batch_size: usize,
    pub(super) amp: bool,
    backend: Arc<Backend>,
}

impl Trainer {
    pub fn new(scene: &Scene, data: Arc<Dataset>, devices: Devices, stop: Stop) -> Result<Self> {
        let catalog = Catalog::new(scene, &data.outline());
        let backend = match own_kernels(scene, &devices) {
            Some(cpu) => Backend::Lanes(cpu),
            None => Backend::Stacked(
                devices.list().iter().map(|&device| Resident::new(&data, device)).collect::<Result<_>>()?,
            ),
        };
        let even_shares = |workers: usize, budget: f64| {
            let most = ((budget / working_bytes(&catalog, scene.training.batch_size)) as usize).max(1);
            scene.envs.div_ceil(workers * scene.envs.div_ceil(workers * most))
        };
        let automatic = match backend {
            // These kernels have no cost per call to share, and small jobs balance best.
            Backend::Lanes(_) => 1,
            _ if devices.is_cpu() => {
                even_shares(std::thread::available_parallelism().map_or(1, usize::from), CPU_COHORT_BYTES)
            }
            _ => even_shares(devices.list().len(), GPU_COHORT_BYTES),
        };
        Ok(Self {
            catalog: Arc::new(catalog),
            data,
            devices,
            cohort: scene.engine.cohort.unwrap_or(automatic).min(scene.envs),
            stop,
            first_turn: 0,
            batch_size: scene.training.batch_size,
            amp: scene.engine.amp,
            backend: Arc::new(backend),
        })
    }

    #[cfg(test)]
    pub(super) fn on(self, cpu: Cpu) -> Self {
        Self { backend: Arc::new(Backend::Lanes(cpu)), ..self }
    }

    /// The index, among the devices, of the one that trains `env`.
    pub fn device_of(&self, env: usize) -> usize {
        (self.first_turn + env / self.cohort) % self.devices.list().len()
    }

    pub fn kernels(&self) -> &'static str {
        match *self.backend {
            Backend::Lanes(cpu) => cpu.name(),
            Backend::Stacked(_) => "libtorch",
        }
    }

    /// Cuts `jobs`, which are in environment order, into cohorts.
    fn cohorts<'a, W, T>(&self, jobs: &'a mut [(Network<W>, T)]) -> Vec<&'a mut [(Network<W>, T)]> {
        jobs.chunk_by_mut(|a, b| a.0.env / self.cohort == b.0.env / self.cohort).collect()
    }

    /// The most picks, in whole batches of `batch`, to lay out at once.
    fn window(&self, batch: usize) -> usize {
        batch * (WINDOW_BYTES / (4 * batch.next_multiple_of(lanes::LANES) * self.data.shape.len())).max(1)
    }

    /// Trains every network on the same batches, which `picks` holds end to end.
    pub fn train(
        &self,
        networks: Vec<Network<&mut Weights>>,
        picks: &[Pick],
        rule: &StepRule,
    ) -> Result<Vec<Trained>> {
        let mut jobs: Vec<_> = networks.into_iter().map(|network| (network, Trained::default())).collect();
        match &*self.backend {
            Backend::Lanes(cpu) => {
                for window in picks.chunks(self.window(self.batch_size)) {
                    let batches = cpu.lay_out(&self.data, Part::Train, window, self.batch_size);
                    self.cohorts(&mut jobs).into_par_iter().with_max_len(1).try_for_each(|cohort| {
                        cohort.iter_mut().try_for_each(|(network, report)| {
                            cpu.train(self, network, &batches, rule, report)
                        })
                    })?;
                }
            }
            Backend::Stacked(residents) => {
                self.cohorts(&mut jobs).into_par_iter().with_max_len(1).try_for_each(|cohort| {
                    stacked::train(self, &residents[self.device_of(cohort[0].0.env)], cohort, picks, rule)
                })?;
            }
        }
        // Both back ends leave the sum over batches.
        let batches = (picks.len() / self.batch_size) as f32;
        Ok(jobs.into_iter().map(|(_, report)| Trained { loss: report.loss / batches, ..report }).collect())
    }

    /// Runs each network's passes over all of `part`. Isolated seeds must be left out.
    pub fn evaluate(
        &self,
        networks: Vec<(Network<&Weights>, Vec<Pass>)>,
        part: Part,
    ) -> Result<Vec<Vec<Tally>>> {
        let blank =
            |passes: Vec<Pass>| passes.into_iter().map(|pass| (pass, Tally::default())).collect::<Vec<_>>();
        let mut jobs: Vec<_> =
            networks.into_iter().map(|(network, passes)| (network, blank(passes))).collect();
        match &*self.backend {
            _ if jobs.is_empty() => {}
            Backend::Lanes(cpu) => {
                let picks: Vec<Pick> = (0..self.data.part(part).len()).map(Pick::plain).collect();
                for window in picks.chunks(self.window(lanes::LANES)) {
                    let batches = cpu.lay_out(&self.data, part, window, lanes::LANES);
                    self.cohorts(&mut jobs).into_par_iter().with_max_len(1).try_for_each(|cohort| {
                        cohort
                            .iter_mut()
                            .try_for_each(|(network, tallies)| cpu.evaluate(self, network, &batches, tallies))
                    })?;
                }
            }
            Backend::Stacked(residents) => {
                self.cohorts(&mut jobs).into_par_iter().with_max_len(1).try_for_each(|cohort| {
                    stacked::evaluate(self, &residents[self.device_of(cohort[0].0.env)], cohort, part)
                })?;
            }
        }
        Ok(jobs
            .into_iter()
            .map(|(_, tallies)| tallies.into_iter().map(|(_, tally)| tally).collect())
            .collect())
    }
}
