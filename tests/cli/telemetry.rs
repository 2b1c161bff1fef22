//! What the logs say of decisions and of static, and how they are thinned.

use std::collections::BTreeSet;

use super::*;

#[test]
fn a_policys_reason_names_what_it_weighed_and_the_slot_as_the_debug_events_do() {
    let dir = tempdir().unwrap();
    let own = r#"--set=blueprints=[Norm, Custom("mine", [Conv(), Tanh]), Widen]"#;
    succeed(&mut small(&dir, &[own, "--set=telemetry.events=Debug", "--set=epochs=12", "--out=run"]));
    let (events, slots) = (lines(dir.path().join("run/events.jsonl")), ["early", "mid", "late"]);
    let mut ops = BTreeSet::new();
    for (at, decision) in events.iter().enumerate().filter(|(_, event)| event["kind"] == "decision") {
        let (policy, reason) = (&events[at + 1], decision["reason"].as_str().unwrap());
        ops.insert(decision["op"].as_str().unwrap());
        for (head, probabilities) in policy["probabilities"].as_object().unwrap() {
            let labels: Vec<_> = policy["labels"][head]
                .as_array()
                .unwrap()
                .iter()
                .map(|label| label.as_str().unwrap())
                .collect();
            let probabilities: Vec<f32> = serde_json::from_value(probabilities.clone()).unwrap();
            assert_eq!(labels.len(), probabilities.len());
            let chosen =
                decision[head].as_str().unwrap_or_else(|| slots[decision[head].as_u64().unwrap() as usize]);
            let (own, others): (Vec<_>, Vec<_>) =
                labels.iter().zip(probabilities).partition(|(label, _)| **label == chosen);
            let rival = others.iter().rev().filter(|other| other.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1));
            let rival = rival.map_or("no other".to_owned(), |(label, share)| format!("{label} {share:.2}"));
            assert!(
                reason.contains(&format!("p({head})={:.2} {chosen} ({rival}", own[0].1)),
                "{reason}: {policy}"
            );
        }
        let Some(slot) = decision["slot"].as_u64() else { continue };
        let is_own = |event: &&Value| {
            event["kind"] == "seed" && event["env"] == decision["env"] && event["slot"] == slot
        };
        let facts = if decision["op"] == "Germinate" {
            // The seed's first line has its size, unless it widens what another reads.
            let seed = events[at..].iter().find(is_own).unwrap();
            let name = seed["blueprint"].as_str().unwrap();
            if name == "Widen" {
                "is empty, and Widen adds".to_owned()
            } else {
                format!("is empty, and {name} adds {} ", seed["parameters"])
            }
        } else {
            let seed = events[..at].iter().rfind(is_own).unwrap();
            let [name, stage] = ["blueprint", "stage"].map(|key| seed[key].as_str().unwrap());
            format!(
                "holds {name} of {} parameters, {stage} for {} epoch",
                seed["parameters"], seed["epochs_in_stage"]
            )
        };
        let (channels, pixels) = [(4, "7x7"), (8, "4x4"), (16, "2x2")][slot as usize];
        let latest = events[..at].iter().rfind(is_own).filter(|_| decision["op"] != "Germinate");
        let channels = channels * if latest.is_some_and(|seed| seed["blueprint"] == "Widen") { 2 } else { 1 };
        let shape = format!("{channels} channels of {pixels}");
        assert!(reason.contains(&format!("{} ({shape}) {facts}", slots[slot as usize])), "{reason}: {facts}");
    }
    assert!(["Wait", "Germinate", "Advance", "Fossilize"].iter().all(|op| ops.contains(op)), "{ops:?}");
    assert!(events.iter().any(|event| event["blueprint"] == "mine"));
}

#[test]
fn thinning_keeps_whole_rounds_and_alarms_changes_no_result_and_may_begin_at_a_resume() {
    let dir = tempdir().unwrap();
    let run = |out: &str, settings: &[&str]| {
        succeed(small(&dir, &["--set=rounds=7", "--set=training.lr=1e20", "--out", out]).args(settings));
        lines(dir.path().join(out).join("events.jsonl"))
    };
    let whole = run("whole", &[]);
    let kept = |rounds: &[u64]| -> Vec<Value> {
        let is_alarm = |event: &Value| event["kind"] == "rollback" || event["kind"] == "anomaly";
        whole
            .iter()
            .filter(|event| is_alarm(event) || rounds.contains(&event["round"].as_u64().unwrap()))
            .cloned()
            .collect()
    };
    assert!(kept(&[]).iter().any(|event| event["round"] == 5));
    assert!(run("thinned", &["--set=telemetry.every=3"]) == kept(&[1, 3, 6]));
    run("later", &["--set=rounds=2"]);
    assert!(run("later", &["--set=telemetry.every=3"]) == kept(&[1, 2, 3, 6]));
    let policies = ["whole", "thinned", "later"]
        .map(|run| fs::read(dir.path().join(run).join("policy.safetensors")).unwrap());
    assert!(policies[0] == policies[1] && policies[0] == policies[2]);
    assert!(
        fs::read_to_string(dir.path().join("thinned/report.html")).unwrap().contains("Round 6, environment")
    );
    fails(&mut small(&dir, &["check", "--set=telemetry.every=0"]), 2, &["telemetry.every is 0"]);
}

#[test]
fn a_run_whose_log_will_pass_a_gigabyte_is_told_how_to_thin_it() {
    let dir = tempdir().unwrap();
    let mut child = start(small(&dir, &["--set=rounds=1000000"]).stderr(Stdio::piped()), "round   2/");
    resume::signal(&mut child, "TERM");
    let said = std::io::read_to_string(child.stderr.unwrap()).unwrap();
    assert_eq!(said.matches("--set telemetry.every=").count(), 1, "{said}");
}

#[test]
fn static_is_the_first_host_left_alone_and_each_environments_score_is_logged() {
    let dir = tempdir().unwrap();
    let run = |out: &str, setting: &str| {
        succeed(&mut small(&dir, &["--set=envs=8", setting, "--out", out]));
        lines(dir.path().join(out).join("metrics.jsonl"))
    };
    run("learned", "--set=rounds=2");
    let (learned, unchanged) = (run("learned", "--set=rounds=3"), run("static", "--set=controller=Static"));
    let measured: Vec<_> = learned.iter().map(|round| round["static_val_score"].clone()).collect();
    let [first, third] = [0, 2].map(|round| unchanged[round]["val_scores"][0].clone());
    assert_eq!(measured, [first.clone(), Value::Null, third.clone()]);
    assert_eq!(
        json(dir.path().join("learned/summary.json"))["static_val_scores"],
        Value::from([first, third])
    );
    for (mean, each) in [("val_score", "val_scores"), ("val_accuracy", "val_accuracies")] {
        let values: Vec<f64> = serde_json::from_value(learned[2][each].clone()).unwrap();
        assert!(
            values.len() == 8
                && (values.iter().sum::<f64>() / 8.0 - learned[2][mean].as_f64().unwrap()).abs() < 1e-4
        );
    }
}
