//! `compare`, with an agent that is written in Python.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;

use super::Flags;
use super::actions::Numbering;
use super::environment::check_one_task;
use super::view::View;
use super::workers::Workers;
use crate::cli::{CompareArgs, compare_request};
use crate::report::report_on;
use crate::sim::Simulation;
use crate::study::{self, Comparison, Contest};

/// Writes the comparison into `out`, and returns its tables. `act` turns a view into an action's parts.
#[pyfunction]
pub(super) fn compare(
    py: Python,
    flags: Vec<OsString>,
    out: PathBuf,
    agent: (String, Py<PyAny>, bool),
    listener: Py<PyAny>,
) -> PyResult<Vec<String>> {
    let (name, act, is_factored) = agent;
    let Flags::<CompareArgs> { own, common } = Flags::read(flags)?;
    let (workers, act) = (Workers::new(common.threads()?, listener)?, Arc::new(act));
    let play = |simulation: &mut Simulation| {
        let numbering = Numbering::new(simulation.scene(), is_factored);
        let mut view = View::after_reset(simulation, &numbering)?;
        while !view.has_ended {
            let act = Arc::clone(&act);
            let parts: Vec<i64> =
                workers.caller.ask(move |py| act.call1(py, (view.into_python(py)?,))?.extract(py))?;
            view = View::after_step(simulation, &numbering, &numbering.decode(&parts, 1)?)?;
        }
        Ok(())
    };
    workers.run(py, || {
        let (scene, options, contest) = compare_request(&common, &own, &workers.stop)?;
        check_one_task(&scene)?;
        let (contest, tables) = (Contest { agent: Some((&name, &play)), ..contest }, OnceLock::new());
        let keep = |comparison: &Comparison| {
            tables.get_or_init(|| comparison.tables().iter().map(ToString::to_string).collect());
        };
        study::compare(&scene, &options, &contest, &out, &|_, _| (), &keep, &report_on)?;
        Ok(tables.into_inner().unwrap_or_default())
    })
}
