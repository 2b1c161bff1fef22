//! Reading results out of the world.

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_data::Part;
use esper_kernels::Evaluation;
use esper_network::{Extent, Network, Weights};

use super::components::{Environment, Shape, Slots};
use super::networks::{Networks, Stored, evaluate};
use super::resources::{ActiveTask, Rollout};
use super::reward::Holdings;
use crate::control::{RewardModel, Signals};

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
    /// The parameters that it has gained, those of all its seeds included; negative if it has lost some.
    pub added_parameters: isize,
    /// The sum of its rewards.
    pub reward: f32,
}

/// What came of one [`step`](super::Simulation::step).
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Transition {
    /// By environment. A rollback's penalty falls in the step that rolls back.
    pub rewards: Vec<f32>,
    /// By environment, once the round has ended.
    pub outcomes: Option<Vec<Outcome>>,
}

pub(super) fn outcomes(
    (reward_model, rollout): (Res<RewardModel>, Res<Rollout>),
    holdings: Holdings,
    hosts: Query<(&Environment, &Signals, &Shape, Option<&Slots>)>,
) -> Vec<Outcome> {
    let outcome = |(env, signals, shape, slots): (&Environment, &Signals, &Shape, _)| {
        let seeds = holdings.of(slots, signals);
        Outcome {
            accuracy: signals.accuracy,
            loss: signals.loss,
            score: reward_model.score(signals.accuracy, (shape.added, &seeds)),
            added_parameters: shape.added,
            reward: rollout.episodes[env.index].steps.iter().map(|step| step.reward).sum(),
        }
    };
    hosts.iter().sort::<&Environment>().map(outcome).collect()
}

pub(super) fn test(task: Res<ActiveTask>, networks: Networks) -> Result<Vec<Evaluation>> {
    let jobs = networks.blended().into_iter().map(|network| (network, vec![0])).collect();
    Ok(evaluate(&task.trainer, usize::MAX, jobs, Part::Test)?.into_iter().flatten().collect())
}

pub(super) fn copy_networks(networks: Networks) -> Result<Vec<Network<Weights>>> {
    let copy = |stored: Stored<&Weights>| {
        let mut network = stored.seen(&stored.alphas(0))?.map(|weights| Weights::clone(weights));
        network.weights_mut().try_for_each(Weights::fetch)?;
        Ok(network)
    };
    networks.blended().into_iter().map(copy).collect()
}

/// By environment, the shape of the host that runs.
pub(super) fn extents(networks: Networks) -> Vec<Extent> {
    networks.blended().iter().map(|stored| stored.extent(&stored.alphas(0))).collect()
}
