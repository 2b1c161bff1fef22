//! Small files that stand for vast ones, and text that a terminal would obey.

use std::io::{Read, Write};

use super::memory::capped;
use super::predict::predicted;
use super::*;

fn npy(kind: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {kind}, 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), values].concat()
}

fn write_npz(path: PathBuf, arrays: &[(&str, &[u8])]) {
    let mut archive = zip::ZipWriter::new(fs::File::create(path).unwrap());
    for (name, bytes) in arrays {
        let stored =
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap();
}

fn floats(shape: &str, values: impl Iterator<Item = f32>) -> Vec<u8> {
    npy("'<f4'", shape, &values.flat_map(f32::to_le_bytes).collect::<Vec<_>>())
}

#[test]
fn small_files_that_claim_to_be_vast_are_refused_under_a_memory_cap() {
    let dir = tempdir().unwrap();
    let [x, y] = [npy("'|u1'", "(100, 4)", &[7; 400]), npy("'|u1'", "(100,)", &[0, 1].repeat(50))];
    let nested = npy(&("[".repeat(30) + &"]".repeat(30)), "(1,)", &[]);
    let [images, labels] = ["(100000000, 1, 1)", "(100000000,)"].map(|shape| npy("'|u1'", shape, &[]));
    for (x, y, cause) in [
        (&b"\x93NUMPY\x02\x00\xf0\xff\xff\xff{"[..], &y[..], "its header has 4294967280 bytes"),
        (&nested, &y, "objects or records"),
        (&x, &npy("'|S4000000000'", "(100,)", &[]), "what fits in memory"),
        (&npy("'|u1'", "(4294967296, 4294967296, 2)", &[]), &y, "what fits in memory"),
        (&x, &labels, "what fits in memory"),
        (&images, &labels, "what fits in memory"),
    ] {
        write_npz(dir.path().join("vast.npz"), &[("x", x), ("y", y)]);
        fails(&mut capped(&dir, &esper(&dir, &["fit", "vast.npz", "--threads=1"])), 2, &[cause]);
    }
    let rows = [b"x,y\n", &b"1,a\n2,b\n".repeat(1 << 22)[..]].concat();
    let commas = [b"x,y", &vec![b','; 30_000_000][..], b"\n1,a\n2,b\n"].concat();
    for (table, cause) in [(commas, "at most 100000 columns"), (rows, "--minutes is 0.01, too little")] {
        fs::write(dir.path().join("vast.csv"), table).unwrap();
        let fit = esper(&dir, &["fit", "vast.csv", "--label=y", "--minutes=0.01", "--threads=1"]);
        fails(&mut capped(&dir, &fit), 2, &[cause]);
    }
    // A graph of 16 million empty nodes.
    let nodes = [&[0x3a, 0x80, 0x80, 0x80, 0x10][..], &[0x0a, 0].repeat(1 << 24)].concat();
    fs::write(dir.path().join("vast.onnx"), nodes).unwrap();
    fails(
        &mut capped(&dir, &esper(&dir, &["check", r#"--set=host=Onnx("vast.onnx")"#])),
        2,
        &["GB of memory"],
    );
}

/// Grows `run` on rows of two features, and this many `classes`.
fn grow_on_arrays(dir: &TempDir, classes: usize) {
    let count = 8 * classes.max(10);
    let x = floats(
        &format!("({count}, 2)"),
        (0..count).flat_map(|row| [(row % classes) as f32, (row * 7_919 % 1_009) as f32]),
    );
    let names: String = (0..count).map(|row| format!("c{:04}", row % classes)).collect();
    write_npz(
        dir.path().join("data.npz"),
        &[("x", &x), ("y", &npy("'|S5'", &format!("({count},)"), names.as_bytes()))],
    );
    let scene =
        [r#"--set=data.source=Npz("data.npz")"#, "--set=host=Mlp(widths: [8])", "--set=data.validation=8"];
    succeed(small(dir, &["grow", "--set=controller=Static", "--out=run"]).args(scene));
}

#[test]
fn predictions_that_would_not_fit_in_memory_are_streamed() {
    let dir = tempdir().unwrap();
    grow_on_arrays(&dir, 1_000);
    let new = |rows: usize| floats(&format!("({rows}, 2)"), (0..2 * rows).map(|at| (at % 997) as f32));
    write_npz(dir.path().join("many.npz"), &[("x", &new(100_000))]);
    let mut predict = capped(&dir, &esper(&dir, &["predict", "run", "many.npz", "--json"]));
    let mut child = predict.stdout(Stdio::piped()).spawn().unwrap();
    let (mut out, mut buffer, mut lines) = (child.stdout.take().unwrap(), vec![0; 1 << 16], 0);
    while let count @ 1.. = out.read(&mut buffer).unwrap() {
        lines += buffer[..count].iter().filter(|&&byte| byte == b'\n').count();
    }
    assert!(child.wait().unwrap().success());
    assert_eq!(lines, 2 + 100_000 * 1_007);

    // More than are held at once.
    write_npz(dir.path().join("some.npz"), &[("x", &new(1_100))]);
    let answers = predicted(&dir, &["run", "some.npz"]);
    assert!(answers.iter().map(|answer| answer["row"].as_u64().unwrap()).eq(1..=1_100));
    assert_eq!(answers[1_099]["probabilities"], answers[1_099 - 997]["probabilities"]);
    let csv = succeed(&mut esper(&dir, &["predict", "run", "some.npz", "--csv"]));
    let last = csv.lines().nth(1_100).unwrap().rsplit(',').next().unwrap();
    assert_eq!(last, format!("{:.6}", answers[1_099]["probabilities"]["c0999"].as_f64().unwrap()));
}

#[test]
fn an_example_whose_logits_are_not_finite_gets_no_class() {
    let dir = tempdir().unwrap();
    let images = |values: Vec<f32>| floats(&format!("({}, 2, 2)", values.len() / 4), values.into_iter());
    let x = images((0..400).map(|at| (at * 7_919 % 1_009) as f32 * 1e-6).collect());
    write_npz(dir.path().join("data.npz"), &[("x", &x), ("y", &npy("'|u1'", "(100,)", &[0, 1].repeat(50)))]);
    let scene =
        [r#"--set=data.source=Npz("data.npz")"#, "--set=host=Mlp(widths: [8])", "--set=data.validation=8"];
    succeed(small(&dir, &["grow", "--set=controller=Static", "--out=run"]).args(scene));
    write_npz(dir.path().join("new.npz"), &[("x", &images([[3e38; 4], [0.0; 4]].concat()))]);
    let output = esper(&dir, &["predict", "run", "new.npz", "--json"]).output().unwrap();
    let (answers, said) = (
        serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap(),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(
        output.status.code() == Some(2) && said.contains("row 1: the network's logits are not finite"),
        "{said}"
    );
    assert!(answers.len() == 1 && answers[0]["row"] == 2);
}

#[test]
fn no_control_code_and_little_of_the_input_reaches_a_terminal() {
    let dir = tempdir().unwrap();
    let (name, class) = ("x\u{1b}]2;title\u{7}", "a\u{1b}[2J\u{9b}2J\u{7f}");
    let rows: String =
        (0..200).map(|row| format!("{},{}\n", row % 2 * 1_000 + row, [class, "b"][row % 2])).collect();
    fs::write(dir.path().join("data.csv"), format!("{name},y\n{rows}")).unwrap();
    let shown = |command: &mut Command, status: i32| {
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.code() == Some(status) && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
        text
    };
    let slots = format!("--set=slots=[(name: {class:?}, block: 0)]");
    let scene = [r#"--set=data.source=Table("data.csv", "y")"#, "--set=host=Mlp(widths: [8])", &slots];
    for command in
        [&["grow", "--policy=general", "--out=run"][..], &["check", "--layers"], &["check", "--json"], &[]]
    {
        shown(small(&dir, command).args(scene), 0);
    }
    for form in [&["--csv"][..], &["--json"], &[]] {
        shown(esper(&dir, &["predict", "run", "data.csv"]).args(form), 0);
    }
    assert!(predicted(&dir, &["run", "data.csv"])[0]["probabilities"][class].is_f64());

    let (word, prose) = ("w".repeat(50_000), "a few words\n".repeat(5_000));
    for table in [
        format!("{word},{word},y\n1,2,a\n"),
        format!("\"{prose}\",\"{prose}\",y\n1,2,a\n"),
        format!("{word},\"{prose}\"\n1,2\n"),
    ] {
        fs::write(dir.path().join("long.csv"), table).unwrap();
        let said = shown(&mut esper(&dir, &["fit", "long.csv", "--label=y"]), 2);
        assert!(said.len() < 1_000 && said.lines().count() < 4, "{said}");
    }
    for setting in [format!("--set=seed={prose}"), format!("--set={prose}=1")] {
        let said = shown(&mut esper(&dir, &["check", &setting]), 2);
        assert!(said.len() < 1_000 && said.lines().count() < 4, "{said}");
    }
}
