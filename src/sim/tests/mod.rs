//! The real schedule, on real data.

mod governor;
mod inspection;
mod lifecycle;
mod probes;
mod reshaping;
#[cfg(feature = "libtorch")]
mod residence;
mod runs;
mod stepping;
mod turns;

use super::components::Parameters;
use super::*;
use crate::control::Decision;
use crate::lifecycle::{Action, SlotView};
use crate::testing::{self, scene};

const GROW_ALL: &str = r#"controller=Schedule([(slot: "early", blueprint: ConvLight), (slot: "mid", blueprint: Depthwise), (slot: "late", blueprint: Norm)])"#;

fn simulation(scene: &Scene) -> Simulation {
    Simulation::assemble(scene.clone(), testing::task(scene), controller_for(scene).unwrap())
}

/// Takes, in every environment, the action that a function of the first one's situation gives.
struct Scripted<F>(F);

impl<F: FnMut(crate::Situation) -> Action + Send + Sync + 'static> Controller for Scripted<F> {
    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        Ok(vec![
            Decision::new((self.0)(observations.situation(0)), "scripted");
            observations.situations().len()
        ])
    }
}

impl Simulation {
    fn learner(&self) -> Option<std::sync::RwLockReadGuard<'_, crate::ppo::Learner>> {
        self.world.resource::<ActiveController>().trainee().map(|trainee| trainee.learner.read())
    }

    /// The first environment's slots as the last epoch observed them.
    fn slots(&self) -> Vec<SlotView> {
        self.observations().situation(0).slots.to_vec()
    }

    fn run_epochs(&mut self, count: usize) {
        (0..count).for_each(|_| self.run_epoch().unwrap());
    }

    /// Of the first environment's host, or of its seed in `slot`.
    fn weights(&mut self, slot: Option<usize>) -> Mut<'_, Weights> {
        let mut weights = self.unfetched_weights(slot);
        weights.fetch().unwrap();
        weights
    }

    fn unfetched_weights(&mut self, slot: Option<usize>) -> Mut<'_, Weights> {
        let mut query = self.world.query::<(Option<&Environment>, Option<&Place>, &mut Parameters)>();
        let wanted =
            (slot.is_none().then_some(Environment { index: 0 }), slot.map(|slot| Place { env: 0, slot }));
        query
            .iter_mut(&mut self.world)
            .find(|(env, place, _)| (env.copied(), place.copied()) == wanted)
            .unwrap()
            .2
            .map_unchanged(|parameters| &mut parameters.0)
    }

    /// The events of the rest of the round.
    fn round_events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while events.is_empty() || !self.clock().is_last_epoch() {
            self.run_epoch().unwrap();
            events.extend_from_slice(self.events());
        }
        events
    }
}
