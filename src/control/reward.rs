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

    fn rent(&self, seeds: &[(SeedStage, SeedView)], weight: impl Fn(&SeedView) -> f32) -> f32 {
        let charged = |(stage, seed): &(SeedStage, SeedView)| {
            weight(seed) * seed.parameters as f32 * if *stage == SeedStage::Fossilized { 1.0 } else { 2.0 }
        };
        self.prices.rent_on(seeds.iter().map(charged).sum())
    }

    /// Accuracy less rent, where fossils' parameters count once and other seeds' twice.
    pub fn score(&self, accuracy: f32, seeds: &[(SeedStage, SeedView)]) -> f32 {
        accuracy - self.rent(seeds, |_| 1.0)
    }

    pub fn standing(&self, signals: &Signals, seeds: &[(SeedStage, SeedView)]) -> Standing {
        let (quality, contribution_weight) = match self.reward.family {
            RewardFamily::Contribution => (signals.accuracy, self.reward.contribution_weight as f32),
            RewardFamily::Loss => {
                ((100.0 * (1.0 - signals.loss / self.prices.chance_loss)).max(WORST_QUALITY), 0.0)
            }
        };
        if self.terminal_epoch == Some(signals.epoch) {
            return Standing(self.score(quality, seeds));
        }
        let potential = |(stage, seed): &(SeedStage, SeedView)| {
            self.reward.stage_weight as f32 * progress(*stage) + contribution_weight * seed.contribution
        };
        // Rent follows alpha, so that trying a seed is not punished before it can help.
        Standing(quality - self.rent(seeds, |seed| seed.alpha) + seeds.iter().map(potential).sum::<f32>())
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
