//! Fine-tuning the whole network that the winner was cut from, as its teacher.

use std::path::{self, Path};

use esper_base::{Error, Result};

use super::candidate::{Candidate, Design};
use super::compute_budget::speed_up;
use super::entrant::Entrant;
use super::race::RaceSetup;
use super::trial::TrialSettings;
use crate::run::write_listed;

pub(super) const TEACHER: &str = "teacher.onnx";
/// The most of the time left that the teacher takes.
const SHARE: f64 = 0.2;

/// Trains the `teacher`, writes it into `out`, and gives it to the `winner`.
pub(super) fn teach(
    winner: &mut Entrant,
    mut teacher: Candidate,
    (setup, rate): (&RaceSetup, f64),
    out: &Path,
) -> Result<()> {
    teacher.recipe.flips |= winner.allows_flips();
    let scene = teacher.scene(&setup.runner.scene)?.without_caps();
    let (slice, rate) = (SHARE * setup.clock.left(), rate * speed_up(setup.threads));
    let settings = TrialSettings { repeat: 0, slice, rate, tests_flips: false };
    let (_, mut simulation) = setup.runner.play(scene.clone(), teacher.recipe.passes, settings)?;
    let network = simulation.networks()?.remove(0);
    let [.., onnx] = simulation.task().export(&scene, &network, None).files()?;
    let file = path::absolute(out.join(TEACHER)).map_err(|cause| Error::writing(out, cause))?;
    write_listed(&file, &onnx)?;
    if let Design::Trained { teacher, .. } = &mut winner.candidate.design {
        *teacher = Some(file);
        winner.candidate.recipe.label_smoothing = 0.0;
    }
    Ok(())
}
