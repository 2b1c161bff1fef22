use esper_base::testing::assert_close;
use esper_cuda::Card;
use esper_network::backend::too_small_for_a_gpu;
use esper_network::{Draft, INPUT, Layer};
use esper_torch::{TorchError, WORKERS_PER_GPU, explain_unusable, tch};

use super::backends::{BACKENDS, assert_agree, figures, mixed, network, train};
use crate::scene::Scene;
use crate::task::Devices;
use crate::task::choice::Choice;
use crate::testing::{self, GPU_KERNELS, HOSTS, LIBTORCH_ON_GPU, TEXT, scene};

#[test]
fn cohorts_are_dealt_to_the_devices_in_turn() {
    let mut task = testing::task(&scene(&["envs=7", "engine.cohort=2"]));
    task.trainer.devices = Devices::imagined(3);
    assert!((0..7).map(|env| task.trainer.device_of(env)).eq([0, 0, 1, 1, 2, 2, 0]));
    task.trainer.cohorts.first_turn = 2;
    assert_eq!(task.trainer.device_of(0), 2);
}

fn assert_amp_is_close(devices: Devices) {
    // A matrix unit leaves the thinnest layers in float32, so our kernels get a wider host.
    let own: [&[&str]; 2] = [&["host.widths=[8,16,16]"], &TEXT];
    for (backend, hosts) in BACKENDS.into_iter().zip([own, HOSTS]) {
        for host in hosts {
            let [amp, full] = ["engine.amp=true", "engine.amp=false"].map(|setting| {
                let scene = scene(&[host, &[backend, setting, "envs=22"]].concat());
                let task = testing::task_on(&scene, testing::data(&scene), devices.clone());
                figures(&task, &scene, mixed(&task, &scene))
                    .into_iter()
                    .flat_map(|[losses, ..]| losses)
                    .collect::<Vec<_>>()
            });
            assert_ne!(amp, full);
            assert_close(&amp, &full, 0.03, (host, backend));
        }
    }
}

#[test]
fn amp_rounds_differently_but_stays_close() {
    assert_amp_is_close(Devices::cpu());
}

#[test]
fn a_node_of_eight_shares_its_hosts_evenly_within_the_memory_of_its_smallest_card() {
    let scene = crate::task::with_slots(Scene::built_in("cifar3slot").unwrap()).unwrap();
    let catalog = testing::catalog(&scene);
    let cohort = |envs, smallest: usize| {
        let mut cards = [80 << 30; 8];
        cards[5] = smallest << 30;
        esper_torch::cohort_on_gpus(&catalog, 128, envs, &cards)
    };
    assert_eq!([5, 8, 64, 100].map(|envs| cohort(envs, 80)), [1, 1, 8, 13]);
    assert_eq!(cohort(4096, 80), 64, "cuDNN slows down with more groups");
    let sizes = [16, 4].map(|smallest| cohort(4096, smallest));
    assert!(sizes[0] > 3 * sizes[1], "{sizes:?}");
    // Every worker may be evaluating 512 examples.
    assert!((WORKERS_PER_GPU * sizes[1] * 512 * 4 * catalog.host.saved_values()) < 4 << 30);

    let mut task = testing::task(&testing::scene(&[]));
    (task.trainer.devices, task.trainer.cohorts.size) = (Devices::imagined(8), sizes[1]);
    let on = |card| (0..4096).filter(|&env| task.trainer.device_of(env) == card).count();
    assert!((0..8).all(|card| on(card).abs_diff(512) <= sizes[1]));
}

#[test]
fn a_few_tiny_hosts_are_too_small_for_a_gpu_and_many_or_one_large_one_are_not() {
    let is_too_small = |settings: &[&str], hosts: usize| {
        too_small_for_a_gpu(&testing::catalog(&scene(settings)).host, 32, hosts, 16)
    };
    assert!(is_too_small(&[], 16));
    assert!(!is_too_small(&[], 1024) && !is_too_small(&["host=ResNet(widths: [16, 32, 64], blocks: 3)"], 1));
}

#[test]
#[ignore = "it needs a GPU"]
fn amp_on_a_gpu_rounds_differently_but_stays_close_needs_one_gpu() {
    assert_amp_is_close("cuda:0".parse().unwrap());
}

#[test]
#[ignore = "it needs a GPU"]
fn libtorch_on_a_gpu_repeats_itself_and_keeps_to_its_settings_needs_one_gpu() {
    let wide = "host=Cnn(widths: [32, 64, 64], kernel: 3)";
    let found = |settings: &[&str]| {
        let scene = scene(&[&[BACKENDS[1], "envs=3", "training.batch_size=64"], settings].concat());
        let task = testing::task_on(&scene, testing::data(&scene), "cuda:0".parse().unwrap());
        figures(&task, &scene, mixed(&task, &scene))
    };
    let text_in_bfloat16 =
        [TEXT[0], "host=Transformer(dim: 32, layers: 3, heads: 2, context: 8)", "engine.amp=true"];
    for settings in [&[wide][..], &TEXT, &text_in_bfloat16] {
        assert!((0..3).all(|_| found(settings) == found(settings)), "{settings:?}");
    }
    let usual = found(&[wide]);
    assert!(usual != found(&[wide, "engine.tf32=false"]));
    assert_close(&found(&[wide, "engine.deterministic=false"])[1][0], &usual[1][0], 1e-2, "losses");
}

#[test]
#[ignore = "it needs two GPUs"]
fn two_gpus_both_do_work_needs_two_gpus() {
    let both = || "cuda:0,cuda:1".parse().unwrap();
    assert_agree(&[], (GPU_KERNELS, both()), (GPU_KERNELS, "cuda:1".parse().unwrap()), 0.0);
    assert_agree(&[], (LIBTORCH_ON_GPU, both()), (BACKENDS[0], Devices::cpu()), 2e-3);
    let scene = scene(&["envs=22", BACKENDS[1]]);
    let task = testing::task_on(&scene, testing::data(&scene), both());
    let reports = train(&task, &scene, &mut mixed(&task, &scene));
    assert!(reports.iter().all(|report| report.loss > 0.0 && report.loss.is_finite()));
    assert_eq!(esper_torch::gpus_that_trained(), [0, 1]);
}

#[test]
fn a_clip_with_one_bound_runs_under_amp_in_libtorch() {
    let scene = scene(&[BACKENDS[1], "engine.amp=true", "slots=[]"]);
    let [clipped, rectified] = [Layer::Clip { low: 0.0, high: f32::MAX }, Layer::Relu].map(|layer| {
        let data = testing::data(&scene);
        let mut draft = Draft::new(data.shape);
        let mut x = INPUT;
        for layer in [Layer::linear(3, false), layer, Layer::Mean, Layer::linear(10, true)] {
            x = draft.then(x, layer).unwrap();
        }
        let catalog = crate::task::catalog_of(&scene, draft, &data.outline()).unwrap();
        let task = testing::task_with(&scene, catalog, data, Devices::cpu());
        train(&task, &scene, &mut [network(&task, 0, &[])])[0].loss
    });
    assert_eq!(clipped, rectified);
}

#[test]
fn running_out_of_memory_names_the_setting_to_lower() {
    let failure =
        tch::Tensor::f_empty([1 << 50], (tch::Kind::Float, tch::Device::cuda_if_available())).unwrap_err();
    assert!(TorchError::from(failure).0.to_string().contains("lower engine.cohort"));
    // tch panics in a call that takes a scalar.
    let huge =
        tch::Tensor::ones([1], (tch::Kind::Float, tch::Device::cuda_if_available())).expand([1 << 50], false);
    let failure = esper_torch::catch_scalar_errors(|| Ok(huge.f_mul_scalar(2.0)?)).unwrap_err().0.to_string();
    assert!(failure.contains("lower engine.cohort") && !failure.contains("frame #"), "{failure}");
}

#[test]
fn a_card_that_cannot_be_used_is_explained_and_any_other_is_not() {
    let explained = |capability, driver, built_for, sees| {
        let card = Card { name: "card".to_owned(), capability, bytes: 1 << 34 };
        explain_unusable(&[card], driver, built_for, sees).unwrap_or_default()
    };
    assert_eq!(explained((9, 0), (13, 0), Some((13, 0)), 1), "");
    assert_eq!(explained((7, 0), (12, 2), Some((12, 6)), 1), "");
    assert!(
        explained((9, 0), (12, 4), Some((13, 0)), 0).contains("runs CUDA 12.4, and this libtorch needs 13")
    );
    assert!(explained((7, 0), (13, 0), Some((13, 0)), 1).contains("capability 7.0"));
    assert!(explained((9, 0), (13, 0), None, 0).contains("has no CUDA"));
    assert!(explained((9, 0), (13, 0), Some((13, 0)), 0).contains("does not see it"));
    assert_eq!(explain_unusable(&[], (12, 0), Some((13, 0)), 0), None);
}

#[test]
fn a_small_scene_gets_the_cpu_a_large_host_libtorch_and_the_rest_our_gpu_kernels() {
    let chosen = |settings: &[&str], devices: Devices| {
        let scene = scene(&[settings, &["envs=1"]].concat());
        let data = testing::data(&scene);
        let catalog = crate::Options::default().catalog(&scene, &data).unwrap();
        match Choice::of(&scene, &catalog.host, &devices) {
            Choice::Cpu(_) => "cpu",
            Choice::Cuda => "cuda",
            Choice::Libtorch => "libtorch",
        }
    };
    let (resnet, large) =
        ("host=ResNet(widths: [16, 32, 64], blocks: 3)", "host=Cnn(widths: [256, 512, 512], kernel: 3)");
    let attending =
        |context| format!("{} & host=Transformer(dim: 64, layers: 3, heads: 2, context: {context})", TEXT[0]);
    let cases = [
        (&[][..], "cpu"),
        (&[BACKENDS[1]], "libtorch"),
        (&[resnet], "cuda"),
        (&[resnet, "engine.amp=true"], "libtorch"),
        (&[large], "libtorch"),
        (&[large, "engine.kernels=Own"], "cuda"),
        (&[&attending(64), "data.validation=1", "training.batch_size=8"], "cuda"),
        (&[&attending(65), "data.validation=1", "training.batch_size=8"], "libtorch"),
    ];
    for (settings, expected) in cases {
        assert_eq!(chosen(settings, Devices::imagined(1)), expected, "{settings:?}");
    }
    assert_eq!(chosen(&[], Devices::imagined(1).fixed()), "cuda");
    let small = scene(&[]);
    assert!(testing::task_on(&small, testing::data(&small), Devices::imagined(2)).trainer.devices.is_cpu());
}
