//! What each command does with its flags, and what it prints.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use esper_base::json::printable_json;
use esper_base::memory::Budget;
use esper_base::threads::with_threads;
use esper_base::{Error, Result, Stop, notes, refuse};

use super::args::{CompareArgs, SweepArgs};
use super::common::Common;
use super::progress::{Progress, RunDisplay, say};
use crate::compare::CompareRequest;
use crate::episode::PolicySource;
use crate::grow::{Grown, StoryLine};
use crate::offline::Recordings;
use crate::ppo::{Agreement, Method};
use crate::report::report_on;
use crate::run::{self, Ending};
use crate::scene::Scene;
use crate::statistics::Interval;
use crate::sweep::{SWEEP, SbatchOptions, Submission, Sweep};
use crate::task::{Options, one_task};

const GROWS_NOTHING: &str = "this run ended growing nothing. `esper-sim compare` shows whether any plan beats \
    the unchanged network; if one does, raise rounds or ppo.prior, or lower reward.rent";

/// Runs `work` on the workers with the output folder.
pub(super) fn in_folder(
    common: &Common,
    what: &str,
    work: impl FnOnce(&Path) -> Result<()> + Send,
) -> Result<()> {
    let (threads, out) = (common.threads()?, common.out(what)?);
    let result = with_threads(threads, || work(&out));
    if result.is_err() && common.out.is_none() {
        run::Folder::remove_if_unused(&out);
    }
    if matches!(result, Err(Error::Interrupted)) && (out.exists() || common.out.is_some()) {
        say(format_args!("to carry on, run the same command with --out {}", out.display()));
    }
    result
}

/// `scene` or, if it has a variety, one of its tasks.
fn single_task(scene: Scene, common: &Common, options: &Options) -> Result<Scene> {
    if !scene.has_variety() {
        return Ok(scene);
    }
    options.check(&scene)?;
    let task = with_threads(common.threads()?, || one_task(&scene, options))?;
    notes::inform(format!("of the scene's variety, seed {} draws {}", scene.seed, task.label()));
    Ok(task.scene)
}

pub(super) fn train(common: &Common, stop: &Stop) -> Result<()> {
    let (scene, options) = (common.scene()?, common.options(stop)?);
    options.check(&scene)?;
    in_folder(common, "train", |out| {
        run::check_report(out)?;
        let ending = run::train(&scene, &options, out, &mut RunDisplay::new(&scene))?;
        match ending {
            Ending::Trained(run::Summary {
                rounds_done, seconds, env_steps_per_s, grows_nothing, ..
            }) => {
                if grows_nothing == Some(true) {
                    notes::warn(GROWS_NOTHING.to_owned());
                }
                say(format_args!(
                    "finished {rounds_done} rounds in {seconds:.1} s ({env_steps_per_s:.0} env-steps/s); the run is in {}",
                    out.display()
                ));
                report(&[out.to_owned()], None)
            }
            Ending::LeftAlone(run::Summary { rounds_done, .. }) => {
                say(format_args!("finished {rounds_done} rounds already; the run is in {}", out.display()));
                Ok(())
            }
        }
    })
}

pub(super) fn check(common: &Common, json: bool, layers: bool, stop: &Stop) -> Result<()> {
    let (scene, options) = (common.scene()?, common.options(stop)?);
    let scene = if layers { single_task(scene, common, &options)? } else { scene };
    let catalog = match options.check(&scene)? {
        _ if !layers => None,
        None => Some(with_threads(common.threads()?, || options.catalog(&scene, &options.data(&scene)?))?),
        known => known,
    };
    let text = match (catalog, json) {
        (Some(catalog), true) => printable_json(&super::layers::as_json(&catalog)),
        (Some(catalog), false) => super::layers::as_text(&catalog),
        (None, true) => printable_json(&scene.to_tree()?),
        (None, false) => scene.to_ron()?,
    };
    say(text.trim_end());
    Ok(())
}

/// What `compare` plays, where, and with whom.
pub fn compare_request<'a>(
    common: &Common,
    arguments: &CompareArgs,
    stop: &Stop,
) -> Result<(Scene, Options, CompareRequest<'a>)> {
    let of_path = |path: &PathBuf| match path.join(SWEEP).is_file() {
        true => Ok(Sweep::read(path)?.runs.iter().map(|run| path.join(&run.folder)).collect()),
        false => Ok(vec![path.clone()]),
    };
    let policies: Vec<Vec<_>> = arguments.policy.iter().map(of_path).collect::<Result<_>>()?;
    let request = CompareRequest {
        agent: None,
        policies: policies.concat().into_iter().map(PolicySource).collect(),
        episodes: arguments.episodes as usize,
        skip: arguments.skip.clone(),
        plans: arguments.search as usize,
    };
    let scene = common.scene_to_play(request.policies.first())?;
    let options = common.options(stop)?.for_episodes(request.episodes);
    options.check(&scene).map(|_| (scene, options, request))
}

pub(super) fn compare(common: &Common, arguments: &CompareArgs, stop: &Stop) -> Result<()> {
    let (scene, options, request) = compare_request(common, arguments, stop)?;
    in_folder(common, "compare", |out| {
        let progress = Progress::new("episodes");
        let page = crate::compare::compare(
            &scene,
            &options,
            &request,
            out,
            &|is_new, total| progress.step(is_new, total),
            &|comparison| {
                progress.finish();
                comparison.tables().iter().for_each(|table| say(format_args!("{table}\n")));
            },
            &report_on,
        );
        page.map(|page| say_report(&page))
    })
}

/// One line for scripts. On a terminal, each clause of a long reason gets its own.
fn story_line(StoryLine { text, reason }: &StoryLine) -> String {
    match reason {
        Some(reason) if reason.contains("; ") && io::stdout().is_terminal() => {
            format!("{text}\n    {}", reason.replace("; ", "\n    "))
        }
        Some(reason) => format!("{text}: {reason}"),
        None => text.clone(),
    }
}

pub(super) fn grow(
    common: &Common,
    policy: Option<&PolicySource>,
    retrains: bool,
    stop: &Stop,
) -> Result<()> {
    let (scene, options) = (common.scene_to_play(policy)?, common.options(stop)?.for_episodes(1));
    let scene = single_task(scene, common, &options)?;
    options.check(&scene)?;
    in_folder(common, "grow", |out| {
        let progress = Progress::new("epochs");
        let Grown { summary, description, page } = crate::grow::grow(
            &scene,
            &options,
            (policy, retrains),
            out,
            &|lines, is_new| {
                lines.iter().for_each(|line| progress.say(story_line(line)));
                progress.step(is_new, scene.epochs * (1 + usize::from(retrains)));
            },
            &report_on,
        )?;
        progress.finish();
        description.iter().for_each(say);
        let accuracy = summary.test_accuracy.unwrap_or(f32::NAN);
        say(format_args!(
            "test accuracy {accuracy:.1}%; model.onnx and model.safetensors are in {}",
            out.display()
        ));
        say_report(&page);
        Ok(())
    })
}

pub(super) fn record(
    common: &Common,
    policy: Option<&PolicySource>,
    episodes: usize,
    stop: &Stop,
) -> Result<()> {
    let (scene, options) = (common.scene_to_play(policy)?, common.options(stop)?.for_episodes(episodes));
    options.check(&scene)?;
    let work = |out: &Path| {
        let progress = Progress::new("episodes");
        let (file, scores) = crate::offline::record(&scene, &options, (policy, episodes), out, &|is_new| {
            progress.step(is_new, episodes)
        })?;
        progress.finish();
        let score =
            Interval::student(&scores).map_or_else(|| format!("{:.1}", scores[0]), |score| score.to_string());
        say(format_args!("{episodes} episodes with validation score {score} are in {}", file.display()));
        Ok(())
    };
    in_folder(common, "record", work)
}

pub(super) fn pretrain(
    common: &Common,
    recordings: &[PathBuf],
    training: (Method, usize),
    stop: &Stop,
) -> Result<()> {
    // A policy learns on the CPU, but a device that is not there is still refused.
    let library = Recordings::read(recordings, common.options(stop)?.budget(), stop)?;
    let scene = common.scene_or(|| Ok(library.scene()))?;
    let work = |out: &Path| {
        let progress = Progress::new("updates");
        let done = crate::offline::pretrain(&scene, library, training, out, stop, &|is_new| {
            progress.step(is_new, training.1)
        })?;
        progress.finish();
        let (Agreement { steps, agreed }, held_out) = (done.acting_agreement, done.held_out_episodes);
        if steps > 0 {
            let share = 100.0 * agreed as f64 / steps as f64;
            say(format_args!(
                "in {held_out} held-out episodes, it picks the recorded op on {share:.1}% of the {steps} steps that are not Wait"
            ));
        }
        say(format_args!("learnt from {} episodes; the policy is in {}", done.episodes, out.display()));
        Ok(())
    };
    in_folder(common, "pretrain", work)
}

pub(super) fn report(folders: &[PathBuf], out: Option<&Path>) -> Result<()> {
    crate::report::report(folders, out).map(|page| say_report(&page))
}

pub(super) fn say_report(page: &Path) {
    say(format_args!("the report is {}", page.display()));
}

pub(super) fn sweep(
    mut common: Common,
    arguments: &SweepArgs,
    launcher: &[PathBuf],
    stop: &Stop,
) -> Result<()> {
    // The login node need not have the GPUs that the tasks will.
    let machine_flags = if arguments.slurm { common.take_machine_flags() } else { Vec::new() };
    let (scene, mut options) = (common.written_scene()?, common.options(stop)?);
    if arguments.slurm {
        // Nor their memory, which each task checks on its node.
        options.budget = Some(Budget { threads: 1, runs: 1, is_elsewhere: true });
    }
    let Some(out) = &common.out else {
        return Err(Error::Input(
            "sweep needs --out DIR, so that running it again finds the same runs".to_owned(),
        ));
    };
    let sweep = Sweep::plan(&scene, &options, &arguments.vary, &arguments.seeds, out)?;
    let unfinished = sweep.unfinished().len();
    if arguments.slurm && unfinished > 0 {
        let sbatch = SbatchOptions(arguments.sbatch_options());
        let submission =
            Submission { sweep: &sweep, options: &options, sbatch, flags: machine_flags, launcher };
        // Whatever cannot go in a script is refused before anything is written.
        let script = submission.script(&sweep.unfinished())?;
        if arguments.dry_run {
            say(script.trim_end());
        } else {
            let _folder = sweep.claim()?;
            submission.submit(|said| say(said))?;
            say(format_args!(
                "{unfinished} runs are queued; when they have ended, run this again for the table"
            ));
        }
        return Ok(());
    }
    let _folder = (!arguments.dry_run).then(|| sweep.claim()).transpose()?;
    say(format_args!("{unfinished} runs to do"));
    let progress = Progress::new("runs");
    let failures = sweep.run_here(&options, &report_on, &|run, result| {
        let outcome = result.as_ref().map_or_else(Error::to_string, |summary| {
            let remark = if summary.grows_nothing == Some(true) { ", growing nothing" } else { "" };
            format!("score {:.1}{remark}", summary.val_score.unwrap_or(f32::NAN))
        });
        progress.say(format_args!("{}: {outcome}", run.folder));
        progress.advance(1, unfinished);
    })?;
    progress.finish();
    say(sweep.table());
    if !arguments.dry_run {
        report(std::slice::from_ref(out), None)?;
    }
    match failures {
        0 => Ok(()),
        _ => Err(Error::Failure(format!(
            "{failures} of {unfinished} runs failed; the same command tries them again"
        ))),
    }
}

pub(super) fn doctor(common: &Common, stop: &Stop) -> Result<()> {
    if common.describes_a_run() {
        refuse!("doctor runs scenes of its own and writes nothing; it takes --devices and --threads");
    }
    let options = common.options(stop)?;
    with_threads(common.threads()?, || crate::doctor::doctor(&options, &|line| say(line)))
}
