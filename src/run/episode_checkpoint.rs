//! The progress file of a simulation's round: how far its episodes have come, and the weights there.

use std::path::Path;
use std::time::{Duration, Instant};

use esper_base::archive::{Archive, Format};
use esper_base::{Result, notes};
use serde::{Deserialize, Serialize};

use crate::sim::{Event, Simulation};

const FORMAT: Format = Format { kind: "growth in progress", migrations: &[mark_as_first] };
const IS_FIRST: &str = "keeps_widenings_apart";

/// Only the replayed episode tells how the seeds of format 1 join their host.
fn mark_as_first(archive: &mut Archive) -> Result<(), String> {
    archive.put_field(IS_FIRST, &true);
    Ok(())
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct EpisodeCheckpoint {
    fingerprint: String,
    /// Of each finished epoch's events.
    checksums: Vec<u32>,
    pub seconds: f64,
    /// Empty before the first epoch.
    seconds_by_set: Vec<f64>,
}

/// Of the last epoch's events. The format has a scene's own blueprints in them by number, and no channels.
fn checksum(simulation: &Simulation) -> u32 {
    let field = |name: &str| format!("\"blueprint\":{}", serde_json::json!(name));
    let custom = simulation.task().catalog.menu.custom.iter().zip(1..);
    let mut events = serde_json::json!(simulation.events());
    for event in events.as_array_mut().into_iter().flatten().filter_map(|event| event.as_object_mut()) {
        event.shift_remove("channels");
    }
    let text = custom.fold(events.to_string(), |text, (offer, number)| {
        text.replace(&field(offer.blueprint.name()), &field(&format!("Custom{number}")))
    });
    crc32c::crc32c(text.as_bytes())
}

/// The batches of each epoch that has been given a length of its own.
pub(crate) fn listed_epochs(simulation: &Simulation) -> &[usize] {
    simulation.scene().training.batches_by_epoch.as_deref().unwrap_or_default()
}

impl EpisodeCheckpoint {
    pub fn new(fingerprint: &str) -> Self {
        Self { fingerprint: fingerprint.to_owned(), ..Self::default() }
    }

    /// Runs the next epoch, and counts it.
    pub fn run_epoch(&mut self, simulation: &mut Simulation) -> Result<()> {
        let (began, before) = (Instant::now(), simulation.seconds());
        simulation.run_epoch()?;
        self.checksums.push(checksum(simulation));
        self.seconds += began.elapsed().as_secs_f64();
        self.seconds_by_set.resize(before.len(), 0.0);
        let spent = simulation.seconds().into_iter().zip(before).map(|(now, before)| now - before);
        self.seconds_by_set.iter_mut().zip(spent).for_each(|(sum, spent)| *sum += spent);
        Ok(())
    }

    /// Sets some `clocks`, one for each set, back by the time that it has counted. Returns the whole of that.
    pub fn set_back(&self, clocks: &mut [f64]) -> Duration {
        clocks.iter_mut().zip(&self.seconds_by_set).for_each(|(start, spent)| *start -= spent);
        Duration::from_secs_f64(self.seconds)
    }

    pub fn save(&self, path: &Path, simulation: &mut Simulation) -> Result<()> {
        let mut archive = Archive::default();
        archive.put_field("bookmark", self);
        archive.put_long_field("transcript", &simulation.transcript());
        archive.put_long_field("batches_by_epoch", &listed_epochs(simulation));
        simulation.save_weights(&mut archive)?;
        archive.write(path, FORMAT)
    }

    /// Brings a fresh `simulation` to where the work with this `fingerprint` stopped, by the file at `path`, and
    /// returns each epoch's events on the way. After `None`, the simulation must start its round again.
    pub fn resume(
        path: &Path,
        fingerprint: &str,
        simulation: &mut Simulation,
    ) -> Option<(Self, Vec<Vec<Event>>)> {
        let path = Some(path).filter(|path| path.exists())?;
        let mut replay = || {
            let mut archive = Archive::read(path, FORMAT)?;
            let checkpoint: Self = archive.field("bookmark")?;
            if checkpoint.fingerprint != fingerprint {
                return Err("the data or the policy has changed".to_owned());
            }
            // A file without them is from a scene that lists none.
            let listed: Vec<usize> = archive.long_field("batches_by_epoch").unwrap_or_default();
            simulation.list_epochs(listed.get(listed_epochs(simulation).len()..).unwrap_or_default());
            simulation.transcribe(archive.long_field("transcript")?);
            let mut epochs = Vec::new();
            for &expected in &checkpoint.checksums {
                simulation.run_epoch().map_err(|cause| cause.to_string())?;
                // As when the policy rounds differently on another CPU.
                if checksum(simulation) != expected {
                    return Err(format!("epoch {} went another way", epochs.len() + 1));
                }
                epochs.push(simulation.events().to_vec());
            }
            let loaded = match archive.field(IS_FIRST) {
                Ok(true) => simulation.load_first_weights(&mut archive),
                _ => simulation.load_weights(&archive),
            };
            loaded.map(|()| (checkpoint, epochs))
        };
        replay()
            .inspect_err(|cause| {
                notes::warn(format!("starting afresh, as {} is of no use: {cause}", path.display()))
            })
            .ok()
    }
}
