//! `compare`: controllers side by side, on the same unseen episodes.

use std::path::{Path, PathBuf};

use super::comparison::{Comparison, FILE, Grown, Played, Row};
use super::episode::Contestant;
use super::ledger::Ledger;
use super::{PolicySource, Reporter, progress};
use crate::error::Result;
use crate::network::SeedKey;
use crate::run::{Folder, REPORT, check_report, refuse_other_data, refuse_other_scene, write_json};
use crate::scene::{Blueprint, ControllerKind, EventLevel, Planting, Scene};
use crate::task::Options;
use crate::task::Task;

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
    task: Task,
    episodes: usize,
    ledger: Ledger<Row>,
    /// Hears of each episode that ends: whether it was played now, and how many there are in all.
    progress: &'a (dyn Fn(bool, usize) + Sync),
    total: usize,
}

impl Arena<'_> {
    fn play(&self, contestant: &Contestant) -> Result<Vec<Row>> {
        self.play_as(&contestant.identity()?, contestant, &[])
    }

    /// Each episode's host starts with the seeds of its row in `inherited`, if there is one.
    fn play_as(&self, identity: &str, contestant: &Contestant, inherited: &[Row]) -> Result<Vec<Row>> {
        let play = |episode: usize| {
            let inherited = inherited.get(episode - 1);
            let mut simulation = contestant.episode(&self.scene, &self.task, episode)?;
            let menu = &self.task.catalog.menu;
            let key = |seed: &Grown| {
                Some(SeedKey { slot: seed.slot, blueprint: menu.find(&seed.blueprint)?, blend: seed.blend })
            };
            simulation.inherit(inherited.iter().flat_map(|row| &row.seeds).filter_map(key).collect());
            let (outcome, test) = (simulation.run_round()?[0], simulation.test()?[0]);
            let seeds = simulation.networks()?.into_iter().flat_map(|network| network.seeds).map(|seed| {
                let SeedKey { slot, blueprint, blend } = seed.key;
                Grown { slot, blueprint: menu.name(blueprint).to_owned(), blend, alpha: seed.alpha }
            });

            // Inherited seeds are fossils, which would pay less than the network that they copy did.
            let rent = inherited
                .map_or(outcome.accuracy - outcome.score, |row| (row.test_accuracy - row.score) as f32);
            Ok(Row {
                episode,
                score: f64::from(test.accuracy() - rent),
                test_accuracy: f64::from(test.accuracy()),
                test_loss: Some(test.loss()).filter(|loss| loss.is_finite()),
                val_score: f64::from(outcome.accuracy - rent),
                added_parameters: outcome.added_parameters,
                seeds: seeds.collect(),
            })
        };
        self.ledger.play(identity, self.episodes, play, |is_new| (self.progress)(is_new, self.total))
    }

    /// Of "one blueprint in every slot", the best on validation data.
    fn best_schedule(&self) -> Result<Option<(Blueprint, Vec<Row>)>> {
        let play = |blueprint| {
            let plantings = self.scene.slot_names().into_iter().map(|slot| Planting::new(slot, blueprint));
            Ok((blueprint, self.play(&Contestant::Rule(ControllerKind::Schedule(plantings.collect())))?))
        };
        let played = self.task.catalog.menu.offered.iter().copied().map(play).collect::<Result<Vec<_>>>()?;
        let total = |rows: &[Row]| rows.iter().map(|row| row.val_score).sum::<f64>();
        Ok(played.into_iter().max_by(|a, b| total(&a.1).total_cmp(&total(&b.1))))
    }
}

/// The comparison that `out` holds, if it is of this scene. Anything else that would be replaced is refused.
fn earlier_comparison(scene: &Scene, out: &Path) -> Result<Option<Comparison>> {
    check_report(out)?;
    let earlier = out.join(FILE).exists().then(|| Comparison::read(out)).transpose()?;
    earlier.iter().try_for_each(|earlier| refuse_other_scene(out, &earlier.scene, scene)).map(|()| earlier)
}

/// Plays every controller and writes `compare.json` into `out`, once `show` has seen it. Returns the
/// report's path.
pub(crate) fn compare(
    scene: &Scene,
    options: &Options,
    contest: &Contest,
    out: &Path,
    progress: &(dyn Fn(bool, usize) + Sync),
    show: &dyn Fn(&Comparison),
    report: Reporter,
) -> Result<PathBuf> {
    earlier_comparison(scene, out)?;
    let learned =
        contest.policies.iter().map(|source| Ok((source.0.display().to_string(), source.load(scene)?)));
    let learned = learned.collect::<Result<Vec<_>>>()?;
    let task = options.task(scene)?;
    let (folder, data_hash) = (Folder::lock(out)?, task.data.hash());
    let earlier = earlier_comparison(scene, out)?;
    if let Some(earlier) =
        earlier.as_ref().filter(|earlier| earlier.scene.input_files() != scene.input_files())
    {
        refuse_other_data(out, &earlier.data_hash, &data_hash)?;
    }
    let ledger = Ledger::open(progress::file(out, "compare", &progress::fingerprint(scene, &[&data_hash])?));

    let wanted = |control| !contest.skip.contains(&control);
    let mut rules = vec![("static", ControllerKind::Static)];
    rules.extend(wanted(Control::Random).then_some(("random", ControllerKind::Random)));
    rules.extend(wanted(Control::Heuristic).then_some(("heuristic", ControllerKind::Heuristic)));
    rules.extend(
        matches!(scene.controller, ControllerKind::Schedule(_)).then(|| ("scene", scene.controller.clone())),
    );
    let schedules = if wanted(Control::Schedule) { task.catalog.menu.offered.len() } else { 0 };
    let total = contest.episodes
        * (rules.len() + schedules + learned.len() * (1 + usize::from(wanted(Control::Scratch))));
    let mut arena = Arena { scene: scene.clone(), task, episodes: contest.episodes, ledger, progress, total };
    arena.scene.telemetry.events = EventLevel::Anomalies;

    let mut played = Vec::new();
    for (name, kind) in rules {
        played.push(Played { name, detail: None, rows: arena.play(&Contestant::Rule(kind))? });
    }
    if wanted(Control::Schedule)
        && let Some((blueprint, rows)) = arena.best_schedule()?
    {
        played.push(Played { name: "schedule", detail: Some(scene.menu().name(blueprint).to_owned()), rows });
    }
    for (path, contestant) in learned {
        let rows = arena.play(&contestant)?;
        let scratch = wanted(Control::Scratch)
            .then(|| {
                arena.play_as(
                    &format!("scratch of {}", contestant.identity()?),
                    &Contestant::Rule(ControllerKind::Static),
                    &rows,
                )
            })
            .transpose()?;
        played.push(Played { name: "learned", detail: Some(path.clone()), rows });
        played.extend(scratch.map(|rows| Played { name: "scratch", detail: Some(path), rows }));
    }

    let comparison = Comparison::new(scene, &arena.task, &played);
    show(&comparison);
    // A kill may have come between writing it and closing the ledger.
    if !(arena.ledger.resumed && serde_json::json!(earlier) == serde_json::json!(comparison)) {
        let with_report: &[&str] = if earlier.is_some() { &[REPORT, FILE] } else { &[] };
        folder.set_aside(with_report, &[])?;
    }
    write_json(&out.join(FILE), &comparison)?;
    let page = report(out)?;
    arena.ledger.close().map(|()| page)
}
