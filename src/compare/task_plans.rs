//! `schedule` and `search` where each episode has a task of its own.

use std::collections::BTreeSet;

use esper_base::Result;
use esper_network::Catalog;

use super::comparison::PlanScores;
use super::control::Control;
use super::plans::{Plan, TRIAL_EPISODE, everywhere, follower, random_plans};
use super::results::{EpisodeResult, Played, PriorCost, training_cost};
use super::runner::{EpisodeRunner, played};
use crate::episode::tasks::EpisodeTasks;

/// Which of the slots that a blueprint fits it grows in.
#[derive(Debug, Clone, Copy)]
enum Placing {
    Every,
    First,
    Last,
}

/// A plan that can be followed on any task. Where its blueprint is not on offer, it grows nothing.
pub(super) struct SinglePlan {
    blueprint: String,
    placing: Placing,
}

impl SinglePlan {
    pub fn all_for(episode_tasks: &EpisodeTasks) -> Vec<Self> {
        let mut names = BTreeSet::new();
        for menu in episode_tasks.variants().map(|variant| variant.scene.menu()) {
            names.extend(menu.offered.iter().map(|&blueprint| blueprint.name().to_owned()));
        }
        let placed = |name: String| {
            [Placing::Every, Placing::First, Placing::Last]
                .map(|placing| Self { blueprint: name.clone(), placing })
        };
        names.into_iter().flat_map(placed).collect()
    }

    fn name(&self) -> String {
        let place = match self.placing {
            Placing::Every => "every",
            Placing::First => "the first",
            Placing::Last => "the last",
        };
        format!("{} in {place} slot", self.blueprint)
    }

    fn on(&self, catalog: &Catalog) -> Plan {
        let Some(blueprint) = catalog.menu.find(&self.blueprint) else { return Plan::new() };
        let mut fitting = everywhere(blueprint, catalog).into_iter();
        match self.placing {
            Placing::Every => fitting.collect(),
            Placing::First => fitting.next().into_iter().collect(),
            Placing::Last => fitting.next_back().into_iter().collect(),
        }
    }
}

/// Each episode and plan that a search of `count` networks a task trains. The first grows nothing, since on
/// some tasks that is best.
pub(super) fn trials(episode_tasks: &EpisodeTasks, count: usize) -> Result<Vec<(usize, Plan)>> {
    let mut trials = Vec::new();
    for episode in (1..=episode_tasks.variants().count()).filter(|_| count > 0) {
        let (scene, task) = episode_tasks.of(episode)?;
        let plans = [Plan::new()].into_iter().chain(random_plans(scene, &task.catalog, count - 1));
        trials.extend(plans.map(|plan| (episode, plan)));
    }
    Ok(trials)
}

impl EpisodeRunner<'_> {
    /// Plays each episode by its own plan. `unchanged` has the rows of those that grow nothing.
    fn play_plans(
        &self,
        identity: &str,
        unchanged: &[EpisodeResult],
        plan: impl Fn(usize, &Catalog) -> Plan + Sync,
    ) -> Result<Vec<EpisodeResult>> {
        self.play_each(identity, self.episodes, |episode| {
            let (scene, task) = self.episode_tasks.of(episode)?;
            match plan(episode, &task.catalog) {
                plan if plan.is_empty() => Ok(unchanged[episode - 1].clone()),
                plan => played(follower(&plan).episode(scene, &task, episode)?, episode, None),
            }
        })
    }

    /// The best of `plans` over all the tasks, and the scores of each.
    pub fn best_single_plan(
        &self,
        plans: &[SinglePlan],
        unchanged: &[EpisodeResult],
    ) -> Result<(Option<Played>, Vec<PlanScores>)> {
        let play = |plan: &SinglePlan| {
            Ok((plan.name(), self.play_plans(&plan.name(), unchanged, |_, catalog| plan.on(catalog))?))
        };
        let tried = plans.iter().map(play).collect::<Result<Vec<_>>>()?;
        let scores = tried.iter().map(|(name, rows)| PlanScores::new(name, rows)).collect();
        Ok((self.best_of(tried), scores))
    }

    /// Trains each of the `trials` once, and plays each task's best afresh.
    pub fn search_each_task(
        &self,
        trials: &[(usize, Plan)],
        unchanged: &[EpisodeResult],
    ) -> Result<Option<Played>> {
        let Some(most) = trials.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).max() else { return Ok(None) };
        let rows = self.play_each(&format!("{most} trials"), trials.len(), |number| {
            let (episode, plan) = &trials[number - 1];
            let (scene, task) = self.episode_tasks.of(*episode)?;
            played(follower(plan).episode(scene, &task, TRIAL_EPISODE)?, *episode, None)
        })?;
        let tried: Vec<_> = trials.iter().zip(&rows).collect();
        let by_task = tried.chunk_by(|a, b| a.1.episode == b.1.episode);
        // Of equals, the first wins.
        let best = by_task
            .filter_map(|tried| tried.iter().rev().max_by(|a, b| a.1.val_score.total_cmp(&b.1.val_score)));
        let best: Vec<&Plan> = best.map(|((_, plan), _)| plan).collect();
        let beforehand = PriorCost {
            what: format!("for each task, {most} plans, once each"),
            multiply_adds: training_cost(&rows).map(|all| all / self.episodes as f64),
        };
        let rows = self.play_plans(&format!("best of {most} trials"), unchanged, |episode, _| {
            best[episode - 1].clone()
        })?;
        Ok(Some(Played { name: Control::Search, detail: None, rows, beforehand: Some(beforehand) }))
    }
}
