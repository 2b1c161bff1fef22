//! `report`: one HTML page, which needs no network and runs no script.

mod by_setting;
mod cells;
mod charts;
mod curves;
mod episodes;
mod fitting;
mod network;
mod probabilities;
mod run_record;
mod runs;
mod studies;
mod timeline;

use crate::run::write_listed;
use std::path::{Path, PathBuf};

use esper_base::{Error, Result, refuse};
use serde::Serialize;

use self::charts::Figure;
use self::run_record::RunRecord;
use crate::compare::{COMPARISON, Comparison};
use crate::fit::{FIT, FitRecord};
use crate::run::{REPORT, Summary};
use crate::sweep::{SWEEP, Sweep};
use crate::table::Table;

#[derive(Debug, Default, Serialize)]
struct Section {
    title: String,
    warnings: Vec<String>,
    text: Option<String>,
    facts: Vec<(&'static str, String)>,
    tables: Vec<Table>,
    figures: Vec<Figure>,
    /// Whether they come before the tables.
    leads_with_figures: bool,
    episodes: Vec<episodes::EpisodeView>,
    pictures: Vec<fitting::Picture>,
    scene: Option<String>,
}

impl Section {
    fn of_figures(title: String, figures: Vec<Figure>) -> Self {
        Self { title, figures, ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        let Self { facts, tables, figures, episodes, pictures, .. } = self;
        self.text.is_none()
            && facts.len() + tables.len() + figures.len() + episodes.len() + pictures.len() == 0
    }
}

/// Reports on one folder, into it.
pub fn report_on(folder: &Path) -> Result<PathBuf> {
    report(&[folder.to_owned()], None)
}

/// Reports on runs, sweeps and comparisons. `out` is an `.html` file or a folder; by default, the
/// first of `folders`. Returns the page's path.
pub(crate) fn report(folders: &[PathBuf], out: Option<&Path>) -> Result<PathBuf> {
    let (mut sections, mut runs, mut of_runs) = (Vec::new(), Vec::new(), Vec::new());
    for folder in folders {
        let (compared, swept) = (folder.join(COMPARISON).is_file(), folder.join(SWEEP).is_file());
        if compared {
            sections.push(studies::comparison(folder, &Comparison::read(folder)?)?);
        }
        if swept {
            sections.push(studies::sweep(&Sweep::read(folder)?)?);
        }
        if Summary::exists_in(folder) {
            let run = RunRecord::read(folder)?;
            let mut own = runs::sections(&run)?;
            if folder.join(FIT).is_file() {
                own.splice(..0, fitting::sections(folder, &FitRecord::read(folder)?)?);
            }
            own[0].warnings.clone_from(&run.summary.warnings);
            of_runs.extend(own);
            runs.push(run);
        } else if !compared && !swept {
            refuse!(
                "{}: there is no run, sweep or comparison here (no summary.json, sweep.json or compare.json)",
                folder.display()
            );
        }
    }
    if runs.len() > 1 {
        sections.push(runs::side_by_side(&runs)?);
    }
    sections.extend(of_runs);
    sections.retain(|section| !section.is_empty());

    let title = folders.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(", ");
    let context = minijinja::context! { title, sections => minijinja::value::Serde(&sections), version => env!("CARGO_PKG_VERSION") };
    // The name's ending turns on HTML escaping.
    let page = minijinja::Environment::new().render_named_str(REPORT, include_str!("page.html"), context);
    let page = page.map_err(|cause| Error::Failure(format!("cannot lay out the report: {cause}")))?;
    let path = match out.unwrap_or(&folders[0]) {
        file if !file.is_dir()
            && file.extension().is_some_and(|ending| ending == "html" || ending == "htm") =>
        {
            file.to_owned()
        }
        folder => folder.join(REPORT),
    };
    path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|cause| Error::writing(&path, cause))?;
    write_listed(&path, page.as_bytes()).map(|()| path)
}
