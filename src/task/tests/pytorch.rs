//! Every back end against PyTorch's own numbers, from `tools/make/fixtures`.

use esper_base::testing::assert_close;
use esper_data::{Examples, Part, Pick};
use esper_network::{Role, Weights};
use serde::Deserialize;

use super::backends::{backends, network, train_on, validate};
use crate::lifecycle::Blend;
use crate::scene::Blueprint;
use crate::task::Devices;
use crate::testing::{self, TEXT, scene};

#[derive(Debug, Deserialize)]
struct Case {
    host: String,
    blueprint: Blueprint,
    blend: String,
    optimizer: String,
    /// Added to the phase of the starting weights.
    shift: f64,
    losses: Vec<f32>,
    gradient_norms: Vec<f32>,
    changes: Vec<f32>,
    statistics: Vec<f32>,
}

#[test]
fn outputs_gradients_and_steps_match_pytorch() {
    let cases: Vec<Case> =
        serde_json::from_str(include_str!("../../../tests/fixtures/pytorch.json")).unwrap();
    assert_eq!(cases.len(), 140);
    let wave =
        |count: usize, phase: f64| (0..count).map(move |index| (index as f64 * 1.7 + phase).sin() as f32);
    for (case, backend) in cases.iter().flat_map(|case| backends().map(move |backend| (case, backend))) {
        let lr = if case.optimizer == "Sgd" { 0.05 } else { 0.01 };
        let training = format!(
            "training=(batch_size: 19, lr: {lr}, optimizer: {}, weight_decay: 0.05, max_grad_norm: 0.1)",
            case.optimizer
        );
        let host = match case.host.as_str() {
            "Cnn" => ["data.validation=21", "host=Cnn(widths: [6, 5], kernel: 3)"],
            _ => [TEXT[0], "host=Transformer(dim: 12, layers: 2, heads: 2, context: 8)"],
        };
        let scene = scene(&[backend, &training, host[0], host[1], r#"slots=[(name: "a", block: 0)]"#]);
        let mut data = testing::data(&scene);
        if data.form == esper_data::Form::Tokens {
            // The script knows nothing of the reader's shuffle, so both take the windows in order.
            let mut windows = include_bytes!("../../../LICENSE").chunks_exact(9);
            for (part, count) in [(Part::Validation, 21), (Part::Train, 3 * 19)] {
                let (inputs, labels): (Vec<_>, _) =
                    windows.by_ref().take(count).map(|window| (&window[..8], u32::from(window[8]))).unzip();
                data.parts[part as usize] = Examples { inputs: inputs.concat(), labels };
            }
        }
        let task = testing::task_on(&scene, data, Devices::cpu());
        let (blend, role) =
            ron::from_str(&case.blend).map_or((Blend::Add, Role::Isolated), |blend| (blend, Role::Blended));
        let mut networks = [network(&task, 0, &[(0, case.blueprint, blend, role, 0.7)])];
        let start = |weights: &Weights, phase: f64| {
            wave(weights.values.len(), phase + case.shift).map(|value| 0.4 * value).collect::<Vec<_>>()
        };
        let starts = [start(&networks[0].host, 0.5), start(&networks[0].seeds[0].weights, 1.0)];
        [networks[0].host.values, networks[0].seeds[0].weights.values] = starts.clone();

        let report =
            train_on(&task, &scene, &mut networks, &(0..3 * 19).map(Pick::plain).collect::<Vec<_>>())
                .remove(0);
        let what = (backend, &case.host, case.blueprint, &case.blend, &case.optimizer);
        assert_close(&[report.loss, validate(&task, &networks, &[0])[0][0].loss()], &case.losses, 2e-5, what);
        assert_close(
            &[report.host_norms, report.seed_norms.concat()].concat(),
            &case.gradient_norms,
            1e-3,
            what,
        );
        assert_close(&networks[0].host.statistics, &case.statistics, 1e-4, what);
        let mut ends = [networks[0].host.values.clone(), networks[0].seeds[0].weights.values.clone()];
        // A key's bias has no gradient but for rounding, which Adam blows up, so neither side counts it.
        let graphs = [&task.catalog.host, task.catalog.branch(networks[0].seeds[0].key)];
        for ((graph, start), end) in graphs.iter().zip(&starts).zip(&mut ends) {
            for tensor in graph.tensors.iter().filter(|tensor| tensor.name.ends_with("qkv.bias")) {
                let keys = tensor.range.start + 12..tensor.range.start + 24;
                end[keys.clone()].copy_from_slice(&start[keys]);
            }
        }
        for ((start, end), expected) in starts.iter().zip(&ends).zip(case.changes.chunks(3)) {
            let sign = |value: f32| if value == 0.0 { 0.0 } else { value.signum() };
            let along = |phase| {
                start
                    .iter()
                    .zip(end)
                    .zip(wave(start.len(), phase))
                    .map(|((start, end), wave)| (end - start) * sign(wave))
                    .sum()
            };
            assert_close(&[0.0, 2.0, 4.0].map(along), expected, 5e-3, what);
        }
    }
}
