use esper_base::testing::assert_close;
use esper_network::{Folded, Graph, Network, Role, Weights};

use super::backends::{BACKENDS, backends, network, train, validate, without};
use crate::lifecycle::Blend::Add;
use crate::scene::Blueprint::{Norm, Widen, WidenSmall};
use crate::task::Task;
use crate::testing::{self, scene};

const OFFERS: &str = "blueprints=[Widen, WidenSmall]";

fn tensor<'a>(graph: &Graph, numbers: &'a [f32], name: &str) -> &'a [f32] {
    &numbers[graph.tensors.iter().find(|tensor| tensor.name == name).unwrap().range.clone()]
}

/// The rows of `left` and `right`, side by side.
fn beside(left: &[f32], right: &[f32], rows: usize) -> Vec<f32> {
    let halves = left.chunks(left.len() / rows).zip(right.chunks(right.len() / rows));
    halves.flat_map(|(left, right)| [left, right].concat()).collect()
}

/// `numbers` of a host of widths 4, 5 with `Widen` in both slots, as those of a host of widths 8, 10.
fn folded(task: &Task, grown: &Network<Weights>, numbers: fn(&Weights) -> &[f32]) -> Vec<f32> {
    let host = |name: &str| tensor(&task.catalog.host, numbers(&grown.host), name);
    let seed = |slot: usize, name: &str| {
        tensor(task.catalog.seed(grown.seeds[slot].key), numbers(&grown.seeds[slot].weights), name)
    };
    let norm = |block: usize| {
        let part = |part| {
            [host(&format!("block{block}.norm.{part}")), seed(block, &format!("norm1.{part}"))].concat()
        };
        ["weight", "bias"].map(part).concat()
    };
    [
        [host("block0.conv.weight"), seed(0, "conv.weight")].concat(),
        norm(0),
        beside(host("block1.conv.weight"), seed(0, "out.weight"), 5),
        beside(seed(1, "conv.weight"), seed(1, "from_slot0.weight"), 5),
        norm(1),
        beside(host("head.linear.weight"), seed(1, "out.weight"), 10),
        host("head.linear.bias").to_vec(),
    ]
    .concat()
}

#[test]
fn a_widened_host_computes_and_learns_as_a_wide_one_does() {
    let training = "training=(batch_size: 19, batches_per_epoch: 3, weight_decay: 0, max_grad_norm: 1e30)";
    for backend in backends() {
        let [narrow, wide] = ["[4, 5]", "[8, 10]"].map(|widths| {
            scene(&[backend, training, OFFERS, &format!("host=Cnn(widths: {widths}, kernel: 3)")])
        });
        let tasks = [&narrow, &wide].map(testing::task);
        let mut grown = [network(&tasks[0], 0, &[0, 1].map(|slot| (slot, Widen, Add, Role::Blended, 1.0)))];
        let mut plain = [network(&tasks[1], 0, &[])];
        plain[0].host.values = folded(&tasks[0], &grown[0], |weights| &weights.values);
        let losses = [train(&tasks[0], &narrow, &mut grown), train(&tasks[1], &wide, &mut plain)];
        assert_close(&[losses[0][0].loss], &[losses[1][0].loss], 1e-5, backend);
        assert_close(
            &folded(&tasks[0], &grown[0], |weights| &weights.momentum),
            &plain[0].host.momentum,
            1e-4,
            backend,
        );
        let logits = [(&tasks[0], &grown), (&tasks[1], &plain)]
            .map(|(task, one)| task.trainer.logits(without(&one[0], 0)));
        assert_close(&logits[0], &logits[1], 1e-4, backend);
    }
}

#[test]
fn a_widening_in_training_or_at_alpha_0_changes_nothing_else_and_one_in_training_learns() {
    for backend in backends() {
        let scene = scene(&[backend, OFFERS, "host.kernel=3", "training.batches_per_epoch=2"]);
        let task = testing::task(&scene);
        let with = |role, poison: Option<f32>| {
            let seeds = [
                (0, Widen, Add, Role::Blended, 0.7),
                (1, WidenSmall, Add, role, 0.0),
                (2, Widen, Add, Role::Blended, 0.5),
            ];
            let mut network = network(&task, 0, &seeds);
            poison.into_iter().for_each(|poison| network.seeds[1].weights.values.fill(poison));
            network
        };
        let (mut absent, start) = (with(Role::Blended, None), with(Role::Isolated, None));
        absent.seeds.remove(1);
        let mut networks = [
            absent,
            with(Role::Isolated, None),
            with(Role::Isolated, Some(f32::NAN)),
            with(Role::Blended, None),
        ];
        networks.chunks_mut(1).for_each(|network| drop(train(&task, &scene, network)));
        let others = |network: &Network<Weights>| {
            [&network.host, &network.seeds[0].weights, &network.seeds[network.seeds.len() - 1].weights]
                .map(Weights::clone)
        };
        for (index, network) in networks.iter().enumerate() {
            assert!(others(network) == others(&networks[0]), "{backend}, network {index}");
        }
        assert_eq!(validate(&task, &networks[3..], &[0]), validate(&task, &networks[..1], &[0]));
        let graph = task.catalog.seed(start.seeds[1].key);
        for name in graph.tensors.iter().map(|tensor| &tensor.name) {
            let [before, after] =
                [&start, &networks[1]].map(|network| tensor(graph, &network.seeds[1].weights.values, name));
            assert_ne!(before, after, "{backend}: {name}");
        }
    }
}

/// libtorch never folds, so it is the reference.
#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn widenings_fold_into_their_layers_where_that_computes_the_same() {
    let two_at_one_place = r#"slots=[(name: "a", block: 0), (name: "b", block: 0), (name: "c", block: 1)]"#;
    let written = |between: &str| {
        let start = format!(r#"Conv(3), {between}, Slot("a"), Conv(5, stride: 2), Relu, Slot("b")"#);
        format!(r#"host=Layers([{start}, Flatten, Linear(6), Tanh, Slot("c"), Linear("classes")])"#)
    };
    let [separable, grouped, dropped] =
        ["BatchNorm, Gelu, Depthwise(3), BatchNorm", "GroupNorm(1)", "Dropout(0.2)"].map(written);
    let cases = [
        ("host.kernel=3", [Widen, WidenSmall, Widen], 1.0, true),
        ("host.kernel=3", [Widen, Norm, Widen], 1.0, true),
        ("host.kernel=3", [Widen, Widen, Widen], 0.9, false),
        ("host=Mlp(widths: [5, 3, 4])", [WidenSmall, Widen, Widen], 1.0, true),
        (two_at_one_place, [Widen, WidenSmall, Widen], 1.0, true),
        (two_at_one_place, [Widen, Norm, Widen], 1.0, false),
        (&separable, [Widen, Widen, WidenSmall], 1.0, true),
        (&grouped, [Widen, Widen, Widen], 1.0, false),
        (&dropped, [Widen, Widen, Widen], 1.0, false),
    ];
    for (host, blueprints, alpha, folds) in cases {
        let [ours, theirs] = BACKENDS.map(|backend| {
            let settings = ["training.batches_per_epoch=2", "training.lr=0.02", "host.kernel=3", host];
            let scene = scene(&[&[backend, "blueprints=[Widen, WidenSmall, Norm]"], &settings[..]].concat());
            let task = testing::task(&scene);
            let seeds = [0, 1, 2].map(|slot| (slot, blueprints[slot], Add, Role::Blended, alpha));
            let mut grown = [network(&task, 0, &seeds)];
            assert_eq!(Folded::new(&task.catalog, &grown[0]).is_some(), folds, "{host} {blueprints:?}");
            train(&task, &scene, &mut grown);
            let whole = without(&grown[0], 0);
            let [momentum, statistics] =
                [whole.parts(|weights| &weights.momentum), whole.parts(|weights| &weights.statistics)];
            [momentum.concat(), statistics.concat(), task.trainer.logits(without(&grown[0], 0))]
        });
        ours.iter()
            .zip(&theirs)
            .for_each(|(ours, theirs)| assert_close(ours, theirs, 2e-4, (host, blueprints)));
    }
}
