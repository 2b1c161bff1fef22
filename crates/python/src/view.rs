//! What Python is shown of the environments at a decision.

use esper_base::Result;
use esper_sim::internals::Numbering;
use esper_sim::lifecycle::Action;
use esper_sim::{Outcome, Simulation};
use numpy::{Element, PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Each vector is by environment.
pub(crate) struct View {
    pub has_ended: bool,
    epoch: usize,
    host_parameters: usize,
    features: Vec<f32>,
    blueprints: Vec<i64>,
    masks: Vec<i8>,
    outcomes: Vec<Outcome>,
    rewards: Vec<f32>,
    were_illegal: Vec<bool>,
}

impl View {
    pub fn after_reset(simulation: &mut Simulation, numbering: &Numbering) -> Result<Self> {
        simulation.reset()?;
        Self::of(simulation, numbering)
    }

    pub fn after_step(
        simulation: &mut Simulation,
        numbering: &Numbering,
        actions: &[Action],
    ) -> Result<Self> {
        let hosts = simulation.observations().situations().zip(actions);
        let were_illegal = hosts.map(|(host, &action)| !host.masks.allows(action)).collect();
        let rewards = simulation.step(actions)?.rewards;
        Ok(Self { rewards, were_illegal, ..Self::of(simulation, numbering)? })
    }

    fn of(simulation: &mut Simulation, numbering: &Numbering) -> Result<Self> {
        let outcomes = simulation.outcomes()?;
        let (observations, clock, envs) = (simulation.observations(), simulation.clock(), outcomes.len());
        Ok(Self {
            has_ended: clock.is_last_epoch(),
            epoch: clock.epoch,
            host_parameters: simulation.host_parameters(),
            features: observations.features().to_vec(),
            blueprints: observations.blueprints().to_vec(),
            masks: observations.situations().flat_map(|host| numbering.mask(host.masks)).collect(),
            outcomes,
            rewards: vec![0.0; envs],
            were_illegal: vec![false; envs],
        })
    }

    /// The observations, the rewards, whether the episodes have ended, and the info.
    pub fn into_python(self, py: Python) -> PyResult<Py<PyAny>> {
        fn rows<T: Element>(py: Python, values: Vec<T>, envs: usize) -> PyResult<Bound<PyAny>> {
            let width = values.len() / envs;
            Ok(PyArray1::from_vec(py, values).reshape([envs, width])?.into_any())
        }
        let (info, outcomes, envs) = (PyDict::new(py), &self.outcomes, self.outcomes.len());
        let reals = |of: fn(&Outcome) -> f32| PyArray1::from_iter(py, outcomes.iter().map(of));
        let parameters = |base: usize| {
            PyArray1::from_iter(
                py,
                outcomes.iter().map(|outcome| base as i64 + outcome.added_parameters as i64),
            )
        };
        info.set_item("accuracy", reals(|outcome| outcome.accuracy))?;
        info.set_item("loss", reals(|outcome| outcome.loss))?;
        info.set_item("score", reals(|outcome| outcome.score))?;
        info.set_item("parameters", parameters(self.host_parameters))?;
        info.set_item("added_parameters", parameters(0))?;
        info.set_item("epoch", PyArray1::from_vec(py, vec![self.epoch as i64; envs]))?;
        info.set_item("blueprints", rows(py, self.blueprints, envs)?)?;
        info.set_item("action_mask", rows(py, self.masks, envs)?)?;
        info.set_item("illegal_action", PyArray1::from_vec(py, self.were_illegal))?;
        let view =
            (rows(py, self.features, envs)?, PyArray1::from_vec(py, self.rewards), self.has_ended, info);
        Ok(view.into_pyobject(py)?.into_any().unbind())
    }
}
