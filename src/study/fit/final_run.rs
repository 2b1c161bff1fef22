//! Giving the rest of the time to the winner, and writing the result.

use std::path::Path;

use super::allowance::speed_up;
use super::candidate::Candidate;
use super::judge::Marks;
use super::mending;
use super::pace::Pace;
use super::race::{Entrant, Race, RaceSetup};
use super::record::{self, CandidateRecord, FitRecord, TestRecord};
use super::request::Request;
use super::time_budget::TimeBudget;
use crate::backend::cost;
use crate::data::{Dataset, Part};
use crate::error::{Result, refuse};
use crate::json::write_json;
use crate::notes::{self, some_of};
use crate::run::{Folder, Summary};
use crate::scene::{ControllerKind, Scene};
use crate::study::bookmark::listed_epochs;
use crate::study::episode::Contestant;
use crate::study::growth::Growth;
use crate::study::predictions::Predictions;
use crate::study::progress;
use crate::tensor::write_atomically;

pub(super) const TEST_PREDICTIONS: &str = "test-predictions.csv";
/// What that file holds, and another program's would not.
pub(super) const TEST_PREDICTIONS_MARK: &str = ",class,probability,truth";
/// A long run gets a finer schedule than a trial.
const LONG_EPOCHS: usize = 48;
/// Writing the export and the report.
pub(super) const WRITING_SECONDS: f64 = 0.1;

/// A run may end a little late, so it leaves this many times what a repeat would take.
const RESERVE: f64 = 1.2;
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
    pub fn of(winner: &Entrant, setup: &RaceSetup) -> Self {
        let (runner, mut candidate) = (setup.runner, winner.candidate.clone());
        candidate.recipe.flips |= winner.allows_flips();
        let mut scene = candidate.scene(&runner.scene);
        let reserve = if Self::can_repeat(winner, setup.clock) { Self::reserve_for(winner) } else { 0.0 };
        if !winner.is_hungry() {
            return Self {
                wanted: runner.batches(&scene, candidate.recipe.passes),
                scene,
                candidate,
                reserve,
            };
        }
        scene.epochs = LONG_EPOCHS;
        Self { candidate, scene, wanted: usize::MAX, reserve }
    }

    /// The `winner`'s first trial, bit for bit.
    pub fn again(winner: &Entrant, setup: &RaceSetup) -> Self {
        let mut scene = winner.candidate.scene(&setup.runner.scene);
        scene.training.batches_by_epoch = Some(winner.trials[0].batches.clone());
        Self { candidate: winner.candidate.clone(), scene, wanted: 0, reserve: 0.0 }
    }

    /// The seconds that are kept for [`FinalRun::again`].
    pub fn reserve_for(winner: &Entrant) -> f64 {
        RESERVE * winner.trials[0].seconds
    }

    fn can_repeat(winner: &Entrant, clock: &TimeBudget) -> bool {
        clock.now() + winner.trials[0].seconds <= (1.0 + LATENESS) * clock.total
    }

    /// Whether only the repeat is worth running, as a run that left time for it would be the shorter.
    pub fn is_needless(winner: &Entrant, clock: &TimeBudget) -> bool {
        Self::can_repeat(winner, clock) && clock.left() < winner.trials[0].seconds + Self::reserve_for(winner)
    }

    /// Whether a run with these `marks` did worse than the `winner`'s first trial, and there is time to repeat that.
    pub fn is_replaced(winner: &Entrant, marks: Marks, clock: &TimeBudget) -> bool {
        let earlier = winner.trials[0].marks;
        marks.loss > earlier.loss + earlier.error.max(marks.error) && Self::can_repeat(winner, clock)
    }

    /// Takes up the run where it stopped in `out`, or else begins it.
    pub fn open<'a>(&self, setup: &RaceSetup, out: &'a Path, data_hash: &str) -> Result<Growth<'a>> {
        let (task, fingerprint) =
            (setup.runner.task(&self.scene)?, progress::fingerprint(&self.scene, &[data_hash])?);
        let episode = || Contestant::Rule(ControllerKind::Static).episode(&self.scene, &task, 1);
        Growth::resume(out, &fingerprint, episode()?)
            .map_or_else(|| Growth::begin(out, &fingerprint, episode()?), Ok)
    }

    /// Trains until the time is up, and returns the marks on validation data.
    pub fn train(
        &self,
        growth: &mut Growth,
        setup: &RaceSetup,
        rate: f64,
        summary: &mut Summary,
    ) -> Result<Marks> {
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
        Ok(runner.judge.marks(&probabilities, &runner.data.part(Part::Validation).labels))
    }

    /// Tests the trained network, and writes all but the report.
    pub fn write(
        &self,
        (mut growth, marks): (Growth, Marks),
        (setup, race, request): (&RaceSetup, &Race, &Request),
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
            trials: 1,
            passes: examples as f64 / setup.runner.examples(Part::Train) as f64,
            val_accuracy: marks.accuracy,
            val_brier: marks.loss,
            ..CandidateRecord::of(&race.entrants[race.leader], &outline)
        };
        let record = FitRecord {
            format: record::FORMAT,
            seconds: setup.clock.now(),
            winner: race.leader,
            exported,
            test,
            candidates: race.entrants.iter().map(|entrant| CandidateRecord::of(entrant, &outline)).collect(),
            request: request.clone(),
            checksums: mending::checksums(&folder.path),
        };
        write_json(&folder.path.join(record::FILE), &record).map(|()| record)
    }
}

/// Lists the `probabilities` of `data`'s test examples in `out`.
pub(super) fn write_predictions(data: &Dataset, probabilities: Vec<f32>, out: &Path) -> Result<Predictions> {
    let predictions =
        Predictions { classes: data.classes.clone(), origins: data.origins.clone(), probabilities };
    let lines = predictions.csv_lines(Some(&data.part(Part::Test).labels)).concat();
    write_atomically(
        &out.join(TEST_PREDICTIONS),
        &[predictions.csv_header(true).as_bytes(), &lines].concat(),
    )?;
    Ok(predictions)
}
