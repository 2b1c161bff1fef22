//! The score that controllers are compared on, and the reward that leads to it.

use bevy_ecs::prelude::{Component, Resource};

use super::Signals;
use crate::lifecycle::{SeedStage, SeedView};
use crate::scene::{EpisodeEnd, Reward, RewardFamily, Scene};
use crate::task::Prices;

/// Points to a unit of reward.
const POINTS: f32 = 10.0;
/// What the decision before a divergence loses, in units of reward.
pub(crate) const ROLLBACK_PENALTY: f32 = 10.0 / POINTS;
/// The least that a loss can be worth, in points. A diverging host would otherwise swamp its round.
const WORST_QUALITY: f32 = -1_000.0;

/// What an environment's state is worth, in points: its score plus its shaping potential.
#[derive(Component, Debug, Clone, Copy, Default)]
pub(crate) struct Standing(pub f32);

/// The parameters that a network has gained, and the seeds in its slots.
pub(crate) type Growth<'a> = (isize, &'a [(SeedStage, SeedView)]);

/// What a scene pays for.
#[derive(Resource, Debug, Clone)]
pub(crate) struct RewardModel {
    reward: Reward,
    gamma: f32,
    /// The epoch that ends all reward, if one does.
    terminal_epoch: Option<usize>,
    prices: Prices,
}

impl RewardModel {
    pub fn new(scene: &Scene, prices: Prices) -> Self {
        Self {
            reward: scene.reward.clone(),
            gamma: scene.ppo.gamma as f32,
            terminal_epoch: (scene.ppo.episode_end == EpisodeEnd::Terminal).then_some(scene.epochs),
            prices,
        }
    }

    /// On a network that has gained `added` parameters in all, some of them by its `seeds`.
    fn rent(&self, (added, seeds): Growth, weight: impl Fn(&SeedView) -> f32) -> f32 {
        let charged = |(stage, seed): &(SeedStage, SeedView)| {
            let times = match (seed.blueprint.narrows(), *stage == SeedStage::Fossilized) {
                (false, true) => 1.0,
                (false, false) => 2.0,
                // What it has cut is gone from `added`.
                (true, true) => 0.0,
                (true, false) => -0.5 * f32::from(seed.alpha == 1.0),
            };
            weight(seed) * seed.parameters as f32 * times
        };
        let grown = seeds
            .iter()
            .filter(|(_, seed)| !seed.blueprint.narrows())
            .map(|(_, seed)| seed.parameters as isize);
        self.prices.rent_on(seeds.iter().map(charged).sum::<f32>() + (added - grown.sum::<isize>()) as f32)
    }

    /// Accuracy less rent, where fossils' parameters count once and other seeds' twice. Those that are faded out and not
    /// yet cut earn half.
    pub fn score(&self, accuracy: f32, growth: Growth) -> f32 {
        accuracy - self.rent(growth, |_| 1.0)
    }

    pub fn standing(&self, signals: &Signals, growth @ (_, seeds): Growth) -> Standing {
        let (quality, contribution_weight) = match self.reward.family {
            RewardFamily::Contribution => (signals.accuracy, self.reward.contribution_weight as f32),
            RewardFamily::Loss => {
                ((100.0 * (1.0 - signals.loss / self.prices.chance_loss)).max(WORST_QUALITY), 0.0)
            }
        };
        if self.terminal_epoch == Some(signals.epoch) {
            return Standing(self.score(quality, growth));
        }
        let potential = |(stage, seed): &(SeedStage, SeedView)| {
            self.reward.stage_weight as f32 * progress(*stage) + contribution_weight * seed.contribution
        };
        // Rent follows alpha, so that trying a seed is not punished before it can help.
        Standing(quality - self.rent(growth, |seed| seed.alpha) + seeds.iter().map(potential).sum::<f32>())
    }

    /// A difference of standings and nothing else, so no cycle of actions can farm it.
    pub fn reward(&self, before: Standing, after: Standing) -> f32 {
        (self.gamma * after.0 - before.0) / POINTS
    }
}

fn progress(stage: SeedStage) -> f32 {
    match stage {
        SeedStage::Germinated => 1.0,
        SeedStage::Training => 2.0,
        SeedStage::Blending => 3.5,
        SeedStage::Holding => 5.5,
        SeedStage::Fossilized => 6.0,
        _ => 0.0,
    }
}
