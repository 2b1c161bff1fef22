//! Training the one network that is exported, with its logs and a bookmark.

use std::path::Path;
use std::time::{Duration, Instant};

use super::bookmark::Bookmark;
use crate::error::Result;
use crate::exchange::Export;
use crate::network::Graph;
use crate::notes;
use crate::run::{Cadence, Logs, Metrics, Summary};
use crate::sim::{Event, Simulation};
use crate::task::Task;

pub(super) struct Growth<'a> {
    pub simulation: Simulation,
    bookmark: Bookmark,
    /// The events of each epoch that an earlier process ran.
    replayed: Vec<Vec<Event>>,
    out: &'a Path,
}

impl<'a> Growth<'a> {
    /// Brings a fresh `simulation` to where the work with this `fingerprint` stopped in `out`, if it did.
    pub fn resume(out: &'a Path, fingerprint: &str, mut simulation: Simulation) -> Option<Self> {
        let (bookmark, replayed) = Bookmark::resume(out, fingerprint, &mut simulation)?;
        Some(Self { simulation, bookmark, replayed, out })
    }

    pub fn begin(out: &'a Path, fingerprint: &str, mut simulation: Simulation) -> Result<Self> {
        simulation.transcribe(Vec::new());
        let bookmark = Bookmark::new(fingerprint);
        bookmark.save(out, &mut simulation)?;
        Ok(Self { simulation, bookmark, replayed: Vec::new(), out })
    }

    /// Spent on training, by earlier processes too.
    pub fn seconds(&self) -> f64 {
        self.bookmark.seconds
    }

    /// Plays the epochs that are left, and writes the logs of all. `tell` hears each epoch's events, and
    /// whether it ran now.
    pub fn train(
        &mut self,
        summary: &mut Summary,
        before_epoch: &mut dyn FnMut(&mut Simulation),
        tell: &dyn Fn(&[Event], bool),
    ) -> Result<()> {
        let Self { simulation, bookmark, replayed, out } = self;
        let (scene, mut logs) = (simulation.scene().clone(), Logs::open(out, Default::default())?);
        for events in replayed.iter() {
            logs.write_events(events)?;
            tell(events, false);
        }
        if !replayed.is_empty() {
            notes::inform(format!("resuming after epoch {}", replayed.len()));
        }
        // The clocks are set back by the time that earlier processes spent.
        let (began, earlier) = (Instant::now(), Duration::from_secs_f64(bookmark.seconds));
        let mut timed = simulation.seconds();
        timed.iter_mut().zip(&bookmark.seconds_by_set).for_each(|(start, spent)| *start -= spent);
        let mut cadence = Cadence::default();
        for _ in replayed.len()..scene.epochs {
            before_epoch(simulation);
            simulation.run_epoch()?;
            logs.write_events(simulation.events())?;
            bookmark.add_epoch(simulation.events());
            bookmark.seconds = (earlier + began.elapsed()).as_secs_f64();
            bookmark.seconds_by_set =
                simulation.seconds().iter().zip(&timed).map(|(now, start)| now - start).collect();
            cadence.save_if_due(|| bookmark.save(out, simulation))?;
            tell(simulation.events(), true);
        }
        let metrics = Metrics::of(simulation, &scene, earlier + began.elapsed(), &mut timed)?;
        logs.finish_round(&metrics)?;
        summary.add_round(&metrics);
        Ok(())
    }

    /// Writes the trained network, and returns some lines about it.
    pub fn export(&mut self, summary: &mut Summary) -> Result<Vec<String>> {
        let network = self.simulation.networks()?.remove(0);
        let (scene, Task { catalog, data, .. }) = (self.simulation.scene(), self.simulation.task());
        summary.parameters = Some(catalog.total(&network, Graph::parameters));
        summary.multiply_adds = Some(catalog.total(&network, Graph::multiply_adds));
        let export = Export { scene, catalog, data, network: &network };
        export.write(self.out).map(|()| export.describe())
    }
}
