//! Choosing a scene's back end, and handing it networks.

use std::sync::Arc;

use esper_base::Result;
use esper_data::{Dataset, Outline, Part, Pick};
use esper_kernels::{Evaluation, Moments};
use esper_network::backend::probe::PROBED_EXAMPLES;
use esper_network::backend::{Backend, Cohorts, Epoch, Pass, Trained, Workload};
use esper_network::{Catalog, Network, Weights, cpu};

use super::Devices;
use super::choice::Choice;
use crate::scene::Scene;

/// Bytes of main memory for activations, and for the data, in each of `simulations` of `envs` hosts that
/// keep `threads` busy between them.
#[cfg_attr(not(feature = "libtorch"), expect(unused_variables, reason = "only libtorch stacks hosts"))]
pub(crate) fn memory_at_work(
    (scene, catalog, data): (&Scene, &Catalog, &Outline),
    devices: &Devices,
    (simulations, envs, threads): (usize, usize, usize),
) -> (f64, f64) {
    let batch = scene.training.batch_size;
    match Choice::of(scene, &catalog.host, devices) {
        Choice::Cpu(_) => (
            threads as f64 * cpu::thread_bytes(catalog, batch)
                + (simulations * 2 * threads * cpu::WINDOW_BYTES) as f64,
            data.bytes(),
        ),
        #[cfg(feature = "libtorch")]
        Choice::Libtorch if devices.is_cpu() => (
            threads as f64 * esper_torch::thread_bytes(catalog, batch, scene.engine.cohort, envs)
                + esper_torch::kept_bytes(catalog, simulations * envs),
            data.bytes() + esper_torch::resident_bytes(data),
        ),
        Choice::Cuda | Choice::Libtorch => (0.0, data.bytes()),
    }
}

/// Trains and evaluates the networks of a scene. Clones share the back end.
#[derive(Clone)]
pub(crate) struct Trainer {
    pub devices: Devices,
    pub cohorts: Cohorts,
    pub batch_size: usize,
    data: Arc<Dataset>,
    pub backend: Arc<dyn Backend>,
}

impl Trainer {
    pub fn new(scene: &Scene, workload: Workload, mut devices: Devices) -> Result<Self> {
        let data = workload.data.clone();
        let backend = match Choice::of(scene, &workload.catalog.host, &devices) {
            Choice::Cpu(found) => {
                devices = Devices::cpu();
                cpu::backend(found, workload)
            }
            #[cfg(not(feature = "libtorch"))]
            Choice::Cuda | Choice::Libtorch => {
                return Err(super::devices::lacks_libtorch(super::choice::beyond_own_kernels(&scene.engine)));
            }
            #[cfg(feature = "libtorch")]
            Choice::Cuda => {
                esper_torch::load_nvrtc();
                Arc::new(esper_cuda::CudaBackend::new(
                    workload,
                    &Vec::from_iter(devices.gpus()),
                    scene.engine.tf32,
                )?)
            }
            #[cfg(feature = "libtorch")]
            Choice::Libtorch => {
                if let Some(cost) =
                    super::choice::cost_of_amp(&scene.engine, &workload.catalog.host, &devices)
                {
                    esper_base::notes::warn(cost.to_owned());
                }
                let crate::scene::Engine { amp, deterministic, tf32, .. } = scene.engine;
                let settings = esper_torch::Settings { amp, deterministic, tf32 };
                Arc::new(esper_torch::TorchBackend::new(workload, &Vec::from_iter(devices.gpus()), settings)?)
            }
        };
        let size =
            scene.engine.cohort.unwrap_or_else(|| backend.automatic_cohort(scene.envs)).min(scene.envs);
        Ok(Self {
            devices,
            cohorts: Cohorts { size, first_turn: 0 },
            batch_size: scene.training.batch_size,
            data,
            backend,
        })
    }

    /// The index, among the devices, of the one that trains `env`.
    pub fn device_of(&self, env: usize) -> usize {
        self.cohorts.device_of(env, self.devices.count())
    }

    pub fn kernels(&self) -> &'static str {
        self.backend.name()
    }

    pub fn train(&self, networks: Vec<Network<&mut Weights>>, epoch: &Epoch) -> Result<Vec<Trained>> {
        let mut jobs: Vec<_> = networks.into_iter().map(|network| (network, Trained::default())).collect();
        self.backend.train(&mut jobs, epoch, self.cohorts)?;
        let batches = (epoch.picks.len() / self.batch_size) as f32;
        Ok(jobs.into_iter().map(|(_, report)| Trained { loss: report.loss / batches, ..report }).collect())
    }

    /// Runs each network's passes over at most this many `examples` of `part`. Isolated seeds must be left out.
    pub fn evaluate_first(
        &self,
        examples: usize,
        networks: Vec<(Network<&Weights>, Vec<Pass>)>,
        part: Part,
    ) -> Result<Vec<Vec<Evaluation>>> {
        let blank =
            |passes: Vec<Pass>| passes.into_iter().map(|pass| (pass, Evaluation::default())).collect();
        let mut jobs: Vec<_> =
            networks.into_iter().map(|(network, passes)| (network, blank(passes))).collect();
        if !jobs.is_empty() {
            self.backend.evaluate(&mut jobs, part, examples.min(self.data.part(part).len()), self.cohorts)?;
        }
        Ok(jobs
            .into_iter()
            .map(|(_, passes)| passes.into_iter().map(|(_, evaluation)| evaluation).collect())
            .collect())
    }

    /// A network's logits on all of `part`, an example after another. Isolated seeds must be left out.
    pub fn logits_on(&self, network: Network<&Weights>, part: Part) -> Result<Vec<f32>> {
        self.backend.logits(network, part, &Vec::from_iter((0..self.data.part(part).len()).map(Pick::plain)))
    }

    /// For each of the `host`'s BatchNorms, the moments of each channel that it reads, on about as many training
    /// `examples` as that, from all over the part.
    pub fn norm_inputs(&self, host: &Weights, examples: usize) -> Result<Vec<Vec<Moments>>> {
        let length = self.data.part(Part::Train).len();
        let size = length.min(16);
        let chunks = examples.min(length) / size;
        let of_chunk = |chunk: usize| {
            let start = chunk * length / chunks;
            self.backend.norm_inputs(host, start..start + size)
        };
        let mut means = of_chunk(0)?;
        for chunk in 1..chunks {
            for (mean, own) in
                means.iter_mut().flatten().flatten().zip(of_chunk(chunk)?.iter().flatten().flatten())
            {
                *mean += (own - *mean) / (chunk + 1) as f64;
            }
        }
        Ok(means)
    }

    /// For each network and slot, the share of its channels that some validation examples all leave at 0.
    pub fn dead_shares(&self, networks: Vec<Network<&Weights>>) -> Result<Vec<Vec<f32>>> {
        let mut jobs: Vec<_> = networks.into_iter().map(|network| (network, Vec::new())).collect();
        let examples = PROBED_EXAMPLES.min(self.data.part(Part::Validation).len());
        self.backend.dead_shares(&mut jobs, examples, self.cohorts)?;
        Ok(jobs.into_iter().map(|(_, shares)| shares).collect())
    }
}

#[cfg(test)]
impl Trainer {
    pub fn evaluate(
        &self,
        networks: Vec<(Network<&Weights>, Vec<Pass>)>,
        part: Part,
    ) -> Result<Vec<Vec<Evaluation>>> {
        self.evaluate_first(usize::MAX, networks, part)
    }

    pub fn on(self, backend: Arc<dyn Backend>) -> Self {
        Self { backend, ..self }
    }

    pub fn logits(&self, network: Network<&Weights>) -> Vec<f32> {
        self.logits_on(network, Part::Validation).unwrap()
    }
}
