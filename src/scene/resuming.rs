//! How a run's scene is stored, so that it keeps its settings.

use super::menu::BRANCHES;
use super::migration::{names_kernel, with_first_defaults};
use super::syntax::{Node, Value};
use super::variety::{Listed, SCENES, is_within};
use super::{Axes, Host, LrSchedule, Scene};

const KERNEL: &str = "host.kernel";
/// The fields whose defaults were others in format 1.
const CHANGED: [&str; 4] = [KERNEL, "training.lr_schedule", "blueprints", "ppo.entropy_anneal_updates"];

/// Which of those the user wrote. Scenes that differ only in this are equal.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Written([bool; CHANGED.len()]);

impl PartialEq for Written {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Scene {
    /// With the defaults spelt out that a later release may change.
    pub(crate) fn for_storing(&self) -> Self {
        let mut scene = self.clone();
        scene.ppo.prior = Some(self.ppo.prior_strength());
        scene
    }

    /// With the annealing that the default once was, unless the user wrote one. It has no bearing on an episode.
    pub(crate) fn with_first_annealing(&self) -> Self {
        let (mut scene, [.., is_written]) = (self.clone(), self.written.0);
        scene.ppo.entropy_anneal_updates =
            if is_written { self.ppo.entropy_anneal_updates } else { Some(100) };
        scene
    }

    /// Notes which fields `tree` names, within `key` or, with none, anywhere.
    pub(super) fn note_written(&mut self, tree: &Node, key: Option<&str>) {
        let fields = CHANGED
            .iter()
            .zip(&mut self.written.0)
            .filter(|(field, _)| key.is_none_or(|key| is_within(field, key)));
        fields.for_each(|(field, is_written)| {
            *is_written = match *field {
                KERNEL => tree.at("host").is_some_and(names_kernel),
                _ => tree.at(field).is_some(),
            }
        });
        if let Some(Node { value: Value::List(trees), .. }) =
            tree.get("variety").and_then(|own| own.get(SCENES)).filter(|_| key.is_none())
        {
            for (listed, tree) in self.variety.scenes.iter_mut().zip(trees) {
                if let Listed::Whole(scene) = listed {
                    scene.note_written(tree, None);
                    scene.note_recipe(tree, None, scene.training.optimizer);
                }
            }
        }
    }

    /// Goes back to each earlier default that `stored` has, unless the user wrote the field.
    pub(super) fn keep_defaults_of(&mut self, stored: &Self) {
        let [has_kernel, schedule, blueprints, annealing] = self.written.0;
        if let (false, Host::Cnn { kernel, .. }, Host::Cnn { kernel: 1, .. }) =
            (has_kernel, &mut self.host, &stored.host)
        {
            *kernel = 1;
        }
        self.keep_recipe_of(stored);
        if !schedule
            && stored.training.lr_schedule == LrSchedule::Constant
            && self.training.lr_schedule == LrSchedule::Cosine
        {
            self.training.lr_schedule = LrSchedule::Constant;
        }
        if !blueprints && stored.blueprints == BRANCHES && self.blueprints.is_none() {
            self.blueprints = BRANCHES;
        }
        if !annealing && stored.ppo.entropy_anneal_updates == Some(100) {
            self.ppo.entropy_anneal_updates = Some(100);
        }
        if stored.data.axes == Axes::Image {
            self.data.read_arrays_as_images();
        }
        if with_first_defaults(&self.variety.keys) == stored.variety.keys {
            self.variety.keys.clone_from(&stored.variety.keys);
        }
        for (listed, stored) in self.variety.scenes.iter_mut().zip(stored.variety.whole_scenes()) {
            if let Listed::Whole(scene) = listed {
                scene.keep_defaults_of(stored);
            }
        }
    }

    /// Takes what this scene leaves open from the `stored` one of the run that it carries on.
    pub(crate) fn carrying_on(mut self, stored: &Self) -> Self {
        self.keep_defaults_of(stored);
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
