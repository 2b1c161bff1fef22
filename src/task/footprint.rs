//! Whether a scene fits its data and this machine's memory, known before anything is allocated.

use esper_base::memory::Budget;
use esper_base::{Result, refuse};
use esper_data::Outline;
use esper_network::Catalog;

use super::Devices;
use super::trainer::memory_at_work;
use crate::lifecycle::SEED_EPOCHS;
use crate::scene::{ControllerKind, Scene};

/// Bytes a parameter: its value and two moments, and as many again in the snapshot.
const PARAMETER_BYTES: f64 = 24.0;
/// What the policy's forward and backward passes keep for one step.
const REPLAY_BYTES: f64 = 32e3;

/// What is done with a scene.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Work {
    /// Rounds of `envs` hosts.
    Rounds,
    /// This many episodes, each of one host and on one thread, with no learning.
    Episodes(usize),
}

/// A `PerSlot` policy takes one step to wait, and about five for each seed.
fn steps_in_an_epoch(scene: &Scene) -> f64 {
    let seeds = if scene.reuse_slots { scene.epochs.div_ceil(SEED_EPOCHS) } else { 1 } * scene.slots.len();
    if scene.ppo.policy.is_flat() { 1.0 } else { 1.0 + (5.0 * seeds as f64 / scene.epochs as f64) }
}

/// Of the steps of one host.
fn epoch_bytes(scene: &Scene) -> f64 {
    // A PerSlot policy's observation may have a row for each blueprint in each slot.
    let per_slot =
        if scene.ppo.policy.is_flat() { 256.0 } else { 512.0 + 100.0 * scene.menu().offered.len() as f64 };
    steps_in_an_epoch(scene) * (512.0 + per_slot * scene.slots.len() as f64)
}

/// Refuses more episodes than can be held, and copied to be stored.
pub(crate) fn check_rollout(scene: &Scene, episodes: usize, budget: Budget) -> Result<()> {
    let needed = 3.0 * episodes as f64 * scene.epochs as f64 * epoch_bytes(scene);
    budget.check(&[("the recording (--episodes, epochs)", needed)]).map(drop)
}

/// Refuses a round of this many `envs` that cannot be held, should they all draw a task like `scene`.
pub(super) fn check_round(scene: &Scene, envs: usize, budget: Budget) -> Result<()> {
    budget
        .check(&[("the rollout (envs, epochs)", 2.0 * (envs * scene.epochs) as f64 * epoch_bytes(scene))])
        .map(drop)
}

/// Refuses recordings of `bytes` in all that cannot be held, or replayed `episodes` at a time.
pub(crate) fn check_replay(bytes: f64, episodes: usize, epochs: usize, budget: Budget) -> Result<()> {
    let parts =
        [("the recordings", 4.0 * bytes), ("the update (epochs)", (episodes * epochs) as f64 * REPLAY_BYTES)];
    budget.check(&parts).map(drop)
}

/// Refuses a scene that asks for more data or memory than there is.
pub(super) fn check_fit(
    (scene, catalog, data): (&Scene, &Catalog, &Outline),
    work: Work,
    devices: &Devices,
    budget: Budget,
) -> Result<()> {
    let (batch, training) = (scene.training.batch_size, data.examples - data.held_out(&scene.data)?);
    if batch > training {
        refuse!(
            "training.batch_size is {batch}; it must be from 2 to {training}, the examples left after data.validation"
        );
    }
    let threads = budget.threads;
    let (envs, simulations, learns) = match work {
        Work::Rounds => (scene.envs, 1, scene.controller == ControllerKind::Ppo),
        Work::Episodes(count) => (1, count.min(threads), false),
    };
    let hosts = (envs * simulations) as f64;
    // Any thread may come to train a host, and it keeps the buffers that it used.
    let busy = if envs == 1 { simulations } else { threads };
    let (activations, data_bytes) =
        memory_at_work((scene, catalog, data), devices, (simulations, envs, busy));
    let steps = hosts * scene.epochs as f64;
    // A large minibatch is differentiated in sixteenths, one to a thread, but never less than an episode.
    let replayed =
        (steps / (16 * scene.ppo.minibatches) as f64).max(scene.epochs as f64) * threads.min(16) as f64;
    let longest = (1..=scene.epochs).map(|epoch| scene.training.batches(epoch, training)).max();
    let picks = batch * longest.unwrap_or_default();
    let parts = [
        ("weights (envs, host)", PARAMETER_BYTES * hosts * catalog.most_parameters),
        ("activations (training.batch_size, host, --threads)", activations),
        ("the rollout (envs, epochs)", steps * epoch_bytes(scene)),
        (
            "the update (envs, epochs, ppo.minibatches)",
            if learns { replayed * steps_in_an_epoch(scene) * REPLAY_BYTES } else { 0.0 },
        ),
        ("the batch order (training.batches_per_epoch)", 8.0 * (simulations * picks) as f64),
        ("data (data.source)", data_bytes),
    ];
    budget.check(&parts).map(drop)
}
