//! The built-in policy.

use super::*;

#[test]
fn it_grows_on_any_host_with_no_run_folder() {
    assert!(fs::metadata("src/control/general.safetensors").unwrap().len() <= 1_000_000);
    let dir = tempdir().unwrap();
    fs::copy("LICENSE", dir.path().join("text.txt")).unwrap();
    let slots: Vec<String> =
        (0..16).map(|slot| format!(r#"(name: "s{slot}", block: {})"#, slot % 3)).collect();
    let [one, sixteen] = [1, 16].map(|count| format!("--set=slots=[{}]", slots[..count].join(", ")));
    let kernels = format!("--set=engine.kernels={}", every_kernels().last().unwrap());
    let hosts: [&[&str]; 4] = [
        &[&one],
        &[&sixteen, "--set=blueprints=[Norm, Widen, WidenSmall, Custom(\"own\", [Conv(), Tanh])]", &kernels],
        &["--set=host=ResNet(widths: [2, 3], blocks: 1)", "--set=gates=Strict"],
        &[
            "--set=data=(source: Text(\"text.txt\"), validation: 8)",
            "--set=host=Transformer(dim: 8, context: 8)",
            "--set=training.batch_size=8",
        ],
    ];
    for (index, host) in hosts.into_iter().enumerate() {
        succeed(&mut small(&dir, &[&["grow", "--policy=general", &format!("--out={index}")], host].concat()));
        let events = lines(dir.path().join(format!("{index}/events.jsonl")));
        let decisions: Vec<_> = events.iter().filter(|event| event["kind"] == "decision").collect();
        assert_eq!(decisions.chunk_by(|a, b| a["epoch"] == b["epoch"]).count(), 7);
        assert!(decisions.iter().all(|event| event["reason"].as_str().unwrap().starts_with("p(op)")));
    }
}

#[test]
fn it_widens_the_narrow_layer_unless_the_rent_is_too_high() {
    let dir = tempdir().unwrap();
    let compare = |rent: &str| {
        let scene = [
            "--set=host=Cnn(widths: [6, 1, 10], kernel: 3)",
            "--set=blueprints=[Norm, ConvLight, Widen]",
            "--set=epochs=14",
            "--set=training=(batch_size: 32, batches_per_epoch: 16, optimizer: AdamW, lr: 0.01, lr_schedule: Cosine)",
        ];
        let flags = [
            "compare",
            "--policy=general",
            "--episodes=4",
            "--skip=random,heuristic,schedule,scratch,widened,matched,search",
        ];
        succeed(
            esper(&dir, &flags)
                .args(scene)
                .args([format!("--set=reward.rent={rent}"), format!("--out={rent}")]),
        );
        json(dir.path().join(rent).join("compare.json"))["controllers"][1].clone()
    };
    let (cheap, dear) = (compare("1"), compare("200"));
    assert!(cheap["score_over_static"]["low"].as_f64().unwrap() > 3.0, "{cheap}");
    for episode in cheap["episodes"].as_array().unwrap() {
        assert!(
            episode["seeds"]
                .as_array()
                .unwrap()
                .iter()
                .any(|seed| seed["slot"] == 1 && seed["blueprint"] == "Widen")
        );
    }
    assert_eq!(dear["added_parameters"]["high"], 0.0);
}

#[test]
fn it_widens_several_groups_of_a_small_resnet_at_once_and_keeps_to_the_cap() {
    let dir = tempdir().unwrap();
    let scene = [
        "host=ResNet(widths: [2, 3], blocks: 1)",
        "slots=Everywhere",
        "reuse_slots=true",
        "reward.rent=0.5",
        "max_parameters=2500",
    ];
    let mut grow = esper(&dir, &["grow", "--policy=general", "--scene=reshape", "--out=run"]);
    succeed(grow.args(scene.map(|setting| format!("--set={setting}"))));
    let (events, summary) =
        (lines(dir.path().join("run/events.jsonl")), json(dir.path().join("run/summary.json")));
    let sown: Vec<_> = events.iter().filter(|event| event["op"] == "Germinate").collect();
    assert!(sown.len() > 1 && sown[0]["epoch"] == sown[1]["epoch"], "{sown:?}");
    let [before, after] = ["host_parameters", "parameters"].map(|key| summary[key].as_u64().unwrap());
    assert!((2 * before..=2_500).contains(&after), "{before} to {after}");
}

#[test]
fn it_starts_a_run_and_gives_way_to_a_run_of_its_name() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--init-policy=general", "--out=whole"]));
    succeed(&mut small(&dir, &["--init-policy=general", "--set=rounds=1", "--out=parts"]));
    succeed(&mut esper(&dir, &["--scene=parts/scene.ron", "--set=rounds=3", "--out=parts"]));
    assert_same_run(dir.path().join("whole"), dir.path().join("parts"));
    assert!(fs::read_to_string(dir.path().join("whole/scene.ron")).unwrap().contains("policy: PerSlot"));

    let soft = ["--init-policy=general", "--set=ppo.init_temperature=10", "--set=rounds=1", "--out=soft"];
    succeed(&mut small(&dir, &soft));
    let [sure, softened] = ["whole", "soft"].map(|run| {
        lines(dir.path().join(run).join("metrics.jsonl"))[0]["entropy"]["blueprint"].as_f64().unwrap()
    });
    assert!(softened > 0.6 && softened > 2.0 * sure, "{softened} against {sure}");

    succeed(&mut small(&dir, &["--set=rounds=1", "--out=general"]));
    fails(
        &mut esper(&dir, &["grow", "--policy=general", r#"--set=slots=[(name: "a", block: 0)]"#]),
        2,
        &["for 3 slots"],
    );
}

#[test]
fn its_scenes_say_how_to_get_their_data() {
    let dir = tempdir().unwrap();
    let digits = r#"--set=data=(source: Npz("$DATA/general/mnist.npz"))"#;
    for (flag, words) in
        [("--scene=unseen", "point --data-dir at a copy"), (digits, "tools/make-general-data")]
    {
        let mut compare = esper(&dir, &["compare", flag, "--policy=general"]);
        fails(compare.env("ESPER_DATA_DIR", dir.path()), 2, &[words]);
    }
}

#[test]
fn that_of_the_last_release_gives_its_pinned_probabilities() {
    // Logarithms, of the open ops, slots and blueprints of each decision.
    const PINNED: [&[f64]; 5] = [
        &[-2.975, -0.052, -5.034, -3.107, -0.053, -20.522, -0.004, -5.47],
        &[-16.702, -17.938, 0.0, 0.0],
        &[-17.158, -18.294, 0.0, 0.0],
        &[-0.435, -1.043],
        &[-0.537, -0.879],
    ];
    let dir = tempdir().unwrap();
    let scene = [
        "--set=host=Cnn(widths: [6, 4, 10], kernel: 3)",
        "--set=blueprints=[Norm, ConvLight, Widen]",
        "--set=epochs=8",
        "--set=training.batches_per_epoch=2",
        "--set=telemetry.events=Debug",
    ];
    fs::copy("tests/fixtures/general-1.safetensors", dir.path().join("old.safetensors")).unwrap();
    succeed(esper(&dir, &["grow", "--policy=old.safetensors", "--scene=quick", "--out=grown"]).args(scene));
    let events = lines(dir.path().join("grown/events.jsonl"));
    let decisions: Vec<_> = events.iter().filter(|event| event["kind"] == "policy").collect();
    for (epoch, pinned) in PINNED.into_iter().enumerate() {
        let heads =
            ["op", "slot", "blueprint"].map(|head| decisions[epoch]["probabilities"][head].as_array());
        let chances = heads.into_iter().flatten().flatten().map(|chance| chance.as_f64().unwrap());
        let now: Vec<f64> = chances.filter(|&chance| chance > 0.0).map(f64::ln).collect();
        assert!(
            now.len() == pinned.len() && now.iter().zip(pinned).all(|(now, then)| (now - then).abs() < 0.05),
            "decision {epoch} gives {now:?}. What a stored PerSlot policy sees may not change"
        );
    }
}
