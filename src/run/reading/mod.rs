//! Reading a run's logs back, for the report and the live view. The run may still be writing them.

mod episode;
mod health;
mod log;
mod records;

pub(crate) use self::episode::{EpisodeRecord, LoggedAction, SeedLife};
pub(crate) use self::health::{HealthFigure, health_figures};
pub(crate) use self::log::LogReader;
pub(crate) use self::records::{EventRecord, RoundRecord, SeedRecord};
