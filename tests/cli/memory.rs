//! Under a cap on memory, work is done or refused. It never aborts.

use super::*;

/// `command` under `ulimit -d` of 2 GB.
pub(super) fn capped(dir: &TempDir, command: &Command) -> Command {
    let mut shell = bare("/bin/sh", dir.path());
    shell.args(["-c", r#"ulimit -d 2000000 && exec "$0" "$@""#, BINARY]).args(command.get_args());
    shell
}

#[test]
fn a_scene_too_large_for_a_memory_cap_is_refused_with_its_estimate() {
    let dir = tempdir().unwrap();
    let script = r#"ulimit -d 2000000 && exec "$0" --set=envs=4000 --set='host.widths=[64,64,64]'"#;
    fails(
        bare("/bin/sh", dir.path()).args(["-c", script, BINARY]),
        2,
        &["an estimated", "1.9 GB is available"],
    );
}

#[test]
fn lane_padding_and_threads_count_and_grow_counts_one_host() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("pets"), 6, 0);
    let padded = [
        "--set=data.source.size=256",
        "--set=training.batch_size=2",
        "--set=host.widths=[64,8,8]",
        "--set=envs=2",
    ];
    fails(
        &mut capped(&dir, on_images(&dir, "pets", &padded).arg("--threads=2")),
        2,
        &["an estimated", "activations"],
    );
    fails(&mut capped(&dir, &small(&dir, &["--threads=40"])), 2, &["an estimated", "--threads"]);
    let seeds = format!("--seeds={}", (0..20).map(|seed| seed.to_string()).collect::<Vec<_>>().join(","));
    fails(
        &mut capped(&dir, &small(&dir, &["sweep", &seeds, "--threads=20", "--out=swept"])),
        2,
        &["20 runs side by side"],
    );
    succeed(&mut small(&dir, &["record", "--set=controller=Static", "--episodes=1", "--out=taught"]));
    fails(&mut capped(&dir, &esper(&dir, &["pretrain", "taught", "--threads=40"])), 2, &["an estimated"]);
    let many = ["--set=envs=60000", "--set=host.widths=[32,32,32]", "--set=controller=Static", "--threads=2"];
    for command in
        [&["grow"][..], &["record", "--episodes=2"], &["compare", "--episodes=2", "--skip=schedule"]]
    {
        succeed(&mut capped(&dir, small(&dir, command).args(many)));
    }
}

#[test]
fn data_is_measured_before_it_is_decoded() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("pets"), 400, 0);
    let large = ["--set=data.source.size=1024", "--threads=2"];
    fails(&mut capped(&dir, &on_images(&dir, "pets", &large)), 2, &["an estimated", "data.source.size"]);
    fs::write(dir.path().join("pets/cat/vast.ppm"), "P6 13000 13000 255 ").unwrap();
    fails(&mut capped(&dir, &on_images(&dir, "pets", &large[1..])), 2, &["vast.ppm", "MB of memory"]);
    let header = [[0, 0, 8, 3], 3_000_u32.to_be_bytes(), 1_000_u32.to_be_bytes(), 1_000_u32.to_be_bytes()];
    fs::write(dir.path().join("train-images-idx3-ubyte"), header.concat()).unwrap();
    fails(
        &mut capped(&dir, &small(&dir, &[r#"--set=data.source=Idx(".")"#, large[1]])),
        2,
        &["3000 MB of memory"],
    );
}

#[test]
fn a_slurm_task_is_held_to_the_memory_of_its_node_and_not_of_the_login_node() {
    let dir = tempdir().unwrap();
    let sweep =
        ["sweep", "--set=envs=4000", "--set=host.widths=[64,64,64]", "--out=swept", "--slurm", "--dry-run"];
    let script = succeed(&mut capped(&dir, &esper(&dir, &sweep)));
    let mut node = bare("/bin/bash", dir.path());
    node.env("SLURM_ARRAY_TASK_ID", "0").args(["-c", &format!("ulimit -d 1500000\n{script}")]);
    fails(&mut node, 2, &["an estimated", "1.4 GB is available"]);
    fails(capped(&dir, &esper(&dir, &sweep)).arg("--vary=training.batch_size=999999"), 2, &["batch_size"]);
}
