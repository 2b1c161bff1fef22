//! Single episodes, played by a rule or a trained policy.

pub(crate) mod log;
pub(crate) mod tasks;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use esper_base::{Result, refuse};
use esper_network::backend::Cohorts;

use crate::control::{Controller, Learned, controller_for, is_general, load_policy, policy_file};
use crate::ppo::Policy;
use crate::run::SCENE;
use crate::scene::{ControllerKind, Scene};
use crate::sim::Simulation;
use crate::task::Task;

/// The files behind `--policy`, which names a run's folder, a policy file or `general`.
pub struct PolicySource(pub PathBuf);

impl PolicySource {
    /// The scene that the policy was trained on, or `quick` for the one that is built in.
    pub fn scene(&self) -> Result<Scene> {
        if is_general(&self.0) {
            return Scene::built_in("quick");
        }
        let path = policy_file(&self.0)?.parent().unwrap_or(Path::new("")).join(SCENE);
        if !path.is_file() {
            refuse!("--policy: there is no {} beside the policy; give --scene", path.display());
        }
        Scene::load(path)
    }

    pub(crate) fn load(&self, scene: &Scene) -> Result<Decider> {
        Ok(Decider::Learned(Arc::new(load_policy(&self.0, scene)?)))
    }
}

/// Who decides in an episode.
#[derive(Clone)]
pub(crate) enum Decider {
    Rule(ControllerKind),
    Learned(Arc<Policy>),
}

impl Decider {
    /// The policy if there is one, or else the scene's controller.
    pub fn choose(scene: &Scene, policy: Option<&PolicySource>) -> Result<Self> {
        match (policy, &scene.controller) {
            (Some(policy), _) => policy.load(scene),
            (None, ControllerKind::Ppo) => refuse!(
                "the scene's controller is Ppo, which must be trained first; give --policy general or --policy RUN, or --set controller=Heuristic"
            ),
            (None, kind) => Ok(Self::Rule(kind.clone())),
        }
    }

    /// Tells this controller from every other.
    pub fn identity(&self) -> String {
        match self {
            Self::Rule(kind) => kind.identity(),
            Self::Learned(policy) => policy.checksum(),
        }
    }

    /// Unseen episode `number` (from 1), which has weights and batches of its own, ready to run.
    pub fn episode(&self, scene: &Scene, task: &Task, number: usize) -> Result<Simulation> {
        let mut scene = scene.clone();
        scene.envs = 1;
        let controller: Box<dyn Controller> = match self {
            Self::Learned(policy) => {
                scene.ppo.policy = policy.spec.kind();
                Box::new(Learned::new(Arc::clone(policy)))
            }
            Self::Rule(kind) => {
                scene = scene.played_by(kind.clone());
                controller_for(&scene)?
            }
        };
        let mut task = task.clone();
        task.trainer.cohorts = Cohorts { size: 1, first_turn: number - 1 };
        let mut simulation = Simulation::assemble(scene, task, controller);
        simulation.skip_to(number, true);
        Ok(simulation)
    }
}
