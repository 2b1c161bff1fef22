//! `fit`, `predict` and `export`.

use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use esper_base::threads::with_threads;
use esper_base::{Error, Result, Stop, refuse};
use esper_network::exchange::Exported;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::args::{FitArgs, PredictArgs};
use super::commands::{in_folder, say_report};
use super::common::Common;
use super::progress::{Progress, say};
use crate::fit::{FitWatcher, Request};
use crate::predict::Predictions;
use crate::report::report_on;
use crate::table::Table;
use crate::task::Options;

struct FitDisplay {
    progress: Progress,
    seconds: f64,
}

impl FitWatcher for FitDisplay {
    fn at_second(&self, second: f64) {
        self.progress.at_second(second, self.seconds);
    }

    fn tell(&self, line: String) {
        self.progress.say(line);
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

pub fn fit_request(common: &Common, arguments: &FitArgs, stop: &Stop) -> Result<(Request, Options)> {
    let options = common.options(stop)?.for_episodes(common.threads()?);
    let mut usual =
        crate::fit::scene_for(&arguments.data, arguments.label.as_deref(), &arguments.from, &options)?;
    usual.data.group = arguments.group.clone();
    let mut scene = common.scene_to_fit(usual)?;
    (scene.max_multiply_adds, scene.max_activations) =
        (arguments.max_multiply_adds, arguments.max_activations);
    let request = Request::new(scene, &arguments.from, arguments.max_parameters, arguments.minutes)?;
    Ok((request, options))
}

pub(super) fn fit(common: &Common, arguments: &FitArgs, stop: &Stop) -> Result<()> {
    let began = process_start();
    let (request, options) = fit_request(common, arguments, stop)?;
    in_folder(common, "fit", |out| {
        let display = FitDisplay { progress: Progress::new("seconds"), seconds: request.seconds() };
        let (record, page) = crate::fit::fit(&request, &options, out, began, &display, &report_on)?;
        drop(display);
        record.closing_lines().iter().for_each(say);
        say(format_args!("model.onnx and model.safetensors are in {}", out.display()));
        say_report(&page);
        Ok(())
    })
}

pub(super) fn predict(common: &Common, arguments: &PredictArgs, stop: &Stop) -> Result<()> {
    let options = common.options(stop)?;
    let mut printer =
        Printer { arguments, out: BufWriter::with_capacity(1 << 16, io::stdout()), table: None, count: 0 };
    // Here the output is the result, so only a reader that has had enough may cut it short.
    let goes_on = |written: io::Result<()>| match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::writing(Path::new("the predictions"), cause))
        }
        written => Ok(written.is_ok()),
    };
    let unreadable = with_threads(common.threads()?, || {
        crate::predict::predict(&arguments.run, &arguments.files, &options, &mut |some| {
            goes_on(printer.add(some))
        })
    })?;
    goes_on(printer.finish())?;
    refuse_unreadable(&unreadable)
}

/// Writes predictions as they come, but for a table, whose widths depend on them all.
struct Printer<'a> {
    arguments: &'a PredictArgs,
    out: BufWriter<Stdout>,
    table: Option<Table>,
    count: usize,
}

impl Printer<'_> {
    fn add(&mut self, some: &Predictions) -> io::Result<()> {
        if self.arguments.csv {
            if self.count == 0 {
                self.out.write_all(some.csv_header(false).as_bytes())?;
            }
            self.count += 1;
            self.out.write_all(&some.csv_lines(None).concat())?;
        } else if self.arguments.json {
            for object in some.json_objects() {
                self.out.write_all(if self.count == 0 { b"[\n" } else { b",\n" })?;
                self.out.write_all(&object)?;
                self.count += 1;
            }
        } else {
            let Table { header, rows, .. } = some.table();
            self.table.get_or_insert(Table { header, ..Table::default() }).rows.extend(rows);
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        match self.table {
            Some(table) => write!(self.out, "{table}")?,
            None if self.arguments.csv => {}
            None => writeln!(self.out, "{}]", if self.count == 0 { '[' } else { '\n' })?,
        }
        self.out.flush()
    }
}

pub(super) fn export(run: &Path, out: &Path, batch: Option<u32>) -> Result<()> {
    Exported::open(run)?.copy_to(out, batch.map(|size| size as usize))?;
    say(format_args!(
        "the model is in {}; it holds the names of its classes and of any columns and categories, but no example",
        out.display()
    ));
    Ok(())
}

pub fn refuse_unreadable(unreadable: &[String]) -> Result<()> {
    if !unreadable.is_empty() {
        const LISTED: usize = 30;
        let (count, listed) = (unreadable.len(), unreadable[..unreadable.len().min(LISTED)].join("\n  "));
        let rest = if count > LISTED { format!("\n  and {} more", count - LISTED) } else { String::new() };
        refuse!("{count} examples cannot be read or classified, and have no class:\n  {listed}{rest}");
    }
    Ok(())
}
