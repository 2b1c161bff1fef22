use super::stacked;
use super::tests::{BACKENDS, assert_agree, figures, mixed, train};
use crate::tensor::{Devices, gpu_count};
use crate::testing::{self, HOSTS, TEXT, assert_close, outside, scene};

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
fn a_gpu_matches_the_cpu() {
    if gpu_count() < 1 {
        return outside::say_skipped("it needs a GPU");
    }
    // cuDNN may convolve in TF32, which keeps three digits.
    assert_agree(
        &["data.augment=true"],
        ("engine.cohort=11", "cuda:0".parse().unwrap()),
        (BACKENDS[0], Devices::cpu()),
        5e-2,
    );
    assert_agree(&TEXT, ("engine.cohort=11", "cuda:0".parse().unwrap()), (BACKENDS[0], Devices::cpu()), 5e-2);
    assert_amp_is_close("cuda:0".parse().unwrap());
}

#[test]
fn two_gpus_both_do_work() {
    if gpu_count() < 2 {
        return outside::say_skipped("it needs two GPUs");
    }
    let scene = scene(&["envs=22"]);
    let task = testing::task_on(&scene, testing::data(&scene), "cuda:0,cuda:1".parse().unwrap());
    let reports = train(&task, &scene, &mut mixed(&task, &scene));
    assert!(reports.iter().all(|report| report.loss > 0.0 && report.loss.is_finite()));
    assert_eq!(stacked::tests::devices_that_trained(), [0, 1].map(tch::Device::Cuda));
}

#[test]
fn running_out_of_memory_names_the_setting_to_lower() {
    let failure =
        tch::Tensor::f_empty([1 << 50], (tch::Kind::Float, tch::Device::cuda_if_available())).unwrap_err();
    assert!(crate::Error::from(failure).to_string().contains("lower engine.cohort"));
}
