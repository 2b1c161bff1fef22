use super::*;

const SCHEDULE: &str =
    r#"--set=controller=Schedule([(slot: "late", blueprint: Norm), (slot: "early", blueprint: Depthwise)])"#;

#[test]
fn a_clone_of_a_schedule_grows_what_the_schedule_does_and_starts_ppo() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["record", SCHEDULE, "--episodes=10", "--out=taught"]));
    let said =
        succeed(&mut esper(&dir, &["pretrain", "taught", "--method=clone", "--updates=200", "--out=clone"]));
    assert!(said.contains("in 1 held-out episodes") && said.contains("100.0%"), "{said}");
    let skip = "--skip=random,heuristic,schedule";
    succeed(&mut esper(
        &dir,
        &["compare", "--policy=clone", SCHEDULE, skip, "--episodes=2", "--out=compared"],
    ));
    let controllers = json(dir.path().join("compared/compare.json"))["controllers"].clone();
    assert_eq!((&controllers[1]["name"], &controllers[2]["name"]), (&"scene".into(), &"learned".into()));
    assert_eq!(controllers[1]["episodes"], controllers[2]["episodes"]);
    // The episode is too short for fossils, so `learned` pays double, and `scratch` must too.
    let [learned, scratch] = [2, 3].map(|entry| {
        let mean = |key: &str| controllers[entry][key]["mean"].as_f64().unwrap();
        mean("test_accuracy") - mean("score")
    });
    assert!(learned > 0.1 && (learned - scratch).abs() < 1e-4, "rents of {learned} and {scratch}");

    succeed(&mut small(&dir, &["--init-policy=clone", "--set=rounds=1", "--out=warm"]));
    let first = lines(dir.path().join("warm/events.jsonl"));
    let first: Vec<_> =
        first.iter().filter(|event| event["kind"] == "decision" && event["epoch"] == 1).collect();
    assert!(first.len() == 3 && first.iter().all(|event| event["blueprint"] == "Norm" && event["slot"] == 2));

    let one_slot = r#"--set=slots=[(name: "a", block: 0)]"#;
    succeed(&mut small(
        &dir,
        &["record", "--set=controller=Random", one_slot, "--episodes=1", "--out=one.safetensors"],
    ));
    fails(
        &mut esper(&dir, &["pretrain", "taught", "one.safetensors"]),
        2,
        &["one.safetensors", "1 slots", "has 3"],
    );
    fails(&mut small(&dir, &["--init-policy=clone", one_slot]), 2, &["for 3 slots", "has 1"]);
    fails(&mut small(&dir, &["--init-policy=clone", SCHEDULE]), 2, &["--init-policy", "Ppo"]);
    fails(&mut esper(&dir, &["pretrain", "clone/policy.safetensors"]), 2, &["a policy, not a recording"]);
    fails(&mut esper(&dir, &["pretrain", "warm"]), 2, &["warm", "--record"]);
    fails(&mut esper(&dir, &["pretrain", "taught", "--out=warm"]), 2, &["warm holds"]);
    fails(&mut small(&dir, &["record", SCHEDULE, "--out=taught"]), 2, &["exists already"]);
    fails(&mut small(&dir, &["record"]), 2, &["must be trained first"]);
}

#[test]
fn a_run_records_what_its_events_tell_across_a_resume() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--record", "--set=rounds=2", "--out=run"]));
    succeed(&mut small(&dir, &["--record", "--out=run"]));
    succeed(&mut esper(&dir, &["record", "--policy=run", "--episodes=2", "--out=greedy"]));
    for (out, threads) in [("--out=one", "--threads=1"), ("--out=three", "--threads=3")] {
        let said = succeed(&mut esper(&dir, &["pretrain", "run", "greedy", "--updates=3", out, threads]));
        assert!(said.contains("learnt from 10 episodes"), "{said}");
    }
    let policy = |run: &str| fs::read(dir.path().join(run).join("policy.safetensors")).unwrap();
    assert!(policy("one") == policy("three"));
    if let Some(mut check) = outside::python("check_recordings.py", "numpy, safetensors") {
        assert_eq!(succeed(check.arg(dir.path().join("run"))).trim(), "63 steps match");
    }
}
