//! Record: the rollout buffer and the epoch's events.

use bevy_ecs::prelude::*;

use super::components::{Chosen, Environment, Taken, TrainLoss, Transitions};
use super::events::{Event, Journal, Kind, StageChange};
use super::govern::{DivergenceMonitor, Verdict};
use super::resources::{ActiveController, ActiveTask, Clock, Rollout, Settings};
use crate::control::{Observations, ROLLBACK_PENALTY, Reason, labelled_probabilities};
use crate::lifecycle::{SeedStage, SeedView};
use crate::ppo::Estimate;
use crate::scene::{Blueprint, EventLevel};

pub(super) fn fill_rollout(
    mut rollout: ResMut<Rollout>,
    mut hosts: Query<(&Environment, &mut Transitions, &DivergenceMonitor)>,
) {
    for (env, mut transitions, monitor) in &mut hosts {
        let steps = &mut rollout.episodes[env.index].steps;
        steps.append(&mut transitions.completed);
        // The decision before the first bad epoch pays.
        if let Verdict::Diverged { first_bad_epoch: epoch @ 2.., .. } = monitor.verdict {
            let paying = steps.iter_mut().filter(|step| !step.continues).nth(epoch - 2);
            paying.into_iter().for_each(|step| step.reward -= ROLLBACK_PENALTY);
        }
    }
}

pub(super) fn emit_events(
    (scene, clock, task, controller): (Res<Settings>, Res<Clock>, Res<ActiveTask>, Res<ActiveController>),
    (observations, rollout): (Res<Observations>, Res<Rollout>),
    mut hosts: Query<(&Environment, &TrainLoss, &DivergenceMonitor, &mut Chosen)>,
    journal: ResMut<Journal>,
) {
    let debugging = controller.trainee().is_some_and(|trainee| trainee.learner.read().is_debugging());
    let level = match scene.telemetry.events {
        _ if !scene.telemetry.logs_in_full(clock.round) => EventLevel::Anomalies,
        // An anomaly raises the detail only where every epoch is logged, so a quiet log stays small.
        level if debugging && level >= EventLevel::Epochs => EventLevel::Debug,
        level => level,
    };
    let Journal { changes, events, .. } = journal.into_inner();
    events.clear();
    changes.sort_by_key(|change| change.place);
    let mut changes = changes.drain(..).peekable();
    for (env, train_loss, monitor, mut chosen) in hosts.iter_mut().sort::<&Environment>() {
        let mut emit = |kind: Kind| {
            if kind.level() <= level {
                events.push(Event { round: clock.round, epoch: clock.epoch, env: Some(env.index), kind });
            }
        };
        if let Verdict::Diverged { cause, first_bad_epoch } = monitor.verdict {
            let penalty = if first_bad_epoch > 1 { ROLLBACK_PENALTY } else { 0.0 };
            emit(Kind::Rollback { cause, first_bad_epoch, penalty });
        }
        let situation = observations.situation(env.index);
        let (val_loss, val_accuracy) = (situation.signals.loss, situation.signals.accuracy);
        let reward = rollout.episodes[env.index].steps.last().map(|step| step.reward);
        emit(Kind::Epoch { train_loss: train_loss.0, val_loss, val_accuracy, reward });
        for (slot, view) in situation.slots.iter().enumerate() {
            if let Some(seed) = &view.seed {
                emit(telemetry(slot, view.stage, seed, task.catalog.host.parameters()));
            }
        }
        for Taken { decision, succeeded, is_forced } in
            chosen.taken.drain(..).filter(|taken| Kind::level_of(taken.decision.action) <= level)
        {
            let reason = decision.explain(&situation, observations.layout(env.index));
            emit(Kind::Decision { action: decision.action, succeeded, forced: is_forced, reason });
            if let (Reason::Policy(draw), EventLevel::Debug) = (decision.reason, level) {
                let (probabilities, labels) =
                    labelled_probabilities(&draw, observations.space(), &task.catalog);
                let Estimate { value, expected_value, .. } = draw.estimate;
                emit(Kind::Policy { value, expected_value, probabilities, labels });
            }
        }
        while let Some(StageChange { place, blueprint, from, to, channels }) =
            changes.next_if(|change| change.place.env == env.index)
        {
            emit(Kind::Stage {
                slot: place.slot,
                blueprint: blueprint.map(Blueprint::name),
                from,
                to,
                channels: (channels != 0).then_some(channels),
            });
        }
    }
}

fn telemetry(slot: usize, stage: SeedStage, seed: &SeedView, host_parameters: usize) -> Kind {
    Kind::Seed {
        slot,
        blueprint: seed.blueprint,
        blend: seed.blend,
        stage,
        epochs_in_stage: seed.epochs_in_stage,
        gain_in_stage: seed.gain_in_stage,
        alpha: seed.alpha,
        contribution: seed.contribution_age.map(|_| seed.contribution),
        contribution_age: seed.contribution_age.filter(|&age| age > 0 && stage.is_live()),
        grad_norm: seed.gradients.norm,
        grad_health: seed.gradients.health,
        grad_vanishing: seed.gradients.vanishing,
        grad_exploding: seed.gradients.exploding,
        grad_ratio: seed.gradients.ratio,
        parameters: seed.parameters,
        host_parameters,
    }
}
