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

fn script(path: PathBuf, body: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
    succeed(Command::new("chmod").arg("+x").arg(path));
}

const A_CARD: &str = "echo 'GPU 0: a card'";

/// The command without libtorch, if it is at hand.
fn small_build() -> Option<String> {
    let mut probe = Command::new("sh");
    probe.args(["-c", r#""$0" --version | grep -q 'without libtorch'"#, &program()]);
    outside::works(&mut probe, "an ESPER_COMMAND without libtorch").then(program)
}

#[test]
fn a_build_without_libtorch_says_in_one_line_that_there_is_a_gpu() {
    let (Some(command), dir) = (small_build(), tempdir().unwrap()) else { return };
    script(dir.path().join("nvidia-smi"), A_CARD);
    let said = |visible: &str, arguments: &[&str]| {
        let mut check = bare(&command, dir.path());
        let output = check
            .args(arguments)
            .env("PATH", dir.path())
            .env("CUDA_VISIBLE_DEVICES", visible)
            .output()
            .unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let line = said("0", &["check"]);
    assert!(
        line.lines().count() == 1 && line.contains("has a GPU") && line.contains("cargo install"),
        "{line}"
    );
    assert_eq!([said("0", &["check", "--devices=cpu"]), said("", &["check"])], ["", ""]);
}

/// Cargo and `tools/setup` are scripts here, which say what they were asked.
#[test]
fn tools_run_takes_libtorch_only_where_it_is_needed_and_says_why() {
    let (Some(command), dir) = (small_build(), tempdir().unwrap()) else { return };
    let root = dir.path();
    script(root.join("tools/setup"), "echo fetched >&2");
    fs::copy("tools/run", root.join("tools/run")).unwrap();
    script(root.join("builds/small"), &format!(r#"exec '{command}' "$@""#));
    script(root.join("builds/large"), r#"echo "with libtorch: $*" >&2"#);
    let cargo = r#"case "$*" in *--no-default-features*) build=small;; *) build=large;; esac
        mkdir -p target/release && ln -f builds/$build target/release/esper-sim"#;
    script(root.join("bin/cargo"), cargo);
    let said = |smi: &str, forced: &str, arguments: &[&str]| {
        script(root.join("bin/nvidia-smi"), smi);
        let mut run = bare(root.join("tools/run").to_str().unwrap(), root);
        run.env("PATH", format!("{}:/usr/bin:/bin", root.join("bin").display()))
            .env("ESPER_LIBTORCH", forced);
        let output = run.arg("check").args(arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(said("exit 9", "", &[]), (0, String::new()));
    let (status, refused) = said("exit 9", "", &["--set=envs=0"]);
    assert!(status == 2 && !refused.contains("libtorch"), "{refused}");
    fs::write(root.join("scene.ron"), "(engine: (kernels: Libtorch))").unwrap();
    for (smi, forced, argument, cause) in [
        (A_CARD, "", "--json", "this machine has an NVIDIA GPU"),
        ("exit 9", "1", "--json", "ESPER_LIBTORCH is 1"),
        ("exit 9", "", "--scene=scene.ron", "engine.kernels=Libtorch needs it"),
        ("exit 9", "", "--devices=cuda:0", "--devices cuda:0 needs it"),
    ] {
        let expected =
            format!("Building with libtorch, because {cause}\nfetched\nwith libtorch: check {argument}\n");
        assert_eq!(said(smi, forced, &[argument]), (0, expected));
    }
}
