//! Single episodes that no training round has seen.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::control::{Controller, Learned, controller_for, load_policy};
use crate::error::{Result, refuse};
use crate::host::Trainer;
use crate::ppo::Policy;
use crate::run::{POLICY, SCENE};
use crate::scene::{ControllerKind, Scene};
use crate::sim::Simulation;

/// The files behind `--policy`, which names a run's folder or a policy file.
pub(crate) struct PolicySource(pub PathBuf);

impl PolicySource {
    fn file(&self) -> Result<PathBuf> {
        let file = if self.0.is_dir() { self.0.join(POLICY) } else { self.0.clone() };
        if !file.exists() {
            refuse!(
                "--policy: there is no {}; name a Ppo run that has finished a round, or a policy file",
                file.display()
            );
        }
        Ok(file)
    }

    /// The scene that the policy was trained on.
    pub fn scene(&self) -> Result<Scene> {
        let path = self.file()?.parent().unwrap_or(Path::new("")).join(SCENE);
        if !path.is_file() {
            refuse!("--policy: there is no {} beside the policy; give --scene", path.display());
        }
        Scene::load(path)
    }

    pub(super) fn load(&self, scene: &Scene) -> Result<Player> {
        Ok(Player::Learned(Arc::new(load_policy(&self.file()?, scene.slots.len())?)))
    }
}

/// Who decides in an episode.
#[derive(Clone)]
pub(super) enum Player {
    Rule(ControllerKind),
    Learned(Arc<Policy>),
}

impl Player {
    /// Unseen episode `number` (from 1), which has weights and batches of its own, ready to run.
    pub fn episode(&self, scene: &Scene, trainer: &Trainer, number: usize) -> Result<Simulation> {
        let mut scene = scene.clone();
        scene.envs = 1;
        let controller: Box<dyn Controller> = match self {
            Self::Learned(policy) => Box::new(Learned::new(Arc::clone(policy))),
            Self::Rule(kind) => {
                scene.controller = kind.clone();
                controller_for(&scene)?
            }
        };
        let mut trainer = trainer.clone();
        (trainer.cohort, trainer.first_turn) = (1, number - 1);
        let mut simulation = Simulation::assemble(scene, trainer, controller);
        simulation.skip_to(number, true);
        Ok(simulation)
    }
}
