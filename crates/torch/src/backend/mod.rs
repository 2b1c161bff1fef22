//! The libtorch back end, in which a cohort's networks are padded to one shape, and stacked into one wide network.
//!
//! The number of operations then depends on how many different blueprints each slot holds, and not on how
//! many hosts. Training and evaluation each gather once, and read their figures back once, at their end.

mod cohort;
mod constants;
mod features;
mod kept;
mod layers;
mod module;
mod muon;
mod optimizer;
mod padded;
mod resident;
mod seeds;
mod sharing;
mod stack;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use esper_base::Error;
use esper_cuda::Card;
use esper_data::{Form, Outline, Part, Pick};
use esper_kernels::{Evaluation, Moments};
use esper_network::backend::counterfactual::run_passes;
use esper_network::backend::{
    Backend, Cohorts, Epoch, EvaluationJob, Pass, ProbeJob, TrainingJob, Workload, probe, working_bytes,
};
use esper_network::{Catalog, Layer, Network, Weights};
use tch::{Device, Kind, Tensor};

use self::cohort::Cohort;
use self::features::{Features, NETWORKS};
use self::module::Training;
use self::optimizer::StackOptimizer;
use self::resident::{Order, Resident};
use crate::WORKERS_PER_GPU;
use crate::error::Result;
use crate::runtime::{self, Arithmetic};

/// What an automatic cohort may hold at once on a CPU: about its last-level cache's worth of live values.
const CPU_COHORT_BYTES: f64 = 64e6;
const CPU_EVALUATION_CHUNK: usize = 64;
/// cuDNN slows down with more groups than this.
const MOST_ON_A_GPU: f64 = 64.0;

/// The fewest examples in a chunk of evaluation. A GPU wants few launches; a CPU, its cache.
fn evaluation_chunk(device: Device) -> usize {
    if device == Device::Cpu { CPU_EVALUATION_CHUNK } else { 512 }
}

/// About the multiply-adds of a forward pass that take as long as launching a layer.
fn launch_cost(device: Device) -> f64 {
    if device == Device::Cpu { 5e5 } else { 5e7 }
}

/// The size of cohort that gives `workers` even shares of `envs`, with at most `most` hosts in each.
fn even_cohort(envs: usize, workers: usize, most: f64) -> usize {
    envs.div_ceil(workers * envs.div_ceil(workers * (most as usize).max(1)))
}

/// The same for GPUs with this much memory. Beside its share of the weights, all of a card's workers may hold
/// a cohort at once, and a quarter of it is left for data and for cuDNN.
pub fn cohort_on_gpus(catalog: &Catalog, batch: usize, envs: usize, card_bytes: &[usize]) -> usize {
    let weights = kept_bytes(catalog, envs.div_ceil(card_bytes.len().max(1)));
    let budget =
        (0.75 * card_bytes.iter().copied().min().unwrap_or(0) as f64 - weights) / WORKERS_PER_GPU as f64;
    // Training keeps copies and gradients of its values. Evaluation frees its own as it goes, but has more examples.
    let training = 2.0 * working_bytes(catalog, batch);
    let evaluation = 0.5 * working_bytes(catalog, batch.max(evaluation_chunk(Device::Cuda(0))));
    even_cohort(envs, card_bytes.len().max(1), (budget / training.max(evaluation)).min(MOST_ON_A_GPU))
}

/// What these many `hosts` leave on a device: values and two moments, of this epoch and of the last healthy one.
pub fn kept_bytes(catalog: &Catalog, hosts: usize) -> f64 {
    24.0 * hosts as f64 * catalog.most_parameters
}

/// What a thread holds while it trains a cohort on the CPU.
pub fn thread_bytes(catalog: &Catalog, batch: usize, cohort: Option<usize>, envs: usize) -> f64 {
    let each = 2.0 * working_bytes(catalog, batch.max(CPU_EVALUATION_CHUNK));
    cohort.map_or(2.0 * CPU_COHORT_BYTES / each, |cohort| cohort as f64).clamp(1.0, envs as f64) * each
}

/// libtorch has a copy of the data, with a 32-bit target for each token.
pub fn resident_bytes(data: &Outline) -> f64 {
    data.bytes() * if data.form == Form::Tokens { 9.0 } else { 1.0 }
}

static TRAINED_ON: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The GPUs on which this process has computed an epoch's losses.
pub fn gpus_that_trained() -> Vec<usize> {
    TRAINED_ON.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect()
}

/// How libtorch computes.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// Products in bfloat16.
    pub amp: bool,
    pub deterministic: bool,
    pub tf32: bool,
}

/// The back end. Weights that it has trained stay on their device.
pub struct TorchBackend {
    workload: Workload,
    amp: bool,
    arithmetic: Arithmetic,
    /// The memory of each GPU.
    card_bytes: Vec<usize>,
    /// The data on each device.
    residents: Vec<Resident>,
}

impl Backend for TorchBackend {
    fn name(&self) -> &'static str {
        "libtorch"
    }

    /// Even shares for the cores or the GPUs.
    fn automatic_cohort(&self, envs: usize) -> usize {
        let Workload { catalog, batch_size, .. } = &self.workload;
        if self.residents[0].device == Device::Cpu {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            even_cohort(envs, cores, CPU_COHORT_BYTES / working_bytes(catalog, *batch_size))
        } else {
            cohort_on_gpus(catalog, *batch_size, envs, &self.card_bytes)
        }
    }

    fn train(&self, jobs: &mut [TrainingJob], epoch: &Epoch, cohorts: Cohorts) -> Result<(), Error> {
        self.on_devices(jobs, cohorts, |resident, cohort| self.train_cohort(resident, cohort, epoch))
    }

    fn evaluate(
        &self,
        jobs: &mut [EvaluationJob],
        part: Part,
        examples: usize,
        cohorts: Cohorts,
    ) -> Result<(), Error> {
        self.on_devices(jobs, cohorts, |resident, cohort| {
            self.evaluate_cohort(resident, cohort, part, examples)
        })
    }

    fn dead_shares(&self, jobs: &mut [ProbeJob], examples: usize, cohorts: Cohorts) -> Result<(), Error> {
        self.on_devices(jobs, cohorts, |resident, cohort| self.probe_cohort(resident, cohort, examples))
    }

    fn norm_inputs(&self, host: &Weights, examples: Range<usize>) -> Result<Vec<Vec<Moments>>, Error> {
        let (resident, host) =
            (&self.residents[0], Network::alone(0, self.workload.catalog.host.clone(), host));
        runtime::work_on(resident.device, self.arithmetic, || {
            let cohort = Cohort::gather(&[(host, ())], resident.device, None)?;
            let (inputs, _) = resident.part(Part::Train).run(examples.start, examples.len())?;
            probe::at_norms(&cohort, &Features::Split(inputs), &|features| {
                let (variance, mean) =
                    features.split()?.f_var_mean_dim([0_i64, 1, 2, 3].as_slice(), false, false)?;
                let (means, variances) = (runtime::read_back(&mean)?, runtime::read_back(&variance)?);
                let moments =
                    |(mean, variance)| [f64::from(mean), f64::from(mean).powi(2) + f64::from(variance)];
                Ok(means.into_iter().zip(variances).map(moments).collect())
            })
        })
    }

    fn logits(&self, network: Network<&Weights>, part: Part, picks: &[Pick]) -> Result<Vec<f32>, Error> {
        let resident = &self.residents[0];
        runtime::work_on(resident.device, self.arithmetic, || self.logits_on(resident, network, part, picks))
    }
}

impl TorchBackend {
    /// On these `gpus` or, with none, on the CPU.
    pub fn new(
        workload: Workload,
        gpus: &[usize],
        Settings { amp, deterministic, tf32 }: Settings,
    ) -> Result<Self, Error> {
        let arithmetic = Arithmetic { deterministic, tf32 };
        let devices = gpus.iter().map(|&gpu| Device::Cuda(gpu)).chain(gpus.is_empty().then_some(Device::Cpu));
        let upload = |device| runtime::work_on(device, arithmetic, || Resident::new(&workload.data, device));
        let residents = devices.map(upload).collect::<Result<_, _>>()?;
        let card_bytes = gpus.iter().filter_map(|&gpu| Some(Card::visible().get(gpu)?.bytes)).collect();
        Ok(Self { workload, amp, arithmetic, card_bytes, residents })
    }

    /// Hands each cohort of `jobs` to a worker of its device.
    fn on_devices<W: Send, T: Send>(
        &self,
        jobs: &mut [(Network<W>, T)],
        cohorts: Cohorts,
        work: impl Fn(&Resident, &mut [(Network<W>, T)]) -> Result<()> + Sync,
    ) -> Result<(), Error> {
        cohorts.for_each(jobs, |cohort| {
            let resident = &self.residents[cohorts.device_of(cohort[0].0.env, self.residents.len())];
            let limits = sharing::Limits {
                launch: launch_cost(resident.device) / self.workload.batch_size as f64,
                saved_values: self.workload.catalog.most_saved_values,
            };
            sharing::for_each_set(cohort, limits, |set| {
                runtime::work_on(resident.device, self.arithmetic, || work(resident, set))
            })
        })
    }

    fn logits_on(
        &self,
        resident: &Resident,
        network: Network<&Weights>,
        part: Part,
        picks: &[Pick],
    ) -> Result<Vec<f32>> {
        let cohort = Cohort::gather(&[(network, ())], resident.device, None)?;
        let (examples, chunk, mut values) =
            (resident.part(part), evaluation_chunk(resident.device), Vec::new());
        for picks in picks.chunks(chunk) {
            self.workload.stop.check()?;
            let order = Order::new(picks, picks.len(), &self.workload.data, resident.device)?;
            let (inputs, _) = examples.batch(&order, 0)?;
            run_passes(&cohort, &Features::Split(inputs), &[0], &mut |_, logits| {
                values.extend(runtime::read_back(&logits.split()?)?);
                Ok(())
            })?;
        }
        Ok(values)
    }

    /// Steps a cohort through an epoch, and fills each report with its summed loss and last norms.
    fn train_cohort(&self, resident: &Resident, jobs: &mut [TrainingJob], epoch: &Epoch) -> Result<()> {
        let (&Epoch { picks, targets, rule, noise, keeps_gradient }, device) = (epoch, resident.device);
        let (examples, batches) = (resident.part(Part::Train), picks.len() / self.workload.batch_size);
        let mut cohort = Cohort::gather(jobs, device, Some((noise, batches)))?;
        let order = Order::new(picks, self.workload.batch_size, &self.workload.data, device)?;
        let mut optimizer = StackOptimizer::new(&cohort.stack, jobs, rule)?;
        let mut loss_sums = Tensor::f_zeros([jobs.len() as i64], (Kind::Float, device))?;
        // [batches, batch, 1, classes]
        let sizes = [batches as i64, self.workload.batch_size as i64, 1, -1];
        let targets = (!targets.is_empty()).then(|| resident::upload(targets, &sizes, device)).transpose()?;
        // Nothing in this loop copies to or from the device, or waits for it.
        for batch in 0..batches {
            self.workload.stop.check()?;
            cohort.training = Some(Training { momentum: rule.norm_momentum, batch });
            let (inputs, labels) = examples.batch(&order, batch)?;
            let (mut losses, mut against_targets) = (Tensor::new(), None);
            runtime::autocast(self.amp, || {
                run_passes(&cohort, &Features::Split(inputs), &[0], &mut |_, logits| {
                    let (logits, count) = (logits.split()?, labels.numel() as f64);
                    losses = layers::loss_sums(&logits, &labels)?.f_div_scalar(count)?;
                    if let Some(targets) = &targets {
                        let logs = logits.f_flatten(0, 2)?.f_log_softmax(-1, Kind::Float)?;
                        against_targets =
                            Some(logs.f_mul(&targets.f_get(batch as i64)?)?.f_div_scalar(-count)?);
                    }
                    Ok(())
                })
            })?;
            // The gradient of the sum is each network's own, as no network reads another's values.
            let gradients = cohort.gradients(against_targets.as_ref().unwrap_or(&losses).f_sum(None)?)?;
            optimizer.step(&cohort.stack, &gradients)?;
            let _ = loss_sums.f_add_(&losses.data())?;
        }
        if let Device::Cuda(gpu) = loss_sums.device() {
            TRAINED_ON.lock().unwrap_or_else(PoisonError::into_inner).insert(gpu);
        }
        if keeps_gradient {
            optimizer.report_gradients(&cohort.stack, jobs)?;
        }
        optimizer.finish(&cohort.stack, loss_sums, self.arithmetic, jobs)
    }

    fn probe_cohort(&self, resident: &Resident, jobs: &mut [ProbeJob], examples: usize) -> Result<()> {
        let (cohort, networks) = (Cohort::gather(jobs, resident.device, None)?, jobs.len());
        let (inputs, _) = resident.part(Part::Validation).run(0, examples)?;
        let by_slot = probe::at_slots(&cohort, &Features::Split(inputs), &|features| {
            Ok(features.for_each(networks as i64)?.split()?.f_abs()?.f_amax([0, 1, 2], false)?)
        })?;
        if by_slot.is_empty() {
            return Ok(());
        }
        let largest = runtime::read_back(&Tensor::f_cat(&by_slot, 1)?.f_to_kind(Kind::Float)?)?;
        for ((network, shares), mut largest) in jobs.iter_mut().zip(largest.chunks(largest.len() / networks))
        {
            let widths = network.graph.nodes.iter().filter_map(|node| match node.layer {
                Layer::Slot { index } => Some((index, node.shape.channels)),
                _ => None,
            });
            for (channels, wide) in BTreeMap::from_iter(widths).into_values().zip(&by_slot) {
                shares.push(
                    largest[..channels].iter().filter(|&&value| value == 0.0).count() as f32
                        / channels as f32,
                );
                largest = &largest[wide.size()[1] as usize..];
            }
        }
        Ok(())
    }

    /// Fills in each network's evaluations on `length` examples of `part`. The cohort runs every pass that any member wants.
    fn evaluate_cohort(
        &self,
        resident: &Resident,
        jobs: &mut [EvaluationJob],
        part: Part,
        length: usize,
    ) -> Result<()> {
        let device = resident.device;
        let cohort = Cohort::gather(jobs, device, None)?;
        let examples = resident.part(part);
        let mut passes: Vec<Pass> =
            jobs.iter().flat_map(|(_, evaluations)| evaluations).map(|&(pass, _)| pass).collect();
        passes.sort_unstable();
        passes.dedup();
        // [loss and right answers, passes x networks]
        let mut totals = Tensor::f_zeros([2, (passes.len() * jobs.len()) as i64], (Kind::Float, device))?;
        let (chunk, mut count) = (evaluation_chunk(device).max(self.workload.batch_size), 0);
        for start in (0..length).step_by(chunk) {
            self.workload.stop.check()?;
            let (inputs, labels) = examples.run(start, chunk.min(length - start))?;
            let mut by_pass: Vec<Tensor> = passes.iter().map(|_| Tensor::new()).collect();
            runtime::autocast(self.amp, || {
                run_passes(&cohort, &Features::Split(inputs), &passes, &mut |index, logits| {
                    by_pass[index] = logits.split()?;
                    Ok(())
                })
            })?;
            let logits = Tensor::f_cat(&by_pass, NETWORKS)?;
            let sums = [layers::loss_sums(&logits, &labels)?, layers::correct_counts(&logits, &labels)?];
            let _ = totals.f_add_(&Tensor::f_stack(&sums, 0)?)?;
            count += labels.numel();
        }
        let (totals, networks) = (runtime::read_back(&totals)?, jobs.len());
        for (row, (_, evaluations)) in jobs.iter_mut().enumerate() {
            for (pass, evaluation) in evaluations {
                let at = networks * passes.partition_point(|earlier| earlier < pass) + row;
                *evaluation = Evaluation {
                    loss_sum: f64::from(totals[at]),
                    correct: f64::from(totals[at + networks * passes.len()]),
                    count: count as f64,
                };
            }
        }
        Ok(())
    }
}
