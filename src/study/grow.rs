//! `grow`: one network, its story, and its export.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::bookmark::{self, Bookmark};
use super::episode::Contestant;
use super::{PolicySource, Reporter, progress};
use crate::control::is_same_policy;
use crate::error::{Result, refuse};
use crate::exchange::{self, Export};
use crate::lifecycle::{Action, SeedStage};
use crate::network::{Catalog, Graph};
use crate::notes;
use crate::run::{
    self, Cadence, Command, Folder, Logs, Metrics, Summary, check_report, refuse_foreign, refuse_other_data,
    stored_scene,
};
use crate::scene::{EventLevel, Scene};
use crate::sim::{Event, Kind, Simulation};
use crate::task::{Options, Task};

/// Grows one network on an unseen episode and exports it to `out`. `tell` hears each epoch's lines, and
/// whether the epoch ran now. Returns the summary and the report's path.
pub(crate) fn grow(
    scene: &Scene,
    options: &Options,
    policy: Option<&PolicySource>,
    out: &Path,
    tell: &dyn Fn(Vec<String>, bool),
    report: Reporter,
) -> Result<(Summary, PathBuf)> {
    let contestant = Contestant::choose(scene, policy)?;
    let mut scene = scene.clone();
    (scene.rounds, scene.envs) = (1, 1);
    // One episode has no peers to be measured against.
    scene.ppo.relative_returns = false;
    if let Contestant::Learned(policy) = &contestant {
        scene.ppo.policy = policy.spec.kind();
    }
    // The story is told from the events.
    scene.telemetry.events = scene.telemetry.events.max(EventLevel::Seeds);
    check_report(out)?;
    exchange::FILES.iter().try_for_each(|(name, mark)| refuse_foreign(&out.join(name), mark))?;
    let task = options.task(&scene)?;
    let folder = Folder::claim(out, &scene, Command::Grow)?;
    let mut summary = Summary {
        policy: policy.map(|policy| policy.0.display().to_string()),
        ..Summary::new(Command::Grow, &scene, &task)
    };
    refuse_other_growth(out, &scene, &summary)?;

    let fingerprint = progress::fingerprint(&scene, &[&summary.data_hash, &contestant.identity()])?;
    let mut simulation = contestant.episode(&scene, &task, 1)?;
    let (bookmark, replayed) = match Bookmark::resume(out, &fingerprint, &mut simulation) {
        Some(resumed) => resumed,
        None => {
            let mut outputs = exchange::FILES.map(|(name, _)| name).to_vec();
            // Without a summary, any other file there is not a growth's.
            if Summary::exists_in(out) {
                outputs.extend([run::METRICS, run::EVENTS, run::TENSORBOARD, run::REPORT, bookmark::FILE]);
            }
            folder.set_aside(&outputs, &[run::SCENE, run::SUMMARY])?;
            simulation = contestant.episode(&scene, &task, 1)?;
            simulation.transcribe(Vec::new());
            let bookmark = Bookmark::new(&fingerprint);
            bookmark.save(out, &mut simulation).map(|()| (bookmark, Vec::new()))?
        }
    };
    folder.begin(&scene, &summary)?;
    let result = Growth { scene: &scene, simulation, bookmark, out, tell }.play(&replayed, &mut summary);
    summary.conclude(&result);
    let written = folder.write_summary(&summary);
    let page = result.and(written).and_then(|()| report(out))?;
    progress::remove(&out.join(bookmark::FILE)).map(|()| (summary, page))
}

/// Refuses a folder that holds what another policy grew, or what grew on other data from another path.
fn refuse_other_growth(out: &Path, scene: &Scene, summary: &Summary) -> Result<()> {
    if !Summary::exists_in(out) {
        return Ok(());
    }
    let earlier = Summary::read(out)?;
    let is_same = match (&earlier.policy, &summary.policy) {
        (Some(then), Some(now)) => is_same_policy(then.as_ref(), now.as_ref()),
        (then, now) => then == now,
    };
    if !is_same {
        refuse!("{} holds a network that another policy grew; choose another --out", out.display());
    }
    match stored_scene(out)? {
        Some(stored) if stored.input_files() != scene.input_files() => {
            refuse_other_data(out, &earlier.data_hash, &summary.data_hash)
        }
        _ => Ok(()),
    }
}

struct Growth<'a> {
    scene: &'a Scene,
    simulation: Simulation,
    bookmark: Bookmark,
    out: &'a Path,
    tell: &'a dyn Fn(Vec<String>, bool),
}

impl Growth<'_> {
    /// Plays the epochs after those that were `replayed`, and writes the logs of all.
    fn play(self, replayed: &[Vec<Event>], summary: &mut Summary) -> Result<()> {
        let Self { scene, mut simulation, mut bookmark, out, tell } = self;
        let Task { catalog, data, .. } = simulation.task().clone();
        let mut logs = Logs::open(out, Default::default())?;
        for events in replayed {
            logs.write_events(events)?;
            tell(story(events, &catalog), false);
        }
        if !replayed.is_empty() {
            notes::inform(format!("resuming after epoch {}", replayed.len()));
        }
        // The clocks are set back by the time that earlier processes spent.
        let (began, earlier) = (Instant::now(), Duration::from_secs_f64(bookmark.seconds));
        let mut timed = simulation.seconds();
        timed.iter_mut().zip(&bookmark.seconds_by_set).for_each(|(start, spent)| *start -= spent);
        let mut cadence = Cadence::default();
        for _ in replayed.len()..scene.epochs {
            simulation.run_epoch()?;
            logs.write_events(simulation.events())?;
            bookmark.add_epoch(simulation.events());
            bookmark.seconds = (earlier + began.elapsed()).as_secs_f64();
            bookmark.seconds_by_set =
                simulation.seconds().iter().zip(&timed).map(|(now, start)| now - start).collect();
            cadence.save_if_due(|| bookmark.save(out, &mut simulation))?;
            tell(story(simulation.events(), &catalog), true);
        }
        let metrics = Metrics::of(&mut simulation, scene, earlier + began.elapsed(), &mut timed)?;
        logs.finish_round(&metrics)?;
        summary.add_round(&metrics);
        summary.test_accuracy = Some(simulation.test()?[0].accuracy());
        let network = simulation.networks()?.remove(0);
        summary.parameters = Some(catalog.total(&network, Graph::parameters));
        summary.multiply_adds = Some(catalog.total(&network, Graph::multiply_adds));
        let export = Export { scene, catalog: &catalog, data: &data, network: &network };
        export.write(out)?;
        tell(export.describe(), true);
        Ok(())
    }
}

/// A line for everything to be told in one epoch's events.
fn story(events: &[Event], Catalog { slots, menu, .. }: &Catalog) -> Vec<String> {
    let accuracy = events.iter().find_map(|event| {
        if let Kind::Epoch { val_accuracy, .. } = event.kind { Some(val_accuracy) } else { None }
    });
    let seed_in = |wanted: usize| {
        let found = events.iter().find_map(|event| match event.kind {
            Kind::Seed { slot, blueprint, stage, contribution, .. } if slot == wanted => {
                // This is how far the host leans on it, and not what it has gained the network.
                let reliance = contribution.map_or(String::new(), |points| {
                    format!("; switching it off would cost {points:.1} points")
                });
                Some(format!("{} in {} ({stage:?}{reliance})", menu.name(blueprint), slots[slot]))
            }
            _ => None,
        });
        found.unwrap_or_default()
    };
    let line = |event: &Event| {
        let deed = match &event.kind {
            Kind::Decision { action, succeeded, reason } => {
                let deed = match *action {
                    Action::Wait => return None,
                    Action::Germinate { slot, blueprint, style, .. } => {
                        format!("germinate {} in {} ({style:?})", menu.name(blueprint), slots[slot])
                    }
                    Action::SetAlphaTarget { slot, target, .. } => {
                        format!("ramp {} to alpha {}", seed_in(slot), target.alpha())
                    }
                    Action::Prune { slot, .. } => format!("prune {}", seed_in(slot)),
                    Action::Fossilize { slot } => format!("fossilize {}", seed_in(slot)),
                    Action::Advance { slot } => format!("advance {}", seed_in(slot)),
                };
                format!("{deed}{}: {reason}", if *succeeded { "" } else { ", which a gate refused" })
            }
            Kind::Stage { slot, to: SeedStage::Pruned, .. } => format!("{} is empty again", slots[*slot]),
            Kind::Rollback { cause, .. } => format!("roll back: {cause}"),
            _ => return None,
        };
        Some(format!("epoch {:>3}  accuracy {:4.1}  {deed}", event.epoch, accuracy?))
    };
    events.iter().filter_map(line).collect()
}
