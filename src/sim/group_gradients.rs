//! What a `PerSlot` policy is told of each group of channels: how evenly they are used, and what new ones would learn.
//!
//! Both come from the gradients of a few training batches, on a copy with a few more channels in every group. Nothing
//! reads those yet, so the copy computes what the network does.

use esper_base::Result;
use esper_base::random::Purpose;
use esper_network::backend::Epoch;
use esper_network::backend::probe::GroupGradients;
use esper_network::{ChannelInit, Layout, Module, Unit, Weights};

use super::excerpt::Excerpt;
use super::isolation::{accumulate, add_usage, gradients};
use super::networks::{Running, Stored, Trainee};
use super::resources::Clock;
use crate::lifecycle::SEED_EPOCHS;
use crate::task::Trainer;

const BATCHES: usize = 4;
const TRIAL_CHANNELS: usize = 2;

/// How many of an epoch's `batches` are probed. It is only worth doing as often as a slot can act.
pub(super) fn probed_batches(clock: Clock, batches: usize) -> usize {
    let is_due = (clock.epoch - 1).is_multiple_of(SEED_EPOCHS) && !clock.is_last_epoch();
    usize::from(is_due) * BATCHES.min(batches)
}

/// By id, sums over the batches.
#[derive(Default)]
struct Sums {
    /// Of the squared gradient of a gate.
    usage: Vec<f32>,
    /// Of the squared gradient of the outgoing weights.
    squares: Vec<f32>,
    /// By parameter, of the gradient.
    gradient: Vec<f32>,
}

/// The network that runs, in the layout `wider`.
fn widened(stored: &Trainee, wider: &Layout, clock: Clock) -> Result<Excerpt> {
    let stream = &mut clock.weights_key(stored.env).stream(Purpose::TrialChannels { epoch: clock.epoch });
    let mut follow = |module: Module, weights: &Weights| {
        let (shapes, mut weights) = ([stored.layout.stored(module)?, wider.stored(module)?], weights.clone());
        wider
            .follow_in(ChannelInit::ZeroOut, shapes.each_ref(), &mut weights, stream)
            .map(|()| Box::new(weights))
    };
    let host = follow(Module::Host, stored.host)?;
    let seed = |seed: &Running<&mut Weights>| {
        let weights = seed.weights.as_ref().map(|weights| follow(Module::Branch(seed.key), weights));
        Ok(seed.with(weights.transpose()?))
    };
    let seeds = stored.seeds.iter().map(seed).collect::<Result<_>>()?;
    Excerpt::new(&Stored { env: stored.env, layout: wider, host, seeds }, &stored.alphas(0))
}

/// For each network and group, from the first `batches` of the epoch.
pub(super) fn measure(
    trainer: &Trainer,
    networks: &[Trainee],
    (epoch, batches): (&Epoch, usize),
    clock: Clock,
) -> Result<Vec<Vec<GroupGradients>>> {
    let wider = Vec::from_iter(networks.iter().map(|stored| stored.layout.clone().with_more(TRIAL_CHANNELS)));
    let excerpts = networks.iter().zip(&wider).map(|(stored, wider)| widened(stored, wider, clock));
    let mut excerpts = excerpts.collect::<Result<Vec<_>>>()?;
    let mut sums = Vec::from_iter(networks.iter().map(|_| Sums::default()));
    for batch in 0..batches {
        let gradients = gradients(trainer, &mut excerpts, epoch, batch)?;
        for ((sums, excerpt), gradient) in sums.iter_mut().zip(&excerpts).zip(gradients) {
            add_usage(&mut sums.usage, excerpt, &gradient);
            accumulate(&mut sums.squares, excerpt.host().outgoing_products(&gradient, &gradient).into_iter());
            accumulate(&mut sums.gradient, gradient.into_iter());
        }
    }
    let summarise = |(((stored, wider), excerpt), sums): (((&Trainee, &Layout), &Excerpt), Sums)| {
        let (totals, alphas) =
            (excerpt.host().outgoing_products(&sums.gradient, &sums.gradient), stored.alphas(0));
        let of_group = |group: usize| {
            let (old, new) = wider.units_of(group).split_at(stored.layout.units_of(group).len());
            let old = Vec::from_iter(old.iter().copied().filter(|unit| unit.alpha(&alphas) > 0.0));
            let by_unit = |values: &[f32], units: &[Unit]| {
                Vec::from_iter(units.iter().map(|unit| values[unit.id as usize]))
            };
            let mut usage = by_unit(&sums.usage, &old);
            usage.sort_by(f32::total_cmp);
            let [of_old, of_new, noise] = [(&totals, &old[..]), (&totals, new), (&sums.squares, new)]
                .map(|(all, units)| mean(&by_unit(all, units)));
            GroupGradients {
                usage: usage.iter().sum(),
                least_used: [2, 4]
                    .map(|parts| ratio(mean(&usage[..usage.len().div_ceil(parts)]), mean(&usage))),
                of_old,
                of_new,
                agreement: ratio(of_new - noise, noise * (batches - 1) as f32),
            }
        };
        (0..stored.layout.catalog.template.groups.len()).map(of_group).collect()
    };
    Ok(networks.iter().zip(&wider).zip(&excerpts).zip(sums).map(summarise).collect())
}

fn ratio(part: f32, whole: f32) -> f32 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn mean(values: &[f32]) -> f32 {
    ratio(values.iter().sum(), values.len() as f32)
}
