//! `grow`: one network, its story, and its export.

use std::path::Path;
use std::time::Instant;

use super::PolicySource;
use super::episode::Player;
use super::export::Model;
use crate::error::{Result, refuse};
use crate::lifecycle::{Action, SeedStage};
use crate::run::{Command, Folder, Logs, Metrics, Summary};
use crate::scene::{EventLevel, Scene};
use crate::sim::{Event, Kind, Options, Simulation};

/// Grows one network on an unseen episode and exports it to `out`. `tell` hears each epoch's lines.
pub(crate) fn grow(
    scene: &Scene,
    options: &Options,
    policy: Option<&PolicySource>,
    out: &Path,
    tell: &dyn Fn(Vec<String>),
) -> Result<Summary> {
    let player = Player::choose(scene, policy)?;
    let mut scene = scene.clone();
    (scene.rounds, scene.envs) = (1, 1);
    // The story is told from the events.
    scene.telemetry.events = scene.telemetry.events.max(EventLevel::Seeds);
    let trainer = options.trainer(&scene)?;
    let folder = Folder::claim(out, &scene, Command::Grow)?;
    let mut summary = Summary {
        policy: policy.map(|policy| policy.0.display().to_string()),
        ..Summary::new(Command::Grow, &scene, &trainer)
    };
    if Summary::exists_in(out) && Summary::read(out)?.policy != summary.policy {
        refuse!("{} holds a network that another policy grew; choose another --out", out.display());
    }
    folder.begin(&scene, &summary)?;
    let result = play(&scene, &mut player.episode(&scene, &trainer, 1)?, out, &mut summary, tell);
    summary.conclude(&result);
    let written = folder.write_summary(&summary);
    result.and(written).map(|()| summary)
}

fn play(
    scene: &Scene,
    simulation: &mut Simulation,
    out: &Path,
    summary: &mut Summary,
    tell: &dyn Fn(Vec<String>),
) -> Result<()> {
    let (mut logs, began, mut timed) =
        (Logs::open(out, Default::default())?, Instant::now(), simulation.seconds());
    for _ in 0..scene.epochs {
        simulation.run_epoch()?;
        logs.write_events(simulation.events())?;
        tell(story(simulation.events(), &summary.slots));
    }
    let metrics = Metrics::of(simulation, scene, began.elapsed(), &mut timed)?;
    logs.finish_round(&metrics)?;
    summary.add_round(&metrics);
    summary.test_accuracy = Some(simulation.test()?[0].accuracy());
    let network = simulation.networks()?.remove(0);
    let model = Model { scene, trainer: simulation.trainer(), network: &network };
    model.write(out)?;
    tell(model.describe());
    Ok(())
}

/// A line for everything worth telling in one epoch's events.
fn story(events: &[Event], slots: &[String]) -> Vec<String> {
    let accuracy = events.iter().find_map(|event| {
        if let Kind::Epoch { val_accuracy, .. } = event.kind { Some(val_accuracy) } else { None }
    });
    let seed_in = |wanted: usize| {
        let found = events.iter().find_map(|event| match event.kind {
            Kind::Seed { slot, blueprint, stage, contribution, .. } if slot == wanted => {
                let worth =
                    contribution.map_or(String::new(), |points| format!(", worth {points:+.1} points"));
                Some(format!("{blueprint:?} in {} ({stage:?}{worth})", slots[slot]))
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
                        format!("germinate {blueprint:?} in {} ({style:?})", slots[slot])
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
