use super::*;

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn the_version_names_the_libtorch_in_use_and_the_gpus() {
    use_own_binary();
    let printed = succeed(&mut esper(&tempdir().unwrap(), &["--version"]));
    let file = printed.split(['(', ')']).nth(1).unwrap();
    assert!(printed.contains("libtorch 2.11.") && printed.contains("GPUs: 0"), "{printed}");
    assert!(file.contains("libtorch_cpu") && Path::new(file).is_file(), "{printed}");
}

#[test]
#[cfg(target_os = "linux")]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn another_libtorch_is_refused_with_a_remedy() {
    use_own_binary();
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

#[test]
fn setup_blames_an_old_python_and_not_the_network() {
    let dir = tempdir().unwrap();
    fs::create_dir(dir.path().join("tools")).unwrap();
    fs::copy("tools/setup", dir.path().join("tools/setup")).unwrap();
    let older = "import sys\nsys.version_info = (3, 9, 18)\nsys.modules['torch'] = None";
    fs::write(dir.path().join("sitecustomize.py"), older).unwrap();
    let mut setup = Command::new("bash");
    setup.arg("tools/setup").current_dir(&dir).env_remove("LIBTORCH").env("PIP_NO_INDEX", "1");
    setup.env("PYTHONPATH", dir.path()).env("XDG_CACHE_HOME", dir.path());
    fails(&mut setup, 1, &["needs Python 3.10 or later"]);
    assert!(!dir.path().join("esper-sim").exists());
}
