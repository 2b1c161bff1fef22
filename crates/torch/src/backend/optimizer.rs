//! The optimiser's step on all of a cohort's hosts and seeds at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use esper_kernels::optimizer::CLIP_EPSILON;
use esper_network::backend::optimizer::{ADAM_BETA2, ADAM_EPSILON};
use esper_network::backend::{Optimizer, StepRule, TrainingJob};
use esper_network::{Array, OnDevice, Piece, Role, Weights};
use tch::{Kind, Tensor};

use super::kept::Kept;
use super::muon::Matrices;
use super::resident::upload;
use super::stack::{Owner, Segment, Stack};
use crate::error::Result;
use crate::runtime::{self, Arithmetic};

/// The optimiser's state during an epoch. A segment is one tensor of one owner.
pub(super) struct StackOptimizer {
    rule: StepRule,
    momentum: Tensor,
    /// Adam's second moment, and the steps that each segment has taken, as networks differ in age.
    adam: Option<(Tensor, Tensor)>,
    matrices: Option<Matrices>,
    /// How many parameters are hosts', which alone decay.
    decaying: i64,
    /// Whether each parameter is frozen, if any is.
    frozen: Option<Tensor>,
    /// What each parameter's step is multiplied by, if any host has rates of its own.
    rates: Option<Tensor>,
    segment_lengths: Tensor,
    segment_of_parameter: Tensor,
    /// The segments in their owners' order, and how many each owner has.
    by_owner: [Tensor; 2],
    owner_of_parameter: Tensor,
    /// The last gradient, and each segment's sum of squares in it.
    gradient: Tensor,
    squares: Tensor,
    steps: u32,
}

fn is_frozen(owner: Owner, jobs: &[TrainingJob]) -> bool {
    owner.seed.is_some_and(|seed| jobs[owner.row].0.seeds[seed].role == Role::Frozen)
}

/// The sum of each run of `values`. No run reads another, so a NaN stays in its own.
fn sums(values: &Tensor, lengths: &Tensor) -> Result<Tensor> {
    // Checking the lengths would wait for the device.
    Ok(Tensor::f_segment_reduce(values, "sum", Some(lengths), None, None, 0, true, 0.0)?)
}

/// The indices of the stack's segments, owner by owner, and each owner's in the order of its tensors.
fn in_owner_order(segments: &[Segment]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..segments.len()).collect();
    order.sort_by_key(|&index| (segments[index].owner, segments[index].range.start));
    order
}

impl StackOptimizer {
    pub fn new(stack: &Stack, jobs: &[TrainingJob], rule: StepRule) -> Result<Self> {
        let (flat, segments) = (&stack.values, &stack.values.segments);
        let (device, order) = (flat.tensor.device(), in_owner_order(segments));
        let integers = |values: Vec<usize>| {
            upload(&values.iter().map(|&value| value as i64).collect::<Vec<_>>(), &[-1], device)
        };
        stack.tensors.iter().try_for_each(|tensor| tensor.f_set_requires_grad(true).map(drop))?;
        // Where seeds train as their host does, it is the owner of them all.
        let owner = |segment: usize| {
            let Owner { row, seed } = segments[segment].owner;
            Owner { row, seed: seed.filter(|_| !rule.seeds_as_host) }
        };
        let owners: Vec<&[usize]> = order.chunk_by(|&a, &b| owner(a) == owner(b)).collect();
        let mut owner_of_segment = vec![0; segments.len()];
        for (owner, own) in owners.iter().enumerate() {
            own.iter().for_each(|&segment| owner_of_segment[segment] = owner);
        }
        let segment_lengths = integers(segments.iter().map(Segment::padded_length).collect())?;
        let segment_of_parameter = Tensor::f_repeat_interleave(&segment_lengths, flat.tensor.numel() as i64)?;
        let frozen: Vec<bool> = segments.iter().map(|segment| is_frozen(segment.owner, jobs)).collect();
        let of_segment = |(Segment { owner, range, padding }, &is_frozen): (&Segment, &bool)| {
            let own = jobs[owner.row].0.rates.get(range.clone()).filter(|_| owner.seed.is_none());
            [
                own.map_or_else(|| vec![f32::from(!is_frozen); range.len()], <[f32]>::to_vec),
                vec![1.0; *padding],
            ]
            .concat()
        };
        let rates = jobs.iter().any(|(network, _)| !network.rates.is_empty()).then(|| {
            upload(&segments.iter().zip(&frozen).flat_map(of_segment).collect::<Vec<_>>(), &[-1], device)
        });
        let rates = rates.transpose()?;
        let frozen = if let Some(rates) = &rates {
            Some(rates.f_eq(0.0)?)
        } else if frozen.contains(&true) {
            Some(upload(&frozen, &[-1], device)?.f_index_select(0, &segment_of_parameter)?)
        } else {
            None
        };
        let mut momentum = flat.gather(Array::Momentum, jobs)?;
        if let Some(frozen) = &frozen {
            momentum = momentum.f_masked_fill(frozen, 0.0)?;
        }
        let age = |Segment { owner, range, .. }: &Segment| {
            let &Weights { steps, gate, .. } = owner.weights(jobs);
            f64::from(
                steps - gate.start.filter(|&start| start <= range.start).map_or(0, |_| gate.missed_steps),
            )
        };
        let adam = match rule.optimizer {
            Optimizer::Sgd => None,
            Optimizer::AdamW | Optimizer::Muon => Some((
                flat.gather(Array::Variance, jobs)?,
                upload(&segments.iter().map(age).collect::<Vec<_>>(), &[-1], device)?,
            )),
        };
        let of_hosts = (0..segments.len()).filter(|&segment| owner(segment).seed.is_none());
        Ok(Self {
            rule,
            momentum,
            adam,
            matrices: Matrices::of(stack, jobs, &rule)?,
            decaying: of_hosts.map(|segment| segments[segment].padded_length() as i64).sum(),
            frozen,
            rates,
            by_owner: [integers(order.clone())?, integers(owners.iter().map(|own| own.len()).collect())?],
            owner_of_parameter: integers(owner_of_segment)?.f_index_select(0, &segment_of_parameter)?,
            segment_lengths,
            segment_of_parameter,
            gradient: Tensor::new(),
            squares: Tensor::new(),
            steps: 0,
        })
    }

    /// [`Weights::step`] for every owner, given the gradient of each of the stack's tensors.
    pub fn step(&mut self, stack: &Stack, gradients: &[Tensor]) -> Result<()> {
        let StepRule { lr, beta, decay, max_norm, .. } = self.rule;
        let [lr, beta, decay, max_norm] = [lr, beta, decay, max_norm].map(f64::from);
        let mut gradient = stack.joined(gradients)?;
        if let Some(frozen) = &self.frozen {
            gradient = gradient.f_masked_fill(frozen, 0.0)?;
        }
        self.squares = sums(&gradient.f_to_kind(Kind::Double)?.f_square()?, &self.segment_lengths)?;
        let norms =
            sums(&self.squares.f_index_select(0, &self.by_owner[0])?, &self.by_owner[1])?.f_sqrt_()?;
        let mut norms = norms.f_to_kind(Kind::Float)?.f_add_scalar_(f64::from(CLIP_EPSILON))?;
        let clip = norms.f_reciprocal_()?.f_mul_scalar_(max_norm)?.f_clamp_max_(1.0)?;
        let clipped = gradient.f_mul(&clip.f_index_select(0, &self.owner_of_parameter)?)?;
        let mut values = stack.values.tensor.shallow_clone();
        let before = self
            .rates
            .as_ref()
            .map(|rates| Ok::<_, tch::TchError>((values.f_mul_scalar(1.0)?, rates)))
            .transpose()?;
        let mut decaying = values.f_narrow(0, 0, self.decaying)?;
        let change = match &mut self.adam {
            None => {
                if decay > 0.0 {
                    let _ = clipped.f_narrow(0, 0, self.decaying)?.f_add_(&decaying.f_mul_scalar(decay)?)?;
                }
                self.momentum.f_mul_scalar_(beta)?.f_add_(&clipped)?
            }
            Some((variance, ages)) => {
                let ages = ages.f_add_scalar_(1.0)?;
                let correction = |beta: f64| {
                    let by_segment =
                        Tensor::f_pow_scalar(beta, &ages)?.f_rsub_scalar(1.0)?.f_to_kind(Kind::Float)?;
                    by_segment.f_index_select(0, &self.segment_of_parameter)
                };
                let momentum = self.momentum.f_lerp_(&clipped, 1.0 - beta)?;
                let variance = variance.f_lerp_(&clipped.f_square()?, 1.0 - ADAM_BETA2)?;
                let spread = variance
                    .f_div(&correction(ADAM_BETA2)?)?
                    .f_sqrt_()?
                    .f_add_scalar_(f64::from(ADAM_EPSILON))?;
                let _ = match &self.matrices {
                    None => decaying.f_mul_scalar_(1.0 - lr * decay)?,
                    Some(matrices) => {
                        let shares = matrices.decaying.f_narrow(0, 0, self.decaying)?;
                        decaying.f_mul_(&shares.f_mul_scalar(-lr * decay)?.f_add_scalar_(1.0)?)?
                    }
                };
                let mut change = momentum.f_div(&correction(beta)?)?.f_div_(&spread)?;
                if let Some(matrices) = &self.matrices {
                    change = matrices.orthogonalized(clipped.f_lerp(&momentum, beta)?, change)?;
                }
                change
            }
        };
        let _ = values.f_sub_(&change.f_mul_scalar(lr)?)?;
        if let Some((before, rates)) = before {
            values.f_copy_(&before.f_lerp_tensor(&values, rates)?)?;
        }
        (self.steps, self.gradient) = (self.steps + 1, gradient);
        stack.values.publish()
    }

    /// Gives each report its host's last gradient.
    pub fn report_gradients(&self, stack: &Stack, jobs: &mut [TrainingJob]) -> Result<()> {
        let (gradient, mut start) = (runtime::read_back(&self.gradient)?, 0);
        for segment @ Segment { owner, range, .. } in
            stack.values.segments.iter().take_while(|own| own.owner.seed.is_none())
        {
            jobs[owner.row].1.gradient.extend_from_slice(&gradient[start..][..range.len()]);
            start += segment.padded_length();
        }
        Ok(())
    }

    /// Leaves what the epoch changed on the device, tells each network where, and fills the reports. `losses` has
    /// a sum for each.
    pub fn finish(
        self,
        stack: &Stack,
        losses: Tensor,
        arithmetic: Arithmetic,
        jobs: &mut [TrainingJob],
    ) -> Result<()> {
        let (Stack { values, statistics, .. }, updated) = (stack, stack.statistics.updated()?);
        let mut arrays = vec![
            (Array::Values, values, &values.tensor),
            (Array::Statistics, statistics, &updated),
            (Array::Momentum, values, &self.momentum),
        ];
        arrays.extend(self.adam.iter().map(|(variance, _)| (Array::Variance, values, variance)));
        let numbers = Tensor::f_cat(&arrays.iter().map(|&(.., tensor)| tensor).collect::<Vec<_>>(), 0)?;
        let checked = || values.segments.iter().chain(&statistics.segments);
        let lengths: Vec<i64> = checked().map(|segment| segment.padded_length() as i64).collect();
        // 0 times a number is 0, unless that is not finite.
        let zeros = numbers.f_narrow(0, 0, lengths.iter().sum())?.f_mul_scalar(0.0)?;
        let zeros = sums(&zeros, &upload(&lengths, &[-1], numbers.device())?)?;
        let norms = self.squares.f_sqrt()?.f_to_kind(Kind::Float)?;
        let results = runtime::read_back(&Tensor::f_cat(&[losses, norms, zeros], 0)?)?;
        let (norms, zeros) = results[jobs.len()..].split_at(values.segments.len());
        for ((network, report), &loss) in jobs.iter_mut().zip(&results) {
            (report.loss, report.seed_norms) = (loss, vec![Vec::new(); network.seeds.len()]);
        }

        let not_finite: BTreeSet<Owner> =
            checked().zip(zeros).filter(|(_, sum)| sum.is_nan()).map(|(segment, _)| segment.owner).collect();
        let (mut pieces, mut start) = (BTreeMap::<Owner, Vec<Piece>>::new(), 0);
        for (array, flat, _) in arrays {
            for Segment { owner, range, padding } in &flat.segments {
                pieces.entry(*owner).or_default().push(Piece { array, range: range.clone(), start });
                start += range.len() + padding;
            }
        }
        let (memory, segments) = (Arc::new(Kept::new(numbers, arithmetic)), &values.segments);
        for own in in_owner_order(segments).chunk_by(|&a, &b| segments[a].owner == segments[b].owner) {
            let &Segment { owner, ref range, .. } = &segments[own[own.len() - 1]];
            let (is_frozen, (weights, own_norms)) = (is_frozen(owner, jobs), of_owner(owner, jobs));
            if is_frozen {
                // It would hold on to all of an earlier epoch's numbers.
                weights.fetch()?;
                continue;
            }
            let mut pieces = pieces.remove(&owner).unwrap_or_default();
            pieces.sort_by_key(|piece| (piece.array, piece.range.start));
            let is_finite = !not_finite.contains(&owner);
            weights.on_device = Some(OnDevice { memory: memory.clone(), pieces, is_finite });
            weights.count_steps(self.steps, range.end);
            own_norms.extend(own.iter().map(|&segment| norms[segment]));
        }
        Ok(())
    }
}

/// An owner's weights, and the norms in its report.
fn of_owner<'a>(owner: Owner, jobs: &'a mut [TrainingJob]) -> (&'a mut Weights, &'a mut Vec<f32>) {
    let (network, report) = &mut jobs[owner.row];
    match owner.seed {
        None => (network.host, &mut report.host_norms),
        Some(seed) => (network.seeds[seed].weights, &mut report.seed_norms[seed]),
    }
}
