//! What a comparison comes to, in words that need no manual.

use std::collections::BTreeMap;

use super::control::Control;
use super::replicates::OverPolicies;
use super::results::ControllerResult;
use crate::statistics::Interval;
use crate::table::abbreviated;

/// A lead whose interval holds 0 is a tie.
fn outcome(lead: &Interval, rival: &str) -> String {
    let digits = if lead.mean.abs() < 0.05 { 2 } else { 1 };
    match (lead.low > 0.0, lead.high < 0.0) {
        (true, _) => format!("beat {rival} by {:.digits$} points", lead.mean),
        (_, true) => format!("lost to {rival} by {:.digits$} points", -lead.mean),
        _ => format!("tied with {rival}"),
    }
}

fn shrinks(leads: &BTreeMap<Control, Interval>) -> bool {
    leads.contains_key(&Control::Uncut)
}

/// What a controller did, and how that came out.
fn finding(leads: &BTreeMap<Control, Interval>) -> String {
    format!("{} {}", if shrinks(leads) { "reshaping" } else { "growth" }, outcomes(leads, false))
}

/// How the `leads` came out, as a list. Every loss is in it, and nothing else if it is of `only_losses`.
fn outcomes(leads: &BTreeMap<Control, Interval>, only_losses: bool) -> String {
    let mut rivals: Vec<_> =
        leads.iter().rev().map(|(control, lead)| (control.in_a_verdict(shrinks(leads)), lead)).collect();
    rivals.retain(|((_, turn), lead)| lead.high < 0.0 || (turn.is_some() && !only_losses));
    rivals.sort_by_key(|((_, turn), _)| turn.unwrap_or(usize::MAX));
    let mut outcomes: Vec<String> =
        rivals.into_iter().map(|((rival, _), lead)| outcome(lead, rival)).collect();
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
    let grew = entry.episodes.iter().any(|row| !row.seeds.is_empty() || row.shape.is_some());
    let finding = match outcomes(&entry.score_over, true) {
        _ if grew => finding(&entry.score_over),
        losses if losses.is_empty() => "it grew nothing, so its network is the unchanged one".to_owned(),
        losses => format!("it grew nothing, so its network is the unchanged one. That {losses}"),
    };
    format!("Verdict on {}: {finding}.{}", entry.label(), price(entry).unwrap_or_default())
}

/// A verdict on each policy and agent or, without one, on the most deliberate growth that was played.
pub(super) fn sentences(entries: &[ControllerResult], sets: &[OverPolicies]) -> Vec<String> {
    let played = |name: &Control| entries.iter().any(|entry| entry.name == *name);
    if entries.iter().any(ControllerResult::is_contender) {
        let of_set =
            |set: &OverPolicies| format!("Verdict on {}: {}.", set.label(), finding(&set.score_over));
        let each = entries.iter().filter(|entry| entry.is_contender()).map(sentence);
        return each.chain(sets.iter().map(of_set)).collect();
    }
    let subject = [Control::Scene, Control::Schedule, Control::Search, Control::Heuristic, Control::Random]
        .into_iter()
        .find(played);
    entries.iter().filter(|entry| Some(entry.name) == subject).map(sentence).collect()
}
