//! What each command does with its flags, and what it prints.

use std::path::{Path, PathBuf};

use super::args::SweepArgs;
use super::common::Common;
use super::progress::{Progress, RunDisplay, say};
use crate::error::{Error, Result};
use crate::ppo::{Agreement, Method};
use crate::run;
use crate::stop::Stop;
use crate::study::{self, Contest, Library, PolicySource, Sweep};
use crate::tensor::with_threads;

/// Runs `work` on the workers with the output folder, and returns that folder.
fn in_folder(common: &Common, what: &str, work: impl FnOnce(&Path) -> Result<()> + Send) -> Result<PathBuf> {
    let (threads, out) = (common.threads()?, common.out(what)?);
    let result = with_threads(threads, || work(&out));
    if result.is_err() && common.out.is_none() {
        run::Folder::remove_if_unused(&out);
    }
    if matches!(result, Err(Error::Interrupted)) && what == "train" && out.exists() {
        say(format_args!("to carry on, run the same command with --out {}", out.display()));
    }
    result.map(|()| out)
}

pub(super) fn train(common: &Common, stop: &Stop) -> Result<()> {
    let (scene, options) = (common.scene()?, common.options(stop)?);
    options.check(&scene)?;
    let out = in_folder(common, "train", |out| {
        let summary = run::train(&scene, &options, out, &mut RunDisplay::new(&scene))?;
        let run::Summary { rounds_done, seconds, env_steps_per_s, .. } = summary;
        say(format_args!(
            "finished {rounds_done} rounds in {seconds:.1} s ({env_steps_per_s:.0} env-steps/s); the run is in {}",
            out.display()
        ));
        Ok(())
    })?;
    report(&[out], None)
}

pub(super) fn check(common: &Common, json: bool, stop: &Stop) -> Result<()> {
    let (scene, options) = (common.scene()?, common.options(stop)?);
    with_threads(common.threads()?, || options.check(&scene))?;
    say(if json { format!("{:#}", scene.to_tree()?) } else { scene.to_ron()? }.trim_end());
    Ok(())
}

pub(super) fn compare(common: &Common, contest: &Contest, stop: &Stop) -> Result<()> {
    let (scene, options) = (common.scene_to_play(contest.policies.first())?, common.options(stop)?);
    options.check(&scene)?;
    let out = in_folder(common, "compare", |out| {
        let progress = Progress::new("episodes");
        let comparison = study::compare(&scene, &options, contest, out, &|total| progress.advance(1, total))?;
        drop(progress);
        comparison.tables().iter().for_each(|table| say(format_args!("{table}\n")));
        Ok(())
    })?;
    report(&[out], None)
}

pub(super) fn grow(common: &Common, policy: Option<&PolicySource>, stop: &Stop) -> Result<()> {
    let (scene, options) = (common.scene_to_play(policy)?, common.options(stop)?);
    options.check(&scene)?;
    let out = in_folder(common, "grow", |out| {
        let progress = Progress::new("epochs");
        let summary = study::grow(&scene, &options, policy, out, &|lines| {
            lines.iter().for_each(|line| progress.say(line));
            progress.advance(1, scene.epochs + 1);
        })?;
        drop(progress);
        let accuracy = summary.test_accuracy.unwrap_or(f32::NAN);
        say(format_args!(
            "test accuracy {accuracy:.1}%; model.onnx and model.safetensors are in {}",
            out.display()
        ));
        Ok(())
    })?;
    report(&[out], None)
}

pub(super) fn record(
    common: &Common,
    policy: Option<&PolicySource>,
    episodes: usize,
    stop: &Stop,
) -> Result<()> {
    let (scene, options) = (common.scene_to_play(policy)?, common.options(stop)?);
    options.check(&scene)?;
    let work = |out: &Path| {
        let progress = Progress::new("episodes");
        let (file, score) =
            study::record(&scene, &options, (policy, episodes), out, &|| progress.advance(1, episodes))?;
        drop(progress);
        say(format_args!("{episodes} episodes with validation score {score} are in {}", file.display()));
        Ok(())
    };
    in_folder(common, "record", work).map(drop)
}

pub(super) fn pretrain(
    common: &Common,
    recordings: &[PathBuf],
    course: (Method, usize),
    stop: &Stop,
) -> Result<()> {
    // A policy learns on the CPU, but a device that is not there is still refused.
    common.options(stop)?;
    let library = Library::read(recordings, stop)?;
    let scene = common.scene_or(|| Ok(library.scene()))?;
    scene.check()?;
    let work = |out: &Path| {
        let progress = Progress::new("updates");
        let done = study::pretrain(&scene, library, course, out, stop, &|| progress.advance(1, course.1))?;
        drop(progress);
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
    in_folder(common, "pretrain", work).map(drop)
}

pub(super) fn report(folders: &[PathBuf], out: Option<&Path>) -> Result<()> {
    study::report(folders, out).map(|page| say(format_args!("the report is {}", page.display())))
}

pub(super) fn sweep(mut common: Common, arguments: &SweepArgs, stop: &Stop) -> Result<()> {
    // The login node need not have the GPUs that the tasks will.
    let machine_flags = if arguments.slurm { common.take_machine_flags() } else { Vec::new() };
    let (scene, options, threads) = (common.scene()?, common.options(stop)?, common.threads()?);
    let Some(out) = &common.out else {
        return Err(Error::Input(
            "sweep needs --out DIR, so that running it again finds the same runs".to_owned(),
        ));
    };
    let sweep = Sweep::plan(&scene, &options, &arguments.vary, &arguments.seeds, out)?;
    let unfinished = sweep.unfinished().len();
    if arguments.slurm && unfinished > 0 {
        let script = sweep.script(&options, &arguments.sbatch_options(), &machine_flags)?;
        if arguments.dry_run {
            say(script.trim_end());
        } else {
            let _folder = sweep.claim()?;
            say(sweep.submit(&script)?);
            say(format_args!(
                "{unfinished} runs are queued; when they have ended, run this again for the table"
            ));
        }
        return Ok(());
    }
    let _folder = (!arguments.dry_run).then(|| sweep.claim()).transpose()?;
    say(format_args!("{unfinished} runs to do"));
    let progress = Progress::new("runs");
    let failures = sweep.run_here(&options, threads, &|run, result| {
        let outcome = result.as_ref().map_or_else(Error::to_string, |summary| {
            format!("score {:.1}", summary.val_score.unwrap_or(f32::NAN))
        });
        progress.say(format_args!("{}: {outcome}", run.folder));
        progress.advance(1, unfinished);
    })?;
    drop(progress);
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
