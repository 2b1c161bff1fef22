//! `fit`. The clock decides how far its race gets, so these hold whatever it ends with.

use super::predict::{agrees_with_onnxruntime, predicted};
use super::*;

/// The least minutes that `arguments` are said to need.
fn least_minutes(dir: &TempDir, arguments: &[&str]) -> f64 {
    asked_of(dir, esper(dir, &["fit"]).args(arguments))
}

/// The least minutes that a `fit` command asks for.
pub(super) fn asked_of(dir: &TempDir, fit: &mut Command) -> f64 {
    let output = fit.args(["--minutes=0", "--out=refused"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && !dir.path().join("refused").exists(), "{said}");
    said.split("give at least --minutes ").nth(1).expect(&said).trim().parse().unwrap()
}

/// With room for other tests to slow it.
pub(super) fn short_fit(dir: &TempDir, arguments: &[&'static str]) -> impl Fn() -> Command {
    let (minutes, path, arguments) =
        (least_minutes(dir, arguments), dir.path().to_owned(), arguments.to_vec());
    move || {
        let mut command = bare(&program(), &path);
        command
            .args(["fit", "--out=run", &format!("--minutes={}", (3.0 * minutes).max(0.1))])
            .args(&arguments);
        command
    }
}

#[track_caller]
pub(super) fn assert_its_scene_repeats_it(dir: &TempDir) {
    succeed(&mut esper(dir, &["grow", "--scene=run/scene.ron", "--threads=1", "--out=again"]));
    let [first, second] = ["run", "again"].map(|run| contents(dir.path().join(run)));
    for name in ["model.onnx", "model.safetensors", "architecture.json", "events.jsonl", "scene.ron"] {
        assert!(first[name] == second[name], "{name} differs");
    }
    let [first, second] = ["run", "again"].map(|run| json(dir.path().join(run).join("summary.json")));
    for key in ["status", "test_accuracy", "val_accuracy", "parameters", "multiply_adds", "data_hash"] {
        assert_eq!(first[key], second[key], "{key}");
    }
}

#[test]
fn a_folder_becomes_a_network_that_predict_and_its_scene_both_reproduce() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("pets"), 40, 0);
    fs::rename(dir.path().join("pets/cat"), dir.path().join("pets/<b>cat")).unwrap();
    // Some that no network can get right.
    for (index, (from, to)) in (0..24).zip([("<b>cat", "dog"), ("dog", "<b>cat")].iter().cycle()) {
        fs::copy(
            dir.path().join(format!("pets/{from}/{index}.png")),
            dir.path().join(format!("pets/{to}/x{index}.png")),
        )
        .unwrap();
    }
    let fit = short_fit(&dir, &["pets", "--max-parameters=900"]);
    let (printed, run) = (succeed(&mut fit()), dir.path().join("run"));
    assert!(printed.contains("seconds left") && printed.contains("test accuracy"), "{printed}");
    assert_its_scene_repeats_it(&dir);
    let record = json(run.join("fit.json"));
    let candidates = record["candidates"].as_array().unwrap();
    assert!(
        candidates
            .iter()
            .chain([&record["exported"]])
            .all(|each| each["parameters"].as_u64().unwrap() <= 900)
    );
    assert_eq!(record["exported"]["parameters"], json(run.join("summary.json"))["parameters"]);

    let answers = predicted(&dir, &["run", "pets"]);
    let (mut tested, mut wrong) = (csv::Reader::from_path(run.join("test-predictions.csv")).unwrap(), 0);
    for row in tested.records().map(Result::unwrap) {
        let answer = answers.iter().find(|answer| answer["file"] == format!("pets/{}", &row[0])).unwrap();
        assert!(row[0].starts_with(&row[3]) && answer["class"] == row[1]);
        assert!((answer["probability"].as_f64().unwrap() - row[2].parse::<f64>().unwrap()).abs() < 1e-4);
        wrong += usize::from(row[1] != row[3]);
    }
    agrees_with_onnxruntime(&dir, "run", "pets");
    let page = fs::read_to_string(run.join("report.html")).unwrap();
    assert!(
        wrong > 0
            && page.matches("<img src=\"data:image/png;base64,").count() == wrong
            && !page.contains("<b>")
    );
    assert!(
        ["Accuracy against size", "Confusion matrix", "Accuracy by class"]
            .iter()
            .all(|title| page.contains(title))
    );

    let before = contents(&run);
    assert!(succeed(&mut fit()).contains("finished already"));
    fails(fit().arg("--seed=1"), 2, &["seed", "another --out"]);
    assert!(contents(&run) == before);
}

#[test]
fn a_table_with_rare_classes_is_fitted_through_two_kills() {
    let dir = tempdir().unwrap();
    let row = |index: usize| {
        let (class, centre) = match index {
            ..5 => ("five", -6.0),
            5..35 => ("rare", 6.0),
            _ => ("common", 0.0),
        };
        format!("{},{},{class}\n", centre + (index * 37 % 101) as f64 / 50.0, ["red", "blue", ""][index % 3])
    };
    fs::write(
        dir.path().join("t.csv"),
        format!("size,colour,kind\n{}", (0..600).map(row).collect::<String>()),
    )
    .unwrap();
    let fit = short_fit(&dir, &["t.csv", "--label=Kind", "--max-parameters=2000"]);
    for sign in ["racing", "training it"] {
        let mut child = start(&mut fit(), sign);
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    fails(
        esper(&dir, &["fit", "t.csv", "--label=Kind", "--out=run"]).arg("--max-parameters=2000"),
        2,
        &["give --minutes"],
    );
    assert!(!succeed(&mut fit()).contains("racing"));
    assert!(names(dir.path().join("run")).iter().all(|name| !name.ends_with(".progress")));
    assert_its_scene_repeats_it(&dir);
    let test = &json(dir.path().join("run/fit.json"))["test"];
    let confusion = test["confusion"].as_array().unwrap();
    assert!(confusion.len() == 3 && confusion.iter().all(|cell| cell[0] == cell[1]), "{confusion:?}");
    agrees_with_onnxruntime(&dir, "run", "t.csv");
}

#[test]
fn what_cannot_be_fitted_is_refused_with_a_remedy() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("t.csv"), "size;kind\n1;a\n3;a\n6;b\n8;b\n").unwrap();
    fs::create_dir(dir.path().join("mine")).unwrap();
    fs::write(dir.path().join("mine/fit.json"), "{}").unwrap();
    for (arguments, words) in [
        (&["t.csv"][..], "--label which column holds the classes; it has size, kind"),
        (&["t.csv", "--label=kind"], "only 2 examples"),
        (&["demo", "--label=kind"], "is no table"),
        (&["demo", "--max-parameters=10"], "give at least --max-parameters"),
        (&["demo", "--minutes=NaN"], "--minutes is NaN"),
        (&["demo", "--set=training.lr=1"], "fit chooses that"),
        (&["demo", "--out=mine"], "was not written by esper-sim"),
    ] {
        fails(esper(&dir, &["fit"]).args(arguments), 2, &[words]);
    }
    assert_eq!(contents(dir.path()).len(), 2);
}
