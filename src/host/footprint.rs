//! Whether a scene fits its data and this machine's memory, known before anything is allocated.

use super::{Catalog, Plan};
use crate::data::Outline;
use crate::error::{Result, refuse};
use crate::scene::{ControllerKind, Scene};

const GIGABYTE: f64 = (1_u64 << 30) as f64;
/// Bytes a parameter: its value and two moments, and as many again in the snapshot.
const PARAMETER_BYTES: f64 = 24.0;
/// What the policy's forward and backward passes keep for one step.
const REPLAY_BYTES: f64 = 32e3;

/// Bytes that training one fully grown network holds at once: a batch's values and their gradients.
pub(super) fn working_bytes(scene: &Scene, catalog: &Catalog) -> f64 {
    let values = catalog.fully_grown(Plan::activations) + catalog.host.segments[0].input.len();
    8.0 * values as f64 * scene.training.batch_size as f64
        + 16.0 * catalog.fully_grown(Plan::parameters) as f64
}

fn step_bytes(scene: &Scene) -> f64 {
    512.0 + 256.0 * scene.slots.len() as f64
}

/// Refuses more episodes than can be held, and copied to be stored.
pub(crate) fn check_rollout(scene: &Scene, episodes: usize) -> Result<()> {
    let needed = 3.0 * episodes as f64 * scene.epochs as f64 * step_bytes(scene);
    refuse_past_memory(&[("the recording (--episodes, epochs)", needed)])
}

/// Refuses a scene that asks for more data or memory than there is.
pub(crate) fn check_fit(scene: &Scene, data: &Outline, on_cpu: bool) -> Result<()> {
    let (batch, training) = (scene.training.batch_size, data.examples - data.held_out(&scene.data)?);
    if batch > training {
        refuse!(
            "training.batch_size is {batch}; it must be from 2 to {training}, the examples left after data.validation"
        );
    }
    let catalog = Catalog::new(scene, data);
    let steps = scene.envs as f64 * scene.epochs as f64;
    let at_once = (rayon::current_num_threads() * scene.engine.cohort.unwrap_or(1)).min(scene.envs);
    let learns = scene.controller == ControllerKind::Ppo;
    // A large minibatch is differentiated in sixteenths, one to a thread, but never less than an episode.
    let replayed = (steps / (16 * scene.ppo.minibatches) as f64).max(scene.epochs as f64)
        * rayon::current_num_threads().min(16) as f64;
    let parts = [
        (
            "weights (envs, host)",
            PARAMETER_BYTES * scene.envs as f64 * catalog.fully_grown(Plan::parameters) as f64,
        ),
        (
            "activations (training.batch_size, host)",
            if on_cpu { at_once as f64 * working_bytes(scene, &catalog) } else { 0.0 },
        ),
        ("the rollout (envs, epochs)", steps * step_bytes(scene)),
        ("the update (envs, epochs, ppo.minibatches)", if learns { replayed * REPLAY_BYTES } else { 0.0 }),
        (
            "the batch order (training.batches_per_epoch)",
            8.0 * (batch * scene.training.batches_per_epoch.unwrap_or(0)) as f64,
        ),
        ("data (data.source)", data.examples as f64 * data.shape.len() as f64),
    ];
    refuse_past_memory(&parts)
}

/// `parts` has each use of memory, and its bytes.
fn refuse_past_memory(parts: &[(&str, f64)]) -> Result<()> {
    let needed: f64 = parts.iter().map(|(_, bytes)| bytes).sum();
    let available = memory_limit();
    if needed > available {
        let largest = parts.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(name, _)| name);
        refuse!(
            "this scene needs an estimated {:.1} GB of memory, and {:.1} GB is available; the largest part is {largest}",
            needed / GIGABYTE,
            available / GIGABYTE
        );
    }
    Ok(())
}

/// The least of the machine's memory, the control group's and the process's limits, and 1 TB.
fn memory_limit() -> f64 {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let after = |text: &str, label: &str| {
        text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse::<f64>().ok())
    };
    let (limits, groups) = (read("/proc/self/limits"), read("/proc/self/cgroup"));
    let group = std::path::Path::new(groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/"));
    let group_limits = group
        .ancestors()
        .map(|group| after(&read(&format!("/sys/fs/cgroup{}/memory.max", group.display())), ""));
    let own = [
        after(&read("/proc/meminfo"), "MemTotal:").map(|kilobytes| kilobytes * 1024.0),
        after(&limits, "Max address space"),
        after(&limits, "Max data size"),
    ];
    own.into_iter().chain(group_limits).flatten().fold(1024.0 * GIGABYTE, f64::min)
}
