//! `grow`: one network, its story, and its export.

pub(crate) mod calibration;
mod divergence;
mod retraining;
pub(crate) mod training;

use std::path::{Path, PathBuf};

use esper_base::{Result, notes, refuse};
use esper_network::{Catalog, exchange};

use self::retraining::{RETRAIN_PROGRESS, retrain};
use self::training::{GROW_PROGRESS, NetworkTraining, Tested};
use crate::control::is_same_policy;
use crate::episode::{Decider, PolicySource};
use crate::lifecycle::{Action, SeedStage};
use crate::run::{
    self, Folder, Reporter, RunKind, SPLIT_OTHERWISE, Summary, check_report, progress, refuse_foreign,
    stored_scene,
};
use crate::scene::{EventLevel, Scene};
use crate::sim::{Event, Kind};
use crate::statistics::Interval;
use crate::task::Options;
use crate::task::seen::SEEN;

/// A line of a growth's story.
pub(crate) struct StoryLine {
    pub text: String,
    pub reason: Option<String>,
}

/// What came of [`grow`].
pub(crate) struct Grown {
    pub summary: Summary,
    /// Some lines about the exported network.
    pub description: Vec<String>,
    /// The report's path.
    pub page: PathBuf,
}

/// Grows one network on an unseen episode and exports it to `out`. `tell` hears each epoch's lines, and
/// whether the epoch ran now. If it `retrains`, its shape is then trained from the start, and the better one exported.
pub(crate) fn grow(
    scene: &Scene,
    options: &Options,
    (policy, retrains): (Option<&PolicySource>, bool),
    out: &Path,
    tell: &dyn Fn(Vec<StoryLine>, bool),
    report: Reporter,
) -> Result<Grown> {
    let decider = Decider::choose(scene, policy)?;
    let mut scene = stored_scene(out).iter().flatten().fold(scene.clone(), Scene::carrying_on);
    (scene.rounds, scene.envs) = (1, 1);
    // One episode has no peers to be measured against.
    scene.ppo.relative_returns = false;
    if let Decider::Learned(policy) = &decider {
        scene.ppo.policy = policy.spec.kind();
    }
    // The story is told from the events.
    scene.telemetry.events = scene.telemetry.events.max(EventLevel::Seeds);
    check_report(out)?;
    let mut outputs = [&exchange::FILES[..], &[SEEN]].concat();
    outputs.iter().try_for_each(|name| refuse_foreign(&out.join(name)))?;
    let task = options.task(&scene)?;
    let folder = Folder::claim(out, &scene, RunKind::Grow)?;
    let mut summary = Summary {
        policy: policy.map(|policy| policy.0.display().to_string()),
        ..Summary::new(RunKind::Grow, &scene, &task)
    };
    refuse_other_growth(out, &scene, &summary)?;

    let fingerprint = progress::fingerprint(&scene, &[&summary.data_hash, &decider.identity()])?;
    let mut training = match NetworkTraining::resume(out, &fingerprint, decider.episode(&scene, &task, 1)?) {
        Some(resumed) => resumed,
        None => {
            // Without a summary, any other file there is not a growth's.
            if Summary::exists_in(out) {
                outputs.extend([
                    run::METRICS,
                    run::EVENTS,
                    run::TENSORBOARD,
                    run::REPORT,
                    GROW_PROGRESS,
                    RETRAIN_PROGRESS,
                ]);
            }
            folder.set_aside(&outputs, &[run::SCENE, run::SUMMARY])?;
            NetworkTraining::begin(out, &fingerprint, decider.episode(&scene, &task, 1)?)?
        }
    };
    folder.begin(&scene, &summary)?;
    let trained = training
        .train(&mut summary, &mut |_| {}, &|events, is_new| tell(story(events, &task.catalog), is_new));
    let result = trained.and_then(|()| {
        divergence::check(&mut training.simulation)?;
        let shape = training.simulation.extents()?.remove(0);
        if retrains && shape != task.catalog.start() {
            let mut plain =
                retrain((&scene, &task), &shape, (out, &fingerprint), &|is_new| tell(Vec::new(), is_new))?;
            summary.add_retraining(plain.outcomes()?[0].accuracy, plain.training_multiply_adds());
            if summary.retraining_wins() {
                training.simulation = plain;
            }
        }
        training.export(&mut summary)
    });
    summary.conclude(&result);
    let written = folder.write_summary(&summary);
    let Tested { mut description, test } = result.and_then(|tested| written.map(|()| tested))?;
    description.extend(retrains.then(|| summary.retraining_verdict()));
    if let Some((_, quality)) = test {
        description.extend(summary.warnings.iter().map(|doubt| format!("warning: {doubt}")));
        let Interval { low, high, .. } = quality.accuracy;
        description.push(format!(
            "the 95% interval of its test accuracy is {low:.1} to {high:.1}%; {}",
            quality.of_probabilities()
        ));
    }
    let page = report(out)?;
    [RETRAIN_PROGRESS, GROW_PROGRESS].iter().try_for_each(|name| progress::remove(&out.join(name)))?;
    Ok(Grown { summary, description, page })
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
    if earlier.data().is_outdated(scene, &summary.data_hash) {
        notes::warn(format!("{}: {SPLIT_OTHERWISE}, so the network starts again", out.display()));
    }
    match stored_scene(out)? {
        Some(stored) if stored.input_files() != scene.input_files() => {
            earlier.data().refuse_other(out, scene, &summary.data_hash)
        }
        _ => Ok(()),
    }
}

/// A line for everything to be told in one epoch's events.
fn story(events: &[Event], Catalog { slots, .. }: &Catalog) -> Vec<StoryLine> {
    let accuracy = events.iter().find_map(|event| {
        if let Kind::Epoch { val_accuracy, .. } = event.kind { Some(val_accuracy) } else { None }
    });
    let seed_in = |wanted: usize| {
        let found = events.iter().find_map(|event| match event.kind {
            Kind::Seed { slot, blueprint, stage, contribution, .. } if slot == wanted => {
                // This is how far the host leans on it, and not what it has gained the network.
                let reliance = contribution.map_or(String::new(), |points| {
                    let undoing = if blueprint.narrows() { "undoing it" } else { "switching it off" };
                    format!("; {undoing} would cost {points:.1} points")
                });
                Some(format!("{} in {} ({stage:?}{reliance})", blueprint.name(), slots[slot]))
            }
            _ => None,
        });
        found.unwrap_or_default()
    };
    let line = |event: &Event| {
        let (text, reason) = match &event.kind {
            Kind::Decision { action, succeeded, forced, reason } => {
                let text = match *action {
                    Action::Wait => return None,
                    Action::Germinate { slot, blueprint, style, .. } => {
                        format!("germinate {} in {} ({style:?})", blueprint.name(), slots[slot])
                    }
                    Action::SetAlphaTarget { slot, target, .. } => {
                        format!("ramp {} to alpha {}", seed_in(slot), target.alpha())
                    }
                    Action::Prune { slot, .. } => format!("prune {}", seed_in(slot)),
                    Action::Fossilize { slot } => format!("fossilize {}", seed_in(slot)),
                    Action::Advance { slot } => format!("advance {}", seed_in(slot)),
                };
                let fate = if !succeeded {
                    ", which was refused"
                } else if *forced {
                    ", forced by the cap"
                } else {
                    ""
                };
                (text + fate, Some(reason.clone()))
            }
            Kind::Stage { slot, to: SeedStage::Pruned, .. } => {
                (format!("{} is empty again", slots[*slot]), None)
            }
            Kind::Rollback { cause, .. } => ("roll back".to_owned(), Some((*cause).to_owned())),
            _ => return None,
        };
        Some(StoryLine {
            text: format!("epoch {:>3}  accuracy {:4.1}  {text}", event.epoch, accuracy?),
            reason,
        })
    };
    events.iter().filter_map(line).collect()
}
