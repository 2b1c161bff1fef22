//! One host, as Python looks into it.

use esper_base::threads::thread_pool;
use esper_base::{Result, catching_panics};
use esper_sim::internals::Inspection;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::error::exception;

type Flat<'py> = Bound<'py, PyArray1<f32>>;
/// Its name, its writers and readers among the tensors, and its seed's channels.
type Slot = (String, Vec<usize>, Vec<usize>, Vec<usize>);

#[pyclass(module = "_esper_sim.native")]
pub(crate) struct Network {
    inspection: Inspection,
    /// Whether the engine will still hear of a choice.
    is_open: bool,
}

impl Network {
    pub fn new(py: Python, inspection: Inspection) -> PyResult<Py<Self>> {
        Py::new(py, Self { inspection, is_open: true })
    }

    /// Ends the choosing, and returns what came of it.
    pub fn close(network: &Py<Self>, py: Python) -> PyResult<Inspection> {
        let mut network = network.try_borrow_mut(py)?;
        network.is_open = false;
        Ok(network.inspection.clone())
    }

    /// On a thread of its own, since the engine's may all be waiting for the agent that asks.
    fn compute<'py>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(&Inspection) -> Result<Vec<f32>> + Send,
    ) -> PyResult<Flat<'py>> {
        let values = py.detach(|| thread_pool(1)?.install(|| catching_panics(|| work(&self.inspection))));
        Ok(PyArray1::from_vec(py, values.map_err(exception)?))
    }

    fn choose(&mut self, choice: impl FnOnce(&mut Inspection) -> Result<()>) -> PyResult<()> {
        if !self.is_open {
            return Err(PyRuntimeError::new_err(
                "this is a copy from before the last step; ask for the network again",
            ));
        }
        choice(&mut self.inspection).map_err(exception)
    }
}

#[pymethods]
impl Network {
    /// The graph as JSON, and each tensor's name, shape and node.
    fn graph(&self) -> PyResult<(String, Vec<(String, Vec<usize>, usize)>)> {
        let graph = self.inspection.graph().map_err(exception)?;
        let tensors = graph.nodes.iter().enumerate().flat_map(|(index, node)| {
            graph.tensors[node.tensors.clone()]
                .iter()
                .map(move |own| (own.name.clone(), own.shape.clone(), index))
        });
        Ok((serde_json::json!(graph).to_string(), tensors.collect()))
    }

    fn slots(&self) -> PyResult<Vec<Slot>> {
        let slots = self.inspection.slots().map_err(exception)?.into_iter();
        Ok(slots.map(|(name, ties)| (name, ties.writers, ties.readers, ties.claimed)).collect())
    }

    fn weights<'py>(&self, py: Python<'py>) -> Flat<'py> {
        PyArray1::from_slice(py, self.inspection.weights())
    }

    fn gradient<'py>(&self, py: Python<'py>) -> PyResult<Flat<'py>> {
        self.compute(py, Inspection::gradient)
    }

    fn activations<'py>(&self, py: Python<'py>, value: usize) -> PyResult<Flat<'py>> {
        self.compute(py, |inspection| inspection.activations(value))
    }

    fn labels(&self) -> Vec<i64> {
        self.inspection.labels()
    }

    fn files(&self) -> PyResult<Vec<(&'static str, Vec<u8>)>> {
        catching_panics(|| self.inspection.files()).map_err(exception)
    }

    fn set_weights(&mut self, values: PyReadonlyArray1<f32>) -> PyResult<()> {
        let values = values.as_slice()?;
        if values.len() != self.inspection.weights().len() {
            return Err(PyValueError::new_err("there must be a value for each parameter"));
        }
        self.choose(|inspection| inspection.set_weights(values))
    }

    fn choose_channels(&mut self, slot: usize, channels: Vec<usize>) -> PyResult<()> {
        self.choose(|inspection| inspection.choose_channels(slot, &channels))
    }
}
