//! In libtorch, networks of different shapes run as one.

use esper_base::testing::assert_close;
use esper_network::{Network, Role, Weights};
use esper_torch::Counts;
use rand::RngExt;

use super::backends::{BACKENDS, figures, train, without};
use super::reshaping::{EVERYWHERE, HOSTS, edited_at_random, stream};
use crate::scene::Scene;
use crate::task::{Task, gpu_count};
use crate::testing::{self, LIBTORCH_ON_GPU, scene};

const DROPOUT: &str =
    "host=Layers([Conv(4, stride: 4), Sigmoid, Dropout(0.3), Conv(6), Dropout(0.2), Mean, Linear(10)])";

/// So many networks after random edits, with no weight at its starting value.
fn cohort(settings: &[&str], count: usize) -> (Scene, Task, Vec<Network<Weights>>) {
    let sizes = format!("envs={count} & engine.cohort={count} & training.batch_size=4 & data.validation=8");
    let scene = scene(&[&[EVERYWHERE, &sizes], settings, &[&sizes]].concat());
    let (task, stream) = (testing::task(&scene), &mut stream(3));
    let edited = |env| {
        let mut network =
            edited_at_random(&task, env, &[Role::Blended, Role::Isolated, Role::Frozen], stream);
        let values = network.weights_mut().flat_map(|weights| &mut weights.values);
        values.for_each(|value| *value += stream.random_range(-0.1..0.1));
        network
    };
    let networks = (0..count).map(edited).collect();
    (scene, task, networks)
}

#[test]
fn each_shape_in_a_cohort_gives_what_it_gives_alone() {
    let backend = if gpu_count() > 0 { LIBTORCH_ON_GPU } else { BACKENDS[1] };
    for host in HOSTS.into_iter().chain([&[DROPOUT][..]]) {
        for optimizer in
            ["training.optimizer=Sgd & training.lr=0.01", "training.optimizer=Muon & training.lr=0.0001"]
        {
            let (scene, task, networks) =
                cohort(&[host, &[backend, optimizer, "training.batches_per_epoch=2"]].concat(), 6);
            assert!(networks.iter().any(|network| !network.graph.is_like(&networks[0].graph)));
            let dead = |networks: &[Network<Weights>]| {
                task.trainer
                    .dead_shares(networks.iter().map(|network| without(network, 0)).collect())
                    .unwrap()
            };
            assert_eq!(dead(&networks), networks.chunks(1).flat_map(dead).collect::<Vec<_>>(), "{host:?}");
            let alone = networks.chunks(1).flat_map(|network| figures(&task, &scene, network.to_vec()));
            for (together, alone) in figures(&task, &scene, networks.clone()).iter().zip(alone) {
                for (kind, (together, alone)) in together.iter().zip(&alone).enumerate() {
                    assert_close(together, alone, 1e-3, (host, optimizer, kind));
                }
            }
        }
    }
}

#[test]
fn muon_steps_a_padded_matrix_as_it_steps_the_matrix() {
    let (scene, task, networks) =
        cohort(&[HOSTS[0][0], BACKENDS[1], "training.optimizer=Muon & training.lr=0.05"], 6);
    let (mut together, mut alone) = (networks.clone(), networks.clone());
    train(&task, &scene, &mut together);
    alone.chunks_mut(1).for_each(|network| drop(train(&task, &scene, network)));
    for ((before, together), alone) in networks.iter().zip(together).zip(alone) {
        let matrices = scene.training.step_rule(1.0).hidden_matrices(&before.graph, true);
        assert!(!matrices.is_empty());
        for range in matrices.into_iter().map(|matrix| matrix.range) {
            let step = |after: &Network<Weights>| {
                Vec::from_iter(range.clone().map(|at| after.host.values[at] - before.host.values[at]))
            };
            assert_close(&step(&together), &step(&alone), 1e-2, &range);
        }
    }
}

#[test]
fn a_network_that_is_not_finite_spoils_no_other_shape() {
    let (scene, task, mut networks) =
        cohort(&[HOSTS[5][0], BACKENDS[1], "training.optimizer=Muon & training.lr=0.01"], 5);
    let healthy = figures(&task, &scene, networks.clone());
    networks[0].weights_mut().for_each(|weights| weights.values.fill(f32::NAN));
    assert_eq!(figures(&task, &scene, networks)[1..], healthy[1..]);
}

#[test]
fn no_batch_waits_for_the_device() {
    let recipe = "training.optimizer=Muon & training.lr=0.01 & data.augment=true";
    for host in HOSTS.into_iter().chain([&[DROPOUT][..]]) {
        let recipe = if host == HOSTS[3] { "training.optimizer=Muon & training.lr=0.01" } else { recipe };
        for count in [1, 4] {
            let [short, long] = [1, 3].map(|batches| {
                let batches = format!("training.batches_per_epoch={batches}");
                let (scene, task, mut networks) =
                    cohort(&[host, &[BACKENDS[1], recipe, &batches]].concat(), count);
                Counts::of(|| drop(train(&task, &scene, &mut networks)))
            });
            assert!(short.waits > 0 && long.operations > short.operations, "{host:?}");
            assert_eq!(short.waits, long.waits, "{host:?}");
        }
    }
}

#[test]
fn many_shapes_cost_about_the_operations_and_waits_of_a_few() {
    let reshaping = "blueprints=[Widen, WidenSmall, Narrow, NarrowSmall, Deepen]";
    let settings =
        ["host=Mlp(widths: [8, 6])", reshaping, BACKENDS[1], "training.optimizer=Muon & training.lr=0.01"];
    let [few, many] = [8, 64].map(|count| {
        let (scene, task, networks) = cohort(&settings, count);
        Counts::of(|| drop(figures(&task, &scene, networks)))
    });
    assert!(many.operations < 2 * few.operations && many.waits < 2 * few.waits, "{few:?} and {many:?}");
}
