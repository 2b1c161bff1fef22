//! The engine's errors as Python's exceptions.

use esper_base::Error;
use esper_base::notes::printable;
use pyo3::PyErr;
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};

pub(crate) fn exception(error: Error) -> PyErr {
    let message = printable(&error.to_string());
    match error {
        Error::Input(_) => PyValueError::new_err(message),
        Error::Interrupted => PyKeyboardInterrupt::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}
