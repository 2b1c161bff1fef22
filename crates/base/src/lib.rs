//! What all of esper-sim's crates share: errors and notes, random streams, limits, and stored files.

pub mod archive;
mod error;
mod files;
pub mod json;
pub mod memory;
pub mod notes;
pub mod random;
mod shape;
pub mod spelling;
mod stop;
#[cfg(feature = "testing")]
pub mod testing;
pub mod threads;

pub use error::{Error, Result, catching_panics};
pub use files::write_atomically;
pub use shape::Shape;
pub use stop::Stop;
