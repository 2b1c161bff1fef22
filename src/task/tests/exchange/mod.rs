mod folding;
mod graphs;
mod imports;
mod random;
mod random_imports;

use std::ops::Range;
use std::path::Path;

use esper_base::json::write_json;
use esper_base::testing::outside;
use esper_base::{Error, Result};
use esper_data::{Dataset, Part};
use esper_network::exchange::FILES;
use esper_network::{Network, Role, Weights};
use serde_json::json;

use super::backends::{every_seed, network, train, without};
use crate::lifecycle::Blend;
use crate::scene::Scene;
use crate::task::{HostSource, Task};
use crate::testing;

#[test]
fn onnxruntime_int8_opencv_and_pytorch_give_our_logits_for_every_blueprint_and_blend() {
    let Some(mut check) = outside::python("check_export.py", "cv2, onnx, onnxruntime, safetensors, torch")
    else {
        return;
    };
    let slots =
        r#"slots=[(name: "a", block: 0, before_pool: true), (name: "b", block: 1), (name: "c", block: 4)]"#;
    let scenes = [["host=Cnn(widths: [4, 6, 8, 8, 8], kernel: 3)", slots], testing::TEXT]
        .map(|[first, second]| testing::scene(&[first, second, "training.batches_per_epoch=6"]));
    let cases = scenes.iter().flat_map(|scene| every_seed(scene.host_kind()).map(move |key| (scene, key)));
    let folder = tempfile::tempdir().unwrap();
    for (env, (scene, (blueprint, blend))) in cases.enumerate() {
        let task = testing::task(scene);
        let seeds: Vec<_> =
            (0..3).map(|slot| (slot, blueprint, blend, Role::Blended, [0.7, 1.0, 0.5][slot])).collect();
        let mut networks = [network(&task, env, &seeds)];
        train(&task, scene, &mut networks);
        let out = folder.path().join(format!("{env}-{blueprint:?}-{blend:?}"));
        std::fs::create_dir(&out).unwrap();
        write_export(scene, &task, &networks[0], &out);
        let imported =
            imported_logits(&out.join("model.onnx"), (*task.data).clone(), "engine.kernels=Auto").unwrap();
        esper_base::testing::assert_close(
            &imported,
            &task.trainer.logits(without(&networks[0], 0)),
            1e-4,
            &out,
        );
        let expected = json!({"inputs": task.data.part(Part::Validation).inputs, "logits": task.trainer.logits(without(&networks[0], 0))});
        write_json(&out.join("expected.json"), &expected).unwrap();
    }
    assert_eq!(outside::succeed(check.arg(folder.path())).trim(), "42 exports match");
}

fn write_export(scene: &Scene, task: &Task, network: &Network<Weights>, out: &Path) {
    for (name, bytes) in FILES.into_iter().zip(task.export(scene, network, None).files().unwrap()) {
        std::fs::write(out.join(name), bytes).unwrap();
    }
}

/// The logits that the host in an ONNX file gives `data`'s validation part, before any training.
fn imported_logits(model: &Path, mut data: Dataset, backend: &str) -> Result<Vec<f32>> {
    let source = if data.form == esper_data::Form::Tokens { testing::TEXT[0] } else { "data.source=Demo" };
    let scene = testing::scene(&[
        source,
        backend,
        "data.validation=1 & training.batch_size=2",
        "slots=[]",
        &format!("host=Onnx({model:?})"),
    ]);
    HostSource::open(&scene)?.adapt(&mut data, &scene)?;
    let catalog = crate::Options::default().catalog(&scene, &data)?;
    let task = testing::task_with(&scene, catalog, data, crate::Devices::cpu());
    Ok(task.trainer.logits(without(&network(&task, 0, &[]), 0)))
}

/// The seeds of some random graphs: the range in `ESPER_RANDOM_GRAPHS`, or the `usual` one.
fn random_graphs(usual: Range<usize>) -> Range<usize> {
    let Ok(seeds) = std::env::var("ESPER_RANDOM_GRAPHS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}
