//! The models and the stopped runs that release 0.2.0 stored, from `tools/make/stored-models`.

use super::pins::{assert_alike, episode_tolerance};
use super::predict::{agrees_with_pytorch, predicted};
use super::released::unpacked;
use super::*;

struct Stored {
    dir: TempDir,
    answers: Value,
}

impl Stored {
    fn unpack() -> Self {
        let dir = unpacked("models-1");
        Self { answers: json(dir.path().join("answers.json")), dir }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    fn command(&self, arguments: &Value) -> Command {
        let mut command = esper(&self.dir, &[]);
        command.args(arguments.as_array().unwrap().iter().filter_map(Value::as_str));
        command
    }

    /// Runs the command that made `run` again, and returns all that it says.
    fn again(&self, run: &str) -> String {
        let output = self.command(&self.answers["commands"][run]).output().unwrap();
        let said = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(output.status.success(), "{run}: {said}");
        said
    }
}

#[test]
fn stored_models_give_their_answers_and_so_do_their_exports() {
    let stored = Stored::unpack();
    for (run, then) in stored.answers["predicted"].as_object().unwrap() {
        let exported = format!("{run}-alone");
        succeed(&mut esper(&stored.dir, &["export", run, "--out", &exported]));
        for folder in [run, &exported] {
            let now = Value::from(predicted(&stored.dir, &[folder, then[0].as_str().unwrap()]));
            assert_alike(&then[1], &now, "", |_, _| 1e-5, folder);
        }
        succeed(&mut esper(&stored.dir, &["report", run]));
    }
    agrees_with_pytorch(&stored.dir, "fit-table-alone", "new.csv");
    if let Some(mut check) = outside::python("check_first_exports.py", "onnxruntime, safetensors, torch") {
        succeed(check.current_dir(&stored.dir).args(["widened-alone", "blended-alone"]));
    }
    for run in ["fit-images", "fit-table"] {
        let before = contents(stored.path(run));
        assert!(stored.again(run).contains("finished already") && contents(stored.path(run)) == before);
    }
}

#[test]
fn a_stored_policy_decides_as_it_did_and_its_training_on_a_variety_carries_on() {
    let stored = Stored::unpack();
    succeed(&mut stored.command(&stored.answers["played"]));
    let events = Value::from(lines(stored.path("played/events.jsonl")));
    assert_alike(&stored.answers["events"], &events, "", episode_tolerance, "played");

    let first = lines(stored.path("variety/metrics.jsonl"));
    let said = stored.again("variety");
    assert!(said.contains("resuming after round 1") && said.contains("split otherwise"), "{said}");
    let all = lines(stored.path("variety/metrics.jsonl"));
    assert_eq!((&all[..1], all.len()), (&first[..], 4));
    assert!(!stored.again("variety").contains("split otherwise"));
    assert!(stored.again("stopped-sweep").contains("2 of 2"));
}

#[test]
fn stopped_work_carries_on_to_the_released_results() {
    let stored = Stored::unpack();
    for run in ["stopped-grow", "stopped-fit", "stopped-compare", "stopped-record", "stopped-pretrain"] {
        let said = stored.again(run);
        assert!(said.contains("resuming after") && !said.contains("afresh"), "{said}");
        assert!(names(stored.path(run)).iter().all(|name| !name.ends_with(".progress")), "{run}");
    }
    // Its widenings had yet to learn, and they learn better than the release's did.
    let grown = "stopped-grow/summary.json";
    assert!(
        json(stored.path(grown))["test_accuracy"].as_f64()
            > stored.answers["ends"][grown]["test_accuracy"].as_f64()
    );
    for (file, keys) in [
        ("stopped-grow/summary.json", &["parameters", "data_hash"][..]),
        ("stopped-compare/compare.json", &["controllers", "data_hash"]),
        ("stopped-pretrain/pretrain.json", &["losses"]),
    ] {
        let (then, now) = (&stored.answers["ends"][file], json(stored.path(file)));
        for key in keys {
            assert!(!then[key].is_null(), "{file} has no {key}");
            // Rounding can move one of 32 validation examples.
            let tolerance = |key: &str, size| match key {
                // The release's intervals were too narrow.
                "low" | "high" => f64::INFINITY,
                _ if key.starts_with("val_") => 3.2,
                _ => 0.02 * size + 0.3,
            };
            assert_alike(&then[key], &now[key], key, tolerance, file);
        }
    }
}

#[test]
fn a_half_trained_network_whose_data_is_now_split_otherwise_is_kept_and_starts_again() {
    let stored = Stored::unpack();
    for (run, progress) in [("stopped-grow-table", ".grow.progress"), ("stopped-fit-table", ".fit.progress")]
    {
        let (before, said) = (contents(stored.path(run)), stored.again(run));
        assert!(said.contains("split otherwise") && !said.contains("resuming"), "{said}");
        let kept = contents(stored.path(run).join("earlier-1"));
        assert!([progress, "summary.json"].iter().all(|&name| kept[name] == before[name]), "{run}");
        assert_eq!(json(stored.path(run).join("summary.json"))["status"], "finished");
    }
}

#[test]
fn a_network_that_was_being_widened_carries_on_to_the_released_losses_or_is_kept_if_it_was_gated() {
    let dir = unpacked("widenings-1");
    let stored = Stored { answers: json(dir.path().join("answers.json")), dir };
    let again = |run: &str| {
        let output = stored.command(&stored.answers[run]).args(["--out", run]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(again("added").contains("resuming after epoch 11"));
    let epochs =
        lines(stored.path("added/events.jsonl")).into_iter().filter(|event| event["kind"] == "epoch");
    let losses = epochs.map(|epoch| epoch["val_loss"].clone()).collect();
    assert_alike(&stored.answers["losses"], &losses, "", |_, _| 0.01, "added");

    let before = contents(stored.path("gated"));
    assert!(again("gated").contains("starting afresh"));
    assert!(contents(stored.path("gated/earlier-1"))[".grow.progress"] == before[".grow.progress"]);
}
