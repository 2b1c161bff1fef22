//! Storing a simulation inside an episode, and bringing a fresh one to that point.

use esper_base::Result;
use esper_base::archive::Archive;
use esper_network::Weights;

use super::components::{Parameters, Snapshot};
use super::transcript::Transcript;
use super::{Place, Simulation};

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
