//! Hosts, blueprints and tables that users bring.

use super::*;

fn example(name: &str) -> String {
    format!("--scene={}/scenes/examples/{name}.ron", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn each_kind_of_host_takes_seeds_resumes_and_exports_on_both_back_ends() {
    let folder = tempdir().unwrap();
    succeed(&mut small(&folder, &["grow", "--set=controller=Static", "--out=first"]));
    let hosts = [
        "--set=host=ResNet(widths: [4, 6], blocks: 1)".to_owned(),
        "--set=host=Mlp(widths: [8])".to_owned(),
        r#"--set=host=Onnx("first/model.onnx")"#.to_owned(),
        example("host"),
        example("blueprint"),
        example("table"),
    ];
    for ((index, host), kernels) in
        hosts.iter().enumerate().flat_map(|host| every_kernels().iter().map(move |kernels| (host, kernels)))
    {
        let out = |what: &str| format!("{index}-{kernels}-{what}");
        let run = |arguments: &[&str], what: &str| {
            let common = [host, &format!("--set=engine.kernels={kernels}"), &format!("--out={}", out(what))];
            succeed(small(&folder, arguments).args(common))
        };
        run(&["--set=controller=Ppo", "--set=rounds=2"], "whole");
        run(&["--set=controller=Ppo", "--set=rounds=1"], "resumed");
        assert!(
            run(&["--set=controller=Ppo", "--set=rounds=2"], "resumed").contains("resuming after round 1")
        );
        assert_same_run(folder.path().join(out("whole")), folder.path().join(out("resumed")));

        let layers: Value =
            serde_json::from_str(&succeed(&mut small(&folder, &["check", "--layers", "--json", host])))
                .unwrap();
        let (blueprint, sizes) = layers["blueprints"].as_object().unwrap().iter().next().unwrap();
        run(
            &[
                "grow",
                &format!(
                    "--set=controller=Schedule([(slot: {}, blueprint: {blueprint})])",
                    layers["slots"][0]
                ),
            ],
            "grown",
        );
        let summary = json(folder.path().join(out("grown")).join("summary.json"));
        for key in ["parameters", "multiply_adds"] {
            assert_eq!(
                summary[key],
                layers[key].as_u64().unwrap() + sizes[0][key].as_u64().unwrap(),
                "{host}: {key}"
            );
        }
    }
    // Other weights in the same file are another host.
    succeed(&mut small(&folder, &["grow", "--set=controller=Static", "--seed=5", "--out=second"]));
    fs::copy(folder.path().join("second/model.onnx"), folder.path().join("first/model.onnx")).unwrap();
    let resume = [&hosts[2][..], "--set=controller=Ppo", "--out=2-Auto-resumed"];
    fails(&mut small(&folder, &resume), 2, &["another Onnx host"]);
}

#[test]
fn a_scenes_own_blueprints_go_by_their_names_in_every_output() {
    let (folder, scene) = (tempdir().unwrap(), example("blueprint"));
    let read = |file: &str| fs::read_to_string(folder.path().join(file)).unwrap();
    assert!(
        succeed(&mut small(&folder, &["grow", &scene, "--out=grown"]))
            .contains("germinate inverted in early")
    );
    succeed(&mut small(&folder, &["record", &scene, "--episodes=12", "--out=recorded"]));
    succeed(&mut esper(&folder, &["pretrain", "recorded", "--method=clone", "--updates=40", "--out=cloned"]));
    succeed(&mut esper(&folder, &["compare", "--policy=cloned", "--episodes=2", "--out=compared"]));
    for file in [
        "grown/events.jsonl",
        "grown/metrics.jsonl",
        "grown/architecture.json",
        "grown/report.html",
        "compared/compare.json",
    ] {
        assert!(read(file).contains("inverted"), "{file}");
    }
    let controllers = json(folder.path().join("compared/compare.json"))["controllers"].clone();
    let scratch = controllers.as_array().unwrap().iter().nth_back(3).unwrap();
    assert_eq!(
        (&scratch["name"], &scratch["episodes"][0]["seeds"][0]["blueprint"]),
        (&"scratch".into(), &"inverted".into())
    );
    fails(
        &mut esper(&folder, &["pretrain", "recorded", "--scene=quick", "--out=other"]),
        2,
        &["other Custom blueprints"],
    );
    // The policy also plays a scene that lacks them.
    succeed(&mut small(&folder, &["grow", "--policy=cloned", "--scene=quick", "--out=plain"]));
}

#[test]
fn a_tables_export_takes_raw_rows_and_is_a_host_for_that_table() {
    let Some(mut check) = outside::python("check_table.py", "onnxruntime, safetensors, torch") else {
        return;
    };
    let (folder, scene) = (tempdir().unwrap(), example("table"));
    let output = esper(&folder, &["grow", &scene, "--out=grown"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    for note in [
        "leaving out the column `id`",
        "sugar_percent: numbers, 22 blank",
        "bruised: categories (no, yes)",
        "3 classes",
    ] {
        assert!(said.contains(note), "{said}");
    }
    let accuracy: f64 = succeed(check.arg(folder.path().join("grown")).arg("scenes/examples/orchard.csv"))
        .trim()
        .parse()
        .unwrap();
    assert!(accuracy > 90.0, "{accuracy}");

    let table = fs::read_to_string("scenes/examples/orchard.csv").unwrap();
    fs::write(folder.path().join("slips.csv"), table.replacen("Gala", "GALA.", 1)).unwrap();
    let output = esper(&folder, &["check", "--layers", &scene, r#"--set=data.source.path="slips.csv""#])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("variety: categories (Fuji, Gala, Russet)\n"));

    let again = [&scene, r#"--set=host=Onnx("grown/model.onnx")"#, "--set=training.lr=1e-12"];
    succeed(esper(&folder, &["grow", "--out=again"]).args(again));
    let [first, second] = ["grown", "again"]
        .map(|run| json(folder.path().join(run).join("summary.json"))["test_accuracy"].clone());
    assert_eq!(first, second);
    fails(
        esper(&folder, &["check", "--layers", r#"--set=data.source.ignore=["bruised"]"#]).args(again),
        2,
        &["other columns"],
    );
}

#[test]
fn check_lists_layers_shapes_sizes_and_places_without_the_data() {
    let printed = succeed(&mut esper(&tempdir().unwrap(), &["check", "--layers", "--scene=smallnet"]));
    let rows: Vec<String> =
        printed.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>().join("|")).collect();
    for row in [
        "|1|Conv 3x3|conv1|0|30x30x8|224|194400||",
        "|4|MaxPool 2x2, stride 2||3|15x15x8|||block 0 (early)|",
        "|ConvSmall|80 / 14400|288 / 9216|1088 / 4096|",
    ] {
        assert!(rows.iter().any(|found| found == row), "{row}: {printed}");
    }
    assert!(printed.contains("15050 parameters and 471648 multiply-adds"), "{printed}");
}

#[test]
fn a_sweep_over_hosts_gives_each_its_own_slots() {
    let folder = tempdir().unwrap();
    let sweep = ["sweep", "--set=controller=Static", "--vary=host=Mlp(widths: [4]),Cnn()", "--out=sweep"];
    assert!(
        succeed(small(&folder, &sweep).args(["--slurm", "--dry-run"]))
            .contains(r#"--set=slots=[(name:"block0""#)
    );
    succeed(&mut small(&folder, &sweep));
    let runs = json(folder.path().join("sweep/sweep.json"))["runs"].clone();
    let slots = |run: usize| {
        json(folder.path().join("sweep").join(runs[run]["folder"].as_str().unwrap()).join("summary.json"))["slots"].to_string()
    };
    assert_eq!([slots(0), slots(1)], [r#"["block0"]"#, r#"["early","mid","late"]"#]);
    assert!(succeed(&mut small(&folder, &sweep)).contains("0 runs to do"));
}
