//! No command replaces a file that is not ours, or loses an earlier result.

use super::*;

const STATIC: &str = "--set=controller=Static";
const COMPARE: [&str; 4] = ["compare", "--episodes=2", "--skip=schedule", "--out=out"];

#[test]
fn a_file_of_the_users_is_refused_and_nothing_is_touched() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--record", "--set=rounds=1", "--out=run"]));
    let cases: [(&[&str], &str); 7] = [
        (
            &["grow", STATIC],
            "model.py model.onnx model.safetensors architecture.json report.html summary.json events.jsonl",
        ),
        (&[], "report.html policy.safetensors metrics.jsonl"),
        (&COMPARE[..3], "compare.json report.html"),
        (&["record", STATIC], "recording.safetensors"),
        (&["pretrain", "run"], "pretrain.json scene.ron policy.safetensors"),
        (&["sweep", "--slurm"], "sweep.json sweep.sbatch report.html seed=42/report.html"),
        (&["report", "run"], "report.html"),
    ];
    for (command, files) in cases {
        for file in files.split(' ') {
            let (out, path) = (dir.path().join("out"), dir.path().join("out").join(file));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "{\"mine\": true}").unwrap();
            let before = contents(&out);
            fails(small(&dir, command).arg("--out=out"), 2, &["out"]);
            assert_eq!(contents(&out), before, "{command:?} on {file}");
            fs::remove_dir_all(out).unwrap();
        }
    }
    let notes = dir.path().join("run/checkpoints/round-1-notes.txt");
    fs::write(&notes, "mine").unwrap();
    succeed(&mut small(&dir, &["--record", "--out=run"]));
    assert!(notes.exists());
}

#[test]
fn a_file_is_ours_by_the_manifest_and_not_by_what_it_holds() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--set=rounds=1", "--out=run"]));
    let [report, copy] = ["run/report.html", "run/copy.html"].map(|file| dir.path().join(file));
    let edited = fs::read_to_string(&report).unwrap() + "<p>A remark of my own.</p>";
    [&report, &copy].iter().for_each(|path| fs::write(path, &edited).unwrap());
    fails(&mut esper(&dir, &["report", "run", "--out=run/copy.html"]), 2, &["not written by esper-sim"]);
    fails(&mut esper(&dir, &["report", "run"]), 0, &["report.html.changed"]);
    succeed(&mut esper(&dir, &["report", "run"]));
    let kept = contents(dir.path().join("run")).into_iter().filter(|(_, bytes)| bytes == edited.as_bytes());
    assert_eq!(kept.map(|(name, _)| name).collect::<Vec<_>>(), ["copy.html", "report.html.changed"]);
}

#[test]
fn an_earlier_comparison_or_network_moves_into_a_subfolder() {
    for command in [&COMPARE[..], &["grow", "--out=out"]] {
        let dir = tempdir().unwrap();
        let out = dir.path().join("out");
        succeed(&mut small(&dir, &["--set=rounds=1", "--out=run"]));
        let again = || small(&dir, &[command, &["--policy=run", "--set=rounds=1"]].concat());
        succeed(&mut again());
        succeed(&mut small(&dir, &["--out=run"]));
        for aside in ["earlier-1", "earlier-2"] {
            let mut before = contents(&out);
            before.retain(|name, _| name != ".lock" && !name.starts_with("earlier"));
            fails(&mut again(), 0, &["earlier result has moved", aside]);
            assert!(contents(out.join(aside)) == before && before.keys().all(|name| out.join(name).exists()));
        }
        succeed(&mut esper(&dir, &["report", "out/earlier-1"]));
        fails(again().arg("--seed=1"), 2, &["different scene"]);
    }
}

#[test]
fn a_run_without_its_checkpoints_is_left_alone() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--out=run"]));
    fs::remove_dir_all(dir.path().join("run/checkpoints")).unwrap();
    fs::remove_file(dir.path().join("run/.lock")).unwrap();
    let before = contents(dir.path());
    assert!(succeed(&mut small(&dir, &["--out=run"])).contains("finished 3 rounds already"));
    for rounds in ["--set=rounds=1", "--set=rounds=4"] {
        fails(&mut small(&dir, &[rounds, "--out=run"]), 2, &["without its checkpoints", "--init-policy"]);
    }
    assert!(contents(dir.path()) == before);
}

#[test]
fn two_recordings_cannot_race_for_one_file() {
    let dir = tempdir().unwrap();
    let record = |out| small(&dir, &["record", STATIC, "--episodes=2", out]);
    let endless = "--set=training.batches_per_epoch=100000";
    let mut first = record("--out=out/recording.safetensors").arg(endless).spawn().unwrap();
    sweeps::wait_until("it has begun", || dir.path().join("out").exists());
    std::thread::sleep(std::time::Duration::from_millis(500));
    let second = ["--out=out/recording.safetensors", "--out=out", "--out=out/other.safetensors"]
        .map(|out| record(out).output().unwrap().status.code());
    first.kill().and_then(|()| first.wait()).unwrap();
    assert_eq!(second, [Some(2), Some(2), Some(0)]);
}
