use super::*;
use crate::control::{Signals, Standing};
use crate::lifecycle::SeedStage;
use crate::sim::components::Snapshot;
use crate::sim::govern::{DivergenceMonitor, Verdict};

#[test]
fn three_bad_epochs_running_or_one_nan_are_a_divergence() {
    let verdict = |losses: &[f32]| {
        let mut monitor = DivergenceMonitor::default();
        losses.iter().enumerate().for_each(|(index, &loss)| monitor.review(index + 1, loss, true));
        if let Verdict::Diverged { first_bad_epoch, .. } = monitor.verdict {
            Some(first_bad_epoch)
        } else {
            None
        }
    };
    assert_eq!(verdict(&[1.0, 1.1, 4.0, 4.0, 4.0]), Some(3));
    assert_eq!((verdict(&[1.0, f32::NAN]), verdict(&[1.0, 9.0, f32::INFINITY])), (Some(2), Some(2)));
    assert_eq!(verdict(&[1.0, 1.1, 4.0, 4.0, 1.0, 4.0]), None, "not running");
    assert_eq!(verdict(&[1.0, 1.0, 2.9, 2.9, 2.9]), None, "under 3 times the mean");
    assert_eq!(verdict(&[2.0, 0.1, 0.1, 2.5, 2.5, 2.5]), None, "within 6 deviations");
}

/// Runs an epoch, and returns what the first environment's reward would be with no penalty.
fn plain_reward(simulation: &mut Simulation) -> f32 {
    let standing = |simulation: &mut Simulation| {
        *simulation
            .world
            .query::<(&Environment, &Standing)>()
            .iter(&simulation.world)
            .min_by_key(|(env, _)| **env)
            .unwrap()
            .1
    };
    let before = standing(simulation);
    simulation.run_epoch().unwrap();
    let after = standing(simulation);
    simulation.world.resource::<RewardModel>().reward(before, after)
}

#[test]
fn a_rollback_restores_one_host_and_prunes_its_live_seeds() {
    let scene = scene(&["epochs=20", GROW_ALL]);
    let [mut hurt, mut whole] = [(); 2].map(|()| simulation(&scene));
    whole.run_epochs(14);
    hurt.run_epochs(13);
    let healthy = [None, Some(0)].map(|slot| hurt.weights(slot).clone());
    hurt.weights(Some(2)).values.fill(f32::NAN);
    let reward = plain_reward(&mut hurt);

    for (slot, healthy) in [None, Some(0)].into_iter().zip(healthy) {
        let restored = hurt.weights(slot);
        assert_eq!((&restored.values, &restored.statistics), (&healthy.values, &healthy.statistics));
        assert!(restored.momentum.iter().all(|&value| value == 0.0));
    }
    assert_eq!(
        hurt.slots().iter().map(|slot| slot.stage).collect::<Vec<_>>(),
        [SeedStage::Fossilized, SeedStage::Pruned, SeedStage::Pruned]
    );
    let signals = *hurt.observations().situation(0).signals;
    assert!(signals.epoch == 14 && signals.loss.is_finite() && signals.loss_fall.is_finite());
    assert_eq!(hurt.episodes()[0].steps[12].reward, reward - 1.0);
    assert_eq!(
        (&hurt.episodes()[1], hurt.observations().row(1)),
        (&whole.episodes()[1], whole.observations().row(1))
    );
}

#[test]
fn a_soaring_loss_is_never_snapshotted_and_blames_the_decision_before_it() {
    let mut simulation = simulation(&scene(&["envs=1"]));
    simulation.run_epochs(4);
    let (healthy, loss) =
        (simulation.weights(None).values.clone(), simulation.observations().situation(0).signals.loss);
    *simulation.weights(None).values.last_mut().unwrap() = 1e3;
    let rewards = [(); 3].map(|()| {
        let reward = plain_reward(&mut simulation);
        assert_eq!(
            simulation.world.query::<&Snapshot>().single(&simulation.world).unwrap().0.values,
            healthy
        );
        reward
    });
    assert_eq!(simulation.world.query::<&Signals>().single(&simulation.world).unwrap().loss, loss);
    let paid: Vec<f32> = simulation.episodes()[0].steps[3..].iter().map(|step| step.reward).collect();
    assert_eq!(paid, [rewards[0] - 1.0, rewards[1], rewards[2]]);
}

#[test]
fn a_seed_that_is_not_finite_is_caught_before_it_reaches_the_host() {
    let mut simulation = simulation(&scene(&["envs=1", GROW_ALL]));
    simulation.run_epochs(2);
    simulation.weights(Some(0)).values[0] = f32::NAN;
    simulation.run_epochs(1);
    assert_eq!((simulation.census().1, simulation.slots()[0].stage), (1, SeedStage::Pruned));
}

#[test]
fn the_events_account_for_the_penalty_of_a_decision_that_was_already_logged() {
    let mut simulation = simulation(&scene(&["envs=1"]));
    simulation.run_epochs(4);
    let earlier = simulation.outcomes().unwrap()[0].reward;
    *simulation.weights(None).values.last_mut().unwrap() = 1e3;
    let events = serde_json::json!(simulation.round_events());
    let sum =
        |key| events.as_array().unwrap().iter().filter_map(|event| event[key].as_f64()).sum::<f64>() as f32;
    assert_eq!(sum("penalty"), 1.0);
    let paid = simulation.outcomes().unwrap()[0].reward;
    esper_base::testing::assert_close(
        &[earlier + sum("reward") - sum("penalty")],
        &[paid],
        1e-5,
        "the episode's reward",
    );
}
