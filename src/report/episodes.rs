//! The best, the median and the worst episode of a run's last logged round, or a single network's story.

use std::collections::BTreeMap;

use esper_base::Result;
use serde::Serialize;

use super::charts::Figure;
use super::network::{self, NetworkDrawing};
use super::{RunRecord, Section, timeline};
use crate::run::EVENTS;
use crate::run::reading::{EpisodeRecord, EventRecord, LogReader, LoggedAction, RoundRecord};
use crate::table::Table;

const LISTED_DEEDS: usize = 200;

#[derive(Debug, Serialize)]
pub(super) struct EpisodeView {
    /// Empty if there is no other to choose.
    tab: String,
    task: Option<String>,
    network: Option<NetworkDrawing>,
    timelines: Vec<Figure>,
    decisions: Option<Table>,
}

/// The environments of `round` with their standing, from the best down. The first release logged no
/// environment's score, so there the last accuracy stands for it.
fn ranking(round: &RoundRecord, log: &mut LogReader<EventRecord>) -> Result<Vec<(usize, f64)>> {
    let mut standings: BTreeMap<usize, f64> = round.standings().collect();
    if round.val_scores.is_empty() {
        log.visit_round(round.round, |event| standings.extend(event.env.zip(event.val_accuracy)))?;
    }
    let mut ranking = Vec::from_iter(standings);
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(ranking)
}

/// The name and the place of those that are shown, out of `count`.
fn shown(count: usize) -> Vec<(&'static str, usize)> {
    match count {
        0 => Vec::new(),
        1 => vec![("", 0)],
        2 => vec![("Best", 0), ("Worst", 1)],
        _ => vec![("Best", 0), ("Median", count / 2), ("Worst", count - 1)],
    }
}

fn decisions(episode: &EpisodeRecord, slots: &[String]) -> Option<Table> {
    let row = |action: &LoggedAction| {
        vec![action.epoch.to_string(), action.describe(slots), action.reason.replace("; ", "\n")]
    };
    let left_out = episode.actions.len().saturating_sub(LISTED_DEEDS);
    (!episode.actions.is_empty()).then(|| Table {
        header: ["Epoch", "Decision", "Why"].map(String::from).into(),
        rows: episode.actions.iter().take(LISTED_DEEDS).map(row).collect(),
        notes: Vec::from_iter((left_out > 0).then(|| format!("events.jsonl has {left_out} more."))),
    })
}

pub(super) fn of(run: &RunRecord) -> Result<Section> {
    let (mut log, title) = (
        LogReader::<EventRecord>::open(&run.folder.join(EVENTS))?,
        format!("Episodes: {}", run.folder.display()),
    );
    let finished = run.rounds.last().map_or(0, |round| round.round);
    let logged = log.backwards(u64::MAX).find(|event| event.round <= finished && !event.is_alarm());
    let Some(round) = logged.and_then(|event| run.rounds.iter().rfind(|round| round.round == event.round))
    else {
        let text = "Episodes are shown if telemetry.events is Decisions or higher, and in full from Seeds.";
        return Ok(Section { title, text: (finished > 0).then(|| text.to_owned()), ..Section::default() });
    };
    let ranking = ranking(round, &mut log)?;
    let chosen: Vec<_> =
        shown(ranking.len()).into_iter().map(|(name, place)| (name, ranking[place])).collect();
    let mut episodes: BTreeMap<_, _> =
        chosen.iter().map(|&(_, (env, _))| (env, EpisodeRecord::default())).collect();
    log.visit_round(round.round, |event| {
        if let Some(episode) = event.env.and_then(|env| episodes.get_mut(&env)) {
            episode.add(event);
        }
    })?;
    let view = |(name, (env, standing)): (&str, (usize, f64))| {
        let (episode, task) = (&episodes[&env], round.task_of(env));
        let slots = task.map_or(&run.summary.slots, |task| &task.slots);
        let caption = match run.is_training() {
            true => format!("Round {}, environment {env}", round.round),
            false => "Its training".to_owned(),
        };
        let standing = match task {
            Some(_) => format!("{standing:+.1} over static"),
            None if round.val_scores.is_empty() => format!("accuracy {standing:.1}"),
            None => format!("score {standing:.1}"),
        };
        Ok(EpisodeView {
            tab: if name.is_empty() { String::new() } else { format!("{name}: {standing}") },
            task: task.map(|task| task.label()),
            network: network::drawing(&run.summary, episode),
            timelines: timeline::figures(&caption, episode, slots)?,
            decisions: decisions(episode, slots),
        })
    };
    Ok(Section {
        title,
        episodes: chosen.into_iter().map(view).collect::<Result<_>>()?,
        ..Section::default()
    })
}
