//! Govern: catches a host that diverges, and takes it back to its last healthy epoch.

use std::collections::{BTreeSet, VecDeque};

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_data::Part;

use super::components::{Environment, Parameters, Place, Seed, Snapshot, TrainLoss};
use super::networks::{Networks, evaluate};
use super::resources::{ActiveTask, Clock, Settings};
use super::seed_commands::SeedCommands;
use super::transcript::Transcript;
use super::validate::EarlierSignals;
use crate::control::Signals;
use crate::lifecycle::GradientHealth;

/// Healthy losses that are remembered.
const WINDOW: usize = 20;
/// A loss is bad above both this many times their mean, and this many deviations over it.
const BAD_ABOVE: (f32, f32) = (3.0, 6.0);
/// Bad epochs running that make a divergence.
const PATIENCE: usize = 3;

/// The governor's finding on an epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Verdict {
    #[default]
    Healthy,
    /// Bad, but not yet for long enough.
    Suspect,
    Diverged {
        cause: &'static str,
        first_bad_epoch: usize,
    },
}

/// The governor's watch over one host.
#[derive(Component, Debug, Default)]
pub(super) struct DivergenceMonitor {
    healthy_losses: VecDeque<f32>,
    bad_epochs: usize,
    pub verdict: Verdict,
}

impl DivergenceMonitor {
    fn is_bad(&self, loss: f32) -> bool {
        let count = self.healthy_losses.len() as f32;
        let mean = self.healthy_losses.iter().sum::<f32>() / count;
        let deviation =
            (self.healthy_losses.iter().map(|loss| (loss - mean).powi(2)).sum::<f32>() / count).sqrt();
        count > 0.0 && loss > BAD_ABOVE.0 * mean && loss > mean + BAD_ABOVE.1 * deviation
    }

    /// `finite` says whether everything but the validation `loss` is.
    pub fn review(&mut self, epoch: usize, loss: f32, finite: bool) {
        let diverged = |cause| Verdict::Diverged { cause, first_bad_epoch: epoch - self.bad_epochs };
        self.verdict = if !finite || !loss.is_finite() {
            diverged("a loss or weight is not finite")
        } else if !self.is_bad(loss) {
            Verdict::Healthy
        } else if self.bad_epochs + 1 == PATIENCE {
            diverged("the loss has soared for 3 epochs")
        } else {
            Verdict::Suspect
        };
        self.bad_epochs = if self.verdict == Verdict::Suspect { self.bad_epochs + 1 } else { 0 };
        if self.verdict == Verdict::Healthy {
            self.healthy_losses.push_front(loss);
            self.healthy_losses.truncate(WINDOW);
        }
    }

    fn has_diverged(&self) -> bool {
        matches!(self.verdict, Verdict::Diverged { .. })
    }
}

/// The sorted indices of the environments whose monitor passes `test`.
fn envs_where(
    hosts: &Query<(&Environment, &DivergenceMonitor)>,
    test: impl Fn(&DivergenceMonitor) -> bool,
) -> Vec<usize> {
    let mut envs: Vec<usize> =
        hosts.iter().filter(|(_, monitor)| test(monitor)).map(|(env, _)| env.index).collect();
    envs.sort_unstable();
    envs
}

/// The environment that a host or a seed belongs to.
type Owner = AnyOf<(&'static Environment, &'static Place)>;

fn env_of((host, seed): (Option<&Environment>, Option<&Place>)) -> Option<usize> {
    host.map(|env| env.index).or(seed.map(|place| place.env))
}

fn is_among(envs: &[usize], owner: (Option<&Environment>, Option<&Place>)) -> bool {
    env_of(owner).is_some_and(|env| envs.binary_search(&env).is_ok())
}

pub(super) fn diagnose(
    clock: Res<Clock>,
    mut transcript: ResMut<Transcript>,
    networks: Query<(Owner, &Parameters)>,
    mut hosts: Query<(&Environment, &Signals, &TrainLoss, &mut DivergenceMonitor)>,
) -> Result<()> {
    let not_finite: BTreeSet<usize> = transcript.recall_or(|| {
        Ok(networks
            .iter()
            .filter(|(_, weights)| !weights.0.is_finite())
            .filter_map(|(owner, _)| env_of(owner))
            .collect())
    })?;
    for (env, signals, train_loss, mut monitor) in &mut hosts {
        monitor.review(
            clock.epoch,
            signals.loss,
            train_loss.0.is_finite() && !not_finite.contains(&env.index),
        );
    }
    Ok(())
}

/// Restores each diverged host and its fossils without their momentum, and prunes its live seeds. One that is
/// above a cap keeps them, as they all narrow it.
pub(super) fn roll_back(
    scene: Res<Settings>,
    hosts: Query<(&Environment, &DivergenceMonitor)>,
    seeds: Query<Seed>,
    mut networks: Query<(Owner, &mut Parameters, &Snapshot)>,
    mut seed_commands: SeedCommands,
) {
    let diverged = envs_where(&hosts, DivergenceMonitor::has_diverged);
    if diverged.is_empty() {
        return;
    }
    seed_commands.journal.rollbacks += diverged.len();
    for (_, mut weights, snapshot) in networks.iter_mut().filter(|(owner, ..)| is_among(&diverged, *owner)) {
        weights.0.clone_from(&snapshot.0);
        weights.0.clear_momentum();
    }
    for seed in seeds.iter().filter(|seed| diverged.binary_search(&seed.form.place.env).is_ok()) {
        let is_above_caps =
            seed_commands.layout(seed.slot.0).is_some_and(|layout| !scene.caps().allow(layout.size()));
        if seed.form.stage.is_live() && !is_above_caps {
            seed_commands.remove(&seed);
        } else {
            seed_commands.commands.entity(seed.entity).insert(GradientHealth::default());
        }
    }
}

/// Validates the restored hosts, so that nothing later sees the bad values.
pub(super) fn revalidate(
    (scene, clock, task): (Res<Settings>, Res<Clock>, Res<ActiveTask>),
    networks: Networks,
    mut transcript: ResMut<Transcript>,
    hosts: Query<(&Environment, &DivergenceMonitor)>,
    mut signals: Query<(&Environment, &mut Signals, &EarlierSignals)>,
) -> Result<()> {
    let diverged = envs_where(&hosts, DivergenceMonitor::has_diverged);
    if diverged.is_empty() {
        return Ok(());
    }
    let restored =
        networks.blended().into_iter().filter(|network| diverged.binary_search(&network.env).is_ok());
    let jobs = restored.map(|network| (network, vec![0])).collect();
    let examples = clock.validation_examples(&scene);
    let results = transcript.recall_or(|| evaluate(&task.trainer, examples, jobs, Part::Validation))?;
    for (env, mut signals, earlier) in &mut signals {
        if let Ok(index) = diverged.binary_search(&env.index) {
            *signals = earlier.0.after(results[index][0].loss(), results[index][0].accuracy());
        }
    }
    Ok(())
}

pub(super) fn take_snapshots(
    hosts: Query<(&Environment, &DivergenceMonitor)>,
    mut networks: Query<(Owner, &Parameters, &mut Snapshot)>,
) {
    let healthy = envs_where(&hosts, |monitor| monitor.verdict == Verdict::Healthy);
    for (_, weights, mut snapshot) in networks.iter_mut().filter(|(owner, ..)| is_among(&healthy, *owner)) {
        snapshot.0.remember(&weights.0);
    }
}
