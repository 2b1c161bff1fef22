//! The one error type, split by what the caller can do about it.

use std::fmt::Display;
use std::path::Path;

/// Why something could not be done. The message names the cause and, where there is one, a remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A scene, flag or file that the user gave is wrong. The command exits with status 2.
    #[error("{0}")]
    Input(String),
    /// The machine let us down: a full disk, a GPU out of memory. The command exits with status 1.
    #[error("{0}")]
    Failure(String),
    /// The work was asked to stop.
    #[error("interrupted")]
    Interrupted,
}

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Bad input in, or at, `path`.
    pub(crate) fn in_file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    /// A failure to write `path`.
    pub(crate) fn writing(path: &Path, cause: impl Display) -> Self {
        Self::Failure(format!("cannot write {}: {cause}", path.display()))
    }
}

/// Returns an [`Error::Input`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Error::Input(format!($($message)*)))
    };
}
pub(crate) use refuse;
