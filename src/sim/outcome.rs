//! Reading results out of the world.

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_base::random::{Key, Purpose};
use esper_data::Part;
use esper_kernels::Evaluation;
use esper_network::{Graft, Network, Weights};

use super::components::{Environment, Slots};
use super::networks::Networks;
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
    /// The parameters of all its seeds.
    pub added_parameters: usize,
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
    hosts: Query<(&Environment, &Signals, Option<&Slots>)>,
) -> Vec<Outcome> {
    let outcome = |(env, signals, slots): (&Environment, &Signals, _)| {
        let seeds = holdings.of(slots, signals);
        Outcome {
            accuracy: signals.accuracy,
            loss: signals.loss,
            score: reward_model.score(signals.accuracy, &seeds),
            added_parameters: seeds.iter().map(|(_, seed)| seed.parameters).sum(),
            reward: rollout.episodes[env.index].steps.iter().map(|step| step.reward).sum(),
        }
    };
    hosts.iter().sort::<&Environment>().map(outcome).collect()
}

pub(super) fn test(task: Res<ActiveTask>, networks: Networks) -> Result<Vec<Evaluation>> {
    let jobs = networks.blended().into_iter().map(|network| (network, vec![0])).collect();
    Ok(task.trainer.evaluate(jobs, Part::Test)?.into_iter().flatten().collect())
}

/// A copy has no weights that read a seed which is left out.
pub(super) fn copy_networks(task: Res<ActiveTask>, networks: Networks) -> Result<Vec<Network<Weights>>> {
    let catalog = &task.catalog;
    let copy = |Network { env, host, seeds }: Network<&Weights>| {
        let held = |slot| seeds.iter().find(|seed| seed.key.slot == slot).map(|seed| seed.key.blueprint);
        let copy = |&Graft { key, role, alpha, weights }: &Graft<&Weights>| {
            let (kept, mut weights) = (catalog.linked(key, held), weights.clone());
            weights.fetch()?;
            if kept != key {
                let unused = Weights::new(catalog.seed(kept), Key::default().stream(Purpose::HostWeights));
                weights.relink(catalog.seed(key), catalog.seed(kept), &unused)?;
            }
            Ok(Graft { key: kept, role, alpha, weights })
        };
        let mut host = host.clone();
        host.fetch()?;
        Ok(Network { env, host, seeds: seeds.iter().map(copy).collect::<Result<_>>()? })
    };
    networks.blended().into_iter().map(copy).collect()
}
