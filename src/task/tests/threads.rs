use esper_base::testing::assert_close;
use esper_base::threads::with_threads;
use esper_network::Role;

use super::backends::{BACKENDS, every_seed, figures, network};
use crate::testing::{self, TEXT, scene};

/// Each host is large enough that its layers are cut into pieces.
#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn one_network_gives_the_same_bits_on_any_number_of_threads_and_matches_libtorch() {
    let pools = r#"host=Layers([Conv(24), Gelu, Slot("a"), Depthwise(3), MaxPool(3, stride: 1), GroupNorm(2), Slot("b"),
        AvgPool(3, stride: 1), Dropout(0.1), MaxPool(2), Flatten, Linear(40), Slot("c"), Linear("classes")])"#;
    let hosts: [&[&str]; 4] = [
        &["host=ResNet(widths: [16, 24, 32], blocks: 1)"],
        &["host=Cnn(widths: [20, 40, 8], kernel: 3)", "training.optimizer=AdamW", "training.lr=1e-5"],
        &[pools],
        &[TEXT[0], "host=Transformer(dim: 64, layers: 3, heads: 2, context: 8)"],
    ];
    for host in hosts {
        let [alone, spread, libtorchs] =
            [(BACKENDS[0], 1), (BACKENDS[0], 3), (BACKENDS[1], 1)].map(|(backend, threads)| {
                let scene = scene(&[&[backend, "training.batch_size=53", "training.lr=0.02"], host].concat());
                let (task, mut seeds) = (testing::task(&scene), every_seed(scene.host_kind()).step_by(4));
                let seeds = [0, 1].map(|slot| {
                    seeds.next().map(|(kind, blend)| (slot, kind, blend, Role::Blended, 0.6)).unwrap()
                });
                with_threads(
                    threads,
                    || Ok(figures(&task, &scene, vec![network(&task, 0, &seeds)]).remove(0)),
                )
                .unwrap()
            });
        assert!(alone == spread, "{host:?}");
        // Among millions of values some ReLU or pool is all but tied, and tips a gradient by a thousandth.
        for ((ours, theirs), tolerance) in alone.iter().zip(&libtorchs).zip([2e-4, 2e-3, 2e-4, 5e-3, 2e-4]) {
            assert_close(ours, theirs, tolerance, host);
        }
    }
}
