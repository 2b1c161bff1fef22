//! Stopping in the middle of an episode.
//!
//! An episode depends on its networks only through what they report: losses, accuracies and gradient
//! norms. Played again from those reports, it rebuilds every component and the controller's memory at
//! almost no cost, which leaves only the weights to be stored.

use bevy_ecs::prelude::*;
use esper_base::archive::Archive;
use esper_base::{Error, Result};
use esper_network::Weights;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::components::{Parameters, Snapshot};
use super::{Place, Simulation};

/// What the networks have reported, in order.
#[derive(Resource, Debug, Default)]
pub(super) struct Transcript {
    /// In RON, which holds numbers that are not finite. `None` if no transcript is kept.
    reports: Option<Vec<String>>,
    heard: usize,
}

impl Transcript {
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

/// For a simulation of one environment.
impl Simulation {
    /// Keeps a transcript. Epochs that `earlier` covers are replayed, and leave the weights as they were.
    pub(crate) fn transcribe(&mut self, earlier: Vec<String>) {
        self.world.insert_resource(Transcript { reports: Some(earlier), heard: 0 });
    }

    pub(crate) fn transcript(&self) -> &[String] {
        self.world.resource::<Transcript>().reports.as_deref().unwrap_or_default()
    }

    /// The weights of the host and each seed, and their snapshots, with names.
    fn named_weights(&mut self) -> Vec<(String, &mut Weights)> {
        let mut query = self.world.query::<(Option<&Place>, &mut Parameters, &mut Snapshot)>();
        let mut named = Vec::new();
        for (place, weights, snapshot) in query.iter_mut(&mut self.world) {
            let name = place.map_or("host".to_owned(), |place| format!("seeds.{}", place.slot));
            named.push((format!("{name}.snapshot"), &mut snapshot.into_inner().0));
            named.push((name, &mut weights.into_inner().0));
        }
        named
    }

    pub(crate) fn save_weights(&mut self, archive: &mut Archive) -> Result<()> {
        self.named_weights().into_iter().try_for_each(|(name, weights)| weights.save(&name, archive))
    }

    /// After replaying as many epochs as had run when they were saved.
    pub(crate) fn load_weights(&mut self, archive: &Archive) -> Result<(), String> {
        self.named_weights().into_iter().try_for_each(|(name, weights)| weights.load(&name, archive))
    }
}
