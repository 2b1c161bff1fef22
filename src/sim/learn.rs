//! Learn: the PPO update at a round's end.

use bevy_ecs::prelude::*;
use esper_base::Result;

use super::events::{Event, Journal};
use super::resources::{ActiveController, ActiveTask, Clock, Rollout, Settings};
use crate::control::Observations;
use crate::scene::EpisodeEnd;

pub(super) fn update_policy(
    (scene, clock, task): (Res<Settings>, Res<Clock>, Res<ActiveTask>),
    observations: Res<Observations>,
    mut controller: ResMut<ActiveController>,
    mut rollout: ResMut<Rollout>,
    mut journal: ResMut<Journal>,
) -> Result<()> {
    let Some(trainee) = controller.trainee_mut().filter(|_| !rollout.is_steered) else { return Ok(()) };
    if scene.ppo.episode_end == EpisodeEnd::Truncated {
        for (episode, value) in rollout.episodes.iter_mut().zip(trainee.bootstrap(&observations)?) {
            episode.bootstrap = value;
        }
    }
    if !trainee.is_alone {
        return Ok(());
    }
    let report = trainee.learner.update(&scene, clock.key(0), &rollout.episodes, &task.stop)?;
    journal.events.extend(Event::of_anomalies(&report, clock.round, clock.epoch));
    rollout.update = Some(report);
    Ok(())
}
