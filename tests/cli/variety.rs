//! Runs and studies over many tasks.

use super::*;

/// A folder with `many.ron`, whose tasks differ in data, host, slots, blueprints and length.
pub(super) fn project() -> TempDir {
    let dir = tempdir().unwrap();
    fs::copy("scenes/examples/orchard.csv", dir.path().join("orchard.csv")).unwrap();
    let scene = r#"(rounds: 3, envs: 5, envs_per_task: 2, ppo: (policy: PerSlot, passes: 1), variety: {
        "scenes": [
            (host: Cnn(kernel: 1), variety: {"host.widths": [[2, 3], [3, 2, 2, 4]], "data.classes": [None, ["Bag", "Coat"]]}),
            (data: (source: Table("orchard.csv", "grade")), host: Mlp(widths: [3]), blueprints: [Norm, Widen]),
        ],
        "data.validation": [24],
        "training": [(batch_size: 16, batches_per_epoch: 2)],
        "epochs": [6, 9],
        "reward.rent": [0, 5],
    })"#;
    fs::write(dir.path().join("many.ron"), scene).unwrap();
    dir
}

pub(super) fn many(dir: &TempDir, arguments: &[&str]) -> Command {
    esper(dir, &[arguments, &["--scene=many.ron"]].concat())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_run_gives_metrics_by_task_and_resumes_to_the_same_bits_on_any_thread_count() {
    let (dir, moved) = (project(), project());
    assert!(succeed(&mut many(&dir, &["--threads=1", "--out=whole"])).contains("over static"));
    succeed(&mut many(&dir, &["--threads=3", "--set=rounds=1", "--out=parts"]));
    fs::rename(dir.path().join("parts"), moved.path().join("parts")).unwrap();
    assert!(succeed(&mut many(&moved, &["--threads=2", "--out=parts"])).contains("resuming after round 1"));
    succeed(&mut esper(&dir, &["--scene=whole/scene.ron", "--out=again"]));
    let run = dir.path().join("whole");
    assert_same_run(&run, moved.path().join("parts"));
    assert_same_run(&run, dir.path().join("again"));

    let (events, mut steps) = (lines(run.join("events.jsonl")), 0.0);
    for round in lines(run.join("metrics.jsonl")) {
        let tasks = round["tasks"].as_array().unwrap();
        assert_eq!(tasks.iter().map(|task| number(&task["envs"])).collect::<Vec<_>>(), [2.0, 2.0, 1.0]);
        let total = |of: &dyn Fn(&Value) -> f64| {
            tasks.iter().map(|task| number(&task["envs"]) * of(task)).sum::<f64>()
        };
        let lead = total(&|task| number(&task["val_score"]) - number(&task["static_val_score"])) / 5.0;
        assert!((lead - number(&round["val_score_over_static"])).abs() < 1e-4);
        steps += total(&|task| number(&task["epochs"]));
        assert_eq!(steps, number(&round["env_steps"]));
        for task in tasks {
            let own = |event: &&Value| {
                (&event["round"], &event["env"], &event["kind"])
                    == (&round["round"], &task["first_env"], &"epoch".into())
            };
            assert_eq!(
                events.iter().filter(own).count().to_string(),
                task["settings"]["epochs"].as_str().unwrap()
            );
        }
    }
    assert!(number(&json(run.join("summary.json"))["policy_parameters"]) <= 250_000.0);
    assert!(fs::read_to_string(run.join("report.html")).unwrap().contains("reward.rent"));

    fails(&mut many(&dir, &["--set=epochs=6", "--out=whole"]), 2, &["different scene", "variety"]);
    let table = fs::read_to_string(dir.path().join("orchard.csv")).unwrap();
    fs::write(dir.path().join("orchard.csv"), table.lines().take(300).collect::<Vec<_>>().join("\n"))
        .unwrap();
    fails(&mut many(&dir, &["--set=rounds=4", "--out=whole"]), 2, &["other data"]);
    fs::remove_file(dir.path().join("orchard.csv")).unwrap();
    fails(&mut many(&dir, &["--out=none"]), 2, &["scene 2", "orchard.csv"]);
    assert!(!dir.path().join("none").exists());
}

#[test]
fn a_tasks_static_score_is_that_of_its_first_host_left_alone() {
    let dir = project();
    succeed(&mut many(&dir, &["--set=controller=Static", "--set=envs_per_task=1", "--out=run"]));
    assert!(
        lines(dir.path().join("run/metrics.jsonl")).iter().all(|round| round["val_score_over_static"] == 0.0)
    );
}

#[test]
fn a_flat_policy_takes_a_variety_only_if_its_slots_and_blueprints_stay() {
    let dir = project();
    fails(&mut many(&dir, &["--set=ppo.policy=Flat"]), 2, &["Flat", "ppo.policy=PerSlot"]);
    succeed(&mut small(&dir, &[r#"--set=variety={"reward.rent": [0, 9]}"#, "--out=flat"]));
    assert_eq!(json(dir.path().join("flat/summary.json"))["policy_parameters"], 929_762);
    succeed(&mut esper(&dir, &["compare", "--policy=flat", "--episodes=2", "--skip=schedule,search"]));
    fails(&mut many(&dir, &["compare", "--policy=flat"]), 2, &["Flat"]);
    fails(&mut many(&dir, &["--init-policy=flat"]), 2, &["ppo.policy=Flat"]);
}

#[test]
fn compare_draws_a_task_for_each_episode_and_grow_draws_one() {
    let dir = project();
    succeed(&mut many(&dir, &["--set=rounds=1", "--out=run"]));
    let said = succeed(&mut esper(
        &dir,
        &["compare", "--policy=run", "--episodes=6", "--search=3", "--out=compared"],
    ));
    assert!(said.contains("Student's t over tasks") && said.contains("training, 5 episodes"), "{said}");
    let comparison = json(dir.path().join("compared/compare.json"));
    let [tasks, controllers, plans] =
        ["tasks", "controllers", "single_plans"].map(|key| comparison[key].as_array().unwrap());
    let names: Vec<&str> = controllers.iter().map(|entry| entry["name"].as_str().unwrap()).collect();
    assert_eq!(
        names,
        ["static", "random", "heuristic", "schedule", "learned", "scratch", "widened", "matched", "search"]
    );
    assert!(
        tasks.len() == 6 && tasks.iter().any(|task| task["host_parameters"] != tasks[0]["host_parameters"])
    );
    for (index, task) in tasks.iter().enumerate() {
        for row in controllers.iter().map(|entry| &entry["episodes"][index]) {
            assert!(task["settings"]["reward.rent"] == "5" || row["score"] == row["test_accuracy"], "{row}");
            let narrows = row.to_string().contains("Narrow") || row["added_parameters"].as_i64() < Some(0);
            assert!(narrows || number(&row["parameters"]) >= number(&task["host_parameters"]), "{row}");
        }
    }
    let total = |plan: &&Value| plan["val_scores"].as_array().unwrap().iter().map(number).sum::<f64>();
    assert_eq!(
        plans.iter().max_by(|a, b| total(a).total_cmp(&total(b))).unwrap()["name"],
        controllers[3]["detail"]
    );

    succeed(&mut many(
        &dir,
        &[
            "compare",
            "--set=reward.rent=5000",
            "--skip=random,heuristic,schedule",
            "--episodes=4",
            "--out=dear",
        ],
    ));
    let dear = json(dir.path().join("dear/compare.json"))["controllers"].clone();
    assert_eq!((&dear[1]["name"], &dear[1]["episodes"]), (&"search".into(), &dear[0]["episodes"]));

    succeed(&mut esper(&dir, &["grow", "--policy=run", "--out=grown"]));
    let grown = json(dir.path().join("grown/summary.json"));
    assert!(
        (number(&grown["test_accuracy"]) - number(&controllers[4]["episodes"][0]["test_accuracy"])).abs()
            < 1e-4
    );
}

#[test]
fn recordings_of_many_tasks_teach_a_policy_that_a_sweep_carries_on() {
    let dir = project();
    succeed(&mut many(&dir, &["--record", "--set=rounds=1", "--out=run"]));
    let (slot, schedule) = (
        r#"--set=slots=[(name: "a", block: 0)]"#,
        r#"--set=controller=Schedule([(slot: "a", blueprint: Norm)])"#,
    );
    succeed(&mut many(
        &dir,
        &["record", "--set=ppo.policy=Flat", slot, schedule, "--episodes=20", "--out=taught"],
    ));
    let said =
        succeed(&mut esper(&dir, &["pretrain", "taught", "--method=clone", "--updates=60", "--out=clone"]));
    assert!(said.contains("100.0%"), "{said}");
    assert!(
        succeed(&mut esper(&dir, &["pretrain", "run", "taught", "--updates=2"])).contains("from 23 episodes")
    );
    // It was taught on one slot, and plays on three.
    assert!(
        succeed(&mut small(&dir, &["grow", "--scene=quick", "--policy=clone"])).contains("germinate Norm")
    );

    let table = succeed(&mut many(
        &dir,
        &["sweep", "--init-policy=clone", "--set=rounds=1", "--vary=reward.rent=1,2", "--out=swept"],
    ));
    assert!(table.contains("| 2           | 1 of 1"), "{table}");
    let swept = lines(dir.path().join("swept/reward.rent=2_seed=42/metrics.jsonl")).remove(0);
    assert!(swept["tasks"][0]["settings"].get("reward.rent").is_none());

    succeed(&mut small(&dir, &["record", "--set=controller=Random", "--episodes=1", "--out=flat"]));
    fails(
        &mut esper(&dir, &["pretrain", "taught", "flat"]),
        2,
        &["Flat policy observes", "ppo.policy=PerSlot"],
    );
    fails(&mut many(&dir, &["--record", "--set=ppo.policy=Flat"]), 2, &["recorded only"]);
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn libtorch_trains_every_task_as_our_kernels_do() {
    use_own_binary();
    let dir = project();
    let [ours, theirs] = ["Auto", "Libtorch"].map(|kernels| {
        // Muon and AdamW would magnify the rounding of gradients that are 0 in theory, which these hosts have.
        let settings = [
            "--set=controller=Random",
            "--set=auto_advance=true",
            "--set=envs=12",
            "--set=rounds=1",
            "--set=training.optimizer=Sgd",
        ];
        succeed(
            many(&dir, &settings)
                .args([format!("--set=engine.kernels={kernels}"), format!("--out={kernels}")]),
        );
        lines(dir.path().join(kernels).join("events.jsonl"))
    });
    let log = Value::from(ours.clone()).to_string();
    let tasks = fs::read_to_string(dir.path().join("Auto/metrics.jsonl")).unwrap();
    assert!(
        log.contains("Widen")
            && tasks.contains(r#""scenes":"2""#)
            && ours != theirs
            && ours.len() == theirs.len()
    );
    for (ours, theirs) in ours.iter().zip(&theirs).filter(|(event, _)| event["kind"] == "epoch") {
        assert!(
            (number(&ours["val_loss"]) / number(&theirs["val_loss"]) - 1.0).abs() < 2e-3,
            "{ours} {theirs}"
        );
    }
}
