//! One simulation, which Python resets and steps.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::OsString;
use std::mem::take;

use esper_base::{Result, refuse};
use esper_sim::Simulation;
use esper_sim::internals::{Inspection, Numbering, head_values, observation_size};
use esper_sim::scene::{ControllerKind, EpisodeEnd, EventLevel, PolicyKind, Scene};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::exception;
use crate::network::Network;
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
    /// By environment, those that were asked for since the last step. `None` before a reset, and after an error.
    networks: Option<BTreeMap<usize, Py<Network>>>,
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
        Ok(Self { workers, simulation, numbering, awaits_actions: false, networks: None })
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
        alone(engine)?.play(engine.py(), |simulation, numbering, _| {
            simulation.reseed(seed, round);
            View::after_reset(simulation, numbering)
        })
    }

    fn step(engine: &Bound<Self>, parts: Vec<i64>) -> PyResult<Py<PyAny>> {
        let (py, mut engine) = (engine.py(), alone(engine)?);
        if !engine.awaits_actions {
            return Err(no_episode());
        }
        let actions = engine.numbering.decode(&parts, engine.simulation.scene().envs).map_err(exception)?;
        engine.play(py, |simulation, numbering, inspections| {
            inspections.iter().try_for_each(|inspection| simulation.adopt(inspection))?;
            View::after_step(simulation, numbering, &actions)
        })
    }

    fn network(engine: &Bound<Self>, env: usize) -> PyResult<Py<Network>> {
        let (py, mut engine) = (engine.py(), alone(engine)?);
        let Self { simulation, networks, .. } = &mut *engine;
        let network = match networks.as_mut().ok_or_else(no_episode)?.entry(env) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Network::new(py, simulation.inspect(env).map_err(exception)?)?)
            }
        };
        Ok(network.clone_ref(py))
    }
}

fn no_episode() -> PyErr {
    PyRuntimeError::new_err("no episode is under way; call reset first")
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
        work: impl FnOnce(&mut Simulation, &Numbering, &[Inspection]) -> Result<View> + Send,
    ) -> PyResult<Py<PyAny>> {
        self.awaits_actions = false;
        let networks = take(&mut self.networks).unwrap_or_default();
        let inspections =
            networks.values().map(|own| Network::close(own, py)).collect::<PyResult<Vec<_>>>()?;
        let view = self.workers.run(py, || work(&mut self.simulation, &self.numbering, &inspections))?;
        (self.awaits_actions, self.networks) = (!view.has_ended, Some(BTreeMap::new()));
        view.into_python(py)
    }
}
