//! `fit`: the best small network for some data, in some time.

mod candidate;
mod compute_budget;
mod design;
mod entrant;
mod final_run;
mod import;
mod lineage;
mod mending;
mod opening;
mod pace;
mod pictures;
mod race;
mod reading;
mod record;
mod request;
mod sampling;
mod stages;
mod start;
mod status;
mod teaching;
#[cfg(test)]
mod tests;
mod time_budget;
mod trial;
mod validation;

use std::path::{Path, PathBuf};
use std::time::Instant;

use esper_base::json::read_json;
use esper_base::{Result, notes, refuse, write_atomically};
use esper_data::{Dataset, RULES};
use esper_network::exchange;
use serde::{Deserialize, Serialize};

use self::final_run::FinalRun;
pub(crate) use self::lineage::Lineage;
use self::opening::Opening;
use self::race::{Race, RaceSetup};
use self::reading::Chosen;
use self::record::TEST_PREDICTIONS;
pub(crate) use self::record::{CandidateRecord, FILE as FIT, FitRecord, Mistake, TestRecord};
use self::request::no_start;
pub(crate) use self::request::{Request, scene_for};
use self::sampling::CandidateSampler;
use self::start::Start;
pub(crate) use self::status::FitStatus;
use self::teaching::TEACHER;
use self::time_budget::TimeBudget;
use self::trial::TrialRunner;
use crate::grow::training::GROW_PROGRESS;
use crate::run::{
    self, Cadence, DataStamp, Folder, REPORT, Reporter, RunKind, SPLIT_OTHERWISE, Status, Summary,
    check_report, first_rules, progress, refuse_foreign,
};
use crate::scene::{Host, Scene};
use crate::task::seen::SEEN;
use crate::task::{Models, Options};

pub(crate) const FIT_PROGRESS: &str = ".fit.progress";

/// Hears how a fit is going.
pub trait FitWatcher: Sync {
    fn at_second(&self, second: f64);
    fn tell(&self, line: String);
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    Racing,
    /// The winner's teacher is being trained, if it has one.
    Teaching,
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
    /// The host that its candidates start from, and their teacher.
    #[serde(default = "no_start")]
    host: Host,
    #[serde(default)]
    teacher: Option<PathBuf>,
    /// The candidates of the other kind, fresh or pretrained, which lost the opening.
    #[serde(default)]
    rivals: Vec<CandidateRecord>,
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
        .chain(&[FIT, TEST_PREDICTIONS, SEEN, TEACHER])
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
    let request =
        &stored.as_ref().map_or(Ok(request.clone()), |stored| request.carrying_on(&stored.request, out))?;
    let (scene, data) = match &stored {
        Some(stored) => {
            request.read(options, Chosen { host: Some(stored.host.clone()), size: Some(stored.size) })?
        }
        None => request.read_in_time(options, Chosen::default(), began)?,
    };
    if let Some(then) = stored.as_ref().map(SavedFit::data) {
        let now = hash_of(&data, &scene)?;
        then.refuse_other(out, &request.scene, &now)?;
        if then.is_outdated(&request.scene, &now) {
            claimed.iter().try_for_each(start_again)?;
            stored = None;
        }
    }
    // Reading the data again is not charged to a fit that carries on.
    let clock = TimeBudget::new(if stored.is_some() { Instant::now() } else { began }, request.seconds());
    let (tick, threads) = (|| watcher.at_second(clock.now()), options.budget().threads);
    let (mut read, mut rivals) = ((scene, data), Vec::new());
    loop {
        let (mut scene, mut data) = read;
        let (data_hash, span) =
            (hash_of(&data, &scene)?, stored.as_ref().map_or(clock.left(), |stored| stored.span));
        match &stored {
            Some(stored) => scene.training.teacher.clone_from(&stored.teacher),
            None => import::examine(&mut scene, &data, options)?,
        }
        Models::open(&scene)?.host.adapt(&mut data, &scene)?;
        let mut sampler = CandidateSampler::new(request, &scene.data, &data, (span, threads))?;
        sampler.start = Start::of(&scene, &data, options)?;
        let runner = TrialRunner::new(scene, data, options, &tick);
        let setup = RaceSetup { runner: &runner, sampler, clock: &clock, span, threads };
        let mut saved = if let Some(stored) = stored.take() {
            clock.charge(stored.seconds);
            notes::inform(format!("resuming after {:.0} seconds", stored.seconds));
            stored
        } else {
            let Opening { race, rival } = opening::open(request, &setup)?;
            rivals.extend(rival);
            let race = match race {
                Ok(race) => race,
                Err(why) => {
                    watcher.tell(format!("{why}, so the fit starts from nothing"));
                    read = request.read_in_time(
                        options,
                        Chosen { host: Some(no_start()), size: None },
                        began,
                    )?;
                    continue;
                }
            };
            SavedFit {
                format: record::FORMAT,
                request: request.clone(),
                size: runner.scene.data.size,
                host: runner.scene.host.clone(),
                teacher: runner.scene.training.teacher.clone(),
                rivals,
                data_hash,
                data_rules: RULES,
                seconds: 0.0,
                span,
                stage: Stage::Racing,
                race,
                status: FitStatus::default(),
            }
        };
        let folder = claimed.map_or_else(|| Folder::claim_if(out, || check_folder(out)), Ok)?;
        return carry_on(&mut saved, &setup, &folder, watcher)
            .and_then(|record| Ok((record, tidy(out, report)?)));
    }
}

/// That of `data` as it was read, and of `scene`'s host if that is a file.
fn hash_of(data: &Dataset, scene: &Scene) -> Result<String> {
    Ok(data.hash() + Models::open(scene)?.host.file().map_or("", |file| &file.checksum))
}

fn carry_on(
    saved: &mut SavedFit,
    setup: &RaceSetup,
    folder: &Folder,
    watcher: &dyn FitWatcher,
) -> Result<FitRecord> {
    let mut summary = summary_of(saved, setup.runner)?;
    folder.write_summary(&summary)?;
    let result = race(saved, setup, &folder.path, watcher)
        .and_then(|()| teach(saved, setup, &folder.path, watcher))
        .and_then(|()| finish(saved, setup, (folder, &mut summary), watcher));
    summary.conclude(&result);
    let written = folder.write_summary(&summary);
    result.and_then(|record| written.map(|()| record))
}

/// Sets aside a fit that might be tested on what it has learnt from.
fn start_again(folder: &Folder) -> Result<()> {
    notes::warn(format!("{}: {SPLIT_OTHERWISE}, so the fit starts again", folder.path.display()));
    let own = [run::METRICS, run::EVENTS, run::TENSORBOARD, run::SCENE, FIT, TEST_PREDICTIONS, SEEN, TEACHER];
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
    let request = request.carrying_on(&record.request, out)?;
    let mut scene = run::stored_scene(out)?;
    let host =
        scene.as_ref().map(|scene| scene.host.clone()).filter(Host::has_weights).or_else(|| Some(no_start()));
    let (_, mut data) =
        request.read(options, Chosen { host, size: scene.as_ref().map(|scene| scene.data.size) })?;
    if let Some(scene) = &mut scene {
        // The folder may have moved.
        scene
            .training
            .teacher
            .iter_mut()
            .filter(|own| own.ends_with(TEACHER))
            .for_each(|own| *own = out.join(TEACHER));
        Models::open(scene)?.adapt(&mut data, scene)?;
    }
    let summary = Summary::read(out)?;
    summary.data().refuse_other(out, &request.scene, &data.hash())?;
    mending::mend(folder, (&record, summary), (scene, data), options)?;
    watcher.tell("this fit is finished already".to_owned());
    tidy(out, report).map(|page| (record, page))
}

fn summary_of(saved: &SavedFit, runner: &TrialRunner) -> Result<Summary> {
    let scene = saved.race.entrants[saved.race.leader].candidate.scene(&runner.scene)?;
    Ok(Summary::new(RunKind::Fit, &scene, &runner.task_to_export(&scene)?))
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
    saved.stage = if is_needless { Stage::Again } else { Stage::Teaching };
    saved.save(out, setup)
}

fn teach(saved: &mut SavedFit, setup: &RaceSetup, out: &Path, watcher: &dyn FitWatcher) -> Result<()> {
    if saved.stage != Stage::Teaching {
        return Ok(());
    }
    let Race { entrants, leader, rate, .. } = &mut saved.race;
    let teacher =
        setup.sampler.start.as_ref().and_then(|start| start.teacher_of(&entrants[*leader].candidate));
    if let Some(teacher) = teacher {
        let (name, left) = (teacher.design.describe(), setup.clock.left());
        watcher.tell(format!("fine-tuning {name} as a teacher; {left:.0} seconds left"));
        teaching::teach(&mut entrants[*leader], teacher, (setup, *rate), out)?;
    }
    saved.stage = Stage::Final;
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
        let run = if is_first { FinalRun::of(&winner, setup) } else { FinalRun::again(&winner, setup) }?;
        let mut growth = run.open(setup, out, &saved.data_hash)?;
        setup.clock.charge(growth.seconds());
        saved.update_status(out, setup)?;
        watcher.tell(format!(
            "training it ({}; {}); {:.0} seconds left",
            run.candidate.design.describe(),
            run.candidate.recipe.describe(),
            setup.clock.left()
        ));
        *summary = summary_of(saved, setup.runner)?;
        let metrics = run.train(&mut growth, setup, saved.race.rate, summary)?;
        if !(is_first && FinalRun::is_replaced(&winner, metrics, setup.clock)) {
            return run.write((growth, metrics), (setup, saved), folder, summary);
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
