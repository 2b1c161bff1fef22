//! Keeping a long round's progress, so that a stop loses only its last few seconds.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, vec};

use esper_base::{Error, Result};
use esper_data::Part;
use esper_network::backend::{NOMINAL_RATE, cost};

use super::Cadence;
use super::checkpoint::Checkpoints;
use super::episode_checkpoint::EpisodeCheckpoint;
use crate::scene::Scene;
use crate::sim::{Event, Simulation};
use crate::task::Task;

/// A shorter round is played again after a stop. Keeping its progress would slow it down.
pub(super) const LONG_ROUND: Duration = Duration::from_secs(5);
const FIRST_SAVE: Duration = Duration::from_secs(1);

/// Whether a round is likely to be long, before any has been timed.
pub(super) fn seems_long(scene: &Scene, task: &Task) -> bool {
    let batches = (1..=scene.epochs)
        .map(|epoch| scene.training.batches(epoch, task.data.part(Part::Train).len()) as f64);
    let examples = batches.sum::<f64>() * (scene.envs * scene.training.batch_size) as f64;
    examples * cost(&task.catalog.host) / NOMINAL_RATE > LONG_ROUND.as_secs_f64()
}

/// The round that a run is about to play.
pub(super) struct Round<'a> {
    pub number: usize,
    pub is_long: bool,
    pub checkpoints: &'a Checkpoints,
    /// Of the scene and its data.
    pub fingerprint: &'a str,
}

impl Round<'_> {
    /// Brings `simulation` to where it stopped in this round, or else to the start. `name` tells it from the round's others.
    pub fn open<'s>(&self, name: &str, simulation: &'s mut Simulation) -> Playing<'s> {
        let file = self.checkpoints.within_round(self.number, name);
        simulation.skip_to(self.number, false);
        let (checkpoint, replayed) = EpisodeCheckpoint::resume(&file, self.fingerprint, simulation).unzip();
        if checkpoint.is_none() {
            simulation.skip_to(self.number, false);
            if self.is_long { simulation.transcribe(Vec::new()) } else { simulation.keep_no_transcript() }
        }
        let checkpoint =
            checkpoint.or_else(|| self.is_long.then(|| EpisodeCheckpoint::new(self.fingerprint)));
        let (replayed, cadence) = (replayed.unwrap_or_default().into_iter(), Cadence::after(FIRST_SAVE));
        Playing { simulation, checkpoint, file, cadence, replayed, events: Vec::new() }
    }
}

/// A simulation within its round.
pub(super) struct Playing<'a> {
    pub simulation: &'a mut Simulation,
    checkpoint: Option<EpisodeCheckpoint>,
    file: PathBuf,
    cadence: Cadence,
    /// The events of each epoch that an earlier process ran, and of the one that was taken last.
    replayed: vec::IntoIter<Vec<Event>>,
    events: Vec<Event>,
}

impl Playing<'_> {
    /// The epochs still to be taken that an earlier process ran.
    pub fn replayed(&self) -> usize {
        self.replayed.len()
    }

    /// As [`EpisodeCheckpoint::set_back`].
    pub fn set_back(&self, clocks: &mut [f64]) -> Duration {
        self.checkpoint.as_ref().map_or(Duration::ZERO, |checkpoint| checkpoint.set_back(clocks))
    }

    /// Takes the next epoch, and returns its events.
    pub fn next_epoch(&mut self) -> Result<&[Event]> {
        if let Some(events) = self.replayed.next() {
            self.events = events;
            return Ok(&self.events);
        }
        let Some(checkpoint) = &mut self.checkpoint else {
            return self.simulation.run_epoch().map(|()| self.simulation.events());
        };
        checkpoint.run_epoch(self.simulation)?;
        // The last epoch may have updated the policy, which a replay must not do.
        if !self.simulation.clock().is_last_epoch() {
            let mut cadence = std::mem::take(&mut self.cadence);
            cadence.save_if_due(|| self.save())?;
            self.cadence = cadence;
        }
        Ok(self.simulation.events())
    }

    /// Saves now, if the round is long. The simulation must not have updated its policy.
    pub fn save(&mut self) -> Result<()> {
        let (Some(checkpoint), Some(folder)) = (&self.checkpoint, self.file.parent()) else { return Ok(()) };
        fs::create_dir_all(folder).map_err(|cause| Error::writing(folder, cause))?;
        checkpoint.save(&self.file, self.simulation)
    }
}
