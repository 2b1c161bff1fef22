//! What the command says of users' data, and how it knows the same data again.

use super::*;

const GROW: [&str; 2] = ["grow", "--set=controller=Static"];

#[test]
fn what_was_read_and_what_is_doubtful_are_said_on_standard_error() {
    let dir = tempdir().unwrap();
    let root = dir.path().join("pets");
    pets(root.join("training_set"), 20, 0);
    pets(root.join("eval"), 5, 17);
    pets(root.join("test1"), 2, 50);
    fs::rename(root.join("test1/cat"), root.join("test1/images")).unwrap();
    ["test1/dog", "eval/dog"].iter().for_each(|class| fs::remove_dir_all(root.join(class)).unwrap());
    fs::write(root.join("labels.csv"), "").unwrap();
    fs::write(root.join("training_set/cat/\x1b[2J.png"), "").unwrap();
    for index in 0..9 {
        let wide = image::GrayImage::from_fn(32, 8, |x, _| image::Luma([x as u8 + index]));
        wide.save(root.join(format!("training_set/dog/wide{index}.png"))).unwrap();
    }
    fails(
        &mut on_images(&dir, "pets", &GROW),
        2,
        &["training_set/cat/\\u{1b}[2J.png: empty", "data.skip_unreadable"],
    );
    let said = [
        "classes from training_set; the test set is eval",
        "test1, which has no class folders",
        "passing over 3 files: 1 .csv, 2 images",
        "skipping 1 unreadable",
        "the test set has no example of dog",
        "drops half or more of 9",
        "leaving out 3 of 49 training examples, which are copies",
        "2 classes (cat, dog); 38 training, 8 validation and 5 test images of 8x8x1",
    ];
    fails(on_images(&dir, "pets", &GROW).arg("--set=data.skip_unreadable=true"), 0, &said);
    let padded = ["--set=data.skip_unreadable=true", "--set=data.resize=Pad", "--out=padded"];
    let output = on_images(&dir, "pets", &GROW).args(padded).output().unwrap();
    assert!(
        !String::from_utf8_lossy(&output.stderr).contains("crop")
            && !String::from_utf8_lossy(&output.stdout).contains("classes")
    );
    assert_eq!(json(dir.path().join("padded/architecture.json"))["preparation"]["resize"], "Pad");
}

#[test]
fn an_override_says_what_it_resets() {
    let dir = tempdir().unwrap();
    let whole = "--set=data=(source: Demo)";
    fails(&mut esper(&dir, &["check", whole]), 0, &["resets data.validation from 256 to None"]);
    fails(
        &mut esper(&dir, &["check", "--scene=quick", "--set=host=Cnn(widths: [2, 2, 2])"]),
        0,
        &["resets host.kernel from 1 to 3"],
    );
    for quiet in [
        &[whole, "--set=data.validation=9"][..],
        &["--set=data=(validation: None)"],
        &["--set=data.source=Cifar10"],
    ] {
        assert_eq!(esper(&dir, &["check"]).args(quiet).output().unwrap().stderr, b"", "{quiet:?}");
    }
}

#[test]
fn a_moved_project_carries_on_and_other_data_does_not() {
    let (dir, moved) = (tempdir().unwrap(), tempdir().unwrap());
    pets(dir.path().join("pets"), 20, 0);
    succeed(&mut small(&dir, &["--set=rounds=1", "--out=start"]));
    let train = |dir, path, rounds, out| on_images(dir, path, &["--init-policy=start", rounds, out]);
    succeed(&mut train(&dir, "pets", "--set=rounds=4", "--out=whole"));
    succeed(&mut train(&dir, "pets", "--set=rounds=1", "--out=run"));
    succeed(&mut train(&dir, "./pets/", "--set=rounds=2", "--out=run"));
    succeed(&mut train(&dir, "run/../pets", "--set=rounds=3", "--out=run"));
    let others: [&[&str]; 3] = [
        &["grow", "--policy=start", "--out=grown"],
        &["compare", "--episodes=2", "--skip=schedule", "--out=compared"],
        &["sweep", "--set=controller=Static", "--out=swept"],
    ];
    others.iter().for_each(|command| drop(succeed(&mut on_images(&dir, "pets", command))));
    fs::rename(&dir, &moved).unwrap();
    assert!(
        succeed(&mut train(&moved, "pets", "--set=rounds=4", "--out=run")).contains("resuming after round 3")
    );
    assert_same_run(moved.path().join("run"), moved.path().join("whole"));
    pets(moved.path().join("other"), 20, 1);
    fails(&mut train(&moved, "other", "--set=rounds=5", "--out=run"), 2, &["other data"]);
    fails(
        on_images(&moved, "pets", &["--init-policy=whole", "--out=run"]).arg("--set=rounds=5"),
        2,
        &["ppo.init_policy"],
    );
    for command in others {
        fails(&mut on_images(&moved, "other", command), 2, &["other data"]);
        succeed(&mut on_images(&moved, "pets", command));
    }
}

#[test]
fn a_sweep_never_averages_runs_on_different_data() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("pets"), 20, 0);
    let sweep = |seeds| on_images(&dir, "pets", &["sweep", "--set=controller=Static", seeds, "--out=swept"]);
    succeed(&mut sweep("--seeds=1"));
    pets(dir.path().join("pets"), 1, 20);
    fails(&mut sweep("--seeds=1,2"), 2, &["seed=1", "other data"]);
    // As a Slurm task would, if the data changed while it was queued.
    succeed(&mut on_images(&dir, "pets", &["--set=controller=Static", "--seed=2", "--out=swept/seed=2"]));
    let table = succeed(&mut sweep("--seeds=1,2"));
    assert!(table.contains("| data differ") && table.contains("cannot be compared"), "{table}");
    assert!(fs::read_to_string(dir.path().join("swept/report.html")).unwrap().contains("on data"));
}
