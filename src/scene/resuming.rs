//! How a run's scene is stored, so that it keeps its settings.

use super::Scene;

impl Scene {
    /// With the defaults spelt out that a later release may change.
    pub(crate) fn for_storing(&self) -> Self {
        let mut scene = self.clone();
        scene.ppo.prior = Some(self.ppo.prior_strength());
        scene
    }

    /// Takes what this scene leaves open from the `stored` one of the run that it carries on.
    pub(crate) fn carrying_on(mut self, stored: &Self) -> Self {
        // The policy that decided this may be gone.
        if self.ppo.init_policy.is_some() && self.ppo.policy.is_flat() {
            self.ppo.policy = stored.ppo.policy;
        }
        self.host.restore_norms_or(stored.host.restore_norms().filter(|&restores| !restores));
        if self.lacks_rate() {
            self.training.lr = stored.training.lr;
        }
        if self.ppo.prior_strength() != stored.ppo.prior_strength() {
            self.ppo.prior = self.ppo.prior.or(stored.ppo.prior);
        }
        self
    }
}
