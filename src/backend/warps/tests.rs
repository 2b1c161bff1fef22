//! What the tests of all back ends leave out: compiling for a card, large shapes, and the count of launches.

use super::*;
use crate::backend::StepRule;
use crate::backend::tests::{BACKENDS, assert_agree, mixed, network, without};
use crate::tensor::{Devices, nvrtc};
use crate::testing::{self, GPU_KERNELS, assert_close, outside, scene};

#[test]
fn the_kernels_compile_with_the_nvrtc_that_libtorch_brings() {
    if nvrtc::version().is_none() {
        return outside::say_skipped("it needs a libtorch with CUDA");
    }
    let code = nvrtc::compile(machines::SOURCE, (9, 0)).unwrap();
    assert!(code.starts_with(b"\x7fELF") && code.windows(12).any(|name| name == b"convolve_3x3"));
    let refusal = nvrtc::compile("__global__ void broken() { missing(); }", (9, 0)).unwrap_err().to_string();
    assert!(refusal.contains("missing") && refusal.contains("engine.kernels=Libtorch"), "{refusal}");
}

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

#[test]
fn launches_follow_the_longest_program_and_not_the_number_of_networks() {
    let scene = scene(&["envs=256"]);
    let (task, picks) = (testing::task(&scene), [Pick::plain(0); 16]);
    let batches = Batches { data: &task.data, part: Part::Train, picks: &picks, size: 16 };
    let plan = |network: &Network<Weights>| {
        let seeds = network.seeds.iter().map(|seed| (seed.key, seed.role)).collect();
        let goal = Goal::Train(StepRule::new(&scene.training, 0.1));
        Plan::new(&task.catalog, &Structure { seeds, passes: vec![0] }, goal, &batches).unwrap().program
    };
    let programs: Vec<_> = mixed(&task, &scene).iter().map(plan).collect();
    let longest = programs.iter().map(|program| program.rounds.len()).max().unwrap();
    let table = Table::new(&batches, &Vec::from_iter(&programs), &Vec::from_iter(0..256));
    let launches = table.job(true).launches.len();
    assert!(launches < 3 * longest, "{launches} launches for programs of up to {longest} rounds");
}
