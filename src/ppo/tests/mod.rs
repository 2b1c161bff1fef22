//! Small tasks with known answers, played through the same code as the real one.

mod cartpole;
mod formulas;
#[cfg(feature = "libtorch")]
mod gradients;
mod mechanics;
mod offline;
mod per_slot;
#[cfg(feature = "libtorch")]
mod per_slot_reference;
#[cfg(feature = "libtorch")]
mod player;
mod probes;
#[cfg(feature = "libtorch")]
mod reference;
mod tasks;

use esper_base::Stop;
use esper_base::random::{Key, Purpose, Stream};

use super::*;
use crate::scene::Ppo;

trait Task {
    fn start(stream: Stream) -> Self;
    fn observe(&self) -> Vec<f32>;
    /// The reward, and whether the episode has ended.
    fn step(&mut self, choices: &[u8]) -> (f32, bool);

    /// Whether an episode that has ended was only cut short.
    fn truncated(&self) -> bool {
        false
    }

    fn mask(head: usize, _op: usize) -> Option<u64> {
        (head == 0).then_some(0b11)
    }
}

fn spec(observation: usize, heads: &[usize]) -> Spec {
    let head = |(index, &choices): (usize, &usize)| HeadSpec {
        name: format!("h{index}"),
        choices,
        hidden: vec![64],
        entropy_weight: 1.0,
        prior: Vec::new(),
    };
    let sizes = FlatSizes { observation, tokens: 0, vocabulary: 0, embedding: 1, leading_heads: 2 };
    Spec {
        body: BodySpec::Flat(sizes),
        width: 64,
        critic_hidden: 64,
        heads: heads.iter().enumerate().map(head).collect(),
    }
}

/// With tokens, and no size that fills a block.
#[cfg(feature = "libtorch")]
fn odd_spec() -> Spec {
    let sizes = FlatSizes { observation: 7, tokens: 2, vocabulary: 5, embedding: 3, leading_heads: 2 };
    let mut spec = Spec { body: BodySpec::Flat(sizes), width: 37, ..spec(7, &[6, 3, 19]) };
    spec.heads[2].hidden = vec![21, 9];
    spec
}

fn learner(spec: Spec, seed: u64) -> Learner {
    Learner::new(Policy::new(spec, 0.0, Key::of_run(seed).stream(Purpose::PolicyWeights)))
}

fn settings() -> Ppo {
    Ppo { lr: 2e-3, entropy: 0.0, lambda: 0.9, value_weight: 0.5, ..Ppo::default() }
}

fn play<T: Task>(policy: &Policy, key: Key, count: usize, greedy: bool) -> Vec<Episode> {
    let streams = |purpose| (0..count).map(move |env| Key { env, ..key }.stream(purpose));
    let mut tasks: Vec<T> = streams(Purpose::Batches).map(T::start).collect();
    let mut actor = Actor::new(streams(Purpose::Actions).collect(), greedy);
    // `Some(false)` once an episode has ended, and `Some(true)` once it has its bootstrap.
    let (mut episodes, mut ended) = (vec![Episode::default(); count], vec![None; count]);
    while ended.iter().any(|&state| state != Some(true)) {
        let observations: Vec<Vec<f32>> = tasks.iter().map(T::observe).collect();
        let draws = actor
            .act(
                policy,
                &Inputs {
                    episodes: &Vec::from_iter(0..count),
                    observed: &observations.iter().map(|row| (&row[..], &[][..])).collect::<Vec<_>>(),
                    mask: &|_, head, choices| T::mask(head, usize::from(choices[0])),
                },
            )
            .unwrap();
        for (env, (Draw { choices, masks, estimate, .. }, observation)) in
            draws.into_iter().zip(observations).enumerate()
        {
            match ended[env] {
                None => {
                    let (reward, done) = tasks[env].step(&choices);
                    episodes[env].steps.push(Step {
                        observation,
                        tokens: Default::default(),
                        choices,
                        masks,
                        estimate,
                        reward,
                        continues: false,
                    });
                    ended[env] = done.then(|| !tasks[env].truncated());
                }
                Some(false) => (episodes[env].bootstrap, ended[env]) = (estimate.value, Some(true)),
                Some(true) => {}
            }
        }
    }
    episodes
}

fn update(learner: &mut Learner, episodes: &[Episode], settings: &Ppo) -> Report {
    learner
        .update(
            episodes,
            episodes.len(),
            settings,
            Key::default().stream(Purpose::Minibatches),
            &Stop::default(),
        )
        .unwrap()
}

/// Trains for `rounds` rounds of 32 episodes, and returns the greedy policy's episodes.
fn trained<T: Task>(spec: Spec, settings: &Ppo, rounds: usize) -> Vec<Episode> {
    let mut learner = learner(spec, 1);
    for round in 0..rounds {
        let episodes = play::<T>(&learner.policy, Key { round, ..Key::of_run(1) }, 32, false);
        update(&mut learner, &episodes, settings);
    }
    play::<T>(&learner.policy, Key::of_run(2), 32, true)
}

fn mean_return(episodes: &[Episode]) -> f32 {
    episodes.iter().flat_map(|episode| &episode.steps).map(|step| step.reward).sum::<f32>()
        / episodes.len() as f32
}
