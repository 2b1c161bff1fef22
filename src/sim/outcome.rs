//! Reading results out of the world.

use bevy_ecs::prelude::*;

use super::components::{Environment, Slots};
use super::networks::Networks;
use super::resources::{Engine, Rollout};
use super::reward::Holdings;
use crate::control::{Economy, Signals};
use crate::data::Part;
use crate::error::Result;
use crate::host::{Graft, Network, Tally, Weights};

/// Where one episode stands. Accuracy and score are in points, on validation data.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The validation accuracy.
    pub accuracy: f32,
    /// The validation loss.
    pub loss: f32,
    /// The accuracy less the rent on the seeds.
    pub score: f32,
    /// The parameters of all its seeds.
    pub added_parameters: usize,
    /// The sum of its rewards.
    pub reward: f32,
}

pub(super) fn outcomes(
    (economy, rollout): (Res<Economy>, Res<Rollout>),
    holdings: Holdings,
    hosts: Query<(&Environment, &Signals, Option<&Slots>)>,
) -> Vec<Outcome> {
    let outcome = |(env, signals, slots): (&Environment, &Signals, _)| {
        let seeds = holdings.of(slots, signals);
        Outcome {
            accuracy: signals.accuracy,
            loss: signals.loss,
            score: economy.score(signals.accuracy, &seeds),
            added_parameters: seeds.iter().map(|(_, seed)| seed.parameters).sum(),
            reward: rollout.episodes[env.index].steps.iter().map(|step| step.reward).sum(),
        }
    };
    hosts.iter().sort::<&Environment>().map(outcome).collect()
}

pub(super) fn test(engine: Res<Engine>, networks: Networks) -> Result<Vec<Tally>> {
    let jobs = networks.blended().into_iter().map(|network| (network, vec![0])).collect();
    Ok(engine.0.evaluate(jobs, Part::Test)?.into_iter().flatten().collect())
}

pub(super) fn copy_networks(networks: Networks) -> Vec<Network<Weights>> {
    let copy = |Network { env, host, seeds }: Network<&Weights>| {
        let seeds = seeds.into_iter().map(|Graft { design, role, alpha, weights }| Graft {
            design,
            role,
            alpha,
            weights: weights.clone(),
        });
        Network { env, host: host.clone(), seeds: seeds.collect() }
    };
    networks.blended().into_iter().map(copy).collect()
}
