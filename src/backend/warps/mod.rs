//! The engine's own GPU back end, in which the examples of a batch are the lanes of a warp.
//!
//! Each network becomes a program of small ops, and a launch runs one kernel for all that wait for it, so
//! hosts need have nothing in common. A call uploads once, replays its launches for each batch, and downloads
//! once. Results depend on neither the cohort size nor the thread count.

mod batches;
mod conv;
mod layers;
pub(super) mod machines;
mod module;
mod norms;
mod op;
mod plan;
mod pointwise;
mod program;
mod table;
mod tape;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use rayon::prelude::*;

use self::batches::Batches;
use self::machines::Loaded;
use self::op::WARP;
use self::plan::{Goal, Plan, Structure};
use self::table::Table;
use super::{
    Backend, Cohorts, Epoch, Evaluation, EvaluationJob, Pass, ProbeJob, Trained, TrainingJob, Workload,
    dropout,
};
use crate::data::{Part, Pick};
use crate::error::Result;
use crate::network::{Network, Weights};
use crate::tensor::{Machine, QUEUES};

/// The most examples that are evaluated at once.
const EVALUATION_BATCH: usize = 512;

pub(super) struct Warps<M: Machine> {
    pub workload: Workload,
    pub machines: Vec<Arc<Loaded<M>>>,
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

    fn evaluation(&self, pass: usize, count: usize) -> Evaluation {
        let sum = |first: usize| self.output(pass)[first..].iter().step_by(2).copied().map(f64::from).sum();
        Evaluation { loss_sum: sum(0), correct: sum(1), count: count as f64 }
    }
}

impl<M: Machine> Backend for Warps<M> {
    fn name(&self) -> &'static str {
        "cuda"
    }

    /// With several for each card, one's copies and small kernels run beside another's large ones.
    fn automatic_cohort(&self, envs: usize) -> usize {
        envs.div_ceil(self.machines.len() * QUEUES)
    }

    fn train(&self, jobs: &mut [TrainingJob], epoch: &Epoch, cohorts: Cohorts) -> Result<()> {
        let Workload { data, batch_size: size, .. } = &self.workload;
        let batches = Batches { data, part: Part::Train, picks: epoch.picks, size: *size };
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
                    loss: outcome.evaluation(0, targets).loss(),
                    host_norms: norms.next().unwrap_or_default(),
                    seed_norms: norms.collect(),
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
            |(_, shares), outcome| {
                let slots = self.workload.catalog.host.slots().map(|node| node.shape.channels);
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

    fn logits(&self, network: Network<&Weights>, part: Part) -> Result<Vec<f32>> {
        let picks: Vec<Pick> = (0..self.workload.data.part(part).len()).map(Pick::plain).collect();
        let host = &self.workload.catalog.host;
        let (shape, mut job) = (host.shape(host.output()), [(network, Vec::new())]);
        for picks in picks.chunks(EVALUATION_BATCH) {
            let request = self.reading(Goal::Logits, part, picks);
            self.run_cohort(
                &self.machines[0],
                &mut job,
                &request,
                |_| vec![0],
                |(_, logits), outcome| {
                    let rows =
                        (0..shape.pixels()).flat_map(|pixel| (pixel..shape.len()).step_by(shape.pixels()));
                    for example in 0..picks.len() {
                        let block = &outcome.output(0)[example / WARP * shape.len() * WARP..];
                        logits.extend(rows.clone().map(|row| block[row * WARP + example % WARP]));
                    }
                },
            )?;
        }
        let [(_, logits)] = job;
        Ok(logits)
    }
}

impl<M: Machine> Warps<M> {
    /// A request that changes no weight, on batches of even size.
    fn reading<'a>(&'a self, goal: Goal, part: Part, picks: &'a [Pick]) -> Request<'a> {
        let examples = picks.len().max(1);
        let size = examples.div_ceil(examples.div_ceil(EVALUATION_BATCH)).next_multiple_of(WARP);
        Request { goal, batches: Batches { data: &self.workload.data, part, picks, size }, noise: 0 }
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
            let machine = &self.machines[cohorts.device_of(cohort[0].0.env, self.machines.len())];
            self.run_cohort(machine, cohort, request, &passes, &collect)
        })
    }

    /// Runs as many of the networks at a time as the machine's budget holds.
    fn run_cohort<W: Deref<Target = Weights>, T>(
        &self,
        loaded: &Loaded<M>,
        mut jobs: &mut [(Network<W>, T)],
        Request { goal, batches, noise }: &Request,
        passes: impl Fn(&T) -> Vec<Pass>,
        collect: impl Fn(&mut (Network<W>, T), Outcome),
    ) -> Result<()> {
        let Workload { catalog, data, stop, .. } = &self.workload;
        let structure = |(network, wanted): &(Network<W>, T)| Structure {
            seeds: network.seeds.iter().map(|seed| (seed.key, seed.role)).collect(),
            passes: passes(wanted),
        };
        let structures: Vec<Structure> = jobs.iter().map(structure).collect();
        let plans: BTreeMap<&Structure, Plan> = BTreeSet::from_iter(&structures)
            .into_par_iter()
            .map(|structure| Ok((structure, Plan::new(catalog, structure, *goal, batches)?)))
            .collect::<Result<_>>()?;
        let (examples, mut waiting) = (loaded.examples(data, batches.part)?, &structures[..]);
        while !waiting.is_empty() {
            let rows = waiting.iter().scan(0, |rows, structure| {
                *rows += plans[structure].program.rows();
                Some(*rows)
            });
            let count = rows.take_while(|rows| rows * WARP <= loaded.machine.budget()).count().max(1);
            let (now, taken);
            ((now, waiting), (taken, jobs)) = (waiting.split_at(count), jobs.split_at_mut(count));
            let distinct: Vec<&Structure> = BTreeSet::from_iter(now).into_iter().collect();
            let programs: Vec<_> = distinct.iter().map(|structure| &plans[structure].program).collect();
            let members: Vec<usize> =
                now.iter().map(|own| distinct.partition_point(|&other| other < own)).collect();
            let mut table = Table::new(batches, &programs, &members);
            for ((network, _), structure) in taken.iter().zip(now) {
                let seeds =
                    network.seeds.iter().map(|seed| (&*seed.weights, seed.alpha, Some(seed.key.slot)));
                let parts = [(&*network.host, 1.0, None)].into_iter().chain(seeds);
                for (module, (weights, alpha, slot)) in plans[structure].modules.iter().zip(parts) {
                    module.write(
                        weights,
                        alpha,
                        dropout::epoch_key(*noise, network.env, slot),
                        &mut table.upload,
                    );
                }
            }
            let download = loaded.machine.run(&table.job(matches!(goal, Goal::Train(_))), &examples, stop)?;
            for ((job, structure), (state, results)) in taken.iter_mut().zip(now).zip(table.parts(&download))
            {
                collect(job, Outcome { plan: &plans[structure], state, results });
            }
        }
        Ok(())
    }
}
