//! What has gone wrong never looks like success.

use super::fit::short_fit;
use super::*;

#[test]
fn a_network_that_never_learnt_is_a_failure_with_its_cause_and_no_export() {
    let dir = tempdir().unwrap();
    for (out, (settings, cause)) in [
        (&["--set=training.lr=300000"][..], "rolled back"),
        (&["--set=training.lr=1e30"], "rolled back in 25 of 25"),
        (&["--set=training.lr=100", "--set=epochs=2"], "it diverged"),
        (
            &["--set=training.lr=1", "--set=training.optimizer=AdamW", "--set=host=Mlp(widths: [2, 2])"],
            "its units died",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let run = dir.path().join(out.to_string());
        let mut grow = esper(&dir, &["grow", "--set=controller=Static", "--out"]);
        fails(grow.arg(&run).args(settings), 1, &["never learnt", cause, "training.lr"]);
        assert!(json(run.join("summary.json"))["status"] == "failed" && !run.join("model.onnx").exists());
    }
}

#[test]
fn a_finished_fit_whose_files_are_damaged_writes_them_again() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("pets"), 30, 0);
    let (fit, run) = (short_fit(&dir, &["pets", "--max-parameters=600"]), dir.path().join("run"));
    succeed(&mut fit());
    let whole = contents(&run);
    let files = ["model.onnx", "architecture.json", "model.py", "test-predictions.csv", "model.safetensors"];
    for (number, file) in (1..).zip(files) {
        let cut = &whole[file][..whole[file].len() * (number % 3) / 3];
        fs::write(run.join(file), cut).unwrap();
        let output = fit().output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && said.contains(file), "{said}");
        assert_eq!(said.contains("trained and written"), file == "model.safetensors", "{said}");
        let now = contents(&run);
        assert!(
            files.iter().all(|&name| now[name] == whole[name])
                && now[&format!("earlier-{number}/{file}")] == cut
        );
    }
    fs::remove_file(run.join("model.onnx")).unwrap();
    succeed(&mut fit());
    assert!(contents(&run)["model.onnx"] == whole["model.onnx"]);
}

#[test]
fn a_finished_run_without_checkpoints_names_its_damaged_policy() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--out=run"]));
    let policy = dir.path().join("run/policy.safetensors");
    let whole = fs::read(&policy).unwrap();
    fs::write(&policy, &whole[..whole.len() / 2]).unwrap();
    succeed(&mut small(&dir, &["--out=run"]));
    assert!(fs::read(&policy).unwrap() == whole);
    fs::write(&policy, &whole[..whole.len() / 2]).unwrap();
    fs::remove_dir_all(dir.path().join("run/checkpoints")).unwrap();
    fails(&mut small(&dir, &["--out=run"]), 2, &["policy.safetensors"]);
}
