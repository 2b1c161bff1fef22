//! What a comparison found: `compare.json`, and its tables.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Interval, Table};
use crate::data::Part;
use crate::error::Result;
use crate::lifecycle::Blend;
use crate::run::read_json;
use crate::scene::Scene;
use crate::task::Task;

pub(crate) const FILE: &str = "compare.json";
const FORMAT: u32 = 1;
/// What every controller is measured against, where it was played.
const CONTROLS: [&str; 5] = ["static", "random", "heuristic", "schedule", "scene"];

/// A seed that an episode ended with in its network.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Grown {
    pub slot: usize,
    pub blueprint: String,
    pub blend: Blend,
    pub alpha: f32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Row {
    pub episode: usize,
    /// On test data.
    pub score: f64,
    pub test_accuracy: f64,
    /// `None` if it is not finite.
    pub test_loss: Option<f32>,
    pub val_score: f64,
    pub added_parameters: usize,
    pub seeds: Vec<Grown>,
}

/// One controller's episodes, named as its [`Entry`] will be.
pub(super) struct Played {
    pub name: &'static str,
    pub detail: Option<String>,
    pub rows: Vec<Row>,
}

/// One controller's results.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    name: String,
    /// The policy's path for `learned` and `scratch`; the blueprint for `schedule`.
    detail: Option<String>,
    pub score: Interval,
    pub test_accuracy: Interval,
    pub added_parameters: Interval,
    score_over_static: Interval,
    /// `None` if any episode's loss is not finite.
    test_loss: Option<Interval>,
    test_loss_over_static: Option<Interval>,
    /// Paired differences from each control, and for `learned` from its `scratch`.
    score_over: BTreeMap<String, Interval>,
    pub episodes: Vec<Row>,
}

/// `compare.json`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Comparison {
    format: u32,
    version: String,
    #[serde(deserialize_with = "Scene::stored")]
    pub(crate) scene: Scene,
    pub(crate) data_hash: String,
    test_examples: usize,
    pub(crate) host_parameters: usize,
    pub(crate) controllers: Vec<Entry>,
}

impl Entry {
    /// `all` starts with `static`.
    fn new(Played { name, detail, rows }: &Played, all: &[Played]) -> Self {
        let interval =
            |figure: fn(&Row) -> f64| Interval::bootstrap(&rows.iter().map(figure).collect::<Vec<_>>());
        let over = |others: &[Row]| {
            Interval::bootstrap(&rows.iter().zip(others).map(|(a, b)| a.score - b.score).collect::<Vec<_>>())
        };
        let loss_less = |base: &dyn Fn(usize) -> Option<f32>| {
            let excess = |(index, row): (usize, &Row)| Some(f64::from(row.test_loss? - base(index)?));
            Some(Interval::bootstrap(&rows.iter().enumerate().map(excess).collect::<Option<Vec<_>>>()?))
        };
        let rivals = all.iter().filter(|other| {
            other.name != *name
                && (CONTROLS.contains(&other.name) || (other.name == "scratch" && other.detail == *detail))
        });
        Self {
            name: (*name).to_owned(),
            detail: detail.clone(),
            score: interval(|row| row.score),
            test_accuracy: interval(|row| row.test_accuracy),
            added_parameters: interval(|row| row.added_parameters as f64),
            score_over_static: over(&all[0].rows),
            test_loss: loss_less(&|_| Some(0.0)),
            test_loss_over_static: loss_less(&|index| all[0].rows[index].test_loss),
            score_over: rivals.map(|other| (other.name.to_owned(), over(&other.rows))).collect(),
            episodes: rows.clone(),
        }
    }

    pub fn label(&self) -> String {
        self.detail.as_ref().map_or_else(|| self.name.clone(), |detail| format!("{} ({detail})", self.name))
    }

    fn verdict_on_scratch(&self) -> Option<String> {
        let lead = self.score_over.get("scratch")?;
        let verdict = match (lead.low > 0.0, lead.high < 0.0) {
            (true, _) => "growing beats training the same architecture from scratch",
            (_, true) => "training the same architecture from scratch wins",
            _ => "growing and training the same architecture from scratch cannot be told apart",
        };
        Some(format!("For {}, {verdict}.", self.label()))
    }
}

impl Comparison {
    pub(super) fn new(scene: &Scene, task: &Task, played: &[Played]) -> Self {
        Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            scene: scene.clone(),
            data_hash: task.data.hash(),
            test_examples: task.data.part(Part::Test).len(),
            host_parameters: task.catalog.host.parameters(),
            controllers: played.iter().map(|own| Entry::new(own, played)).collect(),
        }
    }

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        read_json(&folder.join(FILE), FORMAT)
    }

    /// Every controller's figures, and then each learned policy's lead over its rivals.
    pub fn tables(&self) -> Vec<Table> {
        let row = |entry: &Entry| {
            let Entry { score, test_accuracy, added_parameters, score_over_static, .. } = entry;
            vec![
                entry.label(),
                format!("{score}"),
                format!("{test_accuracy}"),
                format!("{added_parameters:.0}"),
                format!("{score_over_static:+}"),
                entry.test_loss_over_static.map_or("not finite".to_owned(), |loss| format!("{loss:+.3}")),
            ]
        };
        let episodes = self.controllers.first().map_or(0, |entry| entry.episodes.len());
        let mut tables = vec![Table {
            header: [
                "Controller",
                "Score",
                "Test accuracy (%)",
                "Added parameters",
                "Score over static",
                "Test loss over static",
            ]
            .map(String::from)
            .into(),
            rows: self.controllers.iter().map(row).collect(),
            notes: vec![
                format!(
                    "Means over the same {episodes} unseen episodes, on {} test examples.",
                    self.test_examples
                ),
                "Intervals are 95% bootstrap over episodes, paired for differences.".to_owned(),
                format!(
                    "Score is accuracy less rent ({}) on added parameters; the host has {}.",
                    self.scene.reward.rent, self.host_parameters
                ),
            ],
        }];
        let learned: Vec<&Entry> = self.controllers.iter().filter(|entry| entry.name == "learned").collect();
        if let Some(first) = learned.first() {
            let rivals: Vec<&str> = CONTROLS
                .into_iter()
                .chain(["scratch"])
                .filter(|name| first.score_over.contains_key(*name))
                .collect();
            let leads = |entry: &&Entry| {
                let lead = |rival: &&str| {
                    entry.score_over.get(*rival).map(|lead| format!("{lead:+}")).unwrap_or_default()
                };
                [entry.label()].into_iter().chain(rivals.iter().map(lead)).collect()
            };
            tables.push(Table {
                header: ["Score over"].iter().chain(&rivals).map(|name| (*name).to_owned()).collect(),
                rows: learned.iter().map(leads).collect(),
                notes: learned.iter().filter_map(|entry| entry.verdict_on_scratch()).collect(),
            });
        }
        tables
    }
}
