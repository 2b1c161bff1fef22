//! The libtorch back end, in which a cohort's networks are stacked into one wide network.
//!
//! The number of operations then depends on how many different seeds a cohort holds, and not on how
//! many hosts. Training and evaluation each gather once and read back once, at their end.

mod layers;
mod resident;
mod stack;
#[cfg(test)]
pub(super) mod tests;

use std::collections::BTreeMap;
use std::ops::Deref;

use tch::{Device, Kind, Tensor};

use self::layers::{Module, NETWORKS};
pub(super) use self::resident::Resident;
use self::resident::{Order, upload};
use self::stack::{Learner, Stack};
use super::counterfactual::{Piecewise, run_passes};
use super::{Catalog, Design, Network, Pass, Role, StepRule, Tally, Trained, Trainer, Weights};
use crate::data::{Part, Pick};
use crate::error::Result;
use crate::tensor;

pub(super) const CPU_EVALUATION_CHUNK: usize = 64;

/// The fewest examples in a chunk of evaluation. A GPU wants few launches; a CPU, its cache.
fn evaluation_chunk(device: Device) -> usize {
    if device == Device::Cpu { CPU_EVALUATION_CHUNK } else { 512 }
}

/// A cohort's seeds of one design and role.
struct Group<'a> {
    design: Design,
    role: Role,
    /// Each seed's network in the cohort, and its index among that network's seeds.
    members: Vec<(usize, usize)>,
    /// The members' networks, unless that is all of them.
    rows: Option<Tensor>,
    /// [members, 1]
    alpha: Tensor,
    stack: Stack<'a>,
}

struct Cohort<'a> {
    hosts: Stack<'a>,
    groups: Vec<Group<'a>>,
}

impl<'a> Cohort<'a> {
    fn gather<W: Deref<Target = Weights>, T>(
        catalog: &'a Catalog,
        jobs: &[(Network<W>, T)],
        device: Device,
    ) -> Result<Self> {
        let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (row, (network, _)) in jobs.iter().enumerate() {
            for (index, seed) in network.seeds.iter().enumerate() {
                places.entry((seed.design, seed.role)).or_default().push((row, index));
            }
        }
        let group = |((design, role), members): ((Design, Role), Vec<(usize, usize)>)| {
            let alphas: Vec<f32> =
                members.iter().map(|&(row, index)| jobs[row].0.seeds[index].alpha).collect();
            let rows: Vec<i64> = members.iter().map(|&(row, _)| row as i64).collect();
            Ok(Group {
                design,
                role,
                rows: (rows.len() < jobs.len()).then(|| upload(&rows, &[-1], device)).transpose()?,
                alpha: upload(&alphas, &[-1, 1], device)?,
                stack: Stack::gather(catalog.seed(design), &seed_weights(jobs, &members), device)?,
                members,
            })
        };
        let groups = places.into_iter().map(group).collect::<Result<_>>()?;
        Ok(Self { hosts: Stack::gather(&catalog.host, &host_weights(jobs), device)?, groups })
    }

    /// `training` is BatchNorm's momentum.
    fn ready(&self, training: Option<f64>) -> Result<Ready<'_>> {
        let seeds = self.groups.iter().map(|group| Ok((group, group.stack.module(training)?)));
        Ok(Ready { hosts: self.hosts.module(training)?, seeds: seeds.collect::<Result<_>>()? })
    }
}

fn host_weights<W: Deref<Target = Weights>, T>(jobs: &[(Network<W>, T)]) -> Vec<&Weights> {
    jobs.iter().map(|(network, _)| &*network.host).collect()
}

fn seed_weights<'w, W: Deref<Target = Weights>, T>(
    jobs: &'w [(Network<W>, T)],
    members: &[(usize, usize)],
) -> Vec<&'w Weights> {
    members.iter().map(|&(row, index)| &*jobs[row].0.seeds[index].weights).collect()
}

/// A cohort with its parameters cut into tensors.
struct Ready<'a> {
    hosts: Module<'a>,
    seeds: Vec<(&'a Group<'a>, Module<'a>)>,
}

impl Piecewise for Ready<'_> {
    type Features = Tensor;

    fn slots(&self) -> usize {
        self.hosts.plan.segments.len() - 1
    }

    fn segment(&self, index: usize, input: &Tensor) -> Result<Option<Tensor>> {
        Ok(self.hosts.forward(index, input)?)
    }

    fn blend(&self, slot: usize, features: &Tensor) -> Result<Option<Tensor>> {
        let (mut deltas, mut rows) = (Vec::new(), Vec::new());
        for (group, module) in self.seeds.iter().filter(|(group, _)| group.design.slot == slot) {
            let mut input =
                if group.role == Role::Isolated { features.f_detach()? } else { features.shallow_clone() };
            if let Some(own) = &group.rows {
                input = input.f_index_select(NETWORKS, own)?;
                rows.push(own);
            }
            let output = module.forward(0, &input)?.unwrap_or(input);
            let delta = if group.role == Role::Isolated {
                // Zero with the seed's gradient. A seed that is not finite would make it NaN instead.
                let zero = output.f_sub(&output.f_detach()?)?;
                zero.f_masked_fill(&zero.f_isnan()?, 0.0)?
            } else {
                output.f_mul(&group.alpha)?
            };
            deltas.push(delta.f_to_kind(features.f_kind()?)?);
        }
        Ok(match &deltas[..] {
            [] => None,
            [delta] if rows.is_empty() => Some(features.f_add(delta)?),
            _ => Some(features.f_index_add(
                NETWORKS,
                &Tensor::f_cat(&rows, 0)?,
                &Tensor::f_cat(&deltas, NETWORKS)?,
            )?),
        })
    }
}

/// Steps a cohort through an epoch, and fills each report with its summed loss and last norms.
pub(super) fn train(
    trainer: &Trainer,
    resident: &Resident,
    jobs: &mut [(Network<&mut Weights>, Trained)],
    picks: &[Pick],
    rule: &StepRule,
) -> Result<()> {
    let device = resident.device;
    tensor::enter(device)?;
    let cohort = Cohort::gather(&trainer.catalog, jobs, device)?;
    let (examples, batches) = (resident.part(Part::Train), picks.len() / trainer.batch_size);
    let order = Order::new(picks, trainer.batch_size, trainer.data.shape.width, device)?;
    let learning: Vec<&Group> = cohort.groups.iter().filter(|group| group.role != Role::Frozen).collect();
    let mut learners =
        vec![(&cohort.hosts, Learner::new(&cohort.hosts, &host_weights(jobs), *rule, batches)?)];
    for group in &learning {
        learners.push((
            &group.stack,
            Learner::new(&group.stack, &seed_weights(jobs, &group.members), rule.for_seeds(), batches)?,
        ));
    }
    let leaves: Vec<&Tensor> = learners.iter().map(|(stack, _)| &stack.values).collect();
    let mut loss_sums = Tensor::f_zeros([jobs.len() as i64], (Kind::Float, device))?;
    for batch in 0..batches {
        trainer.stop.check()?;
        let (inputs, labels) = examples.batch(&order, batch)?;
        let mut losses = Tensor::new();
        tensor::autocast(trainer.amp, || {
            run_passes(
                &cohort.ready(Some(f64::from(rule.norm_momentum)))?,
                &inputs,
                &[0],
                &mut |_, logits| {
                    losses = layers::loss_sums(logits, &labels)?.f_div_scalar(labels.numel() as f64)?;
                    Ok(())
                },
            )
        })?;
        // The gradient of the sum is each network's own, as no network reads another's values.
        let gradients = Tensor::f_run_backward(&[losses.f_sum(None)?], &leaves, false, false)?;
        learners
            .iter_mut()
            .zip(gradients)
            .try_for_each(|((stack, learner), gradient)| learner.step(stack, gradient))?;
        let _ = loss_sums.f_add_(&losses.f_detach()?)?;
    }

    #[cfg(test)]
    tests::note_training(&loss_sums);
    let mut results = vec![loss_sums];
    for (stack, learner) in &learners {
        results.push(learner.results(stack)?);
    }
    let results = tensor::read_back(&Tensor::f_cat(&results, 0)?)?;
    let (losses, mut results) = results.split_at(jobs.len());
    for ((network, report), &loss) in jobs.iter_mut().zip(losses) {
        let host_norms = learners[0].1.scatter(&cohort.hosts, &mut results, network.host);
        *report = Trained { loss, host_norms, seed_norms: vec![Vec::new(); network.seeds.len()] };
    }
    for (group, (stack, learner)) in learning.iter().zip(&learners[1..]) {
        for &(row, index) in &group.members {
            let (network, report) = &mut jobs[row];
            report.seed_norms[index] = learner.scatter(stack, &mut results, network.seeds[index].weights);
        }
    }
    Ok(())
}

/// Fills in each network's tallies on `part`. The cohort runs every pass that any member wants.
pub(super) fn evaluate(
    trainer: &Trainer,
    resident: &Resident,
    jobs: &mut [(Network<&Weights>, Vec<(Pass, Tally)>)],
    part: Part,
) -> Result<()> {
    let device = resident.device;
    tensor::enter(device)?;
    let cohort = Cohort::gather(&trainer.catalog, jobs, device)?;
    let (ready, examples) = (cohort.ready(None)?, resident.part(part));
    let mut passes: Vec<Pass> = jobs.iter().flat_map(|(_, tallies)| tallies).map(|&(pass, _)| pass).collect();
    passes.sort_unstable();
    passes.dedup();
    // [passes, loss and right answers, networks]
    let mut totals = Tensor::f_zeros([passes.len() as i64, 2, jobs.len() as i64], (Kind::Float, device))?;
    let (length, chunk, mut count) =
        (trainer.data.part(part).len(), evaluation_chunk(device).max(trainer.batch_size), 0);
    for start in (0..length).step_by(chunk) {
        trainer.stop.check()?;
        let (inputs, labels) = examples.run(start, chunk.min(length - start))?;
        let mut sums: Vec<Tensor> = (0..2 * passes.len()).map(|_| Tensor::new()).collect();
        tensor::autocast(trainer.amp, || {
            run_passes(&ready, &inputs, &passes, &mut |index, logits| {
                sums[2 * index] = layers::loss_sums(logits, &labels)?;
                sums[2 * index + 1] = layers::correct_counts(logits, &labels)?;
                Ok(())
            })
        })?;
        let _ = totals.f_add_(&Tensor::f_stack(&sums, 0)?.f_view_as(&totals)?)?;
        count += labels.numel();
    }
    let (totals, networks) = (tensor::read_back(&totals)?, jobs.len());
    for (row, (_, tallies)) in jobs.iter_mut().enumerate() {
        for (pass, tally) in tallies {
            let at = 2 * networks * passes.partition_point(|earlier| earlier < pass) + row;
            *tally = Tally {
                loss_sum: f64::from(totals[at]),
                correct: f64::from(totals[at + networks]),
                count: count as f64,
            };
        }
    }
    Ok(())
}
