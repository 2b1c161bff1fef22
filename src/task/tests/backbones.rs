//! The published networks, against timm's own numbers from `tools/make/timm-logits`.

use esper_base::random::Key;
use esper_base::random::Purpose;
use esper_network::Network;
use std::collections::BTreeMap;

use esper_base::Shape;
use esper_base::testing::{assert_close, outside};
use esper_data::{Dataset, Examples, Form};
use esper_network::exchange::OnnxFile;
use esper_network::{BACKBONES, Backbone, Init, Weights};

use super::backends::BACKENDS;
use crate::task::{Devices, HostSource, Options};
use crate::testing::{self, scene};

const SHAPE: Shape = Shape { height: 75, width: 96, channels: 3 };

fn images() -> Dataset {
    let pixel = |index: usize| {
        let [image, row, column, channel] =
            [index / SHAPE.len(), index / 3 / 96 % 75, index / 3 % 96, index % 3];
        ((column * column * (channel + 1) + row * (21 + 7 * image + column)) / 32) as u8
    };
    let examples = Examples { inputs: (0..2 * SHAPE.len()).map(pixel).collect(), labels: vec![0, 1] };
    let (parts, classes) =
        ([(); 3].map(|()| examples.clone()), (0..1_000).map(|class| class.to_string()).collect());
    Dataset { shape: SHAPE, form: Form::Pixels, parts, classes, ..Dataset::default() }
}

fn check_against_timm(backbone: &Backbone, download: bool) {
    let (name, mut options) = (backbone.file.repository, Options::default());
    options.store.download = download;
    let file = backbone.file.get(&options.store, &options.stop);
    if !outside::is_met(file.is_ok(), &format!("{name}: {:?}", file.as_ref().err())) {
        return;
    }
    let expected: BTreeMap<&str, Vec<f32>> =
        serde_json::from_str(include_str!("../../../tests/fixtures/timm.json")).unwrap();
    for backend in &BACKENDS[..1 + usize::from(cfg!(feature = "libtorch"))] {
        let (scene, mut data) = (
            scene(&[
                backend,
                "data.validation=2 & training.batch_size=2",
                &format!("host=Pretrained({name:?})"),
            ]),
            images(),
        );
        HostSource::open(&scene).unwrap().adapt(&mut data, &scene).unwrap();
        let task = testing::task_on(&scene, data, Devices::cpu());
        let host = Weights::new(&task.catalog.host, Key::default().stream(Purpose::HostWeights));
        let network = Network::alone(0, task.catalog.host.clone(), host);
        let logits: Vec<f32> = task.trainer.logits(network.borrowed()).into_iter().step_by(25).collect();
        assert_close(&logits, &expected[name], 1e-4, (name, backend));

        let (folder, [_, architecture, _, onnx]) =
            (tempfile::tempdir().unwrap(), task.export(&scene, &network, None).files().unwrap());
        std::fs::write(folder.path().join("model.onnx"), onnx).unwrap();
        let credit = serde_json::json!({"name": name, "licence": "Apache-2.0"});
        assert_eq!(
            serde_json::json!(OnnxFile::open(&folder.path().join("model.onnx")).unwrap().pretrained),
            credit
        );
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&architecture).unwrap()["pretrained"], credit);
    }
    // Of a part of it, only the last layer is new.
    let part = backbone.host(SHAPE, Some(3), 1_000, Some(&file.unwrap())).unwrap().finish().unwrap();
    let new = part.tensors.iter().filter(|tensor| !matches!(tensor.init, Init::Given(_)));
    assert_eq!(Vec::from_iter(new.map(|tensor| &tensor.name)), ["head.linear.weight", "head.linear.bias"]);
}

#[test]
fn the_smallest_gives_timms_logits_and_its_exports_credit_it() {
    let smallest = BACKBONES.iter().min_by_key(|backbone| backbone.file.bytes).unwrap();
    check_against_timm(smallest, std::env::var_os("ESPER_TEST_ALL").is_some());
}

#[test]
#[ignore = "it downloads 79 MB"]
fn every_backbone_gives_timms_logits() {
    BACKBONES.iter().for_each(|backbone| check_against_timm(backbone, true));
}

#[test]
fn each_has_timms_parameters_and_can_end_after_any_block() {
    let parameters = |backbone: &Backbone, blocks, classes| {
        let draft = backbone.host(SHAPE, blocks, classes, None).unwrap();
        assert_eq!(draft.blocks(), blocks.unwrap_or(backbone.blocks));
        draft.finish().unwrap().parameters()
    };
    assert_eq!(
        BACKBONES.each_ref().map(|backbone| parameters(backbone, None, 1_000)),
        [2_542_856, 1_593_224, 3_774_024, 11_689_512]
    );
    assert_eq!(
        [3, 8, 11].map(|blocks| parameters(&BACKBONES[0], Some(blocks), 5)),
        [10_613, 190_765, 871_045]
    );
    for backbone in &BACKBONES {
        assert!((1..=backbone.blocks).map(|blocks| parameters(backbone, Some(blocks), 5)).is_sorted());
    }
}

#[test]
fn grey_images_and_floats_are_scaled_as_it_expects() {
    let scene = scene(&[r#"host=Pretrained("timm/resnet18.a1_in1k", 1)"#]);
    for (form, mean) in [(Form::Pixels, Backbone::MEAN), (Form::FloatPixels, [40.0; 3])] {
        let mut data = Dataset {
            shape: SHAPE.with_channels(1),
            form,
            mean: vec![40.0],
            deviation: vec![9.0],
            ..Dataset::default()
        };
        HostSource::open(&scene).unwrap().adapt(&mut data, &scene).unwrap();

        assert_eq!((data.shape, &data.mean[..], data.deviation.len()), (SHAPE, &mean[..], 3));
    }
}
