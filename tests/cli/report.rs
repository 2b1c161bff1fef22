//! What the report draws, and the tables that `compare` writes.

use super::*;

fn page(dir: &TempDir, run: &str) -> String {
    fs::read_to_string(dir.path().join(run).join("report.html")).unwrap()
}

/// The first figure whose caption starts with `caption`.
fn figure<'a>(page: &'a str, caption: &str) -> &'a str {
    page.split(&format!("<figcaption>{caption}")).nth(1).expect(caption).split("</figure>").next().unwrap()
}

#[test]
fn learning_curves_have_static_and_a_spread_and_three_episodes_are_offered() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--set=envs=7", "--set=rounds=4", "--out=run"]));
    let (page, metrics) = (page(&dir, "run"), lines(dir.path().join("run/metrics.jsonl")));
    let unchanged: Vec<f64> = metrics.iter().filter_map(|round| round["static_val_score"].as_f64()).collect();
    for curve in ["Score<", "Accuracy<"].map(|caption| figure(&page, caption)) {
        assert!(curve.contains(&format!("static (dashed): {:.1}<", unchanged[0].midpoint(unchanged[1]))));
        assert!(curve.matches("<polygon").count() == 2 && curve.matches("stroke=\"#5A5A5A\"").count() > 20);
    }
    let scores: Vec<f64> = serde_json::from_value(metrics[3]["val_scores"].clone()).unwrap();
    let mut envs: Vec<usize> = (0..7).collect();
    envs.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    for (name, env) in [("Best", envs[0]), ("Median", envs[3]), ("Worst", envs[6])] {
        let tab = page.split(&format!(">{name}: score {:.1}<", scores[env])).nth(1).expect(name);
        assert!(figure(tab, "Round 4, ").starts_with(&format!("environment {env}<")), "{name}");
    }

    let released = released::unpacked("studies-1");
    succeed(&mut esper(&released, &["report", "swept/envs=2_seed=42"]));
    assert!(self::page(&released, "swept/envs=2_seed=42").contains(">Worst: accuracy "));
}

#[test]
fn a_grown_network_is_drawn_with_its_widths_and_only_measured_contributions() {
    let dir = tempdir().unwrap();
    let settings = [
        "--set=host=Cnn(widths: [4, 6, 8], kernel: 3)",
        r#"--set=controller=Schedule([(slot: "mid", blueprint: WidenSmall), (slot: "early", blueprint: Norm),
            (slot: "late", blueprint: Widen, from_epoch: 19)])"#,
        "--set=epochs=20",
        "--set=counterfactual_every=2",
    ];
    succeed(small(&dir, &["grow", "--out=grown"]).args(settings));
    let (page, events) = (page(&dir, "grown"), lines(dir.path().join("grown/events.jsonl")));
    let summary = json(dir.path().join("grown/summary.json"));
    let added = summary["parameters"].as_u64().unwrap() - summary["host_parameters"].as_u64().unwrap();
    let entered = |stage: &str| {
        &events.iter().find(|event| event["slot"] == 1 && event["to"] == stage).unwrap()["epoch"]
    };
    let [sown, blended, kept] = ["Germinated", "Blending", "Fossilized"].map(entered);
    let parts = [
        format!("and seeds added {added}<"),
        "1. Conv 3x3, BatchNorm, Relu<".to_owned(),
        "gives 14x14x4, 44 parameters<".to_owned(),
        "gives 7x7x9, widened from 6 channels, 228 parameters<".to_owned(),
        "gives 4x4x9, widened from 6 channels<".to_owned(),
        "gives 4x4x8, 448 parameters<".to_owned(),
        format!(
            "germinated after epoch {sown}, began to blend after epoch {blended}, fossilized after epoch {kept}<"
        ),
        "Widen: germinated after epoch 19, never blended<".to_owned(),
    ];
    parts.iter().for_each(|part| assert!(page.contains(part), "{part}"));

    let with_figure = || events.iter().filter(|event| event["contribution"].is_f64());
    let measured = with_figure()
        .filter(|seed| seed["stage"] != "Fossilized" && seed["epoch"].as_u64().unwrap() % 2 == 0);
    let dots = figure(&page, "Its training").matches("<circle").count();
    assert!(dots > 0 && dots == measured.count() && with_figure().any(|seed| seed["stage"] == "Fossilized"));

    // Neither alone nor beside a run is it a round of training.
    succeed(&mut small(&dir, &["--set=rounds=1", "--out=run"]));
    succeed(&mut esper(&dir, &["report", "grown", "run", "grown", "--out=both"]));
    assert!(!page.contains("Round") && !self::page(&dir, "both").contains("\nround\n"));
    succeed(&mut small(&dir, &["--out=run"]));
    assert!(self::page(&dir, "run").contains("\nround\n"));
}

#[test]
fn a_comparison_is_plotted_by_size_and_written_as_three_tables_in_which_names_stay_text() {
    let dir = tempdir().unwrap();
    let name = "=1+1 <b>&_%$#{x}|[a](b) \\input--\u{1b}";
    succeed(&mut small(&dir, &["--set=rounds=1", "--out", name]));
    let compare =
        || esper(&dir, &["compare", "--policy", name, "--episodes=3", "--skip=schedule,search", "--out=out"]);
    assert!(!succeed(&mut compare()).contains('\u{1b}'));
    let out = dir.path().join("out");
    let controllers = json(out.join("compare.json"))["controllers"].as_array().unwrap().clone();
    assert_eq!(
        figure(&page(&dir, "out"), "Score against size").matches("<circle").count(),
        controllers.len()
    );

    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_path(out.join("compare.csv")).unwrap().deserialize().map(Result::unwrap).collect();
    let [markdown, latex] =
        ["compare.md", "compare.tex"].map(|file| fs::read_to_string(out.join(file)).unwrap());
    assert_eq!(rows.len(), controllers.len());
    for (row, entry) in rows.iter().zip(&controllers) {
        assert_eq!(row["controller"], entry["name"]);
        for (column, cell) in
            row.iter().filter(|(column, _)| !["controller", "detail", "episodes"].contains(&&column[..]))
        {
            let (key, end) = column
                .rsplit_once('_')
                .filter(|(_, end)| ["low", "high"].contains(end))
                .unwrap_or((column, "mean"));
            assert_eq!(cell.parse().ok(), entry[key][end].as_f64(), "{column}");
        }
        let [mean, low, high] =
            ["mean", "low", "high"].map(|end| entry["score_over_static"][end].as_f64().unwrap());
        assert!(markdown.contains(&format!("| {mean:+.1} [{low:+.1}, {high:+.1}] ")), "{markdown}");
        assert!(latex.contains(&format!("& ${mean:+.1}\\ [{low:+.1}, {high:+.1}]$ \\\\")), "{latex}");
    }
    assert_eq!(rows[3]["detail"], format!("'{}", name.replace('\u{1b}', "\\u{1b}")));
    assert!(markdown.contains(r"(=1+1 &lt;b>&amp;\_%\$#{x}\|\[a\](b) \\input--\\u{1b})"), "{markdown}");
    let set = r"\textless{}b\textgreater{}\&\_\%\$\#\{x\}\textbar{}[a](b) \textbackslash{}input-{}-{}\textbackslash{}u\{1b\})";
    assert!(latex.contains(set) && latex.contains(r"95\% "), "{latex}");

    fs::write(out.join("compare.csv"), "made by a script").unwrap();
    fails(&mut compare(), 0, &["compare.csv", "left as it is"]);
    assert_eq!(fs::read_to_string(out.join("compare.csv")).unwrap(), "made by a script");
    assert_eq!(
        names(out.join("earlier-1")),
        [".esper-sim.json", "compare.json", "compare.md", "compare.tex", "curves.csv", "report.html"]
    );
}

#[test]
fn a_varietys_episodes_are_ranked_within_their_tasks_and_none_is_unfinished() {
    let dir = variety::project();
    succeed(&mut variety::many(&dir, &["--out=run"]));
    let log = dir.path().join("run/metrics.jsonl");
    let metrics = lines(&log);
    fs::write(&log, format!("{}\n{}\n", metrics[0], metrics[1])).unwrap();
    succeed(&mut esper(&dir, &["report", "run"]));
    let leads = metrics[1]["tasks"].as_array().unwrap().iter().flat_map(|task| {
        let scores = task["val_scores"].as_array().unwrap().iter();
        scores.map(|score| score.as_f64().unwrap() - task["static_val_score"].as_f64().unwrap())
    });
    let (page, best) = (page(&dir, "run"), leads.reduce(f64::max).unwrap());
    assert!(
        page.contains(&format!(">Best: {best:+.1} over static<")) && page.contains("Round 2, environment")
    );
}

#[test]
fn a_deep_host_is_drawn_around_its_slots() {
    let dir = tempdir().unwrap();
    let host = "--set=host=ResNet(widths: [2, 2], blocks: 15)";
    succeed(&mut small(&dir, &["grow", host, "--set=controller=Static", "--set=epochs=2", "--out=deep"]));
    let page = page(&dir, "deep");
    assert!(page.matches("class=\"layer").count() < 30 && page.matches(" more rows<").count() == 2);
    assert!(["0. Input<", "47. slot block0<", "reads 45 and 43<"].iter().all(|part| page.contains(part)));
}
