//! `compare`: controllers side by side, on the same unseen episodes.

use std::path::Path;

use rayon::prelude::*;

use super::PolicySource;
use super::comparison::{Comparison, FILE, Grown, Played, Row};
use super::episode::Player;
use crate::error::Result;
use crate::host::{Design, Trainer};
use crate::run::{Folder, refuse_other_scene, write_json};
use crate::scene::{Blueprint, ControllerKind, EventLevel, Planting, Scene};
use crate::sim::Options;

/// A control that can be left out to save time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Control {
    Random,
    Heuristic,
    Schedule,
    Scratch,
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

    let mut played = Vec::new();
    for (name, kind) in rules {
        played.push(Played { name, detail: None, rows: arena.play(&Player::Rule(kind), &[])? });
    }
    if wanted(Control::Schedule)
        && let Some((blueprint, rows)) = arena.best_schedule()?
    {
        played.push(Played { name: "schedule", detail: Some(format!("{blueprint:?}")), rows });
    }
    for (path, player) in learned {
        let rows = arena.play(&player, &[])?;
        let scratch = wanted(Control::Scratch)
            .then(|| arena.play(&Player::Rule(ControllerKind::Static), &rows))
            .transpose()?;
        played.push(Played { name: "learned", detail: Some(path.clone()), rows });
        played.extend(scratch.map(|rows| Played { name: "scratch", detail: Some(path), rows }));
    }

    let comparison = Comparison::new(scene, &arena.trainer, &played);
    write_json(&out.join(FILE), &comparison)?;
    Ok(comparison)
}
