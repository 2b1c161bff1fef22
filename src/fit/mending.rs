//! Checking a finished fit's files, and writing them again if they are not as they were.

use crate::run::is_as_written;
use esper_base::notes::{self, some_of};
use esper_base::{Result, refuse};
use esper_data::Dataset;
use esper_network::Network;
use esper_network::exchange::{self, Exported, OnnxFile};

use super::record::{TEST_PREDICTIONS, write_predictions};
use crate::episode::Decider;
use crate::grow::training::export;
use crate::run::{self, Folder, Summary};
use crate::scene::ControllerKind;
use crate::task::{Options, Task};

/// Makes the files of the fit in `folder` as it wrote them again. Any that has changed is set aside, as a user may
/// have changed it.
pub(super) fn mend(folder: &Folder, mut summary: Summary, data: Dataset, options: &Options) -> Result<()> {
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
        Some(host) => Network::alone(0, task.catalog.host.clone(), host),
        None => {
            // The scene lists each epoch's batches.
            let mut simulation = Decider::Rule(ControllerKind::Static).episode(&scene, &task, 1)?;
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
