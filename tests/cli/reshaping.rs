//! `Rescale` and the caps, from a host to its export.

use super::predict::agrees_with_onnxruntime;
use super::widening::controllers;
use super::*;

const LONGER: [&str; 3] = ["--scene=reshape", "--set=epochs=24", "--set=training.batches_per_epoch=6"];

#[test]
fn a_doubled_resnet_is_the_network_that_its_controls_start_with() {
    let dir = tempdir().unwrap();
    let scene = ["--set=host=ResNet(widths: [2, 3], blocks: 1)", "--set=controller=Rescale(scale: 2)"];
    let flags = ["compare", "--episodes=4", "--skip=random,heuristic,schedule,search", "--out=compared"];
    let said = succeed(esper(&dir, &flags).args(LONGER).args(scene));
    assert!(said.contains("Verdict on scene: growth "), "{said}");
    let rows = controllers(&dir, "compared");
    let mean = |name: &str, key: &str| rows[name][key]["mean"].as_f64().unwrap();
    let written = ["check", "--layers", "--json", "--set=host=ResNet(widths: [4, 6], blocks: 1)"];
    let written: Value = serde_json::from_str(&succeed(&mut esper(&dir, &written))).unwrap();
    for name in ["scene", "scratch", "widened", "matched"] {
        for key in ["parameters", "multiply_adds"] {
            assert_eq!(Some(mean(name, key)), written[key].as_f64(), "{name}");
        }
    }
    assert_eq!(mean("scratch", "test_accuracy"), mean("widened", "test_accuracy"));
    assert!(rows["scene"]["test_accuracy"]["mean"].as_f64() > Some(mean("static", "test_accuracy") + 3.0));
}

#[test]
fn a_host_above_its_cap_is_also_compared_with_itself_uncut() {
    let dir = tempdir().unwrap();
    let compare = |out: &str, settings: &[&str]| {
        let flags = ["compare", "--episodes=2", "--skip=random,heuristic,schedule,search", "--out", out];
        (succeed(esper(&dir, &flags).args(LONGER).args(settings)), controllers(&dir, out))
    };
    let (said, capped) = compare("capped", &["--set=controller=Rescale", "--set=max_parameters=300"]);
    let (_, free) = compare("free", &[]);
    assert!(!free.contains_key("uncut") && capped["static"]["parameters"]["mean"].as_f64() <= Some(300.0));
    assert!(["parameters", "test_accuracy"].iter().all(|key| capped["uncut"][key] == free["static"][key]));
    assert!(said.contains("Verdict on scene: reshaping ") && said.contains("the uncut network"), "{said}");
    assert!(!said.contains("unchanged") && !said.contains("wider"), "{said}");
}

#[test]
fn a_sweep_stands_for_its_policies_and_the_tables_for_a_paper_have_their_leads() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["sweep", "--seeds=1,2", "--out=sweep"]));
    let skip = "--skip=random,heuristic,schedule,search";
    succeed(&mut esper(&dir, &["compare", "--policy=sweep", "--episodes=2", skip, "--out=out"]));
    let set = &json(dir.path().join("out/compare.json"))["over_policies"][0];
    assert_eq!(set["policies"], serde_json::json!(["sweep/seed=1", "sweep/seed=2"]));
    let [mean, low] = ["mean", "low"].map(|end| set["score_over"]["widened"][end].as_f64().unwrap());
    for (file, lead) in
        [("md", format!("| {mean:+.1} [{low:+.1}, ")), ("tex", format!("& ${mean:+.1}\\ [{low:+.1}, "))]
    {
        let text = fs::read_to_string(dir.path().join(format!("out/compare.{file}"))).unwrap();
        let (_, leads) = text.split_once("Lead over").unwrap();
        assert!(leads.lines().any(|line| line.contains("widened") && line.contains(&lead)), "{text}");
        assert!(leads.contains("all 2 policies") && !leads.contains("learned"), "{text}");
    }
}

#[test]
fn an_import_with_joins_gates_and_a_concatenation_goes_down_to_a_cap_and_up_to_one() {
    let Some(mut export) = outside::python("export_trainable.py", "onnx, onnxscript, torch") else { return };
    let dir = tempdir().unwrap();
    succeed(export.arg(dir.path()));
    let scene = [r#"--set=host=Onnx("inverted.onnx")"#, "--set=controller=Rescale"];
    for kernels in every_kernels() {
        for (key, cap) in [("parameters", 2_500), ("multiply_adds", 90_000)] {
            let out = format!("{kernels}-{key}");
            let own = [format!("--set=max_{key}={cap}"), format!("--set=engine.kernels={kernels}")];
            succeed(esper(&dir, &["grow", "--out", &out]).args(LONGER).args(scene).args(own));
            let summary = json(dir.path().join(&out).join("summary.json"));
            assert!((cap * 9 / 10..=cap).contains(&summary[key].as_u64().unwrap()), "{summary}");
            assert!(summary["test_accuracy"].as_f64() > Some(60.0), "{summary}");
            let word = if key == "parameters" { "narrowed from" } else { "widened from" };
            assert!(fs::read_to_string(dir.path().join(&out).join("report.html")).unwrap().contains(word));
        }
    }
    let mut check = outside::python("check_first_exports.py", "onnxruntime, safetensors, torch").unwrap();
    succeed(check.current_dir(&dir).args(["Auto-parameters", "Auto-multiply_adds"]));
}

#[test]
fn a_narrowed_network_predicts_as_its_export_does() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("pets"), 20, 0);
    let settings = ["--set=controller=Static", "--set=max_parameters=250", "--set=epochs=16", "--out=run"];
    succeed(on_images(&dir, "pets", &["grow", "--scene=reshape"]).args(settings));
    assert!(json(dir.path().join("run/summary.json"))["parameters"].as_u64() <= Some(250));
    agrees_with_onnxruntime(&dir, "run", "pets");
}

#[test]
fn a_policy_that_only_reshapes_is_not_said_to_grow_nothing() {
    let dir = tempdir().unwrap();
    let scene = [
        "--scene=reshape",
        "--set=host.widths=[6, 2, 12]",
        "--set=blueprints=[Widen]",
        "--set=reuse_slots=true",
    ];
    let training = ["--init-policy=general", "--set=rounds=1", "--set=envs=2", "--out=run"];
    succeed(esper(&dir, &training).args(scene));
    assert_eq!(json(dir.path().join("run/summary.json"))["grows_nothing"], false);
    let story = succeed(&mut esper(&dir, &["grow", "--policy=run"]));
    assert!(story.contains("was reshaped") && !story.contains("nothing"), "{story}");
}

#[test]
fn retraining_exports_the_better_network() {
    let dir = tempdir().unwrap();
    let grow = |settings: &[&str], out: &str| {
        let mut command =
            esper(&dir, &["grow", "--scene=reshape", "--set=epochs=12", &format!("--out={out}")]);
        command.args(settings);
        command
    };
    // The first is widened too late to learn much. The second keeps most of what a larger network has learnt.
    let late = ["--set=controller=Rescale(scale: 4, from: 0.5)", "--set=training.batches_per_epoch=16"];
    let narrowed = ["--set=controller=Rescale(scale: 0.8, from: 0.5)", "--set=host.widths=[16, 32, 64]"];
    for (name, settings, is_better) in [("late", late, true), ("narrowed", narrowed, false)] {
        succeed(&mut grow(&settings, &format!("{name}-plain")));
        let said = succeed(grow(&settings, name).arg("--retrain"));
        let [plain, both] = [format!("{name}-plain"), name.to_owned()].map(|run| dir.path().join(run));
        let [alone, summary] = [&plain, &both].map(|run| json(run.join("summary.json")));
        assert_eq!(
            summary["retrained_val_accuracy"].as_f64() > summary["val_accuracy"].as_f64(),
            is_better,
            "{said}"
        );
        assert!(
            said.contains(if is_better { "is the retrained network" } else { "is the grown network" }),
            "{said}"
        );
        let [first, second] = [&plain, &both].map(|run| fs::read(run.join("model.onnx")).unwrap());
        assert!((first != second) == is_better && alone["parameters"] == summary["parameters"]);
        assert!(summary["training_multiply_adds"].as_f64() > alone["training_multiply_adds"].as_f64());
    }
    let said = succeed(&mut grow(&["--set=controller=Static", "--retrain"], "static"));
    assert!(said.contains("nothing to retrain"), "{said}");
}
