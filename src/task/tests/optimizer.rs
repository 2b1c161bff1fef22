use esper_base::testing::assert_close;
use esper_network::{Network, Role, Weights};

use super::backends::{network, train};
use crate::lifecycle::Blend;
use crate::scene::Blueprint;
use crate::testing::{self, scene};

/// Adam's first step moves a weight by the learning rate, whatever its gradient.
#[test]
fn a_gate_that_joins_late_takes_adams_first_step() {
    for backend in super::backends::backends() {
        let scene = scene(&[backend, "engine.cohort=3", "training.optimizer=AdamW", "training.lr=0.001"]);
        let task = testing::task(&scene);
        let with = |env, blend, role| network(&task, env, &[(1, Blueprint::ConvLight, blend, role, 1.0)]);
        // One gate waits out Training, one comes with a change of blend, and one is as old as its seed.
        let mut networks = [0, 1, 2].map(|env| with(env, Blend::Gate, Role::Blended));
        let mut earlier = [with(0, Blend::Add, Role::Isolated), with(1, Blend::Add, Role::Blended)];
        earlier[0].seeds[0].weights = networks[0].seeds[0].weights.clone();
        (0..30).for_each(|_| drop(train(&task, &scene, &mut earlier)));
        for (network, earlier) in networks.iter_mut().zip(&mut earlier) {
            earlier.seeds[0].weights.refit(&network.seeds[0].weights);
            network.seeds[0].weights = earlier.seeds[0].weights.clone();
        }
        let gate_bias = |network: &Network<Weights>| *network.seeds[0].weights.values.last().unwrap();
        let before = networks.each_ref().map(gate_bias);
        train(&task, &scene, &mut networks);
        let moved = [0, 1, 2].map(|env| (gate_bias(&networks[env]) - before[env]).abs());
        assert_close(&moved, &[0.001; 3], 0.01, backend);
    }
}

/// Two steps of a host with a seed in each of two slots, in a cohort with one that has none.
#[test]
fn muon_agrees_on_every_back_end_and_moves_no_frozen_weight() {
    let results = super::backends::backends().map(|backend| {
        let recipe =
            "training=(batch_size: 16, batches_per_epoch: 2, optimizer: Muon, lr: 0.01, weight_decay: 0)";
        let scene = scene(&[backend, "engine.cohort=2", "host=Cnn(widths: [11, 3, 40], kernel: 3)", recipe]);
        let task = testing::task(&scene);
        let seeds = [
            (0, Blueprint::Bottleneck, Blend::Add, Role::Frozen, 0.5),
            (1, Blueprint::ConvHeavy, Blend::Gate, Role::Blended, 1.0),
        ];
        let mut networks = [network(&task, 0, &seeds), network(&task, 1, &[])];
        let before = networks[1].host.values.clone();
        networks[1].rates = (0..before.len()).map(|index| f32::from(index % 3 != 0)).collect();
        train(&task, &scene, &mut networks);
        let moved = networks[1].host.values.iter().zip(before).map(|(after, before)| *after != before);
        assert!(moved.zip(&*networks[1].rates).all(|(moved, &rate)| moved == (rate > 0.0)), "{backend}");
        (
            backend,
            networks.map(|network| network.borrowed().parts(|weights| &weights.values).concat()).concat(),
        )
    });
    let results: Vec<_> = results.collect();
    results.iter().for_each(|(backend, values)| assert_close(values, &results[0].1, 1e-3, backend));
}

#[test]
fn an_identity_start_moves_only_hidden_convolutions_and_only_their_channels_own_filters() {
    let host = r#"host=Layers([Conv(2, bias: false), Conv(3, bias: false), Depthwise(bias: false), Mean, Linear(4), Linear("classes")])"#;
    let task = testing::task(&scene(&[host]));
    let (graph, mut weights) = (&task.catalog.host, network(&task, 0, &[]).host);
    let before = weights.values.clone();
    weights.blend_with_identity(graph);
    // The third filter of the second convolution has no input of its own.
    let (halved, centres) = ([18..54, 72..99], [22, 49, 76, 85, 94]);
    let expected = before.iter().enumerate().map(|(index, &value)| {
        match halved.iter().any(|own| own.contains(&index)) {
            true => 0.5 * value + 0.5 * f32::from(centres.contains(&index)),
            false => value,
        }
    });
    assert_eq!(weights.values, expected.collect::<Vec<_>>());
}
