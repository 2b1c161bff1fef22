//! `compare`, with an agent that is written in Python.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use esper_sim::Simulation;
use esper_sim::internals::{CompareArgs, CompareRequest, Comparison, Numbering, compare_request, report_on};
use pyo3::prelude::*;

use crate::Flags;
use crate::environment::check_one_task;
use crate::error::exception;
use crate::network::Network;
use crate::view::View;
use crate::workers::Workers;

/// Writes the comparison into `out`, and returns its tables. `act` turns a view into an action's parts, and is
/// also given the network if it `inspects`.
#[pyfunction]
pub(crate) fn compare(
    py: Python,
    flags: Vec<OsString>,
    out: PathBuf,
    agent: (String, Py<PyAny>, bool, bool),
    listener: Py<PyAny>,
) -> PyResult<Vec<String>> {
    let (name, act, is_factored, inspects) = agent;
    let Flags::<CompareArgs> { own, common } = Flags::read(flags).map_err(exception)?;
    let (workers, act) =
        (Workers::new(common.threads().map_err(exception)?, listener).map_err(exception)?, Arc::new(act));
    let play = |simulation: &mut Simulation| {
        let numbering = Numbering::new(simulation.scene(), is_factored);
        let mut view = View::after_reset(simulation, &numbering)?;
        while !view.has_ended {
            let (act, inspection) = (Arc::clone(&act), inspects.then(|| simulation.inspect(0)).transpose()?);
            let (parts, inspection): (Vec<i64>, _) = workers.caller.ask(move |py| {
                let network = inspection.map(|inspection| Network::new(py, inspection)).transpose()?;
                let parts = act.call1(py, (view.into_python(py)?, &network))?.extract(py)?;
                Ok((parts, network.map(|network| Network::close(&network, py)).transpose()?))
            })?;
            inspection.iter().try_for_each(|inspection| simulation.adopt(inspection))?;
            view = View::after_step(simulation, &numbering, &numbering.decode(&parts, 1)?)?;
        }
        Ok(())
    };
    workers.run(py, || {
        let (scene, options, request) = compare_request(&common, &own, &workers.stop)?;
        check_one_task(&scene)?;
        let (request, tables) = (CompareRequest { agent: Some((&name, &play)), ..request }, OnceLock::new());
        let keep = |comparison: &Comparison| {
            tables.get_or_init(|| comparison.tables().iter().map(ToString::to_string).collect());
        };
        esper_sim::internals::compare(&scene, &options, &request, &out, &|_, _| (), &keep, &report_on)?;
        Ok(tables.into_inner().unwrap_or_default())
    })
}
