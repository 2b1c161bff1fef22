//! Giving the rest of the time to the winner, and writing the result.

use std::path::Path;

use esper_base::notes::{self, some_of};
use esper_base::{Result, refuse};
use esper_data::Part;
use esper_network::backend::cost;

use super::SavedFit;
use super::candidate::Candidate;
use super::compute_budget::speed_up;
use super::entrant::Entrant;
use super::lineage::Lineage;
use super::pace::Pace;
use super::race::RaceSetup;
use super::record::{self, CandidateRecord, FitRecord, TestRecord, write_predictions};
use super::time_budget::TimeBudget;
use super::trial::episode;
use super::validation::ValidationMetrics;
use crate::grow::training::NetworkTraining;
use crate::run::episode_checkpoint::listed_epochs;
use crate::run::{Folder, Summary, progress, write_listed_json};
use crate::scene::Scene;

/// A long run gets a finer schedule than a trial.
const LONG_EPOCHS: usize = 48;
/// Writing the export and the report.
pub(super) const WRITING_SECONDS: f64 = 0.1;

/// The share of its time by which a fit may run over, where it would otherwise end with a worse network.
const LATENESS: f64 = 0.03;

/// The training that is exported.
pub(super) struct FinalRun {
    pub candidate: Candidate,
    scene: Scene,
    /// The most batches.
    wanted: usize,
    /// The seconds that it leaves, in case it must be replaced.
    reserve: f64,
}

impl FinalRun {
    /// The `winner` for as long as it can use, and with flips if they do it no harm.
    pub fn of(winner: &Entrant, setup: &RaceSetup) -> Result<Self> {
        let (runner, mut candidate) = (setup.runner, winner.candidate.clone());
        candidate.recipe.flips |= winner.allows_flips();
        let mut scene = candidate.scene(&runner.scene)?;
        let reserve = if Self::can_repeat(winner, setup.clock) { winner.reserve() } else { 0.0 };
        if !winner.is_hungry() {
            return Ok(Self {
                wanted: runner.batches(&scene, candidate.recipe.passes),
                scene,
                candidate,
                reserve,
            });
        }
        scene.epochs = LONG_EPOCHS;
        Ok(Self { candidate, scene, wanted: usize::MAX, reserve })
    }

    /// The `winner`'s first trial, bit for bit.
    pub fn again(winner: &Entrant, setup: &RaceSetup) -> Result<Self> {
        let mut scene = winner.candidate.scene(&setup.runner.scene)?;
        scene.training.batches_by_epoch = Some(winner.trials[0].batches.clone());
        Ok(Self { candidate: winner.candidate.clone(), scene, wanted: 0, reserve: 0.0 })
    }

    /// No time is kept for a trained start's cut trial, since fine-tuning for longer does not go astray.
    fn can_repeat(winner: &Entrant, clock: &TimeBudget) -> bool {
        let trial = &winner.trials[0];
        !(winner.candidate.design.is_trained() && trial.is_cut)
            && clock.now() + trial.seconds <= (1.0 + LATENESS) * clock.total
    }

    /// Whether only the repeat is worth running, as a run that left time for it would be the shorter.
    pub fn is_needless(winner: &Entrant, clock: &TimeBudget) -> bool {
        Self::can_repeat(winner, clock) && clock.left() < winner.trials[0].seconds + winner.reserve()
    }

    /// Whether a run with these `metrics` did worse than the `winner`'s first trial, and there is time to repeat that.
    pub fn is_replaced(winner: &Entrant, metrics: ValidationMetrics, clock: &TimeBudget) -> bool {
        let earlier = winner.trials[0].metrics;
        metrics.loss > earlier.loss + earlier.error.max(metrics.error) && Self::can_repeat(winner, clock)
    }

    /// Takes up the run where it stopped in `out`, or else begins it.
    pub fn open<'a>(&self, setup: &RaceSetup, out: &'a Path, data_hash: &str) -> Result<NetworkTraining<'a>> {
        let (task, fingerprint) =
            (setup.runner.task_to_export(&self.scene)?, progress::fingerprint(&self.scene, &[data_hash])?);
        let episode = || episode(&self.scene, &task);
        NetworkTraining::resume(out, &fingerprint, episode()?)
            .map_or_else(|| NetworkTraining::begin(out, &fingerprint, episode()?), Ok)
    }

    /// Trains until the time is up, and returns the metrics on validation data.
    pub fn train(
        &self,
        growth: &mut NetworkTraining,
        setup: &RaceSetup,
        rate: f64,
        summary: &mut Summary,
    ) -> Result<ValidationMetrics> {
        let runner = setup.runner;
        let closing = 3 * runner.examples(Part::Validation) + runner.examples(Part::Test);
        let batch_cost = self.scene.training.batch_size as f64 * cost(&growth.simulation.task().catalog.host);
        let batch_seconds = batch_cost / rate / speed_up(setup.threads);
        let mut pace = Pace::new(
            setup.clock.left() - WRITING_SECONDS - self.reserve,
            self.wanted,
            closing,
            batch_seconds,
        );
        growth.train(summary, &mut |simulation| pace.before_epoch(simulation), &|_, _| (runner.tick)())?;
        let network = growth.simulation.networks()?.remove(0);
        let probabilities = runner.answers(&network, growth.simulation.task())?;
        Ok(runner.validator.metrics(&probabilities, &runner.data.part(Part::Validation).labels))
    }

    /// Tests the trained network, and writes all but the report.
    pub fn write(
        &self,
        (mut growth, metrics): (NetworkTraining, ValidationMetrics),
        (setup, SavedFit { race, request, rivals, .. }): (&RaceSetup, &SavedFit),
        folder: &Folder,
        summary: &mut Summary,
    ) -> Result<FitRecord> {
        let (data, outline) = (&setup.runner.data, setup.runner.data.outline());
        let Some((probabilities, quality)) = growth.export(summary)?.test else {
            refuse!("fit is for classes, not text")
        };
        let predictions = write_predictions(data, probabilities, &folder.path)?;
        let test = TestRecord::of(&predictions, quality, data);
        let missed: Vec<_> = test.classes.iter().filter(|class| class.accuracy() == Some(0.0)).collect();
        if !missed.is_empty() {
            let names = some_of(
                missed.iter().map(|class| format!("{} ({} of them)", class.name, class.test_examples)),
            );
            notes::warn(format!("the network gets no test example right of {names}"));
        }
        folder.begin(growth.simulation.scene(), summary)?;

        let examples =
            listed_epochs(&growth.simulation).iter().sum::<usize>() * self.scene.training.batch_size;
        let exported = CandidateRecord {
            recipe: self.candidate.recipe.describe(),
            parameters: summary.parameters.unwrap_or_default(),
            multiply_adds: summary.multiply_adds.unwrap_or_default(),
            activations: summary.activations,
            trials: 1,
            passes: examples as f64 / setup.runner.examples(Part::Train) as f64,
            val_accuracy: metrics.accuracy,
            val_brier: metrics.loss,
            ..CandidateRecord::of(&race.entrants[race.leader], &outline)
        };
        let record = FitRecord {
            format: record::FORMAT,
            seconds: setup.clock.now(),
            winner: race.leader,
            exported,
            start: Lineage::of(&mut growth.simulation)?,
            test,
            candidates: race
                .entrants
                .iter()
                .map(|entrant| CandidateRecord::of(entrant, &outline))
                .chain(rivals.iter().cloned())
                .collect(),
            request: request.clone(),
        };
        write_listed_json(&folder.path.join(record::FILE), &record).map(|()| record)
    }
}
