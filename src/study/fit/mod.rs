//! `fit`: the best small network for some data, in some time.

mod allowance;
mod candidate;
mod design;
mod drawing;
mod final_run;
mod judge;
mod outlook;
mod pace;
mod race;
mod record;
mod request;
mod stopwatch;
#[cfg(test)]
mod tests;
mod trial;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use self::drawing::Drawer;
use self::final_run::{FinalRun, TEST_PREDICTIONS, TEST_PREDICTIONS_MARK};
use self::judge::Judge;
pub(crate) use self::outlook::Outlook;
use self::race::{Course, Race};
pub(crate) use self::record::{CandidateRecord, FILE as FIT, FitRecord, Mistake, TestRecord};
pub(crate) use self::request::{Request, scene_for};
use self::stopwatch::Stopwatch;
use self::trial::{Heat, Track};
use super::{Reporter, bookmark, progress};
use crate::data::Part;
use crate::error::{Result, refuse};
use crate::run::{
    Cadence, Command, Folder, REPORT, Status, Summary, check_report, read_json, refuse_foreign,
    refuse_other_data,
};
use crate::scene::Scene;
use crate::task::Options;
use crate::tensor::{one_on_each_thread, write_atomically};
use crate::{exchange, notes};

pub(crate) const PROGRESS: &str = ".fit.progress";
/// The share of the time that measures the machine's speed.
const PROBE_SHARE: f64 = 0.01;
/// A fit needs this many times what its shortest trial takes, and a refusal asks for this margin on all of it.
const LEAST_TRIALS: f64 = 8.0;
const MARGIN: f64 = 1.5;

/// Hears how a fit is going.
pub(crate) trait FitWatcher: Sync {
    fn at_second(&self, second: f64);
    fn tell(&self, line: String);
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    Racing,
    Final,
    /// The final run was worse than the winner's trial, which is being repeated.
    Again,
}

/// What a fit needs to carry on after a stop. The final run has a bookmark of its own.
#[derive(Serialize, Deserialize)]
struct Standing {
    format: u32,
    request: Request,
    size: Option<usize>,
    data_hash: String,
    seconds: f64,
    /// The seconds that reading left.
    span: f64,
    stage: Stage,
    race: Race,
    #[serde(default)]
    outlook: Outlook,
}

impl Standing {
    fn save(&mut self, out: &Path, course: &Course) -> Result<()> {
        self.seconds = course.watch.now();
        self.update_outlook(out, course)
    }

    /// Saves without counting the time since, which the final run's bookmark has.
    fn update_outlook(&mut self, out: &Path, course: &Course) -> Result<()> {
        self.outlook = Outlook::of(&self.race, course, self.stage == Stage::Racing);
        write_atomically(&out.join(PROGRESS), serde_json::json!(self).to_string().as_bytes())
    }
}

fn check_folder(out: &Path) -> Result<()> {
    check_report(out)?;
    let own = [(FIT, "\"guessing_accuracy\""), (TEST_PREDICTIONS, TEST_PREDICTIONS_MARK)];
    exchange::FILES.iter().chain(&own).try_for_each(|(name, mark)| refuse_foreign(&out.join(name), mark))?;
    if !Summary::exists_in(out) && exchange::FILES.iter().any(|(name, _)| out.join(name).exists()) {
        refuse!("{} holds an earlier network; choose another --out", out.display());
    }
    Folder::check_command(out, Command::Fit)
}

/// Fits a network and exports it to `out`, by the time asked for after it `began`. Also returns the report's path.
pub(crate) fn fit(
    request: &Request,
    options: &Options,
    out: &Path,
    began: Instant,
    watcher: &dyn FitWatcher,
    report: Reporter,
) -> Result<(FitRecord, PathBuf)> {
    check_folder(out)?;
    // A new folder is not made until the request has proved possible.
    let claimed = Summary::exists_in(out).then(|| Folder::claim_if(out, || check_folder(out))).transpose()?;
    if claimed.is_some() && Summary::read(out)?.status == Status::Finished {
        return finished_already(request, options, out, watcher, report);
    }
    let stored: Option<Standing> =
        out.join(PROGRESS).exists().then(|| read_json(&out.join(PROGRESS), record::FORMAT)).transpose()?;
    stored.iter().try_for_each(|stored| request.refuse_other(&stored.request, out))?;
    let (settings, data) = request.read(options, stored.as_ref().map(|stored| stored.size))?;
    let (data_hash, threads) = (data.hash(), options.budget().threads);
    stored.iter().try_for_each(|stored| refuse_other_data(out, &stored.data_hash, &data_hash))?;

    // Reading the data again is not charged to a fit that carries on.
    let watch = Stopwatch::new(if stored.is_some() { Instant::now() } else { began }, request.seconds());
    let span = stored.as_ref().map_or(watch.left(), |stored| stored.span);
    let drawer = Drawer::new(request, &settings, &data, (span, threads))?;
    let track = Track {
        judge: Judge::new(&data, settings.balance),
        scene: Scene { data: settings, ..request.scene.clone() },
        data: Arc::new(data),
        options,
        tick: &|| watcher.at_second(watch.now()),
    };
    let course = Course { track: &track, drawer, watch: &watch, span, threads };
    let mut standing = match stored {
        Some(stored) => {
            watch.charge(stored.seconds);
            notes::inform(format!("resuming after {:.0} seconds", stored.seconds));
            stored
        }
        None => {
            let (race, size) = (open_race(&course)?, track.scene.data.size);
            Standing {
                format: record::FORMAT,
                request: request.clone(),
                size,
                data_hash,
                seconds: 0.0,
                span,
                stage: Stage::Racing,
                race,
                outlook: Outlook::default(),
            }
        }
    };
    let folder = claimed.map_or_else(|| Folder::claim_if(out, || check_folder(out)), Ok)?;
    let mut summary = summary_of(&standing, &track)?;
    folder.write_summary(&summary)?;
    let result = race(&mut standing, &course, out, watcher)
        .and_then(|()| finish(&mut standing, &course, (&folder, &mut summary), watcher));
    summary.conclude(&result);
    let written = folder.write_summary(&summary);
    let record = result.and_then(|record| written.map(|()| record))?;
    tidy(out, report).map(|page| (record, page))
}

/// Writes the report unless that has been done, and removes what only an unfinished fit needs.
fn tidy(out: &Path, report: Reporter) -> Result<PathBuf> {
    let is_written = out.join(REPORT).exists() && !out.join(PROGRESS).exists();
    let page = if is_written { out.join(REPORT) } else { report(out)? };
    [bookmark::FILE, PROGRESS].iter().try_for_each(|name| progress::remove(&out.join(name))).map(|()| page)
}

fn finished_already(
    request: &Request,
    options: &Options,
    out: &Path,
    watcher: &dyn FitWatcher,
    report: Reporter,
) -> Result<(FitRecord, PathBuf)> {
    let record = FitRecord::read(out)?;
    request.refuse_other(&record.request, out)?;
    let size = crate::run::stored_scene(out)?.map(|scene| scene.data.size);
    refuse_other_data(out, &Summary::read(out)?.data_hash, &request.read(options, size)?.1.hash())?;
    watcher.tell("this fit is finished already".to_owned());
    tidy(out, report).map(|page| (record, page))
}

fn summary_of(standing: &Standing, track: &Track) -> Result<Summary> {
    let scene = standing.race.entrants[standing.race.leader].candidate.scene(&track.scene);
    Ok(Summary::new(Command::Fit, &scene, &track.task(&scene)?))
}

/// Runs the usual candidate, once it is clear that the time will do.
fn open_race(course: &Course) -> Result<Race> {
    let (track, watch, rate) = (course.track, course.watch, course.drawer.nominal_rate());
    let heat = |slice| Heat { repeat: 0, slice, rate, tests_flips: false };
    let spent = watch.now();
    let shortest = track.run(&course.drawer.least(), heat(0.0))?.seconds;
    let testing =
        shortest * track.examples(Part::Test) as f64 / track.examples(Part::Validation).max(1_000) as f64;
    let least = spent + LEAST_TRIALS * shortest + testing + final_run::WRITING_SECONDS;
    if watch.total < least {
        refuse!(
            "--minutes is {}, too little to read this data and train any network here; give at least --minutes {}",
            watch.total / 60.0,
            (100.0 * MARGIN * least / 60.0).ceil() / 100.0
        );
    }
    let usual = course.drawer.usual(rate);
    // On every thread, or the idle ones would help and flatter the rate.
    let probe = |_| track.run(&usual, heat(PROBE_SHARE * watch.total));
    let trial = one_on_each_thread(course.threads, probe)?.swap_remove(0);
    let scene = usual.scene(&track.scene);
    Ok(Race::new(usual, trial, &track.task(&scene)?.catalog.host, track))
}

fn race(standing: &mut Standing, course: &Course, out: &Path, watcher: &dyn FitWatcher) -> Result<()> {
    let (mut cadence, left) = (Cadence::default(), || course.watch.left());
    if standing.stage != Stage::Racing {
        return Ok(());
    }
    standing.save(out, course)?;
    watcher.tell(format!(
        "racing networks of at most {} parameters; {:.0} seconds left",
        standing.request.cap(),
        left()
    ));
    while standing.race.advance(course)? {
        cadence.save_if_due(|| standing.save(out, course))?;
        let Race { entrants, leader, .. } = &standing.race;
        if standing.race.is_between_contests() {
            let CandidateRecord { network, parameters, val_accuracy, .. } =
                CandidateRecord::of(&entrants[*leader], &course.track.data.outline());
            watcher.tell(format!(
                "the best of {} has {parameters} parameters and {val_accuracy:.1}% on validation data ({network}); {:.0} seconds left",
                entrants.len(),
                left()
            ));
        }
    }
    standing.stage = Stage::Final;
    standing.save(out, course)
}

fn finish(
    standing: &mut Standing,
    course: &Course,
    (folder, summary): (&Folder, &mut Summary),
    watcher: &dyn FitWatcher,
) -> Result<FitRecord> {
    loop {
        let (out, winner) = (&folder.path, standing.race.entrants[standing.race.leader].clone());
        let is_first = standing.stage == Stage::Final;
        let run = if is_first { FinalRun::of(&winner, course) } else { FinalRun::again(&winner, course) };
        let mut growth = run.open(course, out, &standing.data_hash)?;
        course.watch.charge(growth.seconds());
        standing.update_outlook(out, course)?;
        watcher.tell(format!(
            "training it ({}); {:.0} seconds left",
            run.candidate.recipe.describe(),
            course.watch.left()
        ));
        *summary = summary_of(standing, course.track)?;
        let marks = run.train(&mut growth, course, standing.race.rate, summary)?;
        let earlier = winner.trials[0].marks;
        if !is_first || marks.loss <= earlier.loss + earlier.error.max(marks.error) {
            return run.write((growth, marks), (course, &standing.race, &standing.request), folder, summary);
        }
        watcher.tell(
            "that did worse on validation data than it had in the race, so the race's run is repeated"
                .to_owned(),
        );
        progress::remove(&out.join(bookmark::FILE))?;
        standing.stage = Stage::Again;
        standing.save(out, course)?;
    }
}
