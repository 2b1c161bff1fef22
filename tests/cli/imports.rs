//! Imported networks train as they did where they came from.

use super::*;

#[test]
fn folded_norms_come_back_a_trained_host_keeps_what_it_knows_and_a_sigmoid_is_no_logit() {
    let Some(mut export) = outside::python("export_trainable.py", "onnx, onnxscript, torch") else { return };
    let dir = tempdir().unwrap();
    succeed(export.arg(dir.path()));
    let runs = Cell::new(0);
    // Its accuracy, its log loss, and its folder.
    let grown = |host: &str, settings: &[&str]| {
        let (out, host) =
            (format!("run-{}", runs.replace(runs.get() + 1)), format!("--set=host=Onnx({host})"));
        let quiet =
            ["--set=controller=Static", "--set=interim_validation=16", "--set=training.lr_schedule=Cosine"];
        succeed(esper(&dir, &["grow", &host, "--out", &out]).args(quiet).args(settings));
        let summary = json(dir.path().join(&out).join("summary.json"));
        (
            summary["test_accuracy"].as_f64().unwrap(),
            summary["test_log_loss"].as_f64().unwrap(),
            dir.path().join(out),
        )
    };
    let rate = |run: &Path| {
        let scene = succeed(esper(&dir, &["check", "--json", "--scene"]).arg(run.join("scene.ron")));
        serde_json::from_str::<Value>(&scene).unwrap()["training"]["lr"].as_f64().unwrap()
    };
    // One run moves by some points with its rounding alone.
    let mean = |host: &str| {
        let runs = ["--seed=42", "--seed=1", "--seed=2"].map(|seed| grown(host, &[seed]));
        assert_eq!(rate(&runs[0].2), 0.1);
        runs.iter().map(|run| run.0).sum::<f64>() / 3.0
    };
    let kept = mean(r#""kept.onnx""#);
    assert!(kept > 55.0 && grown(r#""script.onnx", restore_norms: false"#, &[]).0 < 30.0, "{kept}");
    for file in [r#""dynamo.onnx""#, r#""script.onnx""#, r#""traceless.onnx""#] {
        let accuracy = mean(file);
        assert!(accuracy > kept - 4.0, "{file}: {accuracy}, against {kept}");
    }

    let [still, frozen] = ["--set=training.lr=1e-12", "--set=training.norm_momentum=1e-12"];
    let (known, loss, _) = grown(r#""trained.onnx", restore_norms: false"#, &[still]);
    for kernels in every_kernels() {
        let kernels = &format!("--set=engine.kernels={kernels}");
        let (_, restored, run) = grown(r#""trained.onnx""#, &[still, frozen, kernels, "--set=epochs=2"]);
        assert!((restored - loss).abs() < 1e-4 && rate(&run) == 1e-12, "{kernels}: {restored}, not {loss}");
        assert!(fs::read_to_string(run.join("architecture.json")).unwrap().contains("restored_norm7"));
        // The statistics follow the batches here, and so must have been theirs from the start.
        // Small batches would move the loss by their noise alone.
        let following =
            ["--set=training.norm_momentum=0.1", "--set=training.batch_size=256", "--set=epochs=8"];
        let (_, followed, _) = grown(r#""trained.onnx""#, &[&[still, kernels], &following[..]].concat());
        assert!((followed - loss).abs() < 0.02, "{kernels}: {followed}, not {loss}");
    }
    let (tuned, _, run) = grown(r#""trained.onnx""#, &[]);
    assert!(tuned > known && rate(&run) == 0.01, "{tuned}, from {known}");
    let sweep =
        ["sweep", r#"--set=host=Onnx("trained.onnx")"#, "--vary=training.optimizer=Sgd,AdamW", "--out=swept"];
    succeed(small(&dir, &sweep).args(["--set=controller=Static", "--set=rounds=1"]));
    let swept = |optimizer| rate(&dir.path().join(format!("swept/training.optimizer={optimizer}_seed=42")));
    assert_eq!(["Sgd", "AdamW"].map(swept), [0.01, 0.001]);

    let [usual, untouched] =
        [r#""plain.onnx""#, r#""plain.onnx", restore_norms: false"#].map(|host| grown(host, &[]));
    assert!(usual.1 == untouched.1 && rate(&usual.2) == 0.1);

    // No probability could pass 0.731 behind a sigmoid, which is a log loss of 0.31.
    let (_, loss, _) =
        grown(r#""binary.onnx""#, &[r#"--set=data.classes=["Bag", "Trouser"]"#, "--set=data.validation=64"]);
    assert!(loss < 0.15, "{loss}");
}

#[test]
fn a_pretrained_host_is_checked_without_its_weights_and_takes_no_others() {
    const NAME: &str = "timm/mobilenetv3_small_050.lamb_in1k";
    let dir = tempdir().unwrap();
    let with_host = |command: &[&str], host: &str| {
        let mut command = esper(&dir, command);
        command
            .args(["--scene=reshape", "--set=controller=Static", &format!("--set=host=Pretrained({host})")])
            .env("HF_HUB_CACHE", dir.path().join("hub"));
        command
    };
    let layers = succeed(&mut with_host(&["check", "--layers"], &format!("{NAME:?}, blocks: 4")));
    assert!(layers.contains("blocks.2.0.se.conv_reduce") && !layers.contains("blocks.2.1"), "{layers}");

    for (folder, length) in [("cut", 1_000), ("altered", 6_420_754)] {
        fs::create_dir(dir.path().join(folder)).unwrap();
        fs::write(dir.path().join(folder).join("model.safetensors"), vec![0; length]).unwrap();
    }
    for (host, cause) in [
        (format!("{NAME:?}"), "downloading is off"),
        (format!("{NAME:?}, 13"), "from 1 to 12"),
        (r#""timm/resnet18""#.to_owned(), "timm/resnet18.a1_in1k"),
        (r#""cut""#.to_owned(), "cut or altered"),
        (r#""altered""#.to_owned(), "checksum is wrong"),
    ] {
        fails(&mut with_host(&["grow", "--out=run"], &host), 2, &[cause]);
    }
    let mut offline = with_host(&["grow", "--out=run"], &format!("{NAME:?}"));
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    offline.env_remove("ESPER_NO_DOWNLOAD").env("HF_ENDPOINT", format!("http://{closed}"));
    fails(&mut offline, 1, &["cannot download", "save it as"]);
    let said = String::from_utf8(offline.output().unwrap().stderr).unwrap();
    assert!(said.lines().all(|line| line.contains(NAME)), "the client's own log got through: {said}");
    fails(offline.env("HF_HUB_OFFLINE", "1"), 2, &["downloading is off"]);
    assert!(!dir.path().join("run").exists());
}
