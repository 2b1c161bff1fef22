//! Checking a finished fit's files, and writing them again if they are not as they were.

use crate::run::is_as_written;
use esper_base::notes::{self, some_of};
use esper_base::{Result, refuse};
use esper_data::Dataset;
use esper_network::exchange::{self, Exported, OnnxFile};
use esper_network::{Layout, Module, Network};

use super::record::{FitRecord, TEST_PREDICTIONS, write_predictions};
use super::trial::episode;
use crate::grow::training::export;
use crate::run::{Folder, Summary};
use crate::scene::Scene;
use crate::task::{Options, Task};

/// Makes the files of the fit in `folder` as it wrote them again. Any that has changed is set aside, as a user may
/// have changed it.
pub(super) fn mend(
    folder: &Folder,
    (record, mut summary): (&FitRecord, Summary),
    (scene, data): (Option<Scene>, Dataset),
    options: &Options,
) -> Result<()> {
    let (out, [weights, ..]) = (&folder.path, exchange::FILES);
    let opens = |name: &str| match name {
        "model.onnx" => OnnxFile::open(&out.join(name)).is_ok(),
        "architecture.json" => Exported::open(out).is_ok() || !out.join("model.onnx").is_file(),
        _ => out.join(name).is_file(),
    };
    let mut damaged = Vec::new();
    for name in exchange::FILES.into_iter().chain([TEST_PREDICTIONS]) {
        damaged.extend((!is_as_written(&out.join(name))?.unwrap_or_else(|| opens(name))).then_some(name));
    }
    if damaged.is_empty() {
        return Ok(());
    }
    let fault = format!("{}: {} is missing, or not as the fit left it", out.display(), some_of(&damaged));
    let Some(scene) = scene.filter(|_| summary.data_hash == data.hash()) else {
        refuse!("{fault}, and cannot be made from this data; restore it, or fit again with another --out");
    };
    let Options { devices, stop, .. } = options;
    let task = Task::new(&scene, options.catalog(&scene, &data)?, data, devices.clone(), stop.clone())?;
    let extent = record.start.as_ref().map_or_else(|| task.catalog.start(), |start| start.extent.clone());
    let graph = Layout::new(task.catalog.clone()).with_extent(&extent).graph(Module::Host, None)?;
    let stored = exchange::read_host(&out.join(weights), &graph).ok().filter(|_| !damaged.contains(&weights));
    notes::warn(format!(
        "{fault}, so it is {} again",
        if stored.is_some() { "written" } else { "trained and written" }
    ));
    let network = match stored {
        Some(host) => Network::alone(0, graph, host),
        None => {
            // The scene lists each epoch's batches.
            let mut simulation = episode(&scene, &task)?;
            simulation.run_round()?;
            simulation.networks()?.remove(0)
        }
    };
    folder.set_aside(&damaged, &[])?;
    if let Some((probabilities, _)) = export(&scene, &task, &network, &mut summary, out)?.test {
        write_predictions(&task.data, probabilities, out)?;
    }
    folder.write_summary(&summary)
}
