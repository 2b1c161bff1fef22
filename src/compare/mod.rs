//! `compare`: controllers side by side, on the same unseen episodes.

mod comparison;
mod control;
mod curves;
mod plans;
mod publishing;
mod replicates;
mod results;
mod runner;
mod tables;
mod task_plans;
mod verdict;
mod widened;

use std::path::{Path, PathBuf};

use esper_base::json::write_json;
use esper_base::{Result, notes};

pub use self::comparison::Comparison;
pub(crate) use self::comparison::FILE as COMPARISON;
pub use self::control::Control;
pub(crate) use self::curves::MeanPoint;
use self::plans::{Plan, random_plans, uniform_plans};
use self::replicates::replicates;
use self::results::{EpisodeResult, Played, PriorCost, training_cost};
use self::runner::{Agent, EpisodeRunner};
use self::task_plans::{SinglePlan, trials};
use crate::control::{POLICY, TrainingCost, policy_file, policy_kind, stored_training};
use crate::episode::log::EpisodeLog;
use crate::episode::tasks::EpisodeTasks;
use crate::episode::{Decider, PolicySource};
use crate::run::{Folder, REPORT, Reporter, Summary, check_report, progress, refuse_other_scene};
use crate::scene::{ControllerKind, EventLevel, PolicyKind, Scene};
use crate::task::Options;

/// What to compare, and on how many episodes.
pub struct CompareRequest<'a> {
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
fn following(name: Control, grower: &Played, rows: Vec<EpisodeResult>) -> Played {
    let episode = training_cost(&grower.rows).map(|all| all / grower.rows.len() as f64);
    let earlier = grower.beforehand.as_ref().map_or(Some(0.0), |earlier| earlier.multiply_adds);
    let multiply_adds = episode.zip(earlier).map(|(episode, earlier)| episode + earlier);
    let beforehand = Some(PriorCost { what: format!("all that {} cost", grower.name), multiply_adds });
    Played { name, detail: grower.detail.clone(), rows, beforehand }
}

/// The comparison that `out` holds, if it is of this scene. Anything else that would be replaced is refused.
fn earlier_comparison(scene: &Scene, out: &Path) -> Result<Option<Comparison>> {
    check_report(out)?;
    let earlier = out.join(COMPARISON).exists().then(|| Comparison::read(out)).transpose()?;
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
pub fn compare(
    scene: &Scene,
    options: &Options,
    request: &CompareRequest,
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
    for source in &request.policies {
        is_for_flat |= policy_kind(&source.0)?.is_flat();
    }
    let load = |scene: &Scene| {
        request.policies.iter().map(|source| Ok((source, source.load(scene)?))).collect::<Result<Vec<_>>>()
    };
    // Before the data, which may be slow, unless it takes a task to tell a policy's shape.
    let early = (!scene.has_variety()).then(|| load(scene)).transpose()?;
    let episode_tasks = &EpisodeTasks::open(&quiet, options, request.episodes, true, is_for_flat)?;
    let (example, task) = episode_tasks.of(1)?;
    let learned = early.map_or_else(|| load(example), Ok)?;
    let (folder, data_hash) = (Folder::lock(out)?, &episode_tasks.data_hash);
    let earlier = earlier_comparison(scene, out)?;
    if let Some(earlier) =
        earlier.as_ref().filter(|earlier| earlier.scene.input_files() != scene.input_files())
    {
        earlier.data().refuse_other(out, scene, data_hash)?;
    }
    let log = EpisodeLog::open(progress::file(out, "compare", &progress::of_episodes(scene, &[data_hash])?));

    let wanted = |control| !request.skip.contains(&control);
    let mut rules = vec![(Control::Static, ControllerKind::Static)];
    rules.extend(wanted(Control::Random).then_some((Control::Random, ControllerKind::Random)));
    rules.extend(wanted(Control::Heuristic).then_some((Control::Heuristic, ControllerKind::Heuristic)));
    rules.extend(
        matches!(scene.controller, ControllerKind::Schedule(_) | ControllerKind::Rescale { .. })
            .then(|| (Control::Scene, scene.controller.clone())),
    );
    let searched = if wanted(Control::Search) { request.plans } else { 0 };
    let plans = if scene.has_variety() {
        Plans::ForEachTask(SinglePlan::all_for(episode_tasks), trials(episode_tasks, searched)?)
    } else {
        Plans::ForOneTask(uniform_plans(&task.catalog).len(), random_plans(scene, &task.catalog, searched))
    };
    let (schedules, trials) = plans.counts();
    let schedules = if wanted(Control::Schedule) { schedules } else { 0 };
    let contenders = learned.len() + request.agent.iter().count();
    let growers = contenders.max(usize::from(rules.iter().any(|(name, _)| *name == Control::Scene)));
    let can_scale = episode_tasks
        .variants()
        .map(|variant| &variant.scene)
        .chain([example])
        .all(|scene| scene.host.scaled(1.0).is_some());
    let mut scaled = vec![Control::Widened, Control::Matched];
    scaled.retain(|&control| wanted(control) && growers > 0);
    for name in scaled.extract_if(.., |_| !can_scale) {
        notes::inform(format!("{name} is left out, since an imported host cannot be scaled"));
    }
    let followers = growers * (usize::from(wanted(Control::Scratch)) + scaled.len());
    let shrinks = !scene.has_variety() && !scene.caps().allow(task.catalog.size(&task.catalog.start()));
    let others = contenders + followers + usize::from(trials > 0) + usize::from(shrinks);
    let total = request.episodes * (rules.len() + schedules + others) + trials;
    let progress = &|is_new| progress(is_new, total);
    let runner = EpisodeRunner { episode_tasks, episodes: request.episodes, log, progress };

    let mut played = Vec::new();
    // The identities of those that `scratch`, `widened` and `matched` follow, and their places in `played`.
    let mut growers = Vec::new();
    let mut add_grower = |identity: String, played: &mut Vec<Played>| -> Result<()> {
        let index = played.len() - 1;
        if wanted(Control::Scratch) {
            let rows = runner.play_scratch(&identity, &played[index].rows)?;
            played.push(following(Control::Scratch, &played[index], rows));
        }
        growers.push((identity, index));
        Ok(())
    };
    for (name, kind) in rules {
        let decider = Decider::Rule(kind);
        played.push(Played { name, detail: None, rows: runner.play(&decider)?, beforehand: None });
        if name == Control::Static && shrinks {
            let rows = runner.play_uncut(options)?;
            played.push(Played { name: Control::Uncut, detail: None, rows, beforehand: None });
        }
        if name == Control::Scene && contenders == 0 {
            add_grower(decider.identity(), &mut played)?;
        }
    }
    let (schedule, plan_scores) = match &plans {
        _ if !wanted(Control::Schedule) => (None, Vec::new()),
        Plans::ForOneTask(..) => (runner.best_schedule()?, Vec::new()),
        Plans::ForEachTask(single, _) => runner.best_single_plan(single, &played[0].rows)?,
    };
    played.extend(schedule);
    let of_agent = request.agent.iter().map(|&(name, agent)| -> Result<_> {
        let rows = runner.play_agent(agent)?;
        // All that follows it depends on its results alone, and nothing else tells one agent from another.
        let identity = progress::fingerprint(scene, &[&serde_json::json!(rows).to_string()])?;
        let beforehand =
            Some(PriorCost { what: "any training of the agent".to_owned(), multiply_adds: None });
        Ok((identity, Played { name: Control::Agent, detail: Some(name.to_owned()), rows, beforehand }))
    });
    let of_policies = learned.iter().map(|(source, decider)| {
        let (rows, detail) = (runner.play(decider)?, Some(source.0.display().to_string()));
        Ok((
            decider.identity(),
            Played { name: Control::Learned, detail, rows, beforehand: Some(source.training()) },
        ))
    });
    for contender in of_agent.chain(of_policies) {
        let (identity, grower) = contender?;
        played.push(grower);
        add_grower(identity, &mut played)?;
    }
    for name in scaled {
        for (identity, index) in &growers {
            let rows = runner.play_widened(identity, &played[*index].rows, name, options)?;
            played.push(following(name, &played[*index], rows));
        }
    }
    played.extend(match &plans {
        Plans::ForOneTask(_, random) => runner.search(random)?,
        Plans::ForEachTask(_, trials) => runner.search_each_task(trials, &played[0].rows)?,
    });

    let comparison = Comparison::new(scene, episode_tasks, &played, plan_scores, &replicates(&learned))?;
    show(&comparison);
    // A kill may have come between writing it and closing the log.
    if !(runner.log.resumed && serde_json::json!(earlier) == serde_json::json!(comparison)) {
        let results = publishing::own_files(out).chain([REPORT, COMPARISON]).filter(|_| earlier.is_some());
        folder.set_aside(&results.collect::<Vec<_>>(), &[])?;
    }
    write_json(&out.join(COMPARISON), &comparison)?;
    comparison.publish(out)?;
    let page = report(out)?;
    runner.log.close().map(|()| page)
}

impl PolicySource {
    /// What the policy's own training cost, by its own account or that of the run that holds it.
    fn training(&self) -> PriorCost {
        if let Some(TrainingCost { episodes, multiply_adds }) = stored_training(&self.0) {
            return PriorCost { what: format!("the policy's training, {episodes} episodes"), multiply_adds };
        }
        let file = policy_file(&self.0).ok().filter(|file| file.ends_with(POLICY));
        let summary = file.and_then(|file| Summary::read(file.parent()?).ok());
        let episodes = |summary: &Summary| Some(summary.env_steps / self.scene().ok()?.epochs.max(1));
        let episodes = summary.as_ref().and_then(episodes).map(|count| format!(", {count} episodes"));
        PriorCost {
            what: format!("the policy's training{}", episodes.unwrap_or_default()),
            multiply_adds: summary.and_then(|summary| summary.training_multiply_adds),
        }
    }
}
