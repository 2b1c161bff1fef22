//! libtorch leaves weights on its device between epochs.

use super::components::Snapshot;
use super::*;

fn fetch_all(mut networks: Query<(&mut Parameters, &mut Snapshot)>) {
    for (mut weights, mut snapshot) in &mut networks {
        weights.0.fetch().and_then(|()| snapshot.0.fetch()).unwrap();
    }
}

#[test]
fn weights_stay_on_the_device_until_they_are_asked_for() {
    let mut simulation = simulation(&scene(&[GROW_ALL, "engine.kernels=Libtorch"]));
    simulation.run_epoch().unwrap();
    let at_start = simulation.unfetched_weights(None).clone();
    simulation.run_round().unwrap();
    let host = simulation.unfetched_weights(None).clone();
    assert!((&host.values, &host.statistics) == (&at_start.values, &at_start.statistics));
    assert!(host.momentum.iter().all(|&momentum| momentum == 0.0));
    let copy = simulation.networks().unwrap().remove(0).host;
    assert!(copy.on_device.is_none() && copy.values != host.values && copy.momentum != host.momentum);
}

#[test]
fn leaving_them_there_changes_no_bit_through_gates_edits_freezing_and_rollbacks() {
    let common = ["controller=Random", "engine.kernels=Libtorch", "envs=12", "epochs=30", "engine.cohort=6"];
    let cases: [(&[&str], &[&str]); 2] = [
        (
            &[
                "auto_advance=true",
                "training.optimizer=AdamW",
                "training.lr=0.01",
                "blueprints=[Widen, Narrow, Norm]",
            ],
            &["blend: Gate", "SetAlphaTarget", "Widen"],
        ),
        (
            &["auto_advance=true", "training.lr=1e3", "training.max_grad_norm=1e30"],
            &["not finite", "soared", "Blending"],
        ),
    ];
    for (settings, signs) in cases {
        let [left, fetched] = [false, true].map(|fetches| {
            let mut simulation = simulation(&scene(&[&common, settings].concat()));
            if fetches {
                simulation.add_systems(EpochSet::Train, fetch_all);
            }
            format!("{:?} {:?}", simulation.round_events(), simulation.networks().unwrap())
        });
        assert!(left == fetched, "{settings:?}");
        assert!(signs.iter().all(|sign| left.contains(sign)), "{settings:?} does not meet all of {signs:?}");
    }
}

#[test]
fn sixty_four_hosts_that_reshape_at_random_share_their_operations() {
    let mut scene = Scene::load("scenes/bench/reshaping.ron").unwrap();
    (scene.engine.cohort, scene.engine.kernels) = (Some(scene.envs), crate::scene::Kernels::Libtorch);
    let mut simulation = simulation(&crate::task::with_slots(scene.clone()).unwrap());
    let counts = esper_torch::Counts::of(|| drop(simulation.run_round().unwrap()));
    let sizes = simulation.networks().unwrap().into_iter().map(|network| network.graph.parameters());
    assert!(scene.envs == 64 && std::collections::BTreeSet::from_iter(sizes).len() > 20);
    assert!((1..6_000).contains(&(counts.operations / scene.epochs as u64)), "{counts:?}");
}
