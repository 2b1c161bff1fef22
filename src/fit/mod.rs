//! `fit`: the best small network for some data, in some time.

mod candidate;
mod compute_budget;
mod design;
mod entrant;
mod final_run;
mod mending;
mod pace;
mod pictures;
mod race;
mod record;
mod request;
mod sampling;
mod status;
#[cfg(test)]
mod tests;
mod time_budget;
mod trial;
mod validation;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use esper_base::json::read_json;
use esper_base::threads::one_on_each_thread;
use esper_base::{Result, notes, refuse, write_atomically};
use esper_data::{Part, RULES};
use esper_network::exchange;
use serde::{Deserialize, Serialize};

use self::final_run::FinalRun;
use self::race::{Race, RaceSetup};
use self::record::TEST_PREDICTIONS;
pub(crate) use self::record::{CandidateRecord, FILE as FIT, FitRecord, Mistake, TestRecord};
pub(crate) use self::request::{Request, scene_for};
use self::sampling::CandidateSampler;
pub(crate) use self::status::FitStatus;
use self::time_budget::TimeBudget;
use self::trial::{TrialRunner, TrialSettings};
use self::validation::Validator;
use crate::grow::training::GROW_PROGRESS;
use crate::run::{
    self, Cadence, DataStamp, Folder, REPORT, Reporter, RunKind, SPLIT_OTHERWISE, Status, Summary,
    check_report, first_rules, progress, refuse_foreign,
};
use crate::scene::Scene;
use crate::task::Options;

pub(crate) const FIT_PROGRESS: &str = ".fit.progress";
/// The share of the time that measures the machine's speed.
const PROBE_SHARE: f64 = 0.01;
/// A fit needs this many times what its shortest trial takes, and a refusal asks for this margin on all of it.
const LEAST_TRIALS: f64 = 8.0;
const MARGIN: f64 = 1.5;

/// Hears how a fit is going.
pub trait FitWatcher: Sync {
    fn at_second(&self, second: f64);
    fn tell(&self, line: String);
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    Racing,
    Final,
    /// The winner's trial is being repeated, as the final run was worse or could be no longer.
    Again,
}

/// What a fit needs to carry on after a stop. The final run has a checkpoint of its own.
#[derive(Serialize, Deserialize)]
struct SavedFit {
    format: u32,
    request: Request,
    size: Option<usize>,
    data_hash: String,
    #[serde(default = "first_rules")]
    data_rules: u32,
    seconds: f64,
    /// The seconds that reading left.
    span: f64,
    stage: Stage,
    race: Race,
    #[serde(default)]
    #[serde(rename = "outlook")]
    status: FitStatus,
}

impl SavedFit {
    fn data(&self) -> DataStamp<'_> {
        DataStamp { hash: &self.data_hash, rules: self.data_rules }
    }

    fn save(&mut self, out: &Path, setup: &RaceSetup) -> Result<()> {
        self.seconds = setup.clock.now();
        self.update_status(out, setup)
    }

    /// Saves without counting the time since, which the final run's checkpoint has.
    fn update_status(&mut self, out: &Path, setup: &RaceSetup) -> Result<()> {
        self.status = FitStatus::of(&self.race, setup, self.stage == Stage::Racing);
        write_atomically(&out.join(FIT_PROGRESS), serde_json::json!(self).to_string().as_bytes())
    }
}

fn check_folder(out: &Path) -> Result<()> {
    check_report(out)?;

    exchange::FILES
        .iter()
        .chain(&[FIT, TEST_PREDICTIONS])
        .try_for_each(|name| refuse_foreign(&out.join(name)))?;
    if !Summary::exists_in(out) && exchange::FILES.iter().any(|name| out.join(name).exists()) {
        refuse!("{} holds an earlier network; choose another --out", out.display());
    }
    Folder::check_command(out, RunKind::Fit)
}

/// Fits a network and exports it to `out`, by the time asked for after it `began`. Also returns the report's path.
pub fn fit(
    request: &Request,
    options: &Options,
    out: &Path,
    began: Instant,
    watcher: &dyn FitWatcher,
    report: Reporter,
) -> Result<(FitRecord, PathBuf)> {
    if Summary::read(out).is_ok_and(|summary| summary.status == Status::Finished) {
        // It replaces no file but the report.
        let folder = Folder::claim_if(out, || {
            check_report(out).and_then(|()| Folder::check_command(out, RunKind::Fit))
        })?;
        return finished_already(request, options, &folder, watcher, report);
    }
    check_folder(out)?;
    // A new folder is not made until the request has proved possible.
    let claimed = Summary::exists_in(out).then(|| Folder::claim_if(out, || check_folder(out))).transpose()?;
    let mut stored: Option<SavedFit> = out
        .join(FIT_PROGRESS)
        .exists()
        .then(|| read_json(&out.join(FIT_PROGRESS), record::FORMAT))
        .transpose()?;
    stored.iter().try_for_each(|stored| request.refuse_other(&stored.request, out))?;
    let (settings, data) = match &stored {
        Some(stored) => request.read(options, Some(stored.size))?,
        None => request.read_in_time(options, began)?,
    };
    let (data_hash, threads) = (data.hash(), options.budget().threads);
    if let Some(then) = stored.as_ref().map(SavedFit::data) {
        then.refuse_other(out, &request.scene, &data_hash)?;
        if then.is_outdated(&request.scene, &data_hash) {
            claimed.iter().try_for_each(start_again)?;
            stored = None;
        }
    }

    // Reading the data again is not charged to a fit that carries on.
    let clock = TimeBudget::new(if stored.is_some() { Instant::now() } else { began }, request.seconds());
    let span = stored.as_ref().map_or(clock.left(), |stored| stored.span);
    let sampler = CandidateSampler::new(request, &settings, &data, (span, threads))?;
    let runner = TrialRunner {
        validator: Validator::new(&data, settings.balance),
        scene: Scene { data: settings, ..request.scene.clone() },
        data: Arc::new(data),
        options,
        tick: &|| watcher.at_second(clock.now()),
    };
    let setup = RaceSetup { runner: &runner, sampler, clock: &clock, span, threads };
    let mut saved = match stored {
        Some(stored) => {
            clock.charge(stored.seconds);
            notes::inform(format!("resuming after {:.0} seconds", stored.seconds));
            stored
        }
        None => {
            let (race, size) = (open_race(&setup)?, runner.scene.data.size);
            SavedFit {
                format: record::FORMAT,
                request: request.clone(),
                size,
                data_hash,
                data_rules: RULES,
                seconds: 0.0,
                span,
                stage: Stage::Racing,
                race,
                status: FitStatus::default(),
            }
        }
    };
    let folder = claimed.map_or_else(|| Folder::claim_if(out, || check_folder(out)), Ok)?;
    let mut summary = summary_of(&saved, &runner)?;
    folder.write_summary(&summary)?;
    let result = race(&mut saved, &setup, out, watcher)
        .and_then(|()| finish(&mut saved, &setup, (&folder, &mut summary), watcher));
    summary.conclude(&result);
    let written = folder.write_summary(&summary);
    let record = result.and_then(|record| written.map(|()| record))?;
    tidy(out, report).map(|page| (record, page))
}

/// Sets aside a fit that might be tested on what it has learnt from.
fn start_again(folder: &Folder) -> Result<()> {
    notes::warn(format!("{}: {SPLIT_OTHERWISE}, so the fit starts again", folder.path.display()));
    let own = [run::METRICS, run::EVENTS, run::TENSORBOARD, run::SCENE, FIT, TEST_PREDICTIONS];
    let moved = [&exchange::FILES[..], &own, &[GROW_PROGRESS, FIT_PROGRESS]].concat();
    folder.set_aside(&moved, &[run::SUMMARY])
}

/// Writes the report unless that has been done, and removes what only an unfinished fit needs.
fn tidy(out: &Path, report: Reporter) -> Result<PathBuf> {
    let is_written = out.join(REPORT).exists() && !out.join(FIT_PROGRESS).exists();
    let page = if is_written { out.join(REPORT) } else { report(out)? };
    [GROW_PROGRESS, FIT_PROGRESS].iter().try_for_each(|name| progress::remove(&out.join(name))).map(|()| page)
}

fn finished_already(
    request: &Request,
    options: &Options,
    folder: &Folder,
    watcher: &dyn FitWatcher,
    report: Reporter,
) -> Result<(FitRecord, PathBuf)> {
    let out = &folder.path;
    let record = FitRecord::read(out)?;
    request.refuse_other(&record.request, out)?;
    let size = run::stored_scene(out)?.map(|scene| scene.data.size);
    let (data, summary) = (request.read(options, size)?.1, Summary::read(out)?);
    summary.data().refuse_other(out, &request.scene, &data.hash())?;
    mending::mend(folder, summary, data, options)?;
    watcher.tell("this fit is finished already".to_owned());
    tidy(out, report).map(|page| (record, page))
}

fn summary_of(saved: &SavedFit, runner: &TrialRunner) -> Result<Summary> {
    let scene = saved.race.entrants[saved.race.leader].candidate.scene(&runner.scene);
    Ok(Summary::new(RunKind::Fit, &scene, &runner.task(&scene)?))
}

/// Runs the usual candidate, once it is clear that the time will do.
fn open_race(setup: &RaceSetup) -> Result<Race> {
    let (runner, clock, rate) = (setup.runner, setup.clock, setup.sampler.nominal_rate());
    let settings = |slice| TrialSettings { repeat: 0, slice, rate, tests_flips: false };
    let usual = setup.sampler.usual(rate);
    if !runner.options.devices.is_cpu() {
        // A GPU's first trial compiles kernels and uploads the data, which the probe would take for slow training.
        runner.run(&usual, settings(0.0))?;
    }
    let spent = clock.now();
    let shortest = runner.run(&setup.sampler.least(), settings(0.0))?.seconds;
    let testing =
        shortest * runner.examples(Part::Test) as f64 / runner.examples(Part::Validation).max(1_000) as f64;
    let least = spent + LEAST_TRIALS * shortest + testing + final_run::WRITING_SECONDS;
    if clock.total < least {
        refuse!(
            "--minutes is {}, too little to read this data and train any network here; give at least --minutes {}",
            clock.total / 60.0,
            (100.0 * MARGIN * least / 60.0).ceil() / 100.0
        );
    }
    // On every thread, or the idle ones would help and flatter the rate.
    let probe = |_| runner.run(&usual, settings(PROBE_SHARE * clock.total));
    let trial = one_on_each_thread(setup.threads, probe)?.swap_remove(0);
    let scene = usual.scene(&runner.scene);
    Ok(Race::new(usual, trial, &runner.task(&scene)?.catalog.host, runner))
}

fn race(saved: &mut SavedFit, setup: &RaceSetup, out: &Path, watcher: &dyn FitWatcher) -> Result<()> {
    let (mut cadence, left) = (Cadence::default(), || setup.clock.left());
    if saved.stage != Stage::Racing {
        return Ok(());
    }
    saved.save(out, setup)?;
    watcher.tell(format!(
        "racing networks of at most {} parameters; {:.0} seconds left",
        saved.request.cap(),
        left()
    ));
    while saved.race.advance(setup)? {
        cadence.save_if_due(|| saved.save(out, setup))?;
        let Race { entrants, leader, .. } = &saved.race;
        if saved.race.is_between_tournaments() {
            let CandidateRecord { network, parameters, val_accuracy, .. } =
                CandidateRecord::of(&entrants[*leader], &setup.runner.data.outline());
            watcher.tell(format!(
                "the best of {} has {parameters} parameters and {val_accuracy:.1}% on validation data ({network}); {:.0} seconds left",
                entrants.len(),
                left()
            ));
        }
    }
    let is_needless = FinalRun::is_needless(&saved.race.entrants[saved.race.leader], setup.clock);
    saved.stage = if is_needless { Stage::Again } else { Stage::Final };
    saved.save(out, setup)
}

fn finish(
    saved: &mut SavedFit,
    setup: &RaceSetup,
    (folder, summary): (&Folder, &mut Summary),
    watcher: &dyn FitWatcher,
) -> Result<FitRecord> {
    loop {
        let (out, winner) = (&folder.path, saved.race.entrants[saved.race.leader].clone());
        let is_first = saved.stage == Stage::Final;
        let run = if is_first { FinalRun::of(&winner, setup) } else { FinalRun::again(&winner, setup) };
        let mut growth = run.open(setup, out, &saved.data_hash)?;
        setup.clock.charge(growth.seconds());
        saved.update_status(out, setup)?;
        watcher.tell(format!(
            "training it ({}); {:.0} seconds left",
            run.candidate.recipe.describe(),
            setup.clock.left()
        ));
        *summary = summary_of(saved, setup.runner)?;
        let metrics = run.train(&mut growth, setup, saved.race.rate, summary)?;
        if !(is_first && FinalRun::is_replaced(&winner, metrics, setup.clock)) {
            return run.write((growth, metrics), (setup, &saved.race, &saved.request), folder, summary);
        }
        watcher.tell(
            "that did worse on validation data than it had in the race, so the race's run is repeated"
                .to_owned(),
        );
        progress::remove(&out.join(GROW_PROGRESS))?;
        saved.stage = Stage::Again;
        saved.save(out, setup)?;
    }
}
