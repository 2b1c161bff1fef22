//! Starting from a trained network: `fit --from`, `training.teacher` and `training.host_lr_scale`.

use super::fit::{asked_of, assert_its_scene_repeats_it};
use super::predict::{agrees_with_onnxruntime, predicted};
use super::*;

const USUAL: &str = "timm/mobilenetv3_small_100.lamb_in1k";

/// Writes the images with these `numbers` of each class into `folder`. A class has a colour, under much noise.
fn photos(folder: impl AsRef<Path>, classes: &[&str], numbers: std::ops::Range<u32>, side: u32) {
    for (class, number) in classes.iter().flat_map(|class| numbers.clone().map(move |number| (class, number)))
    {
        let channel = ["red", "green", "blue"].iter().position(|colour| colour == class).unwrap();
        let pixel = |x: u32, y: u32| {
            let cell =
                (x * 8 / side * 8 + y * 8 / side + 64 * number + 7_919 * channel as u32).pow(2) % 10_007;
            image::Rgb(
                [0, 1, 2].map(|own| (cell * (3 + own as u32) % 150) as u8 + 100 * u8::from(own == channel)),
            )
        };
        let folder = folder.as_ref().join(class);
        fs::create_dir_all(&folder).unwrap();
        image::RgbImage::from_fn(side, side, pixel).save(folder.join(format!("{number}.png"))).unwrap();
    }
}

/// A network that has learnt the `photos` in `data`, in the folder `out`.
fn grow(dir: &TempDir, data: &str, out: &str, settings: &[&str]) -> Command {
    let mut command =
        on_images(dir, data, &["--set=controller=Static", "--set=training.batches_per_epoch=8"]);
    command.args(["grow", "--out", out]).args(settings);
    command
}

/// What it prints on both streams.
fn said(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{command:?}: {said}");
    said
}

fn tensors(file: PathBuf) -> BTreeMap<String, Vec<u8>> {
    let bytes = fs::read(file).unwrap();
    let all = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
    all.into_iter().map(|(name, tensor)| (name, tensor.data().to_vec())).collect()
}

#[test]
fn an_earlier_run_learns_a_new_class_and_is_tested_on_nothing_that_it_has_seen() {
    let dir = tempdir().unwrap();
    photos(dir.path().join("first/train"), &["green", "red"], 0..30, 8);
    photos(dir.path().join("first/test"), &["green", "red"], 30..35, 8);
    succeed(&mut grow(&dir, "first", "earlier", &[]));
    // The new class sorts first, so the others change places.
    photos(dir.path().join("second"), &["blue", "green", "red"], 0..40, 8);
    let fit = |from: &str| esper(&dir, &["fit", "second", "--minutes=0.1", "--out=run", "--from", from]);
    let printed = said(&mut fit("earlier"));
    assert!(
        printed.contains("knows 2 of the data's 3 classes") && printed.contains("started from"),
        "{printed}"
    );
    let mut tested = csv::Reader::from_path(dir.path().join("run/test-predictions.csv")).unwrap();
    let tested: Vec<_> = tested.records().map(Result::unwrap).collect();
    let is_new = |row: &csv::StringRecord| {
        &row[3] == "blue"
            || Path::new(&row[0]).file_stem().unwrap().to_str().unwrap().parse::<u32>().unwrap() >= 30
    };
    assert!(tested.iter().all(|row| is_new(row) && row[1] == row[3]), "{tested:?}");
    assert!(["blue", "green", "red"].iter().all(|class| tested.iter().any(|row| &row[3] == *class)));
    assert_its_scene_repeats_it(&dir);
    fails(&mut fit("scratch"), 2, &["another --out"]);

    // What the first run saw stays out of a third one's test too.
    photos(dir.path().join("third/train"), &["blue", "green", "red"], 40..50, 8);
    photos(dir.path().join("third/test"), &["green", "red"], 0..5, 8);
    fails(
        &mut esper(&dir, &["fit", "third", "--from=run", "--out=none"]),
        2,
        &["nothing is left to test on"],
    );
    succeed(&mut esper(&dir, &["export", "earlier", "--out=exported"]));
    for (from, cause) in
        [("exported", "give --from exported/model.onnx"), ("timm/resnet18", "resnet18.a1_in1k")]
    {
        fails(&mut esper(&dir, &["fit", "second", "--out=none", "--from", from]), 2, &[cause]);
    }
    assert!(!dir.path().join("none").exists());
}

#[test]
fn an_onnx_file_is_shrunk_to_the_cap_and_teaches_what_is_left() {
    let dir = tempdir().unwrap();
    photos(dir.path().join("data"), &["blue", "green", "red"], 0..40, 8);
    succeed(&mut grow(&dir, "data", "large", &["--set=host.widths=[16,16,16]"]));
    fs::copy(dir.path().join("large/model.onnx"), dir.path().join("mine.onnx")).unwrap();
    let fit = |cap: &str| {
        esper(
            &dir,
            &["fit", "data", "--minutes=0.1", "--out=run", "--from=mine.onnx", "--max-parameters", cap],
        )
    };
    fails(&mut fit("5"), 2, &["5"]);
    let printed = said(&mut fit("300"));
    assert!(
        ["narrowed", "as a teacher", "never learnt from these"].iter().all(|it| printed.contains(it)),
        "{printed}"
    );
    let record = json(dir.path().join("run/fit.json"));
    let [before, after] = [0, 1].map(|index| record["start"]["parameters"][index].as_u64().unwrap());
    assert!(before > 600 && (200..=300).contains(&after), "{before} to {after}");
    assert!(record["exported"]["parameters"] == after && record["test"]["accuracy"].as_f64().unwrap() > 80.0);
    agrees_with_onnxruntime(&dir, "run", "data");

    let whole = contents(dir.path().join("run"));
    fs::remove_file(dir.path().join("run/model.onnx")).unwrap();
    succeed(&mut fit("300"));
    assert!(contents(dir.path().join("run"))["model.onnx"] == whole["model.onnx"]);
    let page = String::from_utf8_lossy(&whole["report.html"]);
    let places =
        ["Confusion matrix", "Accuracy against size", "Width before"].map(|title| page.find(title).unwrap());
    assert!(places.is_sorted());
}

#[test]
fn a_teacher_outweighs_wrong_labels_and_frozen_weights_stay_as_they_came() {
    let dir = tempdir().unwrap();
    photos(dir.path().join("data"), &["green", "red"], 0..40, 8);
    succeed(&mut grow(&dir, "data", "teacher", &[]));
    photos(dir.path().join("new"), &["green", "red"], 40..80, 8);
    fs::create_dir(dir.path().join("swapped")).unwrap();
    for (from, to) in [("green", "red"), ("red", "green")] {
        fs::rename(dir.path().join("new").join(from), dir.path().join("swapped").join(to)).unwrap();
    }
    let reds = |run: &str, settings: &[&str]| {
        succeed(&mut grow(&dir, "swapped", run, settings));
        predicted(&dir, &[run, "data/red"]).iter().filter(|answer| answer["class"] == "red").count()
    };
    assert_eq!([reds("alone", &[]), reds("taught", &[r#"--set=training.teacher="teacher""#])], [0, 40]);
    pets(dir.path().join("pets"), 20, 0);
    fails(
        &mut grow(&dir, "pets", "none", &[r#"--set=training.teacher="teacher""#]),
        2,
        &["training.teacher"],
    );

    photos(dir.path().join("more"), &["blue", "green", "red"], 40..80, 8);
    let [slow, frozen, again] = [("0.1", 1), ("0", 1), ("0", 2)].map(|(scale, seed)| {
        let (out, scale) = (format!("{scale}-{seed}"), format!("--set=training.host_lr_scale={scale}"));
        let settings = [r#"--set=host=Onnx("teacher/model.onnx")"#, &scale, &format!("--seed={seed}")];
        succeed(&mut grow(&dir, "more", &out, &settings));
        tensors(dir.path().join(out).join("model.safetensors"))
    });
    // An export notes its folded norms in four digits, and another seed shows that no bit has moved since.
    let given = tensors(dir.path().join("teacher/model.safetensors"));
    let floats =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|&own| f32::from_le_bytes(own)));
    let is_given = |own: &[u8]| {
        let mut alike = given.values().filter(|given| given.len() == own.len());
        alike.any(|given| esper_base::testing::first_mismatch(&floats(own), &floats(given), 2e-3).is_none())
    };
    let kept = |own: &BTreeMap<String, Vec<u8>>| {
        own.iter().filter(|&(name, own)| again[name] == *own && is_given(own)).count()
    };
    assert!(
        kept(&slow) < 3 && kept(&frozen) >= 6,
        "{} and {} of {}",
        kept(&slow),
        kept(&frozen),
        frozen.len()
    );
}

#[test]
fn photos_start_from_a_pretrained_network_if_there_is_one_and_else_from_nothing() {
    let dir = tempdir().unwrap();
    photos(dir.path().join("data"), &["blue", "green", "red"], 0..12, 40);
    let mut offline =
        esper(&dir, &["fit", "data", "--minutes=0.1", "--max-parameters=8000", "--out=offline"]);
    let printed = said(offline.env("HF_HUB_CACHE", dir.path().join("empty")));
    assert!(
        printed.contains("downloading is off") && printed.contains("it started from nothing"),
        "{printed}"
    );

    // The hub's cache is found by the caller's variables.
    let mut fetch =
        grow(&dir, "data", "fetched", &[&format!("--set=host=Pretrained({USUAL:?}, 1)"), "--set=slots=[]"]);
    fetch.envs(std::env::vars_os());
    if std::env::var_os("ESPER_TEST_ALL").is_some() {
        fetch.env_remove("ESPER_NO_DOWNLOAD");
    }
    let fetched = fetch.output().unwrap();
    if !outside::is_met(
        fetched.status.success(),
        &format!("{USUAL}: {}", String::from_utf8_lossy(&fetched.stderr)),
    ) {
        return;
    }
    let cached = |from: &str| {
        let mut command = esper(&dir, &["fit", "data", "--max-parameters=8000", "--from", from]);
        command.envs(std::env::vars_os().filter(|(name, _)| name != "ESPER_NO_DOWNLOAD"));
        command
    };
    succeed(cached("auto").args(["--minutes=0.1", "--out=auto"]));
    let record = json(dir.path().join("auto/fit.json"));
    let names =
        Vec::from_iter(record["candidates"].as_array().unwrap().iter().map(|own| own["network"].to_string()));
    assert!(names.iter().any(|name| name.contains(USUAL)) && names.iter().any(|name| !name.contains(USUAL)));

    let minutes = format!("--minutes={}", 2.0 * asked_of(&dir, cached(USUAL).arg("--set=data.size=32")));
    let named = [&minutes, "--set=data.size=32", "--out=run"];
    let mut child = start(cached(USUAL).args(named), "training it");
    child.kill().and_then(|()| child.wait()).unwrap();
    let printed = said(cached(USUAL).args(named));
    let words = ["resuming", "of its 12 blocks", "narrowed", "as a teacher", "Apache-2.0"];
    assert!(words.iter().all(|word| printed.contains(word)), "{printed}");
    assert!(json(dir.path().join("run/summary.json"))["parameters"].as_u64().unwrap() <= 8_000);
    photos(dir.path().join("small"), &["blue", "green", "red"], 0..4, 32);
    agrees_with_onnxruntime(&dir, "run", "small");
    succeed(esper(&dir, &["grow", "--scene=run/scene.ron", "--out=again"]).envs(std::env::vars_os()));
    let [first, second] =
        ["run", "again"].map(|run| fs::read(dir.path().join(run).join("model.onnx")).unwrap());
    assert!(first == second);
}
