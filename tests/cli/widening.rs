//! Growth on a sound host, and the controls that judge it.

use super::*;

pub const WIDEN_ALL: &str = r#"--set=controller=Schedule([(slot: "early", blueprint: Widen), (slot: "mid", blueprint: Widen), (slot: "late", blueprint: Widen)])"#;

pub fn controllers(folder: &TempDir, out: &str) -> BTreeMap<String, Value> {
    let comparison = json(folder.path().join(out).join("compare.json"));
    let named = |entry: &Value| (entry["name"].as_str().unwrap().to_owned(), entry.clone());
    comparison["controllers"].as_array().unwrap().iter().map(named).collect()
}

#[test]
fn widening_a_narrow_host_pays_and_the_controls_have_its_size_its_rent_and_their_costs() {
    let dir = tempdir().unwrap();
    let scene = ["--set=host=Cnn(widths: [2, 2, 2], kernel: 3)", "--set=training.lr_schedule=Cosine"];
    let flags =
        ["compare", WIDEN_ALL, "--episodes=6", "--search=3", "--skip=heuristic,schedule", "--out=compared"];
    let said = succeed(esper(&dir, &flags).args(scene));
    let rows = controllers(&dir, "compared");
    let mean = |name: &str, key: &str| rows[name][key]["mean"].as_f64().unwrap();
    assert!(rows["scene"]["score_over_static"]["low"].as_f64() > Some(3.0), "{said}");
    let verdict =
        format!("growth beat the unchanged network by {:.1} points, ", mean("scene", "score_over_static"));
    let last = said.lines().rev().nth(2).unwrap();
    assert!(last.contains(&verdict) && last.contains("a wider one of the same size"), "{said}");

    // Widths of 6, 6, 6, on 14x14, 7x7 and 4x4 pixels.
    let forward = f64::from(196 * 54 + 49 * 324 + 16 * 324 + 60);
    for name in ["scene", "widened"] {
        assert_eq!([mean(name, "parameters"), mean(name, "multiply_adds")], [808.0, forward], "{name}");
        let rent = mean(name, "test_accuracy") - mean(name, "score");
        assert!((rent - 2.0 * (676.0_f64 / 200.0).ln_1p()).abs() < 1e-4, "{name} pays {rent}");
    }
    let [still, grown, wide] =
        ["static", "scene", "widened"].map(|name| mean(name, "training_multiply_adds"));
    assert!(still < grown && grown < wide && wide == 3.0 * forward * f64::from(25 * 4 * 32));
    let spent = |name: &str| rows[name]["spent_beforehand"]["multiply_adds"].as_f64();
    assert!(
        spent("static").is_none() && spent("widened") == Some(grown) && spent("search") > Some(3.0 * still)
    );

    // Naming it in the schedule offers it to the other controllers too. Random play seldom blends a seed.
    let flags = [
        "compare",
        WIDEN_ALL,
        "--set=epochs=20",
        "--episodes=32",
        "--skip=heuristic,schedule,scratch,widened,matched,search",
    ];
    succeed(small(&dir, &flags).arg("--out=random"));
    assert!(controllers(&dir, "random")["random"]["episodes"].to_string().contains("Widen"));
}

#[test]
fn any_written_host_is_scaled_to_the_grown_size_and_the_new_controls_can_be_left_out() {
    let dir = tempdir().unwrap();
    let grouped = r#"Layers([Conv(8), GroupNorm(2), Slot("a"), Residual([Conv(8, groups: 4)]), Gated([Linear(1)]), Mean, Linear(10)])"#;
    for (out, host) in
        ["Mlp(widths: [16])", "ResNet(widths: [8, 8], blocks: 1)", grouped].into_iter().enumerate()
    {
        let schedule = r#"--set=controller=Schedule([(slot: "a", blueprint: Mlp)])"#;
        let scene = [
            &format!("--set=host={host}"),
            r#"--set=slots=[(name: "a", block: 0)]"#,
            "--set=blueprints=[Mlp]",
            schedule,
        ];
        let flags = [
            "compare",
            "--episodes=2",
            "--skip=random,heuristic,schedule,scratch,matched",
            "--search=0",
            &format!("--out={out}"),
        ];
        succeed(small(&dir, &flags).args(scene));
        let rows = controllers(&dir, &out.to_string());
        let [still, grown, wide] =
            ["static", "scene", "widened"].map(|name| rows[name]["parameters"]["mean"].as_f64().unwrap());
        assert!(
            rows.len() == 3 && (wide - grown).abs() < 0.5 * (grown - still),
            "{host}: {still}, {grown}, {wide}"
        );
    }
    succeed(&mut small(
        &dir,
        &[
            "compare",
            WIDEN_ALL,
            "--episodes=2",
            "--skip=schedule,scratch,widened,matched,search",
            "--out=few",
        ],
    ));
    assert!(controllers(&dir, "few").keys().eq(["heuristic", "random", "scene", "static"]));
}

#[test]
fn a_policys_own_training_is_stated_and_growing_nothing_is_said() {
    let dir = tempdir().unwrap();
    let warns = |arguments: &[&str]| {
        let output = small(&dir, arguments).output().unwrap();
        assert!(output.status.success());
        String::from_utf8_lossy(&output.stderr).contains("ended growing nothing")
    };
    // The host has 390 parameters, so this cap leaves room for no seed.
    assert!(
        warns(&["--set=max_parameters=390", "--out=run"]) && warns(&[WIDEN_ALL, "--set=max_parameters=390"])
    );
    assert!(!warns(&[WIDEN_ALL]) && !warns(&["--set=controller=Static"]));
    assert_eq!(json(dir.path().join("run/summary.json"))["grows_nothing"], true);
    assert!(succeed(&mut esper(&dir, &["grow", "--policy=run"])).contains("it grew nothing"));
    let story = succeed(&mut small(&dir, &["grow", WIDEN_ALL, "--set=epochs=16"]));
    assert!(
        story.contains("switching it off would cost")
            && !story.contains("worth")
            && !story.contains("nothing")
    );

    let said = succeed(&mut esper(
        &dir,
        &["compare", "--policy=run", "--episodes=2", "--skip=schedule", "--out=compared"],
    ));
    assert!(said.contains("it grew nothing") && said.contains("the policy's training, 9 episodes"), "{said}");
    let rows = controllers(&dir, "compared");
    let episode = rows["static"]["training_multiply_adds"]["mean"].as_f64().unwrap();
    assert_eq!(rows["learned"]["spent_beforehand"]["multiply_adds"], 9.0 * episode);
    assert_eq!(rows["widened"]["episodes"], rows["static"]["episodes"]);
}

#[test]
fn a_policy_for_seeds_that_widen_trains_records_and_pretrains() {
    let dir = tempdir().unwrap();
    let offers = "--set=blueprints=[Norm, WidenSmall]";
    succeed(&mut small(&dir, &[offers, "--set=max_parameters=700", "--record", "--out=run"]));
    assert!(fs::read_to_string(dir.path().join("run/events.jsonl")).unwrap().contains("WidenSmall"));
    succeed(&mut esper(&dir, &["pretrain", "run", "--updates=2", "--out=pretrained"]));
    succeed(&mut esper(&dir, &["grow", "--policy=pretrained", "--set=blueprints=[Widen]", "--out=grown"]));
    assert!(json(dir.path().join("grown/summary.json"))["parameters"].as_u64() <= Some(700));
    let layers = succeed(&mut esper(&dir, &["check", "--layers", "--set=host=ResNet()", offers]));
    assert!(!layers.contains("does not fit") && layers.contains("in steps of 1"), "{layers}");
}
