//! Stopping in the middle of an episode.
//!
//! An episode depends on its networks only through what they report: losses, accuracies and gradient
//! norms. Played again from those reports, it rebuilds every component and the controller's memory at
//! almost no cost, which leaves only the weights to be stored.

use bevy_ecs::prelude::*;
use esper_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What the networks have reported, in order.
#[derive(Resource, Debug, Default)]
pub(super) struct Transcript {
    /// In RON, which holds numbers that are not finite. `None` if no transcript is kept.
    pub(super) reports: Option<Vec<String>>,
    pub(super) heard: usize,
}

impl Transcript {
    /// Whether the next report is written down.
    pub fn is_recalling(&self) -> bool {
        self.reports.as_ref().is_some_and(|reports| self.heard < reports.len())
    }

    /// The next report: the one that is written down, or else what `compute` gives.
    pub fn recall_or<T: Serialize + DeserializeOwned>(
        &mut self,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(reports) = &mut self.reports else { return compute() };
        let failed = |cause: ron::Error| Error::Failure(format!("the episode's transcript: {cause}"));
        self.heard += 1;
        if let Some(text) = reports.get(self.heard - 1) {
            return ron::from_str(text).map_err(|error| failed(error.code));
        }
        let report = compute()?;
        reports.push(ron::to_string(&report).map_err(failed)?);
        Ok(report)
    }
}
