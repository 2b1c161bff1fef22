//! Arrays of series, from `fit` to `predict`.

use super::predict::predicted;
use super::*;

fn saved() -> Option<TempDir> {
    let dir = tempdir().unwrap();
    succeed(outside::python("save_series.py", "numpy")?.arg(dir.path()));
    Some(dir)
}

#[test]
fn a_fit_convolves_along_time_within_its_budgets_and_can_be_shrunk_further() {
    let Some(dir) = saved() else { return };
    let fit = |data: &str, out: &str, flags: &[&str]| {
        let printed = succeed(esper(&dir, &["fit", data, "--minutes=0.08", "--out", out]).args(flags));
        let summary = json(dir.path().join(out).join("summary.json"));
        assert!(summary["test_accuracy"].as_f64().unwrap() > 90.0, "{printed}");
        assert!(printed.contains(&format!("at most {} activations", summary["activations"])), "{printed}");
        ["multiply_adds", "activations"].map(|figure| summary[figure].as_u64().unwrap())
    };
    let first = fit("wearers.npz", "run", &["--max-multiply-adds=60000", "--max-activations=1000"]);
    assert!(first[0] <= 60_000 && first[1] <= 1_000, "{first:?}");
    let plan = json(dir.path().join("run/architecture.json"));
    assert_eq!(
        (&plan["form"], &plan["segments"][0][0]["window"]["kernel"][0]),
        (&"series".into(), &1.into())
    );
    let layers = json_of(&dir, &["check", "--layers", "--json", "--scene=run/scene.ron"]);
    assert_eq!(["multiply_adds", "activations"].map(|figure| layers[figure].as_u64().unwrap()), first);
    assert!(fs::read_to_string(dir.path().join("run/report.html")).unwrap().contains("Activations"));

    let answers = predicted(&dir, &["run", "time-first.npz"]);
    let is_right = |(row, answer): &(usize, &Value)| answer["class"] == ["0", "1"][row / 4 % 2];
    assert!(answers.iter().enumerate().filter(is_right).count() > 220);
    fails(&mut esper(&dir, &["predict", "run", "channels-first.npz"]), 2, &["as [count, time, channels]"]);

    let cap = first[1] * 3 / 4;
    assert!(fit("wearers.npz", "less", &["--from=run", &format!("--max-activations={cap}")])[1] <= cap);
    assert!(
        json(dir.path().join("less/fit.json"))["exported"]["network"].as_str().unwrap().contains("narrowed")
    );
}

fn json_of(dir: &TempDir, arguments: &[&str]) -> Value {
    serde_json::from_str(&succeed(&mut esper(dir, arguments))).unwrap()
}

#[test]
fn an_ambiguous_shape_names_the_field_and_a_stored_scene_keeps_its_images() {
    let Some(dir) = saved() else { return };
    fails(&mut esper(&dir, &["fit", "short.npz"]), 2, &["[240, 8, 3]", "data.axes", "TimeFirst"]);
    fails(
        &mut esper(&dir, &["fit", "wearers.npz", "--max-activations=100"]),
        2,
        &["at least --max-activations 288"],
    );
    fails(&mut esper(&dir, &["check", "--set=data.axes=TimeFirst"]), 2, &["only an Npz holds series"]);
    let height = |scene: &str| {
        fs::write(dir.path().join("scene.ron"), scene).unwrap();
        json_of(&dir, &["check", "--layers", "--json", "--scene=scene.ron"])["host"]["input"]["height"]
            .clone()
    };
    assert_eq!(height(r#"(data: (source: Npz("wearers.npz")))"#), 1);
    assert_eq!(height(r#"(data: (source: Npz("short.npz"), axes: TimeFirst))"#), 1);
    assert_eq!(height(r#"(format: 1, data: (source: Npz("wearers.npz")))"#), 48);
}

#[test]
fn every_blueprint_grows_along_time_and_the_engine_keeps_to_the_cap() {
    let Some(dir) = saved() else { return };
    let scene = r#"(data: (source: Npz("wearers.npz"), augment: true, shift: 9, jitter: 0.3), slots: Everywhere, epochs: 40,
        host: ResNet(widths: [6, 8], blocks: 1), controller: Random, reuse_slots: true, max_activations: 800)"#;
    fs::write(dir.path().join("scene.ron"), scene).unwrap();
    succeed(&mut esper(
        &dir,
        &["grow", "--scene=scene.ron", "--set=training.batches_per_epoch=1", "--out=grown"],
    ));
    assert!(json(dir.path().join("grown/summary.json"))["activations"].as_u64().unwrap() <= 800);
    let bytes = fs::read(dir.path().join("grown/model.safetensors")).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
    let kernels = Vec::from_iter(tensors.iter().filter_map(|(_, tensor)| tensor.shape().get(2..4)));
    assert!(kernels.contains(&&[1, 3][..]) && kernels.iter().all(|kernel| kernel[0] == 1), "{kernels:?}");
}
