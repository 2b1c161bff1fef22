//! What fine-tuning asks of a back end: zooms, a teacher's targets, a rate for each weight, and frozen layers.

use esper_base::Shape;
use esper_base::random::Key;
use esper_base::testing::assert_close;
use esper_data::{Dataset, Examples, Form, Part, Pick};
use esper_network::backend::Epoch;
use esper_network::{Network, Weights};

use super::backends::{backends, network, train_on};
use crate::scene::Scene;
use crate::task::Task;
use crate::testing::{self, scene};

const HOST: &str = r#"slots=[] & host=Layers([Conv(4, bias: false), BatchNorm, Relu, Residual([Conv(4), Relu]),
    Conv(6, stride: 2, bias: false), BatchNorm, Relu, Mean, Linear("classes")])"#;

fn picks(scene: &Scene, task: &Task) -> Vec<Pick> {
    scene.batches(Key::of_run(7), &task.data).take(2 * scene.training.batch_size)
}

/// Holds what `work` gives on each back end to what it gives on the first.
fn assert_all_agree(settings: &str, work: impl Fn(&Scene, &Task) -> Vec<f32>) {
    let mut reference = None;
    for backend in backends() {
        let scene = scene(&[backend, HOST, settings]);
        let found = work(&scene, &testing::task(&scene));
        assert_close(&found, reference.get_or_insert_with(|| found.clone()), 1e-3, (backend, settings));
    }
}

#[test]
fn every_back_end_zooms_alike() {
    assert_all_agree("data.augment=true & data.zoom=3 & data.shift=1", |scene, task| {
        let (network, zoomed) = (network(task, 0, &[]), picks(scene, task));
        let plain = Vec::from_iter(zoomed.iter().map(|&pick| Pick { margins: [[0; 2]; 2], ..pick }));
        let [zoomed, plain] = [zoomed, plain]
            .map(|picks| task.trainer.backend.logits(network.borrowed(), Part::Train, &picks).unwrap());
        assert!(esper_base::testing::first_mismatch(&zoomed, &plain, 0.02).is_some());
        zoomed
    });
}

#[test]
fn every_back_end_shifts_a_series_with_its_ends_held_and_jitters_each_channel() {
    let (shape, at) = (Shape { height: 1, width: 20, channels: 2 }, |step: i16, channel: usize| {
        [100.0, -3.0][channel] + f32::from(step.clamp(0, 19)).sqrt()
    });
    let data = |values: Vec<f32>| {
        let examples = Examples::of_floats(values.iter().copied(), vec![0; values.len() / shape.len()]);
        let (own_moments, classes) = (vec![(103.0, 1.0), (0.0, 2.0)], vec!["a".to_owned(), "b".to_owned()]);
        let (mean, deviation) = own_moments.iter().copied().unzip();
        let parts = [(); 3].map(|()| examples.clone());
        Dataset {
            shape,
            form: Form::Series,
            parts,
            classes,
            mean,
            deviation,
            own_moments,
            ..Dataset::default()
        }
    };
    let ramp =
        data((0..20).flat_map(|step| [0, 1].map(|channel| at(step, channel))).collect::<Vec<_>>().repeat(4));
    let picks = [-25, -7, 3, 19].map(|steps| Pick {
        shift: [0, steps],
        jitter: (100, steps as u32),
        ..Pick::plain(0)
    });
    let changed = |pick: Pick| {
        let lines = Vec::from_iter(ramp.jitter(pick));
        (0..20).flat_map(move |step| {
            [0, 1].map(|own| lines[own][0] * at(step + pick.shift[1], own) + lines[own][1])
        })
    };
    let by_hand = data(picks.into_iter().flat_map(changed).collect());
    for backend in backends() {
        let host = r#"host=Layers([Conv(4), Tanh, Flatten, Linear("classes")])"#;
        let scene = scene(&[backend, host, "slots=[] & training.batch_size=2 & data.validation=1"]);
        let [found, expected] =
            [(&ramp, picks), (&by_hand, [0, 1, 2, 3].map(Pick::plain))].map(|(data, picks)| {
                let task = testing::task_on(&scene, data.clone(), crate::task::Devices::cpu());
                task.trainer.backend.logits(network(&task, 0, &[]).borrowed(), Part::Train, &picks).unwrap()
            });
        assert_close(&found, &expected, 1e-4, backend);
    }
}

#[test]
fn targets_of_one_class_train_as_that_label_does() {
    assert_all_agree("training.lr=0.1", |scene, task| {
        let (picks, classes) = (picks(scene, task), task.data.classes.len() as u32);
        let mut relabelled = testing::data(scene);
        let labels = &mut relabelled.parts[Part::Train as usize].labels;
        labels.iter_mut().for_each(|label| *label = (*label + 1) % classes);
        let one_hot = |pick: &Pick| {
            let label = labels[pick.index as usize];
            (0..classes).map(move |class| f32::from(class == label))
        };
        let targets = Vec::from_iter(picks.iter().flat_map(one_hot));
        let [mut taught, mut labelled] = [(); 2].map(|()| network(task, 0, &[]));
        let rule = scene.training.step_rule(scene.training.lr);
        let epoch = Epoch { picks: &picks, targets: &targets, rule, noise: 0, keeps_gradient: false };
        task.trainer.train(vec![taught.lent()], &epoch).unwrap();
        taught.host.fetch().unwrap();
        let other = testing::task_on(scene, relabelled, crate::task::Devices::cpu());
        train_on(&other, scene, std::slice::from_mut(&mut labelled), &picks);
        assert_close(&taught.host.values, &labelled.host.values, 1e-4, "weights");
        taught.host.values
    });
}

#[test]
fn smoothing_spreads_its_share_of_each_label_over_all_classes() {
    let scene = scene(&[HOST]);
    let task = testing::task(&scene);
    let (picks, classes) = (picks(&scene, &task), task.data.classes.len());
    assert!(task.targets(&picks, 0.0).unwrap().is_empty());
    let mut expected = vec![0.2 / classes as f32; picks.len() * classes];
    for (row, pick) in expected.chunks_mut(classes).zip(&picks) {
        row[task.data.part(Part::Train).labels[pick.index as usize] as usize] += 0.8;
    }
    assert_close(&task.targets(&picks, 0.2).unwrap(), &expected, 1e-6, "targets");
}

#[test]
fn a_weights_rate_scales_its_step_and_its_decay() {
    for optimizer in ["Sgd", "AdamW", "Muon"] {
        let recipe =
            format!("training=(batch_size: 16, optimizer: {optimizer}, lr: 0.05, weight_decay: 0.5)");
        assert_all_agree(&recipe, |scene, task| {
            let (mut networks, picks) = ([(); 2].map(|()| network(task, 0, &[])), picks(scene, task));
            let before = networks[0].host.values.clone();
            networks[1].rates = (0..before.len()).map(|index| [0.25, 1.0][index % 2]).collect();
            train_on(task, scene, &mut networks, &picks[..16]);
            let [usual, scaled] = networks;
            let expected = before.iter().zip(&usual.host.values).zip(&*scaled.rates);
            let expected =
                Vec::from_iter(expected.map(|((before, after), rate)| before + rate * (after - before)));
            assert_close(&scaled.host.values, &expected, 1e-4, optimizer);
            // Adam's first step is the sign of a gradient, which rounding can tip.
            if optimizer == "Sgd" { expected } else { Vec::new() }
        });
    }
}

/// With all before its second BatchNorm's convolution frozen.
fn half_frozen(task: &Task, env: usize) -> Network<Weights> {
    let mut network = network(task, env, &[]);
    let first = network.graph.nodes.iter().find(|node| node.shape.channels == 6).unwrap().parameters.start;
    network.rates = (0..network.graph.parameters()).map(|index| f32::from(index >= first)).collect();
    network.freeze_first_nodes();
    assert_eq!(network.frozen_parameters(), first);
    network
}

#[test]
fn frozen_layers_keep_their_statistics_and_their_cached_features_change_nothing() {
    assert_all_agree("data.augment=true & data.shift=0 & training.lr=0.1", |scene, task| {
        let (before, picks) = (half_frozen(task, 0), picks(scene, task));
        // Hosts that differ share no cache.
        let (mut cached, mut mixed) = ([before.clone()], [before.clone(), half_frozen(task, 1)]);
        for _ in 0..2 {
            train_on(task, scene, &mut cached, &picks);
            train_on(task, scene, &mut mixed, &picks);
        }
        let (after, frozen) = (&cached[0].host, before.frozen_parameters());
        assert_close(&after.values, &mixed[0].host.values, 1e-4, "weights");
        assert!(after.values[..frozen] == before.host.values[..frozen] && after.values != before.host.values);
        assert!(
            after.statistics[..8] == before.host.statistics[..8]
                && after.statistics != before.host.statistics
        );
        [&after.values[..], &after.statistics].concat()
    });
}
