//! The score that controllers are compared on, and the reward that leads to it.

use bevy_ecs::prelude::{Component, Resource};

use super::Signals;
use crate::lifecycle::{SeedStage, SeedView};
use crate::scene::{EpisodeEnd, Reward, RewardFamily, Scene};

/// Points to a unit of reward.
const POINTS: f32 = 10.0;
/// What the decision before a divergence loses, in units of reward.
pub(crate) const ROLLBACK_PENALTY: f32 = 10.0 / POINTS;
/// Rent treats smaller hosts as this size, or any seed at all would ruin them.
const SMALLEST_HOST: usize = 200;
/// The least that a loss can be worth, in points. A diverging host would otherwise swamp its round.
const WORST_QUALITY: f32 = -1_000.0;

/// What an environment's state is worth, in points: its score plus its shaping potential.
#[derive(Component, Debug, Clone, Copy, Default)]
pub(crate) struct Standing(pub f32);

/// A scene's prices.
#[derive(Resource, Debug, Clone)]
pub(crate) struct Economy {
    reward: Reward,
    gamma: f32,
    /// The epoch that ends all reward, if one does.
    terminal_epoch: Option<usize>,
    host_parameters: usize,
    chance_loss: f32,
}

impl Economy {
    pub fn new(scene: &Scene, host_parameters: usize, classes: usize) -> Self {
        Self {
            reward: scene.reward.clone(),
            gamma: scene.ppo.gamma as f32,
            terminal_epoch: (scene.ppo.episode_end == EpisodeEnd::Terminal).then_some(scene.epochs),
            host_parameters,
            chance_loss: (classes as f32).ln(),
        }
    }

    fn rent(&self, seeds: &[(SeedStage, SeedView)], weight: impl Fn(&SeedView) -> f32) -> f32 {
        let charged = |(stage, seed): &(SeedStage, SeedView)| {
            weight(seed) * seed.parameters as f32 * if *stage == SeedStage::Fossilized { 1.0 } else { 2.0 }
        };
        let parameters: f32 = seeds.iter().map(charged).sum();
        self.reward.rent as f32 * (parameters / self.host_parameters.max(SMALLEST_HOST) as f32).ln_1p()
    }

    /// Accuracy less rent, where fossils' parameters count once and other seeds' twice.
    pub fn score(&self, accuracy: f32, seeds: &[(SeedStage, SeedView)]) -> f32 {
        accuracy - self.rent(seeds, |_| 1.0)
    }

    pub fn standing(&self, signals: &Signals, seeds: &[(SeedStage, SeedView)]) -> Standing {
        let (quality, contribution_weight) = match self.reward.family {
            RewardFamily::Contribution => (signals.accuracy, self.reward.contribution_weight as f32),
            RewardFamily::Loss => ((100.0 * (1.0 - signals.loss / self.chance_loss)).max(WORST_QUALITY), 0.0),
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
