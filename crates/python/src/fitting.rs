//! `fit` and `predict`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use esper_base::notes::printable;
use esper_base::{Error, catching_panics};
use esper_network::exchange::Exported;
use esper_sim::internals::{FitArgs, FitWatcher, fit_request, refuse_unreadable, report_on};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::error::exception;
use crate::workers::Workers;
use crate::{Flags, NoOthers};

const TOO_MANY: &str = "the probabilities do not fit in memory; predict fewer examples at a time";

struct AsNotes;

impl FitWatcher for AsNotes {
    fn at_second(&self, _: f64) {}

    fn tell(&self, line: String) {
        // This crate's own target is `native`, which `is_note` would not know.
        tracing::info!(target: "esper_python", "{}", printable(&line));
    }
}

/// Fits a network into `out`. Some of its time has been `spent` already.
#[pyfunction]
pub(crate) fn fit(
    py: Python,
    flags: Vec<OsString>,
    out: PathBuf,
    spent: Duration,
    listener: Py<PyAny>,
) -> PyResult<()> {
    let began = Instant::now() - spent;
    let Flags::<FitArgs> { own, common } = Flags::read(flags).map_err(exception)?;
    let workers = Workers::new(common.threads().map_err(exception)?, listener).map_err(exception)?;
    workers.run(py, || {
        let (request, options) = fit_request(&common, &own, &workers.stop)?;
        let (record, _) = esper_sim::internals::fit(&request, &options, &out, began, &AsNotes, &report_on)?;
        record.closing_lines().into_iter().for_each(|line| AsNotes.tell(line));
        Ok(())
    })
}

/// The classes of the network in `run`, and the columns that it reads if it learnt from a table.
#[pyfunction]
pub(crate) fn describe(run: PathBuf) -> PyResult<(Vec<String>, Vec<String>)> {
    let Exported { classes, input_format, .. } =
        catching_panics(|| Exported::open(&run)).map_err(exception)?;
    let named = input_format.columns.into_iter().filter(|_| input_format.is_table);
    Ok((classes, named.map(|column| column.name).collect()))
}

/// The name and the contents of each file that `export` would write.
#[pyfunction]
pub(crate) fn model_files(run: PathBuf) -> PyResult<Vec<(&'static str, Vec<u8>)>> {
    catching_panics(|| Exported::open(&run)?.files()).map_err(exception)
}

/// The probabilities of the classes, an example after another.
#[pyfunction]
pub(crate) fn predict(
    py: Python,
    flags: Vec<OsString>,
    run: PathBuf,
    files: Vec<PathBuf>,
    listener: Py<PyAny>,
) -> PyResult<Bound<PyArray1<f32>>> {
    let Flags::<NoOthers> { common, .. } = Flags::read(flags).map_err(exception)?;
    let workers = Workers::new(common.threads().map_err(exception)?, listener).map_err(exception)?;
    let probabilities = workers.run(py, || {
        let mut all = Vec::new();
        let unreadable =
            esper_sim::internals::predict(&run, &files, &common.options(&workers.stop)?, &mut |some| {
                all.try_reserve(some.probabilities.len()).map_err(|_| Error::Input(TOO_MANY.to_owned()))?;
                all.extend(&some.probabilities);
                Ok(true)
            })?;
        refuse_unreadable(&unreadable).map(|()| all)
    })?;
    Ok(PyArray1::from_vec(py, probabilities))
}
