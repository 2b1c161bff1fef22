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
    /// The host's channels, those that grew and those that were cut, in percent of the bar's room.
    own: f64,
    grown: f64,
    cut: f64,
    details: Vec<String>,
}

/// The parameters that it adds.
fn change(seed: &SeedLife) -> Option<isize> {
    Some(seed.parameters? as isize * seed.channels.map_or(1, isize::signum))
}

/// When it joined the network, or left it.
fn story(seed: &SeedLife) -> String {
    let size = change(seed).map_or(String::new(), |count| format!(" ({count:+} parameters)"));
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
    let blended =
        |slot: usize| episode.seeds.iter().filter(move |seed| seed.slot == slot && seed.is_blended());
    // What the seeds of a slot have added to its features, as a share of those.
    let share = |slot: usize| {
        let Some(row) = layers.iter().find(|row| row.slot == Some(slot)) else { return 0.0 };
        let told =
            |seed: &SeedLife| seed.channels.map(|channels| channels as f64 / row.shape.channels as f64);
        blended(slot)
            .filter_map(|seed| told(seed).or(row.widenings.get(&seed.blueprint).copied()))
            .sum::<f64>()
    };
    let final_channels = |row: &SketchRow| {
        let held = |slot: usize| {
            row.concatenated.iter().find(|own| own.0 == slot).map_or(row.shape.channels, |own| own.1)
        };
        let added: f64 = row.resized_by.iter().map(|&slot| share(slot) * held(slot) as f64).sum();
        row.shape.channels.saturating_add_signed(added.round() as isize)
    };
    // A flattened image would dwarf the layers that compute, so only those set the scale.
    let computing = layers.iter().filter(|row| row.parameters > 0);
    let widest = computing.map(|row| row.shape.channels.max(final_channels(row))).max().unwrap_or(1);

    let row = |(index, row): (usize, &SketchRow)| {
        let (channels, now) = (row.shape.channels, final_channels(row));
        let percent = |count: usize| 100.0 * count as f64 / widest.max(channels).max(now) as f64;
        let [grown, cut] = [now.saturating_sub(channels), channels.saturating_sub(now)].map(percent);
        if let Some(slot) = row.slot {
            let stories: Vec<String> =
                episode.seeds.iter().filter(|seed| seed.slot == slot).map(story).collect();
            return DrawnRow {
                name: format!("{index}. slot {}", summary.slots.get(slot).map_or("", String::as_str)),
                is_slot: true,
                own: 0.0,
                grown: match blended(slot).count() {
                    0 => 0.0,
                    _ if share(slot) == 0.0 => percent(now),
                    _ => grown,
                },
                cut: if share(slot) < 0.0 { cut } else { 0.0 },
                details: if stories.is_empty() { vec!["empty".to_owned()] } else { stories },
            };
        }
        let mut details = vec![format!("gives {}", row.shape.with_channels(now))];
        details.extend((now != channels).then(|| {
            format!("{} from {channels} channels", if now > channels { "widened" } else { "narrowed" })
        }));
        details.extend((row.parameters > 0).then(|| format!("{} parameters", row.parameters)));
        let reads: Vec<String> = row.reads.iter().map(usize::to_string).collect();
        details.extend((!reads.is_empty()).then(|| format!("reads {}", reads.join(" and "))));
        DrawnRow {
            name: format!("{index}. {}", row.layer),
            is_slot: false,
            own: percent(channels.min(now)),
            grown,
            cut,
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
    let seeds = || (0..summary.slots.len()).flat_map(blended);
    let growth = match (seeds().count(), seeds().map(change).sum::<Option<isize>>()) {
        (0, _) => "nothing was added".to_owned(),
        (_, Some(added @ ..0)) => format!("seeds took {} away", -added),
        (_, Some(added)) => format!("seeds added {added}"),
        (count, None) => format!("{count} of its slots hold a seed"),
    };
    let caption =
        format!("The network at the end: the host has {} parameters, and {growth}", summary.host_parameters);
    Some(NetworkDrawing { caption, rows: rows.collect() })
}
