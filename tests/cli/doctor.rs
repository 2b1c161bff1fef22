use super::*;

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn the_doctor_describes_the_machine_and_checks_its_cpu() {
    use_own_binary();
    let dir = tempdir().unwrap();
    let printed = succeed(&mut esper(&dir, &["doctor", "--threads=2"]));
    let expected = [
        "libtorch 2.11",
        "2 threads",
        "GPUs: 0",
        "ok      cpu: images in libtorch: losses differ",
        "ok      cpu: text in libtorch",
        "ok      cpu: reshaping in libtorch",
        "ok      cpu: fine-tuning in libtorch",
        "ok      cpu: a resume in our kernels: the same, bit for bit",
        "ok      cpu: text under --amp",
        "ok      cpu: speed",
    ];
    assert!(expected.iter().all(|part| printed.contains(part)) && !printed.contains("FAILED"), "{printed}");
    // Without its built-ins, which we load for it, NVRTC is there and compiles nothing.
    let has_nvrtc = Path::new(".libtorch/lib/libtorch_cuda.so").exists();
    assert!(!has_nvrtc || printed.contains("ok      GPU: NVRTC: it compiles for sm90"), "{printed}");
    assert!(names(dir.path()).is_empty());
    fails(&mut esper(&dir, &["doctor", "--scene=quick"]), 2, &["scenes of its own"]);
    fails(&mut esper(&dir, &["doctor", "--devices=cuda:0"]), 2, &["no cuda:0"]);
}
