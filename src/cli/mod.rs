//! The command line: flags in, progress and an exit status out.

mod args;
mod commands;
mod common;
mod fitting;
mod layers;
mod progress;
mod signals;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use clap::{CommandFactory, Parser};
use esper_base::notes::{is_note, printable};
use esper_base::{Error, Result, Stop};
use signal_hook::consts::SIGINT;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::args::{Cli, Command};
#[cfg(feature = "internals")]
pub use self::args::{CompareArgs, FitArgs};
#[cfg(feature = "internals")]
pub use self::commands::compare_request;
use self::commands::{check, compare, doctor, grow, pretrain, record, report, sweep, train};
#[cfg(feature = "internals")]
pub use self::common::Common;
use self::fitting::{export, fit, predict};
#[cfg(feature = "internals")]
pub use self::fitting::{fit_request, refuse_unreadable};
use self::progress::say;
use crate::episode::PolicySource;
use crate::task::{Libtorch, what_needs_libtorch};

/// Runs the `esper-sim` command with this process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(run(std::env::args_os(), &[]))
}

/// Returns the exit status. `launcher` is the interpreter and the script that started this process, if any did.
pub fn run(arguments: impl IntoIterator<Item = OsString>, launcher: &[PathBuf]) -> u8 {
    let (stop, arguments) = (Stop::default(), Vec::from_iter(arguments));
    let result = listen(&stop).and_then(|()| dispatch(Cli::parse_from(&arguments), launcher, &stop));
    let Err(error) = result else { return 0 };
    if let Some((script, what)) = std::env::var_os("ESPER_RUN_SCRIPT").zip(what_needs_libtorch(&error)) {
        hand_over(
            process::Command::new(script).args(&arguments[1..]).env("ESPER_LIBTORCH_FOR", printable(&what)),
        );
    }
    let (status, prefix) = match error {
        Error::Input(_) => (2, "error: "),
        Error::Interrupted => (128 + stop.signal().unwrap_or(SIGINT) as u8, ""),
        _ => (1, "error: "),
    };
    let _ = writeln!(std::io::stderr(), "{prefix}{}", printable(&error.to_string()));
    status
}

/// Becomes `tools/run` again, which then builds with libtorch. It returns only if that cannot be done.
fn hand_over(script: &mut process::Command) {
    script.env_remove("ESPER_RUN_SCRIPT");
    #[cfg(unix)]
    let _ = std::os::unix::process::CommandExt::exec(script);
}

/// Sets up the process: signals, warnings and the allocator.
fn listen(stop: &Stop) -> Result<()> {
    let failed = |cause| Error::Failure(format!("cannot handle signals: {cause}"));
    signals::route(signals::STOPPING, stop).map_err(failed)?;
    signals::route(signals::FILE_TOO_LARGE, &Stop::default()).map_err(failed)?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false)
        .finish()
        .with(filter_fn(is_note))
        .init();
    esper_base::memory::measure_limits();
    esper_kernels::keep_freed_memory();
    Ok(())
}

fn dispatch(Cli { common: earlier, version, command }: Cli, launcher: &[PathBuf], stop: &Stop) -> Result<()> {
    let libtorch = Libtorch::loaded();
    libtorch.check()?;
    if version {
        let (version, gpus) = (env!("CARGO_PKG_VERSION"), crate::task::gpu_count());
        say(format_args!("esper-sim {version}\n{libtorch}\nGPUs: {gpus}"));
        return Ok(());
    }
    match command {
        None => train(&earlier, stop),
        Some(Command::Fit { fit: arguments, common }) => fit(&common.over(earlier), &arguments, stop),
        Some(Command::Predict(arguments)) => predict(&earlier, &arguments, stop),
        Some(Command::Export { run, out, batch }) => export(&run, &out, batch),
        Some(Command::Check { common, json, layers }) => check(&common.over(earlier), json, layers, stop),
        Some(Command::Compare { common, compare: arguments }) => {
            compare(&common.over(earlier), &arguments, stop)
        }
        Some(Command::Grow { common, policy, group, retrain }) => grow(
            &common.over(earlier).grouped_by(group.as_deref()),
            policy.map(PolicySource).as_ref(),
            retrain,
            stop,
        ),
        Some(Command::Record { common, policy, episodes }) => {
            record(&common.over(earlier), policy.map(PolicySource).as_ref(), episodes as usize, stop)
        }
        Some(Command::Pretrain { common, recordings, method, updates }) => {
            pretrain(&common.over(earlier), &recordings, (method, updates as usize), stop)
        }
        Some(Command::Report { runs, out }) => report(&runs, out.or(earlier.out).as_deref()),
        Some(Command::Watch { run }) => watch::watch(&run, stop),
        Some(Command::Sweep { common, sweep: arguments }) => {
            sweep(common.over(earlier), &arguments, launcher, stop)
        }
        Some(Command::Doctor { common }) => doctor(&common.over(earlier), stop),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "esper-sim", &mut script);
            let _ = std::io::stdout().write_all(&script);
            Ok(())
        }
    }
}
