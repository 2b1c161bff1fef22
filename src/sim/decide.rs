//! Decide: one query of the controller for all environments.

use bevy_ecs::prelude::*;
use esper_base::{Error, Result};

use super::components::{Chosen, Environment, Transitions};
use super::resources::{ActiveController, Clock, Rollout, Settings, SuppliedActions};
use crate::control::{Decision, Observations, Round, step_of};

pub(super) fn begin_round(scene: Res<Settings>, clock: Res<Clock>, mut controller: ResMut<ActiveController>) {
    controller.0.begin(&Round { key: clock.key(0), envs: scene.envs });
}

pub(super) fn decide(
    observations: Res<Observations>,
    mut controller: ResMut<ActiveController>,
    mut supplied: ResMut<SuppliedActions>,
    mut rollout: ResMut<Rollout>,
    mut hosts: Query<(&Environment, &mut Chosen, &mut Transitions)>,
) -> Result<()> {
    rollout.is_steered |= supplied.0.is_some();
    let decisions = match supplied.0.take() {
        Some(actions) => actions.into_iter().map(|action| Decision::new(action, "given to step")).collect(),
        None => controller.0.decide(&observations)?,
    };
    let envs = observations.situations().len();
    if decisions.len() != envs {
        return Err(Error::Failure(format!(
            "the controller made {} decisions for {envs} environments",
            decisions.len()
        )));
    }
    for ((env, mut chosen, mut transitions), mut decision) in
        hosts.iter_mut().sort::<&Environment>().zip(decisions)
    {
        transitions.pending.append(&mut decision.steps);
        if transitions.pending.is_empty() {
            let masks = observations.situation(env.index).masks;
            transitions.pending.push(step_of(decision.action, observations.observed(env.index), masks));
        }
        chosen.decision = Some(decision);
    }
    Ok(())
}
