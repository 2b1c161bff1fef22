//! The plain rule that changes every width at once. The engine narrows by it too, where a host is above a cap.

use esper_base::Result;
use esper_network::{Blueprint, Extent, Layout};

use super::{Controller, Decision, Observations};
use crate::lifecycle::{Action, Curve, Op, SeedStage, SlotView, Speed, Style, Target, Tempo};
use crate::scene::{Caps, STEP_EPOCHS, Scene, Timetable};

/// The halvings that find the largest scale within the caps.
const HALVINGS: usize = 24;

pub(super) struct Rescale {
    scale: Option<f64>,
    caps: Caps,
    timetable: Timetable,
}

impl Rescale {
    pub fn new(scene: &Scene, scale: Option<f64>) -> Self {
        Self { scale, caps: scene.caps(), timetable: scene.timetable(scale.is_some_and(|scale| scale < 1.0)) }
    }

    /// Starts the step that is due after `epoch`, in each group that has yet to take it.
    fn start_step(&self, layout: &Layout, slots: &[SlotView], epoch: usize) -> Vec<Decision> {
        let (catalog, open) = (&layout.catalog, open_groups(layout, slots));
        let scaled = |factor: f64| {
            let mut extent = catalog.start();
            for group in (0..slots.len()).filter_map(|slot| catalog.group_at(slot)) {
                extent.units[group] = catalog.most_units(group, factor).max(1);
            }
            extent
        };
        let fits = |factor: f64| self.caps.allow(catalog.size(&scaled(factor)));
        let wanted = self.scale.or(catalog.reshaping.widest).unwrap_or(1.0);
        let largest = || {
            let halved = |[low, high]: [f64; 2], _| {
                if fits(low.midpoint(high)) { [low.midpoint(high), high] } else { [low, low.midpoint(high)] }
            };
            (0..HALVINGS).fold([1.0, wanted], halved)[0]
        };
        let scale = if wanted <= 1.0 || fits(wanted) { wanted } else { largest() };
        let (now, target) = (layout.extent().units, scaled(scale.powf(self.timetable.progress(epoch))).units);
        let step = |(slot, group): (usize, usize)| match scale > 1.0 {
            true => germination(
                slot,
                Blueprint::Widen,
                target[group].saturating_sub(now[group]),
                "it is time to widen",
            ),
            false => germination(
                slot,
                Blueprint::Narrow,
                now[group].saturating_sub(target[group]),
                "it is time to narrow",
            ),
        };
        open.into_iter().filter_map(step).collect()
    }
}

impl Controller for Rescale {
    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        let decide = |env: usize| {
            let (situation, layout) = (observations.situation(env), observations.layout(env));
            let (slots, epoch) = (situation.slots, situation.signals.epoch);
            let decisions = match forced(observations, env) {
                Some(narrowing) => narrowing,
                None if layout.seeds().next().is_some() => {
                    next_steps(slots).filter(|decision| situation.masks.allows(decision.action)).collect()
                }
                None if epoch + STEP_EPOCHS <= self.timetable.epochs => self.start_step(layout, slots, epoch),
                None => Vec::new(),
            };
            decisions
                .into_iter()
                .reduce(Decision::and)
                .unwrap_or_else(|| Decision::new(Action::Wait, "no slot has a step due"))
        };
        Ok((0..observations.situations().len()).map(decide).collect())
    }
}

/// What must be done in this epoch to bring a network down to its caps; `None` if it is within them.
pub(crate) fn forced(observations: &Observations, env: usize) -> Option<Vec<Decision>> {
    let (situation, layout) = (observations.situation(env), observations.layout(env));
    let ceiling = observations.rules.ceiling.as_ref().filter(|ceiling| ceiling.is_above_caps(layout))?;
    Some(match ceiling.is_due(layout, situation.signals.epoch) {
        true => narrow_by_use(layout, situation.slots, ceiling.after(situation.signals.epoch)),
        false => next_steps(situation.slots).collect(),
    })
}

/// The first dormant slot on each group that can change, and that group.
fn open_groups(layout: &Layout, slots: &[SlotView]) -> Vec<(usize, usize)> {
    let dormant = (0..slots.len()).filter(|&slot| slots[slot].stage == SeedStage::Dormant);
    let mut open: Vec<(usize, usize)> = Vec::new();
    for (slot, group) in dormant.filter_map(|slot| Some((slot, layout.catalog.group_at(slot)?))) {
        open.extend(open.iter().all(|earlier| earlier.1 != group).then_some((slot, group)));
    }
    open
}

fn germination(slot: usize, blueprint: Blueprint, units: usize, reason: &'static str) -> Option<Decision> {
    let (style, tempo, target) = (Style::LinearAdd, Tempo::Fast, Target::Full);
    let decision = Decision::new(Action::Germinate { slot, blueprint, style, tempo, target }, reason);
    (units > 0).then_some(Decision { units: Some(units), ..decision })
}

/// For each seed that can move, its next action on the shortest way to a fossil.
fn next_steps(slots: &[SlotView]) -> impl Iterator<Item = Decision> {
    slots.iter().enumerate().filter_map(|(slot, view)| {
        let (style, target, speed, curve) = (Style::LinearAdd, Target::Full, Speed::Instant, Curve::Linear);
        let action =
            match [Op::Fossilize, Op::Advance, Op::SetAlphaTarget].into_iter().find(|&op| view.allows(op))? {
                Op::Fossilize => Action::Fossilize { slot },
                Op::Advance => Action::Advance { slot },
                _ => Action::SetAlphaTarget { slot, style, target, speed, curve },
            };
        Some(Decision::new(action, "it is the shortest way to a fossil"))
    })
}

/// What the loss of each unit that `group` could spare would cost, from the least.
fn losses(layout: &Layout, group: usize) -> Vec<f64> {
    // Units stand in for each other, so those that are left matter more as their group empties.
    let units = layout.units_of(group).len() as f64;
    let loss = |(gone, usage): (usize, f32)| f64::from(usage) * (units / (units - gone as f64)).powi(2);
    layout.spare_usage(group).into_iter().enumerate().map(loss).collect()
}

fn without(mut extent: Extent, groups: impl IntoIterator<Item = usize>) -> Extent {
    groups.into_iter().for_each(|group| extent.units[group] -= 1);
    extent
}

/// Takes units from the `groups` that are alive wherever more than `cap` values are. The peak moves as they go, so
/// they go one at a time.
fn within_activations(layout: &Layout, groups: &[usize], cap: usize) -> Extent {
    let excess = |extent: &Extent| -> usize {
        layout.catalog.activations(extent).iter().map(|alive| alive.saturating_sub(cap)).sum()
    };
    let mut left = layout.extent();
    let mut spare =
        Vec::from_iter(groups.iter().map(|&group| (group, losses(layout, group).into_iter().peekable())));
    loop {
        let (over, mut prices) = (excess(&left), Vec::new());
        spare.retain_mut(|(group, losses)| {
            let Some(loss) = losses.peek() else { return false };
            let saved = over - excess(&without(left.clone(), [*group]));
            prices.extend((saved > 0).then(|| loss / saved as f64));
            saved > 0
        });
        let Some(cheapest) = (0..prices.len()).min_by(|&a, &b| prices[a].total_cmp(&prices[b])) else {
            return left;
        };
        spare[cheapest].1.next();
        left.units[spare[cheapest].0] -= 1;
    }
}

/// Takes the units that are used least for what they cost, until the network is within `caps`.
fn narrow_by_use(layout: &Layout, slots: &[SlotView], caps: Caps) -> Vec<Decision> {
    let (catalog, open, now) = (&layout.catalog, open_groups(layout, slots), layout.extent());
    let groups = Vec::from_iter(open.iter().map(|&(_, group)| group));
    let start = caps.activations.map_or_else(|| now.clone(), |cap| within_activations(layout, &groups, cap));
    let mut spare: Vec<(f64, usize)> = Vec::new();
    for &group in groups.iter().filter(|&&group| start.units[group] > 1) {
        let sizes = caps
            .against(catalog.size(&start))
            .zip(caps.against(catalog.size(&without(start.clone(), [group]))));
        let saved = sizes
            .filter(|((_, cap, own), _)| own > cap)
            .map(|((.., own), (.., less))| (own - less) as f64 / own as f64);
        let cost = saved.sum::<f64>().max(f64::MIN_POSITIVE);
        let losses = losses(layout, group).into_iter().skip(now.units[group] - start.units[group]);
        spare.extend(losses.map(|loss| (loss / cost, group)));
    }
    spare.sort_by(|a, b| a.0.total_cmp(&b.0));
    let after = |count: usize| without(start.clone(), spare[..count].iter().map(|unit| unit.1));
    let count =
        Vec::from_iter(0..spare.len()).partition_point(|&count| !caps.allow(catalog.size(&after(count))));
    let (left, blueprint) = (after(count), catalog.menu.offered.iter().find(|blueprint| blueprint.narrows()));
    let step = |(slot, group): (usize, usize)| {
        germination(
            slot,
            *blueprint?,
            now.units[group] - left.units[group],
            "the network is over its ceiling",
        )
    };
    open.into_iter().filter_map(step).collect()
}
