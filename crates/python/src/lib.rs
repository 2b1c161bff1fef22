//! `_esper_sim.native`, on which the package in `python/` is built.
//!
//! Settings arrive as the command line's flags, so they mean the same and fail with the same words.

mod comparing;
mod environment;
mod error;
mod fitting;
mod network;
mod view;
mod workers;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser};
use esper_base::{Error, Result};
use esper_sim::internals::Common;
use pyo3::prelude::*;

/// A command's `own` flags, and those that commands share.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags<Own: Args> {
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct NoOthers;

impl<Own: Args> Flags<Own> {
    fn read(flags: Vec<OsString>) -> Result<Self> {
        Self::try_parse_from(flags).map_err(|error| {
            // What follows a blank line is about the command's usage.
            let text = error.to_string();
            Error::Input(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or(&text).to_owned())
        })
    }
}

/// Runs the `esper-sim` command, which takes over the process's signals, and returns its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>, launcher: Vec<PathBuf>) -> u8 {
    py.detach(|| esper_sim::internals::run(arguments, &launcher))
}

#[pymodule]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("BLANKS", esper_data::BLANKS)?;
    module.add_class::<environment::Engine>()?;
    module.add_class::<network::Network>()?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(comparing::compare, module)?)?;
    module.add_function(wrap_pyfunction!(fitting::describe, module)?)?;
    module.add_function(wrap_pyfunction!(fitting::fit, module)?)?;
    module.add_function(wrap_pyfunction!(fitting::model_files, module)?)?;
    module.add_function(wrap_pyfunction!(fitting::predict, module)?)
}
