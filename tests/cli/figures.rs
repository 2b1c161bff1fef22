//! What a fit reports must hold on new data, and what leaves its folder must hold no example.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::fit::short_fit;
use super::*;

fn write(dir: &TempDir, name: &str, header: &str, rows: impl Iterator<Item = String>) {
    fs::write(dir.path().join(name), format!("{header}\n{}", rows.map(|row| row + "\n").collect::<String>()))
        .unwrap();
}

fn text(dir: &TempDir, file: &str) -> String {
    fs::read_to_string(dir.path().join(file)).unwrap()
}

#[test]
fn a_rare_classs_probabilities_are_true_to_its_share_and_each_threshold_is_shown() {
    let (dir, mut stream) = (tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    let mut row = |_| {
        let risk = stream.random_range(-2.0..2.0_f64);
        format!(
            "{risk:.4},{:.4},{}",
            stream.random::<f64>(),
            stream.random_bool(1.0 / (1.0 + (3.5 - risk).exp()))
        )
    };
    ["t.csv", "new.csv"]
        .iter()
        .for_each(|name| write(&dir, name, "risk,noise,ill", (0..6_000).map(&mut row)));
    let printed = succeed(&mut short_fit(&dir, &["t.csv", "--label=ill", "--max-parameters=200"])());
    let said = [
        "recall, the least trained class first: true",
        "log loss",
        "AUC",
        "no better than always answering the commonest",
    ];
    assert!(said.iter().all(|words| printed.contains(words)), "{printed}");
    let page = text(&dir, "run/report.html");
    assert!(["Calibration of true", "Threshold", "Recall (%)"].iter().all(|words| page.contains(words)));
    assert!(page.find(said[3]).unwrap() < page.find("test accuracy").unwrap());
    let summary = json(dir.path().join("run/summary.json"));
    assert!(
        summary["test_auc"].as_f64().unwrap() > 0.65 && summary["test_log_loss"].as_f64().unwrap() < 0.25
    );

    let answers = succeed(&mut esper(&dir, &["predict", "run", "new.csv", "--csv"]));
    assert!(answers.starts_with("row,class,probability,probability_false,probability_true\n"));
    let given: f64 =
        answers.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<f64>().unwrap()).sum();
    let ill = text(&dir, "new.csv").matches("true").count() as f64;
    assert!((0.75..1.3).contains(&(given / ill)), "{given} for {ill}");
}

#[test]
fn labels_that_only_a_group_decides_are_not_reported_as_learnt() {
    let (dir, mut stream) = (tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    let patients: Vec<([f64; 3], bool)> = (0..300).map(|_| (stream.random(), stream.random())).collect();
    let row = |index: usize| {
        let ([a, b, c], ill) = patients[index % 300];
        format!(
            "P{},{a:.3},{b:.3},{c:.3},{:.3},{:.3},{ill}",
            index % 300,
            stream.random::<f64>(),
            stream.random::<f64>()
        )
    };
    write(&dir, "t.csv", "patient,a,b,c,pulse,breath,ill", (0..1_500).map(row));
    let printed = succeed(&mut short_fit(&dir, &["t.csv", "--label=ill", "--group=patient"])());
    let accuracy = json(dir.path().join("run/fit.json"))["test"]["quality"]["accuracy"].clone();
    let [low, high] = ["low", "high"].map(|key| accuracy[key].as_f64().unwrap());
    assert!(low < 55.0 && high - low > 18.0 && printed.contains("no better than always"), "{printed}");
    fit::assert_its_scene_repeats_it(&dir);
    fails(
        &mut esper(&dir, &["fit", "t.csv", "--label=ill", "--group=patent"]),
        2,
        &["did you mean `patient`"],
    );
    fails(&mut esper(&dir, &["fit", "demo", "--group=x"]), 2, &["published splits"]);
}

#[test]
fn a_giveaway_is_named_and_an_export_holds_no_example_or_path() {
    let (dir, mut stream) = (tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    let salaries: Vec<String> = (0..600)
        .map(|_| format!("{}.{}7", stream.random_range(20_000..90_000), stream.random_range(0..10)))
        .collect();
    let row = |index: usize| {
        let town = if index == 9 { "Nowhere Else" } else { ["Ulm", "Bonn", "Kiel"][index % 3] };
        format!(
            "{},{town},{},{}",
            salaries[index],
            u8::from(index.is_multiple_of(2) != (index % 100 == 1)),
            ["left", "stayed"][index % 2]
        )
    };
    write(&dir, "customers.csv", "salary,town,closed,y", (0..600).map(row));
    let printed = succeed(&mut short_fit(&dir, &["customers.csv", "--label=y", "--max-parameters=2000"])());
    let page = text(&dir, "run/report.html");
    assert!(printed.contains("warning: the column `closed` alone gives the label away"), "{printed}");
    assert!(page.find("alone gives the label away").unwrap() < page.find("test accuracy").unwrap());

    (0..2).for_each(|_| drop(succeed(&mut esper(&dir, &["export", "run", "--out=model"]))));
    let files = contents(dir.path().join("model"));
    assert_eq!(
        Vec::from_iter(files.keys()),
        ["architecture.json", "model.onnx", "model.py", "model.safetensors"]
    );
    let all = String::from_utf8_lossy(&Vec::from_iter(files.into_values()).concat()).into_owned();
    let private = ["customers", "Nowhere", dir.path().to_str().unwrap()];
    assert!(
        all.contains("Kiel")
            && !salaries.iter().map(String::as_str).chain(private).any(|text| all.contains(text))
    );
    let [whole, alone] = ["run", "model"].map(|run| predict::predicted(&dir, &[run, "customers.csv"]));
    assert_eq!(whole, alone);

    let imported =
        [r#"--set=host=Onnx("model/model.onnx")"#, r#"--set=data.source=Table("customers.csv", "y")"#];
    succeed(small(&dir, &["grow", "--set=controller=Static", "--out=tuned"]).args(imported));
    assert!(!text(&dir, "tuned/architecture.json").contains("model/"));
    fails(&mut esper(&dir, &["export", "tuned", "--out=model"]), 2, &["holds another", "another --out"]);
}
