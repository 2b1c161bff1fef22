//! What a comparison comes to, in words that need no manual.

use std::collections::BTreeMap;

use super::Interval;
use super::comparison::ControllerResult;
use super::findings::abbreviated;
use super::replicates::OverPolicies;

/// What a verdict calls each control, and whether it speaks of it even where growth did not lose.
const RIVALS: [(&str, &str, bool); 9] = [
    ("static", "the unchanged network", true),
    ("widened", "a wider one of the same size (widened)", true),
    ("matched", "a wider one at the same training cost (matched)", true),
    ("scratch", "its own network trained from scratch", true),
    ("search", "the best of some random plans (search)", true),
    ("schedule", "the best simple schedule", false),
    ("scene", "the scene's schedule", false),
    ("heuristic", "the heuristic", false),
    ("random", "random play", false),
];

/// A lead whose interval holds 0 is a tie.
fn outcome(lead: &Interval, rival: &str) -> String {
    let digits = if lead.mean.abs() < 0.05 { 2 } else { 1 };
    match (lead.low > 0.0, lead.high < 0.0) {
        (true, _) => format!("beat {rival} by {:.digits$} points", lead.mean),
        (_, true) => format!("lost to {rival} by {:.digits$} points", -lead.mean),
        _ => format!("tied with {rival}"),
    }
}

/// How the `leads` came out, as a list. Every loss is in it, and nothing else if it is of `only_losses`.
fn outcomes(leads: &BTreeMap<String, Interval>, only_losses: bool) -> String {
    let against = |(name, rival, is_main): (&str, &str, bool)| {
        let lead = leads.get(name).filter(|lead| lead.high < 0.0 || (is_main && !only_losses))?;
        Some(outcome(lead, rival))
    };
    let mut outcomes: Vec<String> = RIVALS.into_iter().filter_map(against).collect();
    if let [_, .., last] = &mut outcomes[..] {
        last.insert_str(0, "and ");
    }
    outcomes.join(", ")
}

/// What had to be trained before `entry` could play.
fn price(entry: &ControllerResult) -> Option<String> {
    let spent = entry.spent_beforehand.as_ref()?;
    Some(match spent.multiply_adds.zip(entry.cost) {
        Some((all, cost)) => format!(
            " That took {} multiply-adds beforehand ({}), as much as training {:.0} such networks.",
            abbreviated(all),
            spent.what,
            all / cost.training_multiply_adds.mean
        ),
        None => format!(" That leaves out {}, whose cost is unknown.", spent.what),
    })
}

fn sentence(entry: &ControllerResult) -> String {
    let grew = entry.episodes.iter().any(|row| !row.seeds.is_empty());
    let finding = match outcomes(&entry.score_over, !grew) {
        outcomes if grew => format!("growth {outcomes}"),
        losses if losses.is_empty() => "it grew nothing, so its network is the unchanged one".to_owned(),
        losses => format!("it grew nothing, so its network is the unchanged one. That {losses}"),
    };
    format!("Verdict on {}: {finding}.{}", entry.label(), price(entry).unwrap_or_default())
}

/// A verdict on each policy and agent or, without one, on the most deliberate growth that was played.
pub(super) fn sentences(entries: &[ControllerResult], sets: &[OverPolicies]) -> Vec<String> {
    let played = |name: &&str| entries.iter().any(|entry| entry.name == *name);
    if entries.iter().any(ControllerResult::is_contender) {
        let of_set = |set: &OverPolicies| {
            format!("Verdict on {}: growth {}.", set.label(), outcomes(&set.score_over, false))
        };
        let each = entries.iter().filter(|entry| entry.is_contender()).map(sentence);
        return each.chain(sets.iter().map(of_set)).collect();
    }
    let subject = ["scene", "schedule", "search", "heuristic", "random"].into_iter().find(played);
    entries.iter().filter(|entry| Some(&entry.name[..]) == subject).map(sentence).collect()
}
