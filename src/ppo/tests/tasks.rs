//! Rounds of several tasks.

use esper_base::testing::assert_close;

use super::*;
use crate::ppo::rollout::targets;

fn episode(rewards: &[f32]) -> Episode {
    Episode {
        steps: rewards.iter().map(|&reward| Step { reward, ..Step::default() }).collect(),
        bootstrap: 0.0,
    }
}

#[test]
fn each_task_has_its_own_baseline_and_scale_but_faint_ones_are_not_blown_up() {
    let task = |offset: f32, scale: f32| [-1.0, 0.0, 1.0].map(|own| episode(&[offset + scale * own]));
    let round = [task(0.0, 1.0), task(50.0, 1.0), task(-7.0, 10.0), task(3.0, 0.01), task(0.0, 1.0)].concat();
    let advantages: Vec<f32> =
        targets(&round, 3, &settings()).concat().iter().map(|target| target.advantage).collect();
    let expected =
        [1.0, 1.0, 1.0, 0.01, 1.0].map(|scale| [-1.0, 0.0, 1.0].map(|own| own * scale * 1.5_f32.sqrt()));
    assert_close(&advantages, expected.as_flattened(), 1e-4, "by task");
}

#[test]
fn tasks_that_were_played_all_alike_teach_nothing_even_when_they_are_most() {
    let mut alike = episode(&[1.0]);
    alike.steps[0].estimate.expected_value = 1e-4;
    let round = [vec![alike; 6], vec![episode(&[0.0]), episode(&[1.0])]].concat();
    let advantages: Vec<f32> =
        targets(&round, 2, &settings()).concat().iter().map(|target| target.advantage).collect();
    assert_close(&advantages, &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0, 1.0], 0.01, "two to a task");
}

#[test]
fn relative_returns_pay_an_episodes_lead_over_its_task_at_its_end() {
    let round =
        [episode(&[5.0, 1.0]), episode(&[-3.0, 5.0]), episode(&[1.0, 1.0, 1.0]), episode(&[0.0, 0.0, 9.0])];
    let settings = Ppo { relative_returns: true, gamma: 1.0, lambda: 0.5, ..settings() };
    let returns: Vec<f32> =
        targets(&round, 2, &settings).concat().iter().map(|target| target.value).collect();
    assert_eq!(returns, [1.0, 2.0, -1.0, -2.0, -0.75, -1.5, -3.0, 0.75, 1.5, 3.0]);
}

#[test]
fn the_rate_anneals_to_a_tenth() {
    let (trained, episodes) = super::mechanics::ragged();
    let mut learner = Learner::new(trained.policy);
    let settings = Ppo {
        lr: 1e-4,
        lr_anneal_updates: Some(2),
        passes: 1,
        minibatches: 1,
        normalize_observations: false,
        ..settings()
    };
    // Adam's first steps on one batch move the steadiest parameter by the rate.
    let mut largest_move = |_| {
        let before = learner.policy.values.clone();
        update(&mut learner, &episodes, &settings);
        before
            .iter()
            .zip(&learner.policy.values)
            .map(|(then, now)| (now - then).abs() * 1e4)
            .fold(0.0, f32::max)
    };
    assert_close(&[(); 4].map(&mut largest_move), &[1.0, 0.55, 0.1, 0.1], 0.02, "moves");
}
