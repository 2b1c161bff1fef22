//! Any graph must give the same on every back end, in both exports, and when it is imported again.

use std::collections::BTreeMap;
use std::path::Path;

use esper_base::Shape;
use esper_base::random::{Key, Purpose, Stream};
use esper_base::testing::assert_close;
use esper_data::{Form, Pick};
use esper_kernels::Window;
use esper_network::backend::{Pass, passes_for};
use esper_network::exchange::encoding_activations;
use esper_network::{Draft, INPUT, Layer, Places, Size, written_host};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::Deserialize;
use serde_json::Value;

use super::random::{self, BATCH, KINDS};
use super::*;
use crate::scene::Slot;
use crate::task::tests::backends::{BACKENDS, backends, first_mask, train_on};
use crate::task::tests::reshaping::edited_at_random;
use crate::task::{Devices, Task};

fn stream(number: usize) -> Stream {
    Key::of_run(number as u64).stream(Purpose::DataOrder)
}

/// A task on each back end, whose first step leaves the gradient in the momentum.
fn tasks(draft: &Draft, data: &Dataset, reshapes: bool) -> Vec<(Scene, Task)> {
    let training = format!("training=(batch_size: {BATCH}, weight_decay: 0, max_grad_norm: 1e30)");
    let offers: &[&str] = match data.form {
        Form::Tokens if reshapes => &[
            testing::TEXT[0],
            testing::TEXT[1],
            "blueprints=[Widen, WidenSmall, Narrow, NarrowSmall, Deepen, Lora, Norm]",
        ],
        Form::Tokens => &[
            testing::TEXT[0],
            testing::TEXT[1],
            r#"blueprints=[Lora, Custom("own", [Linear(5), Dropout(0.2), LayerNorm, Linear("1x")])]"#,
        ],
        _ if reshapes => &[
            "blueprints=[Widen, WidenSmall, Narrow, NarrowSmall, Deepen, ConvLight, Attention] & channel_init=Random",
        ],
        _ => &[
            r#"blueprints=[Attention, Depthwise, Custom("own", [Conv(5), BatchNorm, Silu, Conv("1x", 1)]), Custom("drop", [Dropout(0.2), Conv()])]"#,
        ],
    };
    let task = |backend| {
        let mut scene =
            testing::scene(&[offers, &[backend, &training, "envs=3", "engine.cohort=3"]].concat());
        scene.slots = (0..draft.blocks()).map(|block| Slot::new(format!("slot{block}"), block)).collect();
        if reshapes {
            let places = Places::new(draft.clone().finish().unwrap());
            scene.slots.extend(places.everywhere(6));
            scene.reuse_slots = true;
            scene.locate_slots(&places).unwrap();
        }
        let catalog = crate::task::catalog_of(&scene, draft.clone(), &data.outline()).unwrap();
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
        let mut network = match task.catalog.reshaping.reuses_slots {
            true => edited_at_random(task, env, roles, stream),
            false => network(task, env, &(0..task.catalog.slots.len()).filter_map(seed).collect::<Vec<_>>()),
        };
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

/// Each network's logits and loss and, after a step, that step's loss, gradients and statistics.
fn figures(scene: &Scene, task: &Task, networks: &mut [Network<Weights>]) -> Vec<Value> {
    let passes: Vec<Pass> = passes_for(&(0..scene.slots.len()).collect::<Vec<_>>());
    let loss_without = |off: Pass| {
        let jobs = networks.iter().map(|network| (without(network, off), vec![0])).collect();
        task.trainer
            .evaluate(jobs, Part::Validation)
            .unwrap()
            .iter()
            .map(|own| own[0].loss())
            .collect::<Vec<_>>()
    };
    let jobs = networks.iter().map(|network| (without(network, 0), passes.clone())).collect();
    let evaluations = task.trainer.evaluate(jobs, Part::Validation).unwrap();
    for (index, &off) in passes.iter().enumerate() {
        let shared: Vec<f32> = evaluations.iter().map(|own| own[index].loss()).collect();
        assert_close(&shared, &loss_without(off), 1e-4, "a counterfactual against a plain pass");
    }
    let losses = loss_without(0);
    let logits: Vec<_> = networks.iter().map(|network| task.trainer.logits(without(network, 0))).collect();
    let reports = train_on(task, scene, networks, &(0..BATCH).map(Pick::plain).collect::<Vec<_>>());
    let of = |(env, network): (usize, &Network<Weights>)| {
        json!({
            "logits": logits[env],
            "losses": [losses[env], reports[env].loss],
            "gradients": network.borrowed().parts(|weights| &weights.momentum).concat(),
            "statistics": network.borrowed().parts(|weights| &weights.statistics).concat(),
        })
    };
    networks.iter().enumerate().map(of).collect()
}

/// Exports each network into a folder under `out`, with what each back end made of it.
fn write_cases((draft, data): &(Draft, Dataset), reshapes: bool, number: usize, out: &Path) {
    let tasks = tasks(draft, data, reshapes);
    let found = tasks.iter().map(|(scene, task)| figures(scene, task, &mut networks(task, number)));
    let found: BTreeMap<&str, _> = backends().zip(found).collect();
    let (scene, task) = &tasks[0];
    let examples = |part: Part| match data.form.has_floats() {
        true => json!(data.part(part).floats().collect::<Vec<_>>()),
        false => json!(data.part(part).inputs),
    };
    let targets =
        |part: Part| Vec::from_iter((0..data.part(part).len()).flat_map(|index| data.targets(part, index)));
    for (env, network) in networks(task, number).iter().enumerate() {
        let out = out.join(format!("{number}-{env}"));
        std::fs::create_dir(&out).unwrap();
        write_export(scene, task, network, &out);
        let mut found: BTreeMap<_, _> =
            found.iter().map(|(&backend, all)| (backend, all[env].clone())).collect();
        if env == 0 {
            let logits = imported_logits(&out.join("model.onnx"), data.clone(), BACKENDS[0]).unwrap();
            found.insert("the import", json!({"logits": logits}));
        }
        let (mut tensors, mut statistics, mut masks) = (Vec::new(), Vec::new(), Vec::new());
        let seeds = network.seeds.iter().map(|seed| (Some(seed.key.slot), &seed.graph));
        for (slot, graph) in [(None, &network.graph)].into_iter().chain(seeds) {
            let prefix = slot.map_or("host".to_owned(), |slot| format!("seeds.{slot}"));
            tensors.extend(graph.tensors.iter().map(|tensor| format!("{prefix}.{}", tensor.name)));
            for (index, node) in graph.nodes.iter().enumerate() {
                match node.layer {
                    Layer::BatchNorm { .. } => statistics
                        .extend(["mean", "var"].map(|what| format!("{prefix}.{}.running_{what}", node.name))),
                    Layer::Dropout { .. } => masks.push(first_mask(env, slot, index)),
                    _ => {}
                }
            }
        }
        let case = json!({
            "inputs": examples(Part::Validation),
            "targets": targets(Part::Validation),
            "batch": examples(Part::Train),
            "batch_targets": targets(Part::Train),
            "roles": network.seeds.iter().map(|seed| format!("{:?}", seed.role)).collect::<Vec<_>>(),
            "tensors": tensors,
            "statistics": statistics,
            "masks": masks,
            "found": found,
            "size": Size { activations: network.size().activations.max(encoding_activations(&data.columns)), ..network.size() },
        });
        write_json(&out.join("expected.json"), &case).unwrap();
    }
}

/// How far some figures are from float64's, and how far rounding could take them. Both are shares of the largest.
#[derive(Debug, Deserialize)]
struct Verdict {
    what: String,
    kind: String,
    gap: f64,
    bound: f64,
}

fn assert_all_agree(graphs: impl Iterator<Item = (Draft, Dataset)>) {
    assert_all_agree_if(false, (0..).zip(graphs));
}

/// After random edits, or with branches alone. Each graph has the number that draws those.
fn assert_all_agree_if(reshapes: bool, graphs: impl Iterator<Item = (usize, (Draft, Dataset))>) {
    let Some(mut check) = outside::python("check_graphs.py", "onnx, onnxruntime, safetensors, torch") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let count = graphs.map(|(number, graph)| write_cases(&graph, reshapes, number, folder.path())).count();
    let verdicts: Vec<Verdict> = serde_json::from_str(&outside::succeed(check.arg(folder.path()))).unwrap();
    let failures = verdicts.iter().filter(|verdict| verdict.gap > verdict.bound);
    let failures: Vec<_> =
        failures.map(|Verdict { what, gap, bound, .. }| format!("{what}: {gap:.1e} > {bound:.1e}")).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    // A wrong kernel could hide behind bounds that were mostly wide.
    for (kind, wide) in [("logits", 1e-4), ("losses", 1e-4), ("gradients", 1e-3), ("statistics", 1e-4)] {
        let mut bounds: Vec<f64> =
            verdicts.iter().filter(|verdict| verdict.kind == kind).map(|verdict| verdict.bound).collect();
        bounds.sort_by(f64::total_cmp);
        let [median, most] = [50, 90].map(|percent| bounds[(bounds.len() - 1) * percent / 100]);
        println!("{kind}: the median bound is {median:.1e}, and nine in ten are within {most:.1e}");
        assert!(bounds.len() >= 6 * count && median < wide && (count < 20 || most < wide));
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
    // Those with several forms are drawn several times.
    assert_all_agree(
        (0..5 * KINDS)
            .filter(|number| *number < KINDS || [0, 1, 3, 11, 12, 18, 22, 24].contains(&(number % KINDS)))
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
fn reshaped_hosts_agree_on_every_back_end_and_in_both_exports() {
    let hosts = [
        r#"Conv(3), BatchNorm, Slot("a"), Relu, MaxPool(), Slot("b"), Conv(5, stride: 2), BatchNorm, Relu, Slot("c"), Conv(2, 1), Slot("d"), Mean"#,
        r#"Flatten, Linear(6), LayerNorm, Gelu, Slot("a"), Slot("b"), Dropout(0.2), Linear(5), Slot("c"), Tanh, Slot("d")"#,
        r#"Conv(4, 1), Slot("a"), Depthwise(stride: 2), GroupNorm(2), Silu, Slot("b"), Conv(3, padding: 0), HardSwish, Slot("c"), Flatten"#,
        r#"Conv(4), Concat([[], [Conv(2), Relu], [Depthwise()]]), Slot("a"), BatchNorm, Conv(6, groups: 2), GroupNorm(3), Gated([Mean, Linear(2), Relu, Linear(6), Sigmoid]), Mean"#,
        r#"Conv(3), Relu, Slot("a"), Residual([Conv(4), Slot("b"), BatchNorm, Relu, Slot("c"), Conv(3)]), AvgPool(), Flatten"#,
    ];
    let graph = |number: usize| {
        let data =
            random::dataset(Form::Pixels, Shape { height: 7, width: 9, channels: 2 }, &mut stream(number));
        let host = format!(r#"host=Layers([{}, Linear("classes")])"#, hosts[number % hosts.len()]);
        (written_host(&testing::scene(&[&host]).host.layers().unwrap(), &data.outline()).unwrap(), data)
    };
    assert_all_agree_if(true, (0..4 * hosts.len()).map(graph).enumerate());
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn steps_that_only_the_cpu_fuses_agree_on_every_back_end() {
    let hosts = [
        r#"Conv(4), BatchNorm, HardSwish, Slot("a"), Depthwise(5, 2), BatchNorm, HardSwish, Residual([Depthwise(5), BatchNorm]), Mean"#,
        r#"Conv(3), Relu, Residual([Conv(3), BatchNorm]), Relu, Slot("a"), Residual([Conv(5, stride: 2), BatchNorm], shortcut: [Conv(5, 1, stride: 2), BatchNorm]), Relu, MaxPool(2, ceil: true), Flatten"#,
        r#"Residual([BatchNorm]), BatchNorm, Relu, Conv(4), Residual([BatchNorm, HardSwish, Conv(4), BatchNorm]), BatchNorm, Mean"#,
    ];
    let graph = |number: usize| {
        let data =
            random::dataset(Form::Pixels, Shape { height: 7, width: 9, channels: 2 }, &mut stream(number));
        let host = format!(r#"host=Layers([{}, Linear("classes")])"#, hosts[number]);
        let draft = written_host(&testing::scene(&[&host]).host.layers().unwrap(), &data.outline()).unwrap();
        let graph = draft.clone().finish().unwrap();
        assert_eq!(graph.steps.len() - graph.cpu_steps.len(), [7, 4, 5][number]);
        (draft, data)
    };
    assert_all_agree((0..hosts.len()).map(graph));
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn random_graphs_agree_on_every_back_end_and_in_both_exports() {
    assert_all_agree_if(
        false,
        random_graphs(0..48).map(|number| (number, random::graph(&mut stream(number)))),
    );
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn random_edits_of_random_graphs_agree_on_every_back_end_and_in_both_exports() {
    assert_all_agree_if(
        true,
        random_graphs(100..124).map(|number| (number, random::graph(&mut stream(number)))),
    );
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn random_graphs_on_series_agree_on_every_back_end_and_in_both_exports() {
    let graph = |number: usize| (number, random::graph_of(Form::Series, &mut stream(number)));
    assert_all_agree_if(false, random_graphs(200..214).map(graph));
    assert_all_agree_if(true, random_graphs(220..226).map(graph));
}
