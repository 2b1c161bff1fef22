//! What the tests of all back ends leave out of our GPU kernels: large shapes, TF32, compiling, and the count of launches.

use std::sync::Arc;

use esper_base::testing::assert_close;
use esper_cuda::CudaBackend;
use esper_data::Part;
use esper_kernels::squared_norm;
use esper_network::{Network, Weights};

use super::backends::{BACKENDS, assert_agree, mixed, network, train, without};
use super::reshaping::{EVERYWHERE, HOSTS, edited_at_random, stream};
use crate::scene::Scene;
use crate::task::{Devices, Task, gpu_count};
use crate::testing::{self, GPU_KERNELS, MATRIX_UNITS, TEXT, scene};

#[test]
fn batches_of_several_warps_and_an_epoch_long_enough_to_replay_match_our_cpu_kernels() {
    let several_warps =
        ["envs=5", "host=Cnn(widths: [9, 3, 17], kernel: 3)", "training.batch_size=70", "data.augment=true"];
    let dropping = r#"host=Layers([Conv(3), Dropout(0.3), Slot("a"), AvgPool(), Slot("b"), Flatten, Linear("classes")])"#;
    let replayed =
        ["envs=3", dropping, "training.batches_per_epoch=9", "training.optimizer=AdamW", "training.lr=1e-3"];
    for settings in [&several_warps[..], &replayed] {
        assert_agree(settings, (GPU_KERNELS, Devices::cpu()), (BACKENDS[0], Devices::cpu()), 1e-3);
    }
}

#[test]
fn an_evaluation_of_several_batches_counts_each_example_once() {
    let [ours, theirs] = [GPU_KERNELS, BACKENDS[0]].map(|backend| {
        let task = testing::task(&scene(&[backend, "data.validation=1100"]));
        let host = network(&task, 0, &[]);
        let found =
            task.trainer.evaluate(vec![(without(&host, 0), vec![0])], Part::Validation).unwrap()[0][0];
        [vec![found.loss(), found.accuracy(), found.count as f32], task.trainer.logits(without(&host, 0))]
    });
    for (&ours, &theirs) in ours[0].iter().zip(&theirs[0]) {
        assert_close(&[ours], &[theirs], 1e-5, "the loss, the accuracy and the count");
    }
    assert_close(&ours[1], &theirs[1], 1e-5, "logits");
}

/// A task on the imitated card, and what training some of its networks launches for a batch.
fn counting_launches(scene: &Scene, tf32: bool) -> (Task, impl Fn(&mut [Network<Weights>]) -> usize) {
    let mut task = testing::task(scene);
    let backend = Arc::new(CudaBackend::emulated(testing::workload(scene, &task), tf32));
    task.trainer = task.trainer.on(backend.clone());
    (task.clone(), move |networks| {
        train(&task, scene, networks);
        backend.launches()
    })
}

#[test]
fn launches_follow_the_longest_program_and_not_the_number_of_networks() {
    let scene = scene(&["envs=22", "engine.cohort=22", "data.size=7"]);
    let (task, launches) = counting_launches(&scene, true);
    let longest = mixed(&task, &scene).chunks_mut(1).map(&launches).max().unwrap();
    let together = launches(&mut mixed(&task, &scene));
    assert!(
        (longest + 1..3 * longest).contains(&together),
        "{together} launches, and {longest} for one network"
    );
}

#[test]
fn hosts_of_many_shapes_share_their_launches() {
    let reshaping = "blueprints=[Widen, WidenSmall, Narrow, NarrowSmall, Deepen]";
    let scene = scene(&[HOSTS[1][0], EVERYWHERE, reshaping, "envs=32 & engine.cohort=32 & data.size=4"]);
    let (task, launches) = counting_launches(&scene, false);
    let stream = &mut stream(1);
    let mut networks = Vec::from_iter((0..32).map(|env| edited_at_random(&task, env, &[], stream)));
    let (longest, together) = (networks.chunks_mut(1).map(&launches).max().unwrap(), launches(&mut networks));
    assert!(together < 2 * longest, "{together} launches, and {longest} for one network");
}

/// The hosts are smooth, so that rounding tips no ReLU or max-pool. Their widths reach every kernel and edge.
#[test]
fn the_matrix_units_are_within_tf32s_rounding_of_our_cpu_kernels() {
    let images = [
        "data.size=7",
        r#"host=Layers([Conv(11), Tanh, Residual([Conv(70), Tanh, Conv(11, 1)]), Slot("a"), Conv(38, 5, stride: 2), Tanh,
            Conv(18, groups: 2), Tanh, Slot("b"), Conv(10, 1, groups: 2), Tanh, Flatten, Linear("classes")])"#,
        r#"blueprints=[Custom("own", [Conv()])]"#,
    ];
    let text = [
        TEXT[0],
        "host=Transformer(dim: 20, layers: 2, heads: 5, context: 13)",
        "slots=[(name: \"a\", block: 0)]",
    ];
    for host in [&images, &text] {
        let [ours, exact, reference] = [MATRIX_UNITS, GPU_KERNELS, BACKENDS[0]].map(|backend| {
            let scene = scene(&[&host[..], &[backend, "training.batch_size=37"]].concat());
            let task = testing::task(&scene);
            let mut networks = [network(&task, 0, &[])];
            train(&task, &scene, &mut networks);
            let Weights { momentum, .. } = &networks[0].host;
            let gradients =
                task.catalog.host.tensors.iter().map(|tensor| momentum[tensor.range.clone()].to_vec());
            gradients.chain([task.trainer.logits(without(&networks[0], 0))]).collect::<Vec<_>>()
        });
        assert_ne!(ours, exact);
        // Their imitation does not round.
        let limit = if gpu_count() > 0 { 5e-3 } else { 1e-4 };
        for (index, (ours, reference)) in ours.iter().zip(&reference).enumerate() {
            let errors: Vec<f32> = ours.iter().zip(reference).map(|(ours, right)| ours - right).collect();
            let error = (squared_norm(&errors) / squared_norm(reference)).sqrt();
            assert!(error < limit, "{}: tensor {index} is off by {error}", host[1]);
        }
    }
}

#[test]
fn the_kernels_compile_for_a_card_without_tf32() {
    esper_torch::load_nvrtc();
    if esper_cuda::nvrtc::version().is_none() {
        let has_cuda = std::path::Path::new(".libtorch/lib/libtorch_cuda.so").exists();
        return assert!(!has_cuda, "NVRTC comes with libtorch's CUDA, and was not found");
    }
    let code = esper_cuda::compile_kernels((7, 5)).unwrap();
    assert!(code.starts_with(b"\x7fELF") && code.windows(12).any(|name| name == b"convolve_3x3"));
}
