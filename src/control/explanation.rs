//! Why a policy acted as it did: what else it weighed, and how the slot stood.

use std::collections::BTreeMap;

use esper_network::{Catalog, Layout, SeedKey};

use super::{Decision, Reason, Situation};
use crate::lifecycle::{
    Action, ActionSpace, Curve, HEADS, Head, Op, SeedStage, SeedView, Speed, Style, Target, Tempo,
};
use crate::ppo::Draw;

/// The most alternatives that a reason lists for a head.
const LISTED: usize = 2;
/// One that is less likely is listed only if it came second.
const NEGLIGIBLE: f32 = 0.005;

fn value_name(head: Head, index: usize, space: ActionSpace, catalog: &Catalog) -> String {
    match head {
        Head::Op => format!("{:?}", Op::ALL[index]),
        Head::Slot => catalog.slots[index].clone(),
        Head::Blueprint => space.blueprints[index].name().to_owned(),
        Head::Style => format!("{:?}", Style::ALL[index]),
        Head::Tempo => format!("{:?}", Tempo::ALL[index]),
        Head::Target => format!("{:?}", Target::ALL[index]),
        Head::Speed => format!("{:?}", Speed::ALL[index]),
        Head::Curve => format!("{:?}", Curve::ALL[index]),
    }
}

fn used_heads(draw: &Draw) -> impl Iterator<Item = (Head, &[f32])> {
    let heads = HEADS.into_iter().zip(draw.probabilities.iter().map(Vec::as_slice));
    heads.filter(|(_, probabilities)| !probabilities.is_empty())
}

/// By head, the probability of each of its values, and their names. Heads that the op does not use are left out.
pub(crate) fn labelled_probabilities(
    draw: &Draw,
    space: ActionSpace,
    catalog: &Catalog,
) -> (BTreeMap<String, Vec<f32>>, BTreeMap<String, Vec<String>>) {
    let labelled = |(head, probabilities): (Head, &[f32])| {
        let labels = (0..probabilities.len()).map(|index| value_name(head, index, space, catalog));
        ((head.name(), probabilities.to_vec()), (head.name(), labels.collect()))
    };
    used_heads(draw).map(labelled).unzip()
}

/// As `p(op)=0.93 Germinate (Wait 0.06, Advance 0.01)`. `legal` has a bit for each value that was open.
fn weighed(
    head: Head,
    probabilities: &[f32],
    chosen: usize,
    legal: u64,
    name: impl Fn(usize) -> String,
) -> String {
    let mut others: Vec<usize> =
        (0..probabilities.len()).filter(|&index| index != chosen && legal >> index & 1 == 1).collect();
    others.sort_by(|&a, &b| probabilities[b].total_cmp(&probabilities[a]));
    let notable = others.iter().take_while(|&&index| probabilities[index] >= NEGLIGIBLE).count();
    others.truncate(notable.clamp(1, LISTED));
    let others: Vec<String> =
        others.into_iter().map(|index| format!("{} {:.2}", name(index), probabilities[index])).collect();
    let others = if others.is_empty() { "no other".to_owned() } else { others.join(", ") };
    format!("p({})={:.2} {} ({others})", head.name(), probabilities[chosen], name(chosen))
}

fn seed_facts(stage: SeedStage, seed: &SeedView) -> String {
    let SeedView { parameters, epochs_in_stage, alpha, gain_in_stage, contribution, gradients, .. } = seed;
    let contribution =
        seed.contribution_age.map_or(String::new(), |_| format!(", contribution {contribution:.1}"));
    format!(
        "holds {} of {parameters} parameters, {stage:?} for {epochs_in_stage} epoch{} in which accuracy moved \
         {gain_in_stage:+.1}, alpha {alpha:.2}{contribution}, gradient health {:.2}",
        seed.blueprint.name(),
        if *epochs_in_stage == 1 { "" } else { "s" },
        gradients.health,
    )
}

/// How the slot that `action` names stood before it.
fn slot_facts(action: Action, situation: &Situation, layout: &Layout) -> Option<String> {
    let slot = action.slot()?;
    let (view, catalog) = (situation.slots[slot], &layout.catalog);
    let shape = catalog.features(slot).with_channels(catalog.channels_at(slot, &layout.extent().units));
    let state = match (&view.seed, action) {
        (Some(seed), _) => seed_facts(view.stage, seed),
        (None, Action::Germinate { blueprint, style, .. }) => {
            let (name, before) = (blueprint.name(), layout.size().parameters);
            match layout.change_by(SeedKey::new(slot, blueprint, style.blend()))?.parameters {
                cut if blueprint.narrows() => {
                    format!("is empty, and {name} takes {cut} of the network's {before} parameters")
                }
                added => format!("is empty, and {name} adds {added} parameters to the network's {before}"),
            }
        }
        (None, _) => return None,
    };
    let pixels =
        if shape.pixels() > 1 { format!(" of {}x{}", shape.height, shape.width) } else { String::new() };
    Some(format!("{} ({} channels{pixels}) {state}", catalog.slots[slot], shape.channels))
}

impl Decision {
    /// A rule's own words or, for a policy, a clause for each head and one for the slot.
    pub(crate) fn explain(&self, situation: &Situation, layout: &Layout) -> String {
        let draw = match &self.reason {
            Reason::Rule(rule) => return rule.to_string(),
            Reason::Policy(draw) => draw,
        };
        let clause = |(head, probabilities): (Head, &[f32])| {
            let (chosen, legal) = (usize::from(draw.choices[head as usize]), draw.masks[head as usize]);
            let name = |index| value_name(head, index, situation.masks.space(), &layout.catalog);
            weighed(head, probabilities, chosen, legal, name)
        };
        let clauses = used_heads(draw).map(clause).chain(slot_facts(self.action, situation, layout));
        clauses.collect::<Vec<_>>().join("; ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_likeliest_legal_alternatives_are_listed() {
        let clause = |probabilities: &[f32], chosen, legal| {
            weighed(Head::Slot, probabilities, chosen, legal, |index| ["a", "b", "c", "d"][index].to_owned())
        };
        assert_eq!(clause(&[0.1, 0.2, 0.3, 0.4], 1, 0b1111), "p(slot)=0.20 b (d 0.40, c 0.30)");
        assert_eq!(clause(&[0.0, 0.001, 0.002, 0.997], 3, 0b1110), "p(slot)=1.00 d (c 0.00)");
        assert_eq!(clause(&[0.0, 0.0, 1.0, 0.0], 2, 0b0100), "p(slot)=1.00 c (no other)");
    }
}
