//! Scenes of the first release's runs, which keep its reader and its way of learning.

use serde_json::Value;

use super::Scene;

/// What `ppo.prior` amounts to in a run from before there was one.
const NO_PRIOR: Option<f64> = Some(0.0);

impl Scene {
    /// A resolved scene spells out every field, so one without `data.reader` is from before there were two.
    pub(super) fn with_reader_of(mut self, written: &Value) -> Self {
        let has = |field: &str| written.pointer(field).is_some();
        let resolved =
            ["/format", "/data/augment", "/ppo/init_policy", "/engine/kernels", "/telemetry/record"];
        if self.data.source.has_readers() && resolved.into_iter().all(has) && !has("/data/reader") {
            self.data.reader = 1;
        }
        self
    }

    /// As a run stores it: with the prior spelt out, which tells it from an older run's.
    pub(crate) fn for_storing(&self) -> Self {
        let mut scene = self.clone();
        scene.ppo.prior = Some(self.ppo.prior_strength());
        scene
    }

    /// What a scene that was found in a run's folder means.
    pub(crate) fn for_resuming(mut self) -> Self {
        self.ppo.prior = self.ppo.prior.or(NO_PRIOR);
        self
    }

    /// Reads the data and learns as a run of `earlier` did, unless a setting asks for something newer.
    pub(crate) fn keep_ways_of(&mut self, earlier: &Self) {
        if self.data.source.has_readers() && self.data.changed_folder_setting().is_none() {
            self.data.reader = self.data.reader.min(earlier.data.reader);
        }
        // The policy that decided this may be gone.
        if self.ppo.init_policy.is_some() && self.ppo.policy.is_flat() {
            self.ppo.policy = earlier.ppo.policy;
        }
        if earlier.ppo.prior == NO_PRIOR {
            self.ppo.prior = self.ppo.prior.or(NO_PRIOR);
        }
    }

    /// [`Scene::keep_ways_of`], on a copy.
    pub(crate) fn with_ways_of(&self, earlier: &Self) -> Self {
        let mut scene = self.clone();
        scene.keep_ways_of(earlier);
        scene
    }
}
