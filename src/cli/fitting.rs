//! `fit`, `predict` and `export`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::args::{FitArgs, PredictArgs};
use super::commands::{in_folder, say_report};
use super::common::Common;
use super::progress::{Progress, say};
use crate::error::{Error, Result, refuse};
use crate::exchange::Exported;
use crate::notes::printable;
use crate::report::report_on;
use crate::stop::Stop;
use crate::study::{self, FitWatcher, Request};
use crate::task::Options;
use crate::tensor::with_threads;

struct FitDisplay {
    progress: Progress,
    seconds: f64,
}

impl FitWatcher for FitDisplay {
    fn at_second(&self, second: f64) {
        self.progress.at_second(second, self.seconds);
    }

    fn tell(&self, line: String) {
        self.progress.say(printable(&line));
    }
}

/// When this process began. Loading libtorch or Python keeps a core busy for the whole time up to `main`.
fn process_start() -> Instant {
    let busy = || {
        let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
        let wanted = ProcessRefreshKind::nothing().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
        Instant::now().checked_sub(Duration::from_millis(system.process(own)?.accumulated_cpu_time()))
    };
    busy().unwrap_or_else(Instant::now)
}

pub(crate) fn fit_request(common: &Common, arguments: &FitArgs, stop: &Stop) -> Result<(Request, Options)> {
    let options = common.options(stop)?.for_episodes(common.threads()?);
    let mut usual = study::scene_for(&arguments.data, arguments.label.as_deref(), &options)?;
    usual.data.group = arguments.group.clone();
    let request = Request::new(common.scene_to_fit(usual)?, arguments.max_parameters, arguments.minutes)?;
    Ok((request, options))
}

pub(super) fn fit(common: &Common, arguments: &FitArgs, stop: &Stop) -> Result<()> {
    let began = process_start();
    let (request, options) = fit_request(common, arguments, stop)?;
    in_folder(common, "fit", |out| {
        let display = FitDisplay { progress: Progress::new("seconds"), seconds: request.seconds() };
        let (record, page) = study::fit(&request, &options, out, began, &display, &report_on)?;
        drop(display);
        record.closing_lines().iter().for_each(|line| say(printable(line)));
        say(format_args!("model.onnx and model.safetensors are in {}", out.display()));
        say_report(&page);
        Ok(())
    })
}

pub(super) fn predict(common: &Common, arguments: &PredictArgs, stop: &Stop) -> Result<()> {
    let options = common.options(stop)?;
    let (predictions, unreadable) =
        with_threads(common.threads()?, || study::predict(&arguments.run, &arguments.files, &options))?;
    let text = match (arguments.csv, arguments.json) {
        (true, _) => predictions.csv(None),
        (_, true) => format!("{:#}", predictions.json()),
        _ => predictions.table().to_string(),
    };
    let text = if io::stdout().is_terminal() { printable(&text) } else { text };
    // Here the output is the result, so only a reader that has had enough may cut it short.
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            return Err(Error::writing(Path::new("the predictions"), cause));
        }
        _ => {}
    }
    refuse_unreadable(&unreadable)
}

pub(super) fn export(run: &Path, out: &Path) -> Result<()> {
    Exported::open(run)?.copy_to(out)?;
    say(format_args!(
        "the model is in {}; it holds the names of its classes, columns and categories, and no example",
        out.display()
    ));
    Ok(())
}

pub(crate) fn refuse_unreadable(unreadable: &[String]) -> Result<()> {
    if !unreadable.is_empty() {
        refuse!(
            "{} files cannot be read, and have no class:\n  {}",
            unreadable.len(),
            unreadable.join("\n  ")
        );
    }
    Ok(())
}
