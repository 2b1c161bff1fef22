//! What each episode of a job is played on.

use esper_base::Result;

use crate::scene::{Scene, Variant};
use crate::task::{DrawnTask, Options, Task, Tasks};

/// The scene's one task or, with a variety, another for each episode.
pub(crate) struct EpisodeTasks {
    tasks: TaskSource,
    pub data_hash: String,
}

enum TaskSource {
    One(Box<Scene>, Task),
    Drawn(Vec<DrawnTask>, Options),
}

impl EpisodeTasks {
    /// For this many `episodes`, which no training round draws if they are `unseen`.
    pub fn open(
        scene: &Scene,
        options: &Options,
        episodes: usize,
        unseen: bool,
        is_for_flat: bool,
    ) -> Result<Self> {
        if !scene.has_variety() {
            let task = options.task(scene)?;
            return Ok(Self {
                data_hash: task.data.hash(),
                tasks: TaskSource::One(Box::new(scene.clone()), task),
            });
        }
        let mut tasks = Tasks::open(scene, options, is_for_flat)?;
        let drawn = (1..=episodes).map(|episode| tasks.draw(episode, 0, unseen)).collect::<Result<_>>()?;
        Ok(Self { tasks: TaskSource::Drawn(drawn, options.clone()), data_hash: tasks.data_hash })
    }

    /// Those of `episode`, from 1. Without a variety, any number gives the same.
    pub fn of(&self, episode: usize) -> Result<(&Scene, Task)> {
        match &self.tasks {
            TaskSource::One(scene, task) => Ok((scene, task.clone())),
            TaskSource::Drawn(drawn, options) => {
                Ok((&drawn[episode - 1].variant.scene, drawn[episode - 1].compile(options)?))
            }
        }
    }

    /// By episode; none without a variety.
    pub fn variants(&self) -> impl Iterator<Item = &Variant> {
        let drawn = if let TaskSource::Drawn(drawn, _) = &self.tasks { &drawn[..] } else { &[] };
        drawn.iter().map(|task| &task.variant)
    }
}
