//! The score of a host that is left as it is, which a run's scores are read against.

use esper_base::Result;

use crate::control::controller_for;
use crate::scene::{ControllerKind, PolicyKind, Scene};
use crate::sim::Simulation;
use crate::task::Task;

/// A run of one task plays an unchanged host for this many of its own episodes.
const EPISODES_FOR_ONE: usize = 16;
/// Their mean does not drift, as hosts are new in each round, so a run needs no more than these.
const ENOUGH: usize = 32;

/// A round's first host, on that round's batches.
pub(super) fn unchanged_host(scene: &Scene, task: &Task) -> Result<Simulation> {
    let mut scene = scene.played_by(ControllerKind::Static);
    // Nothing needs probing.
    (scene.envs, scene.ppo.policy) = (1, PolicyKind::Flat);
    let controller = controller_for(&scene)?;
    Ok(Simulation::assemble(scene, task.clone(), controller))
}

/// Whether a run of one task plays an unchanged host in `round`. It cannot depend on `rounds`, which may be raised.
pub(super) fn is_due(scene: &Scene, round: usize) -> bool {
    let counted = match scene.controller {
        ControllerKind::Static => return false,
        ControllerKind::Ppo => round,
        // A rule's first round is often all that is wanted: one training, or a benchmark.
        _ => round - 1,
    };
    let played = |rounds: usize| (rounds * scene.envs).div_ceil(EPISODES_FOR_ONE).min(rounds).min(ENOUGH);
    counted > 0 && played(counted) > played(counted - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unchanged_hosts_are_a_small_and_bounded_share_of_a_run() {
        let rounds = |controller, envs| {
            let scene = Scene { controller, envs, ..Scene::default() };
            (1..=1_000).filter(|&round| is_due(&scene, round)).collect::<Vec<_>>()
        };
        assert_eq!(rounds(ControllerKind::Ppo, 64), Vec::from_iter(1..=32));
        assert_eq!(rounds(ControllerKind::Ppo, 4), Vec::from_iter((1..=125).step_by(4)));
        assert_eq!(rounds(ControllerKind::Random, 16), Vec::from_iter(2..=33));
        assert_eq!(rounds(ControllerKind::Static, 16), [0; 0]);
    }
}
