use super::*;
use crate::data::Part;
use crate::host::Role;
use crate::host::tests::{every_design, logits, network, train, without};
use crate::testing::{self, outside};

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
    let cases =
        scenes.iter().flat_map(|scene| every_design(scene.host.kind()).map(move |design| (scene, design)));
    let folder = tempfile::tempdir().unwrap();
    for (env, (scene, (blueprint, blend))) in cases.enumerate() {
        let trainer = testing::trainer(scene);
        let seeds: Vec<_> =
            (0..3).map(|slot| (slot, blueprint, blend, Role::Blended, [0.7, 1.0, 0.5][slot])).collect();
        let mut networks = [network(&trainer, env, &seeds)];
        train(&trainer, scene, &mut networks);
        let out = folder.path().join(format!("{env}-{blueprint:?}-{blend:?}"));
        std::fs::create_dir(&out).unwrap();
        Model { scene, trainer: &trainer, network: &networks[0] }.write(&out).unwrap();
        let expected = json!({"inputs": trainer.data.part(Part::Validation).inputs, "logits": logits(&trainer, without(&networks[0], 0))});
        write_json(&out.join("expected.json"), &expected).unwrap();
    }
    assert_eq!(outside::succeed(check.arg(folder.path())).trim(), "42 exports match");
}
