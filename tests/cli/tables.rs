//! Networks that learn from tables as people save them, judged on new rows.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::predict::{agrees_with_onnxruntime, agrees_with_pytorch, predicted};
use super::*;

const LEARN: [&str; 6] = [
    "grow",
    "--set=controller=Static",
    "--set=host=Mlp(widths: [32, 32])",
    "--set=data.validation=None",
    "--set=epochs=12",
    "--set=training=(batch_size: 32, batches_per_epoch: 50, optimizer: AdamW, lr: 0.01, lr_schedule: Cosine)",
];

/// Gives a row's `x` and its class, in training or among the new rows.
type Draw = fn(&mut ChaCha8Rng, bool) -> (String, String);

fn one_of<'a>(stream: &mut ChaCha8Rng, cells: &[&'a str]) -> &'a str {
    cells[stream.random_range(0..cells.len())]
}

fn case(x: impl ToString, class: impl ToString) -> (String, String) {
    (x.to_string(), class.to_string())
}

fn day(days: i32) -> chrono::NaiveDate {
    chrono::NaiveDate::from_epoch_days(days).unwrap()
}

/// Grows a network on 1,000 rows into `run`, and returns its accuracy on 500 new ones.
fn accuracy(dir: &TempDir, fields: &str, draw: Draw) -> f64 {
    let mut stream = ChaCha8Rng::seed_from_u64(1);
    let [_, classes] = [("t.csv", 1_000), ("new.csv", 500)].map(|(name, count)| {
        let rows: Vec<_> =
            (0..count).map(|_| (stream.random::<f32>(), draw(&mut stream, name == "new.csv"))).collect();
        let text: String =
            rows.iter().map(|(noise, (x, class))| format!("{noise},\"{x}\",{class}\n")).collect();
        fs::write(dir.path().join(name), format!("noise,x,y\n{text}")).unwrap();
        rows.into_iter().map(|(_, (_, class))| class).collect::<Vec<_>>()
    });
    succeed(
        esper(dir, &LEARN)
            .args([&format!(r#"--set=data.source=Table("t.csv", "y", {fields})"#), "--out=run"]),
    );
    let answers = predicted(dir, &["run", "new.csv"]);
    answers.iter().zip(&classes).filter(|(answer, class)| answer["class"] == **class).count() as f64 / 5.0
}

#[test]
fn what_a_column_says_is_learnt_however_it_is_written() {
    let cases: [(&str, Draw); 13] = [
        ("a blank number", |stream, _| {
            let x = one_of(stream, &["", "inf", "#DIV/0!", "1", "2", "2", "2", "3"]);
            case(x, x.parse::<u8>().is_ok())
        }),
        ("a blank category", |stream, _| {
            let x = one_of(stream, &["", "basic", "basic", "plus"]);
            case(x, x.is_empty())
        }),
        ("the region NA", |stream, _| {
            let x = one_of(stream, &["EU", "EU", "NA", "AS"]);
            case(x, x)
        }),
        ("codes as labels", |stream, _| {
            let x = stream.random_range(0..4);
            case(x, ["007", "042", "3.1", "3.10"][x])
        }),
        ("dates in another spelling", |stream, is_new| {
            let x = stream.random_range(17_500..19_700);
            case(day(x).format(if is_new { "%m/%d/%Y" } else { "%F" }), x < 18_600)
        }),
        ("weekends", |stream, _| {
            let x = stream.random_range(17_500..19_700);
            case(day(x).format("%d %b %Y"), [2, 3].contains(&(x % 7)))
        }),
        ("working hours", |stream, _| {
            let (date, hour, minute) = (
                day(stream.random_range(19_000..19_100)),
                stream.random_range(0..24),
                stream.random_range(10..60),
            );
            case(format!("{date}T{hour:02}:{minute}"), (9..17).contains(&hour))
        }),
        ("postcodes", |stream, _| {
            let x = stream.random_range(0..50_u32);
            case(format!("{:05}", 400 * x + 17), x.count_ones() % 2)
        }),
        ("truths as digits", |stream, is_new| {
            let x = stream.random::<bool>();
            case([["False", "True"], ["0", "1"]][usize::from(is_new)][usize::from(x)], x)
        }),
        ("a sentinel", |stream, is_new| {
            let x = stream.random_range(0.0..6.0_f32);
            case(if !is_new && stream.random_ratio(1, 100) { -9_999.0 } else { x }, x > 3.0)
        }),
        ("a heavy tail", |stream, _| {
            let x = stream.random_range(-12.0..12.0_f64);
            case(x.exp(), x > -3.0)
        }),
        ("a large offset", |stream, _| {
            let x = stream.random_range(0..60);
            case(1_700_000_000 + x, x < 30)
        }),
        ("accountants' negatives", |stream, _| {
            let x = stream.random_range(-900.0..900.0_f64);
            case(if x < 0.0 { format!("({:.2})", -x) } else { format!("{x:.2}") }.replace('.', ","), x < 0.0)
        }),
    ];
    for (what, draw) in cases {
        let found = accuracy(&tempdir().unwrap(), "", draw);
        assert!(found > 96.0, "{what}: {found}");
    }
    let shops: Draw = |stream, is_new| {
        let x = stream.random_range(0..6);
        case(format!("{x}{}", if is_new { ".0" } else { "" }), x % 2)
    };
    assert_eq!(accuracy(&tempdir().unwrap(), r#"categories: ["x"]"#, shops), 100.0);
}

#[test]
fn both_exports_and_a_host_that_is_imported_again_encode_as_predict_does() {
    let (dir, mut stream) = (tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    for (run, has_clock) in [("single", false), ("double", true)] {
        let mut row = |index: usize| {
            let (price, date) =
                (stream.random_range(0.0..9.0_f64).exp(), day(stream.random_range(17_500..19_700)));
            let (town, paid) =
                (one_of(&mut stream, &["Ulm", "Bonn", ""]), one_of(&mut stream, &["True", "False"]));
            let clock =
                if has_clock { format!(" {:02}:{:02}:07", index % 24, index % 59) } else { String::new() };
            let ratio = one_of(&mut stream, &["", "inf", "0.5", "2", "7"]);
            format!(
                "{price:.2},{date}{clock},{town},{paid},{ratio},{}\n",
                usize::from(price > 90.0) + usize::from(town.is_empty())
            )
        };
        let rows: Vec<String> = (0..400).map(&mut row).collect();
        for (name, count) in [("t.csv", 400), ("more.csv", 300)] {
            fs::write(
                dir.path().join(name),
                format!("price,day,town,paid,ratio,y\n{}", rows[..count].concat()),
            )
            .unwrap();
        }
        let settings =
            [r#"--set=data.source=Table("t.csv", "y")"#, "--set=data.steps=4", "--set=data.balance=1"];
        let said = ["price: numbers\n", "day: dates or times", "town: categories (Bonn, Ulm), "];
        fails(esper(&dir, &LEARN).args(settings).args(["--out", run]), 0, &said);
        let columns = json(dir.path().join(run).join("architecture.json"))["columns"].clone();
        assert_eq!(
            columns.as_array().unwrap().iter().any(|column| column["needs_float64"] == true),
            has_clock
        );
        agrees_with_onnxruntime(&dir, run, "t.csv");
        agrees_with_pytorch(&dir, run, "t.csv");

        let (host, again) = (format!(r#"--set=host=Onnx("{run}/model.onnx")"#), format!("{run}-again"));
        let frozen = [
            &host,
            r#"--set=data.source=Table("more.csv", "y")"#,
            "--set=training.lr=1e-12",
            "--set=slots=[]",
            "--set=training.norm_momentum=1e-9",
        ];
        succeed(esper(&dir, &LEARN).args(frozen).args(["--out", &again]));
        let [first, second] = [run, &again].map(|run| Value::from(predicted(&dir, &[run, "t.csv"])));
        pins::assert_alike(&first, &second, "", |_, _| 1e-4, run);
    }
}

#[test]
fn a_table_that_lists_images_is_learnt_from_and_classified() {
    let dir = tempdir().unwrap();
    pets(dir.path().join("set/photos"), 30, 0);
    let rows: String = (0..60)
        .map(|index| format!("photos\\{0}/{1}.png,{index},{0}\n", ["cat", "dog"][index % 2], index / 2))
        .collect();
    fs::write(dir.path().join("set/t.csv"), format!("file,age,y\n{rows}")).unwrap();
    let fit = fit::short_fit(&dir, &["set/t.csv", "--label=y", "--max-parameters=900"]);
    fails(
        &mut fit(),
        0,
        &["the images that `file` names", "leaving out the column `age`", "images of 8x8x1"],
    );
    let answers = predicted(&dir, &["run", "set/t.csv"]);
    let is_right =
        |answer: &&Value| answer["file"].as_str().unwrap().contains(answer["class"].as_str().unwrap());
    assert!(answers.len() == 60 && answers.iter().filter(is_right).count() > 54);
    fit::assert_its_scene_repeats_it(&dir);
}

#[test]
fn reading_stops_on_a_signal() {
    let dir = tempdir().unwrap();
    let rows: String = (0..300_000)
        .map(|row| format!("{row}.5,{},{}\n", day(row % 20_000).format("%d %b %Y"), row % 2))
        .collect();
    fs::write(dir.path().join("t.csv"), format!("A title\nx,day,y\n{rows}")).unwrap();
    let mut child =
        esper(&dir, &["fit", "t.csv", "--label=y", "--out=run"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.next().unwrap().contains("the header is in line 2"));
    assert_eq!(resume::signal(&mut child, "INT"), Some(130));
    assert_eq!(said.collect::<Vec<_>>(), ["interrupted"]);
}
