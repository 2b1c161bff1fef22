//! libtorch's errors, in our words.

use esper_base::Error;
use tch::TchError;

/// An [`Error`] that `?` can make of libtorch's.
#[derive(Debug)]
pub struct TorchError(pub Error);

pub(crate) type Result<T, E = TorchError> = std::result::Result<T, E>;

impl From<Error> for TorchError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<TchError> for TorchError {
    fn from(error: TchError) -> Self {
        let message = error.to_string();
        // The lines after the first are a C++ backtrace.
        let cause = message.lines().next().unwrap_or_default();
        let exhausted = ["out of memory", "ALLOC_FAILED", "can't allocate memory"];
        Self(Error::Failure(if exhausted.iter().any(|sign| message.contains(sign)) {
            format!(
                "the device is out of memory; lower engine.cohort, --threads or training.batch_size ({cause})"
            )
        } else {
            format!("libtorch: {cause}")
        }))
    }
}
