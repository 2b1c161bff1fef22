//! `predict`, on what `grow` exports.

use super::*;

pub(super) fn predicted(dir: &TempDir, arguments: &[&str]) -> Vec<Value> {
    serde_json::from_str(&succeed(esper(dir, &["predict", "--json"]).args(arguments))).unwrap()
}

#[track_caller]
pub(super) fn agrees_with_onnxruntime(dir: &TempDir, run: &str, data: &str) {
    let Some(mut check) = outside::python("check_predictions.py", "onnxruntime, pandas, PIL") else { return };
    fs::write(dir.path().join("answers.json"), Value::from(predicted(dir, &[run, data])).to_string())
        .unwrap();
    succeed(check.current_dir(dir).args([run, data, "answers.json"]));
}

/// `model.py` must read `table`'s cells as `predict` does.
#[track_caller]
pub(super) fn agrees_with_pytorch(dir: &TempDir, run: &str, table: &str) {
    let Some(mut check) = outside::python("check_loader.py", "safetensors, torch") else { return };
    fs::write(dir.path().join("answers.json"), Value::from(predicted(dir, &[run, table])).to_string())
        .unwrap();
    succeed(check.current_dir(dir).args([run, table, "answers.json"]));
}

#[test]
fn images_are_prepared_as_in_training_and_the_unreadable_are_all_named() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("pets"), 20, 0);
    let plan = r#"--set=controller=Schedule([(slot: "early", blueprint: Widen), (slot: "mid", blueprint: Attention)])"#;
    let settings =
        ["--set=blueprints=[Widen, Attention]", "--set=epochs=16", "--set=data.resize=Pad", "--out=run"];
    succeed(on_images(&dir, "pets", &["grow", plan]).args(settings));
    assert_eq!(json(dir.path().join("run/architecture.json"))["seeds"].as_array().unwrap().len(), 1);
    assert!(
        fs::read_to_string(dir.path().join("run/report.html")).unwrap().contains("widened from 4 channels")
    );
    agrees_with_onnxruntime(&dir, "run", "pets");

    let wide = |y: u32| image::Rgb([40 * y as u8, 90, 200]);
    image::RgbImage::from_fn(8, 4, |_, y| wide(y)).save(dir.path().join("=wide.png")).unwrap();
    let grey = |y| (wide(y).0.map(u16::from).iter().sum::<u16>() / 3) as u8;
    let padded = image::GrayImage::from_fn(8, 8, |_, y| {
        image::Luma([if (2..6).contains(&y) { grey(y - 2) } else { 0 }])
    });
    padded.save(dir.path().join("\x1b[2J.png")).unwrap();
    let answers = predicted(&dir, &["run", "=wide.png", "\x1b[2J.png"]);
    assert_eq!(answers[0]["probabilities"], answers[1]["probabilities"]);

    fs::write(dir.path().join("empty.png"), "").unwrap();
    let output = esper(&dir, &["predict", "run", "empty.png", "\x1b[2J.png", "gone.jpg"]).output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(
        printed.starts_with("| file") && printed.contains("\\u{1b}[2J.png") && printed.lines().count() == 3,
        "{printed}"
    );
    assert!(
        output.status.code() == Some(2) && said.contains("empty.png: empty") && said.contains("gone.jpg"),
        "{said}"
    );
    fails(&mut esper(&dir, &["predict", "run", "rows.csv"]), 2, &["reads images"]);
    fails(&mut esper(&dir, &["predict", "pets", "=wide.png"]), 2, &["finished fit or grow"]);
}

#[test]
fn columns_match_by_name_and_no_class_becomes_a_formula() {
    let dir = tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
    let row = |index: usize| {
        format!(
            "{}.5,{},{}\n",
            index % 2 * 9 + index % 3,
            ["a", "b", "b"][index % 3],
            ["=1+1", "-1"][index % 2]
        )
    };
    write("t.csv", &format!("size,sort,class\n{}", (0..90).map(row).collect::<String>()));
    let settings =
        [r#"--set=data.source=Table("t.csv", "class")"#, "--set=host=Mlp(widths: [8])", "--set=epochs=40"];
    succeed(small(&dir, &["grow", "--set=controller=Static", "--out=run"]).args(settings));

    write("clean.csv", "size,sort\n0.5,b\n10.5,new\n0.5,\n0.5,new\n");
    write(
        "saved.csv",
        "\u{feff}New rows\r\nid;Sort;SIZE\r\n1;B;0,5\r\n\r\n2;new;\"10,5\"\r\n3;NA;0,5\r\n4;old;0,5\r\n",
    );
    let answers = predicted(&dir, &["run", "saved.csv"]);
    assert!(
        answers == predicted(&dir, &["run", "clean.csv"])
            && answers[2]["probability"] == answers[3]["probability"]
    );
    let printed = succeed(&mut esper(&dir, &["predict", "--csv", "run", "saved.csv"]));
    let starts: Vec<_> = printed.lines().map(|line| line.rsplitn(4, ',').last().unwrap()).collect();
    assert!(
        printed.starts_with("row,class,probability,\"probability_-1\",\"probability_=1+1\"\n"),
        "{printed}"
    );
    assert_eq!(starts, ["row,class", "1,\"'=1+1\"", "2,-1", "3,\"'=1+1\"", "4,\"'=1+1\""]);

    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    fails(esper(&dir, &["predict", "run", "clean.csv"]).stdout(full), 1, &["cannot write the predictions"]);

    write("short.csv", "sort,other\na,1\n");
    fails(&mut esper(&dir, &["predict", "run", "short.csv"]), 2, &["needs the columns size"]);
    write("words.csv", "size,sort\n1,a\nlarge,a\n");
    fails(&mut esper(&dir, &["predict", "run", "words.csv"]), 2, &["`size`", "line 3", "`large`"]);
}

#[test]
fn arrays_and_a_released_export_are_classified() {
    let dir = tempdir().unwrap();
    let fixture = flate2::read::GzDecoder::new(fs::File::open("tests/fixtures/exports-1.tar.gz").unwrap());
    tar::Archive::new(fixture).unpack(&dir).unwrap();
    fs::create_dir(dir.path().join("new")).unwrap();
    image::GrayImage::from_fn(14, 14, |x, y| image::Luma([(x * y) as u8]))
        .save(dir.path().join("new/a.png"))
        .unwrap();
    agrees_with_onnxruntime(&dir, "cnn", "new");
    fails(&mut esper(&dir, &["predict", "text", "new"]), 2, &["continues text"]);

    let Some(mut save) = outside::python("save_arrays.py", "numpy") else { return };
    succeed(save.arg(dir.path()));
    let settings =
        [r#"--set=data.source=Npz("images.npz")"#, "--set=data.validation=8", "--set=training.batch_size=8"];
    succeed(small(&dir, &["grow", "--set=controller=Static", "--out=run"]).args(settings));
    agrees_with_onnxruntime(&dir, "run", "images.npz");
    fails(&mut esper(&dir, &["predict", "run", "rows.npz"]), 2, &["rows of 5 features", "images of 7x6x3"]);
    let on_offsets =
        [r#"--set=data.source=Npz("offset.npz")"#, "--set=host=Mlp(widths: [8])", "--out=offset"];
    succeed(small(&dir, &["grow", "--set=controller=Static"]).args(settings).args(on_offsets));
    agrees_with_onnxruntime(&dir, "offset", "offset.npz");
}
