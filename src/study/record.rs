//! `record`: a controller's episodes, stored to be learnt from.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::episode::Player;
use super::{Interval, PolicySource};
use crate::control::save_recording;
use crate::error::{Error, Result, refuse};
use crate::host::check_rollout;
use crate::run::Folder;
use crate::scene::{ControllerKind, EventLevel, Scene};
use crate::sim::Options;

pub(super) const FILE: &str = "recording.safetensors";

/// Records `episodes` episodes into `out`, a folder or a `.safetensors` file. Returns the file and
/// their validation score.
pub(crate) fn record(
    scene: &Scene,
    options: &Options,
    (policy, episodes): (Option<&PolicySource>, usize),
    out: &Path,
    progress: &(dyn Fn() + Sync),
) -> Result<(PathBuf, Interval)> {
    let player = Player::choose(scene, policy)?;
    check_rollout(scene, episodes)?;
    let trainer = options.trainer(scene)?;
    let named = out.extension().is_some_and(|extension| extension == "safetensors");
    let file = if named { out.to_owned() } else { out.join(FILE) };
    let _folder = (!named).then(|| Folder::lock(out)).transpose()?;
    if file.exists() {
        refuse!("{} exists already; choose another --out", file.display());
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Found out now, not after the episodes have been played.
    std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(|cause| {
        Error::in_file(folder, format!("cannot write here ({cause}); choose another --out"))
    })?;

    let mut scene = scene.clone();
    if policy.is_some() {
        scene.controller = ControllerKind::Ppo;
    }
    let mut quiet = scene.clone();
    quiet.telemetry.events = EventLevel::Anomalies;
    let play = |number: usize| {
        let mut simulation = player.episode(&quiet, &trainer, number)?;
        // What is learnt from these must still be new to the episodes of a comparison.
        simulation.skip_to(number, false);
        let score = f64::from(simulation.run_round()?[0].score);
        progress();
        Ok((simulation.episodes()[0].clone(), score))
    };
    let (played, scores): (Vec<_>, Vec<_>) =
        (1..episodes + 1).into_par_iter().with_max_len(1).map(play).collect::<Result<_>>()?;
    save_recording(&scene, &played, &file)?;
    Ok((file, Interval::bootstrap(&scores)))
}
