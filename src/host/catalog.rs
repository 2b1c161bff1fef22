//! The plans of a scene: its host, and every seed that can grow in it.

use std::collections::BTreeMap;

use super::blueprints::seed_plan;
use super::plan::{Layer, Plan, ValueId};
use crate::data::Outline;
use crate::lifecycle::Blend;
use crate::scene::{Blueprint, Host, Scene};

/// Names the plan of a seed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Design {
    pub slot: usize,
    pub blueprint: Blueprint,
    pub blend: Blend,
}

#[derive(Debug)]
pub(crate) struct Catalog {
    pub host: Plan,
    seeds: BTreeMap<Design, Plan>,
}

impl Catalog {
    pub fn new(scene: &Scene, data: &Outline) -> Self {
        let host = host_plan(scene, data);
        let mut seeds = BTreeMap::new();
        for (slot, segment) in host.segments[1..].iter().enumerate() {
            for blueprint in Blueprint::offered(scene.host.kind()) {
                for &blend in Blend::ALL {
                    seeds.insert(
                        Design { slot, blueprint, blend },
                        seed_plan(scene.host.kind(), blueprint, blend, segment.input),
                    );
                }
            }
        }
        Self { host, seeds }
    }

    pub fn slots(&self) -> usize {
        self.host.segments.len() - 1
    }

    pub fn seed(&self, design: Design) -> &Plan {
        &self.seeds[&design]
    }

    /// `measure` of the host, plus that of the largest seed in every slot.
    pub fn fully_grown(&self, measure: impl Fn(&Plan) -> usize) -> usize {
        let mut largest = vec![0; self.slots()];
        for (design, plan) in &self.seeds {
            largest[design.slot] = measure(plan).max(largest[design.slot]);
        }
        measure(&self.host) + largest.iter().sum::<usize>()
    }
}

fn host_plan(scene: &Scene, data: &Outline) -> Plan {
    let slots = scene.ordered_slots();
    let count = |block, before_pool| {
        slots.iter().filter(|slot| (slot.block, slot.before_pool) == (block, before_pool)).count()
    };
    let cuts = |plan: &mut Plan, x: ValueId, slots: usize| (0..slots).fold(x, |x, _| plan.cut(x));
    let mut plan = Plan::new(data.shape);
    let mut x = Plan::INPUT;
    match &scene.host {
        Host::Cnn { widths, kernel } => {
            for (block, &width) in widths.iter().enumerate() {
                plan.scope(&format!("block{block}"));
                x = plan.conv("conv", x, width, *kernel);
                let before_pool = count(block, true);
                x = plan.batch_norm_relu("norm", x, before_pool == 0);
                if before_pool > 0 {
                    x = cuts(&mut plan, x, before_pool);
                    x = plan.then(x, Layer::MaxPool);
                }
                x = cuts(&mut plan, x, count(block, false));
            }
            x = plan.then(x, Layer::Mean);
        }
        &Host::Transformer { dim, layers, heads, context } => {
            plan.scope("embedding");
            x = plan.embed(x, data.classes, dim);
            for block in 0..layers {
                plan.scope(&format!("block{block}"));
                let y = plan.layer_norm("norm1", x);
                let y = plan.attention(y, heads, context);
                x = plan.then(y, Layer::Add { other: x });
                let y = plan.layer_norm("norm2", x);
                let y = plan.mlp(y, 4);
                x = plan.then(y, Layer::Add { other: x });
                x = cuts(&mut plan, x, count(block, false));
            }
            plan.scope("head");
            x = plan.layer_norm("norm", x);
        }
    }
    plan.scope("head");
    plan.linear("linear", x, data.classes);
    plan
}
