//! CartPole-v1, from Barto, Sutton and Anderson's equations and Gymnasium's constants.
//! These take minutes: `cargo test --release cartpole -- --ignored --nocapture`.

use rand::RngExt;

use super::*;

const LIMIT: usize = 500;
const BUDGET: usize = 500_000;
/// A step pays this much, which keeps returns near 1.
const REWARD: f32 = 0.02;

struct CartPole<const VELOCITIES: bool> {
    /// Position, velocity, angle, angular velocity.
    state: [f64; 4],
    steps: usize,
}

impl<const VELOCITIES: bool> CartPole<VELOCITIES> {
    fn has_fallen(&self) -> bool {
        self.state[0].abs() > 2.4 || self.state[2].abs() > 12_f64.to_radians()
    }
}

impl<const VELOCITIES: bool> Task for CartPole<VELOCITIES> {
    fn start(mut stream: Stream) -> Self {
        Self { state: [(); 4].map(|()| stream.random_range(-0.05..0.05)), steps: 0 }
    }

    fn observe(&self) -> Vec<f32> {
        self.state.iter().step_by(if VELOCITIES { 1 } else { 2 }).map(|&value| value as f32).collect()
    }

    fn step(&mut self, choices: &[u8]) -> (f32, bool) {
        let (gravity, mass, pole_mass, half_length, seconds) = (9.8, 1.1, 0.1, 0.5, 0.02);
        let [_, velocity, angle, spin] = self.state;
        let (force, (sin, cos)) = (if choices[0] == 1 { 10.0 } else { -10.0 }, angle.sin_cos());
        let push = (force + pole_mass * half_length * spin * spin * sin) / mass;
        let torque =
            (gravity * sin - cos * push) / (half_length * (4.0 / 3.0 - pole_mass * cos * cos / mass));
        let rates = [velocity, push - pole_mass * half_length * torque * cos / mass, spin, torque];
        self.state.iter_mut().zip(rates).for_each(|(value, rate)| *value += seconds * rate);
        self.steps += 1;
        (REWARD, self.has_fallen() || self.steps == LIMIT)
    }

    fn truncated(&self) -> bool {
        !self.has_fallen()
    }
}

/// For each of 3 seeds, trains until the policy as it samples reaches `goal` on 100 fresh episodes.
fn assert_solved<const VELOCITIES: bool>(goal: f32) {
    let settings =
        Ppo { lr: 1e-3, gamma: 0.98, lambda: 0.9, passes: 8, minibatches: 2, entropy: 0.0, ..Ppo::default() };
    for seed in 1..=3 {
        let (mut learner, mut steps) = (learner(spec(if VELOCITIES { 4 } else { 2 }, &[2]), seed), 0);
        for round in 0.. {
            let key = Key { round, ..Key::of_run(seed) };
            let episodes = play::<CartPole<VELOCITIES>>(&learner.policy, key, 8, false);
            steps += episodes.iter().map(|episode| episode.steps.len()).sum::<usize>();
            assert!(steps <= BUDGET, "seed {seed} ended at {}", mean_return(&episodes) / REWARD);
            if mean_return(&episodes) / REWARD >= goal {
                let fresh = mean_return(&play::<CartPole<VELOCITIES>>(
                    &learner.policy,
                    Key { unseen: true, ..key },
                    100,
                    false,
                )) / REWARD;
                if fresh >= goal {
                    println!(
                        "velocities {VELOCITIES}, seed {seed}: mean return {fresh:.0} after {steps} steps"
                    );
                    break;
                }
            }
            update(&mut learner, &episodes, &settings);
        }
    }
}

#[test]
#[ignore = "takes minutes"]
fn cartpole_is_solved() {
    assert_solved::<true>(475.0);
}

#[test]
#[ignore = "takes minutes"]
fn cartpole_without_velocities_is_solved_from_memory() {
    assert_solved::<false>(450.0);
}
