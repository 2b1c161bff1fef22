//! The engine's own CPU back end, in which the examples of a batch are the lanes of a vector.
//!
//! Tiny channel counts starve libtorch's kernels, and its cost per call exceeds their arithmetic.
//! Here every instruction works on a full vector whatever the network's shape, and hosts need have
//! nothing in common. Results depend on neither the cohort size nor the thread count.

mod batch_norm;
mod conv;
mod cpu;
mod group_norm;
mod module;
mod pointwise;
mod tokens;
mod vector;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use rayon::prelude::*;

pub(super) use self::cpu::Cpu;
use self::module::{Module, Statistics, Wanted};
pub(super) use self::vector::LANES;
use self::vector::{Lanes, Maps};
use super::counterfactual::{Piecewise, run_passes};
use super::{Catalog, Network, Pass, Role, StepRule, Tally, Trained, Trainer, Weights};
use crate::data::{Dataset, PAD, Part, Pick, Shape};
use crate::error::Result;

/// Standardised examples and their labels.
pub(super) struct Batch {
    inputs: Maps,
    labels: Maps,
}

/// Lays `picks` out as batches of `size`; the last may be short.
fn lay_out<S: Simd>(cpu: S, data: &Dataset, part: Part, picks: &[Pick], size: usize) -> Vec<Batch> {
    // Allocated on this thread, which will also drop them, so that its spare buffers serve again.
    let blank = |picks: &[Pick]| Batch {
        inputs: Maps::scratch(data.shape, picks.len()),
        labels: Maps::scratch(data.target_shape(), picks.len()),
    };
    let mut batches: Vec<Batch> = picks.chunks(size).map(blank).collect();
    let blocks = batches.iter_mut().zip(picks.chunks(size)).flat_map(|(batch, picks)| {
        batch.inputs.blocks_mut().zip(batch.labels.blocks_mut()).zip(picks.chunks(LANES))
    });
    blocks
        .collect::<Vec<_>>()
        .into_par_iter()
        .for_each(|((inputs, labels), picks)| fill_block(cpu, data, part, picks, inputs, labels));
    batches
}

#[simd]
fn fill_block<S: Simd>(
    cpu: S,
    data: &Dataset,
    part: Part,
    picks: &[Pick],
    inputs: &mut [Lanes],
    labels: &mut [Lanes],
) {
    let (examples, Shape { height, width, channels }) = (data.part(part), data.shape);
    // Transposed as bytes, which fit the cache where floats would not.
    let mut bytes = vec![[0_u8; LANES]; inputs.len()];
    labels.fill(Lanes([pointwise::NO_LABEL; LANES]));
    for (lane, pick) in picks.iter().enumerate().take(LANES) {
        for (labels, target) in labels.iter_mut().zip(data.targets(part, pick.index as usize)) {
            labels.0[lane] = target as f32;
        }
        let image = &examples.inputs[pick.index as usize * inputs.len()..][..inputs.len()];
        if pick.is_plain() {
            bytes.iter_mut().zip(image).for_each(|(lanes, &byte)| lanes[lane] = byte);
            continue;
        }
        let source = |at: usize, corner: u8, length: usize| {
            (at + usize::from(corner)).checked_sub(PAD).filter(|&at| at < length)
        };
        for (y, row) in bytes.chunks_exact_mut(width * channels).enumerate() {
            let Some(from_y) = source(y, pick.top, height) else { continue };
            for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
                let Some(from_x) = source(if pick.flip { width - 1 - x } else { x }, pick.left, width) else {
                    continue;
                };
                let from = &image[(from_y * width + from_x) * channels..];
                pixel.iter_mut().zip(from).for_each(|(lanes, &byte)| lanes[lane] = byte);
            }
        }
    }
    let lines = data.standardisation();
    for ((input, bytes), &(slope, intercept)) in inputs.iter_mut().zip(&bytes).zip(lines.iter().cycle()) {
        input.set(Lanes(bytes.map(f32::from)).get(cpu).mul_add(slope, intercept));
    }
}

/// Steps `network` through `batches`. Adds their losses to `report`, and gives it the last one's norms.
fn train<S: Simd>(
    cpu: S,
    trainer: &Trainer,
    network: &mut Network<&mut Weights>,
    batches: &[Batch],
    rule: &StepRule,
    report: &mut Trained,
) -> Result<()> {
    let catalog = &*trainer.catalog;
    let mut gradients = Gradients {
        host: vec![0.0; catalog.host.parameters()],
        seeds: network.seeds.iter().map(|seed| vec![0.0; catalog.seed(seed.design).parameters()]).collect(),
    };
    for batch in batches {
        trainer.stop.check()?;
        report.loss += differentiate(cpu, catalog, network, batch, rule.norm_momentum, &mut gradients);
        network.host.step(&gradients.host, rule);
        for (seed, gradient) in
            network.seeds.iter_mut().zip(&gradients.seeds).filter(|(seed, _)| seed.role != Role::Frozen)
        {
            seed.weights.step(gradient, &rule.for_seeds());
        }
    }
    report.host_norms = catalog.host.norms(&gradients.host);
    let norms = |(seed, gradient): (&super::Graft<_>, &Vec<f32>)| match seed.role {
        Role::Frozen => Vec::new(),
        _ => catalog.seed(seed.design).norms(gradient),
    };
    report.seed_norms = network.seeds.iter().zip(&gradients.seeds).map(norms).collect();
    Ok(())
}

struct Gradients {
    host: Vec<f32>,
    seeds: Vec<Vec<f32>>,
}

/// One batch forward and backward. Returns its mean loss.
fn differentiate<S: Simd>(
    cpu: S,
    catalog: &Catalog,
    network: &mut Network<&mut Weights>,
    batch: &Batch,
    momentum: f32,
    gradients: &mut Gradients,
) -> f32 {
    let Network { host: Weights { values, statistics, .. }, seeds, .. } = network;
    let (host, mut statistics) =
        (Module::new(cpu, &catalog.host, values), Statistics::Batch(statistics, momentum));
    // For each segment: its tape, the index and tape of the seed after it, and what the next segment reads.
    let mut stages = Vec::with_capacity(catalog.slots() + 1);
    let mut inputs: Vec<Maps> = Vec::with_capacity(catalog.slots() + 1);
    for segment in 0..=catalog.slots() {
        let input = inputs.last().unwrap_or(&batch.inputs);
        let tape = host.forward(segment, input, &mut statistics);
        let features = tape.output().unwrap_or(input);
        let mut next = features.clone();
        let grafted = seeds.iter().position(|seed| seed.design.slot == segment).map(|index| {
            let seed = &seeds[index];
            let module = Module::new(cpu, catalog.seed(seed.design), &seed.weights.values);
            let tape = module.forward(0, features, &mut statistics);
            if let Some(delta) = tape.output().filter(|_| seed.role != Role::Isolated) {
                let alpha = seed.alpha;
                next = pointwise::update(
                    cpu,
                    std::mem::take(&mut next),
                    delta,
                    #[inline(always)]
                    |h, delta| delta.mul_add(alpha, h),
                );
            }
            (index, module, tape)
        });
        stages.push((tape, grafted));
        inputs.push(next);
    }
    let logits = inputs.pop().unwrap_or_default();
    let mut dy = logits.reshaped(logits.shape);
    let loss = pointwise::cross_entropy(cpu, &logits, &batch.labels, Some(&mut dy)).loss();
    for (segment, (tape, grafted)) in stages.into_iter().enumerate().rev() {
        let input = inputs.pop();
        let input = input.as_ref().unwrap_or(&batch.inputs);
        if let Some((index, module, seed_tape)) = grafted {
            let role = seeds[index].role;
            let wanted = Wanted { input: role != Role::Isolated, parameters: role != Role::Frozen };
            let delta = pointwise::scaled(cpu, &dy, if wanted.input { seeds[index].alpha } else { 1.0 });
            if let Some(dx) = module.backward(
                0,
                tape.output().unwrap_or(input),
                seed_tape,
                delta,
                wanted,
                &mut gradients.seeds[index],
            ) {
                dy = pointwise::scale_and_add(cpu, dx, 1.0, &dy);
            }
        }
        let wanted = Wanted { input: segment > 0, parameters: true };
        dy = host.backward(segment, input, tape, dy, wanted, &mut gradients.host).unwrap_or_default();
    }
    loss
}

/// A network ready to be evaluated.
struct Fixed<'a, S> {
    cpu: S,
    host: Module<'a, S>,
    statistics: &'a [f32],
    /// By slot, with alpha.
    seeds: Vec<Option<(Module<'a, S>, f32)>>,
}

impl<S: Simd> Piecewise for Fixed<'_, S> {
    type Features = Maps;

    fn slots(&self) -> usize {
        self.seeds.len()
    }

    fn segment(&self, index: usize, input: &Maps) -> Result<Option<Maps>> {
        Ok(self.host.forward(index, input, &mut Statistics::Running(self.statistics)).into_output())
    }

    fn blend(&self, slot: usize, features: &Maps) -> Result<Option<Maps>> {
        let Some((seed, alpha)) = &self.seeds[slot] else { return Ok(None) };
        let delta = seed.forward(0, features, &mut Statistics::Running(&[])).into_output();
        Ok(delta.map(|delta| pointwise::scale_and_add(self.cpu, delta, *alpha, features)))
    }
}

/// Adds each pass's results on `batches` to its tally.
fn evaluate<S: Simd>(
    cpu: S,
    trainer: &Trainer,
    network: &Network<&Weights>,
    batches: &[Batch],
    tallies: &mut [(Pass, Tally)],
) -> Result<()> {
    let catalog = &*trainer.catalog;
    let in_slot = |slot| {
        let seed = network.seeds.iter().find(|seed| seed.design.slot == slot)?;
        Some((Module::new(cpu, catalog.seed(seed.design), &seed.weights.values), seed.alpha))
    };
    let host = Module::new(cpu, &catalog.host, &network.host.values);
    let fixed = Fixed {
        cpu,
        host,
        statistics: &network.host.statistics,
        seeds: (0..catalog.slots()).map(in_slot).collect(),
    };
    let passes: Vec<Pass> = tallies.iter().map(|&(pass, _)| pass).collect();
    for batch in batches {
        trainer.stop.check()?;
        run_passes(&fixed, &batch.inputs, &passes, &mut |index, logits| {
            tallies[index].1 += pointwise::cross_entropy(cpu, logits, &batch.labels, None);
            Ok(())
        })?;
    }
    Ok(())
}
