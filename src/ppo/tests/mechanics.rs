use esper_base::archive::Archive;
use esper_base::testing::assert_close;
use rand::RngExt;

use super::probes::Bandit;
use super::*;
use crate::ppo::rollout::{raw_targets, targets};
use crate::ppo::update::Objective;
use crate::scene::OpBaseline;

/// Episodes of different lengths. Op 0 uses head 1; head 2 has one choice; nothing uses head 3.
struct Ragged(Stream, f32);

impl Task for Ragged {
    fn start(stream: Stream) -> Self {
        Self(stream, 0.0)
    }

    fn observe(&self) -> Vec<f32> {
        vec![self.1, 3.0 - 9.0 * self.1]
    }

    fn step(&mut self, choices: &[u8]) -> (f32, bool) {
        self.1 = self.0.random();
        (self.1 + f32::from(choices[0] + choices[1]), self.1 < 0.1)
    }

    fn mask(head: usize, op: usize) -> Option<u64> {
        [Some(0b11), (op == 0).then_some(0b101), Some(0b10), None][head]
    }
}

/// A learner that has had one update, so that its normaliser is at work, and its next round.
pub(super) fn ragged() -> (Learner, Vec<Episode>) {
    let mut learner = learner(spec(2, &[2, 3, 2, 2]), 1);
    let first = play::<Ragged>(&learner.policy, Key::of_run(1), 24, false);
    update(&mut learner, &first, &settings());
    let episodes = play::<Ragged>(&learner.policy, Key::of_run(2), 24, false);
    (learner, episodes)
}

pub(super) fn values(learner: &Learner) -> Vec<f32> {
    learner.policy.values.clone()
}

#[test]
fn the_policy_has_its_documented_size() {
    for name in ["quick", "cifar3slot"] {
        assert_eq!(
            crate::control::policy_spec(&crate::scene::Scene::built_in(name).unwrap()).parameters(),
            929_762
        );
    }
}

#[test]
fn the_first_ratios_are_one_and_the_stored_value_is_the_stored_ops() {
    let ((learner, episodes), settings) = (ragged(), settings());
    let mut targets = targets(&episodes, 24, &settings);
    for (target, step) in targets.iter_mut().flatten().zip(episodes.iter().flat_map(|episode| &episode.steps))
    {
        target.value = step.estimate.value;
    }
    let objective = Objective {
        episodes: &episodes,
        targets,
        settings: &settings,
        entropy_weight: 0.1,
        stop: &Stop::default(),
    };
    let (_, measures) = objective.differentiate(&learner.policy, &(0..24).collect::<Vec<_>>()).unwrap();
    assert!(
        measures.samples.len() > measures.steps
            && measures.samples.iter().all(|sample| (sample.ratio - 1.0).abs() < 1e-4)
    );
    assert!(measures.value_loss < 1e-9, "{}", measures.value_loss);
    // Two open choices of three, and hardly any preference yet.
    assert!(
        measures.samples.iter().all(|sample| sample.head < 2 && (0.5..=1.0001).contains(&sample.entropy))
    );
}

#[test]
fn a_head_without_a_choice_gets_no_gradient_and_padding_no_weight() {
    let ((learner, episodes), settings) = (ragged(), settings());
    let objective = Objective {
        episodes: &episodes,
        targets: targets(&episodes, 24, &settings),
        settings: &settings,
        entropy_weight: 0.1,
        stop: &Stop::default(),
    };
    let gradient =
        |chosen: &[usize]| objective.differentiate(&learner.policy, chosen).unwrap().0.values().to_vec();
    let (short, long) = (0, (0..24).max_by_key(|&episode| episodes[episode].steps.len()).unwrap());
    let lengths = [short, long].map(|episode| episodes[episode].steps.len() as f32);
    assert!(lengths[0] < lengths[1]);
    let (both, alone) = (gradient(&[short, long]), [gradient(&[short]), gradient(&[long])]);
    for entry in &learner.policy.layout.entries.0 {
        let range = entry.place.clone();
        let idle = ["heads.h2", "heads.h3", "embedding"].iter().any(|name| entry.name.starts_with(name));
        assert_eq!(both[range.clone()].iter().all(|&value| value == 0.0), idle, "{}", entry.name);
        if entry.name.starts_with("critic") || entry.name.starts_with("heads.h0") {
            let mean = |at: usize| {
                (lengths[0] * alone[0][at] + lengths[1] * alone[1][at]) / (lengths[0] + lengths[1])
            };
            assert_close(&both[range.clone()], &range.map(mean).collect::<Vec<_>>(), 1e-3, &entry.name);
        }
    }
}

#[test]
fn returns_and_advantages_follow_their_formulas() {
    let step = |reward, value, expected_value| Step {
        reward,
        estimate: Estimate { value, expected_value, ..Estimate::default() },
        ..Step::default()
    };
    let episode = Episode { steps: vec![step(1.0, 2.0, 3.0), step(2.0, 4.0, 1.0)], bootstrap: 8.0 };
    let settings = Ppo {
        gamma: 0.5,
        lambda: 0.75,
        op_baseline: OpBaseline::Expected,
        peer_baseline: false,
        ..Ppo::default()
    };
    let figures = |settings: &Ppo| {
        raw_targets(&episode, |time| episode.steps[time].reward, settings)
            .iter()
            .map(|target| [target.value, target.op_advantage, target.advantage])
            .collect::<Vec<_>>()
    };
    assert_eq!(figures(&settings), [[3.75, 0.75, 1.75], [6.0, 5.0, 2.0]]);
    assert_eq!(figures(&Ppo { op_baseline: OpBaseline::Sampled, ..settings.clone() })[1], [6.0, 2.0, 2.0]);
    // The op advantages have mean 2.875 and deviation 2.125, and a second episode adds no trace to the first.
    let both = targets(&[episode.clone(), episode.clone()], 2, &settings);
    assert_close(
        &[both[0][0].op_advantage, both[0][1].op_advantage, both[0][1].advantage],
        &[-1.0, 1.0, -0.875 / 2.125],
        1e-6,
        "standardised",
    );
    // Luck that every episode shares at a step changes no advantage.
    let round = |luck: f32| {
        [0.0, 1.0, 5.0]
            .map(|own| Episode { steps: vec![step(own, 0.0, 0.0), step(luck, 0.0, 0.0)], bootstrap: 0.0 })
    };
    let advantages = |luck| {
        targets(&round(luck), 3, &Ppo { peer_baseline: true, ..settings.clone() })
            .concat()
            .iter()
            .map(|target| target.advantage)
            .collect::<Vec<_>>()
    };
    assert_close(&advantages(7.0), &advantages(0.0), 1e-5, "peers");
}

#[test]
fn kl_stops_an_update_before_the_step_that_would_pass_it() {
    let (learner, episodes) = ragged();
    let steps = |target_kl| {
        update(&mut learner.clone(), &episodes, &Ppo { target_kl, passes: 3, minibatches: 2, ..settings() })
            .optimizer_steps
    };
    assert_eq!((steps(1e3), steps(1e-7)), (6, 1));
}

#[test]
fn a_non_finite_update_is_skipped_and_turns_on_debug_telemetry_for_a_while() {
    let (mut learner, episodes) = ragged();
    let (before, mut poisoned) = (values(&learner), episodes.clone());
    poisoned[5].steps[0].reward = f32::NAN;
    assert!(update(&mut learner, &poisoned, &settings()).anomalies.contains(&Anomaly::NonFinite));
    assert_eq!(values(&learner), before);
    let calm = Ppo { lr: 1e-9, normalize_observations: false, ..settings() };
    let debugged = [(); 4].map(|()| !update(&mut learner, &episodes, &calm).grad_norms.is_empty());
    assert_eq!(debugged, [true, true, true, false]);
}

#[test]
fn a_wild_ratio_names_its_step_and_a_collapse_is_reported_once() {
    let (mut learner, mut episodes) = ragged();
    episodes[3].steps[0].estimate.log_probs[0] -= 3.0;
    let anomalies = update(&mut learner, &episodes, &Ppo { lr: 1e-9, ..settings() }).anomalies;
    assert!(
        matches!(&anomalies[..], [Anomaly::Ratio { steps }] if steps.len() == 1 && (steps[0].episode, steps[0].step, &*steps[0].head) == (3, 1, "h0"))
    );

    let mut learner = super::learner(spec(1, &[3, 3]), 1);
    let mut collapses = 0;
    for round in 0..30 {
        let episodes = play::<Bandit>(&learner.policy, Key { round, ..Key::default() }, 32, false);
        let anomalies = update(&mut learner, &episodes, &settings()).anomalies;
        collapses += anomalies
            .iter()
            .filter(|anomaly| matches!(anomaly, Anomaly::EntropyCollapse { head, .. } if head == "h0"))
            .count();
    }
    assert_eq!(collapses, 1);
}

#[test]
fn an_empty_mask_is_an_error() {
    let policy = learner(spec(1, &[2]), 1).policy;
    let mut actor = Actor::new(vec![Key::default().stream(Purpose::Actions)], false);
    let error = actor
        .act(&policy, &Inputs { episodes: &[0], observed: &[(&[0.0], &[])], mask: &|_, _, _| Some(0) })
        .unwrap_err();
    assert!(error.to_string().contains("no legal choice"));
}

#[test]
fn a_saved_policy_plays_with_its_own_normaliser() {
    let ((learner, episodes), mut archive) = (ragged(), Archive::default());
    learner.policy.save(&mut archive);
    let mut loaded = Policy::load(learner.policy.spec.clone(), &archive).unwrap();
    assert_eq!(play::<Ragged>(&loaded, Key::of_run(2), 24, false), episodes);
    loaded.normalizers[0] = super::super::normalizer::Normalizer::new(2);
    assert_ne!(play::<Ragged>(&loaded, Key::of_run(2), 24, false), episodes);
}
