//! The controls that follow a fixed plan, chosen on validation data: `schedule` and `search`.

use rand::RngExt;
use rand::seq::{IteratorRandom, SliceRandom};

use super::arena::{Arena, played};
use super::comparison::{Beforehand, EpisodeResult, Played, training_cost};
use super::episode::Contestant;
use crate::error::Result;
use crate::lifecycle::{Blend, Holding, Room};
use crate::network::Catalog;
use crate::random::{Key, Purpose};
use crate::scene::{Blueprint, ControllerKind, Planting, Scene};

/// The episode on which a search tries its plans. No comparison has so many.
pub(super) const TRIAL_EPISODE: usize = 1 << 20;
/// The chance that a random plan leaves a slot empty.
const EMPTY_SLOT: f64 = 1.0 / 3.0;
/// A small scene has few plans, so the draws for each must end.
const DRAWS_PER_PLAN: usize = 100;

/// Slots and their blueprints, in the order that they germinate.
pub(super) type Plan = Vec<(usize, Blueprint)>;

pub(super) fn follower(plan: &Plan, catalog: &Catalog) -> Contestant {
    let plantings = plan.iter().map(|&(slot, blueprint)| Planting::new(&catalog.slots[slot], blueprint));
    Contestant::Rule(ControllerKind::Schedule(plantings.collect()))
}

/// For each blueprint, the plan that grows it in every slot that it fits.
pub(super) fn uniform_plans(catalog: &Catalog) -> Vec<(Blueprint, Plan)> {
    let plan = |blueprint| {
        let slots = (0..catalog.slots.len()).filter(|&slot| catalog.fits(slot, blueprint));
        (blueprint, slots.map(|slot| (slot, blueprint)).collect())
    };
    let plans = catalog.menu.offered.iter().copied().map(plan);
    plans.filter(|(blueprint, plan): &(_, Plan)| !(blueprint.widens() && plan.is_empty())).collect()
}

/// Up to `count` different plans that grow something, within the scene's caps.
pub(super) fn random_plans(scene: &Scene, catalog: &Catalog, count: usize) -> Vec<Plan> {
    let (stream, mut plans) = (&mut Key::of_run(scene.seed).stream(Purpose::Plans), Vec::new());
    for _ in 0..count * DRAWS_PER_PLAN {
        let mut slots: Vec<usize> =
            (0..catalog.slots.len()).filter(|_| !stream.random_bool(EMPTY_SLOT)).collect();
        slots.shuffle(stream);
        let (mut seeds, mut plan): (Vec<Holding>, _) = (vec![None; catalog.slots.len()], Plan::new());
        for slot in slots.into_iter().take(scene.max_seeds.unwrap_or(usize::MAX)) {
            let open = catalog.menu.offered.iter().filter(|&&blueprint| {
                seeds[slot] = Some((blueprint, Blend::Add));
                catalog.fits(slot, blueprint)
                    && scene.max_parameters.is_none_or(|cap| catalog.parameters(&seeds) <= cap)
            });
            let chosen = open.copied().choose(stream);
            seeds[slot] = chosen.map(|blueprint| (blueprint, Blend::Add));
            plan.extend(chosen.map(|blueprint| (slot, blueprint)));
        }
        if !plan.is_empty() && !plans.contains(&plan) {
            plans.push(plan);
        }
        if plans.len() == count {
            break;
        }
    }
    plans
}

impl Arena<'_> {
    /// Of "one blueprint in every slot", the best over all the episodes.
    pub fn best_schedule(&self) -> Result<Option<Played>> {
        let catalog = &self.grounds.of(1)?.1.catalog;
        let play = |(blueprint, plan): (Blueprint, Plan)| {
            Ok((catalog.menu.name(blueprint).to_owned(), self.play(&follower(&plan, catalog))?))
        };
        Ok(self.best_of(uniform_plans(catalog).into_iter().map(play).collect::<Result<_>>()?))
    }

    /// The control `schedule`, from the name and the rows of each plan that was `tried`.
    pub fn best_of(&self, tried: Vec<(String, Vec<EpisodeResult>)>) -> Option<Played> {
        let beforehand = Beforehand {
            what: format!("{} plans, {} episodes each", tried.len(), self.episodes),
            multiply_adds: tried.iter().map(|(_, rows)| training_cost(rows)).sum(),
        };
        let total = |rows: &[EpisodeResult]| rows.iter().map(|row| row.val_score).sum::<f64>();
        let (name, rows) = tried.into_iter().max_by(|a, b| total(&a.1).total_cmp(&total(&b.1)))?;
        Some(Played { name: "schedule", detail: Some(name), rows, beforehand: Some(beforehand) })
    }

    /// Trains each of `plans` once, from the same weights and batches, and plays the best afresh.
    pub fn search(&self, plans: &[Plan]) -> Result<Option<Played>> {
        let (scene, task) = self.grounds.of(1)?;
        let catalog = &task.catalog;
        let trials = self.play_each("search", plans.len(), |number| {
            let trial = follower(&plans[number - 1], catalog).episode(scene, &task, TRIAL_EPISODE)?;
            played(trial, number, None)
        })?;
        let best = plans.iter().zip(&trials).max_by(|a, b| a.1.val_score.total_cmp(&b.1.val_score));
        let Some((plan, _)) = best else { return Ok(None) };
        let seed = |&(slot, blueprint): &(usize, Blueprint)| {
            format!("{} in {}", catalog.menu.name(blueprint), catalog.slots[slot])
        };
        let what = format!("{} plans, once each", plans.len());
        Ok(Some(Played {
            name: "search",
            detail: Some(plan.iter().map(seed).collect::<Vec<_>>().join(", ")),
            rows: self.play(&follower(plan, catalog))?,
            beforehand: Some(Beforehand { what, multiply_adds: training_cost(&trials) }),
        }))
    }
}
