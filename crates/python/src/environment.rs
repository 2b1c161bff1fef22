//! One simulation, which Python resets and steps.

use std::ffi::OsString;

use esper_base::{Result, refuse};
use esper_sim::Simulation;
use esper_sim::internals::{Numbering, head_values, observation_size};
use esper_sim::scene::{ControllerKind, EpisodeEnd, EventLevel, PolicyKind, Scene};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::exception;
use crate::view::View;
use crate::workers::Workers;
use crate::{Flags, NoOthers};

/// Refuses a scene whose spaces could change from one episode to the next.
pub(crate) fn check_one_task(scene: &Scene) -> Result<()> {
    if scene.has_variety() {
        refuse!("an agent plays one task, and this scene has a variety; set that to {{}}");
    }
    Ok(())
}

#[pyclass(module = "_esper_sim.native")]
pub(crate) struct Engine {
    workers: Workers,
    simulation: Simulation,
    numbering: Numbering,
    awaits_actions: bool,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python, flags: Vec<OsString>, is_factored: bool, listener: Py<PyAny>) -> PyResult<Self> {
        let Flags::<NoOthers> { common, .. } = Flags::read(flags).map_err(exception)?;
        let workers = Workers::new(common.threads().map_err(exception)?, listener).map_err(exception)?;
        let (simulation, numbering) = workers.run(py, || {
            let scene = common.scene()?;
            check_one_task(&scene)?;
            let mut scene = scene.played_by(ControllerKind::Static);
            // What only our own policies and logs need is left out.
            (scene.ppo.policy, scene.ppo.relative_returns) = (PolicyKind::Flat, false);
            scene.telemetry.events = EventLevel::Anomalies;
            let simulation = Simulation::new(&scene, &common.options(&workers.stop)?)?;
            Ok((simulation, Numbering::new(&scene, is_factored)))
        })?;
        Ok(Self { workers, simulation, numbering, awaits_actions: false })
    }

    fn observation_size(&self) -> usize {
        observation_size(self.simulation.scene().slots.len())
    }

    fn action_sizes(&self) -> Vec<usize> {
        self.numbering.sizes()
    }

    fn action_meanings(&self) -> Vec<(String, Option<String>, Option<String>)> {
        self.numbering.meanings(self.simulation.scene())
    }

    fn head_values(&self) -> Vec<(String, Vec<String>)> {
        head_values(self.simulation.scene())
    }

    fn truncates(&self) -> bool {
        self.simulation.scene().ppo.episode_end == EpisodeEnd::Truncated
    }

    /// Starts what a run with this `seed` has as its `round`, from 1.
    fn reset(engine: &Bound<Self>, seed: u64, round: usize) -> PyResult<Py<PyAny>> {
        alone(engine)?.play(engine.py(), |simulation, numbering| {
            simulation.reseed(seed, round);
            View::after_reset(simulation, numbering)
        })
    }

    fn step(engine: &Bound<Self>, parts: Vec<i64>) -> PyResult<Py<PyAny>> {
        let (py, mut engine) = (engine.py(), alone(engine)?);
        if !engine.awaits_actions {
            return Err(PyRuntimeError::new_err("no episode is under way; call reset first"));
        }
        let actions = engine.numbering.decode(&parts, engine.simulation.scene().envs).map_err(exception)?;
        engine.play(py, |simulation, numbering| View::after_step(simulation, numbering, &actions))
    }
}

fn alone<'py>(engine: &Bound<'py, Engine>) -> PyResult<PyRefMut<'py, Engine>> {
    engine.try_borrow_mut().map_err(|_| {
        PyRuntimeError::new_err(
            "another thread is using this environment; give each thread its own, or use a vector environment",
        )
    })
}

impl Engine {
    /// An error or Ctrl-C ends the episodes.
    fn play(
        &mut self,
        py: Python,
        work: impl FnOnce(&mut Simulation, &Numbering) -> Result<View> + Send,
    ) -> PyResult<Py<PyAny>> {
        self.awaits_actions = false;
        let view = self.workers.run(py, || work(&mut self.simulation, &self.numbering))?;
        self.awaits_actions = !view.has_ended;
        view.into_python(py)
    }
}
