//! Playing one controller's episodes of a comparison.

use esper_base::Result;
use esper_network::{Extent, Graph, SeedKey};

use super::curves::thinned;
use super::results::{Cost, EpisodeResult, FinalSeed};
use crate::episode::Decider;
use crate::episode::log::EpisodeLog;
use crate::episode::tasks::EpisodeTasks;
use crate::lifecycle::SeedView;
use crate::scene::ControllerKind;
use crate::sim::Simulation;
use crate::task::Options;

pub(super) const STATIC: Decider = Decider::Rule(ControllerKind::Static);

/// A player from outside the engine. It resets a simulation of one host, and steps it to its end.
pub(super) type Agent<'a> = &'a (dyn Fn(&mut Simulation) -> Result<()> + Sync);

pub(super) struct EpisodeRunner<'a> {
    pub episode_tasks: &'a EpisodeTasks,
    pub episodes: usize,
    pub log: EpisodeLog<EpisodeResult>,
    /// Hears of each episode that ends, and whether it was played now.
    pub progress: &'a (dyn Fn(bool) + Sync),
}

impl EpisodeRunner<'_> {
    pub fn play(&self, decider: &Decider) -> Result<Vec<EpisodeResult>> {
        self.play_each(&decider.identity(), self.episodes, |episode| {
            let (scene, task) = self.episode_tasks.of(episode)?;
            played(decider.episode(scene, &task, episode)?, episode, None)
        })
    }

    /// An episode at a time and in order, since it may have a memory. The log keeps none of them.
    pub fn play_agent(&self, agent: Agent) -> Result<Vec<EpisodeResult>> {
        let play = |episode| {
            let (scene, task) = self.episode_tasks.of(episode)?;
            let mut simulation = STATIC.episode(scene, &task, episode)?;
            agent(&mut simulation)?;
            result_of(simulation, episode, None).inspect(|_| (self.progress)(true))
        };
        (1..=self.episodes).map(play).collect()
    }

    /// Trains each of the `grown` networks again, as a plain one: its seeds are there from the start, and share the
    /// host's recipe.
    pub fn play_scratch(&self, identity: &str, grown: &[EpisodeResult]) -> Result<Vec<EpisodeResult>> {
        self.play_each(&format!("plain network of {identity}"), self.episodes, |episode| {
            let (scene, task) = self.episode_tasks.of(episode)?;
            let (mut simulation, row) = (STATIC.episode(scene, &task, episode)?, &grown[episode - 1]);
            let menu = &task.catalog.menu;
            let key =
                |seed: &FinalSeed| Some(SeedKey::new(seed.slot, menu.find(&seed.blueprint)?, seed.blend));
            let branches = row.seeds.iter().filter_map(key).filter(|key| !key.blueprint.reshapes()).collect();
            simulation.inherit(Extent { branches, ..row.shape.clone().unwrap_or_default() });
            // Inherited seeds are fossils, which would pay less than the network that they copy did.
            played(simulation, episode, Some((row.test_accuracy - row.score) as f32))
        })
    }

    /// Trains the one task's host as it starts, which is above a cap.
    pub fn play_uncut(&self, options: &Options) -> Result<Vec<EpisodeResult>> {
        let (scene, task) = self.episode_tasks.of(1)?;
        let scene = scene.clone().without_caps().without_growth(scene.host.clone());
        let task = task.with_catalog(&scene, options.catalog(&scene, &task.data)?)?;
        self.play_each("uncut", self.episodes, |episode| {
            played(STATIC.episode(&scene, &task, episode)?, episode, None)
        })
    }

    /// The results of `play` from 1 to `count`, which the log keeps under `identity`.
    pub fn play_each(
        &self,
        identity: &str,
        count: usize,
        play: impl Fn(usize) -> Result<EpisodeResult> + Sync,
    ) -> Result<Vec<EpisodeResult>> {
        self.log.play(identity, count, play, self.progress)
    }
}

/// Runs an episode to its end. It pays `rent`, or else that on its own seeds.
pub(super) fn played(mut simulation: Simulation, episode: usize, rent: Option<f32>) -> Result<EpisodeResult> {
    simulation.run_round()?;
    result_of(simulation, episode, rent)
}

fn result_of(mut simulation: Simulation, episode: usize, rent: Option<f32>) -> Result<EpisodeResult> {
    let (outcome, test) = (simulation.outcomes()?[0], simulation.test()?[0]);
    let shape = Extent { branches: Vec::new(), ..simulation.extents()?.remove(0) };
    let network = simulation.networks()?.remove(0);
    let (catalog, rent) = (&simulation.task().catalog, rent.unwrap_or(outcome.accuracy - outcome.score));
    let slots = simulation.observations().situation(0).slots.iter().enumerate();
    let seeds = slots.filter_map(|(slot, view)| {
        let SeedView { blueprint, blend, alpha, .. } = view.seed.filter(|seed| seed.alpha > 0.0)?;
        Some(FinalSeed { slot, blueprint: blueprint.name().to_owned(), blend, alpha })
    });
    Ok(EpisodeResult {
        episode,
        score: f64::from(test.accuracy() - rent),
        test_accuracy: f64::from(test.accuracy()),
        test_loss: Some(test.loss()).filter(|loss| loss.is_finite()),
        val_score: f64::from(outcome.accuracy - rent),
        added_parameters: outcome.added_parameters,
        seeds: seeds.collect(),
        shape: (shape != catalog.start()).then_some(shape),
        curve: thinned(simulation.curve()),
        cost: Some(Cost {
            parameters: network.total(Graph::parameters),
            multiply_adds: network.total(Graph::multiply_adds),
            training_multiply_adds: simulation.training_multiply_adds(),
        }),
    })
}
