use esper_base::Error;
use esper_base::testing::refusal;
use esper_base::testing::{mangled, seeded};
use proptest::prelude::*;

use super::*;

fn load(bytes: &[u8]) -> crate::Result<Scene> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Scene::load(file.path())
}

#[test]
fn scenes_read_the_same_however_they_were_saved() {
    let clean = "(\n  max_seeds: 2,\n  training: (lr: 1.0, weight_decay: 0.001),\n)\n";
    let expected = load(clean.as_bytes()).unwrap();
    assert_eq!((expected.max_seeds, expected.training.lr), (Some(2), 1.0));
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("// a comment\n{clean}").replace('\n', "\r"),
        format!("// a comment\n/* another */ Scene{clean}// the end"),
        clean.replace("1.0", "1").replace("0.001", "1e-3"),
        clean.replace('2', "Some(2)"),
        format!(
            "#![enable(implicit_some)]\n/* /* nested */ */{}",
            clean.replace("(lr", "Training(lr").replace('2', "0x2")
        ),
        "// a comment\n{\"max_seeds\": 2, \"training\": {\"lr\": 1, \"weight_decay\": 1e-3},}".to_owned(),
        "\u{feff} {\"max_seeds\": 2, \"training\": {\"lr\": 1, \"weight_decay\": 1e-3}}".to_owned(),
    ];
    for bytes in texts.into_iter().map(String::into_bytes).chain([utf16]) {
        assert_eq!(load(&bytes).unwrap(), expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_source_by_position_is_found_past_comments_and_strings_that_look_like_one() {
    let text = r#"// Idx("a")
        (/* Text("b") */ slots: [(name: "\"Idx(", block: 0)], data: (source: ImageFolder("c", 9)))"#;
    let scene = Scene::parse(text, "").unwrap();
    assert_eq!((scene.data.source, scene.slots[0].name.as_str()), (Source::image_folder("c", 9), "\"Idx("));
}

#[test]
fn a_string_takes_the_escapes_of_ron_and_of_json() {
    for written in [r#""\u00e9\/\"""#, r#""\u{e9}/\"""#, r##"r#"é/""#"##] {
        let scene = Scene::parse(&format!("(slots: [(name: {written}, block: 0)])"), "").unwrap();
        assert_eq!(scene.slots[0].name, "é/\"", "{written}");
    }
}

#[test]
fn wrong_syntax_or_a_wrong_type_gets_its_line_and_what_was_expected() {
    for (text, expected) in [
        ("(\nepochs: 3\nenvs: 2)", "3: expected a comma or `)` before `envs: 2)`"),
        ("(\nepochs: 3,\n", "3: expected a value before the end"),
        ("(\nepochs: 2.5)", "2: expected a whole number"),
        ("(\nepochs: 3,\nepochs: 4)", "duplicate field `epochs`"),
        ("(training:\n(64))", "2: `64` needs a field's name"),
        ("(training: [64])", "1: expected fields in (round brackets)"),
        ("(data: (source: Npz(\ndata.npz)))", r#"2: expected text in "quotes""#),
        ("(gates: Strict(1))", "1: `Strict` takes no fields"),
        ("(\n/* open)", "a comment is never closed"),
        ("(host: Onnx(\"a))", "1: a string is never closed"),
    ] {
        let message = refusal(Scene::parse(text, "my.ron"));
        assert!(message.starts_with("my.ron:") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_blueprint_of_a_scenes_own_goes_by_its_name_in_rust_too() {
    let mut scene = Scene::default();
    scene.set("blueprints", r#"[Custom("z", [Conv()]), Widen, Custom("a", [Conv()]), Norm]"#).unwrap();
    let [z, a] = ["z", "a"].map(Blueprint::custom);
    assert_eq!(scene.menu().offered, [Blueprint::Norm, Blueprint::Widen, z, a]);
    assert_eq!(scene.menu().names()[Blueprint::ALL.len() - 1..], ["FlexAttention", "Widen", "z", "a"]);
    scene.controller = ControllerKind::Schedule(vec![Planting::new("mid", a)]);
    scene.check().unwrap();
    assert!(scene.to_ron().unwrap().contains(r#"blueprint: Custom("a")"#));
    assert_eq!(ron::from_str::<Scene>(&ron::to_string(&scene).unwrap()).unwrap(), scene);
}

#[test]
fn a_resolved_scene_reads_back_as_itself() {
    for entry in walkdir::WalkDir::new("scenes").into_iter().flatten() {
        if entry.path().extension() == Some("ron".as_ref()) {
            let scene = Scene::load(entry.path()).unwrap();
            scene.check().unwrap();
            assert_eq!(load(scene.to_ron().unwrap().as_bytes()).unwrap(), scene);
            assert_eq!(load(scene.to_tree().unwrap().to_string().as_bytes()).unwrap(), scene);
        }
    }
}

#[test]
fn a_misspelling_gets_its_file_its_line_and_the_nearest_name() {
    for (text, line, nearest) in [
        ("(\n\n  epohcs: 3)", 3, "epochs"),
        ("(\n  training: (batchsize: 3))", 2, "batch_size"),
        ("(\n  gates: strict)", 2, "Strict"),
        ("(\n  host: Cnn(width: [1]))", 2, "widths"),
        ("(controller: Schedule([\n\n\n(slot: \"midd\", blueprint: Norm)]))", 4, "mid"),
        ("{\n\"ppo\": {\"gama\": 1}}", 2, "gamma"),
        ("{\"controller\": \"Heuristc\"}", 1, "Heuristic"),
    ] {
        let message = refusal(Scene::parse(text, "my.ron"));
        assert!(
            message.starts_with(&format!("my.ron:{line}:"))
                && message.contains(&format!("did you mean `{nearest}`")),
            "{message}"
        );
    }
    assert!(refusal(Scene::default().set("ppo.lambada", "1")).contains("did you mean `lambda`"));
    assert!(refusal(Scene::load("quik")).contains("did you mean `quick`"));
}

#[test]
fn a_name_that_is_nowhere_near_gets_the_choices_and_no_guess() {
    for (key, value, choice) in [
        ("learning_rate", "1", "training"),
        ("training.optimizer", "Lion", "AdamW"),
        ("controller", r#"Schedule([(slot: "mid", blueprint: Residual)])"#, "ConvLight"),
    ] {
        let message = refusal(Scene::default().set(key, value));
        assert!(
            message.contains(choice) && !message.contains("did you mean") && !message.contains("Noop"),
            "{message}"
        );
    }
}

#[test]
fn a_scene_of_format_1_opens_without_its_reader() {
    let first = "host: Cnn(kernel: 1), blueprints: Branches, training: (lr_schedule: Constant), ppo: (entropy_anneal_updates: 100)";
    let expected =
        load(format!(r#"(data: (source: Idx("/a"), validation: 9), {first})"#).as_bytes()).unwrap();
    let mut tree = expected.to_format_1().unwrap();
    assert_eq!((&tree["format"], &tree["data"]["reader"]), (&1.into(), &2.into()));
    assert_eq!(Scene::stored(&tree).unwrap(), expected);
    for text in [
        r#"(format: 1, data: (source: Idx("/a"), reader: 2, validation: 9))"#,
        &format!(r#"(data: (source: Idx("/a"), validation: 9, reader : 1), engine: (tf32: None), {first})"#),
        &tree.to_string(),
    ] {
        assert_eq!(load(text.as_bytes()).unwrap(), expected, "{text}");
    }
    tree["format"] = 2.into();
    for text in ["(format: 2, data: (reader: 2))", &tree.to_string()] {
        assert!(refusal(load(text.as_bytes())).contains("`reader`"), "{text}");
    }
    assert!(refusal(expected.clone().set("data.reader", "2")).contains("unknown key `reader`"));
}

#[test]
fn an_impossible_value_is_refused_with_its_field_and_range() {
    for (key, value, expected) in [
        ("envs", "0", "envs is 0; it must be from 1 to 65536"),
        ("epochs", "1000000", "epochs is 1000000; it must be from 2 to 100000"),
        ("training.lr", "NaN", "training.lr is NaN; it must be from"),
        ("ppo.value_clip", "inf", "ppo.value_clip is inf"),
        ("ppo.gamma", "1.5", "ppo.gamma is 1.5; it must be from 0.0 to 1.0"),
        ("slots", r#"[(name: "a", block: 3)]"#, "the block of `a` is 3; it must be from 0 to 2"),
        ("slots", r#"[(name: "a", block: 0), (name: "a", block: 1)]"#, "two are named `a`"),
        ("host.kernel", "2", "host.kernel is 2; it must be odd"),
        ("host.widths", "[]", "host.widths is 0"),
        ("controller", r#"Schedule([(slot: "mid", blueprint: Lora)])"#, "Lora does not fit a Cnn host"),
        ("controller", r#"Schedule([(slot: "mid", blueprint: Noop)])"#, "Noop does not fit"),
        ("envs", "1, epochs: 3", "more than one value"),
        ("slots", r#"[(name: "a", block: 7)]"#, r#"--set 'slots=[(name: "last", block: 2)]'"#),
        ("training.lr_drops", "[0.5]", "needs training.lr_schedule=Step"),
        ("data.size", "0", "data.size is 0"),
        ("data.classes", r#"["Bag", "Bag"]"#, "lists `Bag` twice"),
        ("data.source", r#"Table("a.csv")"#, "needs the name of its column of classes"),
        ("data.source", r#"Table("a.csv", "kind")"#, "set host=Mlp()"),
        ("host", "ResNet(blocks: 0)", "host.blocks is 0"),
        ("host", r#"Onnx("a.onnx", deviation: [0])"#, "a value in host.deviation is 0.0"),
        ("data.resize", "Pad", "data.resize needs a data.source that is an ImageFolder"),
        ("data.steps", "1", "data.steps is for the columns of a Table or an Npz"),
        ("envs", "-1", "--set envs"),
        ("envs.x", "1", "there is no `x`"),
    ] {
        let mut scene = Scene::default();
        let message = refusal(scene.set(key, value).and_then(|()| scene.check()));
        assert!(message.contains(expected), "{message}");
    }
    assert!(refusal(load(b"(\n format: 3,\n novelty: 1)")).contains("format 3 is unknown"));
    assert!(refusal(load(b"// nothing\n")).contains("the scene is empty"));

    assert!(refusal(load(&vec![b' '; 2 << 20])).contains("at most 1048576 bytes"));
}

#[test]
fn a_transformer_scene_is_refused_what_it_cannot_do() {
    for (key, value, expected) in [
        ("host.heads", "3", "host.heads is 3; it must divide host.dim (8)"),
        ("host.heads", "0", "host.heads is 0; it must be from 1"),
        ("host.dim", "18", "host.dim is 18; it must be a multiple of 4"),
        ("host.context", "1", "host.context is 1; it must be from 2"),
        ("host", "Cnn()", "host must be a Transformer"),
        ("data.source", "Demo", "data.source must be Text"),
        ("data.augment", "true", "data.augment must be false"),
        ("slots", r#"[(name: "a", block: 0, before_pool: true)]"#, "before_pool of `a` must be false"),
        ("slots", r#"[(name: "a", block: 9)]"#, "the block of `a` is 9"),
        (
            "controller",
            r#"Schedule([(slot: "upper", blueprint: ConvLight)])"#,
            "does not fit a Transformer host",
        ),
    ] {
        let mut scene = Scene::load("text").unwrap();
        let message = refusal(scene.set(key, value).and_then(|()| scene.check()));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn set_takes_a_list_or_an_object_as_json_too() {
    let set = |key: &str, value: &str| {
        let mut scene = Scene::default();
        scene.set(key, value).map(|()| scene)
    };
    for (key, json, ron) in [
        ("blueprints", r#"["Widen", "Norm"]"#, "[Widen, Norm]"),
        ("host", r#"{"Mlp": {"widths": [3]}}"#, "Mlp(widths: [3])"),
        ("slots", r#"[{"name": "a", "block": 1}]"#, r#"[(name: "a", block: 1)]"#),
    ] {
        assert_eq!(set(key, json).unwrap(), set(key, ron).unwrap());
    }
    assert!(refusal(set("host", r#"{"Mlp": {"width": [3]}}"#)).contains("did you mean `widths`"));
}

#[test]
fn set_changes_one_field_and_keeps_its_neighbours() {
    let mut scene = Scene::load("cifar3slot").unwrap();
    let before = scene.clone();
    for (key, value) in [
        ("host.widths", "[2, 3, 4]"),
        ("training.optimizer", "AdamW"),
        ("data.validation", "None"),
        ("seed", "18446744073709551615"),
    ] {
        scene.set(key, value).unwrap();
    }
    assert_eq!((&scene.host, scene.data.validation, scene.seed), (&Host::cnn([2, 3, 4], 3), None, u64::MAX));
    let keys: Vec<_> =
        before.differences(&scene).unwrap().into_iter().map(|difference| difference.key).collect();
    assert_eq!(keys, ["seed", "data.validation", "host.widths", "training.optimizer"]);
    scene.set("data.source", r#"ImageFolder(path: "/pets")"#).unwrap();
    scene.set("data.source.size", "8").unwrap();
    assert_eq!(scene.data.source, Source::image_folder("/pets", 8));
    assert_eq!(
        Scene::split_values("", r#"[1,2], (a: ",\","), 3"#).unwrap(),
        ["[1,2]", r#"(a: ",\",")"#, "3"]
    );
    let sources = [r#"ImageFolder("a,", size: 8)"#, r#"Idx("b")"#, "Demo"];
    assert_eq!(Scene::split_values("data.source", &sources.join(",")).unwrap(), sources);
    assert!(
        refusal(scene.set("data.source", &format!("{}, augment: true", sources[0])))
            .contains("more than one")
    );
}

#[test]
fn a_data_path_may_be_positional_and_is_relative_to_its_scene() {
    let folder = std::env::temp_dir();
    for (source, expected) in [
        (r#"Idx("mnist")"#, Source::idx(folder.join("mnist"))),
        (r#"Idx(path: "mnist")"#, Source::idx(folder.join("mnist"))),
        (r#"ImageFolder("a (b)", 8)"#, Source::image_folder(folder.join("a (b)"), 8)),
        (r#"ImageFolder( "é", /* */ size: 8,)"#, Source::image_folder(folder.join("é"), 8)),
        (r#"ImageFolder("a")"#, Source::image_folder(folder.join("a"), 32)),
        (r#"ImageFolder(size: 8, path: "/a")"#, Source::image_folder("/a", 8)),
    ] {
        assert_eq!(load(format!("(data: (source: {source}))").as_bytes()).unwrap().data.source, expected);
    }
    assert!(
        refusal(load(br#"(data: (source: ImageFolder(path: "a", sise: 8)))"#))
            .contains("did you mean `size`")
    );
}

#[test]
fn an_epoch_is_one_pass_unless_told_otherwise() {
    let batches = |batches_per_epoch| Training { batches_per_epoch, ..Training::default() }.batches(1, 1_600);
    assert_eq!([batches(None), batches(Some(3))], [1_600 / 128, 3]);
}

#[test]
fn a_stepped_rate_falls_to_a_tenth_at_each_drop() {
    let rates = |name, epochs: [usize; 5]| {
        let scene = Scene::load(name).unwrap();
        epochs.map(|epoch| (scene.training.rate(epoch, scene.epochs) * 1e4).round())
    };
    assert_eq!(rates("smallnet", [1, 50, 51, 100, 101]), [100.0, 100.0, 10.0, 10.0, 1.0]);
    assert_eq!(rates("resnet20", [1, 82, 83, 123, 124]), [1_000.0, 1_000.0, 100.0, 100.0, 10.0]);
}

#[test]
fn layers_take_their_fields_by_position_or_by_name() {
    let host = |layers: &str| Scene::parse(&format!("(host: Layers([{layers}]))"), "").unwrap().host;
    assert_eq!(
        host(r#"Conv(8, 5, stride: 2), Residual([Conv("2x"), MaxPool(3, 1)]), Conv(4)"#),
        host(
            r#"Conv(stride: 2, kernel: 5, channels: 8), Residual(layers: [Conv(channels: "2x"), MaxPool(kernel: 3, stride: 1)]), Conv(channels: 4)"#
        )
    );
    let long = format!("(host: Layers([{}]))", "Conv(4),".repeat(100_000));
    assert_eq!(Scene::parse(&long, "").unwrap().host.layers().unwrap().len(), 2 * 100_000 - 1);
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn any_bytes_are_a_scene_or_a_refusal(bytes in prop_oneof![
        mangled(Scene::load("scenes/bench/tiny.ron").unwrap().to_ron().unwrap().into_bytes()),
        mangled(std::fs::read("scenes/examples/blueprint.ron").unwrap()),
        mangled(Scene::default().to_tree().unwrap().to_string().into_bytes()),
        Just(b"(host: ".iter().chain(&[b'('; 100_000]).copied().collect()),
    ]) {
        prop_assert!(matches!(load(&bytes).and_then(|scene| scene.check()), Ok(()) | Err(Error::Input(_))));
    }

    #[test]
    fn any_setting_is_taken_or_changes_nothing(
        key in "(envs|host|host.widths|data.source|ppo.lr|slots|controller|.{0,9})(\\..{0,3})?",
        value in "[-0-9.e]{0,9}|[\\[\\](),:\"/*a-cSone ]{0,12}|.{0,20}",
    ) {
        let mut scene = Scene::default();
        if let Err(error) = scene.set(&key, &value) {
            prop_assert!(matches!(error, Error::Input(_)));
            prop_assert_eq!(scene, Scene::default());
        }
    }
}

#[test]
fn a_stored_scene_keeps_its_imported_host_and_its_rate_as_they_were() {
    let stored = Scene::parse(r#"(format: 1, host: Onnx("m.onnx"), training: (lr: 0.1))"#, "stored").unwrap();
    let mut written = Scene::parse(r#"(host: Onnx("m.onnx"))"#, "written").unwrap();
    assert_eq!(
        [&stored, &written].map(|scene| (scene.host.restore_norms(), scene.lacks_rate())),
        [(Some(false), false), (None, true)]
    );
    assert!(written.fine_tune());
    assert_eq!(written.clone().carrying_on(&stored), stored);
    assert!(!stored.to_format_1().unwrap().to_string().contains("restore_norms"));
    for (key, value, lacks_rate) in [
        ("training.batch_size", "8", true),
        ("training.lr", "0.05", false),
        ("training", "(lr: 0.05)", false),
        ("training", "()", true),
    ] {
        written.set(key, value).unwrap();
        assert_eq!(written.lacks_rate(), lacks_rate, "{key}={value}");
    }
}

#[test]
fn a_cnn_has_kernels_of_three_unless_it_or_its_run_is_of_format_1() {
    let parse = |text: &str| Scene::parse(text, "test").unwrap();
    let [old, new] = [1, 3].map(|kernel| Host::cnn([5], kernel));
    assert_eq!(parse("()").host, Host::cnn([4, 8, 16], 3));
    assert_eq!(parse("(format: 1)").host, Host::cnn([4, 8, 16], 1));
    let stored = parse("(format: 1, host: Cnn(widths: [5]))");
    assert_eq!((&stored.host, &parse("(host: Cnn(widths: [5]))").host), (&old, &new));
    for (host, expected) in
        [("Cnn([5])", &old), ("Cnn([5], 3)", &new), (r#"{"Cnn": {"widths": [5], "kernel": 3}}"#, &new)]
    {
        assert_eq!(&parse(&format!("(host: {host})")).carrying_on(&stored).host, expected, "{host}");
    }
    let varied =
        parse(r#"(format: 1, variety: {"host": [Cnn(widths: [5]), Cnn([6], 5), Mlp()]})"#).to_ron().unwrap();
    assert!(
        ["Cnn(widths: [5], kernel: 1)", "Cnn([6], 5)", "Mlp()"].iter().all(|host| varied.contains(host)),
        "{varied}"
    );
}
