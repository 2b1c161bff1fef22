//! Whether `compare`'s controls and verdicts are fair.

use super::widening::{WIDEN_ALL, controllers};
use super::*;

fn column(entry: &Value, key: &str) -> Vec<f64> {
    entry["episodes"].as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).collect()
}

#[test]
fn scratch_and_widened_tie_where_they_are_the_same_network() {
    let dir = tempdir().unwrap();
    let recipe = ["--set=training.weight_decay=0.05", "--set=training.max_grad_norm=0.3", "--set=epochs=16"];
    let cnn = ["--set=host=Cnn(widths: [4, 4, 4], kernel: 3)", WIDEN_ALL, "--set=training.lr=0.02"];
    let mlp = [
        r#"--set=host=Layers([Flatten, Linear(8), Relu, Dropout(0.2), Slot("a"), Linear(10)])"#,
        r#"--set=controller=Schedule([(slot: "a", blueprint: Widen)])"#,
        "--set=training.lr=1e-9",
    ];
    let flags = ["compare", "--episodes=2", "--skip=random,heuristic,schedule,matched,search"];
    // Dropout draws other masks in a seed, so that network can only be held to the same start.
    let cases = every_kernels().iter().map(|kernels| (cnn, kernels)).chain([(mlp, &"Auto")]);
    for (out, (scene, kernels)) in cases.enumerate() {
        let kernels = &format!("--set=engine.kernels={kernels}");
        succeed(small(&dir, &flags).args(recipe).args(scene).args([kernels, &format!("--out={out}")]));
        let rows = controllers(&dir, &out.to_string());
        assert_eq!(column(&rows["scratch"], "parameters"), column(&rows["widened"], "parameters"));
        let [scratch, widened] = ["scratch", "widened"].map(|name| column(&rows[name], "test_loss"));
        assert!(
            scratch.iter().zip(&widened).all(|(a, b)| (a - b).abs() < 2e-3),
            "{out}: {scratch:?} {widened:?}"
        );
    }
}

#[test]
fn matched_spends_what_growth_did_even_where_that_is_less_than_a_batch_an_epoch() {
    let dir = tempdir().unwrap();
    for batches in [1, 5] {
        let flags = [
            "compare",
            WIDEN_ALL,
            "--episodes=2",
            "--set=epochs=16",
            "--skip=random,heuristic,schedule,search",
        ];
        let out = batches.to_string();
        succeed(small(&dir, &flags).args([
            &format!("--set=training.batches_per_epoch={batches}"),
            "--out",
            &out,
        ]));
        let rows = controllers(&dir, &out);
        let [grown, widened, matched] =
            ["scene", "widened", "matched"].map(|name| column(&rows[name], "training_multiply_adds")[0]);
        let step = widened / f64::from(16 * batches);
        assert!(matched < widened && (matched - grown).abs() <= 0.5 * step, "{grown}, {widened}, {matched}");
        assert_eq!(rows["matched"]["parameters"], rows["widened"]["parameters"]);
        assert!(rows["scene"]["score_over"]["matched"]["mean"].is_f64());
    }
}

#[test]
fn the_verdict_names_every_control_that_won_and_no_dot_hides_another() {
    let dir = tempdir().unwrap();
    // It pays a heavy rent for a seed that comes too late to help.
    let wasteful = r#"--set=controller=Schedule([(slot: "late", blueprint: ConvHeavy, from_epoch: 4)])"#;
    succeed(&mut small(&dir, &["compare", wasteful, "--set=reward.rent=30", "--episodes=6", "--out=lost"]));
    let (rows, verdict) =
        (controllers(&dir, "lost"), json(dir.path().join("lost/compare.json"))["verdict"][0].to_string());
    let leads = rows["scene"]["score_over"].as_object().unwrap();
    let winners: Vec<_> = leads.iter().filter(|(_, lead)| lead["high"].as_f64() < Some(0.0)).collect();
    assert!(winners.len() >= 5 && verdict.matches("lost to ").count() == winners.len(), "{verdict}");
    for (name, lead) in winners {
        let name = if name == "static" { "unchanged" } else { name };
        let by = format!("by {:.1} points", -lead["mean"].as_f64().unwrap());
        assert!(
            verdict.split("lost to ").any(|loss| loss.contains(name) && loss.contains(&by)),
            "{name}: {verdict}"
        );
    }

    succeed(&mut small(&dir, &["--set=max_parameters=390", "--out=idle"]));
    succeed(&mut esper(&dir, &["compare", "--policy=idle", "--episodes=2", "--skip=schedule", "--out=same"]));
    let page = fs::read_to_string(dir.path().join("same/report.html")).unwrap();
    let plot = page.split("<svg").nth(1).unwrap().split("</svg").next().unwrap();
    let marks: Vec<&str> = plot.split("<circle ").skip(1).collect();
    let radii: BTreeMap<_, _> =
        marks.iter().map(|mark| (mark.split(" r=\"").nth(1).unwrap().split('"').next(), ())).collect();
    let filled = marks.iter().filter(|mark| !mark.contains("fill=\"none\"")).count();
    assert_eq!([marks.len(), radii.len(), filled], [7, 7, 1], "all grew nothing, and so lie on one point");
}

#[test]
fn policies_of_one_scene_get_one_interval_and_their_cost_is_in_the_verdict() {
    let dir = tempdir().unwrap();
    for (out, setting) in [("a", "seed=1"), ("b", "seed=2"), ("c", "seed=3"), ("other", "ppo.lr=0.01")] {
        succeed(&mut small(&dir, &["--set=epochs=12", "--set", setting, "--out", out]));
    }
    let policies =
        ["a", "other", "b", "a/policy.safetensors", "c"].map(|policy| format!("--policy={policy}"));
    let flags =
        ["compare", "--episodes=3", "--skip=random,heuristic,schedule,widened,matched,search", "--out=all"];
    let said = succeed(esper(&dir, &flags).args(policies));
    let comparison = json(dir.path().join("all/compare.json"));
    let [set] = &comparison["over_policies"].as_array().unwrap()[..] else { panic!("{said}") };
    assert_eq!(set["policies"], serde_json::json!(["a", "b", "c"]));
    let entries = comparison["controllers"].as_array().unwrap();
    for rival in ["static", "scratch"] {
        let lead = |policy: &str| {
            let entry = entries.iter().find(|entry| entry["name"] == "learned" && entry["detail"] == policy);
            entry.unwrap()["score_over"][rival]["mean"].as_f64().unwrap()
        };
        let leads = ["a", "b", "c"].map(lead);
        let mean = leads.iter().sum::<f64>() / 3.0;
        let least = 4.3 * (leads.iter().map(|lead| (lead - mean).powi(2)).sum::<f64>() / 6.0).sqrt();
        let [centre, high] = ["mean", "high"].map(|key| set["score_over"][rival][key].as_f64().unwrap());
        assert!((centre - mean).abs() < 1e-9 && high - mean >= least, "{rival}: {set}");
    }
    assert!(said.contains("Verdict on all 3 policies like a: growth "), "{said}");
    assert!(
        fs::read_to_string(dir.path().join("all/compare.md")).unwrap().contains("| all 3 policies like a")
    );
    let verdict = comparison["verdict"][0].as_str().unwrap();
    assert!(
        verdict.contains("multiply-adds beforehand (the policy's training, 9 episodes), as much as"),
        "{verdict}"
    );
}

#[test]
fn a_schedule_and_a_search_have_the_styles_tempos_and_targets_of_a_policy() {
    let dir = tempdir().unwrap();
    let chosen = r#"--set=controller=Schedule([(slot: "mid", blueprint: Norm, style: Gated, tempo: Slow, target: Half)])"#;
    succeed(&mut small(&dir, &["grow", chosen, "--set=epochs=16", "--out=grown"]));
    let events = lines(dir.path().join("grown/events.jsonl"));
    let germination = events.iter().find(|event| event["op"] == "Germinate").unwrap();
    assert!(
        germination["style"] == "Gated" && germination["tempo"] == "Slow" && germination["target"] == "Half"
    );
    assert_eq!(events.iter().rfind(|event| event["kind"] == "seed").unwrap()["alpha"], 0.5);
    let stored = succeed(&mut esper(&dir, &["check", "--scene=grown/scene.ron"]));
    assert!(["style: Gated", "tempo: Slow", "target: Half"].iter().all(|choice| stored.contains(choice)));

    // A search of one plan has no choice but that plan.
    let plans: String = (1..=12)
        .map(|seed: u32| {
            let flags = ["compare", "--episodes=2", "--search=1", "--skip=random,heuristic,schedule"];
            succeed(small(&dir, &flags).args(["--seed", &seed.to_string(), "--out", &seed.to_string()]));
            controllers(&dir, &seed.to_string())["search"]["detail"].to_string()
        })
        .collect();
    for choices in [&["LinearMultiply", "SigmoidAdd", "Gated"][..], &["Medium", "Slow"], &["Half", "Most"]] {
        assert!(choices.iter().any(|choice| plans.contains(choice)), "{plans}");
    }
}
