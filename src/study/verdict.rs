//! What a comparison comes to, in words that need no manual.

use super::Interval;
use super::comparison::ControllerResult;

/// The controls that a verdict speaks of, and what it calls them.
const RIVALS: [(&str, &str); 3] = [
    ("static", "the unchanged network"),
    ("widened", "a wider one of the same size"),
    ("search", "the best of some random plans"),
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

fn sentence(entry: &ControllerResult) -> String {
    if entry.episodes.iter().all(|row| row.seeds.is_empty()) {
        return format!(
            "Verdict on {}: it grew nothing, so its network is the unchanged one.",
            entry.label()
        );
    }
    let against = |(name, rival): (&str, &str)| Some(outcome(entry.score_over.get(name)?, rival));
    let mut outcomes: Vec<String> = RIVALS.into_iter().filter_map(against).collect();
    if let [_, .., last] = &mut outcomes[..] {
        last.insert_str(0, "and ");
    }
    format!("Verdict on {}: growth {}.", entry.label(), outcomes.join(", "))
}

/// A sentence for each policy and agent or, without one, for the most deliberate growth that was played.
pub(super) fn sentences(entries: &[ControllerResult]) -> Vec<String> {
    let played = |name: &&str| entries.iter().any(|entry| entry.name == *name);
    if entries.iter().any(ControllerResult::is_contender) {
        return entries.iter().filter(|entry| entry.is_contender()).map(sentence).collect();
    }
    let subject = ["scene", "schedule", "search", "heuristic", "random"].into_iter().find(played);
    entries.iter().filter(|entry| Some(&entry.name[..]) == subject).map(sentence).collect()
}
