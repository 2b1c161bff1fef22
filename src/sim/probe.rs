//! Observe, for a `PerSlot` policy: measurements inside the networks, and the descriptions that hold them.

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_data::Part;
use esper_network::backend::Pass;
use esper_network::{Role, Weights};

use super::components::Environment;
use super::networks::{Networks, Stored, evaluate};
use super::resources::ActiveTask;
use super::transcript::Transcript;
use crate::control::{Observations, Probes};

/// The alpha at which a seed in Training is tried, and the validation examples that it is tried on.
const TRIAL_ALPHA: f32 = 0.1;
const TRIAL_EXAMPLES: usize = 64;

/// `network` with its isolated seeds blended a little, and their slots; `None` if it has none.
fn on_trial<'a>(mut network: Stored<'a, &'a Weights>) -> Option<(Stored<'a, &'a Weights>, Vec<usize>)> {
    let mut slots = Vec::new();
    for seed in network.seeds.iter_mut().filter(|seed| seed.role == Role::Isolated) {
        (seed.key, seed.role, seed.alpha) = (seed.running_key(), Role::Blended, TRIAL_ALPHA);
        slots.push(seed.key.slot);
    }
    (!slots.is_empty()).then_some((network, slots))
}

/// With all of `slots` off, and then with each on alone.
fn trial_passes(slots: &[usize]) -> Vec<Pass> {
    let all: Pass = slots.iter().map(|slot| 1 << slot).sum();
    [all].into_iter().chain(slots.iter().map(|slot| all & !(1 << slot))).collect()
}

pub(super) fn probe_networks(
    task: Res<ActiveTask>,
    networks: Networks,
    mut transcript: ResMut<Transcript>,
    mut hosts: Query<(&Environment, &mut Probes)>,
) -> Result<()> {
    let dead_shares = transcript.recall_or(|| {
        let blended = networks.blended();
        let seen = blended.iter().map(|stored| stored.seen(&stored.alphas(0))).collect::<Result<Vec<_>>>()?;
        task.trainer.dead_shares(seen.iter().map(|network| network.map(|weights| &**weights)).collect())
    })?;
    let trials: Vec<_> = networks.running().into_iter().filter_map(on_trial).collect();
    let tried: Vec<_> = trials.iter().map(|(network, slots)| (network.env, slots.clone())).collect();
    let jobs = trials.into_iter().map(|(network, slots)| (network, trial_passes(&slots))).collect();
    let results = transcript.recall_or(|| evaluate(&task.trainer, TRIAL_EXAMPLES, jobs, Part::Validation))?;

    let mut gradients = vec![vec![0.0; task.catalog.slots.len()]; dead_shares.len()];
    for ((env, slots), results) in tried.into_iter().zip(results) {
        for (slot, with_seed) in slots.into_iter().zip(&results[1..]) {
            gradients[env][slot] = (with_seed.loss() - results[0].loss()) / TRIAL_ALPHA;
        }
    }
    for ((_, mut probes), measured) in
        hosts.iter_mut().sort::<&Environment>().zip(dead_shares.into_iter().zip(gradients))
    {
        (probes.dead_shares, probes.gradients) = measured;
    }
    Ok(())
}

pub(super) fn describe(hosts: Query<(&Environment, &Probes)>, mut observations: ResMut<Observations>) {
    observations.describe(hosts.iter().sort::<&Environment>().map(|(_, probes)| probes.clone()).collect());
}
