//! Counts libtorch operations, which on a GPU are what an epoch costs. It needs no GPU.

use esper_sim::internals::count_operations;
use esper_sim::scene::{ControllerKind, Kernels, Scene};
use esper_sim::{Devices, Options, Result, Simulation};

fn main() -> Result<()> {
    println!("| `tiny` under | Cohort | Operations an epoch | An env-step |\n|---|---|---|---|");
    for random in [false, true] {
        for cohort in [1, 8, 64] {
            let mut scene = Scene::load("scenes/bench/tiny.ron")?;
            (scene.envs, scene.engine.cohort, scene.engine.kernels) =
                (cohort, Some(cohort), Kernels::Libtorch);
            if random {
                scene.controller = ControllerKind::Random;
            }
            let mut simulation = Simulation::new(&scene, &Options::default().devices(Devices::cpu()))?;
            let before = count_operations();
            simulation.run_round()?;
            let per_epoch = (count_operations() - before) as usize / scene.epochs;
            println!(
                "| {} | {cohort} | {per_epoch} | {} |",
                if random { "Random" } else { "Schedule" },
                per_epoch / cohort
            );
        }
    }
    Ok(())
}
