use super::*;

#[test]
fn the_version_names_the_libtorch_in_use_and_the_gpus() {
    let printed = succeed(&mut esper(&tempdir().unwrap(), &["--version"]));
    let file = printed.split(['(', ')']).nth(1).unwrap();
    assert!(printed.contains("libtorch 2.11.") && printed.contains("GPUs: 0"), "{printed}");
    assert!(file.contains("libtorch_cpu") && Path::new(file).is_file(), "{printed}");
}

#[test]
#[cfg(target_os = "linux")]
fn another_libtorch_is_refused_with_a_remedy() {
    let dir = tempdir().unwrap();
    let source = r#"extern "C" unsigned long aoti_torch_abi_version() { return 0x020c01ul << 40; }"#;
    fs::write(dir.path().join("newer.cpp"), source).unwrap();
    succeed(Command::new("c++").current_dir(&dir).args(["-shared", "-fPIC", "newer.cpp", "-o", "newer.so"]));
    fails(
        small(&dir, &[]).env("LD_PRELOAD", "./newer.so"),
        1,
        &["needs libtorch 2.11", "2.12.1 (./newer.so)", "pip install"],
    );
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = succeed(&mut esper(&tempdir().unwrap(), &["completions", shell]));
        assert!(script.contains("reward-family") && script.contains("pretrain"), "{shell}");
    }
}
