//! `compare`: controllers side by side, on the same unseen episodes.

use std::path::{Path, PathBuf};

use super::arena::{Agent, Arena};
use super::comparison::{Beforehand, Comparison, EpisodeResult, FILE, Played, training_cost};
use super::episode::Contestant;
use super::grounds::Grounds;
use super::ledger::Ledger;
use super::plans::{Plan, random_plans, uniform_plans};
use super::replicates::replicates;
use super::task_plans::{SinglePlan, trials};
use super::{PolicySource, Reporter, progress, publishing};
use crate::control::policy_kind;
use crate::error::Result;
use crate::json::write_json;
use crate::notes;
use crate::run::{Folder, REPORT, check_report, refuse_other_scene};
use crate::scene::{ControllerKind, EventLevel, PolicyKind, Scene};
use crate::task::Options;

/// A control that can be left out to save time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Control {
    Random,
    Heuristic,
    Schedule,
    Scratch,
    Widened,
    Matched,
    Search,
}

/// What to compare, and on how many episodes.
pub(crate) struct Contest<'a> {
    /// With its name.
    pub agent: Option<(&'a str, Agent<'a>)>,
    pub policies: Vec<PolicySource>,
    pub episodes: usize,
    pub skip: Vec<Control>,
    /// The plans that `search` tries.
    pub plans: usize,
}

/// What `schedule` chooses from, and what `search` tries.
enum Plans {
    ForOneTask(usize, Vec<Plan>),
    ForEachTask(Vec<SinglePlan>, Vec<(usize, Plan)>),
}

impl Plans {
    fn counts(&self) -> (usize, usize) {
        match self {
            Self::ForOneTask(schedules, random) => (*schedules, random.len()),
            Self::ForEachTask(single, trials) => (single.len(), trials.len()),
        }
    }
}

/// A control that copies `grower`'s network, and so needs that first, with all that led to it.
fn following(name: &'static str, grower: &Played, rows: Vec<EpisodeResult>) -> Played {
    let episode = training_cost(&grower.rows).map(|all| all / grower.rows.len() as f64);
    let earlier = grower.beforehand.as_ref().map_or(Some(0.0), |earlier| earlier.multiply_adds);
    let multiply_adds = episode.zip(earlier).map(|(episode, earlier)| episode + earlier);
    let beforehand = Some(Beforehand { what: format!("all that {} cost", grower.name), multiply_adds });
    Played { name, detail: grower.detail.clone(), rows, beforehand }
}

/// The comparison that `out` holds, if it is of this scene. Anything else that would be replaced is refused.
fn earlier_comparison(scene: &Scene, out: &Path) -> Result<Option<Comparison>> {
    check_report(out)?;
    let earlier = out.join(FILE).exists().then(|| Comparison::read(out)).transpose()?;
    let is_same = |earlier: &Comparison| {
        // A run's scene may gain this field when it resumes, and no episode depends on it.
        let mut then = earlier.scene.clone();
        then.ppo.prior = scene.ppo.prior;
        refuse_other_scene(out, &then, scene)
    };
    earlier.iter().try_for_each(is_same).map(|()| earlier)
}

/// Plays every controller and writes `compare.json` and its tables into `out`, once `show` has seen it. Returns the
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
    let (mut quiet, mut is_for_flat) = (scene.clone(), false);
    quiet.telemetry.events = EventLevel::Anomalies;
    // Only a policy that needs them has its networks probed.
    quiet.ppo.policy = PolicyKind::Flat;
    for source in &contest.policies {
        is_for_flat |= policy_kind(&source.0)?.is_flat();
    }
    let load = |scene: &Scene| {
        contest.policies.iter().map(|source| Ok((source, source.load(scene)?))).collect::<Result<Vec<_>>>()
    };
    // Before the data, which may be slow, unless it takes a task to tell a policy's shape.
    let early = (!scene.has_variety()).then(|| load(scene)).transpose()?;
    let grounds = &Grounds::open(&quiet, options, contest.episodes, true, is_for_flat)?;
    let (example, task) = grounds.of(1)?;
    let learned = early.map_or_else(|| load(example), Ok)?;
    let (folder, data_hash) = (Folder::lock(out)?, &grounds.data_hash);
    let earlier = earlier_comparison(scene, out)?;
    if let Some(earlier) =
        earlier.as_ref().filter(|earlier| earlier.scene.input_files() != scene.input_files())
    {
        earlier.data().refuse_other(out, scene, data_hash)?;
    }
    let ledger = Ledger::open(progress::file(out, "compare", &progress::fingerprint(scene, &[data_hash])?));

    let wanted = |control| !contest.skip.contains(&control);
    let mut rules = vec![("static", ControllerKind::Static)];
    rules.extend(wanted(Control::Random).then_some(("random", ControllerKind::Random)));
    rules.extend(wanted(Control::Heuristic).then_some(("heuristic", ControllerKind::Heuristic)));
    rules.extend(
        matches!(scene.controller, ControllerKind::Schedule(_)).then(|| ("scene", scene.controller.clone())),
    );
    let searched = if wanted(Control::Search) { contest.plans } else { 0 };
    let plans = if scene.has_variety() {
        Plans::ForEachTask(SinglePlan::all_for(grounds), trials(grounds, searched)?)
    } else {
        Plans::ForOneTask(uniform_plans(&task.catalog).len(), random_plans(scene, &task.catalog, searched))
    };
    let (schedules, trials) = plans.counts();
    let schedules = if wanted(Control::Schedule) { schedules } else { 0 };
    let contenders = learned.len() + contest.agent.iter().count();
    let growers = contenders.max(usize::from(rules.iter().any(|(name, _)| *name == "scene")));
    let can_scale = grounds
        .variants()
        .map(|variant| &variant.scene)
        .chain([example])
        .all(|scene| scene.host.scaled(1.0).is_some());
    let mut scaled = vec![("widened", Control::Widened), ("matched", Control::Matched)];
    scaled.retain(|&(_, control)| wanted(control) && growers > 0);
    for (name, _) in scaled.extract_if(.., |_| !can_scale) {
        notes::inform(format!("{name} is left out, since an imported host cannot be scaled"));
    }
    let followers = growers * (usize::from(wanted(Control::Scratch)) + scaled.len());
    let others = contenders + followers + usize::from(trials > 0);
    let total = contest.episodes * (rules.len() + schedules + others) + trials;
    let progress = &|is_new| progress(is_new, total);
    let arena = Arena { grounds, episodes: contest.episodes, ledger, progress };

    let mut played = Vec::new();
    // The identities of those that `scratch`, `widened` and `matched` follow, and their places in `played`.
    let mut growers = Vec::new();
    let mut add_grower = |identity: String, played: &mut Vec<Played>| -> Result<()> {
        let index = played.len() - 1;
        if wanted(Control::Scratch) {
            let rows = arena.play_scratch(&identity, &played[index].rows)?;
            played.push(following("scratch", &played[index], rows));
        }
        growers.push((identity, index));
        Ok(())
    };
    for (name, kind) in rules {
        let contestant = Contestant::Rule(kind);
        played.push(Played { name, detail: None, rows: arena.play(&contestant)?, beforehand: None });
        if name == "scene" && contenders == 0 {
            add_grower(contestant.identity(), &mut played)?;
        }
    }
    let (schedule, plan_scores) = match &plans {
        _ if !wanted(Control::Schedule) => (None, Vec::new()),
        Plans::ForOneTask(..) => (arena.best_schedule()?, Vec::new()),
        Plans::ForEachTask(single, _) => arena.best_single_plan(single, &played[0].rows)?,
    };
    played.extend(schedule);
    let of_agent = contest.agent.iter().map(|&(name, agent)| -> Result<_> {
        let rows = arena.play_agent(agent)?;
        // All that follows it depends on its results alone, and nothing else tells one agent from another.
        let identity = progress::fingerprint(scene, &[&serde_json::json!(rows).to_string()])?;
        let beforehand =
            Some(Beforehand { what: "any training of the agent".to_owned(), multiply_adds: None });
        Ok((identity, Played { name: "agent", detail: Some(name.to_owned()), rows, beforehand }))
    });
    let of_policies = learned.iter().map(|(source, contestant)| {
        let (rows, detail) = (arena.play(contestant)?, Some(source.0.display().to_string()));
        Ok((
            contestant.identity(),
            Played { name: "learned", detail, rows, beforehand: Some(source.training()) },
        ))
    });
    for contender in of_agent.chain(of_policies) {
        let (identity, grower) = contender?;
        played.push(grower);
        add_grower(identity, &mut played)?;
    }
    for (name, control) in scaled {
        for (identity, index) in &growers {
            let rows =
                arena.play_widened(identity, &played[*index].rows, control == Control::Matched, options)?;
            played.push(following(name, &played[*index], rows));
        }
    }
    played.extend(match &plans {
        Plans::ForOneTask(_, random) => arena.search(random)?,
        Plans::ForEachTask(_, trials) => arena.search_each_task(trials, &played[0].rows)?,
    });

    let comparison = Comparison::new(scene, grounds, &played, plan_scores, &replicates(&learned))?;
    show(&comparison);
    // A kill may have come between writing it and closing the ledger.
    if !(arena.ledger.resumed && serde_json::json!(earlier) == serde_json::json!(comparison)) {
        let results = publishing::own_files(out).chain([REPORT, FILE]).filter(|_| earlier.is_some());
        folder.set_aside(&results.collect::<Vec<_>>(), &[])?;
    }
    write_json(&out.join(FILE), &comparison)?;
    comparison.publish(out)?;
    let page = report(out)?;
    arena.ledger.close().map(|()| page)
}
