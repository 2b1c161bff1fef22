//! `grow --retrain`: the shape that growth found, trained as a plain network from the start.

use std::path::Path;

use esper_base::Result;
use esper_network::Extent;

use crate::episode::Decider;
use crate::run::Cadence;
use crate::run::episode_checkpoint::EpisodeCheckpoint;
use crate::scene::{ControllerKind, Scene};
use crate::sim::Simulation;
use crate::task::Task;

pub(super) const RETRAIN_PROGRESS: &str = ".retrain.progress";

/// Trains a network of this `shape` on the growth's own batches, or carries on with the one in `out`. `ended` hears of
/// each epoch, and whether it ran now.
pub(super) fn retrain(
    (scene, task): (&Scene, &Task),
    shape: &Extent,
    (out, fingerprint): (&Path, &str),
    ended: &dyn Fn(bool),
) -> Result<Simulation> {
    // A growth that is played again on another CPU may find another shape.
    let (file, fingerprint) = (out.join(RETRAIN_PROGRESS), format!("{fingerprint} {shape:?}"));
    let mut simulation = Decider::Rule(ControllerKind::Static).episode(scene, task, 1)?;
    simulation.inherit(shape.clone());
    let resumed = EpisodeCheckpoint::resume(&file, &fingerprint, &mut simulation);
    let (mut checkpoint, replayed) = resumed.unwrap_or_else(|| {
        simulation.skip_to(1, true);
        simulation.transcribe(Vec::new());
        (EpisodeCheckpoint::new(&fingerprint), Vec::new())
    });
    replayed.iter().for_each(|_| ended(false));
    let mut cadence = Cadence::default();
    for _ in replayed.len()..scene.epochs {
        checkpoint.run_epoch(&mut simulation)?;
        cadence.save_if_due(|| checkpoint.save(&file, &mut simulation))?;
        ended(true);
    }
    Ok(simulation)
}
