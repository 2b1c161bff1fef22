use super::*;

#[test]
fn compare_pairs_every_controller_on_independent_episodes() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--out=run"]));
    let table = succeed(&mut esper(&dir, &["compare", "--policy=run", "--episodes=4", "--out=compared"]));
    assert!(table.contains("| learned (run)") && table.contains("| scratch (run)"), "{table}");
    let controllers =
        json(dir.path().join("compared/compare.json"))["controllers"].as_array().unwrap().clone();
    assert_eq!(
        controllers.iter().map(|entry| entry["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ["static", "random", "heuristic", "schedule", "learned", "scratch", "widened", "matched", "search"]
    );
    let column = |entry: &Value, key: &str| {
        entry["episodes"].as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).collect::<Vec<_>>()
    };
    let still = column(&controllers[0], "score");
    assert!(
        still[1..].iter().any(|score| *score != still[0])
            && still == column(&controllers[0], "test_accuracy")
    );
    for entry in &controllers {
        let lead =
            column(entry, "score").iter().zip(&still).map(|(own, still)| own - still).sum::<f64>() / 4.0;
        let [low, mean, high] =
            ["low", "mean", "high"].map(|key| entry["score_over_static"][key].as_f64().unwrap());
        assert!((mean - lead).abs() < 1e-9 && low <= mean && mean <= high, "{entry}");
    }
    for entry in &controllers {
        let (curve, mean) =
            (entry["curve"].as_array().unwrap(), |values: Vec<f64>| values.iter().sum::<f64>() / 4.0);
        let last = |key: &str| curve.last().unwrap().pointer(key).unwrap().as_f64().unwrap();
        let rent = mean(column(entry, "test_accuracy")) - mean(column(entry, "score"));
        assert!(
            (last("/val_accuracy/mean") - rent - mean(column(entry, "val_score"))).abs() < 1e-3,
            "{entry}"
        );
        assert!(
            (last("/training_multiply_adds") / mean(column(entry, "training_multiply_adds")) - 1.0).abs()
                < 1e-9
        );
        assert!(
            entry["name"] == "matched"
                || curve.iter().map(|point| &point["steps"]).eq([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])
        );
    }
    let [curves, page] = ["curves.csv", "report.html"]
        .map(|file| fs::read_to_string(dir.path().join("compared").join(file)).unwrap());
    assert_eq!(curves.lines().filter(|line| line.starts_with(r#""learned","run","#)).count(), 8);
    assert!(
        ["against steps", "against training multiply-adds", "95% interval"]
            .iter()
            .all(|words| page.contains(words))
    );
    let blueprints = |entry: &Value| {
        entry["episodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| {
                row["seeds"].as_array().unwrap().iter().map(|seed| seed["blueprint"].clone()).collect()
            })
            .collect::<Vec<Vec<_>>>()
    };
    assert_eq!(blueprints(&controllers[4]), blueprints(&controllers[5]));

    succeed(&mut small(&dir, &["compare", "--episodes=4", "--skip=schedule", "--threads=1", "--out=alone"]));
    let alone = json(dir.path().join("alone/compare.json"))["controllers"].as_array().unwrap().clone();
    let same = [0, 1, 2, 8].map(|index| &controllers[index]);
    assert!(alone.len() == 4 && alone.iter().zip(same).all(|(a, b)| a["episodes"] == b["episodes"]));

    let one_slot = r#"--set=slots=[(name: "a", block: 0)]"#;
    fails(&mut esper(&dir, &["compare", "--policy=run", one_slot]), 2, &["for 3 slots", "has 1"]);
    fs::write(dir.path().join("run/policy.safetensors"), "half a file").unwrap();
    fails(&mut esper(&dir, &["grow", "--policy=run"]), 2, &["policy.safetensors", "damaged"]);
}

const NASTY: &str = "<script>alert(1)<b> & $(x) 'y'";

#[test]
fn a_folder_of_images_becomes_a_network_and_names_stay_text_in_a_browser() {
    let dir = tempdir().unwrap();
    for (class, index) in
        [("dark", 0), (NASTY, 1)].into_iter().flat_map(|class| (0..40).map(move |index| (class, index)))
    {
        let folder = dir.path().join("images").join(class.0);
        fs::create_dir_all(&folder).unwrap();
        let pixel = |x: u32, y: u32| image::Rgb([(class.1 * 120 + (x * index + y) % 100) as u8, 9, 40]);
        image::RgbImage::from_fn(12 + index, 12, pixel).save(folder.join(format!("{index}.png"))).unwrap();
    }
    succeed(&mut small(&dir, &["--out=run"]));
    let slots =
        format!(r#"--set=slots=[(name: "{NASTY}", block: 0), (name: "b", block: 1), (name: "c", block: 2)]"#);
    let own =
        [r#"--set=data=(source: ImageFolder("images", 10), validation: 16)"#, "--set=epochs=20", &slots];
    succeed(esper(&dir, &["grow", "--policy=run", "--out=by-policy"]).args(own));
    let schedule = format!(r#"--set=controller=Schedule([(slot: "{NASTY}", blueprint: Depthwise)])"#);
    let story = succeed(small(&dir, &["grow", "--out=grown"]).args(own).arg(schedule));
    assert!(
        story.contains(&format!("germinate Depthwise in {NASTY}"))
            && story.contains("a listed seed is holding"),
        "{story}"
    );
    let grown = dir.path().join("grown");
    assert_eq!(json(grown.join("summary.json"))["test_accuracy"], 100.0);
    assert_eq!(json(grown.join("architecture.json"))["classes"], serde_json::json!([NASTY, "dark"]));
    assert!(["model.onnx", "model.safetensors", "model.py"].iter().all(|file| grown.join(file).is_file()));

    succeed(&mut esper(&dir, &["report", "grown", "run", "--out=both.html"]));
    if !outside::works(Command::new("chromium").arg("--version"), "Chromium") {
        return;
    }
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    browser.args([
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--dump-dom",
        &format!("--user-data-dir={}/browser", dir.path().display()),
    ]);
    if std::os::unix::fs::MetadataExt::uid(&fs::metadata(dir.path()).unwrap()) == 0 {
        browser.arg("--no-sandbox");
    }
    let page = succeed(browser.arg(format!("file://{}/both.html", dir.path().display())));
    assert!(
        !page.contains("<script")
            && !page.contains("<b>")
            && !page.contains(" src=")
            && !page.contains(" href=")
    );
    assert!(
        page.matches("&lt;script&gt;alert(1)&lt;b&gt; &amp; $(x)").count() >= 3,
        "in the classes, the scene and the timeline"
    );
    let captions = [
        "Runs side by side",
        "Entropy per head",
        "KL per update",
        "Time by system",
        "Round 3, environment",
        "Pruned in late",
    ];
    assert!(
        captions.iter().all(|caption| page.contains(caption))
            && page.matches("<svg").count() == page.matches("<figure").count()
    );
}

#[test]
fn a_run_that_is_still_writing_can_be_reported_and_a_quiet_log_stays_small() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--out=run", "--set=telemetry.events=Decisions"]));
    let run = dir.path().join("run");
    assert!(
        lines(run.join("events.jsonl"))
            .iter()
            .all(|event| event["kind"] == "stage" || event["kind"] == "decision" && event["op"] != "Wait")
    );
    for log in ["metrics.jsonl", "events.jsonl"] {
        let bytes = fs::read(run.join(log)).unwrap();
        fs::write(run.join(log), &bytes[..bytes.len() - 9]).unwrap();
    }
    succeed(&mut esper(&dir, &["report", "run", "--out=elsewhere"]));
    assert!(
        fs::read_to_string(dir.path().join("elsewhere/report.html"))
            .unwrap()
            .contains("<dd>finished</dd></div><div><dt>Rounds</dt><dd>2</dd>")
    );
}

#[test]
fn a_transformer_trains_under_both_rewards_and_is_compared_rolled_back_and_grown() {
    let dir = tempdir().unwrap();
    let text = format!(r#"--set=data.source=Text("{}/docs")"#, env!("CARGO_MANIFEST_DIR"));
    let on_text = |more: &[&str]| {
        succeed(small(&dir, &["--scene=text", &text, "--set=training.batches_per_epoch=8"]).args(more))
    };
    for family in ["contribution", "loss"] {
        on_text(&["--reward-family", family, "--out", family]);
        let metrics = lines(dir.path().join(family).join("metrics.jsonl"));
        assert!(metrics.iter().all(|round| round["optimizer_steps"].as_u64() > Some(0)));
        assert!(metrics.iter().all(|round| round["val_loss"].as_f64().unwrap() < 0.9 * 256_f64.ln()));
    }
    let table = succeed(&mut esper(&dir, &["compare", "--policy=loss", "--episodes=2", "--out=compared"]));
    assert!(table.contains("Test loss over static") && table.contains("| scratch (loss)"), "{table}");
    succeed(&mut esper(&dir, &["grow", "--policy=loss", "--out=grown"]));
    assert_eq!(json(dir.path().join("grown/architecture.json"))["tokens"], true);
    on_text(&["--set=training.lr=1e20", "--out=unstable"]);
    let metrics = lines(dir.path().join("unstable/metrics.jsonl"));
    assert!(metrics.iter().all(|round| round["rollbacks"].as_u64() > Some(0) && round["val_loss"].is_f64()));
}
