//! Times each system of the schedule by itself, inside real epochs, at 4, 64 and 1,024 environments.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode};
use esper_sim::scene::Scene;
use esper_sim::{Devices, EpochSet, Options, Result, Simulation};

/// `quick`, whose untrained policy fills the slots with every kind of seed. The bookkeeping systems
/// do the same work however little the hosts train, so for them training is cut to the least.
fn scene(set: EpochSet, envs: usize) -> Result<Scene> {
    let mut scene = Scene::load("quick")?;
    scene.envs = envs;
    if !matches!(set, EpochSet::Train | EpochSet::Validate) {
        (scene.training.batch_size, scene.training.batches_per_epoch, scene.data.validation) =
            (2, Some(1), Some(16));
    }
    if !matches!(set, EpochSet::Decide | EpochSet::Learn) {
        scene.set("controller", "Random")?;
    }
    Ok(scene)
}

/// The mean time of one run of `set` over a round, and so over every stage of an episode.
fn mean_over_round(simulation: &mut Simulation, set: EpochSet, epochs: usize) -> Result<f64> {
    let before = simulation.seconds_in(set);
    black_box(simulation.run_round()?);
    let runs = match set {
        EpochSet::Spawn | EpochSet::Learn => 1,
        EpochSet::Decide | EpochSet::Act | EpochSet::Advance => epochs - 1,
        _ => epochs,
    };
    Ok((simulation.seconds_in(set) - before) / runs as f64)
}

fn main() {
    let brief = Duration::from_millis(300);
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(brief)
        .measurement_time(brief)
        .configure_from_args();
    for &set in EpochSet::ALL {
        let mut group = criterion.benchmark_group(format!("{set:?}"));
        group.sampling_mode(SamplingMode::Flat);
        let heavy = matches!(set, EpochSet::Train | EpochSet::Validate | EpochSet::Decide | EpochSet::Learn);
        for envs in [4, 64, 1_024] {
            let mut scene = scene(set, envs).expect("a valid scene");
            if heavy && envs > 64 {
                // Eleven whole rounds would take minutes each.
                scene.epochs = 5;
            }
            let mut simulation = None;
            group.bench_function(BenchmarkId::new(format!("{} epochs", scene.epochs), envs), |bencher| {
                let start = || {
                    Simulation::new(&scene, &Options::default().devices(Devices::cpu()))
                        .expect("a simulation")
                };
                let simulation = simulation.get_or_insert_with(start);
                bencher.iter_custom(|rounds| {
                    Duration::from_secs_f64(
                        (0..rounds)
                            .map(|_| mean_over_round(simulation, set, scene.epochs).expect("a round"))
                            .sum(),
                    )
                });
            });
        }
    }
    criterion.final_summary();
}
