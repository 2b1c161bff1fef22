//! The controls that follow a fixed plan, chosen on validation data: `schedule` and `search`.

use std::sync::Arc;

use esper_base::Result;
use esper_base::random::{Key, Purpose, Stream};
use esper_network::{Catalog, Layout, SeedKey};
use rand::RngExt;
use rand::seq::{IteratorRandom, SliceRandom};

use super::control::Control;
use super::results::{EpisodeResult, Played, PriorCost, training_cost};
use super::runner::{EpisodeRunner, played};
use crate::episode::Decider;
use crate::lifecycle::{Blend, Rules, Style, Target, Tempo};
use crate::scene::{Blueprint, ControllerKind, Planting, Scene};

/// The episode on which a search tries its plans. No comparison has so many.
pub(super) const TRIAL_EPISODE: usize = 1 << 20;
/// The chance that a random plan leaves a slot empty.
const EMPTY_SLOT: f64 = 1.0 / 3.0;
/// The chance that a seed's style, tempo or target is not the plain one. Those are seldom better, and a search
/// that spent most of its plans on them would be a weak rival.
const UNUSUAL_CHOICE: f64 = 0.2;
/// A small scene has few plans, so the draws for each must end.
const DRAWS_PER_PLAN: usize = 100;

/// Seeds, in the order that they germinate.
pub(super) type Plan = Vec<Planting>;

pub(super) fn follower(plan: &Plan) -> Decider {
    Decider::Rule(ControllerKind::Schedule(plan.clone()))
}

/// `blueprint` in every slot that it fits.
pub(super) fn everywhere(blueprint: Blueprint, catalog: &Catalog) -> Plan {
    let slots = catalog.slots.iter().enumerate().filter(|&(slot, _)| catalog.fits(slot, blueprint));
    slots.map(|(_, name)| Planting::new(name, blueprint)).collect()
}

/// For each blueprint, the plan that grows it everywhere.
pub(super) fn uniform_plans(catalog: &Catalog) -> Vec<(Blueprint, Plan)> {
    let plans = catalog.menu.offered.iter().map(|&blueprint| (blueprint, everywhere(blueprint, catalog)));
    plans.filter(|(blueprint, plan)| !(blueprint.reshapes() && plan.is_empty())).collect()
}

/// Now and then, replaces `choice` by another of `all`.
fn vary<T: Copy + PartialEq>(choice: &mut T, all: &[T], stream: &mut Stream) {
    if stream.random_bool(UNUSUAL_CHOICE) {
        *choice = all.iter().copied().filter(|other| other != choice).choose(stream).unwrap_or(*choice);
    }
}

/// Adds to `plan` a random seed for most of the slots that are empty in `layout`, and makes those fossils there.
fn plant_at_random(plan: &mut Plan, layout: &mut Layout, rules: &Rules, stream: &mut Stream) {
    let catalog = layout.catalog.clone();
    let mut slots: Vec<usize> =
        (0..catalog.slots.len()).filter(|_| !stream.random_bool(EMPTY_SLOT)).collect();
    slots.shuffle(stream);
    slots.retain(|&slot| layout.seed(slot).is_none());
    for &slot in slots.iter().take(rules.seeds_to_spare(layout)) {
        let mut planting = Planting::new(&catalog.slots[slot], Blueprint::Noop);
        vary(&mut planting.style, Style::ALL, stream);
        vary(&mut planting.tempo, Tempo::ALL, stream);
        vary(&mut planting.target, Target::ALL, stream);
        let style = |blueprint: Blueprint| {
            Some(planting.style).filter(|style| style.blend() == Blend::Add || !blueprint.reshapes())
        };
        let open = catalog.menu.offered.iter().filter_map(|&blueprint| {
            let style = style(blueprint).unwrap_or_default();
            let key = SeedKey::new(slot, blueprint, style.blend());
            Some((key, rules.room_for(layout, key, None)?, style))
        });
        if let Some((key, units, style)) = open.choose(stream) {
            layout.germinate(key, units);
            (planting.blueprint, planting.style) = (key.blueprint, style);
            plan.push(planting);
        }
    }
    slots.into_iter().for_each(|slot| _ = layout.fossilize(slot));
}

/// Up to `count` different plans that grow something, within the scene's caps. Where slots can be used again, half of
/// them do so.
pub(super) fn random_plans(scene: &Scene, catalog: &Arc<Catalog>, count: usize) -> Vec<Plan> {
    let (stream, mut plans) = (&mut Key::of_run(scene.seed).stream(Purpose::Plans), Vec::new());
    let rules = Rules::new(scene, catalog);
    for draw in 0..count * DRAWS_PER_PLAN {
        let (mut layout, mut plan) = (Layout::new(catalog.clone()), Plan::new());
        for _ in 0..=usize::from(scene.reuse_slots) * (draw % 2) {
            plant_at_random(&mut plan, &mut layout, &rules, stream);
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

impl EpisodeRunner<'_> {
    /// Of "one blueprint in every slot", the best over all the episodes.
    pub fn best_schedule(&self) -> Result<Option<Played>> {
        let catalog = &self.episode_tasks.of(1)?.1.catalog;
        let play = |(blueprint, plan): (Blueprint, Plan)| {
            Ok((blueprint.name().to_owned(), self.play(&follower(&plan))?))
        };
        Ok(self.best_of(uniform_plans(catalog).into_iter().map(play).collect::<Result<_>>()?))
    }

    /// The control `schedule`, from the name and the rows of each plan that was `tried`.
    pub fn best_of(&self, tried: Vec<(String, Vec<EpisodeResult>)>) -> Option<Played> {
        let beforehand = PriorCost {
            what: format!("{} plans, {} episodes each", tried.len(), self.episodes),
            multiply_adds: tried.iter().map(|(_, rows)| training_cost(rows)).sum(),
        };
        let total = |rows: &[EpisodeResult]| rows.iter().map(|row| row.val_score).sum::<f64>();
        let (name, rows) = tried.into_iter().max_by(|a, b| total(&a.1).total_cmp(&total(&b.1)))?;
        Some(Played { name: Control::Schedule, detail: Some(name), rows, beforehand: Some(beforehand) })
    }

    /// Trains each of `plans` once, from the same weights and batches, and plays the best afresh.
    pub fn search(&self, plans: &[Plan]) -> Result<Option<Played>> {
        let (scene, task) = self.episode_tasks.of(1)?;
        let trials = self.play_each("trials", plans.len(), |number| {
            let trial = follower(&plans[number - 1]).episode(scene, &task, TRIAL_EPISODE)?;
            played(trial, number, None)
        })?;
        let best = plans.iter().zip(&trials).max_by(|a, b| a.1.val_score.total_cmp(&b.1.val_score));
        let Some((plan, _)) = best else { return Ok(None) };
        let seed = |planting: &Planting| planting.to_string();
        let what = format!("{} plans, once each", plans.len());
        Ok(Some(Played {
            name: Control::Search,
            detail: Some(plan.iter().map(seed).collect::<Vec<_>>().join(", ")),
            rows: self.play(&follower(plan))?,
            beforehand: Some(PriorCost { what, multiply_adds: training_cost(&trials) }),
        }))
    }
}
