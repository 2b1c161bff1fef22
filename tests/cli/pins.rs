//! What a release computed and wrote, from `tools/make/pins`. Every later version must mean the same.

use std::collections::BTreeSet;

use safetensors::{Dtype, SafeTensors};

use super::released::{unpacked, without_unread_fields};
use super::*;

const HOW_TO_UPDATE: &str = "This differs from the release. If that corrects a wrong result, say so in the docs, \
    and pin the new one in a new archive with tools/make/pins";

struct Pins {
    folder: TempDir,
    commands: Value,
}

impl Pins {
    fn unpack() -> Self {
        let folder = unpacked("pins-1");
        Self { commands: json(folder.path().join("commands.json")), folder }
    }

    /// A file where the commands run, which starts as it was before the release ran them.
    fn ours(&self, file: &str) -> PathBuf {
        self.folder.path().join("before").join(file)
    }

    fn released(&self, file: &str) -> PathBuf {
        self.folder.path().join("after").join(file)
    }

    fn command(&self, name: &str) -> Command {
        let mut command = bare(&program(), &self.ours(""));
        command.args(self.commands[name]["arguments"].as_array().unwrap().iter().filter_map(Value::as_str));
        command
    }

    /// Each command whose name starts with `prefix`, with what it printed then and prints now.
    fn printed(&self, prefix: &str) -> Vec<(&str, &str, String)> {
        let named = self.commands.as_object().unwrap().iter().filter(|(name, _)| name.starts_with(prefix));
        named
            .map(|(name, then)| {
                (&name[..], then["printed"].as_str().unwrap(), succeed(&mut self.command(name)))
            })
            .collect()
    }
}

/// Everything in `then` is in `now`, with numbers that are within `tolerance` of their key.
#[track_caller]
pub(super) fn assert_alike(
    then: &Value,
    now: &Value,
    key: &str,
    tolerance: fn(&str, f64) -> f64,
    place: &str,
) {
    match (then, now) {
        (Value::Object(then), _) => {
            then.iter().for_each(|(key, then)| assert_alike(then, &now[key], key, tolerance, place));
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            then.iter().zip(now).for_each(|(then, now)| assert_alike(then, now, key, tolerance, place));
        }
        _ => {
            let close = |(then, now): (f64, f64)| (then - now).abs() <= tolerance(key, then.abs());
            let alike = then == now || (then.is_f64() && then.as_f64().zip(now.as_f64()).is_some_and(close));
            assert!(alike, "{place}: {key} was {then}, and is {now}. {HOW_TO_UPDATE}");
        }
    }
}

/// Each tensor as a flat list.
pub(super) fn tensors(path: PathBuf) -> Value {
    let bytes = fs::read(path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let values = |view: safetensors::tensor::TensorView| match view.dtype() {
        Dtype::F32 => view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        _ => Value::from(hex::encode(view.data())),
    };
    let sorted: BTreeMap<_, _> = file.iter().map(|(name, view)| (name.to_owned(), values(view))).collect();
    sorted.into_iter().collect()
}

/// Rounding can move one of 256 validation examples across a boundary, which is worth 0.4 points.
pub(super) fn episode_tolerance(key: &str, size: f64) -> f64 {
    match key {
        "val_accuracy" | "gain_in_stage" | "contribution" => 0.4,
        "reward" | "rewards" => 0.04,
        "observations" => 0.08,
        "train_loss" | "val_loss" => 1e-4 * size,
        _ => 2e-3 * size + 1e-6,
    }
}

#[test]
fn schedule_and_random_follow_the_released_trajectories_on_both_back_ends() {
    for kernels in every_kernels() {
        let pins = Pins::unpack();
        for run in ["blind", "schedule", "random", "text", "text-random"] {
            succeed(pins.command(run).arg(format!("--set=engine.kernels={kernels}")));
            let (events, episodes) =
                (format!("{run}/events.jsonl"), format!("{run}/recordings/round-000001.safetensors"));
            let (then, now) = (lines(pins.released(&events)), lines(pins.ours(&events)));
            assert_eq!(then.len(), now.len(), "{events}. {HOW_TO_UPDATE}");
            for (line, (then, now)) in then.iter().zip(&now).enumerate() {
                assert_alike(then, now, "", episode_tolerance, &format!("{kernels}, {events}:{}", line + 1));
            }
            let (then, now) = (tensors(pins.released(&episodes)), tensors(pins.ours(&episodes)));
            assert_alike(&then, &now, "", episode_tolerance, &episodes);
        }
    }
}

#[test]
fn a_half_finished_run_resumes_with_its_command_and_makes_the_released_update() {
    let pins = Pins::unpack();
    let policy = || -> Vec<f64> {
        let tensors = tensors(pins.ours("half/policy.safetensors"));
        tensors
            .as_object()
            .unwrap()
            .values()
            .flat_map(|values| values.as_array().unwrap())
            .filter_map(Value::as_f64)
            .collect()
    };
    let before = policy();
    assert!(succeed(&mut pins.command("half")).contains("resuming after round 2"));
    let [then, now] = [pins.released("half"), pins.ours("half")].map(|run| {
        let mut rounds = lines(run.join("metrics.jsonl"));
        rounds.iter_mut().for_each(|round| round["time"] = Value::Null);
        Value::from(rounds)
    });
    assert_alike(&then, &now, "", |_, size| 0.01 * size + 1e-4, "half/metrics.jsonl");

    // It goes on without a prior for good, and a new run of the same command has one.
    let scene = || fs::read_to_string(pins.ours("half/scene.ron")).unwrap();
    succeed(&mut pins.command("half"));
    assert!(scene().contains("prior: 0.0"), "{}", scene());
    fails(pins.command("half").arg("--set=ppo.prior=3"), 2, &["ppo.prior"]);

    let update = json(pins.folder.path().join("update.json"));
    let change = policy().into_iter().zip(before).map(|(after, before)| after - before);
    let released = update["change"].as_array().unwrap().iter().map(|value| value.as_f64().unwrap());
    let pairs = change.step_by(update["stride"].as_u64().unwrap() as usize).zip(released);
    let (error, size) =
        pairs.fold((0.0, 0.0), |sums, (now, then)| (sums.0 + (now - then).powi(2), sums.1 + then * then));
    assert!(error.sqrt() < 0.01 * size.sqrt(), "the update is off by {error} of {size}. {HOW_TO_UPDATE}");
    fs::remove_dir_all(pins.ours("half")).unwrap();
    succeed(&mut pins.command("half"));
    assert!(scene().contains("prior: 3.0"), "{}", scene());
}

#[test]
fn runs_whose_data_is_now_read_otherwise_carry_on_and_say_so() {
    let pins = Pins::unpack();
    let hash = |run: &str| json(pins.ours(run).join("summary.json"))["data_hash"].clone();
    for run in ["pets-run", "letters-run"] {
        let (released, first) = (hash(run), lines(pins.ours(run).join("metrics.jsonl")));
        fails(pins.command(run).arg("--set=rounds=2"), 0, &["read or split otherwise"]);
        let all = lines(pins.ours(run).join("metrics.jsonl"));
        assert!(hash(run) != released && all.len() == 2 && all[0] == first[0]);
    }
    succeed(pins.command("pets-sweep").args(["--set=rounds=2", "--seeds=77"]));
    assert_eq!(hash("pets-sweep/seed=1"), hash("pets-sweep/seed=77"));
    assert!(fs::read_to_string(pins.ours("pets-sweep/seed=77/scene.ron")).unwrap().contains("prior: 0.0"));
}

/// Adds every key under `place` with its type. Null stands for any number that is not finite, so it is left out.
fn add_keys(value: &Value, place: &str, keys: &mut BTreeSet<String>) {
    match value {
        Value::Null => {}
        // The heads that had a choice depend on the episodes.
        Value::Object(_) if place.ends_with(".entropy") => drop(keys.insert(place.to_owned())),
        Value::Object(fields) => {
            let variant: String =
                ["kind", "op", "layer"].iter().filter_map(|key| value[key].as_str()).collect();
            fields.iter().for_each(|(key, field)| add_keys(field, &format!("{place}{variant}.{key}"), keys));
        }
        Value::Array(items) => items.iter().for_each(|item| add_keys(item, &format!("{place}[]"), keys)),
        Value::String(_) => drop(keys.insert(format!("{place}: text"))),
        Value::Bool(_) => drop(keys.insert(format!("{place}: flag"))),
        Value::Number(number) => drop(keys.insert(format!("{place}: number, whole: {}", !number.is_f64()))),
    }
}

/// The files under `path`, their keys, and their tensors' names, types and shapes.
fn add_layout(path: &Path, place: &str, keys: &mut BTreeSet<String>) {
    keys.insert(place.to_owned());
    match path.extension().and_then(OsStr::to_str) {
        _ if path.is_dir() => {
            names(path)
                .iter()
                .for_each(|name| add_layout(&path.join(name), &format!("{place}/{name}"), keys));
        }
        Some("json") => add_keys(&json(path), place, keys),
        Some("jsonl") => lines(path).iter().for_each(|line| add_keys(line, place, keys)),
        Some("safetensors") => {
            let bytes = fs::read(path).unwrap();
            let length = u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
            let header: BTreeMap<String, Value> = serde_json::from_slice(&bytes[8..][..length]).unwrap();
            let envelope = header["__metadata__"]["esper-sim"].as_str().unwrap();
            add_keys(&serde_json::from_str(envelope).unwrap(), place, keys);
            keys.extend(
                header
                    .iter()
                    .map(|(name, tensor)| format!("{place}: {name} {} {}", tensor["dtype"], tensor["shape"])),
            );
        }
        _ => {}
    }
}

#[test]
fn every_command_writes_the_released_files_keys_types_and_tensor_names() {
    let pins = Pins::unpack();
    let outputs = pins.commands.as_object().unwrap().keys().filter(|name| pins.released(name).exists());
    outputs.for_each(|name| drop(succeed(&mut pins.command(name))));
    let plans = ["grown/architecture.json", "grown-text/architecture.json"];
    for plan in plans.map(|file| pins.released(file)) {
        fs::write(&plan, without_unread_fields(json(&plan)).to_string()).unwrap();
    }
    let [then, now] = [pins.released(""), pins.ours("")].map(|folder| {
        let mut keys = BTreeSet::new();
        add_layout(&folder, "", &mut keys);
        keys
    });
    let lost: Vec<_> = then.difference(&now).collect();
    assert!(then.len() > 1_000 && lost.is_empty(), "these are lost: {lost:#?}");
    for file in plans {
        let mut then = json(pins.released(file));
        then["format"] = 2.into();
        assert_alike(&then, &json(pins.ours(file)), "", |_, size| 1e-6 * size, file);
    }
}

#[test]
fn every_flag_remains() {
    let pins = Pins::unpack();
    let helps = pins.printed("help");
    assert_eq!(helps.len(), 9);
    let flags = |help: &str| -> BTreeSet<String> {
        let listed = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
        listed
            .flat_map(|line| line.split([' ', ',']).filter(|word| word.starts_with('-')))
            .map(String::from)
            .collect()
    };
    for (name, then, now) in helps {
        assert!(flags(then).contains("--help") && flags(then).is_subset(&flags(&now)), "{name}: {now}");
    }
}
