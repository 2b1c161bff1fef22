//! `compare`: controllers side by side, on the same unseen episodes.

use std::path::{Path, PathBuf};

use super::arena::Arena;
use super::comparison::{Beforehand, Comparison, FILE, Played, training_cost};
use super::episode::Contestant;
use super::ledger::Ledger;
use super::plans::{random_plans, uniform_plans};
use super::{PolicySource, Reporter, progress};
use crate::error::Result;
use crate::notes;
use crate::run::{Folder, REPORT, check_report, refuse_other_data, refuse_other_scene, write_json};
use crate::scene::{ControllerKind, EventLevel, Scene};
use crate::task::Options;

/// A control that can be left out to save time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Control {
    Random,
    Heuristic,
    Schedule,
    Scratch,
    Widened,
    Search,
}

/// What to compare, and on how many episodes.
pub(crate) struct Contest<'a> {
    pub policies: &'a [PolicySource],
    pub episodes: usize,
    pub skip: &'a [Control],
    /// The plans that `search` tries.
    pub plans: usize,
}

/// What `scratch` and `widened` need first: the network that `grower` grew, and all that led to that.
fn after(grower: &Played) -> Option<Beforehand> {
    let episode = training_cost(&grower.rows).map(|all| all / grower.rows.len() as f64);
    let earlier = grower.beforehand.as_ref().map_or(Some(0.0), |earlier| earlier.multiply_adds);
    let multiply_adds = episode.zip(earlier).map(|(episode, earlier)| episode + earlier);
    Some(Beforehand { what: format!("all that {} cost", grower.name), multiply_adds })
}

/// The comparison that `out` holds, if it is of this scene. Anything else that would be replaced is refused.
fn earlier_comparison(scene: &Scene, out: &Path) -> Result<Option<Comparison>> {
    check_report(out)?;
    let earlier = out.join(FILE).exists().then(|| Comparison::read(out)).transpose()?;
    let is_same = |earlier: &Comparison| {
        // An older run's scene gains this field when it resumes, and no episode depends on it.
        let mut then = earlier.scene.clone();
        then.ppo.prior = scene.ppo.prior;
        refuse_other_scene(out, &then, scene)
    };
    earlier.iter().try_for_each(is_same).map(|()| earlier)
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
    let learned = contest.policies.iter().map(|source| Ok((source, source.load(scene)?)));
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
    let schedules = if wanted(Control::Schedule) { uniform_plans(&task.catalog).len() } else { 0 };
    let plans = random_plans(scene, &task.catalog, if wanted(Control::Search) { contest.plans } else { 0 });
    let growers = learned.len().max(usize::from(rules.iter().any(|(name, _)| *name == "scene")));
    let widens = wanted(Control::Widened) && scene.host.scaled(1.0).is_some();
    if wanted(Control::Widened) && !widens && growers > 0 {
        notes::inform("widened is left out, since an imported host cannot be scaled".to_owned());
    }
    let of_policies = learned.len() * (1 + usize::from(wanted(Control::Scratch)));
    let others = growers * usize::from(widens) + usize::from(!plans.is_empty());
    let total = contest.episodes * (rules.len() + schedules + of_policies + others) + plans.len();
    let progress = &|is_new| progress(is_new, total);
    let mut arena = Arena { scene: scene.clone(), task, episodes: contest.episodes, ledger, progress };
    arena.scene.telemetry.events = EventLevel::Anomalies;

    let mut played = Vec::new();
    // The identities of those whose size `widened` matches, and their places in `played`.
    let mut growers = Vec::new();
    for (name, kind) in rules {
        let contestant = Contestant::Rule(kind);
        if name == "scene" && learned.is_empty() {
            growers.push((contestant.identity(), played.len()));
        }
        played.push(Played { name, detail: None, rows: arena.play(&contestant)?, beforehand: None });
    }
    if wanted(Control::Schedule) {
        played.extend(arena.best_schedule()?);
    }
    for (source, contestant) in learned {
        let (identity, detail) = (contestant.identity(), Some(source.0.display().to_string()));
        let rows = arena.play(&contestant)?;
        let grower =
            Played { name: "learned", detail: detail.clone(), rows, beforehand: Some(source.training()) };
        let scratch =
            wanted(Control::Scratch).then(|| arena.play_scratch(&identity, &grower.rows)).transpose()?;
        let scratch =
            scratch.map(|rows| Played { name: "scratch", detail, rows, beforehand: after(&grower) });
        growers.push((identity, played.len()));
        played.extend([grower].into_iter().chain(scratch));
    }
    for (identity, index) in growers.into_iter().filter(|_| widens) {
        let grower = &played[index];
        let rows = arena.play_widened(&identity, &grower.rows, options)?;
        played.push(Played {
            name: "widened",
            detail: grower.detail.clone(),
            rows,
            beforehand: after(grower),
        });
    }
    played.extend(arena.search(&plans)?);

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
