//! Training the one network that is exported, with its logs and a bookmark.

use std::path::Path;
use std::time::{Duration, Instant};

use super::bookmark::Bookmark;
use super::calibration::{balancing_offsets, calibrate};
use super::predictions::probabilities;
use super::quality::Quality;
use crate::data::{Form, Part};
use crate::error::{Error, Result};
use crate::exchange::Export;
use crate::network::{Graph, Network, Weights};
use crate::notes;
use crate::run::{Cadence, Logs, Metrics, Summary};
use crate::scene::{Host, Scene};
use crate::sim::{Event, Simulation};
use crate::task::Task;

const NOT_FINITE: &str = "the network's logits on some test examples are not finite; lower training.lr, or look for huge \
    values in the data";

pub(super) struct Growth<'a> {
    pub simulation: Simulation,
    bookmark: Bookmark,
    /// The events of each epoch that an earlier process ran.
    replayed: Vec<Vec<Event>>,
    out: &'a Path,
}

/// What came of [`Growth::export`].
pub(super) struct Tested {
    /// Some lines about the network.
    pub description: Vec<String>,
    /// A classifier's probabilities for each test example, and how good they are.
    pub test: Option<(Vec<f32>, Quality)>,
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

    /// Calibrates the trained network on validation data, tests it and writes it. Text is tested as it is.
    pub fn export(&mut self, summary: &mut Summary) -> Result<Tested> {
        let network = self.simulation.networks()?.remove(0);
        let tested = export(self.simulation.scene(), self.simulation.task(), &network, summary, self.out)?;
        if tested.test.is_none() {
            summary.test_accuracy = Some(self.simulation.test()?[0].accuracy());
        }
        Ok(tested)
    }
}

/// [`Growth::export`] for a `network` that has been trained in `scene`.
pub(super) fn export(
    scene: &Scene,
    task: &Task,
    network: &Network<Weights>,
    summary: &mut Summary,
    out: &Path,
) -> Result<Tested> {
    let Task { catalog, data, trainer, .. } = task;
    summary.parameters = Some(catalog.total(network, Graph::parameters));
    summary.multiply_adds = Some(catalog.total(network, Graph::multiply_adds));
    let (mut calibration, mut test) = (None, None);
    if data.form != Form::Tokens {
        let logits = |part| trainer.logits_on(network.borrowed(), part);
        // An imported network goes on giving the logits that it came with, unless balancing has moved them.
        if !matches!(scene.host, Host::Onnx { .. }) || scene.data.balance.is_some() {
            let offsets = balancing_offsets(data, scene.data.balance);
            calibration =
                Some(calibrate(&logits(Part::Validation)?, &data.part(Part::Validation).labels, &offsets));
        }
        let logits = calibration.iter().fold(logits(Part::Test)?, |logits, own| own.apply(logits));
        let probabilities = probabilities(logits, data.classes.len());
        if probabilities.iter().any(|share| share.is_nan()) {
            return Err(Error::Failure(NOT_FINITE.to_owned()));
        }
        let quality = Quality::of(&probabilities, &data.part(Part::Test).labels, &data.test_groups);
        summary.test_accuracy = Some(quality.accuracy.mean as f32);
        summary.test_log_loss = Some(quality.log_loss.mean as f32);
        summary.test_auc = quality.two_classes.as_ref().map(|two| two.auc.mean as f32);
        summary.warnings = quality.doubts(&data.giveaways);
        test = Some((probabilities, quality));
    }
    let export = Export { scene, catalog, data, network, calibration: calibration.as_ref() };
    export.write(out)?;
    Ok(Tested { description: export.describe(), test })
}
