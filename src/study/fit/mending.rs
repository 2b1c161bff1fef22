//! Checking a finished fit's files, and writing them again if they are not as they were.

use std::collections::BTreeMap;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::final_run::{TEST_PREDICTIONS, write_predictions};
use super::record::{FILE, FitRecord};
use crate::data::Dataset;
use crate::error::{Result, refuse};
use crate::exchange::{self, Exported, OnnxFile};
use crate::json::write_json;
use crate::network::Network;
use crate::notes::{self, some_of};
use crate::run::{self, Folder, Summary};
use crate::scene::ControllerKind;
use crate::study::episode::Contestant;
use crate::study::growth::export;
use crate::task::{Options, Task};

fn names() -> impl Iterator<Item = &'static str> {
    exchange::FILES.map(|(name, _)| name).into_iter().chain([TEST_PREDICTIONS])
}

/// Of each file of the result that `out` has.
pub(super) fn checksums(out: &Path) -> BTreeMap<String, String> {
    let checksum = |name: &str| {
        Some((name.to_owned(), hex::encode(Sha256::digest(std::fs::read(out.join(name)).ok()?))))
    };
    names().filter_map(checksum).collect()
}

/// Makes the files of the fit in `folder` those of `record` again. Any that has changed is set aside, as a user may
/// have changed it.
pub(super) fn mend(
    mut record: FitRecord,
    folder: &Folder,
    mut summary: Summary,
    data: Dataset,
    options: &Options,
) -> Result<FitRecord> {
    let (out, [weights, ..]) = (&folder.path, exchange::FILES.map(|(name, _)| name));
    let found = checksums(out);
    let opens = |name: &str| match name {
        "model.onnx" => OnnxFile::open(&out.join(name)).is_ok(),
        "architecture.json" => Exported::open(out).is_ok() || !found.contains_key("model.onnx"),
        _ => found.contains_key(name),
    };
    let is_whole = |name: &str| {
        record.checksums.get(name).map_or_else(|| opens(name), |sum| found.get(name) == Some(sum))
    };
    let damaged: Vec<&str> = names().filter(|name| !is_whole(name)).collect();
    if damaged.is_empty() {
        return Ok(record);
    }
    let fault = format!("{}: {} is missing, or not as the fit left it", out.display(), some_of(&damaged));
    let Some(scene) = run::stored_scene(out)?.filter(|_| summary.data_hash == data.hash()) else {
        refuse!("{fault}, and cannot be made from this data; restore it, or fit again with another --out");
    };
    let Options { devices, stop, .. } = options;
    let task = Task::new(&scene, options.catalog(&scene, &data)?, data, devices.clone(), stop.clone())?;
    let stored = exchange::read_host(&out.join(weights), &task.catalog.host)
        .ok()
        .filter(|_| !damaged.contains(&weights));
    notes::warn(format!(
        "{fault}, so it is {} again",
        if stored.is_some() { "written" } else { "trained and written" }
    ));
    let network = match stored {
        Some(host) => Network { env: 0, host, seeds: Default::default() },
        None => {
            // The scene lists each epoch's batches.
            let mut simulation = Contestant::Rule(ControllerKind::Static).episode(&scene, &task, 1)?;
            simulation.run_round()?;
            simulation.networks()?.remove(0)
        }
    };
    folder.set_aside(&damaged, &[])?;
    if let Some((probabilities, _)) = export(&scene, &task, &network, &mut summary, out)?.test {
        write_predictions(&task.data, probabilities, out)?;
    }
    record.checksums = checksums(out);
    folder.write_summary(&summary)?;
    write_json(&out.join(FILE), &record).map(|()| record)
}
