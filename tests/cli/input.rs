use super::*;

#[test]
fn bad_input_is_refused_before_any_work() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("typo.ron"), "(\n  envz: 3,\n)").unwrap();
    let refusals: [(&[&str], &[&str]); 11] = [
        (&["--scene=typo.ron"], &["typo.ron:2", "did you mean `envs`"]),
        (&["--set=data.validation=5000"], &["data.validation is 5000", "1 to 4999"]),
        (&["--set=training.batch_size=4999"], &["training.batch_size", "2 to 4744"]),
        (&["--set=envs=60000", "--set=host.widths=[4096,4096,4096]"], &["an estimated", "GB", "weights"]),
        (&["--devices=cuda:0"], &["--devices", "cuda:0", "libtorch"]),
        (&["--threads=0"], &["--threads is 0"]),
        (&["--set=data.source=Idx(\"absent\")"], &["absent"]),
        (&["grow"], &["--policy"]),
        (&["compare", "--policy=absent"], &["--policy", "absent"]),
        (&["report", "."], &["no run"]),
        (&["sweep", "--vary=envs=2,0", "--out=sweep"], &["envs is 0"]),
    ];
    for (arguments, words) in refusals {
        fails(&mut esper(&dir, arguments), 2, words);
    }
    assert!(names(dir.path().join("runs")).is_empty() && !dir.path().join("sweep").exists());
}

#[test]
fn a_folder_of_other_files_is_not_overwritten() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("scene.ron"), "// mine\n()").unwrap();
    fails(&mut small(&dir, &["--out=."]), 2, &["belongs to no run"]);
    assert_eq!(fs::read_to_string(dir.path().join("scene.ron")).unwrap(), "// mine\n()");
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn check_prints_the_scene_that_the_flags_add_up_to() {
    // For `--amp` on any CPU.
    use_own_binary();
    let dir = tempdir().unwrap();
    let flags = [
        "--set=envs=2",
        "check",
        "--json",
        "--scene=cifar5slot",
        "--set",
        "ppo.clip=0.5",
        "--seed=9",
        "--amp",
        "--reward-family=loss",
    ];
    let scene: Value = serde_json::from_str(&succeed(&mut esper(&dir, &flags))).unwrap();
    let found = ["/envs", "/ppo/clip", "/seed", "/engine/amp", "/reward/family", "/slots/4/block"]
        .map(|key| scene.pointer(key).unwrap().to_string());
    assert_eq!(found, ["2", "0.5", "9", "true", "\"Loss\"", "4"]);
    assert!(names(dir.path()).is_empty());
}
