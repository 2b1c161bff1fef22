use rand::RngExt;

use super::*;
use crate::scene::OpBaseline;

/// Op 1 pays, whatever its other head chooses.
pub(super) struct Bandit;

impl Task for Bandit {
    fn start(_: Stream) -> Self {
        Self
    }

    fn observe(&self) -> Vec<f32> {
        vec![1.0]
    }

    fn step(&mut self, choices: &[u8]) -> (f32, bool) {
        (f32::from(choices[0] == 1), true)
    }

    fn mask(head: usize, op: usize) -> Option<u64> {
        (head == 0 || op == 1).then_some(0b111)
    }
}

#[test]
fn a_bandit_where_only_the_op_matters_is_learned() {
    for op_baseline in [OpBaseline::Expected, OpBaseline::Sampled] {
        let episodes = trained::<Bandit>(spec(1, &[3, 3]), &Ppo { op_baseline, ..settings() }, 20);
        assert_eq!(mean_return(&episodes), 1.0);
        assert!(
            op_baseline == OpBaseline::Sampled || episodes[0].steps[0].estimate.log_probs[0].exp() > 0.95
        );
    }
}

/// Shows a cue in its first step, and pays for naming it `DELAY` steps later.
pub(super) struct Recall<const DELAY: usize> {
    cue: u8,
    time: usize,
}

impl<const DELAY: usize> Task for Recall<DELAY> {
    fn start(mut stream: Stream) -> Self {
        Self { cue: stream.random_range(0..2), time: 0 }
    }

    fn observe(&self) -> Vec<f32> {
        vec![if self.time == 0 { 2.0 * f32::from(self.cue) - 1.0 } else { 0.0 }, self.time as f32]
    }

    fn step(&mut self, choices: &[u8]) -> (f32, bool) {
        self.time += 1;
        (f32::from(self.time > DELAY && choices[0] == self.cue), self.time > DELAY)
    }
}

#[test]
fn the_observation_is_used() {
    assert_eq!(mean_return(&trained::<Recall<0>>(spec(2, &[2]), &settings(), 15)), 1.0);
}

#[test]
fn a_cue_is_remembered() {
    assert_eq!(mean_return(&trained::<Recall<4>>(spec(2, &[2]), &settings(), 40)), 1.0);
}

/// The first op takes 0.6 now, or 1 a step later.
struct Patience(Vec<u8>);

impl Task for Patience {
    fn start(_: Stream) -> Self {
        Self(Vec::new())
    }

    fn observe(&self) -> Vec<f32> {
        vec![self.0.len() as f32]
    }

    fn step(&mut self, choices: &[u8]) -> (f32, bool) {
        self.0.push(choices[0]);
        match self.0[..] {
            [0] => (0.6, true),
            [_] => (0.0, false),
            _ => (1.0, true),
        }
    }
}

#[test]
fn the_discount_decides_between_now_and_later() {
    for (gamma, steps, value) in [(0.3, 1, 0.6), (0.9, 2, 0.9)] {
        let episode = trained::<Patience>(spec(1, &[2]), &Ppo { gamma, ..settings() }, 40).remove(0);
        assert_eq!(episode.steps.len(), steps);
        assert!((episode.steps[0].estimate.value - value).abs() < 0.05, "{:?}", episode.steps[0].estimate);
    }
}

/// Pays when the third head repeats the second, which is all that it can go by.
struct Echo;

impl Task for Echo {
    fn start(_: Stream) -> Self {
        Self
    }

    fn observe(&self) -> Vec<f32> {
        vec![1.0]
    }

    fn step(&mut self, choices: &[u8]) -> (f32, bool) {
        (f32::from(choices[1] == choices[2]), true)
    }

    fn mask(head: usize, _: usize) -> Option<u64> {
        Some(if head == 0 { 1 } else { 0b111 })
    }
}

#[test]
fn a_later_head_sees_what_a_leading_head_chose() {
    let mut spec = spec(1, &[1, 3, 3]);
    // The bonus keeps the second head from settling on one choice that the third could learn blind.
    (spec.heads[1].entropy_weight, spec.heads[2].entropy_weight) = (1.0, 0.0);
    let mut learner = learner(spec, 1);
    let round =
        |learner: &Learner, round| play::<Echo>(&learner.policy, Key { round, ..Key::of_run(1) }, 64, false);
    for number in 0..25 {
        let episodes = round(&learner, number);
        update(&mut learner, &episodes, &Ppo { entropy: 5.0, entropy_anneal_updates: None, ..settings() });
    }
    let episodes = round(&learner, 99);
    assert!(
        mean_return(&episodes) > 0.9
            && (0..3).all(|choice| episodes.iter().any(|episode| episode.steps[0].choices[1] == choice))
    );
}
