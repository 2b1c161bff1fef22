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
