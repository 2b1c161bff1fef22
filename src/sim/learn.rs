//! Learn: the PPO update at a round's end.

use bevy_ecs::prelude::*;

use super::events::{Event, Journal, Kind};
use super::resources::{Clock, Engine, Pilot, Rollout, Settings};
use crate::control::Observations;
use crate::error::Result;
use crate::random::Purpose;
use crate::scene::EpisodeEnd;

pub(super) fn update_policy(
    (scene, clock, engine): (Res<Settings>, Res<Clock>, Res<Engine>),
    observations: Res<Observations>,
    mut pilot: ResMut<Pilot>,
    mut rollout: ResMut<Rollout>,
    mut journal: ResMut<Journal>,
) -> Result<()> {
    let Some(trainee) = pilot.trainee_mut() else { return Ok(()) };
    if scene.ppo.episode_end == EpisodeEnd::Truncated {
        for (episode, value) in rollout.episodes.iter_mut().zip(trainee.bootstrap(&observations)?) {
            episode.bootstrap = value;
        }
    }
    let report = trainee.learner.update(
        &rollout.episodes,
        &scene.ppo,
        clock.key(0).stream(Purpose::Minibatches),
        &engine.0.stop,
    )?;
    let event =
        |anomaly| Event { round: clock.round, epoch: clock.epoch, env: None, kind: Kind::Anomaly(anomaly) };
    journal.events.extend(report.anomalies.iter().cloned().map(event));
    rollout.update = Some(report);
    Ok(())
}
