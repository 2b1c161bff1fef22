//! Builds a scene in code, adds a system to the schedule, and plugs in a controller.
//!
//!     cargo run --release --example custom

use esper_sim::bevy_ecs::prelude::{Query, Res};
use esper_sim::lifecycle::{Action, SeedStage, Style, Target, Tempo};
use esper_sim::scene::{Blueprint, Host, Scene, Slot};
use esper_sim::{
    Clock, Controller, Decision, EpochSet, Observations, Options, Result, Simulation, Situation,
};

/// Takes one seed as far as the masks allow.
struct Eager;

impl Controller for Eager {
    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        let (slot, blueprint) = (0, Blueprint::Depthwise);
        let germinate = Action::Germinate {
            slot,
            blueprint,
            style: Style::LinearAdd,
            tempo: Tempo::Fast,
            target: Target::Full,
        };
        let wishes = [germinate, Action::Advance { slot }, Action::Fossilize { slot }];
        let choose = |situation: Situation| {
            let legal = wishes.into_iter().find(|&action| situation.masks.allows(action));
            Decision::new(legal.unwrap_or(Action::Wait), "the first legal wish")
        };
        Ok(observations.situations().map(choose).collect())
    }
}

fn count_fossils(clock: Res<Clock>, seeds: Query<&SeedStage>) {
    let fossils = seeds.iter().filter(|&&stage| stage == SeedStage::Fossilized).count();
    println!("epoch {}: {fossils} fossils", clock.epoch);
}

fn main() -> Result<()> {
    let mut scene = Scene::default();
    (scene.envs, scene.epochs) = (4, 10);
    scene.host = Host::cnn([8, 16], 1);
    scene.slots = vec![Slot::new("middle", 0)];

    let mut simulation = Simulation::new(&scene, &Options::default())?;
    simulation.set_controller(Eager);
    simulation.add_systems(EpochSet::Advance, count_fossils);
    for outcome in simulation.run_round()? {
        println!("accuracy {:.1} with {} added parameters", outcome.accuracy, outcome.added_parameters);
    }
    Ok(())
}
