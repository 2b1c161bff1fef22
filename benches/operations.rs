//! Counts libtorch operations, which on a GPU are what an epoch costs. It needs no GPU.

use esper_sim::internals::Counts;
use esper_sim::scene::{Kernels, Scene};
use esper_sim::{Devices, Options, Result, Simulation};

fn main() -> Result<()> {
    println!(
        "| Seeds | Cohort | Operations an epoch | An env-step | Waits an epoch |\n|---|---|---|---|---|"
    );
    let rows = [
        ("branches under Schedule", "tiny", None),
        ("branches under Random", "tiny", Some(("controller", "Random"))),
        ("reshaping under Random", "reshaping", None),
        ("both under Random", "reshaping", Some(("blueprints", "None"))),
    ];
    for (name, file, setting) in rows {
        for cohort in [1, 8, 64] {
            let mut scene = Scene::load(format!("scenes/bench/{file}.ron"))?;
            setting.map_or(Ok(()), |(key, value)| scene.set(key, value))?;
            (scene.envs, scene.engine.cohort, scene.engine.kernels) =
                (cohort, Some(cohort), Kernels::Libtorch);
            let mut simulation = Simulation::new(&scene, &Options::default().devices(Devices::cpu()))?;
            let mut round = Ok(());
            let Counts { operations, waits } = Counts::of(|| round = simulation.run_round().map(drop));
            let [operations, waits] =
                round.map(|()| [operations, waits].map(|count| count as usize / scene.epochs))?;
            println!("| {name} | {cohort} | {operations} | {} | {waits} |", operations / cohort);
        }
    }
    Ok(())
}
