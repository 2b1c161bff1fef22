//! Models that other programs wrote.

use esper_base::archive::{Archive, Format};
use esper_network::{Graph, Node};
use std::fs;

use esper_base::testing::{assert_close, mangled, refusal, seeded};
use proptest::prelude::*;

use super::*;
use crate::task::tests::backends::{BACKENDS, backends};
use crate::task::with_slots;

/// `folder` has `model.onnx`, `data.npz`, and onnxruntime's logits on that data's test part.
fn assert_gives_its_logits(folder: &Path) {
    let (model, source) = (
        folder.join("model.onnx"),
        format!("data=(source: Npz({:?}), validation: 1)", folder.join("data.npz")),
    );
    let mut data = testing::data(&testing::scene(&[&source, &format!("host=Onnx({model:?})"), "slots=[]"]));
    data.parts[Part::Validation as usize] = data.part(Part::Test).clone();
    let expected: Vec<f32> = serde_json::from_slice(&fs::read(folder.join("logits.json")).unwrap()).unwrap();
    // As many as the model has, so that its last layer stays.
    data.classes = (0..expected.len() / data.part(Part::Test).len()).map(|class| class.to_string()).collect();
    for backend in backends() {
        let logits = imported_logits(&model, data.clone(), backend).unwrap();
        let gap = logits
            .iter()
            .zip(&expected)
            .map(|(ours, theirs)| (ours - theirs).abs())
            .max_by(f32::total_cmp)
            .unwrap();
        println!("{}, {backend}: logits within {gap:.1e}", folder.display());
        assert!(logits.len() == expected.len() && gap < 1e-4, "{folder:?}, {backend}: off by {gap}");
    }
}

#[test]
fn what_both_of_pytorchs_exporters_write_gives_its_own_logits_or_is_refused_by_name() {
    let Some(mut export) = outside::python("export_models.py", "onnx, onnxruntime, onnxscript, torch") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    outside::succeed(export.arg(folder.path()));
    let taken: Vec<_> = fs::read_dir(folder.path().join("taken")).unwrap().flatten().collect();
    assert_eq!(taken.len(), 21);
    taken.iter().for_each(|entry| assert_gives_its_logits(&entry.path()));

    let task = |model: &str, settings: &[&str]| {
        let mut scene = testing::scene(settings);
        scene.set("host", &format!("Onnx({:?}, restore_norms: false)", folder.path().join(model)))?;
        crate::Options::default().task(&with_slots(scene)?)
    };
    for (model, expected) in [
        ("concat", &["the Concat node", "must be that of the channels"][..]),
        ("tied", &["is tied to another layer's"]),
        ("dilated", &["the Conv node", "no dilation"]),
        ("dead", &["the Relu node `spare`: its result never reaches the output"]),
        ("outside", &["outside its folder"]),
        ("alone", &["must lie beside it"]),
        ("linked", &["a link to a place outside its folder"]),
        ("piped", &["is not a plain file"]),
        ("vast", &["has 1099511627776 bytes for a tensor of 36"]),
        ("vaster", &["a host may have 2 GiB"]),
        ("unknown", &["the Conv node", "its attribute `shift`"]),
        ("half", &["it must be floats"]),
        ("../taken/plain-script/model", &["exported for images of 11x13, and these are 14x14; data.size"]),
        ("../taken/series-script/model", &["reads series of 3 channels", "data.axes"]),
        ("../taken/mlp-script/model", &["reads 7 features"]),
    ] {
        let message = refusal(task(&format!("refused/{model}.onnx"), &[]));
        assert!(expected.iter().all(|words| message.contains(words)), "{model}: {message}");
    }

    // Grey images of another size and other classes: only the last layer starts afresh.
    let residual = "taken/residual-dynamo/model.onnx";
    let [own, other] = [&[r#"data.classes=["Bag", "Coat", "Dress", "Shirt"]"#][..], &[]]
        .map(|settings| task(residual, settings).unwrap());
    let [before, after] = [&own, &other].map(|task| network(task, 0, &[]).host.values);
    let head = other.catalog.host.nodes.last().unwrap();
    assert_eq!(
        (head.shape.channels, other.data.shape.channels, &other.catalog.slots[..]),
        (10, 3, &["early", "mid", "late"].map(String::from)[..])
    );
    assert_eq!(before[..head.parameters.start], after[..head.parameters.start]);
    assert_ne!(before[head.parameters.start], after[head.parameters.start]);
    assert_ne!(
        own.data.hash(),
        task("taken/residual-script/model.onnx", &[r#"data.classes=["Bag", "Coat", "Dress", "Shirt"]"#])
            .unwrap()
            .data
            .hash()
    );
}

/// `tools/check-references resnet18` runs this.
#[test]
#[ignore = "it needs a folder in ESPER_ONNX_CASE"]
fn a_given_model_gives_its_own_logits() {
    assert_gives_its_logits(Path::new(&std::env::var_os("ESPER_ONNX_CASE").unwrap()));
}

#[test]
fn a_host_gets_its_input_as_the_scene_says_that_it_expects() {
    let (folder, scene) = (tempfile::tempdir().unwrap(), testing::scene(&[]));
    let task = testing::task(&scene);
    write_export(&scene, &task, &network(&task, 0, &[]), folder.path());
    let moments = |fields: &str| {
        let data = testing::data(&testing::scene(&[&format!(
            "host=Onnx({:?}, {fields})",
            folder.path().join("model.onnx")
        )]));
        (data.mean, data.deviation)
    };
    assert_eq!(
        [moments(""), moments("mean: [0.5], deviation: [0.25]")],
        [(vec![0.0], vec![1.0]), (vec![0.5], vec![0.25])]
    );
}

#[test]
fn the_releases_exports_are_hosts_that_give_the_logits_of_their_weights() {
    let exports = tempfile::tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(
        fs::File::open("tests/fixtures/exports-1.tar.gz").unwrap(),
    ))
    .unpack(&exports)
    .unwrap();
    for (run, settings) in [("cnn", &["host.kernel=3"][..]), ("text", &testing::TEXT)] {
        let (run, scene) = (exports.path().join(run), testing::scene(settings));
        let model = run.join("model.onnx");
        let task = testing::task(&scene);
        let architecture: serde_json::Value =
            serde_json::from_slice(&fs::read(run.join("architecture.json")).unwrap()).unwrap();
        let seed = |seed: &serde_json::Value| {
            let (slot, blueprint, blend, alpha) = serde_json::from_value(json!([
                seed["slot"],
                seed["blueprint"],
                seed["blend"],
                seed["alpha"]
            ]))
            .unwrap();
            (slot, blueprint, blend, Role::Blended, alpha)
        };
        let mut grown = network(
            &task,
            0,
            &architecture["seeds"].as_array().unwrap().iter().map(seed).collect::<Vec<_>>(),
        );
        let archive =
            Archive::read(&run.join("model.safetensors"), Format { kind: "model", migrations: &[] }).unwrap();
        let load = |prefix: &str, graph: &Graph, weights: &mut Weights| {
            let read = |name: &str, shape: &[usize]| {
                archive.tensor::<f32>(&format!("{prefix}.{name}"), shape).unwrap()
            };
            weights.values =
                graph.tensors.iter().flat_map(|tensor| read(&tensor.name, &tensor.shape)).collect();
            let statistics = |node: &Node| {
                ["mean", "var"]
                    .map(|what| read(&format!("{}.running_{what}", node.name), &[node.shape.channels]))
                    .concat()
            };
            weights.statistics = graph.batch_norms().flat_map(statistics).collect();
        };
        load("host", &task.catalog.host, &mut grown.host);
        grown.seeds.iter_mut().for_each(|seed| {
            load(&format!("seeds.{}", seed.key.slot), task.catalog.branch(seed.key), &mut seed.weights)
        });
        assert!(!grown.seeds.is_empty());
        assert_close(
            &imported_logits(&model, (*task.data).clone(), BACKENDS[0]).unwrap(),
            &task.trainer.logits(without(&grown, 0)),
            1e-4,
            &run,
        );
    }
}

fn an_export() -> Vec<u8> {
    let scene = testing::scene(&[
        "host=Layers([Conv(2, stride: 3), GroupNorm(2), Gelu, Residual([Conv(), LayerNorm]), MaxPool(2), Flatten, Linear(10)])",
    ]);
    let task = testing::task(&scene);
    let [.., onnx] = task.export(&scene, &network(&task, 0, &[]), None).files().unwrap();
    onnx
}

proptest! {
    #![proptest_config(seeded(3_000))]

    #[test]
    fn any_bytes_are_a_host_or_a_refusal(bytes in mangled(an_export())) {
        let (file, mut scene) = (tempfile::NamedTempFile::new().unwrap(), Scene::default());
        fs::write(&file, bytes).unwrap();
        scene.set("host", &format!("Onnx({:?})", file.path())).unwrap();
        let checked = with_slots(scene).and_then(|scene| crate::Options::default().check(&scene));
        prop_assert!(matches!(checked, Ok(_) | Err(Error::Input(_))));
    }
}
