//! What an export folds into its convolutions, and an import takes out again.

use esper_base::Shape;
use esper_base::testing::assert_close;
use esper_network::exchange::OnnxFile;
use esper_network::{Graph, Init};

use super::*;

const HOST: &str = r#"host=Layers([Conv(8, bias: false), BatchNorm, HardSwish, Depthwise(stride: 2, bias: false), BatchNorm, Relu,
    Gated([Mean, Linear(4), Relu, Linear(8), Sigmoid]), Conv(8, 1, bias: false), BatchNorm, HardSwish, Mean, Linear("classes")])"#;

/// A trained network in which, as in a MobileNet, two channels of each norm have 60 times the range of the others.
fn uneven() -> (Scene, Task, Network<Weights>) {
    let scene = testing::scene(&[HOST, "slots=[]", "training.batches_per_epoch=40"]);
    let task = testing::task(&scene);
    let mut networks = [network(&task, 0, &[])];
    train(&task, &scene, &mut networks);
    let [mut network] = networks;
    let graph = network.graph.clone();
    let mut scale = |name: &str, factor: f32, channel_of: &dyn Fn(usize) -> usize| {
        let range = graph.tensors.iter().find(|tensor| tensor.name == name).unwrap().range.clone();
        let values = network.host.values[range].iter_mut().enumerate();
        values.filter(|(at, _)| channel_of(*at) < 2).for_each(|(_, value)| *value *= factor);
    };
    for name in ["norm1", "norm2", "norm3"]
        .into_iter()
        .flat_map(|norm| ["weight", "bias"].map(|own| format!("{norm}.{own}")))
    {
        scale(&name, 60.0, &|at| at);
    }
    scale("conv2.weight", 1.0 / 60.0, &|at| at / 9);
    ["linear1.weight", "conv3.weight", "linear3.weight"]
        .into_iter()
        .for_each(|name| scale(name, 1.0 / 60.0, &|at| at % 8));
    (scene, task, network)
}

#[test]
fn channels_of_very_different_ranges_survive_int8() {
    let Some(mut check) = outside::python("check_export.py", "cv2, onnx, onnxruntime, safetensors, torch")
    else {
        return;
    };
    let (folder, (scene, task, network)) = (tempfile::tempdir().unwrap(), uneven());
    let out = folder.path().join("uneven");
    std::fs::create_dir(&out).unwrap();
    write_export(&scene, &task, &network, &out);
    let expected = json!({"inputs": task.data.part(Part::Validation).inputs, "logits": task.trainer.logits(network.borrowed())});
    write_json(&out.join("expected.json"), &expected).unwrap();
    assert_eq!(outside::succeed(check.arg(folder.path())).trim(), "1 exports match");
}

#[test]
fn our_own_export_is_imported_with_the_norms_and_the_weights_that_it_had() {
    let (folder, (scene, task, network)) = (tempfile::tempdir().unwrap(), uneven());
    write_export(&scene, &task, &network, folder.path());
    let file = OnnxFile::open(&folder.path().join("model.onnx")).unwrap();
    let import = |restores| {
        file.host(Shape { height: 14, width: 14, channels: 1 }, None, restores).unwrap().finish().unwrap()
    };
    let (whole, folded): (Graph, Graph) = (import(None), import(Some(false)));
    assert_eq!([&whole, &folded].map(|graph| graph.batch_norms().count()), [3, 0]);
    for (tensor, own) in whole.tensors.iter().zip(&network.graph.tensors) {
        let Init::Given(values) = &tensor.init else { panic!("{tensor:?}") };
        assert_close(values, &network.host.values[own.range.clone()], 2e-3, &own.name);
    }
    assert_eq!(whole.parameters(), network.graph.parameters());
}

#[test]
fn an_export_whose_nodes_another_program_has_renamed_gives_the_same_logits() {
    let (folder, (scene, task, network)) = (tempfile::tempdir().unwrap(), uneven());
    write_export(&scene, &task, &network, folder.path());
    let file = folder.path().join("model.onnx");
    let mut bytes = std::fs::read(&file).unwrap();
    // The first convolution's output and its reader's input, but not its note.
    for _ in 0..2 {
        let at = bytes.windows(7).position(|name| name == b"\x06conv_2").unwrap();
        bytes[at + 1] = b'C';
    }
    std::fs::write(&file, bytes).unwrap();
    let logits = imported_logits(&file, (*task.data).clone(), "engine.kernels=Auto").unwrap();
    assert_close(&logits, &task.trainer.logits(network.borrowed()), 1e-4, "logits");
}
