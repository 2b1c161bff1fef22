//! The controls `widened` and `matched`: the static host, scaled evenly to the size that a controller reached.

use esper_base::Result;
use esper_data::{Outline, Part};
use esper_network::{Size, written_host};

use super::control::Control;
use super::results::EpisodeResult;
use super::runner::{EpisodeRunner, STATIC, played};
use crate::scene::{Host, Scene};
use crate::sim::PASSES_IN_A_STEP;
use crate::task::Options;

/// The factors between which the right one is sought, and the halvings that find it.
const FACTORS: [f64; 2] = [0.0, 1024.0];
const HALVINGS: usize = 32;

/// The scene's host at the widths that come nearest to `target` parameters, and stay within its caps.
pub(super) fn host_of_size(scene: &Scene, data: &Outline, target: usize) -> Host {
    let scaled = |factor: f64| {
        let host = scene.host.scaled(factor)?;
        let size = Size::of(&written_host(&host.layers()?, data).ok()?.finish().ok()?);
        scene.caps().allow(size).then_some((host, size.parameters))
    };
    let mut bounds = FACTORS;
    for _ in 0..HALVINGS {
        let middle = bounds[0].midpoint(bounds[1]);
        bounds[usize::from(scaled(middle).is_none_or(|(_, parameters)| parameters > target))] = middle;
    }
    let nearest =
        bounds.into_iter().filter_map(scaled).min_by_key(|(_, parameters)| parameters.abs_diff(target));
    nearest.map_or_else(|| scene.host.clone(), |(host, _)| host)
}

/// Gives `scene` this `share` of the batches that it has, spread over its epochs as those are.
fn scale_training(scene: &mut Scene, examples: usize, share: f64) {
    let (mut before, mut after, mut batches) = (0, 0, Vec::new());
    for epoch in 1..=scene.epochs {
        before += scene.training.batches(epoch, examples);
        let so_far = ((before as f64 * share).round() as usize).max(1);
        batches.extend((so_far > after).then_some(so_far - after));
        after = so_far;
    }
    scene.epochs = batches.len();
    scene.training.batches_by_epoch = Some(batches);
}

impl EpisodeRunner<'_> {
    /// Trains a host of each `grown` network's size from scratch. It pays rent on what it gained. As the
    /// `control` `Matched`, it takes as many steps as cost what growth did.
    pub fn play_widened(
        &self,
        identity: &str,
        grown: &[EpisodeResult],
        control: Control,
        options: &Options,
    ) -> Result<Vec<EpisodeResult>> {
        self.play_each(&format!("{control} as {identity}"), self.episodes, |episode| {
            let (scene, mut task) = self.episode_tasks.of(episode)?;
            let (mut scene, own, prices) = (scene.clone(), task.catalog.host.parameters(), task.prices);
            let cost = grown[episode - 1].cost;
            let host = host_of_size(&scene, &task.data.outline(), cost.map_or(own, |cost| cost.parameters));
            if host != scene.host {
                scene = scene.without_growth(host);
                task = task.with_catalog(&scene, options.catalog(&scene, &task.data)?)?;
            }
            if let Some(cost) = cost.filter(|_| control == Control::Matched) {
                let (training, examples) = (&scene.training, task.data.part(Part::Train).len());
                let batches: usize = (1..=scene.epochs).map(|epoch| training.batches(epoch, examples)).sum();
                let seen = (batches * training.batch_size) as f64;
                let in_full = PASSES_IN_A_STEP * seen * task.catalog.host.multiply_adds() as f64;
                scale_training(&mut scene, examples, cost.training_multiply_adds / in_full);
            }
            let added_parameters = task.catalog.host.parameters() as isize - own as isize;
            let rent = prices.rent_on(added_parameters as f32);
            let row = played(STATIC.episode(&scene, &task, episode)?, episode, Some(rent))?;
            Ok(EpisodeResult { added_parameters, ..row })
        })
    }
}
