//! Groups of channels, and the two edits.

use esper_base::random::{Key, Purpose, Stream};
use esper_base::testing::assert_close;
use esper_network::{Graft, IndexMap, Layout, Module, Network, Role, SeedKey, Weights};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::backends::{backends, network, train};
use crate::lifecycle::Blend;
use crate::scene::Blueprint::{self, Deepen, Narrow, Widen};
use crate::task::Task;
use crate::testing::{self, TEXT, scene};

pub(super) const EVERYWHERE: &str = "slots=Everywhere & blueprints=None & reuse_slots=true";
const MOBILE: &str = r#"host=Layers([Conv(4, stride: 2), BatchNorm, HardSwish, Residual([Conv(12, 1), Relu6, Depthwise(3), BatchNorm,
    Gated([Mean, Linear(3), Relu, Linear(12), Sigmoid]), Conv(4, 1)]), MaxPool(4), Flatten, Linear("classes")])"#;
const GROUPED: &str = r#"host=Layers([Conv(8), GroupNorm(2), Relu, Conv(12, groups: 4), LayerNorm, Concat([[], [Conv(2, 1), Gelu]]),
    Conv(6, stride: 3), GroupNorm(1), Flatten, Linear("classes")])"#;
/// One of each kind.
pub(crate) const HOSTS: [&[&str]; 6] = [
    &["host=Cnn(widths: [4, 6], kernel: 3)"],
    &["host=ResNet(widths: [4, 6], blocks: 1)"],
    &["host=Mlp(widths: [8, 6])"],
    &[TEXT[0], "host=Transformer(dim: 12, layers: 1, heads: 2, context: 8)"],
    &[MOBILE],
    &[GROUPED],
];

fn task(settings: &[&str]) -> Task {
    testing::task(&scene(&[settings, &[EVERYWHERE]].concat()))
}

pub(super) fn stream(seed: u64) -> Stream {
    Key::of_run(seed).stream(Purpose::Tests)
}

/// A host's layout and stored weights, which follow each edit.
struct Edited {
    layout: Layout,
    weights: Weights,
    alphas: Vec<f32>,
}

impl Edited {
    fn new(task: &Task, weights: Weights) -> Self {
        Self {
            layout: Layout::new(task.catalog.clone()),
            weights,
            alphas: vec![0.0; task.catalog.slots.len()],
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut Layout)) {
        let old = self.layout.stored(Module::Host).unwrap();
        change(&mut self.layout);
        let new = self.layout.stored(Module::Host).unwrap();
        self.layout
            .follow([&old, &new], &mut self.weights, &mut stream(new.graph.parameters() as u64))
            .unwrap();
        let graft = |key| {
            let graph = self.layout.stored(Module::Branch(key)).unwrap().graph;
            Graft { key, bare: graph.clone(), graph, role: Role::Blended, alpha: 1.0, weights: () }
        };
        let seeds = self.layout.extent().branches.into_iter().map(graft).collect();
        assert_eq!(self.layout.size(), Network { seeds, ..Network::alone(0, new.graph.clone(), ()) }.size());
    }

    /// Whether it could.
    fn germinate(&mut self, slot: usize, blueprint: Blueprint) -> bool {
        let key = SeedKey::new(slot, blueprint, Blend::Add);
        self.alphas[slot] = 0.0;
        self.layout
            .units_for(key, None)
            .map(|units| self.edit(|layout| layout.germinate(key, units)))
            .is_some()
    }

    fn running(&self, env: usize) -> Network<Weights> {
        let [stored, running] =
            [self.layout.stored(Module::Host), self.layout.running(Module::Host, &self.alphas)]
                .map(Result::unwrap);
        Network::alone(
            env,
            running.graph.clone(),
            IndexMap::between(&stored, &running).carry(&self.weights).unwrap(),
        )
    }

    fn logits(&self, task: &Task) -> Vec<f32> {
        task.trainer.logits(self.running(0).borrowed())
    }
}

/// A network after a random sequence of edits, with some of them part of the way in, and with branches in these `roles`.
pub(crate) fn edited_at_random(
    task: &Task,
    env: usize,
    roles: &[Role],
    stream: &mut Stream,
) -> Network<Weights> {
    let (mut edited, slots) = (Edited::new(task, network(task, env, &[]).host), task.catalog.slots.len());
    let mut branches = Vec::new();
    for slot in (0..3 * slots).map(|turn| turn % slots) {
        match edited.layout.seed(slot) {
            None if stream.random_bool(0.6) => {
                let blueprint = *task.catalog.menu.offered.choose(stream).unwrap();
                let usage = (0..4_096).map(|_| stream.random()).collect();
                edited.layout.rank(usage, 0);
                if edited.germinate(slot, blueprint) {
                    edited.alphas[slot] = *[0.0, 0.4, 0.7, 1.0].choose(stream).unwrap();
                    branches.extend((!blueprint.reshapes()).then_some((slot, blueprint)));
                }
            }
            Some(key) if key.blueprint.reshapes() && stream.random_bool(0.5) => match stream.random_bool(0.7)
            {
                true => edited.edit(|layout| assert!(layout.fossilize(slot))),
                false => edited.edit(|layout| layout.prune(slot)),
            },
            _ => {}
        }
    }
    let mut network = edited.running(env);
    branches.sort_unstable();
    for (slot, blueprint) in branches {
        let role = *roles.choose(stream).unwrap();
        let key = SeedKey::new(
            slot,
            blueprint,
            if role == Role::Isolated { Blend::Add } else { *Blend::ALL.choose(stream).unwrap() },
        );
        let built = |blend| {
            edited.layout.graph(Module::Branch(SeedKey { blend, ..key }), Some(&edited.alphas)).unwrap()
        };
        let weights = Weights::new(&built(key.blend), self::stream(stream.random()));
        network.seeds.push(Graft {
            key,
            graph: built(key.blend),
            bare: built(Blend::Add),
            role,
            alpha: 0.6,
            weights,
        });
    }
    network
}

#[test]
fn every_group_that_can_change_gets_a_slot_and_changes_in_steps_that_its_layers_allow() {
    let expected = [
        "block0.conv 4/1, block1.conv 6/1",
        "stage0.block0.conv1 4/1, stem.conv 4/1, stage1.block0.conv1 6/1, stage1.block0.conv2 6/1",
        "block0.linear 8/1, block1.linear 6/1",
        "block0.qkv 12/6, block0.fc1 48/1, embedding 12/1",
        "linear1 3/1, conv2 12/1, conv1 4/1",
        "conv1 8/4, conv2 12/4, conv3 2/1, conv4 6/1",
    ];
    for (host, expected) in HOSTS.into_iter().zip(expected) {
        let catalog = task(host).catalog;
        let describe = |slot: usize| {
            let group = &catalog.template.groups[catalog.group_at(slot).unwrap()];
            format!("{} {}/{}", catalog.slots[slot], group.channels, group.step())
        };
        assert_eq!((0..catalog.slots.len()).map(describe).collect::<Vec<_>>().join(", "), expected);
    }
    let deep = scene(&["host=ResNet(widths: [2, 3, 4], blocks: 30)", EVERYWHERE]);
    assert!(deep.slots.len() == 64 && deep.slots.last().unwrap().name == "stage2.block0.conv2");
}

#[test]
fn a_host_that_was_widened_or_narrowed_everywhere_has_the_graph_of_one_written_so() {
    for (narrow, wide) in [
        ("Cnn(widths: [4, 5], kernel: 3)", "Cnn(widths: [8, 10], kernel: 3)"),
        ("ResNet(widths: [4, 6], blocks: 2)", "ResNet(widths: [8, 12], blocks: 2)"),
        ("Mlp(widths: [5, 4])", "Mlp(widths: [10, 8])"),
        (
            "Transformer(dim: 8, layers: 2, heads: 2, context: 8)",
            "Transformer(dim: 16, layers: 2, heads: 4, context: 8)",
        ),
        (
            "Layers([Conv(4), GroupNorm(2), Depthwise(), Concat([[Conv(6, groups: 2)], []]), Flatten, Linear(10)])",
            "Layers([Conv(8), GroupNorm(2), Depthwise(), Concat([[Conv(12, groups: 2)], []]), Flatten, Linear(10)])",
        ),
    ] {
        let data = if narrow.starts_with("Transformer") { TEXT[0] } else { "data.source=Demo" };
        let [narrow, wide] = [narrow, wide].map(|host| task(&[data, &format!("host={host}")]));
        for (from, blueprint, to) in [(&narrow, Widen, &wide), (&wide, Narrow, &narrow)] {
            let mut edited = Edited::new(from, network(from, 0, &[]).host);
            for slot in 0..from.catalog.slots.len() {
                assert!(edited.germinate(slot, blueprint));
                edited.edit(|layout| assert!(layout.fossilize(slot)));
            }
            assert!(
                edited.running(0).graph.is_like(&to.catalog.host),
                "{blueprint:?} of {:?}",
                from.catalog.slots
            );
        }
    }
}

/// An alpha of 0 leaves a seed's channels out of the graph, so this tries alphas that are all but 0 and 1.
#[test]
fn the_output_moves_smoothly_as_a_seed_comes_in_and_a_fossil_changes_nothing() {
    for (host, init) in
        HOSTS.into_iter().flat_map(|host| ["Random", "Paired", "Net2Net"].map(|init| (host, init)))
    {
        let settings = [host, &[EVERYWHERE, "training.batches_per_epoch=3"]].concat();
        let (scene, task) = (scene(&settings), task(&[host, &[&format!("channel_init={init}")]].concat()));
        let mut trained = [network(&task, 0, &[])];
        train(&task, &scene, &mut trained);
        for (slot, blueprint) in
            (0..scene.slots.len()).flat_map(|slot| [Widen, Narrow, Deepen].map(|own| (slot, own)))
        {
            let (mut edited, what) =
                (Edited::new(&task, trained[0].host.clone()), (host, init, slot, blueprint));
            let before = edited.logits(&task);
            assert!(edited.germinate(slot, blueprint), "{what:?}");
            let [off, nearly_off, nearly_on, on] = [0.0, 1e-6, 1.0 - 1e-6, 1.0].map(|alpha| {
                edited.alphas[slot] = alpha;
                edited.logits(&task)
            });
            assert_eq!(off, before, "{what:?}");
            assert_close(&nearly_off, &off, 1e-4, what);
            assert_close(&nearly_on, &on, 1e-4, what);
            // A new block, and a pair whose outgoing weights cancel, start by changing nothing.
            let is_neutral =
                blueprint == Deepen || blueprint == Widen && init == "Paired" && host == HOSTS[0];
            if is_neutral {
                assert_close(&on, &off, 1e-4, what);
            } else if init != "Paired" {
                assert_ne!(on, off, "{what:?}");
            }
            let mut pruned = Edited {
                layout: edited.layout.clone(),
                weights: edited.weights.clone(),
                alphas: edited.alphas.clone(),
            };
            pruned.edit(|layout| layout.prune(slot));
            assert_eq!(pruned.weights, trained[0].host, "{what:?}");
            edited.edit(|layout| assert!(layout.fossilize(slot)));
            assert_eq!(edited.logits(&task), on, "{what:?}");
        }
    }
}

#[test]
fn a_narrowing_takes_the_channels_of_least_use_wherever_they_lie() {
    let task = task(&["host=Layers([Conv(4, stride: 7), BatchNorm, Flatten, Linear(10)])"]);
    let mut weights = network(&task, 0, &[]).host;
    let numbered =
        |start: f32, length: usize| (0..length).map(|index| start + index as f32).collect::<Vec<_>>();
    (weights.values, weights.statistics) = (numbered(0.0, 218), numbered(0.0, 8));
    (weights.momentum, weights.variance) = (numbered(1e3, 218), numbered(2e3, 218));
    let mut edited = Edited::new(&task, weights);
    // The input's one channel has the first id.
    edited.layout.rank(vec![0.0, 0.0, 0.1, 5.0, 0.2, 4.0], 0);
    assert!(edited.germinate(0, Narrow));
    edited.edit(|layout| assert!(layout.fossilize(0)));
    let head =
        (0..10).flat_map(|class| [4..8, 12..16].into_iter().flatten().map(move |at| 48 + 16 * class + at));
    let kept: Vec<usize> =
        (9..18).chain(27..36).chain([37, 39, 41, 43, 45, 47]).chain(head).chain(208..218).collect();
    let Weights { values, momentum, variance, statistics, .. } = &edited.weights;
    for (numbers, start) in [(values, 0.0), (momentum, 1e3), (variance, 2e3)] {
        assert_eq!(*numbers, kept.iter().map(|&index| start + index as f32).collect::<Vec<_>>());
    }
    assert_eq!(*statistics, [1.0, 3.0, 5.0, 7.0]);
}

#[test]
fn deepen_copies_a_neighbouring_block_or_else_the_layer_before() {
    for (host, slot, expected) in [
        (HOSTS[0], 1, "Conv 3x3, BatchNorm, Relu, Conv 3x3, BatchNorm"),
        (HOSTS[1], 1, "Conv 3x3, BatchNorm, Relu, Conv 3x3, BatchNorm"),
        (HOSTS[2], 0, "Linear, Relu, Linear"),
        (HOSTS[3], 2, "LayerNorm, Linear, Gelu, Linear"),
        (
            HOSTS[4],
            2,
            "Linear, Clip, Conv 3x3, 12 groups, BatchNorm, Mean, Linear, Relu, Linear, Sigmoid, Mul, Linear",
        ),
    ] {
        let catalog = task(host).catalog;
        let layers = catalog
            .branch(SeedKey::new(slot, Deepen, Blend::Add))
            .nodes
            .iter()
            .map(|node| node.layer.to_string());
        assert_eq!(layers.collect::<Vec<_>>().join(", "), expected);
    }
}

#[test]
fn frozen_parameters_have_no_gradient_and_hosts_of_many_shapes_share_a_cohort_on_every_back_end() {
    let mut reference = None;
    for backend in backends() {
        let scene =
            scene(&[backend, HOSTS[1][0], EVERYWHERE, "envs=5 & engine.cohort=5 & training.weight_decay=0"]);
        let task = testing::task(&scene);
        let mut networks =
            [1, 2, 1, 3, 2].map(|seed| edited_at_random(&task, 0, &[Role::Blended], &mut stream(seed)));
        for network in &mut networks[2..] {
            network.rates = (0..network.graph.parameters()).map(|index| f32::from(index % 3 != 0)).collect();
        }
        let before = networks.clone();
        let reports = train(&task, &scene, &mut networks);
        for ((network, before), report) in networks.iter().zip(before).zip(&reports).skip(2) {
            let is_still = |index: usize| {
                network.host.values[index] == before.host.values[index] && report.gradient[index] == 0.0
            };
            assert!(
                (0..network.rates.len()).step_by(3).all(is_still)
                    && network.host.values != before.host.values
            );
        }
        for (report, expected) in reports.iter().zip(&*reference.get_or_insert_with(|| reports.clone())) {
            assert_close(&report.gradient, &expected.gradient, 1e-3, backend);
        }
    }
}
