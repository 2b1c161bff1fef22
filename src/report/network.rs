//! A network as its episode left it: a bar for each layer's width, and the seeds where they grew.

use esper_network::SketchRow;
use serde::Serialize;

use crate::lifecycle::SeedStage;
use crate::run::Summary;
use crate::run::reading::{EpisodeRecord, SeedLife};

/// A longer host keeps only this many rows around each slot and at its ends.
const MAX_ROWS: usize = 80;
const KEPT_AROUND: usize = 3;

#[derive(Debug, Serialize)]
pub(super) struct NetworkDrawing {
    caption: String,
    rows: Vec<DrawnRow>,
}

#[derive(Debug, Default, Serialize)]
struct DrawnRow {
    name: String,
    is_slot: bool,
    /// The host's channels and those that grew, in percent of the bar's room.
    own: f64,
    grown: f64,
    details: Vec<String>,
}

/// When it joined the network, or left it.
fn story(seed: &SeedLife) -> String {
    let size = seed.parameters.map_or(String::new(), |count| format!(" (+{count} parameters)"));
    let milestones = [
        (SeedStage::Germinated, "germinated"),
        (SeedStage::Blending, "began to blend"),
        (SeedStage::Fossilized, "fossilized"),
        (SeedStage::Pruned, "pruned"),
    ];
    let reached = |&(stage, word)| Some(format!("{word} after epoch {}", seed.entered(stage)?));
    let mut parts: Vec<String> = milestones.iter().filter_map(reached).collect();
    if seed.stage().is_live() {
        let alpha = seed.last_alpha().map_or(String::new(), |alpha| format!(" at alpha {alpha:.2}"));
        parts.push(if seed.is_blended() {
            format!("ended {:?}{alpha}", seed.stage())
        } else {
            "never blended".to_owned()
        });
    }
    format!("{}{}: {}", seed.blueprint, if seed.is_blended() { &size } else { "" }, parts.join(", "))
}

/// `None` if the summary has no layers, as with a variety or from the first release.
pub(super) fn drawing(summary: &Summary, episode: &EpisodeRecord) -> Option<NetworkDrawing> {
    let layers = Some(&summary.layers).filter(|layers| !layers.is_empty())?;
    let blended = |slot: usize| episode.latest_in(slot).filter(|seed| seed.is_blended());
    let share = |&slot: &usize| {
        layers.iter().find(|row| row.slot == Some(slot))?.widenings.get(&blended(slot)?.blueprint)
    };
    let new_channels = |row: &SketchRow| {
        (row.widened_by.iter().filter_map(share).sum::<f64>() * row.shape.channels as f64).round() as usize
    };
    // A flattened image would dwarf the layers that compute, so only those set the scale.
    let computing = layers.iter().filter(|row| row.parameters > 0);
    let widest = computing.map(|row| row.shape.channels + new_channels(row)).max().unwrap_or(1);
    let row = |(index, row): (usize, &SketchRow)| {
        let (channels, added) = (row.shape.channels, new_channels(row));
        let percent = |count: usize| 100.0 * count as f64 / widest.max(channels + added) as f64;
        if let Some(slot) = row.slot {
            let stories: Vec<String> =
                episode.seeds.iter().filter(|seed| seed.slot == slot).map(story).collect();
            return DrawnRow {
                name: format!("{index}. slot {}", summary.slots.get(slot).map_or("", String::as_str)),
                is_slot: true,
                own: 0.0,
                grown: blended(slot)
                    .map_or(0.0, |_| percent(if share(&slot).is_some() { added } else { channels + added })),
                details: if stories.is_empty() { vec!["empty".to_owned()] } else { stories },
            };
        }
        let mut details = vec![format!("gives {}", row.shape.with_channels(channels + added))];
        details.extend((added > 0).then(|| format!("widened from {channels} channels")));
        details.extend((row.parameters > 0).then(|| format!("{} parameters", row.parameters)));
        let reads: Vec<String> = row.reads.iter().map(usize::to_string).collect();
        details.extend((!reads.is_empty()).then(|| format!("reads {}", reads.join(" and "))));
        DrawnRow {
            name: format!("{index}. {}", row.layer),
            is_slot: false,
            own: percent(channels),
            grown: percent(added),
            details: vec![details.join(", ")],
        }
    };
    let is_kept = |index: usize| {
        let near = index.saturating_sub(KEPT_AROUND)..=index + KEPT_AROUND;
        layers.len() <= MAX_ROWS
            || near
                .into_iter()
                .any(|other| other == 0 || layers.get(other).is_none_or(|row| row.slot.is_some()))
    };
    let numbered: Vec<_> = layers.iter().enumerate().collect();
    let rows = numbered.chunk_by(|a, b| !is_kept(a.0) && !is_kept(b.0)).map(|run| match run {
        [single] => row(*single),
        _ => DrawnRow { name: format!("\u{22ee} {} more rows", run.len()), ..DrawnRow::default() },
    });
    let seeds = || (0..summary.slots.len()).filter_map(blended);
    let growth = match (seeds().count(), seeds().map(|seed| seed.parameters).sum::<Option<usize>>()) {
        (0, _) => "nothing was added".to_owned(),
        (_, Some(added)) => format!("seeds added {added}"),
        (count, None) => format!("{count} of its slots hold a seed"),
    };
    let caption =
        format!("The network at the end: the host has {} parameters, and {growth}", summary.host_parameters);
    Some(NetworkDrawing { caption, rows: rows.collect() })
}
