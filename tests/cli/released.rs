//! What a release wrote. Every later version must pass these as they stand.

use super::*;

pub fn unpacked(fixture: &str) -> TempDir {
    let (dir, packed) =
        (tempdir().unwrap(), fs::File::open(format!("tests/fixtures/{fixture}.tar.gz")).unwrap());
    tar::Archive::new(flate2::read::GzDecoder::new(packed)).unpack(dir.path()).unwrap();
    dir
}

/// An `architecture.json` of format 1, without the fields that nothing read.
pub fn without_unread_fields(mut plan: Value) -> Value {
    fn remove(value: &mut Value, keys: &[&str]) {
        value.as_object_mut().unwrap().retain(|key, _| !keys.contains(&&key[..]));
    }
    let from_layers = |layers: &mut Value| {
        layers.as_array_mut().unwrap().iter_mut().for_each(|layer| remove(layer, &["kernel"]))
    };
    remove(&mut plan, &["host", "host_parameters"]);
    plan["segments"].as_array_mut().unwrap().iter_mut().for_each(from_layers);
    for seed in plan["seeds"].as_array_mut().unwrap() {
        remove(seed, &["blend", "parameters"]);
        from_layers(&mut seed["layers"]);
    }
    plan
}

/// Lists are compared by their first items.
fn assert_keeps_keys(released: &Value, now: &Value, place: &str) {
    for (key, value) in released.as_object().into_iter().flatten() {
        // These are keyed by the heads that had a choice, which depends on the episodes.
        if !place.ends_with("entropy") {
            assert!(now.get(key).is_some(), "{place} has lost {key}");
            assert_keeps_keys(value, &now[key], &format!("{place}.{key}"));
        }
    }
    if let Some((released, now)) = released.get(0).zip(now.get(0)) {
        assert_keeps_keys(released, now, place);
    }
}

#[test]
fn a_run_of_format_1_opens_whole() {
    let dir = unpacked("format-1");
    let run = dir.path().join("run");
    let (metrics, policy) = (lines(run.join("metrics.jsonl")), pins::tensors(run.join("policy.safetensors")));
    succeed(&mut esper(&dir, &["report", "run"]));
    succeed(&mut esper(&dir, &["grow", "--policy=run", "--out=grown"]));
    fs::remove_file(run.join("policy.safetensors")).unwrap();
    assert!(
        succeed(&mut esper(&dir, &["--scene=run/scene.ron", "--out=run"])).contains("resuming after round 1")
    );
    assert!(pins::tensors(run.join("policy.safetensors")) == policy);
    succeed(&mut esper(&dir, &["--scene=run/scene.ron", "--set=rounds=2", "--out=run"]));
    let extended = lines(run.join("metrics.jsonl"));
    assert_eq!((&extended[..1], extended.len()), (&metrics[..], 2));
    assert_keeps_keys(&metrics[0], &extended[1], "metrics");
}

#[test]
fn studies_of_format_1_open_whole_and_their_commands_write_the_same_keys() {
    let (released, fresh) = (unpacked("studies-1"), tempdir().unwrap());
    let schedule = r#"--set=controller=Schedule([(slot: "mid", blueprint: ConvLight)])"#;
    let commands: [&[&str]; 4] = [
        &["record", schedule, "--episodes=2", "--out=recorded"],
        &["compare", schedule, "--episodes=2", "--out=compared"],
        &["grow", schedule, "--out=grown"],
        &["sweep", schedule, "--vary=envs=1,2", "--out=swept"],
    ];
    for command in commands {
        succeed(&mut small(&fresh, command));
    }
    let files = "compared/compare.json grown/summary.json grown/architecture.json swept/sweep.json swept/envs=1_seed=42/summary.json";
    for file in files.split(' ') {
        let then = json(released.path().join(file));
        let then = if file.ends_with("architecture.json") { without_unread_fields(then) } else { then };
        assert_keeps_keys(&then, &json(fresh.path().join(file)), file);
    }
    let [old, new] = [&released, &fresh].map(|dir| lines(dir.path().join("grown/events.jsonl")));
    for event in &old {
        let alike = new.iter().find(|other| (&other["kind"], &other["op"]) == (&event["kind"], &event["op"]));
        assert_keeps_keys(event, alike.unwrap(), "an event");
    }

    let said = succeed(&mut esper(&released, &["pretrain", "recorded", "--updates=1", "--out=pretrained"]));
    assert!(said.contains("learnt from 2 episodes"), "{said}");
    succeed(&mut esper(&released, &["report", "compared", "grown", "swept", "--out=all.html"]));
    let page = fs::read_to_string(released.path().join("all.html")).unwrap();
    assert!(["heuristic", "ConvLight", "envs=2"].iter().all(|word| page.contains(word)));
}

#[test]
fn a_network_of_the_first_release_is_exported_with_a_loader_that_gives_its_logits() {
    let Some(mut check) = outside::python("check_first_exports.py", "onnxruntime, safetensors, torch") else {
        return;
    };
    let dir = unpacked("exports-1");
    for run in ["cnn", "text"] {
        succeed(&mut esper(&dir, &["export", run, "--out", &format!("{run}-alone")]));
    }
    succeed(check.current_dir(&dir).args(["cnn-alone", "text-alone"]));
}
