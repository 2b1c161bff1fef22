//! `compare`: controllers side by side, on the same unseen episodes.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::episode::Player;
use super::{Interval, PolicySource, Table};
use crate::data::Part;
use crate::error::Result;
use crate::host::{Design, Trainer};
use crate::lifecycle::Blend;
use crate::run::{Folder, read_json, refuse_other_scene, write_json};
use crate::scene::{Blueprint, ControllerKind, EventLevel, Planting, Scene};
use crate::sim::Options;

pub(super) const FILE: &str = "compare.json";
const FORMAT: u32 = 1;
/// What every controller is measured against, where it was played.
const CONTROLS: [&str; 5] = ["static", "random", "heuristic", "schedule", "scene"];

/// A control that can be left out to save time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Control {
    Random,
    Heuristic,
    Schedule,
    Scratch,
}

/// A seed that an episode ended with in its network.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Grown {
    slot: usize,
    blueprint: Blueprint,
    blend: Blend,
    alpha: f32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Row {
    episode: usize,
    /// On test data.
    score: f64,
    pub test_accuracy: f64,
    /// `None` if it is not finite.
    test_loss: Option<f32>,
    val_score: f64,
    pub added_parameters: usize,
    seeds: Vec<Grown>,
}

/// One controller's results.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry {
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
    scene: Scene,
    data_hash: String,
    test_examples: usize,
    pub(super) host_parameters: usize,
    pub(super) controllers: Vec<Entry>,
}

/// What to compare, and on how many episodes.
pub(crate) struct Contest<'a> {
    pub policies: &'a [PolicySource],
    pub episodes: usize,
    pub skip: &'a [Control],
}

struct Arena<'a> {
    scene: Scene,
    trainer: Trainer,
    episodes: usize,
    /// Hears of each episode that ends, and how many there are in all.
    progress: &'a (dyn Fn(usize) + Sync),
    total: usize,
}

impl Arena<'_> {
    /// Each episode's host starts with the seeds of its row in `inherited`, if there is one.
    fn play(&self, player: &Player, inherited: &[Row]) -> Result<Vec<Row>> {
        let episode = |index: usize| {
            let mut simulation = player.episode(&self.scene, &self.trainer, index + 1)?;
            let design = |&Grown { slot, blueprint, blend, .. }: &Grown| Design { slot, blueprint, blend };
            simulation.inherit(inherited.get(index).iter().flat_map(|row| &row.seeds).map(design).collect());
            let (outcome, test) = (simulation.run_round()?[0], simulation.test()?[0]);
            let seeds = simulation.networks()?.into_iter().flat_map(|network| network.seeds).map(|seed| {
                let Design { slot, blueprint, blend } = seed.design;
                Grown { slot, blueprint, blend, alpha: seed.alpha }
            });
            (self.progress)(self.total);
            Ok(Row {
                episode: index + 1,
                score: f64::from(test.accuracy() - (outcome.accuracy - outcome.score)),
                test_accuracy: f64::from(test.accuracy()),
                test_loss: Some(test.loss()).filter(|loss| loss.is_finite()),
                val_score: f64::from(outcome.score),
                added_parameters: outcome.added_parameters,
                seeds: seeds.collect(),
            })
        };
        (0..self.episodes).into_par_iter().with_max_len(1).map(episode).collect()
    }

    /// Of "one blueprint in every slot", the best on validation data.
    fn best_schedule(&self) -> Result<Option<(Blueprint, Vec<Row>)>> {
        let play = |blueprint| {
            let plantings = self.scene.slot_names().into_iter().map(|slot| Planting::new(slot, blueprint));
            Ok((blueprint, self.play(&Player::Rule(ControllerKind::Schedule(plantings.collect())), &[])?))
        };
        let played = Blueprint::offered(self.scene.host.kind()).map(play).collect::<Result<Vec<_>>>()?;
        let total = |rows: &[Row]| rows.iter().map(|row| row.val_score).sum::<f64>();
        Ok(played.into_iter().max_by(|a, b| total(&a.1).total_cmp(&total(&b.1))))
    }
}

/// Plays every controller and writes `compare.json` into `out`.
pub(crate) fn compare(
    scene: &Scene,
    options: &Options,
    contest: &Contest,
    out: &Path,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<Comparison> {
    options.check(scene)?;
    let learned =
        contest.policies.iter().map(|source| Ok((source.0.display().to_string(), source.load(scene)?)));
    let learned = learned.collect::<Result<Vec<_>>>()?;
    let trainer = options.trainer(scene)?;
    let _folder = Folder::lock(out)?;
    if out.join(FILE).exists() {
        refuse_other_scene(out, &Comparison::read(out)?.scene, scene)?;
    }

    let wanted = |control| !contest.skip.contains(&control);
    let mut rules = vec![("static", ControllerKind::Static)];
    rules.extend(wanted(Control::Random).then_some(("random", ControllerKind::Random)));
    rules.extend(wanted(Control::Heuristic).then_some(("heuristic", ControllerKind::Heuristic)));
    rules.extend(
        matches!(scene.controller, ControllerKind::Schedule(_)).then(|| ("scene", scene.controller.clone())),
    );
    let schedules = if wanted(Control::Schedule) { Blueprint::offered(scene.host.kind()).count() } else { 0 };
    let total = contest.episodes
        * (rules.len() + schedules + learned.len() * (1 + usize::from(wanted(Control::Scratch))));
    let mut arena = Arena { scene: scene.clone(), trainer, episodes: contest.episodes, progress, total };
    arena.scene.telemetry.events = EventLevel::Anomalies;

    let mut played: Vec<(&str, Option<String>, Vec<Row>)> = Vec::new();
    for (name, kind) in rules {
        played.push((name, None, arena.play(&Player::Rule(kind), &[])?));
    }
    if wanted(Control::Schedule) {
        played.extend(
            arena
                .best_schedule()?
                .map(|(blueprint, rows)| ("schedule", Some(format!("{blueprint:?}")), rows)),
        );
    }
    for (path, player) in learned {
        let rows = arena.play(&player, &[])?;
        let scratch = wanted(Control::Scratch)
            .then(|| arena.play(&Player::Rule(ControllerKind::Static), &rows))
            .transpose()?;
        played.push(("learned", Some(path.clone()), rows));
        played.extend(scratch.map(|rows| ("scratch", Some(path), rows)));
    }

    let comparison = Comparison {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        scene: scene.clone(),
        data_hash: arena.trainer.data.hash(),
        test_examples: arena.trainer.data.part(Part::Test).len(),
        host_parameters: arena.trainer.catalog.host.parameters(),
        controllers: played.iter().map(|own| Entry::new(own, &played)).collect(),
    };
    write_json(&out.join(FILE), &comparison)?;
    Ok(comparison)
}

impl Entry {
    fn new(
        (name, detail, rows): &(&str, Option<String>, Vec<Row>),
        all: &[(&str, Option<String>, Vec<Row>)],
    ) -> Self {
        let interval =
            |figure: fn(&Row) -> f64| Interval::bootstrap(&rows.iter().map(figure).collect::<Vec<_>>());
        let over = |others: &[Row]| {
            Interval::bootstrap(&rows.iter().zip(others).map(|(a, b)| a.score - b.score).collect::<Vec<_>>())
        };
        let loss_less = |base: &dyn Fn(usize) -> Option<f32>| {
            let excess = |(index, row): (usize, &Row)| Some(f64::from(row.test_loss? - base(index)?));
            Some(Interval::bootstrap(&rows.iter().enumerate().map(excess).collect::<Option<Vec<_>>>()?))
        };
        let rivals = all.iter().filter(|(other, of, _)| {
            other != name && (CONTROLS.contains(other) || (*other == "scratch" && of == detail))
        });
        Self {
            name: (*name).to_owned(),
            detail: detail.clone(),
            score: interval(|row| row.score),
            test_accuracy: interval(|row| row.test_accuracy),
            added_parameters: interval(|row| row.added_parameters as f64),
            score_over_static: over(&all[0].2),
            test_loss: loss_less(&|_| Some(0.0)),
            test_loss_over_static: loss_less(&|index| all[0].2[index].test_loss),
            score_over: rivals.map(|(other, _, others)| ((*other).to_owned(), over(others))).collect(),
            episodes: rows.clone(),
        }
    }

    pub fn label(&self) -> String {
        self.detail.as_ref().map_or_else(|| self.name.clone(), |detail| format!("{} ({detail})", self.name))
    }
}

impl Comparison {
    pub(super) fn read(folder: &Path) -> Result<Self> {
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

impl Entry {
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
