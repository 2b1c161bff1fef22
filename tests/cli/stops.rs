//! `compare`, `grow`, `record` and `pretrain` carry on after a stop, to the same result.

use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};

use super::*;

/// Every file but for what holds a time.
fn results(folder: PathBuf) -> BTreeMap<String, Vec<u8>> {
    let mut files = contents(&folder);
    for (name, bytes) in &mut files {
        if name == "summary.json" || name == "metrics.jsonl" {
            let mut value: Value = serde_json::from_slice(bytes).unwrap();
            ["time", "seconds", "systems", "env_steps_per_s"]
                .iter()
                .for_each(|&key| value[key] = Value::Null);
            *bytes = value.to_string().into();
        } else if name == ".esper-sim.json" {
            let mut value: Value = serde_json::from_slice(bytes).unwrap();
            value["files"]["report.html"] = Value::Null;
            *bytes = value.to_string().into();
        } else if name == "report.html" || name.starts_with("tensorboard") {
            bytes.clear();
        }
    }
    files
}

fn has_progress(folder: &Path) -> bool {
    names(folder).iter().any(|name| name.ends_with(".progress"))
}

/// Kills the command twenty times at random, starting again in a new folder whenever it has finished, and
/// then stops it by a signal. Each folder must end as if it had never been stopped.
fn assert_outlives_kills(dir: &TempDir, arguments: &[&str]) {
    let (whole, out) = (dir.path().join("whole"), dir.path().join("out"));
    let command = || small(dir, &[arguments, &["--out=out"]].concat());
    let timed = |mut command: Command| {
        let began = Instant::now();
        (succeed(&mut command), began.elapsed())
    };
    let ((printed, took), (_, start_up)) = (timed(command()), timed(esper(dir, &["check"])));
    fs::rename(&out, &whole).unwrap();
    let expected = results(whole);
    let (mut moments, mut kills) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), 0);
    let assert_whole = || {
        let found = results(out.clone());
        assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
        expected.iter().for_each(|(name, bytes)| assert!(found[name] == *bytes, "{name} differs"));
        fs::remove_dir_all(&out).unwrap();
    };
    // The machine may be less busy than it was when the command was timed.
    let mut pace = 1.0;
    while kills < 20 {
        let mut child = command().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let moment = start_up + took.saturating_sub(start_up).mul_f64(moments.random_range(0.0..0.4));
        std::thread::sleep(moment.mul_f64(pace));
        let status = child.kill().and_then(|()| child.wait()).unwrap().code();
        assert!(matches!(status, None | Some(0)), "{status:?}");
        if status.is_none() {
            kills += 1
        } else {
            pace *= 0.9
        }
        let last = expected.keys().filter(|name| !name.starts_with('.')).all(|name| out.join(name).exists());
        if last && !has_progress(&out) {
            assert_whole();
        }
    }
    if out.exists() {
        succeed(&mut command());
        assert_whole();
    }
    let mut child = command().stdout(Stdio::null()).spawn().unwrap();
    let saved = || -> Vec<u64> {
        let files = names(&out).into_iter().filter(|name| name.ends_with(".progress"));
        files.filter_map(|name| Some(fs::metadata(out.join(name)).ok()?.len())).collect()
    };
    // `grow`'s first file is of no epoch, and small.
    while saved().first().is_none_or(|&bytes| bytes < 1_000) {
        assert!(child.try_wait().unwrap().is_none(), "it ended without saving its progress");
        std::thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(resume::signal(&mut child, "TERM"), Some(143));
    let output = command().output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("resuming after"));
    assert_eq!(String::from_utf8_lossy(&output.stdout), printed);
    assert_whole();
}

fn with_policy() -> TempDir {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--record", "--set=rounds=1", "--out=run"]));
    dir
}

#[test]
fn compare_outlives_twenty_kills() {
    assert_outlives_kills(&with_policy(), &["compare", "--scene=quick", "--policy=run", "--episodes=4"]);
}

#[test]
fn record_outlives_twenty_kills() {
    assert_outlives_kills(&tempdir().unwrap(), &["record", "--set=controller=Random", "--episodes=100"]);
}

#[test]
fn pretrain_outlives_twenty_kills() {
    assert_outlives_kills(&with_policy(), &["pretrain", "run", "--updates=20"]);
}

#[test]
fn grow_outlives_twenty_kills_through_every_edit_from_above_a_cap() {
    let dir = tempdir().unwrap();
    let settings = [
        "host=ResNet(widths: [6, 8], blocks: 1)",
        "slots=Everywhere",
        "blueprints=[Widen, WidenSmall, Narrow, NarrowSmall, Deepen, Norm]",
        "max_parameters=1200",
        "controller=Random",
        "epochs=300",
        "training.optimizer=AdamW",
        "training.lr=0.01",
        "training.batch_size=16",
    ]
    .map(|setting| format!("--set={setting}"));
    assert_outlives_kills(&dir, &[&["grow"], &settings.each_ref().map(String::as_str)[..]].concat());
    let events = lines(dir.path().join("whole/events.jsonl"));
    let blended = |name: &str| {
        let named = |event: &&Value| event["blueprint"].as_str().is_some_and(|own| own.starts_with(name));
        events.iter().filter(named).any(|event| event["stage"] == "Blending")
    };
    assert!(["Widen", "Narrow", "Deepen"].map(blended) == [true; 3]);
    assert!(events.iter().any(|event| event["forced"] == true));
}

#[test]
fn a_growth_and_its_retraining_outlive_twenty_kills() {
    let dir = tempdir().unwrap();
    let rule = "--set=controller=Rescale(scale: 3, from: 0.9)";
    assert_outlives_kills(&dir, &["grow", "--retrain", rule, "--set=epochs=200", "--set=host.kernel=3"]);
    assert!(json(dir.path().join("whole/summary.json"))["retrained_val_accuracy"].is_number());
}

#[test]
fn grow_outlives_twenty_kills_through_rollbacks_and_changes_of_blend() {
    let dir = tempdir().unwrap();
    let settings = [
        "controller=Random",
        "epochs=300",
        "training.optimizer=AdamW",
        "training.lr=0.5",
        "training.lr_schedule=Cosine",
        "training.norm_momentum=0.02",
        "host.kernel=3",
        "training.batches_per_epoch=2",
    ]
    .map(|setting| format!("--set={setting}"));
    let grow = [&["grow"], &settings.each_ref().map(String::as_str)[..]].concat();
    let has_both = |folder: &Path| {
        let events = lines(folder.join("events.jsonl"));
        events.iter().any(|event| event["kind"] == "rollback")
            && events.iter().any(|event| event["op"] == "SetAlphaTarget" && event["style"] == "Gated")
    };
    // About one episode in four has both and still learns. Which ones do depends on how the CPU rounds.
    let suits = |seed: &String| {
        let trial = tempdir().unwrap();
        let output = small(&trial, &grow).args([seed, "--out=out"]).output().unwrap();
        output.status.success() && has_both(&trial.path().join("out"))
    };
    let seed = (1..50).map(|seed| format!("--set=seed={seed}")).find(suits).expect("no episode has both");
    assert_outlives_kills(&dir, &[&grow[..], &[&seed]].concat());
    assert!(has_both(&dir.path().join("whole")));
}

#[test]
fn a_policy_remembers_across_a_stop_and_one_that_has_changed_starts_afresh() {
    let dir = with_policy();
    let grow = |out| {
        small(&dir, &["grow", "--policy=run", "--set=epochs=100", "--set=training.batches_per_epoch=8", out])
    };
    let stop = |out: &'static str| {
        let mut child = grow(out).stdout(Stdio::null()).spawn().unwrap();
        let events = dir.path().join(&out[6..]).join("events.jsonl");
        while fs::metadata(&events).map_or(0, |file| file.len()) < 2_000 {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(resume::signal(&mut child, "INT"), Some(130));
    };
    ["--out=same", "--out=changed"].into_iter().for_each(stop);
    fails(&mut grow("--out=same"), 0, &["resuming after epoch"]);
    succeed(&mut grow("--out=whole"));
    assert!(results(dir.path().join("same")) == results(dir.path().join("whole")));
    succeed(&mut small(&dir, &["--record", "--out=run"]));
    fails(&mut grow("--out=changed"), 0, &["starting afresh", "earlier-1"]);
}
