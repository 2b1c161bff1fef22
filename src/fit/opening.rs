//! The first trials of a fit, which show how fast the machine is, and whether a pretrained start is worth having.

use esper_base::threads::one_on_each_thread;
use esper_base::{Result, refuse};
use esper_data::Part;

use super::compute_budget::ComputeBudget;
use super::entrant::Entrant;
use super::final_run::WRITING_SECONDS;
use super::race::{Race, RaceSetup};
use super::reading::fresh_side;
use super::record::CandidateRecord;
use super::request::{Request, no_start};
use super::sampling::CandidateSampler;
use super::trial::{Trial, TrialRunner, TrialSettings};
use crate::scene::Scene;

/// The share of the time that measures the machine's speed, and that which a trained start's first trial takes.
const PROBE_SHARE: f64 = 0.01;
const TRAINED_SHARE: f64 = 0.07;
/// A fit needs this many times what its shortest trial takes, and a refusal asks for this margin on all of it.
const LEAST_TRIALS: f64 = 8.0;
const MARGIN: f64 = 1.5;
/// The standard errors by which a fresh network must lead a pretrained one. On few examples, chance gives it one.
const CLEAR_LEAD: f64 = 2.0;
/// With fewer batches a narrowed network has not recovered, so its trial says nothing against it.
const TELLING_BATCHES: usize = 150;

pub(super) struct Opening {
    /// Or why the fit is better off without its pretrained start.
    pub race: std::result::Result<Race, &'static str>,
    /// The candidate of the other kind, which lost.
    pub rival: Option<CandidateRecord>,
}

/// Runs the usual candidate and, if `auto` has chosen a pretrained start, a fresh one beside it.
pub(super) fn open(request: &Request, setup: &RaceSetup) -> Result<Opening> {
    let (runner, rate, is_trained) =
        (setup.runner, setup.sampler.nominal_rate(), setup.sampler.start.is_some());
    let (usual, has_rival) = (setup.sampler.usual(rate), is_trained && request.is_automatic());
    let settings = |slice| TrialSettings { repeat: 0, slice, rate, tests_flips: false };
    if !runner.options.devices.is_cpu() {
        // A GPU's first trial compiles kernels and uploads the data, which the probe would take for slow training.
        runner.run(&usual, settings(0.0))?;
    }
    if !has_rival {
        refuse_too_little_time(setup, settings(0.0))?;
    }
    let mut settings = settings(setup.clock.total * if is_trained { TRAINED_SHARE } else { PROBE_SHARE });
    settings.tests_flips = is_trained && runner.may_flip();
    // On every thread, or the idle ones would help and flatter the rate.
    let mut entrants =
        one_on_each_thread(setup.threads.max(1 + usize::from(has_rival)), |index| match index {
            1 if has_rival => fresh_rival(request, setup, TrialSettings { tests_flips: false, ..settings }),
            _ => Ok(Entrant::new(usual.clone(), vec![runner.run(&usual, settings)?])),
        })?;
    let record = |entrant: &Entrant| Some(CandidateRecord::of(entrant, &runner.data.outline()));
    let mut rival = None;
    if has_rival {
        if let Some(why) = objection(&entrants[0].trials[0], &entrants[1].trials[0]) {
            return Ok(Opening { race: Err(why), rival: record(&entrants[0]) });
        }
        rival = record(&entrants[1]);
    }
    let host = runner.task(&usual.scene(&runner.scene)?)?.catalog.host.clone();
    Ok(Opening { race: Ok(Race::new(usual, entrants.swap_remove(0).trials.remove(0), &host, runner)), rival })
}

/// Why the `trained` start should be given up for a `fresh` one, if it should.
pub(super) fn objection(trained: &Trial, fresh: &Trial) -> Option<&'static str> {
    let batches: usize = trained.batches.iter().sum();
    if batches < 2 * trained.batches.len() && trained.seconds > 2.0 * trained.slice {
        return Some("the time is too short for a pretrained network here");
    }
    let is_clear = trained.metrics.loss - fresh.metrics.loss
        > CLEAR_LEAD * trained.metrics.error.max(fresh.metrics.error);
    (is_clear && (!trained.is_cut || batches >= TELLING_BATCHES))
        .then_some("a fresh network leads the pretrained one")
}

/// The usual fresh candidate, on a smaller copy of the images.
fn fresh_rival(request: &Request, setup: &RaceSetup, settings: TrialSettings) -> Result<Entrant> {
    let TrialRunner { scene, data, options, tick, .. } = setup.runner;
    let compute_budget =
        ComputeBudget::nominal(setup.span, setup.threads, setup.runner.examples(Part::Train));
    let small = data.scaled(fresh_side(compute_budget, request.caps()).min(data.shape.width / 3));
    let usual = CandidateSampler::new(request, &scene.data, &small, (setup.span, setup.threads))?
        .usual(settings.rate);
    let runner = TrialRunner::new(Scene { host: no_start(), ..scene.clone() }, small, options, *tick);
    runner.run(&usual, settings).map(|trial| Entrant::new(usual, vec![trial]))
}

fn refuse_too_little_time(setup: &RaceSetup, settings: TrialSettings) -> Result<()> {
    let (runner, clock, spent) = (setup.runner, setup.clock, setup.clock.now());
    let shortest = runner.run(&setup.sampler.least(), settings)?.seconds;
    let testing =
        shortest * runner.examples(Part::Test) as f64 / runner.examples(Part::Validation).max(1_000) as f64;
    let least = spent + LEAST_TRIALS * shortest + testing + WRITING_SECONDS;
    if clock.total < least {
        refuse!(
            "--minutes is {}, too little to read this data and train any network here; give at least --minutes {}",
            clock.total / 60.0,
            (100.0 * MARGIN * least / 60.0).ceil() / 100.0
        );
    }
    Ok(())
}
