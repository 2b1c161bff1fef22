//! The one error type, split by what the caller can do about it.

use std::fmt::Display;
use std::path::Path;

use crate::notes::brief;

/// Why something could not be done. The message names the cause and, where there is one, a remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A scene, flag or file that the user gave is wrong. The command exits with status 2.
    #[error("{}", brief(.0))]
    Input(String),
    /// The machine let us down: a full disk, a GPU out of memory. The command exits with status 1.
    #[error("{}", brief(.0))]
    Failure(String),
    /// The work was asked to stop.
    #[error("interrupted")]
    Interrupted,
}

/// The result of anything in esper-sim that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Bad input in, or at, `path`.
    #[doc(hidden)]
    pub fn in_file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    /// A failure to write `path`.
    #[doc(hidden)]
    pub fn writing(path: &Path, cause: impl Display) -> Self {
        Self::Failure(format!("cannot write {}: {cause}", path.display()))
    }
}

/// A panic in `work` becomes an [`Error::Failure`], for callers that must outlive a bug.
pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or("no cause was given");
        Err(Error::Failure(format!("a bug in esper-sim: {text}")))
    })
}

/// Returns an [`Error::Input`] with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Input(format!($($message)*)))
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_on_any_thread_becomes_a_failure_with_its_cause() {
        let cause = |work: fn()| match catching_panics(|| Ok(rayon::join(|| (), work))) {
            Err(Error::Failure(message)) => message,
            other => panic!("{other:?}"),
        };
        assert_eq!(cause(|| panic!("as written")), "a bug in esper-sim: as written");
        assert_eq!(cause(|| panic!("slot {}", std::hint::black_box(3))), "a bug in esper-sim: slot 3");
        assert!(matches!(catching_panics::<()>(|| refuse!("no bug")), Err(Error::Input(_))));
    }
}
