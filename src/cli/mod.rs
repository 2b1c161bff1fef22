//! The command line: flags in, progress and an exit status out.

mod args;
mod progress;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::{CommandFactory, Parser};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};

use self::args::{Cli, Command, Common, SweepArgs};
use self::progress::{Progress, RunDisplay, say};
use crate::error::{Error, Result};
use crate::ppo::{Agreement, Method};
use crate::run;
use crate::stop::Stop;
use crate::study::{self, Contest, Library, PolicySource, Sweep};
use crate::tensor::{self, with_threads};

/// Runs the `esper-sim` command with this process's arguments.
pub fn main() -> ExitCode {
    let stop = Stop::default();
    let result = listen(&stop).and_then(|()| dispatch(Cli::parse(), &stop));
    let Err(error) = result else { return ExitCode::SUCCESS };
    let (status, prefix) = match error {
        Error::Input(_) => (2, "error: "),
        Error::Failure(_) => (1, "error: "),
        Error::Interrupted => (128 + stop.signal().unwrap_or(SIGINT) as u8, ""),
    };
    let _ = writeln!(std::io::stderr(), "{prefix}{error}");
    ExitCode::from(status)
}

/// Sets up the process: signals, warnings and the allocator.
fn listen(stop: &Stop) -> Result<()> {
    let failed = |cause| Error::Failure(format!("cannot handle signals: {cause}"));
    for signal in [SIGTERM, SIGINT, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register_usize(signal, stop.0.clone(), signal as usize).map_err(failed)?;
    }
    // Once handled, a file size limit is an error from `write` that names the file, not a silent death.
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false))).map_err(failed)?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        .log_internal_errors(false)
        .init();
    tensor::keep_freed_memory();
    Ok(())
}

fn dispatch(Cli { common: earlier, version, command }: Cli, stop: &Stop) -> Result<()> {
    if version {
        let (version, libtorch, gpus) =
            (env!("CARGO_PKG_VERSION"), tensor::libtorch_version(), tensor::gpu_count());
        say(format_args!(
            "esper-sim {version}\nlibtorch {libtorch} in {}\nGPUs: {gpus}",
            env!("ESPER_LIBTORCH_LIB")
        ));
        return Ok(());
    }
    match command {
        None => train(&earlier, stop),
        Some(Command::Check { common, json }) => check(&common.over(earlier), json, stop),
        Some(Command::Compare { common, policy, episodes, skip }) => {
            let policies: Vec<_> = policy.into_iter().map(PolicySource).collect();
            compare(
                &common.over(earlier),
                &Contest { policies: &policies, episodes: episodes as usize, skip: &skip },
                stop,
            )
        }
        Some(Command::Grow { common, policy }) => {
            grow(&common.over(earlier), policy.map(PolicySource).as_ref(), stop)
        }
        Some(Command::Record { common, policy, episodes }) => {
            record(&common.over(earlier), policy.map(PolicySource).as_ref(), episodes as usize, stop)
        }
        Some(Command::Pretrain { common, recordings, method, updates }) => {
            pretrain(&common.over(earlier), &recordings, (method, updates as usize), stop)
        }
        Some(Command::Report { runs, out }) => report(&runs, out.or(earlier.out).as_deref()),
        Some(Command::Sweep { common, sweep: arguments }) => sweep(common.over(earlier), &arguments, stop),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "esper-sim", &mut script);
            say(String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}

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

fn train(common: &Common, stop: &Stop) -> Result<()> {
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

fn check(common: &Common, json: bool, stop: &Stop) -> Result<()> {
    let (scene, options) = (common.scene()?, common.options(stop)?);
    with_threads(common.threads()?, || options.check(&scene))?;
    say(if json { format!("{:#}", scene.to_tree()?) } else { scene.to_ron()? }.trim_end());
    Ok(())
}

fn compare(common: &Common, contest: &Contest, stop: &Stop) -> Result<()> {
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

fn grow(common: &Common, policy: Option<&PolicySource>, stop: &Stop) -> Result<()> {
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

fn record(common: &Common, policy: Option<&PolicySource>, episodes: usize, stop: &Stop) -> Result<()> {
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

fn pretrain(common: &Common, recordings: &[PathBuf], course: (Method, usize), stop: &Stop) -> Result<()> {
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

fn report(folders: &[PathBuf], out: Option<&Path>) -> Result<()> {
    study::report(folders, out).map(|page| say(format_args!("the report is {}", page.display())))
}

fn sweep(mut common: Common, arguments: &SweepArgs, stop: &Stop) -> Result<()> {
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
