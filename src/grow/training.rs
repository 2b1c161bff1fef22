//! Training the one network that is exported, with its logs and a checkpoint.

use std::path::Path;
use std::time::Instant;

use esper_base::{Error, Result, notes};
use esper_data::{Form, Part};
use esper_network::exchange::FILES;
use esper_network::{Network, Size, Weights};

use super::calibration::{balancing_offsets, calibrate};
use crate::predict::predictions::probabilities;
use crate::predict::quality::Quality;
use crate::run::episode_checkpoint::EpisodeCheckpoint;
use crate::run::{Cadence, Logs, Metrics, Summary, write_listed};
use crate::scene::{Host, Scene};
use crate::sim::{Event, Simulation};
use crate::task::{Task, seen};

pub(crate) const GROW_PROGRESS: &str = ".grow.progress";
const NOT_FINITE: &str = "the network's logits on some test examples are not finite; lower training.lr, or look for huge \
    values in the data";

pub(crate) struct NetworkTraining<'a> {
    pub simulation: Simulation,
    checkpoint: EpisodeCheckpoint,
    /// The events of each epoch that an earlier process ran.
    replayed: Vec<Vec<Event>>,
    out: &'a Path,
}

/// What came of [`NetworkTraining::export`].
pub(crate) struct Tested {
    /// Some lines about the network.
    pub description: Vec<String>,
    /// A classifier's probabilities for each test example, and how good they are.
    pub test: Option<(Vec<f32>, Quality)>,
}

impl<'a> NetworkTraining<'a> {
    /// Brings a fresh `simulation` to where the work with this `fingerprint` stopped in `out`, if it did.
    pub fn resume(out: &'a Path, fingerprint: &str, mut simulation: Simulation) -> Option<Self> {
        let (checkpoint, replayed) =
            EpisodeCheckpoint::resume(&out.join(GROW_PROGRESS), fingerprint, &mut simulation)?;
        Some(Self { simulation, checkpoint, replayed, out })
    }

    pub fn begin(out: &'a Path, fingerprint: &str, mut simulation: Simulation) -> Result<Self> {
        simulation.transcribe(Vec::new());
        let checkpoint = EpisodeCheckpoint::new(fingerprint);
        checkpoint.save(&out.join(GROW_PROGRESS), &mut simulation)?;
        Ok(Self { simulation, checkpoint, replayed: Vec::new(), out })
    }

    /// Spent on training, by earlier processes too.
    pub fn seconds(&self) -> f64 {
        self.checkpoint.seconds
    }

    /// Plays the epochs that are left, and writes the logs of all. `tell` hears each epoch's events, and
    /// whether it ran now.
    pub fn train(
        &mut self,
        summary: &mut Summary,
        before_epoch: &mut dyn FnMut(&mut Simulation),
        tell: &dyn Fn(&[Event], bool),
    ) -> Result<()> {
        let Self { simulation, checkpoint, replayed, out } = self;
        let (scene, mut logs) = (simulation.scene().clone(), Logs::open(out, Default::default())?);
        for events in replayed.iter() {
            logs.write_events(events)?;
            tell(events, false);
        }
        if !replayed.is_empty() {
            notes::inform(format!("resuming after epoch {}", replayed.len()));
        }
        let (began, mut timed) = (Instant::now(), simulation.seconds());
        let earlier = checkpoint.set_back(&mut timed);
        let mut cadence = Cadence::default();
        for _ in replayed.len()..scene.epochs {
            before_epoch(simulation);
            checkpoint.run_epoch(simulation)?;
            logs.write_events(simulation.events())?;
            cadence.save_if_due(|| checkpoint.save(&out.join(GROW_PROGRESS), simulation))?;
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

/// [`NetworkTraining::export`] for a `network` that has been trained in `scene`.
pub(crate) fn export(
    scene: &Scene,
    task: &Task,
    network: &Network<Weights>,
    summary: &mut Summary,
    out: &Path,
) -> Result<Tested> {
    let Task { data, trainer, .. } = task;
    let Size { parameters, multiply_adds, activations } = task.catalog.exported(network.size());
    (summary.parameters, summary.multiply_adds) = (Some(parameters), Some(multiply_adds));
    summary.activations = Some(activations);
    let (mut calibration, mut test) = (None, None);
    if data.form != Form::Tokens {
        let logits = |part| trainer.logits_on(network.borrowed(), part);
        // An imported network goes on giving the logits that it came with, unless balancing or soft targets have moved them.
        let is_soft = scene.training.teacher.is_some() || scene.training.label_smoothing > 0.0;
        let is_moved = scene.data.balance.is_some() || is_soft;
        if !matches!(scene.host, Host::Onnx { .. }) || is_moved {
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
    if data.form != Form::Tokens {
        write_listed(&out.join(seen::SEEN), &seen::encode(&data.seen)?)?;
    }
    let export = task.export(scene, network, calibration.as_ref());
    FILES.iter().zip(export.files()?).try_for_each(|(name, bytes)| write_listed(&out.join(name), &bytes))?;
    Ok(Tested { description: export.describe(), test })
}
