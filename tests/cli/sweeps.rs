use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::*;

#[test]
fn a_sweep_outlives_a_failed_run_and_redoes_only_what_is_unfinished() {
    let dir = tempdir().unwrap();
    let sweep = || {
        small(
            &dir,
            &[
                "sweep",
                "--vary=host.widths=[2,2,2],[4,4,4]",
                "--vary=ppo.lr=0.001",
                "--seeds=1,2",
                "--out=sweep",
            ],
        )
    };
    let table = succeed(&mut sweep());
    assert!(table.contains("| [4,4,4]") && table.matches("2 of 2").count() == 2, "{table}");
    let runs: Vec<_> = json(dir.path().join("sweep/sweep.json"))["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| dir.path().join("sweep").join(run["folder"].as_str().unwrap()))
        .collect();
    succeed(&mut small(
        &dir,
        &["--set=host.widths=[4,4,4]", "--set=ppo.lr=0.001", "--seed=2", "--out=alone"],
    ));
    assert_same_run(&runs[3], dir.path().join("alone"));

    let untouched = fs::metadata(runs[1].join("summary.json")).unwrap().modified().unwrap();
    [0, 3].iter().for_each(|&run| fs::remove_dir_all(&runs[run]).unwrap());
    fs::write(&runs[0], "a file where a folder should be").unwrap();
    fails(&mut sweep(), 1, &["1 of 2 runs failed"]);
    assert_same_run(&runs[3], dir.path().join("alone"));
    assert_eq!(fs::metadata(runs[1].join("summary.json")).unwrap().modified().unwrap(), untouched);
}

const NASTY: &str = r#"a "b" 'c' $(touch pwned) `touch pwned` %j"#;

#[test]
fn a_batch_script_keeps_names_as_text() {
    let dir = tempdir().unwrap();
    let vary = format!("--vary=slots=[(name: {NASTY:?}, block: 0)]");
    let script = succeed(&mut small(
        &dir,
        &[
            "sweep",
            &vary,
            "--out",
            NASTY,
            "--slurm",
            "--dry-run",
            "--time=5",
            "--",
            "--comment=$(touch pwned)",
        ],
    ));
    assert!(
        script.contains("#SBATCH --time=5\n#SBATCH --comment=\"$(touch pwned)\"\n")
            && names(dir.path()).is_empty(),
        "{script}"
    );
    succeed(bare("/bin/bash", dir.path()).env("SLURM_ARRAY_TASK_ID", "0").args(["-c", &script]));
    assert_eq!(names(dir.path()), [NASTY]);
    let run = dir.path().join(NASTY).join(&names(dir.path().join(NASTY))[0]);
    assert_eq!(json(run.join("summary.json"))["slots"][0], NASTY);
    fails(
        &mut small(&dir, &["sweep", "--out=x", "--slurm", "--dry-run", "--partition=a\ntouch pwned"]),
        2,
        &["must be one line"],
    );
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn a_task_that_asked_for_a_gpu_does_not_train_on_the_cpu_unless_told_to() {
    use_own_binary();
    let dir = tempdir().unwrap();
    let script =
        |flags: &[&str]| succeed(small(&dir, &["sweep", "--out=sweep", "--slurm", "--dry-run"]).args(flags));
    let task = |flags: &[&str]| {
        let mut bash = bare("/bin/bash", dir.path());
        bash.env("SLURM_ARRAY_TASK_ID", "0").args(["-c", &script(flags)]);
        bash
    };
    for flags in [&["--gpus=a100:2"][..], &["--", "--gres=tmp:1,gpu"]] {
        fails(&mut task(flags), 1, &["asked Slurm for a GPU"]);
    }
    assert_eq!(script(&["--gpus=0"]).replace("#SBATCH --gpus=0\n", ""), script(&[]));
    succeed(&mut task(&["--gpus=1", "--devices=cpu", "--set=rounds=1"]));
}

/// Writes a shell script that stands in for one of Slurm's commands.
fn stand_in(dir: &TempDir, name: &str, body: &str) {
    fs::write(dir.path().join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_submission_says_what_is_left_when_slurm_fails_it() {
    let dir = tempdir().unwrap();
    let mut sweep = small(&dir, &["sweep", "--seeds=1,2,3,4,5", "--out=sweep", "--slurm"]);
    sweep.env("PATH", dir.path());
    fails(&mut sweep, 1, &["sweep.sbatch from a login node"]);
    assert!(dir.path().join("sweep/sweep.sbatch").exists());

    stand_in(&dir, "squeue", "echo timed out >&2; exit 1");
    stand_in(&dir, "scontrol", "echo MaxArraySize = 9; echo SchedulerParameters = defer,max_array_tasks=2");
    stand_in(&dir, "sbatch", "[ -e full ] && echo too many jobs >&2 && exit 1; echo 7 | /bin/tee full");
    fails(&mut sweep, 1, &["nothing is submitted", "timed out"]);
    stand_in(&dir, "squeue", "");
    fails(&mut sweep, 1, &["too many jobs", "3 runs are not queued"]);
}

#[test]
fn only_starts_in_a_row_without_a_round_stop_a_task_from_requeuing() {
    use_own_binary();
    let dir = tempdir().unwrap();
    let script = succeed(&mut small(&dir, &["sweep", "--out=sweep", "--slurm", "--dry-run"]));
    let script = script.replace(BINARY, dir.path().join("run").to_str().unwrap());
    stand_in(&dir, "scontrol", "echo \"$@\" >&2");
    fs::create_dir_all(dir.path().join("sweep/seed=42")).unwrap();
    for (rounds, status, said) in
        [(0, 138, "requeue 7_0"), (3, 138, "requeue 7_0"), (3, 138, "requeue 7_0"), (3, 1, "--time")]
    {
        let summary = format!(r#"echo '{{"rounds_done": {rounds}}}' >sweep/seed=42/summary.json"#);
        // As a real run does, it takes a moment to stop. If it ends within bash's trap, bash reports 255.
        stand_in(&dir, "run", &format!("trap '' USR1; {summary}; kill -USR1 $PPID; sleep 0.3; exit 138"));
        let mut bash = bare("/bin/bash", dir.path());
        bash.env("PATH", format!("{}:/bin", dir.path().display()));
        bash.envs([("SLURM_ARRAY_JOB_ID", "7"), ("SLURM_ARRAY_TASK_ID", "0")]);
        fails(bash.args(["-c", &script]), status, &[said]);
    }
}

pub(super) fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let polls = std::iter::repeat_with(|| std::thread::sleep(Duration::from_millis(100)));
    assert!(polls.take(4_000).any(|()| done()), "gave up waiting until {what}");
}
