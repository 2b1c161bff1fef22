use std::time::Duration;

use rand::{RngExt, SeedableRng};

use super::*;

#[test]
fn a_run_that_began_with_the_earlier_defaults_keeps_them_unless_others_are_written() {
    let dir = tempdir().unwrap();
    let earlier = [
        "--set=blueprints=Branches",
        "--set=training.lr_schedule=Constant",
        "--set=ppo.entropy_anneal_updates=100",
    ];
    succeed(small(&dir, &["--scene=reshape", "--out=whole"]).args(earlier));
    succeed(small(&dir, &["--scene=reshape", "--set=rounds=1", "--out=run"]).args(earlier));
    let mut written = small(&dir, &["--scene=reshape", "--set=training.lr_schedule=Cosine", "--out=run"]);
    fails(&mut written, 2, &["lr_schedule"]);
    succeed(&mut small(&dir, &["--scene=reshape", "--out=run"]));
    assert_same_run(dir.path().join("whole"), dir.path().join("run"));
}

#[test]
fn a_run_fills_its_folder_and_its_scene_repeats_it_on_any_thread_count() {
    let dir = tempdir().unwrap();
    let printed = succeed(&mut small(&dir, &["--threads=1"]));
    assert!(
        ["rounds: 3", "cpu: environments 0-2", "round   3/3"].iter().all(|part| printed.contains(part)),
        "{printed}"
    );
    let run = dir.path().join("runs/train-1");
    let files = [
        ".esper-sim.json",
        ".lock",
        "checkpoints",
        "events.jsonl",
        "metrics.jsonl",
        "policy.safetensors",
        "report.html",
        "scene.ron",
        "summary.json",
        "tensorboard",
    ];
    assert_eq!(names(&run), files);
    let summary = json(run.join("summary.json"));
    let counts = ["format", "rounds_done", "env_steps", "observation_size", "policy_parameters"]
        .map(|key| summary[key].as_u64().unwrap());
    assert_eq!((counts, summary["systems"].as_object().unwrap().len()), ([1, 3, 72, 121, 929_762], 11));
    assert_eq!(summary["val_score"], lines(run.join("metrics.jsonl"))[2]["val_score"]);
    let events = lines(run.join("events.jsonl"));
    let count = |kind: &str| events.iter().filter(|event| event["kind"] == kind).count();
    assert!(count("epoch") == 72 && count("decision") == 63 && count("seed") > 0 && count("stage") > 0);

    succeed(&mut esper(&dir, &["--scene=runs/train-1/scene.ron", "--threads=2"]));
    assert_same_run(run, dir.path().join("runs/train-2"));
}

fn checkpointed(run: &Path) -> usize {
    let whole = names(run.join("checkpoints"))
        .into_iter()
        .filter_map(|name| name.strip_prefix("round-")?.strip_suffix(".safetensors")?.parse().ok());
    whole.max().unwrap_or(0)
}

#[test]
fn fifty_kills_lose_nothing() {
    let dir = tempdir().unwrap();
    let command =
        |out: &str| small(&dir, &["--set=rounds=60", "--set=ppo.entropy_anneal_updates=30", "--out", out]);
    let (run, mut moments, mut safe) =
        (dir.path().join("killed"), rand_chacha::ChaCha8Rng::seed_from_u64(1), 0);
    for kill in 0..50 {
        // Most kills fall on the checkpoint that follows a process's first round.
        let mut child =
            start(&mut command("killed"), if kill % 3 == 0 || safe == 60 { "cpu:" } else { "round" });
        std::thread::sleep(Duration::from_millis(moments.random_range(0..200)));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(checkpointed(&run) >= safe);
        safe = checkpointed(&run);
    }
    succeed(&mut command("killed"));
    succeed(&mut command("whole"));
    assert_same_run(&run, dir.path().join("whole"));
    assert!((1..=2).contains(&names(run.join("checkpoints")).len()));
}

pub(super) fn signal(child: &mut Child, name: &str) -> Option<i32> {
    succeed(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]));
    child.wait().unwrap().code()
}

#[test]
fn each_signal_stops_a_run_in_the_middle_of_an_endless_epoch() {
    let dir = tempdir().unwrap();
    let signals = [
        ("TERM", libc::SIGTERM, "Auto"),
        ("INT", libc::SIGINT, "Auto"),
        ("USR1", libc::SIGUSR1, every_kernels().last().unwrap()),
        ("USR2", libc::SIGUSR2, "Auto"),
    ];
    for (name, number, kernels) in signals {
        let endless =
            ["--set=training.batches_per_epoch=100000", "--set=host=Cnn(widths: [64, 64, 64], kernel: 3)"];
        let mut child = start(
            small(&dir, &endless).args(["--out", name, &format!("--set=engine.kernels={kernels}")]),
            "cpu:",
        );
        std::thread::sleep(Duration::from_millis(300));
        assert_eq!(signal(&mut child, name), Some(128 + number));
        assert_eq!(json(dir.path().join(name).join("summary.json"))["status"], "interrupted");
    }
}

#[test]
fn a_stopped_run_resumes_and_a_finished_one_extends() {
    let dir = tempdir().unwrap();
    let (run, whole) = (dir.path().join("run"), dir.path().join("whole"));
    let mut child = start(&mut small(&dir, &["--set=rounds=1000", "--out=run"]), "round   2/");
    fails(&mut small(&dir, &["--out=run"]), 2, &["in use", ".lock"]);
    assert_eq!(signal(&mut child, "TERM"), Some(143));
    let done = json(run.join("summary.json"))["rounds_done"].as_u64().unwrap();
    assert_eq!((checkpointed(&run) as u64, lines(run.join("metrics.jsonl")).len() as u64), (done, done));
    assert_eq!(lines(run.join("events.jsonl")).pop().unwrap()["round"], done);

    fails(&mut small(&dir, &["--set=rounds=1", "--out=run"]), 2, &["rounds cannot be 1"]);
    fails(
        &mut small(&dir, &["--set=ppo.lr=0.5", "--seed=1", "--out=run"]),
        2,
        &["different scene", "seed", "ppo.lr"],
    );
    let rounds = |more: u64| format!("--set=rounds={}", done + more);
    [1, 3].into_iter().for_each(|more| drop(succeed(&mut small(&dir, &[&rounds(more), "--out=run"]))));
    succeed(&mut small(&dir, &[&rounds(3), "--out=whole"]));
    assert_same_run(&run, whole);
    if let Some(mut check) = outside::python("check_logs.py", "pandas, tensorboard") {
        assert_eq!(succeed(check.arg(&run)).trim(), format!("{} rounds match", done + 3));
    }
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn engine_settings_may_change_on_a_resume_and_other_kernels_size_their_cohorts_afresh() {
    use_own_binary();
    let dir = tempdir().unwrap();
    let resume = |rounds: usize, settings: &[&str]| {
        let mut command = small(&dir, &["--out=run", "--set=controller=Static", "--set=epochs=2"]);
        let output = command.arg(format!("--set=rounds={rounds}")).args(settings).output().unwrap();
        let (said, summary) =
            (String::from_utf8(output.stderr).unwrap(), json(dir.path().join("run/summary.json")));
        assert!(output.status.success() && summary["rounds_done"] == rounds, "{said}");
        (summary["cohort"].as_u64().unwrap(), said.contains("round differently"))
    };
    let libtorch = "--set=engine.kernels=Libtorch";
    assert_eq!(resume(1, &[libtorch, "--set=engine.cohort=3"]), (3, false));
    assert_eq!(resume(2, &[libtorch, "--set=engine.cohort=2"]), (2, true));
    assert_eq!(resume(3, &[libtorch, "--set=engine.cohort=2"]), (2, false));
    assert_eq!(resume(4, &["--set=engine.tf32=false", "--set=engine.deterministic=false"]), (1, true));
    let stored = succeed(&mut esper(&dir, &["check", "--json", "--scene=run/scene.ron"]));
    let engine = &serde_json::from_str::<Value>(&stored).unwrap()["engine"];
    assert!(engine["tf32"] == false && engine["deterministic"] == false, "{engine}");
}

#[test]
fn kills_within_long_rounds_lose_only_their_last_epochs() {
    let variety = r#"--set=variety={"training.batch_size": [96, 128]}"#;
    for (own, name) in [("--set=blueprints=None", "hosts"), (variety, "0")] {
        let dir = tempdir().unwrap();
        let long = ["--set=rounds=1", "--set=epochs=16", "--set=host=Cnn(widths: [16, 16, 16], kernel: 3)"];
        let recipe = "--set=training=(batch_size: 128, batches_per_epoch: 100)";
        let command = |out: &str| small(&dir, &[&long[..], &[recipe, own, "--out", out]].concat());
        let file = dir.path().join(format!("killed/checkpoints/round-000001-{name}.progress"));
        let mut child = command("killed").stdout(Stdio::null()).spawn().unwrap();
        while !file.exists() {
            assert!(child.try_wait().unwrap().is_none(), "the round kept no progress");
            std::thread::sleep(Duration::from_millis(10));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(checkpointed(&dir.path().join("killed")), 0);
        let resumed = command("killed").output().unwrap();
        let [printed, warned] =
            [resumed.stdout, resumed.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            !warned.contains("afresh")
                && (own == variety || printed.contains("resuming round 1 after epoch")),
            "{warned}"
        );
        succeed(&mut command("whole"));
        assert_same_run(dir.path().join("killed"), dir.path().join("whole"));
        assert_eq!(names(dir.path().join("killed/checkpoints")), ["round-000001.safetensors"]);
    }
}
