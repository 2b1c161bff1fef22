//! The update's terms against values worked out by hand.

use esper_base::testing::assert_close;

use super::mechanics::{ragged, values};
use super::*;
use crate::ppo::adam::{Adam, Gradient};
use crate::ppo::diagnostics::Measures;
use crate::ppo::rollout::{StepTarget, targets};
use crate::ppo::update::Objective;

/// Differentiates a whole round in which `target` gives every step's.
fn differentiate(
    (policy, episodes): (&Policy, &[Episode]),
    settings: &Ppo,
    target: impl Fn(&Step) -> StepTarget,
) -> (Gradient, Measures) {
    let targets = episodes.iter().map(|episode| episode.steps.iter().map(&target).collect()).collect();
    let objective = Objective { episodes, targets, settings, entropy_weight: 0.1, stop: &Stop::default() };
    objective.differentiate(policy, &(0..episodes.len()).collect::<Vec<_>>()).unwrap()
}

#[test]
fn each_head_takes_the_worse_of_its_plain_and_clipped_gain_over_its_own_steps() {
    let (learner, played) = ragged();
    let settings = Ppo { clip: 0.2, ..settings() };
    // The op's advantage is 1, and the other head's is -3.
    for (ratio, gains) in [(2.0_f32, 1.2 - 3.0 * 2.0), (0.5, 0.5 - 3.0 * 0.8), (1.1, 1.1 - 3.0 * 1.1)] {
        let mut episodes = played.clone();
        let steps = episodes.iter_mut().flat_map(|episode| &mut episode.steps);
        steps.flat_map(|step| &mut step.estimate.log_probs).for_each(|log| *log -= ratio.ln());
        let target = |_: &Step| StepTarget { value: 0.0, op_advantage: 1.0, advantage: -3.0 };
        let (_, measures) = differentiate((&learner.policy, &episodes), &settings, target);
        assert_close(&[measures.policy_loss], &[-gains], 1e-4, ratio);
    }
}

#[test]
fn the_entropy_bonus_is_largest_at_the_prior() {
    let (_, episodes) = ragged();
    // The gradient of the bonus alone, for a policy that starts at a prior of this strength.
    let pull = |strength: f64| {
        let mut spec = ragged().0.policy.spec;
        spec.heads[0].prior = vec![1.0, -0.5];
        let policy = Policy::new(spec, strength, Key::of_run(1).stream(Purpose::PolicyWeights));
        let settings = Ppo { prior: Some(1.0), value_weight: 0.0, ..settings() };
        differentiate((&policy, &episodes), &settings, |_| StepTarget::default()).1.grad_norm
    };
    let [flat, at_prior, beyond] = [0.0, 1.0, 2.0].map(pull);
    assert!(at_prior < 0.25 * flat.min(beyond), "{flat}, {at_prior}, {beyond}");
}

#[test]
fn value_clipping_takes_the_larger_error() {
    let (learner, mut episodes) = ragged();
    // The critic now seems to have risen by 1, which clipping cuts to a quarter.
    episodes.iter_mut().flat_map(|episode| &mut episode.steps).for_each(|step| step.estimate.value -= 1.0);
    for (value_clip, rise, error) in [(None, 3.0, 2.0_f32), (Some(0.25), 3.0, 2.75), (Some(0.25), -3.0, 4.0)]
    {
        let target = |step: &Step| StepTarget { value: step.estimate.value + rise, ..StepTarget::default() };
        let (_, measures) =
            differentiate((&learner.policy, &episodes), &Ppo { value_clip, ..settings() }, target);
        assert_close(&[measures.value_loss], &[0.5 * error * error], 1e-4, (value_clip, rise));
    }
}

#[test]
fn the_entropy_bonus_pulls_towards_uniform_by_each_heads_weight() {
    let ((mut learner, episodes), settings) = (ragged(), Ppo { value_weight: 0.0, ..settings() });
    let bonus = |policy: &Policy| {
        let (gradient, measures) = differentiate((policy, &episodes), &settings, |_| StepTarget::default());
        let entropy = measures.samples.iter().map(|sample| sample.entropy).sum::<f32>();
        (gradient, entropy / measures.samples.len() as f32)
    };
    let ((gradient, before), mut stepped) = (bonus(&learner.policy), learner.clone().policy);
    let plain = gradient.values().to_vec();
    Adam::new(plain.len()).step(&mut stepped, gradient, 1e-4, 1e9);
    assert!(bonus(&stepped).1 > before);

    learner.policy.spec.heads.iter_mut().for_each(|head| head.entropy_weight = 1.5);
    let scaled: Vec<f32> = plain.iter().map(|value| 1.5 * value).collect();
    assert_close(bonus(&learner.policy).0.values(), &scaled, 1e-3, "weighted");

    let uniform = bonus(&super::learner(learner.policy.spec.clone(), 1).policy).1;
    assert_close(&[uniform], &[1.0], 1e-3, "entropy as a share of its most");
}

#[test]
fn the_entropy_bonus_anneals_to_its_floor() {
    let (mut learner, episodes) = ragged();
    let settings =
        Ppo { entropy: 0.5, entropy_floor: 0.1, entropy_anneal_updates: Some(4), passes: 1, ..settings() };
    let weights = [(); 5].map(|()| update(&mut learner, &episodes[..2], &settings).entropy_weight);
    assert_close(&weights, &[0.4, 0.3, 0.2, 0.1, 0.1], 1e-6, "from the second update");
}

#[test]
fn an_update_stops_at_one_and_a_half_times_the_target_kl() {
    let (learner, episodes) = ragged();
    let report = |target_kl| {
        update(&mut learner.clone(), &episodes, &Ppo { target_kl, passes: 2, minibatches: 1, ..settings() })
    };
    // The first of the two minibatches has none.
    let kl = 2.0 * f64::from(report(1e3).approx_kl);
    assert_eq!([1.45, 1.55].map(|times| report(kl / times).optimizer_steps), [2, 1]);
}

#[test]
fn adam_corrects_both_moments_and_clips() {
    let mut learner = learner(spec(1, &[2]), 1);
    let before = values(&learner);
    let (mut adam, root) = (Adam::new(before.len()), (before.len() as f64).sqrt());
    // The first is clipped to 3.
    for gradient in [30.0, -1.0] {
        adam.step(&mut learner.policy, Gradient::sum(vec![vec![gradient; before.len()]]), 0.1, 3.0 * root);
    }
    let falls: Vec<f32> = before.iter().zip(values(&learner)).map(|(before, after)| before - after).collect();
    assert_close(&falls, &vec![0.1 * 1.400_22; before.len()], 1e-3, "two steps");
}

#[test]
fn the_expected_value_weighs_each_op_by_its_probability() {
    let policy = ragged().0.policy;
    let streams = (0..64).map(|env| Key { env, ..Key::default() }.stream(Purpose::Actions)).collect();
    let episodes = Vec::from_iter(0..64);
    let inputs = Inputs {
        episodes: &episodes,
        observed: &[(&[0.5; 2][..], &[][..]); 64],
        mask: &|_, head, _| (head == 0).then_some(0b11),
    };
    let draws = Actor::new(streams, false).act(&policy, &inputs).unwrap();
    let [first, second] =
        [0, 1].map(|op| draws.iter().find(|draw| draw.choices[0] == op).unwrap().estimate.value);
    let share = draws[0].probabilities[0][0];
    assert!(((share - 0.5) * (first - second)).abs() > 1e-3, "a plain mean would pass");
    assert_close(&[draws[0].estimate.expected_value], &[share * first + (1.0 - share) * second], 1e-5, "V");
}

#[test]
fn an_episode_is_no_part_of_its_own_baseline() {
    let alone = &ragged().1[..1];
    let [with, without] =
        [true, false].map(|peer_baseline| targets(alone, 1, &Ppo { peer_baseline, ..settings() }));
    assert_eq!(with, without);
}

#[test]
fn no_time_passes_between_the_steps_of_one_epoch() {
    let step = |reward, continues, value| {
        let estimate = Estimate { value, expected_value: value, ..Estimate::default() };
        Step { reward, continues, estimate, ..Step::default() }
    };
    let settings = Ppo { gamma: 0.5, lambda: 0.25, peer_baseline: false, ..settings() };
    let steps =
        vec![step(0.0, true, 7.0), step(1.0, false, 5.0), step(0.0, true, 8.0), step(4.0, false, 3.0)];
    let found = targets(&[Episode { steps, bootstrap: 0.0 }], 1, &settings).concat();
    // The first epoch's return mixes the second's with the value at that one's start.
    let first = 1.0 + 0.5 * (0.25 * 4.0 + 0.75 * 8.0);
    assert_eq!(Vec::from_iter(found.iter().map(|target| target.value)), [first, first, 4.0, 4.0]);
}

#[test]
fn luck_that_peers_share_in_an_epoch_cancels_however_many_steps_each_took() {
    let advantages = |luck: f32| {
        let step = |reward, continues| Step { reward, continues, ..Step::default() };
        let brief = vec![step(1.0 + luck, false), step(2.0, false)];
        let long = vec![step(0.0, true), step(0.0, true), step(luck, false), step(5.0, false)];
        let found = targets(&[brief, long].map(|steps| Episode { steps, bootstrap: 0.0 }), 2, &settings());
        Vec::from_iter(found.concat().iter().map(|target| target.advantage))
    };
    assert_close(&advantages(9.0), &advantages(0.0), 1e-5, "advantages");
}
