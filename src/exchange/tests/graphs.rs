//! Any graph must give the same on every back end, in both exports, and when it is imported again.

use std::collections::BTreeMap;
use std::path::Path;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::random::{self, BATCH, KINDS};
use super::*;
use crate::backend::tests::{BACKENDS, backends, train_on};
use crate::backend::{Pass, passes_for};
use crate::data::{Form, Pick, Shape};
use crate::network::{Draft, INPUT, Layer, Window, written_host};
use crate::random::{Key, Purpose, Stream};
use crate::scene::Slot;
use crate::task::Task;
use crate::tensor::Devices;
use crate::testing::assert_close;

fn stream(number: usize) -> Stream {
    Key::of_run(number as u64).stream(Purpose::DataOrder)
}

/// A task on each back end, whose first step leaves the gradient in the momentum.
fn tasks(draft: &Draft, data: &Dataset, widens: bool) -> Vec<(Scene, Task)> {
    let training = format!("training=(batch_size: {BATCH}, weight_decay: 0, max_grad_norm: 1e30)");
    let offers: &[&str] = match data.form {
        Form::Tokens => &[
            testing::TEXT[0],
            testing::TEXT[1],
            r#"blueprints=[Lora, Custom("own", [Linear(5), Dropout(0.2), LayerNorm, Linear("1x")])]"#,
        ],
        _ if widens => &["blueprints=[Widen, WidenSmall, Norm]"],
        _ => &[
            r#"blueprints=[Attention, Depthwise, Custom("own", [Conv(5), BatchNorm, Silu, Conv("1x", 1)]), Custom("drop", [Dropout(0.2), Conv()])]"#,
        ],
    };
    let task = |backend| {
        let mut scene =
            testing::scene(&[offers, &[backend, &training, "envs=3", "engine.cohort=3"]].concat());
        scene.slots = (0..draft.blocks()).map(|block| Slot::new(format!("slot{block}"), block)).collect();
        let catalog = Catalog::new(&scene, draft.clone(), &data.outline()).unwrap();
        let task = testing::task_with(&scene, catalog, data.clone(), Devices::cpu());
        (scene, task)
    };
    backends().map(task).collect()
}

/// Three networks with seeds that `number` draws, and no weight at its starting value. The first has only blended seeds.
fn networks(task: &Task, number: usize) -> Vec<Network<Weights>> {
    let stream = &mut stream(number);
    let network = |env: usize| {
        let roles = &[Role::Blended, Role::Frozen, Role::Isolated][..=env];
        let seed = |slot| {
            let (blueprint, role) = (*task.catalog.menu.offered.choose(stream)?, *roles.choose(stream)?);
            let blend = if role == Role::Isolated { Blend::Add } else { *Blend::ALL.choose(stream)? };
            stream.random_bool(0.7).then_some((slot, blueprint, blend, role, 0.6))
        };
        let mut network =
            network(task, env, &(0..task.catalog.slots.len()).filter_map(seed).collect::<Vec<_>>());
        for weights in
            [&mut network.host].into_iter().chain(network.seeds.iter_mut().map(|seed| &mut seed.weights))
        {
            weights.values.iter_mut().for_each(|value| *value += stream.random_range(-0.2..0.2));
            weights.statistics.iter_mut().for_each(|value| *value += stream.random_range(0.0..0.4));
        }
        network
    };
    (0..3).map(network).collect()
}

/// Each network's logits and counterfactual losses and, after a step, its loss, gradients and statistics.
fn figures(scene: &Scene, task: &Task, networks: &mut [Network<Weights>]) -> Vec<[Vec<f32>; 4]> {
    let passes: Vec<Pass> = passes_for(&(0..scene.slots.len()).collect::<Vec<_>>());
    let jobs = networks.iter().map(|network| (without(network, 0), passes.clone())).collect();
    let evaluations = task.trainer.evaluate(jobs, Part::Validation).unwrap();
    for (&off, shared) in passes.iter().zip(&evaluations[0]) {
        let jobs = networks.iter().map(|network| (without(network, off), vec![0])).collect();
        let plain = task.trainer.evaluate(jobs, Part::Validation).unwrap();
        assert_close(&[shared.loss()], &[plain[0][0].loss()], 1e-4, "a counterfactual against a plain pass");
    }
    let logits: Vec<_> = networks.iter().map(|network| task.trainer.logits(without(network, 0))).collect();
    let reports = train_on(task, scene, networks, &(0..BATCH).map(Pick::plain).collect::<Vec<_>>());
    let of = |(env, network): (usize, &Network<Weights>)| {
        let all = || [&network.host].into_iter().chain(network.seeds.iter().map(|seed| &seed.weights));
        [
            logits[env].clone(),
            evaluations[env].iter().map(|evaluation| evaluation.loss()).chain([reports[env].loss]).collect(),
            all().flat_map(|weights| weights.momentum.clone()).collect(),
            all().flat_map(|weights| weights.statistics.clone()).collect(),
        ]
    };
    networks.iter().enumerate().map(of).collect()
}

/// Exports the first network into `out`, with what each back end made of it. Returns where they differ.
fn compare((draft, data): &(Draft, Dataset), widens: bool, number: usize, out: &Path) -> Vec<String> {
    let tasks = tasks(draft, data, widens);
    let (scene, Task { catalog, .. }) = &tasks[0];
    let start = networks(&tasks[0].1, number).remove(0);
    let export = Export { calibration: None, scene, catalog, data, network: &start };
    std::fs::create_dir(out).unwrap();
    export.write(out).unwrap();
    let found = tasks.iter().map(|(scene, task)| figures(scene, task, &mut networks(task, number)));
    let found: BTreeMap<&str, _> = backends().zip(found).collect();
    let of_first = |kind: usize| found.iter().map(move |(&backend, networks)| (backend, &networks[0][kind]));
    let imported = imported_logits(&out.join("model.onnx"), data.clone(), BACKENDS[0]);

    let modules: Vec<Module> =
        [export.host()].into_iter().chain(export.seeds().map(|(_, module)| module)).collect();
    let names = modules.iter().flat_map(|module| {
        module.graph.tensors.iter().map(|tensor| format!("{}.{}", module.prefix, tensor.name))
    });
    let examples = |part: Part| match data.form.has_floats() {
        true => json!(data.part(part).floats().collect::<Vec<_>>()),
        false => json!(data.part(part).inputs),
    };
    let expected = json!({
        "inputs": examples(Part::Validation),
        "batch": examples(Part::Train),
        "targets": (0..BATCH).flat_map(|index| data.targets(Part::Train, index)).collect::<Vec<_>>(),
        "tensors": names.collect::<Vec<_>>(),
        "logits": BTreeMap::from_iter(of_first(0).chain([("the import", &imported)])),
        "gradients": BTreeMap::from_iter(of_first(2)),
    });
    write_json(&out.join("expected.json"), &expected).unwrap();

    let kinds = [("logits", 2e-4), ("losses", 2e-4), ("gradients", 2e-3), ("statistics", 2e-4)];
    let mut differences = Vec::new();
    for (backend, networks) in &found {
        for (env, (ours, theirs)) in networks.iter().zip(&found[BACKENDS[1]]).enumerate() {
            for ((kind, tolerance), (ours, theirs)) in kinds.into_iter().zip(ours.iter().zip(theirs)) {
                differences.extend(testing::first_mismatch(ours, theirs, tolerance).map(|at| {
                    format!(
                        "{backend}, host {env}: {kind} {at} is {}, and {} in libtorch",
                        ours[at], theirs[at]
                    )
                }));
            }
        }
    }
    differences
}

/// Rounding can tip a ReLU or a pool's near-tie, or be blown up by a variance near 0. So a graph that differs
/// gets other weights, twice. A wrong kernel would differ with all three, or in many graphs.
fn assert_all_agree(graphs: impl Iterator<Item = (Draft, Dataset)>) {
    assert_all_agree_if(false, graphs);
}

/// With seeds that widen, or with others.
fn assert_all_agree_if(widens: bool, graphs: impl Iterator<Item = (Draft, Dataset)>) {
    let checker = || outside::python("check_graphs.py", "onnx, onnxruntime, safetensors, torch");
    let mut pending: BTreeMap<usize, (Draft, Dataset)> = graphs.enumerate().collect();
    let count = pending.len();
    for draw in 0..3 {
        let (Some(mut check), folder) = (checker(), tempfile::tempdir().unwrap()) else { return };
        let mut differences: Vec<(usize, String)> = Vec::new();
        for (&number, graph) in &pending {
            let found =
                compare(graph, widens, draw * count + number, &folder.path().join(number.to_string()));
            differences.extend(found.into_iter().map(|difference| (number, difference)));
        }
        let (checked, found): (usize, Vec<(usize, String)>) =
            serde_json::from_str(&outside::succeed(check.arg(folder.path()))).unwrap();
        assert_eq!(checked, pending.len());
        differences.extend(found);
        pending.retain(|number, _| differences.iter().any(|(differing, _)| differing == number));
        println!("draw {draw}: {} of {checked} graphs differ: {differences:#?}", pending.len());
        assert!(pending.len() <= [1 + count / 25, 1 + count / 250, 0][draw]);
        if pending.is_empty() {
            break;
        }
    }
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn each_layer_alone_matches_pytorch_forward_and_backward_and_in_both_exports() {
    let graph = |number: usize| {
        let (kind, stream) = (number % KINDS, &mut stream(number));
        let (form, shape) = match kind {
            21 => (Form::Tokens, Shape { height: 1, width: 7, channels: 1 }),
            _ => (Form::FloatPixels, Shape { height: 7, width: 9, channels: 6 }),
        };
        let (data, mut draft) = (random::dataset(form, shape, stream), Draft::new(shape));
        // Its gradient is that of the layer's input.
        let first = if form == Form::Tokens {
            Layer::Embed { vocabulary: 256, channels: 18 }
        } else {
            Layer::linear(6, true)
        };
        let x = draft.named("first", INPUT, first).unwrap();
        let layer = random::layer(kind, draft.shape(x), stream);
        let y = random::add(&mut draft, x, layer, stream).unwrap();
        (random::with_head(draft, y, &data), data)
    };
    // Those with windows or groups are drawn several times.
    assert_all_agree(
        (0..5 * KINDS)
            .filter(|number| *number < KINDS || [0, 1, 3, 11, 12].contains(&(number % KINDS)))
            .map(graph),
    );
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn a_stride_that_leaves_one_column_of_a_grey_image_is_computed_rightly() {
    let shape = Shape { height: 5, width: 3, channels: 1 };
    let (data, mut draft) = (random::dataset(Form::Pixels, shape, &mut stream(0)), Draft::new(shape));
    let window = Window { stride: [1, 2], ..Window::square(3, 1, 0) };
    let x = draft.named("conv", INPUT, Layer::Conv { channels: 7, window, groups: 1, bias: false }).unwrap();
    assert_all_agree([(random::with_head(draft, x, &data), data)].into_iter());
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn a_strided_pointwise_convolution_of_few_channels_is_computed_rightly() {
    let graph = |stride: [usize; 2]| {
        let shape = Shape { height: 6, width: 14, channels: 3 };
        let (data, mut draft) = (random::dataset(Form::Pixels, shape, &mut stream(0)), Draft::new(shape));
        let window = Window { stride, ..Window::same(1) };
        let x =
            draft.named("conv", INPUT, Layer::Conv { channels: 4, window, groups: 1, bias: false }).unwrap();
        (random::with_head(draft, x, &data), data)
    };
    assert_all_agree([[1, 2], [2, 1], [2, 2]].map(graph).into_iter());
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn widened_hosts_agree_on_every_back_end_and_in_both_exports() {
    let hosts = [
        r#"Conv(3), BatchNorm, Slot("a"), Relu, MaxPool(), Slot("b"), Conv(5, stride: 2), BatchNorm, Relu, Slot("c"), Conv(2, 1), Slot("d"), Mean"#,
        r#"Flatten, Linear(6), LayerNorm, Gelu, Slot("a"), Slot("b"), Dropout(0.2), Linear(5), Slot("c"), Tanh, Slot("d")"#,
        r#"Conv(4, 1), Slot("a"), Depthwise(stride: 2), GroupNorm(2), Silu, Slot("b"), Conv(3, padding: 0), HardSwish, Slot("c"), Flatten"#,
        r#"Conv(3), Relu, Slot("a"), Residual([Conv(4), Slot("b"), BatchNorm, Relu, Slot("c"), Conv(3)]), AvgPool(), Flatten"#,
    ];
    let graph = |number: usize| {
        let data =
            random::dataset(Form::Pixels, Shape { height: 7, width: 9, channels: 2 }, &mut stream(number));
        let host = format!(r#"host=Layers([{}, Linear("classes")])"#, hosts[number % hosts.len()]);
        (written_host(&testing::scene(&[&host]).host.layers().unwrap(), &data.outline()).unwrap(), data)
    };
    assert_all_agree_if(true, (0..4 * hosts.len()).map(graph));
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn random_graphs_agree_on_every_back_end_and_in_both_exports() {
    let seeds = std::env::var("ESPER_RANDOM_GRAPHS").unwrap_or_else(|_| "0..48".into());
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..1000");
    assert_all_agree(
        (first.parse().unwrap()..end.parse().unwrap()).map(|number| random::graph(&mut stream(number))),
    );
}
