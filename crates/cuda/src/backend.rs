//! Running networks' programs on devices, and reading what they leave.

use std::collections::BTreeSet;
use std::ops::{Deref, Range};
use std::sync::Arc;

use esper_base::{Result, Shape};
use esper_data::{Part, Pick};
use esper_kernels::{Evaluation, Moments, dropout};
use esper_network::backend::{
    Backend, Cohorts, Epoch, EvaluationJob, Pass, ProbeJob, Trained, TrainingJob, Workload,
};
use esper_network::{Layer, Network, Weights};
use rayon::prelude::*;

use crate::batches::Batches;
use crate::device::Device;
use crate::ffi::driver::{Gpu, QUEUES};
use crate::op::WARP;
use crate::plan::{Goal, Plan, Structure};
use crate::resident::{self, Resident};
use crate::table::Table;

/// The most examples that are evaluated at once, and the most values that the host should make of them.
const EVALUATION_BATCH: usize = 512;
const EVALUATION_VALUES: usize = 1 << 27;

/// The back end. Weights rest in main memory between its calls.
pub struct CudaBackend<D: Device> {
    workload: Workload,
    /// Whether convolutions may use the matrix units.
    tf32: bool,
    devices: Vec<Arc<Resident<D>>>,
}

impl CudaBackend<Gpu> {
    /// On these `gpus`. NVRTC must be loaded.
    pub fn new(workload: Workload, gpus: &[usize], tf32: bool) -> Result<Self> {
        let devices: Vec<_> = gpus.iter().copied().map(resident::gpu).collect::<Result<_>>()?;
        Ok(Self { workload, tf32: tf32 && devices.iter().all(|gpu| gpu.device.has_tf32), devices })
    }
}

#[cfg(feature = "testing")]
impl CudaBackend<crate::Emulator> {
    pub fn emulated(workload: Workload, tf32: bool) -> Self {
        Self { workload, tf32, devices: vec![Resident::new(crate::Emulator::default())] }
    }

    /// The launches of one batch, in the last job.
    pub fn launches(&self) -> usize {
        self.devices[0].device.launches.load(std::sync::atomic::Ordering::Relaxed)
    }
}

/// What to do with some networks.
struct Request<'a> {
    goal: Goal,
    batches: Batches<'a>,
    /// The root of dropout's masks.
    noise: u32,
}

/// What a network's program left.
struct Outcome<'a> {
    plan: &'a Plan<'a>,
    state: &'a [f32],
    results: &'a [f32],
}

impl Outcome<'_> {
    fn output(&self, index: usize) -> &[f32] {
        &self.results[self.plan.outputs[index].clone()]
    }

    /// An output that holds features of this `shape`, an example after another, with channels last.
    fn by_example(&self, index: usize, shape: Shape, examples: usize) -> impl Iterator<Item = f32> {
        (0..examples).flat_map(move |example| {
            let block = &self.output(index)[example / WARP * shape.len() * WARP..];
            let rows =
                (0..shape.pixels()).flat_map(move |pixel| (pixel..shape.len()).step_by(shape.pixels()));
            rows.map(move |row| block[row * WARP + example % WARP])
        })
    }

    fn evaluation(&self, pass: usize, count: usize) -> Evaluation {
        let sum = |first: usize| self.output(pass)[first..].iter().step_by(2).copied().map(f64::from).sum();
        Evaluation { loss_sum: sum(0), correct: sum(1), count: count as f64 }
    }
}

impl<D: Device> Backend for CudaBackend<D> {
    fn name(&self) -> &'static str {
        "cuda"
    }

    /// With several for each card, one's copies and small kernels run beside another's large ones. Each needs a thread.
    fn automatic_cohort(&self, envs: usize) -> usize {
        envs.div_ceil(
            self.devices.len() * QUEUES.min(rayon::current_num_threads().div_ceil(self.devices.len())),
        )
    }

    fn train(&self, jobs: &mut [TrainingJob], epoch: &Epoch, cohorts: Cohorts) -> Result<()> {
        let Workload { data, batch_size: size, .. } = &self.workload;
        let batches =
            Batches { data, part: Part::Train, picks: epoch.picks, targets: epoch.targets, size: *size };
        let (steps, targets) = (batches.count(), size * data.target_shape().len());
        let request = Request { goal: Goal::Train(epoch.rule), batches, noise: epoch.noise };
        self.run(
            jobs,
            cohorts,
            &request,
            |_| vec![0],
            |(network, report), outcome| {
                let weights = [&mut network.host]
                    .into_iter()
                    .chain(network.seeds.iter_mut().map(|seed| &mut seed.weights));
                let modules = outcome.plan.modules.iter().zip(weights);
                let mut norms = modules
                    .map(|(module, weights)| module.read(outcome.state, outcome.results, steps, weights));
                *report = Trained {
                    groups: Vec::new(),
                    loss: outcome.evaluation(0, targets).loss(),
                    host_norms: norms.next().unwrap_or_default(),
                    seed_norms: norms.collect(),
                    gradient: if epoch.keeps_gradient {
                        outcome.plan.modules[0].read_gradient(outcome.results)
                    } else {
                        Vec::new()
                    },
                };
            },
        )
    }

    fn evaluate(
        &self,
        jobs: &mut [EvaluationJob],
        part: Part,
        examples: usize,
        cohorts: Cohorts,
    ) -> Result<()> {
        let picks: Vec<Pick> = (0..examples).map(Pick::plain).collect();
        let targets = examples * self.workload.data.target_shape().len();
        let passes = |evaluations: &Vec<(Pass, _)>| evaluations.iter().map(|&(pass, _)| pass).collect();
        self.run(
            jobs,
            cohorts,
            &self.reading(Goal::Evaluate, part, &picks),
            passes,
            |(_, evaluations), outcome| {
                for (index, (_, evaluation)) in evaluations.iter_mut().enumerate() {
                    *evaluation = outcome.evaluation(index, targets);
                }
            },
        )
    }

    fn dead_shares(&self, jobs: &mut [ProbeJob], examples: usize, cohorts: Cohorts) -> Result<()> {
        let picks: Vec<Pick> = (0..examples).map(Pick::plain).collect();
        let request = self.reading(Goal::Probe, Part::Validation, &picks);
        self.run(
            jobs,
            cohorts,
            &request,
            |_| Vec::new(),
            |(network, shares), outcome| {
                let slots =
                    network.graph.nodes.iter().filter(|node| matches!(node.layer, Layer::Slot { .. }));
                let slots = slots.map(|node| node.shape.channels);
                let share = |(slot, channels): (usize, usize)| {
                    let is_dead = |&channel: &usize| {
                        outcome.output(slot)[channel..].iter().step_by(channels).all(|&count| count == 0.0)
                    };
                    (0..channels).filter(is_dead).count() as f32 / channels as f32
                };
                *shares = slots.enumerate().map(share).collect();
            },
        )
    }

    fn norm_inputs(&self, host: &Weights, examples: Range<usize>) -> Result<Vec<Vec<Moments>>> {
        let picks: Vec<Pick> = examples.map(Pick::plain).collect();
        let mut job = [(Network::alone(0, self.workload.catalog.host.clone(), host), Vec::new())];
        let request = self.reading(Goal::NormInputs, Part::Train, &picks);
        self.run_cohort(
            &self.devices[0],
            &mut job,
            &request,
            |_| Vec::new(),
            |(_, found), outcome| {
                for (index, node) in self.workload.catalog.host.batch_norms().enumerate() {
                    let (mut moments, count) =
                        (vec![[0.0; 2]; node.shape.channels], picks.len() * node.shape.pixels());
                    for (at, value) in
                        outcome.by_example(index, node.shape, picks.len()).map(f64::from).enumerate()
                    {
                        let [mean, square] = &mut moments[at % node.shape.channels];
                        *mean += value / count as f64;
                        *square += value * value / count as f64;
                    }
                    found.push(moments);
                }
            },
        )?;
        let [(_, found)] = job;
        Ok(found)
    }

    fn logits(&self, network: Network<&Weights>, part: Part, picks: &[Pick]) -> Result<Vec<f32>> {
        let host = &self.workload.catalog.host;
        let (shape, mut job) = (host.shape(host.output()), [(network, Vec::new())]);
        for picks in picks.chunks(self.evaluation_batch()) {
            let request = self.reading(Goal::Logits, part, picks);
            self.run_cohort(
                &self.devices[0],
                &mut job,
                &request,
                |_| vec![0],
                |(_, logits), outcome| logits.extend(outcome.by_example(0, shape, picks.len())),
            )?;
        }
        let [(_, logits)] = job;
        Ok(logits)
    }
}

impl<D: Device> CudaBackend<D> {
    fn evaluation_batch(&self) -> usize {
        (EVALUATION_VALUES / self.workload.catalog.host.saved_values() / WARP * WARP)
            .clamp(WARP, EVALUATION_BATCH)
    }

    /// A request that changes no weight, on batches of even size.
    fn reading<'a>(&'a self, goal: Goal, part: Part, picks: &'a [Pick]) -> Request<'a> {
        let examples = picks.len().max(1);
        let size = examples.div_ceil(examples.div_ceil(self.evaluation_batch())).next_multiple_of(WARP);
        Request {
            goal,
            batches: Batches { data: &self.workload.data, part, picks, targets: &[], size },
            noise: 0,
        }
    }

    fn run<W: Deref<Target = Weights> + Send, T: Send>(
        &self,
        jobs: &mut [(Network<W>, T)],
        cohorts: Cohorts,
        request: &Request,
        passes: impl Fn(&T) -> Vec<Pass> + Sync,
        collect: impl Fn(&mut (Network<W>, T), Outcome) + Sync,
    ) -> Result<()> {
        cohorts.for_each(jobs, |cohort| {
            let device = &self.devices[cohorts.device_of(cohort[0].0.env, self.devices.len())];
            self.run_cohort(device, cohort, request, &passes, &collect)
        })
    }

    /// Runs as many of the networks at a time as the device's budget holds.
    fn run_cohort<W: Deref<Target = Weights>, T>(
        &self,
        resident: &Resident<D>,
        mut jobs: &mut [(Network<W>, T)],
        Request { goal, batches, noise }: &Request,
        passes: impl Fn(&T) -> Vec<Pass>,
        collect: impl Fn(&mut (Network<W>, T), Outcome),
    ) -> Result<()> {
        let Workload { data, stop, .. } = &self.workload;
        // The different structures, and which of them each job has.
        let (mut structures, mut kinds) = (Vec::new(), Vec::new());
        for (network, wanted) in &*jobs {
            let own = Structure { network: network.map(|_| ()), passes: passes(wanted) };
            kinds.push(structures.iter().position(|known| *known == own).unwrap_or(structures.len()));
            structures.extend((kinds.last() == Some(&structures.len())).then_some(own));
        }
        let plans: Vec<Plan> = structures
            .par_iter()
            .map(|structure| Plan::new(structure, *goal, batches, self.tf32))
            .collect::<Result<_>>()?;
        let (examples, mut waiting) = (resident.examples(data, batches.part)?, &kinds[..]);
        while !waiting.is_empty() {
            let rows = waiting.iter().scan(0, |rows, &kind| {
                *rows += plans[kind].program.rows();
                Some(*rows)
            });
            let count = rows.take_while(|rows| rows * WARP <= resident.device.budget()).count().max(1);
            let (now, taken);
            ((now, waiting), (taken, jobs)) = (waiting.split_at(count), jobs.split_at_mut(count));
            let distinct: Vec<usize> = BTreeSet::from_iter(now).into_iter().copied().collect();
            let programs: Vec<_> = distinct.iter().map(|&kind| &plans[kind].program).collect();
            let members: Vec<usize> =
                now.iter().map(|own| distinct.partition_point(|other| other < own)).collect();
            let mut table = Table::new(batches, &programs, &members);
            for ((network, _), &kind) in taken.iter().zip(now) {
                let seeds =
                    network.seeds.iter().map(|seed| (&*seed.weights, seed.alpha, Some(seed.key.slot)));
                let parts = [(&*network.host, 1.0, None)].into_iter().chain(seeds);
                for (module, (weights, alpha, slot)) in plans[kind].modules.iter().zip(parts) {
                    module.write(
                        weights,
                        alpha,
                        dropout::epoch_key(*noise, network.env, slot),
                        &mut table.upload,
                    );
                    module.write_masks(&network.rates, &mut table.upload);
                }
            }
            let download =
                resident.device.run(&table.job(matches!(goal, Goal::Train(_))), &examples, stop)?;
            for ((job, &kind), (state, results)) in taken.iter_mut().zip(now).zip(table.parts(&download)) {
                collect(job, Outcome { plan: &plans[kind], state, results });
            }
        }
        Ok(())
    }
}
