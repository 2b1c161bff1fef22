//! Decide: one query of the controller for all environments.

use bevy_ecs::prelude::*;

use super::components::{Chosen, Environment, Transitions};
use super::resources::{Clock, Pilot, Settings};
use crate::control::{Observations, Reason, Round};
use crate::error::{Error, Result};
use crate::lifecycle::HEADS;
use crate::ppo::{Estimate, Step};

pub(super) fn begin_round(scene: Res<Settings>, clock: Res<Clock>, mut pilot: ResMut<Pilot>) {
    pilot.0.begin(&Round { key: clock.key(0), envs: scene.envs });
}

pub(super) fn decide(
    observations: Res<Observations>,
    mut pilot: ResMut<Pilot>,
    mut hosts: Query<(&Environment, &mut Chosen, &mut Transitions)>,
) -> Result<()> {
    let (decisions, envs) = (pilot.0.decide(&observations)?, observations.situations().len());
    if decisions.len() != envs {
        return Err(Error::Failure(format!(
            "the controller made {} decisions for {envs} environments",
            decisions.len()
        )));
    }
    for ((env, mut chosen, mut transitions), decision) in
        hosts.iter_mut().sort::<&Environment>().zip(decisions)
    {
        let ((features, blueprints), masks) =
            (observations.row(env.index), observations.situation(env.index).masks);
        transitions.pending = Some(Step {
            observation: features.to_vec(),
            tokens: blueprints.into(),
            choices: decision.action.choices().into(),
            masks: HEADS.map(|head| masks.of_head(head, decision.action.op())).into(),
            estimate: match &decision.reason {
                Reason::Policy(draw) => draw.estimate.clone(),
                Reason::Rule(_) => Estimate::default(),
            },
            reward: 0.0,
        });
        chosen.0 = Some(decision);
    }
    Ok(())
}
