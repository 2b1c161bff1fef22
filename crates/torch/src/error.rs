//! libtorch's errors, in our words.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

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

/// Runs `work`, and returns as errors those that tch turns into panics: it unwraps the error of any call that
/// takes a `Scalar`, when it frees that.
pub fn catch_scalar_errors<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static CAUGHT: Cell<Option<String>> = const { Cell::new(None) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let is_in_scalar =
                info.location().is_some_and(|at| Path::new(at.file()).ends_with("wrappers/scalar.rs"));
            match info.payload_as_str().and_then(|text| text.split_once("Torch(\"")).filter(|_| is_in_scalar)
            {
                Some((_, message)) => CAUGHT.set(Some(message.replace("\\n", "\n"))),
                None => earlier(info),
            }
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|other| match CAUGHT.take() {
        Some(message) => Err(TchError::Torch(message).into()),
        None => panic::resume_unwind(other),
    })
}
