//! The command line: flags in, progress and an exit status out.

mod args;
mod commands;
mod common;
mod fitting;
mod layers;
mod progress;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::{CommandFactory, Parser};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};

use self::args::{Cli, Command};
use self::commands::{check, compare, doctor, grow, pretrain, record, report, sweep, train};
use self::fitting::{export, fit, predict};
use self::progress::say;
#[cfg(feature = "python")]
pub(crate) use self::{
    args::{CompareArgs, FitArgs},
    commands::compare_request,
    common::Common,
    fitting::{fit_request, refuse_unreadable},
};
use crate::error::{Error, Result};
use crate::stop::Stop;
use crate::study::PolicySource;
use crate::tensor::{self, Libtorch};

/// Runs the `esper-sim` command with this process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(run(std::env::args_os(), &[]))
}

/// Returns the exit status. `launcher` is the interpreter and the script that started this process, if any did.
pub(crate) fn run(arguments: impl IntoIterator<Item = OsString>, launcher: &[PathBuf]) -> u8 {
    let stop = Stop::default();
    let result = listen(&stop).and_then(|()| dispatch(Cli::parse_from(arguments), launcher, &stop));
    let Err(error) = result else { return 0 };
    let (status, prefix) = match error {
        Error::Input(_) => (2, "error: "),
        Error::Failure(_) => (1, "error: "),
        Error::Interrupted => (128 + stop.signal().unwrap_or(SIGINT) as u8, ""),
    };
    let _ = writeln!(std::io::stderr(), "{prefix}{}", crate::notes::printable(&error.to_string()));
    status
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
    crate::memory::measure_limits();
    tensor::keep_freed_memory();
    Ok(())
}

fn dispatch(Cli { common: earlier, version, command }: Cli, launcher: &[PathBuf], stop: &Stop) -> Result<()> {
    let libtorch = Libtorch::loaded();
    libtorch.check()?;
    if version {
        let (version, gpus) = (env!("CARGO_PKG_VERSION"), tensor::gpu_count());
        say(format_args!("esper-sim {version}\n{libtorch}\nGPUs: {gpus}"));
        return Ok(());
    }
    match command {
        None => train(&earlier, stop),
        Some(Command::Fit { fit: arguments, common }) => fit(&common.over(earlier), &arguments, stop),
        Some(Command::Predict(arguments)) => predict(&earlier, &arguments, stop),
        Some(Command::Export { run, out }) => export(&run, &out),
        Some(Command::Check { common, json, layers }) => check(&common.over(earlier), json, layers, stop),
        Some(Command::Compare { common, compare: arguments }) => {
            compare(&common.over(earlier), &arguments, stop)
        }
        Some(Command::Grow { common, policy, group }) => {
            grow(&common.over(earlier).grouped_by(group.as_deref()), policy.map(PolicySource).as_ref(), stop)
        }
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
