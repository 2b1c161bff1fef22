//! The real binary, as users run it.

mod api;
mod benchmarks;
mod doctor;
mod failures;
mod faults;
mod figures;
mod fit;
mod general;
mod images;
mod imports;
mod input;
mod install;
mod layers;
mod limits;
mod memory;
mod networks;
mod overwriting;
mod pins;
mod predict;
mod recordings;
mod released;
mod released_models;
mod report;
mod reshaping;
mod resume;
mod series;
mod slurm;
mod starts;
mod stops;
mod studies;
mod sweeps;
mod tables;
mod telemetry;
mod variety;
mod verdicts;
mod watch;
mod widening;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use esper_base::testing::outside::{self, succeed};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

const BINARY: &str = env!("CARGO_BIN_EXE_esper-sim");
const SMALL: [&str; 6] = [
    "--set=rounds=3",
    "--set=envs=3",
    "--set=epochs=8",
    "--set=data.validation=32",
    "--set=training.batches_per_epoch=1",
    "--set=ppo.passes=1",
];

thread_local! {
    static WANTS_OWN_BINARY: Cell<bool> = const { Cell::new(false) };
}

/// What a test runs: [`BINARY`], or another build that `ESPER_COMMAND` names, such as the wheel's.
fn program() -> String {
    std::env::var("ESPER_COMMAND").ok().filter(|_| !WANTS_OWN_BINARY.get()).unwrap_or(BINARY.to_owned())
}

/// Makes [`program`] be [`BINARY`] for the rest of this test, which needs libtorch or that file.
fn use_own_binary() {
    WANTS_OWN_BINARY.set(true);
}

/// The values of `engine.kernels` that [`BINARY`] trains with. The test then uses that.
fn every_kernels() -> &'static [&'static str] {
    use_own_binary();
    if cfg!(feature = "libtorch") { &["Auto", "Libtorch"] } else { &["Auto"] }
}

/// `program` in `folder`, with an empty environment.
fn bare(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("ESPER_NO_DOWNLOAD", "1").env("CUDA_VISIBLE_DEVICES", "");
    command
}

fn esper(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = bare(&program(), folder.path());
    command.args(arguments);
    command
}

/// As [`esper`], on a small scene.
fn small(folder: &TempDir, arguments: &[&str]) -> Command {
    esper(folder, &[&SMALL, arguments].concat())
}

/// Runs a command that must exit with `status` and say all of `words`.
#[track_caller]
fn fails(command: &mut Command, status: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{command:?}: {said}");
    assert!(
        words.iter().all(|word| said.contains(word)) && !said.contains("panicked"),
        "{command:?}: {said}"
    );
}

/// Starts a command, and returns once it has printed a line that starts with `sign`. That closes its stdout.
fn start(command: &mut Command, sign: &str) -> Child {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().any(|line| line.unwrap().starts_with(sign)));
    child
}

fn json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn lines(path: impl AsRef<Path>) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The metrics without their times, the events and the policy must be the same, bit for bit.
#[track_caller]
fn assert_same_run(first: impl AsRef<Path>, second: impl AsRef<Path>) {
    let [first, second] = [first.as_ref(), second.as_ref()].map(|run| {
        assert_eq!(json(run.join("summary.json"))["status"], "finished");
        let mut metrics = lines(run.join("metrics.jsonl"));
        metrics.iter_mut().for_each(|line| line["time"] = Value::Null);
        (
            metrics,
            fs::read(run.join("events.jsonl")).unwrap(),
            fs::read(run.join("policy.safetensors")).unwrap(),
        )
    });
    assert_eq!(first.0, second.0);
    assert!(first.1 == second.1, "the events differ");
    assert!(first.2 == second.2, "the policies differ");
}

/// The sorted names in a folder; none if it does not exist.
fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| OsStr::to_string_lossy(&entry.file_name()).into_owned()).collect();
    names.sort();
    names
}

/// Every file under `folder`, by its path from there.
fn contents(folder: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
    let files =
        walkdir::WalkDir::new(&folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let named =
        |path: &Path| (path.strip_prefix(&folder).unwrap().display().to_string(), fs::read(path).unwrap());
    files.map(|entry| named(entry.path())).collect()
}

/// Writes `count` noisy images into each of `folder`'s `cat`, with upright stripes, and `dog`, with level ones.
fn pets(folder: impl AsRef<Path>, count: u32, first: u32) {
    for (class, index) in
        ["cat", "dog"].into_iter().flat_map(|class| (first..first + count).map(move |index| (class, index)))
    {
        let stripe = |x: u32, y: u32| if class == "cat" { x } else { y } / 2 % 2;
        let pixel = |x, y| image::Luma([(150 * stripe(x, y) + (index + 1) * (x * 8 + y + 1) % 101) as u8]);
        fs::create_dir_all(folder.as_ref().join(class)).unwrap();
        image::GrayImage::from_fn(8, 8, pixel)
            .save(folder.as_ref().join(format!("{class}/{index}.png")))
            .unwrap();
    }
}

/// As [`small`], on the folder of images at `path`.
fn on_images(folder: &TempDir, path: &str, arguments: &[&str]) -> Command {
    let source = format!("--set=data.source=ImageFolder({path:?}, 8)");
    small(
        folder,
        &[&[&source, "--set=data.validation=8", "--set=training.batch_size=16"], arguments].concat(),
    )
}
