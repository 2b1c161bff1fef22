//! `sweep`: a grid of runs, one folder each.

mod slurm;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use esper_base::json::{read_json, write_json};
use esper_base::memory::Budget;
use esper_base::{Error, Result, refuse};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) use self::slurm::{SbatchOptions, Submission};
use crate::run::{self, Ending, Folder, Reporter, SCENE, Status, Summary, check_report, stored_scene};
use crate::scene::Scene;
use crate::statistics::Interval;
use crate::table::Table;
use crate::task::{Options, data_settings, with_defaults};

pub(crate) const SWEEP: &str = "sweep.json";
const FORMAT: u32 = 1;
const MAX_RUNS: usize = 10_000;
const MAX_NAME: usize = 100;

/// One point of the grid.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SweepRun {
    /// Within the sweep's folder.
    pub folder: String,
    /// The value of each varied key, as it was typed.
    pub values: Vec<String>,
    pub seed: u64,
}

/// `sweep.json`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sweep {
    format: u32,
    #[serde(deserialize_with = "Scene::stored")]
    pub(crate) scene: Scene,
    /// Whether the user left `training.lr` out, so that each run's host may decide it.
    #[serde(default)]
    has_default_rate: bool,
    pub(crate) keys: Vec<String>,
    pub(crate) runs: Vec<SweepRun>,
    #[serde(skip)]
    pub(crate) out: PathBuf,
}

/// A folder name that any shell and file system takes. One that had to be changed ends in a hash.
fn folder_name(keys: &[String], values: &[String], seed: u64) -> String {
    let plain: String = keys.iter().zip(values).map(|(key, value)| format!("{key}={value}_")).collect();
    let safe = |c: char| if c.is_ascii_alphanumeric() || "._=-".contains(c) { c } else { '-' };
    let mut name: String = plain.chars().take(MAX_NAME).map(safe).collect();
    if name != plain {
        name += &format!("{}_", hex::encode(&Sha256::digest(&plain)[..4]));
    }
    format!("{name}seed={seed}")
}

impl Sweep {
    /// Lays out the grid of `vary` (each `KEY=A,B`) and `seeds`, and checks every scene in it.
    pub fn plan(
        scene: &Scene,
        options: &Options,
        vary: &[String],
        seeds: &[u64],
        out: &Path,
    ) -> Result<Self> {
        let seeds = if seeds.is_empty() { &[scene.seed] } else { seeds };
        let (mut keys, mut settings) = (Vec::<String>::new(), vec![Vec::new()]);
        for axis in vary {
            let Some((key, values)) = axis.split_once('=') else {
                refuse!("--vary {axis}: expected KEY=A,B")
            };
            let (key, values) = (key.trim(), Scene::split_values(key.trim(), values)?);
            if key == "seed" || keys.iter().any(|earlier| earlier == key) {
                refuse!("--vary {key}: each key can be varied once, and the seed only with --seeds");
            }
            if values.is_empty() {
                refuse!("--vary {axis}: expected KEY=A,B");
            }
            if settings.len() * values.len() * seeds.len() > MAX_RUNS {
                refuse!("--vary {key}: a sweep may have at most {MAX_RUNS} runs");
            }
            keys.push(key.to_owned());
            let extended = |setting: &Vec<String>| {
                values
                    .iter()
                    .map(|value| [setting.clone(), vec![(*value).to_owned()]].concat())
                    .collect::<Vec<_>>()
            };
            settings = settings.iter().flat_map(extended).collect();
        }
        let point = |values: &Vec<String>, seed| SweepRun {
            folder: folder_name(&keys, values, seed),
            values: values.clone(),
            seed,
        };
        let runs: Vec<SweepRun> =
            settings.iter().flat_map(|values| seeds.iter().map(|&seed| point(values, seed))).collect();
        let mut folders = BTreeSet::new();
        if let Some(twice) = runs.iter().find(|run| !folders.insert(&run.folder)) {
            refuse!("the sweep lists {} twice; give each value and seed once", twice.folder);
        }
        let out = std::path::absolute(out).map_err(|cause| Error::in_file(out, cause))?;
        let mut sweep = Self {
            format: FORMAT,
            scene: scene.clone(),
            has_default_rate: !scene.is_rate_written(),
            keys,
            runs,
            out,
        };
        sweep.check_folders()?;
        let budget = sweep.budget(options);
        let options = Options { budget: Some(budget), ..options.clone() };
        for runs in sweep.settings() {
            options.check(&sweep.runnable_scene_of(&runs[0])?)?;
        }
        // Wherever the runs go, this reads their data here.
        let options = Options { budget: Some(Budget { is_elsewhere: false, ..budget }), ..options };
        sweep.check_data(&options).map(|()| sweep)
    }

    /// Refuses folders that hold something else. New runs learn as those that are there do, so that they compare.
    fn check_folders(&mut self) -> Result<()> {
        if self.out.join(SCENE).exists() && Summary::exists_in(&self.out) {
            refuse!("{} holds a single run; choose another --out", self.out.display());
        }
        if self.out.join(SWEEP).exists() {
            Self::read(&self.out)?;
        }
        check_report(&self.out)?;
        for run in &self.runs {
            let (folder, scene) = (self.out.join(&run.folder), self.runnable_scene_of(run)?);
            check_report(&folder)?;
            Folder::check(&folder, &scene, run::RunKind::Train)?;
            if let Some(stored) = stored_scene(&folder)?
                && !self.keys.iter().any(|key| ["ppo", "ppo.prior"].contains(&&key[..]))
                && stored.ppo.prior_strength() != scene.ppo.prior_strength()
            {
                self.scene.ppo.prior = stored.ppo.prior;
            }
        }
        Ok(())
    }

    /// Refuses to add runs to those that began on other data, or to take those for runs on data elsewhere.
    fn check_data(&self, options: &Options) -> Result<()> {
        let (has_work, mut hashes) = (!self.unfinished().is_empty(), BTreeMap::new());
        for run in &self.runs {
            let (folder, scene) = (self.out.join(&run.folder), self.scene_of(run)?);
            let Some(summary) = Summary::read(&folder).ok().filter(|summary| summary.rounds_done > 0) else {
                continue;
            };
            let has_moved =
                stored_scene(&folder)?.is_some_and(|stored| stored.input_files() != scene.input_files());
            if !scene.input_files().is_empty() && (has_work || has_moved) {
                let hash = match hashes.entry(self.data_of(run, &scene)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(unknown) => unknown.insert(options.data_hash(&scene)?),
                };
                summary.data().refuse_other(&folder, &scene, hash)?;
            }
        }
        Ok(())
    }

    /// Is the same for two runs whose data must be. A variety's may depend on any setting.
    fn data_of(&self, run: &SweepRun, scene: &Scene) -> String {
        if scene.has_variety() { self.label(run) } else { data_settings(scene) }
    }

    /// The threads of each run here, and how many go side by side: one for each GPU or each core.
    fn budget(&self, options: &Options) -> Budget {
        let threads = options.budget().threads;
        let workers = if options.devices.is_cpu() { threads } else { options.devices.count() };
        let runs = workers.min(self.unfinished().len()).max(1);
        Budget { threads: (threads / runs).max(1), runs, ..options.budget() }
    }

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let mut sweep = Self { out: folder.to_owned(), ..read_json(&folder.join(SWEEP), FORMAT)? };
        sweep.scene.note_rate(!sweep.has_default_rate);
        Ok(sweep)
    }

    /// Locks the sweep's folder and records the grid there.
    pub fn claim(&self) -> Result<Folder> {
        let folder = Folder::lock(&self.out)?;
        write_json(&self.out.join(SWEEP), self).map(|()| folder)
    }

    pub(super) fn scene_of(&self, run: &SweepRun) -> Result<Scene> {
        let mut scene = self.scene.clone();
        scene.set_all(
            &self.keys.iter().zip(&run.values).map(|(key, value)| (&key[..], &value[..])).collect::<Vec<_>>(),
        )?;
        scene.seed = run.seed;
        Ok(scene)
    }

    /// With the slots and the rate that its host gets, which may take reading that host's file.
    pub(super) fn runnable_scene_of(&self, run: &SweepRun) -> Result<Scene> {
        with_defaults(self.scene_of(run)?)
    }

    /// The rounds that `run` is to do.
    pub(crate) fn rounds_of(&self, run: &SweepRun) -> usize {
        let varied = self.keys.iter().any(|key| key == "rounds").then(|| self.scene_of(run).ok());
        varied.flatten().map_or(self.scene.rounds, |scene| scene.rounds)
    }

    fn finished(&self, run: &SweepRun) -> Option<Summary> {
        let summary = Summary::read(&self.out.join(&run.folder)).ok()?;
        (summary.status == Status::Finished && summary.rounds_done == self.rounds_of(run)).then_some(summary)
    }

    pub fn unfinished(&self) -> Vec<&SweepRun> {
        self.runs.iter().filter(|run| self.finished(run).is_none()).collect()
    }

    /// Does the unfinished runs here. `ended` hears how each went. Returns how many failed.
    pub fn run_here(
        &self,
        options: &Options,
        report: Reporter,
        ended: &(dyn Fn(&SweepRun, &Result<Summary>) + Sync),
    ) -> Result<usize> {
        let runs = self.unfinished();
        let budget = self.budget(options);
        let (next, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let train = |run: &SweepRun, worker: usize| {
            let options =
                Options { budget: Some(budget), ..options.clone().devices(options.devices.nth(worker)) };
            let out = self.out.join(&run.folder);
            match esper_base::threads::with_threads(budget.threads, || {
                run::train(&self.runnable_scene_of(run)?, &options, &out, &mut ())
            })? {
                Ending::Trained(summary) => report(&out).map(|_| summary),
                Ending::LeftAlone(summary) => Ok(summary),
            }
        };
        std::thread::scope(|scope| {
            for worker in 0..budget.runs {
                let (runs, next, failures) = (&runs, &next, &failures);
                scope.spawn(move || {
                    while let Some(run) = runs
                        .get(next.fetch_add(1, Ordering::Relaxed))
                        .filter(|_| options.stop.check().is_ok())
                    {
                        let result = train(run, worker);
                        failures.fetch_add(usize::from(result.is_err()), Ordering::Relaxed);
                        ended(run, &result);
                    }
                });
            }
        });
        options.stop.check().map(|()| failures.into_inner())
    }

    /// The runs of each setting, in the grid's order.
    pub(crate) fn settings(&self) -> impl Iterator<Item = &[SweepRun]> {
        self.runs.chunk_by(|a, b| a.values == b.values)
    }

    pub(crate) fn label(&self, run: &SweepRun) -> String {
        self.keys
            .iter()
            .zip(&run.values)
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Whether runs that should have had the same data did not.
    fn has_mixed_data(&self) -> bool {
        let with_hash =
            |run| Some((self.data_of(run, &self.scene_of(run).ok()?), self.finished(run)?.data_hash));
        let pairs: BTreeSet<_> = self.runs.iter().filter_map(with_hash).collect();
        pairs.iter().zip(pairs.iter().skip(1)).any(|(first, second)| first.0 == second.0)
    }

    pub fn table(&self) -> Table {
        let mut notes =
            vec!["Each run's last round; means over seeds, with 95% Student intervals.".to_owned()];
        if self.has_mixed_data() {
            notes.push("The data changed between runs (see data_hash in each summary.json), so they cannot be compared.".to_owned());
        }
        let row = |runs: &[SweepRun]| {
            let summaries: BTreeMap<u64, Summary> =
                runs.iter().filter_map(|run| Some((run.seed, self.finished(run)?))).collect();
            let cell = |figure: fn(&Summary) -> Option<f32>| {
                if summaries.values().map(|summary| &summary.data_hash).collect::<BTreeSet<_>>().len() > 1 {
                    return "data differ".to_owned();
                }
                let values: Vec<f64> = summaries.values().filter_map(figure).map(f64::from).collect();
                let single = || values.first().map_or("-".to_owned(), |value| format!("{value:.1}"));
                Interval::student(&values).map_or_else(single, |interval| interval.to_string())
            };
            let figures = [
                format!("{} of {}", summaries.len(), runs.len()),
                cell(|run| run.val_score),
                cell(|run| run.val_accuracy),
            ];
            runs[0].values.iter().cloned().chain(figures).collect()
        };
        Table {
            header: self
                .keys
                .iter()
                .cloned()
                .chain(["Finished", "val_score", "val_accuracy (%)"].map(String::from))
                .collect(),
            rows: self.settings().map(row).collect(),
            notes,
        }
    }
}
